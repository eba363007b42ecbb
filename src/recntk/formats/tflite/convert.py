"""A .tflite file as an ONNX model whose inputs and outputs are real numbers, in the file's own order of axes."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from cntk._base.text import printable
from cntk._onnx.assembly import with_initializers
from recntk.formats.tflite.graph import Graph
from recntk.formats.tflite.network import MOST_BYTES, Network, Operator, Tensor, read_network
from recntk.formats.tflite.ops import RULES

OPSET = 18
_RESHAPES = ("RESHAPE", "EXPAND_DIMS")


def _needed(network: Network) -> list[Operator]:
    wanted, kept = set[Tensor | None](network.outputs), []
    for op in reversed(network.operators):
        if not wanted.isdisjoint(op.outputs):
            kept.append(op)
            wanted.update(op.inputs[:1] if op.name in _RESHAPES else op.inputs)
    return kept[::-1]


def _port(name: str, x: Tensor) -> onnx.ValueInfoProto:
    dtype = np.dtype(np.float32) if x.scale.size else x.dtype
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), x.shape)


def _add(g: Graph, op: Operator) -> None:
    g.name, (x, *_) = op.outputs[0].name.partition(";")[0], [*op.inputs, None]
    try:
        if op.name == "DEQUANTIZE" and x and x.data is not None:  # Such as weights in float16.
            vars(op.outputs[0]).update(vars(x))
            return
        values, first = RULES[op.name](g, op)
        for y, value in zip(op.outputs, [values] if isinstance(values, str) else values, strict=True):
            g.put(y, value, first)
    except (ValueError, LookupError, ArithmeticError, TypeError) as error:
        shapes = ", ".join(str(x.shape) for x in op.inputs if x)
        raise ValueError(f"cannot convert {op.name} {g.name!r} (inputs {shapes}): {error}") from error


def to_onnx(network: Network) -> onnx.ModelProto:
    """The model, once ONNX agrees with its shapes and types."""
    g, operators = Graph(), _needed(network)
    if missing := Counter(op.name for op in operators if op.name not in RULES):
        raise ValueError(
            f"these ops are not supported: {', '.join(f'{op} ({n})' for op, n in sorted(missing.items()))}"
        )
    inputs, outputs = ([_port(g.unique(x.name), x) for x in ports] for ports in (network.inputs, network.outputs))
    for x, port in zip(network.inputs, inputs, strict=True):
        g.name = port.name
        g.put(x, port.name)
    for op in operators:
        _add(g, op)
    for y, port in zip(network.outputs, outputs, strict=True):
        g.add("Identity", g.value(y), result=port.name)
    graph, opsets = helper.make_graph(g.nodes, "tflite", inputs, outputs), [helper.make_opsetid("", OPSET)]
    model = with_initializers(helper.make_model(graph, opset_imports=opsets, ir_version=8), g.arrays)
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(f"its operators do not fit their tensors: {str(error).strip()[:400]}") from error
    return model


def read_tflite(path: Path) -> onnx.ModelProto:
    """Raises ValueError, which names the file, if it is damaged or has what ONNX lacks."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError("it is larger than 2 GiB")
        return to_onnx(read_network(path.read_bytes()))
    except ValueError as error:
        raise ValueError(f"Cannot read '{path}': {printable(str(error)).rstrip('.')}.") from error

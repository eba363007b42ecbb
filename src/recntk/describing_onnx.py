"""What `recntk inspect` says about a model that is described by its ONNX form."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx

from cntk._base import checksum
from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._onnx.graphs import op_of, opset_of
from recntk.onnx_files import declared_shapes, fed_inputs, leading_axes, with_shapes

Shapes = Mapping[str, tuple[int, ...]]
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def _shapes(graph: onnx.GraphProto) -> Shapes:
    declared = declared_shapes(graph).items()
    return {name: tuple(size if isinstance(size, int) else -1 for size in shape) for name, shape in declared}


def _ends(graph: onnx.GraphProto, values: Iterable[onnx.ValueInfoProto]) -> Iterator[dict[str, Any]]:
    shapes = _shapes(graph)
    for value in values:
        code, axes, shape = value.type.tensor_type.elem_type, leading_axes(graph, value), shapes.get(value.name)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(code).name if code else None
        facts = {"shape": UNKNOWN_SHAPE if shape is None else shape[len(axes) :], "dtype": dtype, "dynamic_axes": axes}
        yield {"name": value.name, "uid": value.name, **facts, "sparse": False}


def _for_one_sample(model: onnx.ModelProto) -> onnx.GraphProto:
    single = onnx.ModelProto()
    single.CopyFrom(model)
    for value in fed_inputs(single.graph):
        for dim in value.type.tensor_type.shape.dim[: len(leading_axes(model.graph, value))]:
            dim.dim_value = max(dim.dim_value, 1)
    single.graph.ClearField("value_info")
    return with_shapes(single).graph


def _result(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output), "")


def _multiply_adds(node: onnx.NodeProto, shapes: Shapes) -> int | None:
    """For one sample, and in a recurrent layer for one step."""
    operands = [shapes.get(name, (-1, -1)) for name in node.input]
    result = shapes.get(_result(node), (-1,))
    if node.op_type in ("LSTM", "GRU", "RNN"):
        terms = operands[1:3]
    elif node.op_type in ("Conv", "ConvTranspose"):
        terms = [(result if node.op_type == "Conv" else operands[0]) + operands[1][1:]]
    elif node.op_type == "Gemm":
        terms = [result[:-1] + operands[1]]
    else:
        terms = [result + operands[0][-1:]] if node.op_type == "MatMul" else []
    return None if any(-1 in term for term in terms) else sum(map(math.prod, terms))


def describe_onnx(model: onnx.ModelProto, origin: str = "ONNX", version: str = "") -> dict[str, Any]:
    """The facts that `describing.show` prints. The layers' shapes are those for a batch of one."""
    graph = model.graph
    facts = {"format": origin, "version": version or opset_of(model)}
    ends = {"inputs": list(_ends(graph, fed_inputs(graph))), "outputs": list(_ends(graph, graph.output))}
    shapes = _shapes(_for_one_sample(model))
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {node.output[0]: each.t for node in graph.node if node.op_type == "Constant" for each in node.attribute}
    # Single numbers are settings of ops rather than weights.
    weights = {name: math.prod(t.dims) for name, t in stored.items() if t.dims and t.data_type in _FLOATS}
    layers: list[dict[str, Any]] = [
        {
            "name": node.name or _result(node),
            "uid": _result(node),
            "op": op_of(node),
            "shape": shapes.get(_result(node), UNKNOWN_SHAPE),
            "parameters": sum(weights.pop(name, 0) for name in node.input),
            "multiply_adds": _multiply_adds(node, shapes),
        }
        for node in graph.node
        if node.op_type != "Constant"
    ]
    costs = [layer["multiply_adds"] for layer in layers]
    totals = {
        "parameters": sum(layer["parameters"] for layer in layers),
        "multiply_adds": None if None in costs else sum(costs),
    }
    metadata = {entry.key: entry.value for entry in model.metadata_props if entry.key != checksum.KEY}
    return {**facts, **ends, "layers": layers, **totals, "metadata": metadata}

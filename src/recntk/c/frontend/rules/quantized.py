"""Quantized ops. They only say which tensors are bytes, and on which grid; a later pass finds the integer arithmetic.

A view that ONNX has as integers has a grid of scale 1, so that any other rule reads the right numbers from it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from cntk._onnx.graphs import axis_of
from cntk._onnx.quantized import QUANTIZED, Quantized
from recntk.c.frontend.builder import Builder, as_view
from recntk.c.frontend.rules.table import RULES, Node, known, rule
from recntk.c.ir import INT8, Filter, Grid, StoredWeights, Tensor, View, constant, scratch

_JOINED = QUANTIZED | {f"QLinear{op}": Quantized(op, slice(0, 4, 3), 6) for op in ("Conv", "MatMul")}
_OFFSETS = {INT8: 0, np.dtype(np.uint8): -128}
"""What is added to the integers of each type to store them."""


class Levels(NamedTuple):
    """The operands of DequantizeLinear for a constant."""

    values: np.ndarray
    scale: np.ndarray
    zero: np.ndarray | None = None


def _grid(scale: np.ndarray, zero: np.ndarray) -> Grid | None:
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise ValueError(f"its scale {scale.ravel()[:4].tolist()} is not a positive number")
    is_plain = scale.size == 1 and zero.dtype in _OFFSETS
    return Grid(float(scale.item()), int(zero.item()) + _OFFSETS[zero.dtype]) if is_plain else None


def _on(b: Builder, x: View, grid: Grid) -> View:
    return x if x.grid == grid else b.write(replace(scratch(x.shape, x.order, INT8), grid=grid), x)


def _along(node: Node, values: np.ndarray, rank: int) -> np.ndarray:
    if node.get("block_size"):
        raise ValueError("it is quantized in blocks")
    spare = rank - 1 - axis_of(node.get("axis", 1), rank) if values.size > 1 else -1
    return values.astype(np.float32).reshape((-1, *[1] * spare) if spare >= 0 else ())


def result_type(node: Node, inputs: Sequence[Tensor | None]) -> int | None:
    """The element type that a quantized op gives. None for any other op."""
    if node.op == "DequantizeLinear":
        return TensorProto.FLOAT
    if node.op != "QuantizeLinear" and node.op not in _JOINED:
        return None
    at = _JOINED[node.op].result if node.op in _JOINED else 1
    scale, zero = [*inputs[at : at + 2], None, None][:2]
    if isinstance(zero, np.ndarray):
        return helper.np_dtype_to_tensor_dtype(zero.dtype)
    return TensorProto.FLOAT if scale is None else node.get("output_dtype") or TensorProto.UINT8


@rule("QuantizeLinear")
def _quantize(b: Builder, node: Node, x: Tensor, given: Tensor, offset: Tensor | None = None) -> View:
    scale, default = (
        known(given, "scale"),
        helper.tensor_dtype_to_np_dtype(node.get("output_dtype") or TensorProto.UINT8),
    )
    zero = np.zeros((), default) if offset is None else known(offset, "zero point")
    if zero.dtype.kind not in "iu":
        raise ValueError(f"it quantizes to {zero.dtype}")
    if grid := _grid(scale, zero):
        return replace(_on(b, as_view(x), grid), grid=Grid(1, _OFFSETS[zero.dtype]))
    steps = b.apply("Add", b.apply("Round", b.apply("Div", x, _along(node, scale, x.ndim))), _along(node, zero, x.ndim))
    return b.apply("Min", b.apply("Max", steps, np.iinfo(zero.dtype).min), np.iinfo(zero.dtype).max)


@rule("DequantizeLinear")
def _dequantize(b: Builder, node: Node, x: Tensor, given: Tensor, offset: Tensor | None = None) -> Tensor:
    scale, is_unsigned = known(given, "scale"), isinstance(x, View) and x.grid == Grid(1, -128)
    default = np.int32 if isinstance(x, np.ndarray) or x.grid is None else np.uint8 if is_unsigned else INT8
    zero = np.zeros((), default) if offset is None else known(offset, "zero point")
    if isinstance(x, np.ndarray):
        return (x.astype(np.float32) - _along(node, zero, x.ndim)) * _along(node, scale, x.ndim)
    if grid := _grid(scale, zero):
        return replace(_on(b, x, Grid(1, _OFFSETS[zero.dtype])), grid=grid)
    return b.apply("Mul", b.apply("Sub", x, _along(node, zero, x.ndim)), _along(node, scale, x.ndim))


def _as_bytes(x: Tensor | None, levels: Levels | None) -> Tensor | None:
    if x is None or levels is None or levels.values.shape != x.shape or not (levels.scale > 0).all():
        return x
    grid = _grid(levels.scale, np.zeros((), levels.values.dtype) if levels.zero is None else levels.zero)
    if grid is None:
        return x
    return replace(constant(levels.values.astype(int) + _OFFSETS[levels.values.dtype], dtype=INT8), grid=grid)


def apply_rule(b: Builder, node: Node, inputs: Sequence[Tensor | None], levels: Sequence[Levels | None]) -> Any:
    """Run a node's rule, and keep what `levels` tells of those inputs that are dequantized constants."""
    if node.op in ("Add", "Sub", "Mul", "PRelu") and any(isinstance(x, View) and x.grid for x in inputs):
        inputs = list(map(_as_bytes, inputs, levels))
    first, result = len(b.steps), RULES[node.op](b, node, *inputs)
    left, right, bias = [*levels, None, None, None][:3]
    if weights := right or left:
        for step in b.steps[first:]:
            if isinstance(step, Filter):
                step.stored = StoredWeights(weights.scale, bias.values if bias else None, node.op != "Conv")
    return result


@rule(*_JOINED)
def _joined(b: Builder, node: Node, *inputs: Any) -> Tensor:
    """An op with the scales and zero points of its operands and its result."""
    form = _JOINED[node.op]
    given: list[Any] = [*inputs, None, None, None]
    attributes = {key: x for key, x in node.attributes.items() if key not in ("channels_last", "opset")}
    if node.get("channels_last"):
        raise ValueError("it has its channels last")
    triples = [given[at : at + 3] for at in range(len(inputs))[form.operands]]
    if (bias := given[{"Conv": 8, "Gemm": 6}.get(form.op, -1)]) is not None:
        unit = np.asarray(triples[0][1] * triples[1][1] * np.float32(node.get("alpha", 1)))
        triples.append([known(bias, "bias"), unit, None])
    has_outputs_first = form.op == "Conv" or node.get("transB")
    along = replace(node, attributes={"axis": 0 if has_outputs_first else -1})
    operands = [*inputs[: form.plain], *(_dequantize(b, along, *triple) for triple in triples)]
    levels = [Levels(*triple) if isinstance(triple[0], np.ndarray) else None for triple in triples]
    plain = replace(node, op=form.op, attributes=attributes, integral=False, opset=node.get("opset", node.opset))
    result = apply_rule(b, plain, operands, [*[None] * form.plain, *levels])
    scale, zero = given[form.result : form.result + 2]
    return result if scale is None else _quantize(b, along, result, scale, zero)

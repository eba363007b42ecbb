"""Quantized ops. Products are summed over whole numbers and scaled afterwards, as an integer kernel does it."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import onnx

from cntk._onnx.files import dtype_of
from cntk._onnx.graphs import axis_of
from cntk._onnx.quantized import QUANTIZED
from cntk._onnx_import.math_ops import arithmetic, matmul
from cntk._onnx_import.rules.elementwise import converted
from cntk._onnx_import.rules.table import RULES, OnnxNode, rule
from cntk._onnx_import.shape_ops import move, reshape
from cntk._onnx_import.tensors import FLOAT32, FLOAT64, Tensor, as_integer, cast, each


def _along(axis: int, x: Tensor, factor: Tensor, dtype: Any = FLOAT32) -> Tensor:
    """A scale or a zero point that is one number, or has one for each place on an axis of `x`."""
    factor = cast(factor, dtype)
    if factor.rank != 1:
        return factor
    return reshape(factor, () if factor.dims == (1,) else factor.dims + (1,) * (x.rank - axis_of(axis, x.rank) - 1))


def _steps(x: Tensor, zero: Tensor | None, axis: int, dtype: Any = FLOAT32) -> Tensor:
    """The distance from the zero point. It is not learned, since no gradient passes the rounding after it."""
    steps = cast(x, dtype) if zero is None else cast(x, dtype) - _along(axis, x, zero, dtype)
    steps.is_fixed = True
    return steps


def _rounded(steps: Tensor, zero: Tensor | None, dtype: np.dtype, axis: int = 1) -> Tensor:
    steps = each("recntk.Round", steps)
    steps = steps if zero is None else steps + _along(axis, steps, zero)
    steps = each("Clip", steps, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return cast(steps, dtype) if steps.is_known else steps.holding(steps.variable, dtype=dtype)


@rule("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(node: OnnxNode, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    node.choice("block_size", 0)
    dtype = dtype_of(node.attrs["output_dtype"]) if node.attrs.get("output_dtype") else scale.dtype
    axis = node.attrs.get("axis", 1)
    steps = cast(x, FLOAT32) if zero is None else cast(x, FLOAT32) - _along(axis, x, zero)
    return converted(steps * _along(axis, x, scale), dtype)


@rule("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(node: OnnxNode, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    node.choice("block_size", 0)
    dtype = dtype_of(node.attrs.get("output_dtype") or onnx.TensorProto.UINT8) if zero is None else zero.dtype
    precision = dtype_of(node.attrs["precision"]) if node.attrs.get("precision") else scale.dtype
    if dtype.kind not in "iu" or precision.type not in (np.float16, np.float32, np.float64):
        raise ValueError(f"CNTK cannot divide in {precision} and round to {dtype}")
    axis = node.attrs.get("axis", 1)
    return _rounded(cast(cast(x, precision) / _along(axis, x, scale, precision), FLOAT32), zero, dtype, axis)


@rule("MatMulInteger")
def _matmul_integer(node: OnnxNode, a: Tensor, b: Tensor, *_: Tensor | None) -> Tensor:
    return arithmetic(node.op, matmul, _steps(a, node.given(2), -2, "i4"), _steps(b, node.given(3), -1, "i4"))


@rule("ConvInteger")
def _conv_integer(node: OnnxNode, x: Tensor, weight: Tensor, *_: Tensor | None) -> Tensor:
    operands = _steps(x, node.given(2), 1, FLOAT64), _steps(weight, node.given(3), 0, FLOAT64)
    return as_integer(_plain(node, "Conv", *operands), np.dtype(np.int32), node.op)


def _plain(node: OnnxNode, op: str, *inputs: Tensor) -> Tensor:
    """The float op with the node's attributes."""
    plain = dataclasses.replace(node, op=op, inputs=list(inputs), opset=node.attrs.get("opset", node.opset))
    result = RULES[op](plain, *inputs)
    return result if isinstance(result, Tensor) else result[0]  # type: ignore[return-value]


@rule("QLinearConv")
def _conv(node: OnnxNode, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, *bias = inputs
    operands = _steps(x, x_zero, 1), _steps(weight, weight_zero, 0), *(_steps(term, None, 0) for term in bias)
    sums = _plain(node, "Conv", *operands)
    return _rounded(sums * _along(1, sums, x_scale * weight_scale / scale), zero, zero.dtype)


@rule("QLinearMatMul")
def _matmul(node: OnnxNode, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    sums = matmul(_steps(a, a_zero, -2), _steps(b, b_zero, -1))
    factor = _along(-2, a, a_scale) * _along(-1, b, b_scale) / _along(-2, sums, scale)
    return _rounded(sums * factor, zero, zero.dtype, -2)


@rule("com.microsoft.QGemm")
def _gemm(node: OnnxNode, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero = inputs[:6]
    a, b = (move(x, -1, -2) if node.attrs.get(key) else x for x, key in ((a, "transA"), (b, "transB")))
    sums = matmul(_steps(a, a_zero, -2), _steps(b, b_zero, -1))
    sums = sums + _steps(bias, None, 0) if (bias := node.given(6)) else sums
    factor, scale, zero = a_scale * b_scale * node.attrs.get("alpha", 1), node.given(7), node.given(8)
    return sums * factor if scale is None else _rounded(sums * (factor / scale), zero, (zero or a).dtype)


@rule(*QUANTIZED.keys() - RULES.keys())
def _between_scales(node: OnnxNode, *inputs: Tensor) -> Tensor:
    node.choice("channels_last", 0)
    form = QUANTIZED[node.op]
    places = range(len(inputs))[form.operands]
    reals = [_steps(inputs[at], node.given(at + 2), 1) * _along(1, inputs[at], inputs[at + 1]) for at in places]
    for x in reals:
        x.is_fixed = True
    result = _plain(node, form.op, *inputs[: form.plain], *reals)
    steps = result / _along(1, result, inputs[form.result])
    return _rounded(steps, node.given(form.result + 1), inputs[places[0]].dtype)

"""Quantized models. As in Paddle on a CPU, the whole numbers are held in floats. Weights are rounded while converting.

A scale is the largest magnitude that a tensor may have, and so stands for the highest step: 127 with 8 bits.
"""

from __future__ import annotations

import numpy as np

from cntk._onnx.arrays import axis_of, cast, reduce, reshape
from cntk._onnx.builder import Value, apply, bounded
from recntk.formats.paddle.ops.table import Node, rule


def _highest(bits: int) -> int:
    return 2 ** (bounded(bits, "its number of bits", 32) - 1) - 1


def _along(scale: Value, x: Value, axis: int) -> Value:
    """One scale, or one for each entry of an axis, in the shape that broadcasts to `x`."""
    return reshape(scale, [] if set(scale.shape) <= {1} else [-1, *[1] * (x.rank - 1 - axis_of(x, axis))])


def _largest(x: Value, axes: list[int]) -> Value:
    if x.array is not None:
        return x.graph.constant(np.abs(x.array).max(tuple(axes), keepdims=True), sources=[x])
    return reduce("Max", apply("Abs", x), axes, True)


def _rounded(x: Value, to_even: bool) -> Value:
    if x.array is not None:
        whole = np.round(x.array) if to_even else np.copysign(np.floor(np.abs(x.array) + 0.5), x.array)
        return x.graph.constant(whole, x.dtype, sources=[x])
    return apply("Round", x) if to_even else apply("Sign", x) * apply("Floor", apply("Abs", x) + 0.5)


def _steps(n: Node, scale: Value, highest: int, round_type: int) -> Value:
    """The operand as whole numbers. Where ties go to even numbers, there is one more step below than above."""
    to_even = n.choice("round_type", {0: True, 1: False}, round_type)
    inverse = apply("Reciprocal", apply("Where", apply("Greater", scale, 1e-30), scale, scale + 1e-6))
    x, lowest = n.x * (inverse * highest), n.get("qmin", -highest - 1) if to_even else -highest
    inside = apply("Clip", x, lowest, highest) if x.array is None else apply("Min", apply("Max", x, lowest), highest)
    return _rounded(inside, to_even)


def _fake(n: Node, scale: Value) -> tuple[Value, Value]:
    highest = _highest(n.get("bit_length", 8))
    steps = _steps(n, scale, highest, 1)
    return steps * scale / highest if "dequantize" in n.type else steps, reshape(scale, [-1])


@rule("fake_quantize_abs_max fake_quantize_dequantize_abs_max", gives="Out OutScale")
def _by_own_scale(n: Node) -> tuple[Value, Value]:
    return _fake(n, _largest(n.x, list(range(n.x.rank))))


@rule("fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max", gives="Out OutScale")
def _by_own_scales(n: Node) -> tuple[Value, Value]:
    channels = axis_of(n.x, n.get("quant_axis", 0))
    return _fake(n, _largest(n.x, [axis for axis in range(n.x.rank) if axis != channels]))


@rule("fake_quantize_range_abs_max fake_quantize_moving_average_abs_max", takes="X InScale", gives="Out OutScale")
@rule("fake_quantize_dequantize_moving_average_abs_max", takes="X InScale", gives="Out OutScale")
def _by_learned_scale(n: Node) -> tuple[Value, Value]:
    return _fake(n, reshape(n["InScale"], []))


@rule("moving_average_abs_max_scale")
def _observe(n: Node) -> Value:
    return n.x


@rule("fake_dequantize_max_abs dequantize_abs_max", takes="X Scale")
def _dequantize(n: Node) -> Value:
    return cast(n.x, n["Scale"].dtype) * reshape(n["Scale"], []) / n.get("max_range")


@rule("fake_channel_wise_dequantize_max_abs", takes="X Scales")
def _dequantize_channels(n: Node) -> Value:
    """With a second scale, the operand is the product of quantized weights and a quantized input."""
    (channels, *others), bits = n.all("Scales"), n.ints("quant_bits", [8])
    axis = n.get("x_num_col_dims", 1) if others else n.get("quant_axis", 0)
    factor = _along(channels, n.x, axis) / _highest(bits[0])
    return cast(n.x, factor.dtype) * (factor * reshape(others[0], []) / _highest(bits[1]) if others else factor)


@rule("quantize_linear dequantize_linear", takes="X Scale ZeroPoint", gives="Y")
def _linear(n: Node) -> Value:
    """Paddle saves a zero point, and does not use it."""
    if n.get("only_observer", False):
        return n.x
    scale, highest = _along(n["Scale"], n.x, n.get("quant_axis", 0)), n.get("qmax", _highest(n.get("bit_length", 8)))
    if n.type == "dequantize_linear":
        return cast(n.x, scale.dtype) * scale / highest
    return _steps(n, scale, highest, 0)

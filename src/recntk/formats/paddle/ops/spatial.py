"""Convolution and pooling."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk._onnx.arrays import arange, cast, concat, cut, fixed, move_axis, reduce, size_of, unsqueeze
from cntk._onnx.builder import Value, apply, bounded
from recntk.formats.paddle.ops.table import Node, rule


def either_layout(convert: Callable[[Node, Value], Value]) -> Callable[[Node], Value]:
    """Make a rule from a function that takes the op and its operand with the channels first."""

    @functools.wraps(convert)
    def converted(n: Node) -> Value:
        return move_axis(convert(n, move_axis(n.x, -1, 1)), 1, -1) if n.channels_last else convert(n, n.x)

    return converted


def _pads(n: Node, count: int) -> list[int]:
    """The explicit padding: the start of each axis, then the ends."""
    if n.get("padding_algorithm", "EXPLICIT") == "VALID":
        return [0] * 2 * count
    given = n.ints("paddings", [0] * count)
    return given * 2 if len(given) == count else given[::2] + given[1::2]


def _same_pads(sizes: list[Any], kernel: list[int], strides: list[int]) -> list[int] | None:
    """The padding of SAME, unless it depends on a free size."""
    totals = []
    for size, width, stride in zip(sizes, kernel, strides, strict=True):
        if stride > 1 and not isinstance(size, int):
            return None
        totals.append(max(width - 1 - ((size - 1) % stride if stride > 1 else 0), 0))
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _window(n: Node, x: Value, kernel: list[int]) -> dict[str, Any]:
    """The attributes of a sliding window. SAME makes Paddle ignore dilations."""
    strides = n.ints("strides", [1] * len(kernel))
    window: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    if n.choice("padding_algorithm", {"SAME": True, "VALID": False, "EXPLICIT": False}, "EXPLICIT"):
        pads = _same_pads(list(x.shape[2:]), kernel, strides)
        return window | ({"auto_pad": "SAME_UPPER"} if pads is None else {"pads": pads})
    dilations = n.ints("dilations", [1])
    return window | {"pads": _pads(n, len(kernel)), "dilations": None if set(dilations) == {1} else dilations}


def _kernel(weight: Value) -> list[int]:
    return [fixed(size, "the size of its kernel") for size in weight.shape[2:]]


@rule("conv2d depthwise_conv2d conv3d", takes="Input Filter", gives="Output")
@either_layout
def _convolution(n: Node, x: Value) -> Value:
    n.refuse("ResidualData")
    n.expect("fuse_activation", "")
    n.expect("fuse_relu", False)
    if n.get("fuse_relu_before_depthwise_conv", False):
        x = apply("Relu", x)
    weight = n["Filter"]
    return apply("Conv", x, weight, n.optional("Bias"), group=n.get("groups", 1), **_window(n, x, _kernel(weight)))


@rule("conv2d_transpose depthwise_conv2d_transpose conv3d_transpose", takes="Input Filter output_size", gives="Output")
@either_layout
def _transposed_convolution(n: Node, x: Value) -> Value:
    weight = n["Filter"]
    window = _window(n, x, _kernel(weight))
    if "pads" not in window:
        raise ValueError("with SAME padding and strides its input needs a fixed size")
    count, extra = x.rank - 2, n.ints("output_padding", [])
    if wanted := n.ints("output_size", []):
        dilations, pads = window.get("dilations") or [1] * count, window["pads"]
        spans = [(width - 1) * step + 1 for width, step in zip(window["kernel_shape"], dilations, strict=True)]
        steps = [(fixed(x.shape[2 + k], "the size of its input") - 1) * window["strides"][k] for k in range(count)]
        extra = [wanted[k] - (steps[k] + spans[k] - pads[k] - pads[count + k]) for k in range(count)]
    groups = n.get("groups", 1)
    return apply("ConvTranspose", x, weight, n.optional("Bias"), group=groups, output_padding=extra or None, **window)


def _adaptive_axis(x: Value, axis: int, count: int, is_max: bool) -> Value:
    """Pool one axis to `count` bins, which overlap where that does not divide its size."""
    size, bins = size_of(x, axis), x.graph.constant(np.arange(bounded(count, "its number of bins", 1 << 12)))
    starts, ends = bins * size / count, ((bins + 1) * size + (count - 1)) / count
    if is_max:
        pieces = [cut(x, axis, cut(starts, 0, k, k + 1), cut(ends, 0, k, k + 1)) for k in range(count)]
        return concat([reduce("Max", piece, [axis], True) for piece in pieces], axis)
    places = unsqueeze(arange(size), [1])
    inside = apply("And", apply("Not", apply("Less", places, starts)), apply("Less", places, ends))
    weights = cast(inside, x.dtype) / cast(ends - starts, x.dtype)
    return move_axis(apply("MatMul", move_axis(x, axis, -1), weights), -1, axis)


def _adaptive_pool(x: Value, counts: list[int], is_max: bool) -> Value:
    sizes = [size for size in x.shape[2:] if isinstance(size, int)]
    if len(sizes) == len(counts) and not any(size % count for size, count in zip(sizes, counts, strict=True)):
        kernel = [size // count for size, count in zip(sizes, counts, strict=True)]
        return apply("MaxPool" if is_max else "AveragePool", x, kernel_shape=kernel, strides=kernel)
    for axis, count in enumerate(counts, 2):
        if count == 1:
            x = reduce("Max" if is_max else "Mean", x, [axis], True)
        else:
            x = _adaptive_axis(x, axis, count, is_max)
    return x


@rule("pool2d pool3d max_pool2d_with_index max_pool3d_with_index", takes="X ksize")
@either_layout
def _pool(n: Node, x: Value) -> Value:
    is_max, kernel = n.choice("pooling_type", {"max": True, "avg": False}, "max"), n.ints("ksize kernel_size")
    adaptive = n.get("adaptive", False)
    if n.get("global_pooling", False) or (adaptive and set(kernel) == {1}):
        return apply("GlobalMaxPool" if is_max else "GlobalAveragePool", x)
    if adaptive:
        return _adaptive_pool(x, kernel, is_max)
    window = _window(n, x, kernel)
    if n.get("ceil_mode", False):
        n.graph.require(10)
        window["ceil_mode"] = 1
        pads = window.get("pads", [0] * 2 * len(kernel))
        for k, (size, stride) in enumerate(zip(x.shape[2:], window["strides"], strict=True)):
            room = size + pads[k] + pads[len(kernel) + k] - kernel[k] if isinstance(size, int) else None
            if room is None and pads[len(kernel) + k] + stride > kernel[k]:
                raise ValueError("with ceil_mode its last window may lie outside the input; give an --input-shape")
            if room is not None and -(-room // stride) * stride >= int(size) + pads[k]:
                raise ValueError(
                    "with ceil_mode its last window lies wholly outside the input, and ONNX drops that one"
                )
    if is_max:
        return apply("MaxPool", x, **window)
    return apply("AveragePool", x, count_include_pad=int(not n.get("exclusive", True)), **window)

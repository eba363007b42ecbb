"""Convolution, pooling, and resizing, sampling and rearranging images."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import (
    arange,
    cast,
    concat,
    cut,
    fixed,
    move_axis,
    reduce,
    reshape,
    size_of,
    sizes_of,
    stack,
    take,
    transpose,
    unsqueeze,
)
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


_METHODS = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def _scales(n: Node, count: int) -> Value | None:
    if (given := n.optional("Scale")) is not None:
        return arrays.expand(cast(reshape(given, [-1]), np.float32), [count])
    factors = np.ravel(n.get("scale", []))
    return n.graph.constant(np.resize(factors, count), np.float32) if factors.size and factors.min() > 0 else None


@rule(" ".join(f"{name}_interp {name}_interp_v2" for name in _METHODS), takes="X OutSize SizeTensor Scale")
@either_layout
def _interpolate(n: Node, x: Value) -> Value:
    n.graph.require(11)
    mode, count = _METHODS[n.type.split("_")[0]], x.rank - 2
    if n.get("align_corners", True):
        mapping, rounding = "align_corners", "round_prefer_ceil"
    elif mode == "cubic" or (mode == "linear" and n.get("align_mode", 1) == 0):
        mapping, rounding = "pytorch_half_pixel", "floor"
    else:
        mapping, rounding = "asymmetric", "floor"
    options = {"mode": mode, "coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    nothing = None if n.graph.opset >= 13 else np.zeros(0, np.float32)

    if n.optional("SizeTensor OutSize"):
        sizes = n.sizes("SizeTensor OutSize")
    elif (scales := _scales(n, count)) is None:
        sizes = arrays.vector(n.graph, [n.get(f"out_{axis}") for axis in "dhw"[-count:]])
    else:
        # Fluid only takes the size from the scale. Later ops also place their samples by it.
        is_whole = scales.array is not None and not (scales.array % 1).any()
        if is_whole or ((n.is_pir or n.type.endswith("_v2")) and mapping != "align_corners"):
            factors = arrays.concat([n.graph.constant([1, 1], np.float32), scales], 0)
            return apply("Resize", x, nothing, factors, shape=[*x.shape[:2], *[None] * count], **options)
        sizes = cast(cast(sizes_of(x, 2), np.float32) * scales, np.int64)
    sizes = arrays.vector(n.graph, [sizes_of(x, 0, 2), sizes])
    return apply("Resize", x, nothing, nothing, sizes, shape=n.graph.elements(sizes), **options)


def _sample(x: Value, grid: Value, mode: str, padding: str, corners: bool) -> Value:
    mode = "linear" if mode == "bilinear" and x.graph.opset >= 20 else mode
    x.graph.require(16 if x.rank == 4 else 20)
    return apply("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=int(corners))


@rule("grid_sampler", pir="grid_sample", takes="X Grid", gives="Output")
def _grid_sample(n: Node) -> Value:
    options = n.get("mode", "bilinear"), n.get("padding_mode", "zeros"), n.get("align_corners", True)
    return _sample(n.x, n["Grid"], *options)


@rule("affine_grid", takes="Theta output_shape", gives="Output")
def _affine_grid(n: Node) -> Value:
    theta, sizes = n["Theta"], n.sizes("OutputShape output_shape")
    counts = [take(sizes, axis, 0) for axis in range(2, len(n.graph.elements(sizes)))]
    lines = []
    for axis, count in enumerate(counts):
        steps, length = arange(count, theta.dtype) * 2, cast(count, theta.dtype)
        line = steps / apply("Max", length - 1, 1) if n.get("align_corners", True) else (steps + 1) / length
        lines.append(arrays.expand(unsqueeze(line - 1, range(1, len(counts) - axis)), counts))
    points = stack([*lines[::-1], arrays.full(n.graph, counts, 1, theta.dtype)], -1)
    moved = apply("MatMul", reshape(points, [-1, len(counts) + 1]), transpose(theta, [0, 2, 1]))
    return reshape(moved, [0, *counts, len(counts)])


@rule("deformable_conv deformable_conv_v1", takes="Input Offset Filter Mask", gives="Output")
def _deformable_convolution(n: Node) -> Value:
    x, weight, groups = n.x, n["Filter"], n.get("deformable_groups", 1)
    kernel = [bounded(fixed(size, "its kernel"), "its kernel", 256) for size in weight.shape[2:]]
    taps, rows, columns = kernel[0] * kernel[1], size_of(n["Offset"], 2), size_of(n["Offset"], 3)
    offsets = reshape(n["Offset"], [-1, taps, 2, rows, columns])
    places = []
    for axis, (count, tap) in enumerate(zip((rows, columns), np.indices(kernel), strict=True)):
        starts = arange(count, x.dtype) * n.ints("strides")[axis] - n.ints("paddings")[axis]
        regular = unsqueeze(starts, [1 - axis]) + (tap.reshape(-1, 1, 1) * n.ints("dilations")[axis]).astype(x.dtype)
        places.append(((take(offsets, axis, 2) + regular) * 2 + 1) / cast(size_of(x, 2 + axis), x.dtype) - 1)
    grid = reshape(stack(places[::-1], -1), [0, taps, -1, 2])
    planes = reshape(x, [-1, size_of(x, 1) / groups, sizes_of(x, 2)])
    samples = _sample(planes, grid, "bilinear", "zeros", False)
    if (mask := n.optional("Mask")) is not None:
        samples = samples * reshape(mask, [-1, 1, taps, rows * columns])
    samples = reshape(samples, [size_of(x, 0), size_of(x, 1) * taps, rows, columns])
    return apply("Conv", samples, reshape(weight, [0, -1, 1, 1]), group=n.get("groups", 1))


@rule("pixel_shuffle")
@either_layout
def _pixel_shuffle(n: Node, x: Value) -> Value:
    n.graph.require(11)
    return apply("DepthToSpace", x, blocksize=n.get("upscale_factor", 1), mode="CRD")


@rule("pixel_unshuffle")
@either_layout
def _pixel_unshuffle(n: Node, x: Value) -> Value:
    factor = n.get("downscale_factor", 1)
    rows, columns = size_of(x, 2) / factor, size_of(x, 3) / factor
    blocks = transpose(reshape(x, [0, 0, rows, factor, columns, factor]), [0, 1, 3, 5, 2, 4])
    return reshape(blocks, [0, size_of(x, 1) * factor**2, rows, columns])


@rule("shuffle_channel channel_shuffle")
@either_layout
def _shuffle_channels(n: Node, x: Value) -> Value:
    groups = n.get("group groups", 1)
    grouped = reshape(x, [0, groups, size_of(x, 1) / groups, sizes_of(x, 2)])
    return reshape(arrays.move_axis(grouped, 1, 2), sizes_of(x))


def patches(x: Value, kernel: list[int], strides: list[int], pads: list[int], dilations: list[int]) -> Value:
    """The windows of images, as [images, elements of a window, windows]."""
    top, left, bottom, right = np.resize(pads, 4).tolist()
    padded = apply("Pad", x, [0, 0, top, left, 0, 0, bottom, right]) if top or left or bottom or right else x
    settings = zip(kernel, strides, dilations, strict=True)
    for axis, (width, stride, dilation) in zip((2, 4), settings, strict=True):
        count = (size_of(padded, axis) - ((width - 1) * dilation + 1)) / stride + 1
        padded = take(
            padded, arange(count) * stride + np.arange(bounded(width, "its kernel"))[:, None] * dilation, axis
        )
    windows = transpose(padded, [0, 1, 2, 4, 3, 5])
    return reshape(windows, [0, arrays.product_of(windows, 1, 4), -1])


@rule("unfold", gives="Y")
def _unfold(n: Node) -> Value:
    return patches(n.x, n.ints("kernel_sizes"), n.ints("strides"), n.ints("paddings"), n.ints("dilations"))


@rule("maxout")
def _maxout(n: Node) -> Value:
    axis, groups = arrays.axis_of(n.x, n.get("axis", 1)), n.get("groups")
    grouped = reshape(n.x, [sizes_of(n.x, 0, axis), size_of(n.x, axis) / groups, groups, sizes_of(n.x, axis + 1)])
    return reduce("Max", grouped, [axis + 1])

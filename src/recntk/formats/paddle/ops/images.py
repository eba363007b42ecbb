"""Resizing, sampling and rearranging images."""

from __future__ import annotations

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import (
    arange,
    cast,
    fixed,
    reshape,
    size_of,
    sizes_of,
    stack,
    take,
    transpose,
    unsqueeze,
)
from cntk._onnx.builder import Value, apply, bounded
from recntk.formats.paddle.ops.spatial import either_layout
from recntk.formats.paddle.ops.table import Node, rule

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


@rule("unfold", gives="Y")
def _unfold(n: Node) -> Value:
    x, (top, left, bottom, right) = n.x, np.resize(n.ints("paddings"), 4).tolist()
    padded = apply("Pad", x, [0, 0, top, left, 0, 0, bottom, right]) if top or left or bottom or right else x
    settings = zip(n.ints("kernel_sizes"), n.ints("strides"), n.ints("dilations"), strict=True)
    for axis, (width, stride, dilation) in zip((2, 4), settings, strict=True):
        count = (size_of(padded, axis) - ((width - 1) * dilation + 1)) / stride + 1
        padded = take(
            padded, arange(count) * stride + np.arange(bounded(width, "its kernel"))[:, None] * dilation, axis
        )
    patches = transpose(padded, [0, 1, 2, 4, 3, 5])
    return reshape(patches, [0, arrays.product_of(patches, 1, 4), -1])


@rule("roi_align", takes="X ROIs RoisNum")
def _roi_align(n: Node) -> Value:
    boxes, aligned = n["ROIs"], n.get("aligned", False)
    if (counts := n.optional("RoisNum")) is None:
        n.graph.notes.append("The model's regions carry no image numbers. In ONNX it takes one image at a time.")
        images = arrays.full(n.graph, sizes_of(boxes, 0, 1), 0, np.int64)
    else:
        ends = apply("CumSum", cast(counts, np.int64), np.int64(0))
        beyond = apply("Not", apply("Less", unsqueeze(arange(size_of(boxes, 0)), [1]), ends))
        images = arrays.reduce("Sum", cast(beyond, np.int64), [1])
    n.graph.require(16 if aligned else 10)
    mapping = "half_pixel" if aligned else "output_half_pixel"
    return apply(
        "RoiAlign",
        n.x,
        boxes,
        images,
        output_height=n.get("pooled_height", 1),
        output_width=n.get("pooled_width", 1),
        spatial_scale=n.get("spatial_scale", 1.0),
        sampling_ratio=max(n.get("sampling_ratio", -1), 0),
        coordinate_transformation_mode=mapping if n.graph.opset >= 16 else None,
    )

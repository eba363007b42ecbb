"""Convolution, pooling and resizing. They work on channels-last data, which views show to ONNX as channels-first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cntk._onnx.graphs import axis_of
from cntk._onnx.runtime import evaluate_op
from recntk.c.frontend.builder import Builder, as_view
from recntk.c.frontend.rules.elementwise import mean, per_channel
from recntk.c.frontend.rules.table import Node, known, rule
from recntk.c.ir import Tensor, View


class WindowAxis(NamedTuple):
    """How a window moves along one axis, in the order of the C struct."""

    size: int = 1
    outputs: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0


def _channels_last(x: View) -> View:
    return x.transpose((0, *range(2, x.ndim), 1))


def _channels_first(x: View) -> View:
    return x.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))


def _geometry(node: Node, sizes: Sequence[int], kernel: Sequence[int]) -> list[tuple[int, ...]]:
    """For each axis: size, kernel, stride, dilation, and the explicit padding before and after."""
    rank = len(kernel)
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    pads = node.get("pads", [0] * 2 * rank)
    if {len(sizes), len(strides), len(dilations), len(pads) / 2} != {rank} or min(*kernel, *strides, *dilations) < 1:
        raise ValueError(f"kernel {tuple(kernel)}, strides {strides}, dilations {dilations} and pads {pads} do not fit")
    return list(zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True))


def window_axes(node: Node, sizes: Sequence[int], kernel: Sequence[int]) -> list[WindowAxis]:
    """How the window of a convolution or a pooling moves along each axis."""
    axes, mode = [], node.get("auto_pad", "NOTSET")
    for size, taps, stride, dilation, before, after in _geometry(node, sizes, kernel):
        reach = (taps - 1) * dilation + 1
        if mode.startswith("SAME"):
            total = max((-(-size // stride) - 1) * stride + reach - size, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        outputs, rest = divmod(size + before + after - reach + stride, stride)
        if rest and node.get("ceil_mode") and outputs * stride < size + before:
            outputs += 1
        if outputs < 1:
            raise ValueError(f"its window {tuple(kernel)} is larger than the padded input {tuple(sizes)}")
        axes.append(WindowAxis(size, outputs, taps, stride, dilation, before, after))
    return axes


def _depthwise(b: Builder, x: View, weights: np.ndarray, axes: list[WindowAxis]) -> View:
    channels = len(weights)
    repeated = b.reshape(x, (*x.shape, 1)).broadcast((*x.shape, channels // x.shape[-1]))
    along_y, along_x = [WindowAxis(), *axes][-2:]
    fields = {"images": x.shape[0], "channels": channels, "y": along_y, "x": along_x}
    shape = (x.shape[0], *(axis.outputs for axis in axes), channels)
    return b.filter("depthwise", shape, repeated, weights, fields)


def _convolve(b: Builder, x: View, weights: np.ndarray, axes: list[WindowAxis], groups: int) -> View:
    """Convolve channels-last `x` with weights in ONNX's order."""
    if x.shape[-1] != weights.shape[1] * groups or len(weights) % groups:
        raise ValueError(f"weights of shape {weights.shape} in {groups} groups do not fit {x.shape[-1]} channels")
    if groups > 1 and weights.shape[1] == 1 and len(axes) <= 2:
        return _depthwise(b, x, weights, axes)
    if len(axes) > 3:
        raise ValueError(f"it convolves along {len(axes)} axes, and the limit is 3")
    if len(axes) == 3 and x.shape[0] > 1:
        images = (x.narrow(0, range(image, image + 1)) for image in range(x.shape[0]))
        return b.concatenate([_convolve(b, image, weights, axes, groups) for image in images], 0)
    x = b.contiguous(b.pad(b.contiguous(x), [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)]))
    strides = View.dense(x.buffer, x.shape).strides
    depth, kernel = weights.shape[1], [axis.kernel for axis in axes]
    if groups == 1 and axes[-1].dilation == 1:  # A row of the window is then one run of floats.
        depth, kernel[-1] = depth * kernel[-1], 1
    along = list(zip(axes, strides[1:-1], strict=True))
    offsets = [[tap * s.dilation * stride for tap in range(n)] for n, (s, stride) in zip(kernel, along, strict=True)]
    extent = (x.shape[0], *(axis.outputs for axis in axes))
    fields = {
        "extent": (1, *extent)[-3:],
        "step": (0, strides[0], *(axis.stride * stride for axis, stride in along))[-3:],
        "groups": groups,
        "channels": len(weights) // groups,
        "depth": depth,
        "taps": [sum(parts) for parts in itertools.product(*offsets)],
    }
    return b.filter("conv", (*extent, len(weights)), x, np.moveaxis(weights, 1, -1), fields)


@rule("Conv")
def _conv(b: Builder, node: Node, x: Tensor, given: Tensor, bias: Tensor | None = None) -> View:
    weights = known(given, "weights")
    axes = window_axes(node, x.shape[2:], weights.shape[2:])
    result = _channels_first(_convolve(b, _channels_last(as_view(x)), weights, axes, node.get("group", 1)))
    return result if bias is None else b.apply("Add", result, per_channel(b, bias, result))


def _phase_weights(weights: np.ndarray, groups: int, strides: Sequence[int], dilations: Sequence[int]) -> np.ndarray:
    """Turn a transposed convolution's weights into those of an ordinary one with a channel for each output phase."""
    rank, (inputs, outputs) = len(strides), weights.shape[:2]
    taps = [((k - 1) * d) // s + 1 for k, s, d in zip(weights.shape[2:], strides, dilations, strict=True)]
    spread = np.zeros((inputs, outputs, *np.multiply(taps, strides)), np.float32)
    spread[:, :, *(slice(0, (k - 1) * d + 1, d) for k, d in zip(weights.shape[2:], dilations, strict=True))] = weights
    split = spread.reshape(groups, inputs // groups, outputs, *itertools.chain(*zip(taps, strides, strict=True)))
    tap_axes, phase_axes = tuple(range(3, 3 + 2 * rank, 2)), range(4, 4 + 2 * rank, 2)
    return np.flip(split, tap_axes).transpose(0, *phase_axes, 2, 1, *tap_axes).reshape(-1, inputs // groups, *taps)


@rule("ConvTranspose")
def _conv_transpose(b: Builder, node: Node, x: Tensor, given: Tensor, bias: Tensor | None = None) -> View:
    weights, groups, mode = known(given, "weights"), node.get("group", 1), node.get("auto_pad", "NOTSET")
    geometry, rank = _geometry(node, x.shape[2:], weights.shape[2:]), x.ndim - 2
    strides = [axis[2] for axis in geometry]
    phased = _phase_weights(weights, groups, strides, [axis[3] for axis in geometry])
    axes = [WindowAxis(n, n + k - 1, k, 1, 1, k - 1, k - 1) for n, k in zip(x.shape[2:], phased.shape[2:], strict=True)]
    y = _convolve(b, _channels_last(as_view(x)), phased, axes, groups)
    # From [image, *position, group, *phase, channel] to [image, position, phase, ..., group, channel].
    y = b.reshape(y, (*y.shape[:-1], groups, *strides, weights.shape[1]))
    pairs = itertools.chain(*((1 + axis, rank + 2 + axis) for axis in range(rank)))
    full = [axis.outputs * stride for axis, stride in zip(axes, strides, strict=True)]
    y = b.reshape(y.transpose((0, *pairs, rank + 1, y.ndim - 1)), (y.shape[0], *full, groups * weights.shape[1]))
    crops = []
    for axis, (size, taps, stride, dilation, before, after) in enumerate(geometry):
        natural = (size - 1) * stride + (taps - 1) * dilation + 1 + node.get("output_padding", [0] * rank)[axis]
        wanted = natural - before - after
        if node.get("output_shape") or mode.startswith("SAME"):
            wanted = node.get("output_shape")[axis - rank] if node.get("output_shape") else min(size * stride, natural)
            total = max(natural - wanted, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        crops.append((-before, before + wanted - full[axis]))
    result = _channels_first(b.pad(y, [(0, 0), *crops, (0, 0)]))
    return result if bias is None else b.apply("Add", result, per_channel(b, bias, result))


@rule("MaxPool", "AveragePool")
def _pool(b: Builder, node: Node, x: View) -> View:
    axes = window_axes(node, x.shape[2:], node.get("kernel_shape"))
    kernel = "max_pool" if node.op == "MaxPool" else "average_pool"
    x = _channels_last(x)
    for end in range(len(axes), 0, -2):  # Both kinds are separable, so the kernel takes two axes at a time.
        pair = axes[max(end - 2, 0) : end]
        outer, inner = x.shape[: end + 1 - len(pair)], x.shape[end + 1 :]
        along_y, along_x = [WindowAxis(), *pair][-2:]
        fields = {"images": math.prod(outer), "channels": math.prod(inner), "y": along_y, "x": along_x}
        fields["counts_padding"] = node.get("count_include_pad", 0)
        x = b.call(kernel, (*outer, *(axis.outputs for axis in pair), *inner), [x], fields)
    return _channels_first(x)


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(b: Builder, node: Node, x: View) -> View:
    return b.reduce("Max", x, range(2, x.ndim)) if node.op == "GlobalMaxPool" else mean(b, x, range(2, x.ndim))


def _resize_matrix(node: Node, size: int, scale: float | None, wanted: int | None) -> np.ndarray:
    """The (size, new size) matrix that resizes one axis, found by having ONNX Runtime resize an identity matrix."""
    attributes = {name: value for name, value in node.attributes.items() if name != "axes"}
    if node.opset < 11:
        attributes |= {"coordinate_transformation_mode": "asymmetric"}
        attributes["nearest_mode"] = "ceil" if scale is not None and scale < 1 else "floor"
    identity = np.eye(size, dtype=np.float32).reshape(1, size, 1, size)
    if wanted is None:
        inputs = [identity, None, np.array([1, 1, 1, scale], np.float32)]
    else:
        inputs = [identity, None, None, np.array([1, size, 1, wanted], np.int64)]
    return evaluate_op("Resize", inputs, max(node.opset, 13), **attributes).reshape(size, -1)


@rule("Resize")
def _resize(b: Builder, node: Node, x: View, *given: Tensor | None) -> View:
    if node.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise ValueError("tf_crop_and_resize is not supported")
    if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise ValueError("keep_aspect_ratio_policy is not supported")
    given_scales, given_sizes = [*(given if node.opset < 11 else given[1:]), None, None][:2]
    scales = [] if given_scales is None else known(given_scales, "scales").tolist()
    sizes = node.integers("sizes", given_sizes) or []
    axes = [axis_of(axis, x.ndim) for axis in node.get("axes", range(x.ndim))]
    for axis, scale, wanted in itertools.zip_longest(axes, scales, sizes):
        if scale == 1 or wanted == x.shape[axis]:
            continue
        matrix = _resize_matrix(node, x.shape[axis], scale, wanted)
        sources = np.argsort(matrix == 0, axis=0, kind="stable")[: (matrix != 0).sum(axis=0).max()]
        if node.integral and len(sources) > 1:
            raise ValueError("it interpolates integers, and ONNX does not say how those are rounded")
        terms = []
        for indices, shares in zip(sources, np.take_along_axis(matrix, sources, 0), strict=True):
            term = b.gather(x, axis, indices)
            shares = shares.reshape(-1, *[1] * (x.ndim - 1 - axis))
            term = term if (shares == 1).all() else b.apply("Mul", term, shares)
            terms.append(term if shares.all() else b.apply("Where", shares != 0, term, 0))
        x = terms[0]
        for term in terms[1:]:
            x = b.apply("Add", x, term)
    return x

"""Convolution, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cntk import ops
from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._graph.geometry import AVG_POOLING, MAX_POOLING, WindowAxis
from cntk._graph.variables import Variable
from cntk._onnx.files import check_count
from cntk._onnx.graphs import axis_of
from cntk._onnx_import.dynamic_axes import per_sample
from cntk._onnx_import.math_ops import in_single, reduce, single, weighted_sums
from cntk._onnx_import.rules.shaping import padded
from cntk._onnx_import.rules.table import OnnxNode, rule
from cntk._onnx_import.shape_ops import FAR, concat, cut, expand, replaced, reshape, split, take, unsqueeze
from cntk._onnx_import.sizes import Dim, Size, as_shape, quotient
from cntk._onnx_import.tensors import INT64, Tensor, cast, each, known, where
from cntk.ops._build import apply


def _plain_slides(node: OnnxNode, x: Tensor, window: Sequence[int]) -> list[WindowAxis]:
    rank = x.rank - 2
    pads = node.attrs.get("pads") or [0] * 2 * rank
    if node.attrs.get("auto_pad") == "VALID":
        pads = [0] * 2 * rank
    strides, dilations = (node.attrs.get(key) or [1] * rank for key in ("strides", "dilations"))
    if rank < 1 or {len(window), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ValueError(f"the window {list(window)} or its strides or pads do not suit shape {list(x.dims)}")
    if min(*window, *strides, *dilations) < 1:
        raise ValueError("the window, strides and dilations must be positive")
    return [
        WindowAxis(*row, False, pads[a], pads[rank + a])
        for a, row in enumerate(zip(window, strides, dilations, strict=True))
    ]


def _shared_out(node: OnnxNode, slide: WindowAxis, total: int) -> WindowAxis:
    lower = total // 2 if node.attrs.get("auto_pad") == "SAME_UPPER" else total - total // 2
    return slide._replace(lower=lower, upper=total - lower)


def _slides(node: OnnxNode, x: Tensor, window: Sequence[int]) -> list[WindowAxis]:
    """How the window moves along each spatial axis, with explicit padding."""
    slides = _plain_slides(node, x, window)
    if not node.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER").startswith("SAME"):
        return slides
    for axis, (slide, size) in enumerate(zip(slides, x.dims[2:], strict=True)):
        if not isinstance(size, int) and slide.stride > 1:
            raise ValueError("auto_pad with a stride needs an image of a fixed size")
        last = (size - 1) % slide.stride if isinstance(size, int) else 0
        slides[axis] = _shared_out(node, slide, max(slide.span - 1 - last, 0))
    return slides


def _is_automatic(slide: WindowAxis, size: Dim) -> bool:
    """Whether CNTK's own padding gives the same windows."""
    if not isinstance(size, int):
        return slide.stride == 1 and slide.lower == (slide.span - 1) // 2 and slide.upper == slide.span // 2
    if slide.window > size:
        return False  # CNTK 2.7 takes such a window only with explicit padding.
    own = slide._replace(auto_pad=True)
    return slide.span <= size and (own.positions(size), own.padding(size)) == (
        slide.positions(size),
        slide.padding(size),
    )


def _fitted(slide: WindowAxis, size: Dim) -> WindowAxis | None:
    """The slide with padding that ends where the last window does, as CNTK 2.7 demands, if there is such a one."""
    if not slide.lower + slide.upper:
        return slide
    if not isinstance(size, int) or slide.span > size:
        return None
    upper = slide.padding(size)[1]
    return slide._replace(upper=upper) if upper >= 0 and 0 <= slide.lower - upper < slide.stride else None


def _prepared(x: Tensor, slides: Sequence[WindowAxis], filler: float | None) -> tuple[Tensor, list[WindowAxis]]:
    """The image and slides in a form that CNTK 2.7 runs too. As a last resort the image is padded with `filler`."""
    pairs = list(zip(slides, x.dims[2:], strict=True))
    if all(_is_automatic(slide, size) or not slide.lower + slide.upper for slide, size in pairs):
        return x, [slide._replace(auto_pad=bool(slide.lower + slide.upper), lower=0, upper=0) for slide in slides]
    fitted = [_fitted(slide, size) for slide, size in pairs]
    if filler is None or None not in fitted:
        return x, [new or old for new, old in zip(fitted, slides, strict=True)]
    widths = [(0, 0), (0, 0), *((slide.lower, slide.upper) for slide in slides)]
    return padded(x, widths, filler=filler), [slide._replace(lower=0, upper=0) for slide in slides]


def _sliding(slides: Sequence[WindowAxis], depth: int) -> dict[str, Any]:
    """The attributes for a window that takes a stride of `depth` over the channels."""
    return {
        "strides": (depth, *(slide.stride for slide in slides)),
        "autoPadding": [slide.auto_pad for slide in reversed(slides)] + [False],
        "lowerPad": (0, *(slide.lower for slide in slides)),
        "upperPad": (0, *(slide.upper for slide in slides)),
    }


def _kept_sizes(slides: Sequence[WindowAxis], sizes: Sequence[Dim]) -> list[Dim | None]:
    keeps = [slide.stride == 1 and slide.lower + slide.upper == slide.span - 1 for slide in slides]
    return [None, *(size if keep else None for size, keep in zip(sizes, keeps, strict=True))]


def _window_of(weight: Tensor) -> tuple[int, ...]:
    if weight.rank < 3 or not all(isinstance(size, int) for size in weight.dims):
        raise ValueError(f"the weights need a fixed shape of at least 3 axes, got {list(weight.dims)}")
    return as_shape(weight.dims[2:])


def _per_channel(bias: Tensor, rank: int) -> Tensor:
    return reshape(bias, [*bias.dims, *[1] * (rank - 2)]).learned()


def _convolve(
    x: Tensor, weight: Tensor, slides: Sequence[WindowAxis], groups: int, bias: Tensor | None = None
) -> Tensor:
    channels = as_shape(weight.dims)[1] * groups
    if isinstance(x.dims[1], int) and x.dims[1] != channels:
        raise ValueError(f"weights of shape {list(weight.dims)} in {groups} group(s) do not suit {list(x.dims)}")
    x = x if isinstance(x.dims[1], int) else x.holding(x.variable, [x.dims[0], channels, *x.dims[2:]])
    sizes, (x, slides) = _kept_sizes(slides, x.dims[2:]), _prepared(x, slides, 0)
    attrs = {**_sliding(slides, channels), "groups": groups, "sequential": False}
    attrs["dilation"] = (1, *(slide.dilation for slide in slides))

    def op(image: Variable) -> Any:
        result = apply("Convolution", [weight.exact(), image], attrs)
        return result if bias is None else result + _per_channel(bias, x.rank).variable

    return per_sample(x, op, sizes)


@rule("Conv")
def _convolution(node: OnnxNode, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _convolve(x, weight.learned(), _slides(node, x, _window_of(weight)), node.attrs.get("group", 1), bias)


def _spread_out(x: Tensor, weight: Tensor, slides: Sequence[WindowAxis]) -> Tensor:
    """A transposed convolution with no padding and one group."""
    channels = as_shape(weight.dims)[1]
    attrs = _sliding([slide._replace(lower=0, upper=0) for slide in slides], channels)
    attrs |= {"transpose": True, "sequential": False, "dilation": (1, *(slide.dilation for slide in slides))}
    return per_sample(x, lambda image: apply("Convolution", [weight.exact(), image], attrs))


@rule("ConvTranspose")
def _transposed_convolution(node: OnnxNode, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    slides, groups = _plain_slides(node, x, _window_of(weight)), node.attrs.get("group", 1)
    extra = node.attrs.get("output_padding") or [0] * len(slides)
    wanted = node.attrs.get("output_shape", [])[-len(slides) :]
    for axis, (slide, size) in enumerate(zip(slides, x.dims[2:], strict=True)):
        if wanted and isinstance(size, int):
            total = (size - 1) * slide.stride + slide.span + extra[axis] - wanted[axis]
            slides[axis] = _shared_out(node, slide, total) if total > 0 else slide._replace(lower=0, upper=total)
        elif wanted:
            raise ValueError("output_shape needs an image of a fixed size")
        elif node.attrs.get("auto_pad", "").startswith("SAME"):
            slides[axis] = _shared_out(node, slide, slide.span + extra[axis] - slide.stride)
    if groups < 1 or weight.dims[0] != x.dims[1] or as_shape(weight.dims)[0] % groups:
        raise ValueError(f"weights of shape {list(weight.dims)} in {groups} group(s) do not suit {list(x.dims)}")
    shares = [as_shape(weight.dims)[0] // groups] * groups
    parts = zip(split(x, 1, shares), split(weight.learned(), 0, shares), strict=True)
    result = concat([_spread_out(part, kernel, slides) for part, kernel in parts], 1)
    margins = [(slide.lower, slide.upper - more) for slide, more in zip(slides, extra, strict=True)]
    result = padded(result, [(0, 0)] * 2 + [(max(-before, 0), max(-after, 0)) for before, after in margins])
    for axis, (before, after) in enumerate(margins, 2):
        result = cut(result, axis, max(before, 0), -after if after > 0 else FAR)
    return per_sample(result, lambda y: y if bias is None else y + _per_channel(bias, x.rank).variable, result.dims[1:])


def _rounded_up(slide: WindowAxis, size: Dim) -> WindowAxis:
    """The slide with the padding that makes room for a last window, unless that would start outside the image."""
    if not isinstance(size, int):
        return slide._replace(upper=max(slide.upper, min(slide.upper + slide.stride, slide.span) - 1))
    count = slide._replace(ceil=True).positions(size)
    count -= (count - 1) * slide.stride >= size + slide.lower
    return slide._replace(upper=max(slide.upper, (count - 1) * slide.stride + slide.span - size - slide.lower))


def _pool(x: Tensor, kind: int, slides: Sequence[WindowAxis], include_pad: bool = False) -> Tensor:
    filler = -math.inf if kind == MAX_POOLING else 0 if include_pad else None
    sizes, (x, slides) = _kept_sizes(slides, x.dims[2:]), _prepared(x, slides, filler)
    attrs = _sliding(slides, 1) | {"poolingType": kind, "includePad": include_pad}
    attrs |= {"poolingWindowShape": (1, *(slide.window for slide in slides))}
    attrs |= {"ceilOutDim": any(slide.ceil for slide in slides)}
    return per_sample(x, lambda image: apply("Pooling", [image], attrs), sizes)


def _cells(slide: WindowAxis, size: Dim) -> np.ndarray:
    """For each window, the indices of its cells in the unpadded axis."""
    if not isinstance(size, int):
        raise ValueError("this kind of pooling needs an image of a fixed size")
    check_count([slide.positions(size), slide.window])
    starts = np.arange(slide.positions(size)) * slide.stride - slide.lower
    return starts[:, None] + np.arange(slide.window) * slide.dilation


def _pool_by_index(x: Tensor, kind: str, slides: Sequence[WindowAxis]) -> Tensor:
    """The maximum or the sum of each window, one axis at a time. Unlike CNTK's pooling, this can dilate."""
    for axis, slide in enumerate(slides, 2):
        cells = known(_cells(slide, x.dims[axis]) + slide.lower, INT64)
        widths = [(slide.lower, slide.upper) if each == axis else (0, 0) for each in range(x.rank)]
        wide = padded(x, widths, filler=-math.inf if kind == "Max" else 0)
        pooled = reduce(kind, take(wide, cells, axis), [axis + 1])
        x = reshape(pooled, pooled.dims[: axis + 1] + pooled.dims[axis + 2 :])
    return x


def _sums(x: Tensor, slides: Sequence[WindowAxis]) -> Tensor:
    if any(slide.dilation > 1 for slide in slides):
        return _pool_by_index(x, "Sum", slides)
    return _pool(x, AVG_POOLING, slides, include_pad=True) * math.prod(slide.window for slide in slides)


@rule("MaxPool", "AveragePool", "LpPool")
def _pooling(node: OnnxNode, x: Tensor) -> Tensor:
    given = slides = _slides(node, x, node.attrs["kernel_shape"])
    if node.attrs.get("ceil_mode"):
        # CNTK's own rounding needs no padded copy, but would keep a window that starts outside the image.
        pairs = list(zip(given, x.dims[2:], strict=True))
        suits = all(not isinstance(size, int) and slide.upper + slide.stride <= slide.span for slide, size in pairs)
        slides = [slide._replace(ceil=True) if suits else _rounded_up(slide, size) for slide, size in pairs]
    is_dilated, with_pad = any(slide.dilation > 1 for slide in slides), bool(node.attrs.get("count_include_pad"))
    if node.op == "MaxPool":
        return _pool_by_index(x, "Max", slides) if is_dilated else _pool(x, MAX_POOLING, slides)
    if node.op == "LpPool":
        power = node.attrs.get("p", 2)
        return in_single(lambda y: each("Pow", _sums(each("Pow", abs(y), power), slides), 1 / power), x)
    if not is_dilated and (slides == given or not with_pad):
        return _pool(x, AVG_POOLING, slides, with_pad)
    if is_dilated and with_pad and slides != given:
        raise ValueError(
            "its last dilated window hangs over the padding, where ONNX's tests and runtime divide differently"
        )
    counts = np.ones(())
    for slide, own, size in zip(slides, given, x.dims[2:], strict=True):
        cells = _cells(slide, size)
        inside = (cells >= -own.lower * with_pad) & (cells < as_shape([size])[0] + own.upper * with_pad)
        counts = np.multiply.outer(counts, inside.sum(1))
    return in_single(lambda y: _sums(y, slides) / known(counts, y.dtype), x)


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pooling(node: OnnxNode, x: Tensor) -> Tensor:
    kind = AVG_POOLING if node.op == "GlobalAveragePool" else MAX_POOLING
    if x.rank < 3 or not all(isinstance(size, int) for size in x.dims[2:]):
        return reduce("Mean" if kind == AVG_POOLING else "Max", x, range(2, x.rank))
    return per_sample(x, lambda image: ops.pooling(image, kind, UNKNOWN_SHAPE))


@rule("GlobalLpPool")
def _global_norm(node: OnnxNode, x: Tensor) -> Tensor:
    power = node.attrs.get("p", 2)
    return in_single(lambda y: each("Pow", reduce("Sum", each("Pow", abs(y), power), range(2, x.rank)), 1 / power), x)


_SOURCES: dict[str, Callable[[np.ndarray, Any, int, int], Any]] = {
    "half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5 if new > 1 else at * 0.0,
    "half_pixel_symmetric": lambda at, scale, old, new: (
        old / 2 * (1 - new / (scale * old)) + (at.astype(float) + 0.5) / scale - 0.5
    ).astype(at.dtype),
    "align_corners": lambda at, scale, old, new: at * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda at, scale, old, new: at / scale,
    "tf_half_pixel_for_nn": lambda at, scale, old, new: (at + 0.5) / scale,
}
"""Where in the old axis each cell of the new one lies."""
_TIE = 1e-6
"""A place this near to the middle of two cells is in the middle."""
_NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _influence(node: OnnxNode, distance: np.ndarray) -> np.ndarray:
    if node.attrs["mode"] != "cubic":
        return np.maximum(1 - distance, 0)
    a = node.attrs.get("cubic_coeff_a", -0.75)
    near, far = (distance - 1) * ((a + 2) * distance**2 - distance - 1), a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _weights(node: OnnxNode, old: int, new: int, scale: float) -> np.ndarray:
    """The share of each old cell in each new one."""
    check_count([old * 5 + 4, new])
    is_early = node.opset < 11
    way = "asymmetric" if is_early else node.choice("coordinate_transformation_mode", *_SOURCES)
    if node.choice("mode", "nearest", "linear", "bilinear", "cubic") == "nearest":
        rounding = ("floor" if scale >= 1 else "ceil") if is_early else node.choice("nearest_mode", *_NEAREST)
        # Which of two cells is the nearer can hang on the last digit. Models are trained with float32's verdict.
        sources = _SOURCES[way](np.arange(new, dtype=np.float32), np.float32(scale), old, new)
        return np.equal.outer(np.arange(old), _NEAREST[rounding](sources.astype(float)).clip(0, old - 1)).astype(float)
    sources = _SOURCES[way](np.arange(new, dtype=float), scale, old, new)
    squeeze = min(scale, 1) if node.attrs.get("antialias") else 1
    reach = 0 if node.attrs.get("exclude_outside") else min(math.ceil(2 / squeeze), 2 * old + 2)
    cells = np.arange(-reach, old + reach)
    shares, weights = _influence(node, np.abs(np.subtract.outer(cells, sources)) * squeeze), np.zeros((old, new))
    np.add.at(weights, cells.clip(0, old - 1), shares / shares.sum(0))
    return weights


def _repeated(x: Tensor, axis: int, count: int) -> Tensor:
    copies = expand(unsqueeze(x, axis + 1), replaced(x.dims, axis, x.dims[axis], count))
    return reshape(copies, replaced(x.dims, axis, x.dims[axis] * count))


def _blendable(x: Tensor) -> Tensor:
    if not x.is_float:
        raise ValueError(f"it interpolates integers of type {x.dtype}, and ONNX does not say how those are rounded")
    return single(x)


def _enlarged(node: OnnxNode, x: Tensor, axis: int, scale: Any) -> Tensor:
    """An axis of unknown size made a whole number of times as long, from each cell and its two neighbours."""
    varies = node.attrs.get("coordinate_transformation_mode") == "align_corners" or node.attrs.get("mode") == "cubic"
    if varies or not isinstance(scale, int | float) or scale != int(scale):
        raise ValueError(f"this kind of resizing needs a fixed size on axis {axis} of shape {list(x.dims)}")
    count = int(scale)
    shares = _weights(node, 3, 3 * count, count)[:, count : 2 * count]
    if (shares[1] == 1).all():
        return _repeated(x, axis, count)
    cells = unsqueeze(_blendable(x), axis + 1)
    before = concat([cut(cells, axis, 0, 1), cut(cells, axis, 0, -1)], axis)
    after = concat([cut(cells, axis, 1, FAR), cut(cells, axis, -1, FAR)], axis)
    rows = [known(row.reshape(-1, *[1] * (x.rank - axis - 1)), cells.dtype) for row in shares]
    left, right = (where(row > 0, side * row, 0) for side, row in ((before, rows[0]), (after, rows[2])))
    result = cells * rows[1] + left + right
    return reshape(result, replaced(x.dims, axis, x.dims[axis] * count))


def _resized(node: OnnxNode, x: Tensor, axis: int, new: Dim | None, scale: Any) -> Tensor:
    old = x.dims[axis]
    if new is not None and scale is None:
        scale = new / old if isinstance(new, int) and isinstance(old, int) else quotient(new, old)
    if scale == 1:
        return x
    if isinstance(old, Size) or isinstance(new, Size):
        return _enlarged(node, x, axis, scale)
    if not 0 < scale < math.inf:
        raise ValueError(f"the scale {scale} is not a positive number")
    weights = _weights(node, old, math.floor(np.float32(old * scale)) if new is None else new, scale)
    if (weights.max(0) == 1).all() and not (weights < 0).any():
        count = weights.shape[1] // old
        if np.array_equal(weights.argmax(0), np.arange(old).repeat(count)):
            return _repeated(x, axis, count)
        return take(x, known(weights.argmax(0), INT64), axis)
    return weighted_sums(_blendable(x), axis, weights)


@rule("Resize")
def _resize(node: OnnxNode, x: Tensor, *_: Tensor) -> Tensor:
    axes = [axis_of(axis, x.rank) for axis in node.attrs.get("axes", range(x.rank))]
    sizes: list[Any] = node.sizes(3) or [None] * len(axes)
    scales: list[Any] = [None] * len(axes)
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if None in sizes:
        scales = node.inputs[1 if node.opset < 11 else 2].array.tolist()
    elif policy != "stretch":
        olds: list[Any] = [x.dims[axis] for axis in axes]
        scale = (min if policy == "not_larger" else max)(new / old for new, old in zip(sizes, olds, strict=True))
        sizes, scales = [math.floor(old * scale + 0.5) for old in olds], [scale] * len(axes)
    result = x
    for axis, size, scale in zip(axes, sizes, scales, strict=True):
        result = _resized(node, result, axis, size, scale)
    return cast(result, x.dtype)

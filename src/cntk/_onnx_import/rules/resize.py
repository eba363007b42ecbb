"""Resize and Upsample, as a choice or a weighted sum of cells along each axis in turn."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk._onnx.files import check_count
from cntk._onnx.graphs import axis_of
from cntk._onnx_import.math_ops import weighted_sums
from cntk._onnx_import.precision import single
from cntk._onnx_import.rules.table import OnnxNode, rule
from cntk._onnx_import.shape_ops import FAR, concat, cut, expand, replaced, reshape, take, unsqueeze
from cntk._onnx_import.sizes import Dim, Size, quotient
from cntk._onnx_import.tensors import INT64, Tensor, cast, known, where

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


@rule("Resize", "Upsample")
def _resize(node: OnnxNode, x: Tensor, *_: Tensor) -> Tensor:
    axes = [axis_of(axis, x.rank) for axis in node.attrs.get("axes", range(x.rank))]
    sizes: list[Any] = node.sizes(3) or [None] * len(axes)
    scales: list[Any] = [None] * len(axes)
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if None in sizes:
        given = node.given(1 if node.opset < 11 else 2)
        scales = node.attrs["scales"] if given is None else given.array.tolist()
    elif policy != "stretch":
        olds: list[Any] = [x.dims[axis] for axis in axes]
        scale = (min if policy == "not_larger" else max)(new / old for new, old in zip(sizes, olds, strict=True))
        sizes, scales = [math.floor(old * scale + 0.5) for old in olds], [scale] * len(axes)
    result = x
    for axis, size, scale in zip(axes, sizes, scales, strict=True):
        result = _resized(node, result, axis, size, scale)
    return cast(result, x.dtype)

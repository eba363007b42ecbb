"""Pooling layers."""

from __future__ import annotations

from typing import Any

from cntk import ops
from cntk._base.options import option
from cntk._base.shapes import UNKNOWN_SHAPE, as_shape
from cntk._function.function import BlockFunction, Function
from cntk._graph.geometry import AVG_POOLING, MAX_POOLING
from cntk.layers._spatial._arguments import PAD, per_axis


def _windows(filter_shape: Any, strides: Any, pad: Any) -> tuple[Any, Any, Any]:
    window = as_shape(filter_shape)
    return window, per_axis(strides, len(window), "strides"), per_axis(pad, len(window), "pad")


def _pooling(op_name: str, kind: int, filter_shape: Any, strides: Any, pad: Any, name: str) -> Function:
    window, strides, pad = _windows(filter_shape, strides, pad)
    return BlockFunction(op_name, name)(lambda x: ops.pooling(x, kind, window, strides, pad))


def MaxPooling(filter_shape: Any, strides: Any = 1, pad: Any = PAD, name: str = "") -> Function:
    """The maximum of each window on the last axes. With `pad`, windows may reach beyond the edge."""
    return _pooling("MaxPooling", MAX_POOLING, filter_shape, strides, option(MaxPooling, "pad", pad), name)


def AveragePooling(filter_shape: Any, strides: Any = 1, pad: Any = PAD, name: str = "") -> Function:
    """The mean of each window on the last axes. Padding is left out of the mean."""
    return _pooling("AveragePooling", AVG_POOLING, filter_shape, strides, option(AveragePooling, "pad", pad), name)


def GlobalMaxPooling(name: str = "") -> Function:
    """The maximum of each channel. The other axes remain, with size 1."""
    return _pooling("GlobalMaxPooling", MAX_POOLING, UNKNOWN_SHAPE, 1, False, name)


def GlobalAveragePooling(name: str = "") -> Function:
    """The mean of each channel. The other axes remain, with size 1."""
    return _pooling("GlobalAveragePooling", AVG_POOLING, UNKNOWN_SHAPE, 1, False, name)


def MaxUnpooling(filter_shape: Any, strides: Any = 1, pad: Any = False, name: str = "") -> Function:
    """A layer of `(x, y)` that puts each element of `x` where max pooling found its maximum in `y`."""
    window, strides, pad = _windows(filter_shape, strides, pad)
    return BlockFunction("MaxUnpooling", name)(lambda x, y: ops.unpooling(x, y, MAX_POOLING, window, strides, pad))

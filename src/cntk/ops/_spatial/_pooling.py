"""Pooling, of windows and of regions, and its reverse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cntk._base.shapes import as_shape
from cntk._function.function import Function
from cntk._graph.geometry import AVG_POOLING, MAX_POOLING
from cntk.ops._build import Operand, apply
from cntk.ops._spatial._convolution import sliding

__all__ = [
    "AVG_POOLING",
    "MAX_POOLING",
    "MAX_UNPOOLING",
    "PoolingType_Average",
    "PoolingType_Max",
    "pooling",
    "roipooling",
    "unpooling",
]

PoolingType_Max = MAX_UNPOOLING = MAX_POOLING
PoolingType_Average = AVG_POOLING


def pooling(
    operand: Operand,
    pooling_type: int,
    pooling_window_shape: Any,
    strides: Any = (1,),
    auto_padding: Sequence[bool] = [False],
    ceil_out_dim: bool = False,
    include_pad: bool = False,
    name: str = "",
) -> Function:
    """The maximum or the mean of each window on the last axes.

    `ceil_out_dim` keeps a last window that sticks out, and `include_pad` counts padding as zeros in a mean.
    """
    attrs = {
        "poolingType": pooling_type,
        "poolingWindowShape": as_shape(pooling_window_shape),
        **sliding(strides, auto_padding),
        "ceilOutDim": ceil_out_dim,
        "includePad": include_pad,
    }
    return apply("Pooling", [operand], attrs, name)


def unpooling(
    operand: Operand,
    pooling_input: Operand,
    unpooling_type: int,
    unpooling_window_shape: Any,
    strides: Any = (1,),
    auto_padding: Sequence[bool] = [False],
    name: str = "",
) -> Function:
    """Put each element where its window of `pooling_input` has its maximum, and zeros elsewhere."""
    attrs = {"poolingType": unpooling_type, "unpoolingWindowShape": as_shape(unpooling_window_shape)}
    return apply("Unpooling", [operand, pooling_input], {**attrs, **sliding(strides, auto_padding)}, name)


def roipooling(
    operand: Operand, rois: Operand, pooling_type: int, roi_output_shape: Any, spatial_scale: float, name: str = ""
) -> Function:
    """Max-pool each region to one shape. A region's corners are `(x1, y1, x2, y2)` times `spatial_scale`."""
    if pooling_type != MAX_POOLING:
        raise ValueError(f"Regions can only be pooled with MAX_POOLING, got the type {pooling_type}.")
    attrs = {"poolingType": pooling_type, "roiOutputShape": as_shape(roi_output_shape), "spatialScale": spatial_scale}
    return apply("ROIPooling", [operand, rois], attrs, name)

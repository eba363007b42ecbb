"""Primitives that reduce or normalize over axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cntk._base.axes import (
    ALL,
    ALL_STATIC,
    BATCH,
    OPERAND_SEQUENCE,
    UNKNOWN_AXES,
    Axes,
    Axis,
    normalized_axis,
    position,
)
from cntk._base.dictionary import axis_value, vector
from cntk._base.shapes import Shape
from cntk._graph.primitive import InferenceContext, declare, no_axes, primitive, same_shape

REDUCTIONS = ("Sum", "Mean", "Max", "Min", "LogSum", "Prod", "Argmax", "Argmin")


def _listed(attrs: Mapping[str, Any]) -> list[Axis]:
    return attrs["axisVec"] if "axisVec" in attrs else [attrs["axis"]]


def reduced_positions(attrs: Mapping[str, Any], rank: int) -> list[int]:
    """The static axes that a ReduceElements covers. The dynamic ones are those that its output lacks."""
    axes = _listed(attrs)
    if ALL in axes or ALL_STATIC in axes:
        return list(range(rank))
    return sorted({position(axis, rank) for axis in axes if axis.is_static_axis})


def _remaining_axes(context: InferenceContext) -> Axes:
    axes, reduced = context.specs[0].axes, _listed(context.attrs)
    if ALL in reduced:
        return ()
    if axes == UNKNOWN_AXES:
        return axes
    if BATCH in reduced and not axes:
        raise RuntimeError("the operand has no batch axis to reduce")
    remaining = tuple(
        axis for axis in axes if axis not in reduced and not (OPERAND_SEQUENCE in reduced and axis.is_ordered)
    )
    if len(axes) == 2 and remaining == axes[1:]:
        raise RuntimeError("the batch axis of a sequence cannot be reduced alone; reduce the sequence axis first")
    return remaining


@primitive(
    "ReduceElements",
    39,
    1,
    attributes={
        "axis": axis_value,
        "axisVec": vector(axis_value),
        "reductionOpName": str,
        "reductionKeepDimensions": bool,
    },
    defaults={"reductionKeepDimensions": True},
    axes=_remaining_axes,
)
def _reduce(context: InferenceContext) -> Shape:
    (shape,), attrs = context.shapes, context.attrs
    if attrs["reductionOpName"] not in REDUCTIONS:
        raise ValueError(f"there is no reduction called {attrs['reductionOpName']!r}")
    normalized = [normalized_axis(axis, len(shape)) if axis.is_static_axis else axis for axis in _listed(attrs)]
    for axis in normalized:
        if axis.is_static_axis and (place := position(axis, len(shape))) < 0:
            raise (ValueError if shape else RuntimeError)(f"there is no axis {place - len(shape)} in shape {shape}")
    attrs.update({"axisVec": normalized} if "axisVec" in attrs else {"axis": normalized[0]})
    reduced = reduced_positions(attrs, len(shape))
    if attrs["reductionKeepDimensions"]:
        return tuple(1 if index in reduced else size for index, size in enumerate(shape))
    return tuple(size for index, size in enumerate(shape) if index not in reduced)


declare("SumAll", 18, 1, lambda context: (), axes=no_axes)
declare("Softmax", 10, 1, same_shape)
declare("Hardmax", 11, 1, same_shape)
declare("LogSoftmax", 51, 1, same_shape)

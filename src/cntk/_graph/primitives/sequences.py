"""Primitives that select frames of sequences, or trade a dynamic axis for a static one."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from cntk._base.axes import BATCH, UNKNOWN_AXES, Axes, Axis
from cntk._base.dictionary import SizeT, axis_value, vector
from cntk._base.shapes import FREE, Shape, is_concrete
from cntk._graph.primitive import InferenceContext, axes_of, declare, primitive, same_shape
from cntk._graph.variables import source_of

SCALING = "newSequenceAxisLengthScalingFactor"
ADDING = "newSequenceAxisLengthAdditiveFactor"
NEW_AXES = "newDynamicAxes"
PADDING = "sequenceUnpackPaddingValue"
NO_MASK = "sequenceUnpackSuppressMaskOutput"


def _derived(axis: Axis, scale: int, shift: int) -> Axes:
    """The axis whose length is `scale` times that of `axis` plus `shift`. A length of 1 needs no axis."""
    if not scale and shift < 1:
        raise RuntimeError(f"a sequence axis cannot have the fixed length {shift}")
    if not scale:
        return () if shift == 1 else (Axis(f"{axis.name}_fixedSliceOf_{shift}", axis.is_ordered),)
    if (scale, shift) == (1, 0):
        return (axis,)
    return (Axis(f"{axis.name}_times_{scale}_{'plus' if shift > 0 else 'minus'}_{abs(shift)}", axis.is_ordered),)


def _kept_once_known(derive: Callable[[InferenceContext, Axes], Axes]) -> Callable[[InferenceContext], Axes]:
    """A rule for new axes that notes them in the attributes, so that clones and loaded models keep their names."""

    def rule(context: InferenceContext) -> Axes:
        if NEW_AXES not in context.attrs:
            if context.specs[0].axes == UNKNOWN_AXES:
                return UNKNOWN_AXES
            context.attrs[NEW_AXES] = list(reversed(derive(context, context.specs[0].axes)))
        return tuple(reversed(context.attrs[NEW_AXES]))

    return rule


@_kept_once_known
def _selected_axes(context: InferenceContext, axes: Axes) -> Axes:
    if not axes:
        raise ValueError("the condition must be a sequence")
    if SCALING in context.attrs and ADDING in context.attrs:
        return (*axes[:-1], *_derived(axes[-1], context.attrs[SCALING], context.attrs[ADDING]))
    return (*axes[:-1], Axis(f"whereNodeDynamicAxis_conditionVar_{source_of(context.operands[0]).uid}"))


def require_scalar(context: InferenceContext, index: int, role: str) -> None:
    """Refuse an operand whose samples hold more than one number."""
    shape = context.shapes[index]
    if is_concrete(shape) and math.prod(shape) != 1:
        raise ValueError(f"{role} must be one number per sample, not of shape {shape}")


_whole = functools.partial(primitive, stepwise=False)


@_whole(
    "Where",
    13,
    1,
    attributes={SCALING: SizeT, ADDING: int, NEW_AXES: vector(axis_value)},
    axes=_selected_axes,
    new_layout=True,
)
def _where(context: InferenceContext) -> Shape:
    return ()


@_whole("PackedIndex", 28, 2, axes=axes_of(1))
def _packed_index(context: InferenceContext) -> Shape:
    if not context.specs[0].axes:
        raise ValueError("frames can only be picked from an operand with dynamic axes")
    require_scalar(context, 1, "the index")
    return context.shapes[1]


@_whole("GatherPacked", 29, 2, axes=axes_of(1))
def _gather_packed(context: InferenceContext) -> Shape:
    require_scalar(context, 1, "the index")
    return context.shapes[0] if context.specs[0].axes else context.shapes[0][1:]


def _scattered_axes(context: InferenceContext) -> Axes:
    if not all(spec.axes for spec in context.specs):
        raise ValueError("every operand must have dynamic axes")
    return context.specs[2].axes


declare("ScatterPacked", 30, 3, same_shape, axes=_scattered_axes, stepwise=False)


def _unpacked_axes(context: InferenceContext) -> Axes:
    axes = context.specs[0].axes
    if axes != UNKNOWN_AXES and len(axes) != 2:
        raise ValueError("the operand must be a sequence")
    return axes[:1]


def _mask_output(attrs: Mapping[str, Any]) -> list[str]:
    return [] if attrs[NO_MASK] else ["_UnpackSequenceMask"]


@_whole(
    "UnpackSequenceOp",
    72,
    1,
    attributes={PADDING: float, NO_MASK: bool},
    axes=_unpacked_axes,
    extra_outputs=_mask_output,
)
def _unpack(context: InferenceContext) -> list[Shape]:
    return [(FREE, *context.shapes[0]), *[(FREE,)] * (not context.attrs[NO_MASK])]


def _without_first_axis(context: InferenceContext, error: type[Exception] = ValueError) -> Shape:
    if not context.shapes[0]:
        raise error("a scalar has no axis that could become a dynamic one")
    return context.shapes[0][1:]


def _require_batch(context: InferenceContext, index: int, role: str) -> None:
    if context.specs[index].axes not in ((BATCH,), UNKNOWN_AXES):
        raise ValueError(f"{role} must have a batch axis and no sequence axis")


@_kept_once_known
def _added_axes(context: InferenceContext, axes: Axes) -> Axes:
    return (*axes, Axis(context.attrs["sequenceAxis"] + source_of(context.operands[0]).uid))


@_whole(
    "ToSequenceOp",
    70,
    range(1, 3),
    attributes={"sequenceAxis": str, NEW_AXES: vector(axis_value)},
    axes=_added_axes,
    new_layout=True,
)
def _to_sequence(context: InferenceContext) -> Shape:
    _require_batch(context, 0, "the operand")
    if len(context.specs) == 2:
        _require_batch(context, 1, "the lengths")
        require_scalar(context, 1, "the lengths")
    return _without_first_axis(context)


@_whole("ToSequenceLikeOp", 71, 2, axes=axes_of(1))
def _to_sequence_like(context: InferenceContext) -> Shape:
    _require_batch(context, 0, "the operand")
    if context.specs[1].axes != UNKNOWN_AXES and not context.specs[1].is_sequence:
        raise ValueError("the operand whose lengths are to be taken must be a sequence")
    return _without_first_axis(context)


def _batch_added(context: InferenceContext) -> Axes:
    if context.specs[0].axes not in ((), UNKNOWN_AXES):
        raise RuntimeError("the operand has dynamic axes already")
    return (BATCH,)


def _batch_removed(context: InferenceContext) -> Axes:
    if context.specs[0].is_sequence:
        raise RuntimeError("the operand is a sequence; use sequence.unpack first")
    return ()


declare(
    "ToBatchAxis", 80, 1, lambda context: _without_first_axis(context, RuntimeError), axes=_batch_added, stepwise=False
)
declare("UnpackBatchAxis", 79, 1, lambda context: (FREE, *context.shapes[0]), axes=_batch_removed, stepwise=False)

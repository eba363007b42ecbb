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

    def rule(site: InferenceContext) -> Axes:
        if NEW_AXES not in site.attrs:
            if site.specs[0].axes == UNKNOWN_AXES:
                return UNKNOWN_AXES
            site.attrs[NEW_AXES] = list(reversed(derive(site, site.specs[0].axes)))
        return tuple(reversed(site.attrs[NEW_AXES]))

    return rule


@_kept_once_known
def _selected_axes(site: InferenceContext, axes: Axes) -> Axes:
    if not axes:
        raise ValueError("the condition must be a sequence")
    if SCALING in site.attrs and ADDING in site.attrs:
        return (*axes[:-1], *_derived(axes[-1], site.attrs[SCALING], site.attrs[ADDING]))
    return (*axes[:-1], Axis(f"whereNodeDynamicAxis_conditionVar_{source_of(site.operands[0]).uid}"))


def require_scalar(site: InferenceContext, index: int, role: str) -> None:
    """Refuse an operand whose samples hold more than one number."""
    shape = site.shapes[index]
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
def _where(site: InferenceContext) -> Shape:
    return ()


@_whole("PackedIndex", 28, 2, axes=axes_of(1))
def _packed_index(site: InferenceContext) -> Shape:
    if not site.specs[0].axes:
        raise ValueError("frames can only be picked from an operand with dynamic axes")
    require_scalar(site, 1, "the index")
    return site.shapes[1]


@_whole("GatherPacked", 29, 2, axes=axes_of(1))
def _gather_packed(site: InferenceContext) -> Shape:
    require_scalar(site, 1, "the index")
    return site.shapes[0] if site.specs[0].axes else site.shapes[0][1:]


def _scattered_axes(site: InferenceContext) -> Axes:
    if not all(spec.axes for spec in site.specs):
        raise ValueError("every operand must have dynamic axes")
    return site.specs[2].axes


declare("ScatterPacked", 30, 3, same_shape, axes=_scattered_axes, stepwise=False)


def _unpacked_axes(site: InferenceContext) -> Axes:
    axes = site.specs[0].axes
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
def _unpack(site: InferenceContext) -> list[Shape]:
    return [(FREE, *site.shapes[0]), *[(FREE,)] * (not site.attrs[NO_MASK])]


def _without_first_axis(site: InferenceContext, error: type[Exception] = ValueError) -> Shape:
    if not site.shapes[0]:
        raise error("a scalar has no axis that could become a dynamic one")
    return site.shapes[0][1:]


def _require_batch(site: InferenceContext, index: int, role: str) -> None:
    if site.specs[index].axes not in ((BATCH,), UNKNOWN_AXES):
        raise ValueError(f"{role} must have a batch axis and no sequence axis")


@_kept_once_known
def _added_axes(site: InferenceContext, axes: Axes) -> Axes:
    return (*axes, Axis(site.attrs["sequenceAxis"] + source_of(site.operands[0]).uid))


@_whole(
    "ToSequenceOp",
    70,
    range(1, 3),
    attributes={"sequenceAxis": str, NEW_AXES: vector(axis_value)},
    axes=_added_axes,
    new_layout=True,
)
def _to_sequence(site: InferenceContext) -> Shape:
    _require_batch(site, 0, "the operand")
    if len(site.specs) == 2:
        _require_batch(site, 1, "the lengths")
        require_scalar(site, 1, "the lengths")
    return _without_first_axis(site)


@_whole("ToSequenceLikeOp", 71, 2, axes=axes_of(1))
def _to_sequence_like(site: InferenceContext) -> Shape:
    _require_batch(site, 0, "the operand")
    if site.specs[1].axes != UNKNOWN_AXES and not site.specs[1].is_sequence:
        raise ValueError("the operand whose lengths are to be taken must be a sequence")
    return _without_first_axis(site)


def _batch_added(site: InferenceContext) -> Axes:
    if site.specs[0].axes not in ((), UNKNOWN_AXES):
        raise RuntimeError("the operand has dynamic axes already")
    return (BATCH,)


def _batch_removed(site: InferenceContext) -> Axes:
    if site.specs[0].is_sequence:
        raise RuntimeError("the operand is a sequence; use sequence.unpack first")
    return ()


declare("ToBatchAxis", 80, 1, lambda site: _without_first_axis(site, RuntimeError), axes=_batch_added, stepwise=False)
declare("UnpackBatchAxis", 79, 1, lambda site: (FREE, *site.shapes[0]), axes=_batch_removed, stepwise=False)

"""Primitives that rearrange, cut and join tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from cntk._base.axes import NEW_LEADING, Axis, normalized_axis, position
from cntk._base.dictionary import NDShape, SizeT, axis_value, vector
from cntk._base.shapes import FREE, INFERRED, Shape, is_concrete
from cntk._graph.primitive import MANY, InferenceContext, primitive

CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD = range(3)


def _unknown(sizes: Shape) -> int:
    """The marker for a size that is computed from these."""
    return INFERRED if INFERRED in sizes else FREE


def reshaped_span(attrs: Mapping[str, Any], rank: int) -> tuple[int, int]:
    """Where the axes that a Reshape replaces begin and end in the operand's shape."""
    return position(attrs["endAxis"], rank) + 1, position(attrs["beginAxis"], rank) + 1


@primitive(
    "Reshape",
    16,
    1,
    attributes={"newShape": NDShape, "beginAxis": axis_value, "endAxis": axis_value},
    defaults={"beginAxis": Axis(0), "endAxis": NEW_LEADING},
)
def _reshape(context: InferenceContext) -> Shape:
    (shape,), new = context.shapes, tuple(context.attrs["newShape"])
    begin, end = context.axis("endAxis", len(shape)) + 1, context.axis("beginAxis", len(shape)) + 1
    if not 0 <= begin <= end <= len(shape):
        raise ValueError(f"the axes from {begin} to {end} are not a range within shape {shape}")
    old = shape[begin:end]
    open_sizes = [size for size in new if size < 0]
    if new.count(INFERRED) > 1 or 0 in new:
        raise ValueError(f"the new shape {new} must have positive sizes and one to infer at most")
    if not is_concrete(old):
        new = tuple(_unknown(old) if size == INFERRED else size for size in new)
    else:
        rest = math.prod(old) // math.prod(size for size in new if size > 0)
        new = tuple(rest if size < 0 else size for size in new)
        if math.prod(new) != math.prod(old) or len(open_sizes) > 1:
            raise ValueError(f"shape {old} cannot be reshaped to {tuple(context.attrs['newShape'])}")
    return shape[:begin] + new + shape[end:]


def permutation(attrs: Mapping[str, Any], rank: int) -> list[int]:
    """For each axis of a TransposeAxes output, the operand's axis. A longer list adds leading axes of size 1 first."""
    if "axisVec" in attrs:
        order = [position(axis, rank) for axis in reversed(attrs["axisVec"])]
        if sorted(order) != list(range(rank)):
            kind = RuntimeError if len(order) > rank else ValueError
            raise kind(f"the permutation must name each of the operand's {rank} axes once; it has {len(order)} entries")
        return order
    first, second = position(attrs["axis1"], rank), position(attrs["axis2"], rank)
    added = max(0, -first, -second)
    order = list(range(rank + added))
    order[first + added], order[second + added] = second + added, first + added
    return order


@primitive("TransposeAxes", 12, 1, attributes={"axis1": axis_value, "axis2": axis_value, "axisVec": vector(axis_value)})
def _transpose(context: InferenceContext) -> Shape:
    (shape,) = context.shapes
    for key in {"axis1", "axis2"} & context.attrs.keys():
        context.axis(key, len(shape))
    order = permutation(context.attrs, len(shape))
    padded = (1,) * (len(order) - len(shape)) + shape
    return tuple(padded[axis] for axis in order)


def slice_ranges(attrs: Mapping[str, Any], rank: int) -> list[tuple[int, int, int, int]]:
    """A Slice's cuts as (position, begin, end, stride). An end of 0 is the end of the axis.

    A negative stride takes the same range from its last element backwards.
    """
    if "axisVec" in attrs:
        strides = attrs.get("sliceStridesVec", [1] * len(attrs["axisVec"]))
        cuts = list(zip(attrs["axisVec"], attrs["beginIndexVec"], attrs["endIndexVec"], strides, strict=True))
    else:
        cuts = [(attrs["axis"], attrs["beginIndex"], attrs["endIndex"], attrs.get("sliceStrides", 1))]
    return [(position(axis, rank), begin, end, stride) for axis, begin, end, stride in cuts]


@primitive(
    "Slice",
    14,
    1,
    attributes={"axis": axis_value, "axisVec": vector(axis_value)}
    | dict.fromkeys(("beginIndex", "endIndex", "sliceStrides"), int)
    | dict.fromkeys(("beginIndexVec", "endIndexVec", "sliceStridesVec"), vector(int)),
)
def _slice(context: InferenceContext) -> Shape:
    sizes, rank = list(context.shapes[0]), len(context.shapes[0])
    if "axisVec" in context.attrs:
        context.attrs["axisVec"] = [normalized_axis(axis, rank) for axis in context.attrs["axisVec"]]
    else:
        context.axis("axis", rank)
    for axis, begin, end, stride in slice_ranges(context.attrs, rank):
        if axis < 0:
            raise ValueError(f"there is no axis {axis - rank} in shape {context.shapes[0]}")
        if not stride:
            raise RuntimeError("a stride cannot be 0")
        size = sizes[axis]
        if size < 0:
            if (begin >= 0 and end > 0) or (size == INFERRED and begin < 0 and end <= 0):
                sizes[axis] = len(range(begin, end, abs(stride)))
            continue
        first, last = begin + size * (begin < 0), end + size * (end <= 0)
        if not 0 <= first < last <= size:
            raise RuntimeError(f"the range {begin}:{end} is empty or outside axis {axis} of shape {context.shapes[0]}")
        sizes[axis] = len(range(first, last, abs(stride)))
    return tuple(sizes)


@primitive("Splice", 43, MANY, attributes={"axis": axis_value})
def _splice(context: InferenceContext) -> Shape:
    rank = max(map(len, context.shapes))
    axis = context.axis("axis", rank)
    rank, axis = rank - min(axis, 0), max(axis, 0)
    joint = []
    for index, sizes in enumerate(zip(*((1,) * (rank - len(shape)) + shape for shape in context.shapes), strict=True)):
        if index == axis:
            joint.append(sum(sizes) if is_concrete(sizes) else _unknown(sizes))
            continue
        known = {size for size in sizes if size > 1}
        if len(known) > 1:
            raise ValueError(f"the shapes {' and '.join(map(str, context.shapes))} differ in more than axis {axis}")
        joint.append(known.pop() if known else FREE if FREE in sizes else min(sizes))
    return tuple(joint)


def squeezed_axes(attrs: Mapping[str, Any], shape: Shape) -> list[int]:
    """The positions of the axes that a Squeeze removes."""
    if "axisVec" in attrs or "axis" in attrs:
        return [position(axis, len(shape)) for axis in (attrs["axisVec"] if "axisVec" in attrs else [attrs["axis"]])]
    return [index for index, size in enumerate(shape) if size == 1]


@primitive("Squeeze", 88, 1, attributes={"axis": axis_value, "axisVec": vector(axis_value)})
def _squeeze(context: InferenceContext) -> Shape:
    (shape,) = context.shapes
    removed = squeezed_axes(context.attrs, shape)
    if any(axis < 0 or shape[axis] > 1 for axis in removed):
        raise RuntimeError(f"the axes {removed} of shape {shape} do not all have size 1")
    return tuple(size for index, size in enumerate(shape) if index not in removed)


def pad_widths(attrs: Mapping[str, Any]) -> list[tuple[int, int]]:
    """What a Pad adds before and after each axis, in Python's order."""
    return [(int(head), int(foot)) for head, foot in zip(attrs["paddingHead"], attrs["paddingFoot"], strict=True)][::-1]


@primitive(
    "Pad",
    83,
    1,
    attributes={
        "paddingHead": vector(SizeT),
        "paddingFoot": vector(SizeT),
        "paddingMode": SizeT,
        "paddingConstantValue": float,
    },
)
def _pad(context: InferenceContext) -> Shape:
    (shape,), widths, mode = context.shapes, pad_widths(context.attrs), context.attrs["paddingMode"]
    if mode not in (CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD):
        raise ValueError(f"the mode must be CONSTANT_PAD, REFLECT_PAD or SYMMETRIC_PAD, got {mode}")
    if len(widths) != len(shape):
        raise RuntimeError(f"shape {shape} needs {len(shape)} pairs of widths, got {widths}")
    for size, pair in zip(shape, widths, strict=True):
        if mode != CONSTANT_PAD and 0 < size < max(pair) + (mode == REFLECT_PAD):
            raise RuntimeError(f"an axis of size {size} in shape {shape} is too short to mirror {max(pair)} elements")
    return tuple(size if size < 0 else size + sum(pair) for size, pair in zip(shape, widths, strict=True))

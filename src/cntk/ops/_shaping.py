"""Ops that rearrange, cut and join tensors."""

from __future__ import annotations

import builtins
import math
import numbers
from typing import Any

from cntk._base.axes import BATCH, NEW_LEADING, Axis, stored_axis
from cntk._base.options import default_override_or, get_global_option, option
from cntk._base.shapes import INFERRED, UNKNOWN_SHAPE, as_shape, is_concrete
from cntk._function.function import Function
from cntk._graph.primitives.shaping import CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD
from cntk.ops._build import Operand, apply, as_operand, block, broadcast_op, single_precision
from cntk.ops._structure import combine

__all__ = [
    "CONSTANT_PAD", "REFLECT_PAD", "SYMMETRIC_PAD", "expand_dims", "flatten", "pad", "reshape", "slice", "splice",
    "squeeze", "swapaxes", "transpose",
]  # fmt: skip


def listed(value: Any) -> list[Any]:
    """A list or tuple as a list, and anything else as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def static_axis(op: str, axis: Any) -> Axis:
    """A user's axis in stored form, for an op that takes no other kind than a static one."""
    stored = stored_axis(axis)
    if not stored.is_static_axis:
        raise RuntimeError(f"{op} takes a static axis, got {axis}.")
    return stored


def _boundary(axis: int | Axis) -> Axis:
    """The place before a Python axis, counted from the right as nodes do."""
    axis = axis if isinstance(axis, Axis) else Axis(axis)
    if axis == NEW_LEADING:
        return Axis(0)
    static_axis("reshape", axis)
    return Axis(-axis.static_axis_index()) if axis.static_axis_index() else NEW_LEADING


def reshape(x: Operand, shape: Any, begin_axis: Any = None, end_axis: Any = None, name: str = "") -> Function:
    """Replace the axes from `begin_axis` up to `end_axis`, by default all, with `shape`. One size may be -1."""
    begin, end = (
        _boundary(0 if begin_axis is None else begin_axis),
        _boundary(NEW_LEADING if end_axis is None else end_axis),
    )
    return apply("Reshape", [x], {"newShape": as_shape(shape), "beginAxis": end, "endAxis": begin}, name)


def flatten(x: Operand, axis: Any = None, name: str = "") -> Function:
    """A matrix whose lines are the axes before `axis`, by default none. A negative axis counts with the lines."""
    x = as_operand(x)
    stored = Axis(0) if axis == BATCH else static_axis("flatten", 0 if axis is None else axis)
    rank, index = len(x.shape), stored.static_axis_index()
    cut = -1 - index if index < 0 else -index or NEW_LEADING
    columns = rank + 1 + index if index < 0 else index
    if x.shape != UNKNOWN_SHAPE and not 0 <= columns <= rank:
        raise RuntimeError(f"flatten: there is no axis {axis} in shape {x.shape}.")
    halves = (x.shape[: rank - columns], x.shape[rank - columns :])

    def body(formal: Operand) -> Function:
        if x.shape != UNKNOWN_SHAPE and any(map(is_concrete, halves)):
            return reshape(formal, [math.prod(half) if is_concrete(half) else INFERRED for half in halves], name=name)
        return reshape(reshape(formal, INFERRED, cut), INFERRED, 0, -1, name)

    return block("Flatten", body, [x], {"axis": stored if x.shape == UNKNOWN_SHAPE else Axis(columns)}, name)


def squeeze(x: Operand, axes: Any = None, name: str = "") -> Function:
    """Remove the given axes, which must have size 1; by default all that have."""
    attrs = None if axes is None else {"axisVec": [static_axis("squeeze", axis) for axis in listed(axes)]}
    return apply("Squeeze", [x], attrs, name)


def expand_dims(x: Operand, axis: Any, name: str = "") -> Function:
    """Add an axis of size 1 after `axis`, not before it as NumPy does. `Axis.new_leading_axis()` puts it first."""
    x, stored = as_operand(x), static_axis("expand_dims", axis)
    if x.shape != UNKNOWN_SHAPE and stored == stored_axis(len(x.shape)):
        stored = Axis(0)
    attrs = {"newShape": (1,), "beginAxis": stored, "endAxis": stored}
    return block("ExpandDims", lambda formal: apply("Reshape", [formal], attrs), [x], name=name)


def transpose(x: Operand, perm: Any, name: str = "") -> Function:
    """Reorder the static axes: axis `k` of the result is axis `perm[k]` of `x`."""
    if isinstance(perm, numbers.Integral | Axis):
        raise TypeError(f"transpose takes a permutation of all axes, got {perm}; swapaxes exchanges two.")
    order = as_shape(perm)
    rank = len(order)
    if sorted(axis + rank * (axis < 0) for axis in order) != list(range(rank)):
        raise ValueError(f"transpose: {order} is not a permutation of {rank} axes.")
    return apply("TransposeAxes", [x], {"axisVec": [Axis((-1 - axis) % rank) for axis in order[::-1]]}, name)


def swapaxes(x: Operand, axis1: Any = 0, axis2: Any = 1, name: str = "") -> Function:
    """Exchange two static axes."""
    return apply("TransposeAxes", [x], {"axis1": stored_axis(axis1), "axis2": stored_axis(axis2)}, name)


def pad(x: Operand, pattern: Any, mode: int = CONSTANT_PAD, constant_value: float = 0, name: str = "") -> Function:
    """Lengthen each axis by its pair of `(before, after)` in `pattern`.

    The new elements are a constant, or a mirror image without the edge (`REFLECT_PAD`) or with it (`SYMMETRIC_PAD`).
    """
    pairs = [as_shape(pair) for pair in pattern][::-1]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"pad takes a pair of (before, after) for each axis, got {pattern}.")
    attrs = {"paddingHead": [before for before, _ in pairs], "paddingFoot": [after for _, after in pairs]}
    return apply("Pad", [x], {**attrs, "paddingMode": mode, "paddingConstantValue": constant_value}, name)


def slice(x: Operand, axis: Any, begin_index: Any, end_index: Any, strides: Any = None, name: str = "") -> Function:
    """Cut a range out of one static axis, or of several if lists are given. An end of 0 is the end of the axis."""
    axes = [stored_axis(each) for each in listed(axis)]
    columns = [
        axes,
        as_shape(begin_index),
        as_shape(end_index),
        as_shape([1] * len(axes) if strides is None else strides),
    ]
    if len({len(column) for column in columns}) > 1:
        raise ValueError(f"slice needs a begin, an end and a stride for each of its {len(axes)} axes.")
    if not all(each.is_static_axis for each in axes):
        raise RuntimeError(f"slice cuts static axes only, got {axis}; use sequence.slice for the sequence axis.")
    keys = ("axis", "beginIndex", "endIndex", "sliceStrides")
    if len(axes) == 1:
        return apply("Slice", [x], {key: column[0] for key, column in zip(keys, columns, strict=True)}, name)
    return apply("Slice", [x], {f"{key}Vec": column for key, column in zip(keys, columns, strict=True)}, name)


def splice(*inputs: Operand, axis: Any = -1, name: str = "") -> Function:
    """Join the operands along a static axis. Their other axes broadcast."""
    if len(inputs) == 1:
        return combine(single_precision(*inputs), name=name)
    return broadcast_op("Splice", single_precision(*inputs), {"axis": stored_axis(axis)}, name)


def _index(x: Any, key: Any) -> Any:
    """`x[key]`. A single index keeps its axis, with size 1; on a function with several outputs it picks one."""
    if isinstance(x, Function) and len(x.outputs) > 1:
        if not isinstance(key, numbers.Integral | builtins.slice):
            raise KeyError(f"A function with several outputs takes one index, which picks an output; got {key!r}.")
        return x.outputs[key]
    parts, first = key if isinstance(key, tuple) else (key,), 0
    if get_global_option("align_axis", 0) == 1 and x.dynamic_axes:
        first = -option(None, "axis_offset", default_override_or(len(x.dynamic_axes)))
    for place, part in enumerate(parts):
        axis = first + place
        if part is Ellipsis:
            first = -len(parts)
        elif isinstance(part, builtins.slice):
            if part.start or part.stop or part.step not in (None, 1):
                x = slice(x, axis, part.start or 0, part.stop or 0, part.step)
        elif all(isinstance(index, numbers.Integral) for index in listed(part)):
            picked = [slice(x, axis, index, index + 1) for index in listed(part)]
            x = splice(*picked, axis=axis) if len(picked) > 1 else picked[0]
        else:
            raise IndexError(f"A tensor is indexed by integers, slices and lists of integers, got {part!r}.")
    return x

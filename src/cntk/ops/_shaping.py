"""Ops that rearrange, cut and join tensors."""

from __future__ import annotations

import builtins
import numbers
from typing import Any

from cntk._base.axes import NEW_LEADING, Axis, stored_axis
from cntk._base.options import default_override_or, get_global_option, option
from cntk._base.shapes import as_shape
from cntk._function.function import Function
from cntk._function.view import View
from cntk.ops._build import Operand, apply, broadcast_op
from cntk.ops._structure import combine

__all__ = ["reshape", "slice", "splice"]


def listed(value: Any) -> list[Any]:
    """A list or tuple as a list, and anything else as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _boundary(axis: int | Axis) -> Axis:
    """The place before a Python axis, counted from the right as nodes do."""
    axis = axis if isinstance(axis, Axis) else Axis(axis)
    if axis == NEW_LEADING:
        return Axis(0)
    return Axis(-axis.static_axis_index()) if axis.static_axis_index() else NEW_LEADING


def reshape(x: Operand, shape: Any, begin_axis: Any = None, end_axis: Any = None, name: str = "") -> Function:
    """Replace the axes from `begin_axis` up to `end_axis`, by default all, with `shape`. One size may be -1."""
    begin, end = (
        _boundary(0 if begin_axis is None else begin_axis),
        _boundary(NEW_LEADING if end_axis is None else end_axis),
    )
    return apply("Reshape", [x], {"newShape": as_shape(shape), "beginAxis": end, "endAxis": begin}, name)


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
        return combine([inputs[0]], name=name)
    return broadcast_op("Splice", inputs, {"axis": stored_axis(axis)}, name)


def _index(x: Any, key: Any) -> Any:
    """`x[key]`. A single index keeps its axis, with size 1; on a function with several outputs it picks one."""
    if isinstance(x, View) and len(x.outputs) > 1:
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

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
    """The same elements in C order under another shape. Dynamic axes stay as they are.

    Args:
        x: The operand.
        shape: The sizes that replace the chosen axes. One may be -1, to be worked out.
        begin_axis: The first axis to replace. By default the first of all.
        end_axis: The axis after the last one to replace. By default all up to the end are. If it is `begin_axis`,
            `shape` is inserted there.
        name: A name for the node.

    Examples:
        >>> x = C.input_variable((2, 3, 4))
        >>> C.reshape(x, (4, 6)).shape, C.reshape(x, -1, begin_axis=1).shape
        ((4, 6), (2, 12))
    """
    begin, end = (
        _boundary(0 if begin_axis is None else begin_axis),
        _boundary(NEW_LEADING if end_axis is None else end_axis),
    )
    return apply("Reshape", [x], {"newShape": as_shape(shape), "beginAxis": end, "endAxis": begin}, name)


def flatten(x: Operand, axis: Any = None, name: str = "") -> Function:
    """Each sample as a matrix. For a vector, use `reshape(x, -1)`.

    Args:
        x: The operand.
        axis: The axes before this one are joined into the rows, and the rest into the columns. By default there is one
            row. A negative axis is itself the last of those that go into the rows.
        name: A name for the node.

    Examples:
        >>> x = C.input_variable((2, 3, 4))
        >>> C.flatten(x).shape, C.flatten(x, 1).shape, C.flatten(x, -1).shape
        ((1, 24), (2, 12), (24, 1))
    """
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
    """`x` without static axes of size 1.

    Args:
        x: The operand.
        axes: The axis or the list of axes to remove. By default all that have size 1.
        name: A name for the node.

    Examples:
        >>> x = C.input_variable((1, 3, 1))
        >>> C.squeeze(x).shape, C.squeeze(x, 0).shape
        ((3,), (3, 1))
    """
    attrs = None if axes is None else {"axisVec": [static_axis("squeeze", axis) for axis in listed(axes)]}
    return apply("Squeeze", [x], attrs, name)


def expand_dims(x: Operand, axis: Any, name: str = "") -> Function:
    """`x` with a new axis of size 1.

    Args:
        x: The operand.
        axis: The new axis comes after this one, not before it as in NumPy. `Axis.new_leading_axis()` puts it first.
        name: A name for the node.

    Examples:
        >>> x = C.input_variable((2, 3))
        >>> C.expand_dims(x, 0).shape, C.expand_dims(x, C.Axis.new_leading_axis()).shape
        ((2, 1, 3), (1, 2, 3))
    """
    x, stored = as_operand(x), static_axis("expand_dims", axis)
    if x.shape != UNKNOWN_SHAPE and stored == stored_axis(len(x.shape)):
        stored = Axis(0)
    attrs = {"newShape": (1,), "beginAxis": stored, "endAxis": stored}
    return block("ExpandDims", lambda formal: apply("Reshape", [formal], attrs), [x], name=name)


def transpose(x: Operand, perm: Any, name: str = "") -> Function:
    """`x` with its static axes in another order.

    Args:
        x: The operand.
        perm: For each axis of the result, the axis of `x` that it is. All must be named; `swapaxes` exchanges two.
        name: A name for the node.

    Examples:
        >>> C.transpose(C.input_variable((32, 48, 3)), (2, 0, 1)).shape
        (3, 32, 48)
    """
    if isinstance(perm, numbers.Integral | Axis):
        raise TypeError(f"transpose takes a permutation of all axes, got {perm}; swapaxes exchanges two.")
    order = as_shape(perm)
    rank = len(order)
    if sorted(axis + rank * (axis < 0) for axis in order) != list(range(rank)):
        raise ValueError(f"transpose: {order} is not a permutation of {rank} axes.")
    return apply("TransposeAxes", [x], {"axisVec": [Axis((-1 - axis) % rank) for axis in order[::-1]]}, name)


def swapaxes(x: Operand, axis1: Any = 0, axis2: Any = 1, name: str = "") -> Function:
    """`x` with two static axes exchanged.

    Args:
        x: The operand.
        axis1: One of the axes.
        axis2: The other.
        name: A name for the node.

    Examples:
        >>> C.swapaxes([[1, 2, 3]]).eval()
        array([[1.],
               [2.],
               [3.]], dtype=float32)
    """
    return apply("TransposeAxes", [x], {"axis1": stored_axis(axis1), "axis2": stored_axis(axis2)}, name)


def pad(x: Operand, pattern: Any, mode: int = CONSTANT_PAD, constant_value: float = 0, name: str = "") -> Function:
    """`x` with elements added at the ends of its static axes.

    Args:
        x: The operand.
        pattern: For each axis, first to last, a pair of how many to add before and after.
        mode: What is added: `constant_value` (`CONSTANT_PAD`), or a mirror image that leaves out the edge
            (`REFLECT_PAD`) or repeats it (`SYMMETRIC_PAD`). An axis must be long enough to be mirrored.
        constant_value: The number that `CONSTANT_PAD` adds.
        name: A name for the node.

    Examples:
        >>> C.pad([1, 2, 3], [(2, 1)]).eval()
        array([0., 0., 1., 2., 3., 0.], dtype=float32)
        >>> C.pad([1, 2, 3], [(2, 1)], C.REFLECT_PAD).eval()
        array([3., 2., 1., 2., 3., 2.], dtype=float32)
    """
    pairs = [as_shape(pair) for pair in pattern][::-1]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"pad takes a pair of (before, after) for each axis, got {pattern}.")
    attrs = {"paddingHead": [before for before, _ in pairs], "paddingFoot": [after for _, after in pairs]}
    return apply("Pad", [x], {**attrs, "paddingMode": mode, "paddingConstantValue": constant_value}, name)


def slice(x: Operand, axis: Any, begin_index: Any, end_index: Any, strides: Any = None, name: str = "") -> Function:
    """A range of one or more static axes. The rank stays, also in `x[2]` and `x[:, 1:3]`, which come here.

    A range that is empty or reaches outside the axis is an error. For the sequence axis, use `sequence.slice`.

    Args:
        x: The operand.
        axis: The axis, or a list of axes. The next three arguments are then lists too.
        begin_index: The first index. A negative one counts from the end.
        end_index: The index after the last. A negative one counts from the end, and 0 is the end itself.
        strides: The step, by default 1. A negative one walks the same range from its last element backwards.
        name: A name for the node.

    Examples:
        >>> C.slice([10, 11, 12, 13, 14], 0, 1, 0).eval()
        array([11., 12., 13., 14.], dtype=float32)
        >>> C.slice([10, 11, 12, 13, 14], 0, 1, 4, -1).eval()
        array([13., 12., 11.], dtype=float32)
    """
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
    """The operands joined along a static axis, like NumPy's `concatenate`, but their other axes broadcast.

    Args:
        *inputs: The operands, one by one.
        axis: The axis, by default the last. `Axis.new_leading_axis()` stacks them along a new first one.
        name: A name for the node.

    Examples:
        >>> C.splice([1, 2], [3]).eval()
        array([1., 2., 3.], dtype=float32)
        >>> C.splice([1, 2], [3, 4], axis=C.Axis.new_leading_axis()).eval()
        array([[1., 2.],
               [3., 4.]], dtype=float32)
    """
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

"""Array functions on the values of a graph. Each adds as few nodes as what is known of its operands allows."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from cntk._onnx import graphs
from cntk._onnx.builder import GraphBuilder, Value, apply
from cntk._onnx.schemas import Size

END = 2**63 - 1
"""Ends a slice that runs to the end of an axis."""
Dim = int | Value
"""A size: a number, or an int64 value of shape `[1]` if only the data tells it."""
Dims = Value | Sequence[Dim]
"""A vector of integers, or its pieces."""


def axis_of(x: Value, axis: int, extra: int = 0) -> int:
    """An axis counted from the front, among those of `x` and `extra` new ones."""
    return graphs.axis_of(axis, max(x.rank + extra, 1))


def fixed(size: Size, what: str) -> int:
    """A size that the conversion has to know."""
    if not isinstance(size, int):
        raise ValueError(f"{what} must be fixed, and is free; give the model's input a shape")
    return size


def cast(x: Value, dtype: Any) -> Value:
    """`x` with another element type."""
    return x if x.dtype == dtype else apply("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def truncated(x: Value) -> Value:
    """`x` cut off towards zero."""
    return x if x.dtype.kind in "iu" else apply("Sign", x) * apply("Floor", apply("Abs", x))


def power(base: Value, exponent: Value) -> Value:
    """`base ** exponent`. Pow takes few types of integers, and none before opset 12."""
    if base.dtype.kind not in "iu":
        return apply("Pow", base, exponent)
    return cast(apply("Pow", cast(base, np.float64), cast(exponent, np.float64)), base.dtype)


def concat(parts: Sequence[Value], axis: int) -> Value:
    """The parts joined along an axis."""
    return parts[0] if len(parts) == 1 else apply("Concat", *parts, axis=axis_of(parts[0], axis))


def stack(parts: Sequence[Value], axis: int) -> Value:
    """The parts joined along a new axis."""
    axis = axis_of(parts[0], axis, 1)
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


def _pieces(sizes: Dims) -> list[Dim]:
    return [
        cast(item if item.rank == 1 else reshape(item, [-1]), np.int64) if isinstance(item, Value) else int(item)
        for item in ([sizes] if isinstance(sizes, Value) else sizes)
    ]


def _elements(pieces: Sequence[Dim]) -> list[Size]:
    return [size for item in pieces for size in (item.graph.elements(item) if isinstance(item, Value) else [item])]


def vector(graph: GraphBuilder, sizes: Dims) -> Value:
    """Numbers, scalars and vectors joined to one vector of int64."""
    pieces = _pieces(sizes)
    if not any(isinstance(item, Value) for item in pieces):
        return graph.constant(pieces, np.int64)
    return concat([item if isinstance(item, Value) else graph.constant([item], np.int64) for item in pieces], 0)


def dim(x: Value, axis: int) -> Dim:
    """The size of one axis. Dims that are known to be equal give the same object."""
    return x.graph.dim(x.shape[axis])


def dims_of(x: Value) -> list[Dim]:
    """The sizes of all axes."""
    return [*map(x.graph.dim, x.shape)]


def product(dims: Sequence[Dim]) -> Dim:
    """The product of sizes."""
    known, free = math.prod(n for n in dims if isinstance(n, int)), [n for n in dims if isinstance(n, Value)]
    return free[0].graph.as_dim(functools.reduce(operator.mul, free) * known) if free else known


def quotient(whole: Dim, part: Dim) -> Dim:
    """One size divided by another."""
    if isinstance(whole, int) and isinstance(part, int):
        return whole // part
    if part == 1:
        return whole
    result = apply("Div", whole, part)
    return result.graph.as_dim(result)


def assume(x: Value, dims: Sequence[Dim | None]) -> Value:
    """Note what the caller knows of the shape of a computed `x`, where inference found no number. Gives `x`."""
    if x.op:
        pairs = zip(x.shape, dims, strict=True)
        x.shape = tuple(old if isinstance(old, int) or new is None else _elements([new])[0] for old, new in pairs)
    return x


def sizes_of(x: Value, start: int = 0, stop: int | None = None) -> Value:
    """The sizes of a run of axes, as a vector."""
    return cut(apply("Shape", x), 0, start, END if stop is None else stop)


def size_of(x: Value, axis: int) -> Value:
    """The size of one axis, as a scalar."""
    return take(apply("Shape", x), axis_of(x, axis), 0)


def product_of(x: Value, start: int, stop: int) -> Value:
    """The product of the sizes of a run of axes, as a scalar."""
    total = x.graph.constant(math.prod(size for size in x.shape[start:stop] if isinstance(size, int)), np.int64)
    for axis in range(start, stop):
        if not isinstance(x.shape[axis], int):
            total = size_of(x, axis) * total
    return total


def _missing_size(old: Sequence[Size], new: Sequence[Size]) -> Size | None:
    """What -1 stands for in `new`."""
    names = [size for size in old if isinstance(size, str)]
    for size in new:
        if isinstance(size, str):
            if size not in names:
                return None
            names.remove(size)
    have, used = (math.prod(size for size in sizes if isinstance(size, int) and size >= 0) for sizes in (old, new))
    if not names and used and have % used == 0:
        return have // used
    return names[0] if len(names) == 1 and have == used else None


def _has_shape(x: Value, shape: Sequence[Size]) -> bool:
    """Whether `x`, which has as many elements as `shape` says, has that shape."""
    differing = [new for old, new in zip(x.shape, shape, strict=False) if old != new]
    return x.rank == len(shape) and len(differing) <= 1 and not any(isinstance(new, int) for new in differing)


def reshape(x: Value, sizes: Dims) -> Value:
    """`x` in another shape, in which 0 keeps the size of that axis and -1 takes what is left.

    If all the sizes are positive numbers or dims, reshapes in a row become one, or none.
    """
    pieces = _pieces(sizes)
    asked = [x.shape[axis] if size == 0 else size for axis, size in enumerate(_elements(pieces))]
    is_exact = all(item.is_dim if isinstance(item, Value) else item > 0 for item in pieces)
    while is_exact and not _has_shape(x, asked) and (earlier := x.made_by("Reshape")):
        x = earlier[0]
    shape = [_missing_size(x.shape, asked) if size == -1 else size for size in asked]
    if tuple(shape) == x.shape or (is_exact and _has_shape(x, asked)):
        return x
    plain = [
        size if isinstance(size, int) else 0 if not is_exact and x.shape[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(shape)
    ]
    is_plain = plain.count(-1) <= 1 and 0 not in shape
    return apply("Reshape", x, plain if is_plain else vector(x.graph, pieces), shape=shape)


def merge_axes(x: Value, start: int, stop: int) -> Value:
    """`x` with a run of axes made into one."""
    return reshape(x, [sizes_of(x, 0, start), product_of(x, start, stop), sizes_of(x, stop)])


def transpose(x: Value, order: Iterable[int]) -> Value:
    """`x` with its axes in another order."""
    order = [axis_of(x, axis) for axis in order]
    return x if order == list(range(x.rank)) else apply("Transpose", x, perm=order)


def move_axis(x: Value, source: int, target: int) -> Value:
    """`x` with one axis in another place."""
    order = list(range(x.rank))
    order.insert(axis_of(x, target), order.pop(source))
    return transpose(x, order)


def squeeze(x: Value, axes: Iterable[int]) -> Value:
    """`x` without some axes of size 1."""
    axes = sorted({axis_of(x, axis) for axis in axes})
    return apply("Squeeze", x, axes) if axes else x


def unsqueeze(x: Value, axes: Iterable[int]) -> Value:
    """`x` with axes of size 1 at these places of the result."""
    axes = list(axes)
    return apply("Unsqueeze", x, sorted(axis_of(x, axis, len(axes)) for axis in axes)) if axes else x


def insert_axes(x: Value, first: int, count: int) -> Value:
    """`x` with `count` axes of size 1 before axis `first`."""
    return unsqueeze(x, range(first, first + count))


def take(x: Value, indices: Any, axis: int) -> Value:
    """The entries of `x` at these indices of one axis."""
    if not isinstance(indices, Value):
        indices = np.asarray(indices, np.int64)
    return apply("Gather", x, indices, axis=axis_of(x, axis))


def sliced(x: Value, axes: Sequence[int], starts: Dims, ends: Dims, steps: Dims | None = None) -> Value:
    """A slice of `x` along several axes."""
    axes = [axis_of(x, axis) for axis in axes]
    bounds = [vector(x.graph, sizes) for sizes in (starts, ends, steps or [1] * len(axes))]
    shape: list[Size | None] = list(x.shape)
    whole = True
    for axis, *parts in zip(axes, *map(x.graph.elements, bounds), strict=True):
        size, known = x.shape[axis], [part for part in parts if isinstance(part, int)]
        if len(known) == 3 and isinstance(size, int):
            shape[axis] = len(range(size)[slice(*known)])
        elif not (len(known) == 3 and known[0] == 0 and known[1] >= 2**31 - 1) or known[2] != 1:
            shape[axis] = None
        whole = whole and shape[axis] == size and parts[2] == 1
    if whole:
        return x
    strides = None if set(x.graph.elements(bounds[2])) == {1} else bounds[2]
    return apply("Slice", x, *bounds[:2], axes, strides, shape=shape)


def cut(x: Value, axis: int, start: Dim, end: Dim = END) -> Value:
    """A slice of `x` along one axis."""
    return sliced(x, [axis], [start], [end])


def reverse(x: Value, axes: Sequence[int]) -> Value:
    """`x` read backwards along some axes."""
    return sliced(x, axes, *([bound] * len(axes) for bound in (-1, -END, -1)))


def expand(x: Value, sizes: Dims) -> Value:
    """`x` broadcast against a shape."""
    pieces = _pieces(sizes)
    wanted = _elements(pieces)
    rank = max(x.rank, len(wanted))
    old, new = ((1,) * (rank - len(shape)) + shape for shape in (x.shape, tuple(wanted)))
    shape = [b if a == 1 else a if b in (1, a) or isinstance(a, int) else None for a, b in zip(old, new, strict=True)]
    return x if tuple(shape) == x.shape else apply("Expand", x, vector(x.graph, pieces), shape=shape)


def full(graph: GraphBuilder, sizes: Dims, value: Any, dtype: Any) -> Value:
    """A tensor with one value everywhere."""
    if isinstance(value, Value):
        value = reshape(cast(value, dtype), [])
        if value.array is None:
            return expand(value, sizes)
        value = value.array.item()
    element = number_as(value, dtype)
    target = vector(graph, sizes)
    if target.array is not None:
        return expand(graph.constant(element), target)
    filling = numpy_helper.from_array(element.reshape(1))
    return apply("ConstantOfShape", target, value=filling, shape=graph.elements(target))


def number_as(value: float, dtype: Any) -> np.ndarray:
    """A number in an element type. One that is out of range becomes infinite, or the nearest integer."""
    if np.dtype(dtype).kind in "iu":
        value = int(min(max(value, np.iinfo(dtype).min), np.iinfo(dtype).max))
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(dtype)


def arange(count: Value, dtype: Any = np.int64) -> Value:
    """The numbers from 0 to below a scalar."""
    return cast(apply("Range", 0, count, 1, shape=None if count.sizes is None else [count.sizes.item()]), dtype)


def count_to(graph: GraphBuilder, stop: Dim) -> Value:
    """The numbers from 0 to below a dim."""
    return graph.constant(np.arange(stop), np.int64) if isinstance(stop, int) else arange(squeeze(stop, [0]))


def where(condition: Value, x: Value, y: Value) -> Value:
    """`x` where the condition holds, and `y` elsewhere. ONNX Runtime has no Where for booleans."""
    if x.dtype == bool:
        return apply("Or", apply("And", condition, x), apply("And", apply("Not", condition), y))
    return apply("Where", condition, x, y)


def broadcast(parts: Sequence[Value]) -> list[Value]:
    """The parts in the one shape that they broadcast to."""
    widest = parts[0]
    for part in parts[1:]:
        widest = expand(widest, sizes_of(part))
    return [expand(part, sizes_of(widest)) for part in parts]


def reduce(kind: str, x: Value, axes: Iterable[int], keep: bool = False) -> Value:
    """The Sum, Mean, Max or another of ONNX's reductions over some axes."""
    axes = sorted({axis_of(x, axis) for axis in axes})
    return apply(f"Reduce{kind}", x, axes, keepdims=int(keep)) if x.rank and axes else x


def softmax(x: Value, axis: int, op: str = "Softmax") -> Value:
    """Softmax or LogSoftmax along one axis. Before opset 13 they also cover the axes after it."""
    axis = axis_of(x, axis)
    if x.graph.opset >= 13:
        return apply(op, x, axis=axis)
    return move_axis(apply(op, move_axis(x, axis, -1), axis=x.rank - 1), -1, axis)

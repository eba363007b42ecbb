"""Moving a tensor's elements about: reshaping, transposing, cutting, joining, picking and repeating."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from cntk import ops
from cntk._base.shapes import INFERRED
from cntk._graph.variables import Variable
from cntk._onnx.files import check_count
from cntk._onnx_import.sizes import (
    Dim,
    Dims,
    DynamicAxisError,
    Size,
    Symbol,
    as_shape,
    dynamic_symbols,
    factors_of,
    is_dynamic,
    is_time,
    product,
    quotient,
    retyped,
    size_of,
    static_dims,
    static_part,
)
from cntk._onnx_import.tensors import FLOAT32, INT64, SINGLE_LIMIT, Tensor, joint_dims, known, where, widest

FAR = 2**31 - 1
"""An index at least this large means the end of an axis of unknown size."""
_MOST_RUNS = 16
"""Up to so many slices stand in for a gather, which CNTK 2.7 cannot do on a table with dynamic axes."""


def replaced(dims: Sequence[Dim], axis: int, *new: Dim) -> Dims:
    """A shape with other sizes in place of one."""
    return (*dims[:axis], *new, *dims[axis + 1 :])


def _ordered(source: Dims, target: Sequence[Dim]) -> Dims | None:
    """The target with its factors in the source's order, or None if a dynamic axis would have to be cut up."""
    symbols = dynamic_symbols(*source)
    runs: list[Any] = [1]
    for factor in itertools.chain.from_iterable(map(factors_of, source)):
        runs = [*runs, 1] if factor in symbols else [*runs[:-1], product([runs[-1], factor])]
    result = []
    for dim in target:
        own, factors = dynamic_symbols(dim), []
        for _ in own:
            if not symbols or symbols[0] not in own:
                return None
            factors += [runs.pop(0), symbols.pop(0)]
        rest = quotient(dim, product(factors))
        if rest is None:
            return None
        if symbols:
            runs[0] = quotient(runs[0], rest)
            if runs[0] is None:
                return None
        result.append(product([*factors, rest]))
    return None if symbols else tuple(result)


def _readings(source: Dims, target: Dims) -> Iterator[Dims]:
    """The target and, where it leaves out a batch axis that the file fixes at 1, each place that this could have."""
    yield target
    for symbol in dynamic_symbols(*source):
        if symbol.declared_one and symbol not in dynamic_symbols(*target):
            for axis in sorted(range(len(target)), key=lambda axis: target[axis] != 1):
                yield replaced(target, axis, product([symbol, target[axis]]))


def _groups(old: Dims, new: Dims) -> Iterator[tuple[int, int, Dims]]:
    """The shortest runs of old axes, by start and end, that hold the same elements as a run of the new axes."""
    start = first = 0
    while start < len(old) or first < len(new):
        ends = itertools.product(range(start + 1, len(old) + 1), range(first + 1, len(new) + 1))
        equal = (pair for pair in ends if product(old[start : pair[0]]) == product(new[first : pair[1]]))
        end, last = next(equal, (len(old), len(new)))
        yield start, end, new[first:last]
        start, first = end, last


def _reshaped(variable: Variable, old: Dims, new: Dims) -> Variable:
    if old == new:
        return variable
    if all(isinstance(dim, int) for dim in new):
        return ops.reshape(variable, new).output
    for start, end, sizes in reversed(list(_groups(old, new))):
        if sizes == old[start:end]:
            continue
        if sum(isinstance(size, Size) for size in sizes) > 1:
            raise DynamicAxisError(
                f"CNTK cannot reshape {list(old)} to {list(new)}, which splits off two unknown sizes"
            )
        shape = [size if isinstance(size, int) else INFERRED for size in sizes]
        variable = ops.reshape(variable, shape, start, end).output
    return variable


def reshape(x: Tensor, dims: Iterable[Dim]) -> Tensor:
    """The same elements in another shape."""
    target = tuple(dims)
    if x.is_known:
        if any(isinstance(dim, Size) for dim in target):
            raise DynamicAxisError(f"it reshapes a constant of shape {list(x.dims)} to {list(target)}")
        return x.knowing(x.array.reshape(as_shape(target)))
    ordered = next((found for each in _readings(x.dims, target) if (found := _ordered(x.dims, each)) is not None), None)
    if ordered is None:
        raise DynamicAxisError(f"reshaping {list(x.dims)} to {list(target)} cuts across a batch or sequence axis")
    old, new = static_dims(x.dims), static_dims(ordered)
    if all(isinstance(dim, int) for dim in old + new) and product(old) != product(new):
        raise ValueError(f"shape {list(x.dims)} cannot be reshaped to {list(target)}")
    return x.holding(_reshaped(x.variable, old, new), ordered)


def unsqueeze(x: Tensor, *axes: int) -> Tensor:
    """The tensor with axes of size 1 at these places of the result."""
    rest = iter(x.dims)
    return reshape(x, [1 if axis in axes else next(rest) for axis in range(x.rank + len(axes))])


def squeeze(x: Tensor, *axes: int) -> Tensor:
    """The tensor without these axes, which have size 1."""
    for axis in axes:
        x.place(axis)
    return reshape(x, [dim for axis, dim in enumerate(x.dims) if axis not in axes])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    """The tensor with its axes in another order. Moving a dynamic axis adds nothing to the graph."""
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(order)} is not an order for the axes of shape {list(x.dims)}")
    if x.is_known:
        return x.knowing(x.array.transpose(order))
    static = [axis for axis in order if not is_dynamic(x.dims[axis])]
    places = [sorted(static).index(axis) for axis in static]
    variable = x.variable if places == sorted(places) else ops.transpose(x.exact(), places)
    return x.holding(variable, [x.dims[axis] for axis in order])


def move(x: Tensor, source: int, target: int) -> Tensor:
    """The tensor with one axis in another place."""
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(target % x.rank, source % x.rank)
    return transpose(x, order)


def _cut_sequence(x: Tensor, axis: int, begin: int, end: int) -> Tensor:
    variable = ops.sequence.slice(x.spread(), begin, end).output
    if not variable.has_sequence_axis():
        return unsqueeze(x.holding(variable, replaced(x.dims, axis)), axis)
    symbol = Symbol(f"{x.dims[axis]}[{begin}:{end or ''}]", variable.dynamic_axes[1])
    symbol.source = (variable, 0)
    return x.holding(variable, replaced(x.dims, axis, Size([symbol])))


def cut(x: Tensor, axis: int, begin: int, end: int, step: int = 1) -> Tensor:
    """A slice along one axis, as in Python, but a start before the first element is the first also going backwards."""
    size = x.dims[axis]
    begin = max(begin, -size) if isinstance(size, int) else begin
    if x.is_known:
        return x.knowing(x.array[(slice(None),) * axis + (slice(begin, end, step),)])
    if isinstance(size, int):
        kept = range(size)[begin:end:step]
        if len(kept) == size and step > 0:
            return x
        dims = replaced(x.dims, axis, len(kept))
        if not kept:
            return known(np.empty([dim if isinstance(dim, int) else 1 for dim in dims]), x.dtype)
        if step < -1 and len(kept) > 1:
            return cut(cut(x, axis, kept[-1], kept[0] + 1, -step), axis, -1, -FAR, -1)
        stride = step if len(kept) > 1 else 1
        return x.holding(ops.slice(x.exact(), x.place(axis), min(kept), max(kept) + 1, stride), dims)
    if (begin, step) == (0, 1) and end >= FAR:
        return x
    if step == -1 and (begin == -1 or begin >= FAR) and end <= -FAR:
        return x.holding(ops.slice(x.exact(), x.place(axis), 0, 0, -1))
    if step < 0 or end == 0:
        raise ValueError(f"CNTK cannot take {begin}:{end}:{step} from an axis of unknown size")
    end = 0 if end >= FAR else end
    if is_time(size) and step == 1:
        return _cut_sequence(x, axis, begin, end)
    variable = ops.slice(x.exact(), x.place(axis), begin, end, step).output
    shorter = size + (end - begin) if step == 1 and end <= 0 <= begin else None
    count = len(range(begin, end, step)) if begin < 0 >= end else size_of(variable, x.place(axis), shorter)
    return x.holding(variable, replaced(x.dims, axis, count))


def pick(x: Tensor, axis: int, index: int) -> Tensor:
    """One entry along an axis, without that axis."""
    size = x.dims[axis]
    if isinstance(size, int) and not -size <= index < size:
        raise ValueError(f"the index {index} is outside axis {axis} of shape {list(x.dims)}")
    return squeeze(cut(x, axis, index, index + 1 or FAR), axis)


def split(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    """Consecutive slices of these sizes."""
    return [cut(x, axis, begin, end) for begin, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Tensors joined along an axis."""
    parts = [x for x in parts if 0 not in x.dims] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if all(x.is_known for x in parts):
        check_count([sum(x.array.size for x in parts)])
        return max(parts, key=lambda x: x.is_stored).knowing(np.concatenate([x.array for x in parts], axis))
    if len({x.rank for x in parts}) > 1:
        raise ValueError(f"the shapes {[list(x.dims) for x in parts]} differ in rank")
    others = joint_dims(*(replaced(x.dims, axis, 1) for x in parts))
    parts = [expand(x, replaced(others, axis, x.dims[axis])) for x in parts]
    places, dtype = [x.place(axis) for x in parts], widest(parts)
    variable = ops.splice(*(retyped(x.exact(), dtype) for x in parts), axis=places[0]).output
    total = functools.reduce(lambda left, right: left + right, (x.dims[axis] for x in parts))
    return parts[0].holding(variable, replaced(others, axis, size_of(variable, places[0], total)))


def _runs(indices: np.ndarray) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive indices. A run does not pass from the end to the start."""
    breaks = np.flatnonzero((np.diff(indices) != 1) | (indices[1:] == 0)) + 1
    return [(int(run[0]), int(run[-1])) for run in np.split(indices, breaks[:_MOST_RUNS]) if run.size]


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The entries at these indices along an axis. Negative indices count from the end."""
    size = x.dims[axis]
    dims = replaced(x.dims, axis, *indices.dims)
    is_plain = indices.is_known and not indices.is_symbolic
    if is_plain and isinstance(size, int) and ((indices.array < -size) | (indices.array >= size)).any():
        raise ValueError(f"an index lies outside axis {axis} of shape {list(x.dims)}")
    if is_plain and x.is_known:
        check_count(dims)
        return x.knowing(np.take(x.array, indices.array, axis))
    if is_plain and 0 < len(runs := _runs(indices.array.ravel())) <= _MOST_RUNS:
        return reshape(concat([cut(x, axis, first, last + 1 or FAR) for first, last in runs], axis), dims)
    if isinstance(size, int) and size > SINGLE_LIMIT and not is_plain and indices.storage is np.float32:
        raise ValueError(f"its integer indices are float32, which reaches {SINGLE_LIMIT} of the axis's {size} entries")
    if not is_plain or (indices.array < 0).any():
        indices = where(indices < 0, indices + known(size, INT64), indices)
    x.place(axis)
    table = move(x, axis, 0) if axis else x
    is_long = isinstance(size, int) and size > SINGLE_LIMIT
    dtype = np.float64 if x.storage is np.float64 or is_long else np.float32
    variable = retyped(ops.gather(retyped(table.exact(), dtype), indices.typed(dtype)).output, x.storage)
    order = [*range(indices.rank, indices.rank + axis), *range(indices.rank), *range(indices.rank + axis, len(dims))]
    return transpose(x.holding(variable, (*indices.dims, *table.dims[1:])), order)


def _ones(dim: Dim) -> Tensor:
    """A vector of ones of this size."""
    result = known(1, FLOAT32)
    for factor in factors_of(dim):
        if isinstance(factor, int):
            check_count([factor])
            line = known(np.ones(factor), FLOAT32)
        else:
            line = Tensor((Size([factor]),), FLOAT32, factor.ones)
        result = unsqueeze(result, result.rank) * line if result.rank else line
    return reshape(result, [dim])


def expand(x: Tensor, dims: Sequence[Dim]) -> Tensor:
    """The tensor broadcast against a shape."""
    joint = joint_dims(x.dims, dims)
    if joint == x.dims:
        return x
    x = reshape(x, (1,) * (len(joint) - x.rank) + x.dims)
    numbers = [
        new if isinstance(new, int) else old if isinstance(old, int) else 1
        for old, new in zip(x.dims, joint, strict=True)
    ]
    if x.is_known:
        check_count(numbers)
        x = x.knowing(np.broadcast_to(x.array, numbers))
    for axis, (old, new) in enumerate(zip(x.dims, joint, strict=True)):
        if is_dynamic(new) and old == 1:
            x = x.holding(squeeze(x, axis).variable, replaced(x.dims, axis, new))
        elif old == 1 and new != 1:
            ones = reshape(_ones(new), [new, *[1] * (len(joint) - axis - 1)])
            x = x * ones.holding(ones.variable, dtype=x.dtype)
        elif dynamic_symbols(new) and static_part(new) == old:
            x = x.holding(x.variable, replaced(x.dims, axis, new))
    return x

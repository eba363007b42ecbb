"""Arithmetic in a wider type than a tensor has, and sums along axes: reductions, running sums and products."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cntk import ops
from cntk._base.axes import BATCH, stored_axis
from cntk._graph.variables import as_variable
from cntk._onnx.files import check_count
from cntk._onnx_import.dynamic_axes import LoopAxes
from cntk._onnx_import.exact import exact_op
from cntk._onnx_import.shape_ops import FAR, concat, cut, expand, move, pick, replaced, reshape, squeeze, unsqueeze
from cntk._onnx_import.sizes import (
    Dim,
    DynamicAxisError,
    dynamic_symbols,
    is_batch,
    is_dynamic,
    is_time,
    product,
    retyped,
    static_dims,
)
from cntk._onnx_import.tensors import (
    FLOAT32,
    FLOAT64,
    INT64,
    SINGLE_LIMIT,
    Tensor,
    as_integer,
    cast,
    check_exact,
    each,
    joint_dims,
    known,
    widest,
)
from cntk.ops._reductions import reduce_elements


def single(x: Tensor) -> Tensor:
    """A 16-bit float as float32, and any other tensor as it is."""
    return cast(x, FLOAT32) if x.is_float and x.dtype.itemsize == 2 else x


def in_single(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """A formula of several steps, whose squares or sums would overflow in 16 bits. It is rounded once, at the end."""
    result = function(*map(single, operands))
    return cast(result, operands[0].dtype) if result.is_float else result


def double(x: Tensor) -> Tensor:
    """An integer as a float64 that is not learned, and a float as it is."""
    if x.is_float:
        return x
    if x.is_known and not x.is_symbolic:
        check_exact(x.array, x.name)
    wide = cast(x, FLOAT64)
    wide.is_fixed = True
    return wide


def arithmetic(op: str, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """A function of floats or integers. An integer result wraps round as its type does, or is an error if too large."""
    if operands[0].dtype.kind not in "iu":
        return function(*operands)
    if all(x.is_known for x in operands) and (folded := function(*operands)).is_known:
        return folded
    return as_integer(function(*map(double, operands)), operands[0].dtype, op)


def countable(x: Tensor, axis: int) -> Tensor:
    """The tensor in the graph, in a type that also holds each place of an axis."""
    size = x.dims[axis]
    wide = cast(double(x), FLOAT64) if isinstance(size, int) and size > SINGLE_LIMIT else single(x)
    return wide.holding(wide.variable)


def within_reach(bound: Tensor) -> Tensor:
    """A constant that data is only compared with. No integer of the data reaches 2^53, so larger ones are all alike."""
    if not bound.is_known or bound.is_symbolic or bound.is_float or bound.dtype.itemsize < 8:
        return bound
    return bound.knowing(np.clip(bound.array.astype(FLOAT64), -(2.0**53), 2.0**53))


_ON_ARRAYS: dict[str, Callable[..., Any]] = {"Sum": np.sum, "Prod": np.prod, "Max": np.max, "Min": np.min}
_OVER_TIME: dict[str, Callable[..., Any]] = {
    "Sum": ops.sequence.reduce_sum,
    "Max": ops.sequence.reduce_max,
    "Min": lambda x: -ops.sequence.reduce_max(-x),
    "Mean": lambda x: exact_op("Divide", [ops.sequence.reduce_sum(each).output for each in (x, ops.ones_like(x))]),
}
_MOST_PRODUCTS = 64
"""A stack of more matrices than this is multiplied by broadcasting, and not one matrix at a time."""
_LONGEST_TRIANGLE = 1024


def _over_dynamic_axes(kind: str, x: Tensor, axis: int) -> Any:
    variable, symbols = x.spread(), dynamic_symbols(x.dims[axis])
    if any(symbol.axis != BATCH for symbol in symbols):
        variable = as_variable(_OVER_TIME[kind](variable))
    if all(symbol.axis != BATCH for symbol in symbols):
        return variable
    if variable.has_sequence_axis() or any(symbol.declared_one for symbol in symbols):
        raise DynamicAxisError(f"it reduces the batch axis of shape {list(x.dims)}")
    return reduce_elements(variable, kind, BATCH)


def reduce(kind: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    """One of CNTK's reductions along these axes, which stay with size 1."""
    axes = sorted(axes, reverse=True)
    if x.is_known and kind in _ON_ARRAYS and not (x.is_symbolic and kind in ("Max", "Min")):
        return x.knowing(_ON_ARRAYS[kind](x.array, tuple(axes), keepdims=True))
    for axis in sorted(axes, key=lambda axis: is_batch(x.dims[axis])):
        if is_dynamic(x.dims[axis]) and kind in _OVER_TIME:
            x = unsqueeze(x.holding(_over_dynamic_axes(kind, x, axis), replaced(x.dims, axis)), axis)
        else:
            variable = reduce_elements(x.variable, kind, stored_axis(x.place(axis)))
            x = x.holding(variable, replaced(x.dims, axis, 1))
    return x


def running_sum(x: Tensor, axis: int, backwards: bool = False, exclusive: bool = False) -> Tensor:
    """For each entry along an axis, the sum of those before it and, unless `exclusive`, of itself."""
    size = x.dims[axis]
    if not x.is_known and not (isinstance(size, int) and size <= _LONGEST_TRIANGLE):
        steps = LoopAxes(move(x, axis, 0))
        start = expand(known(0, x.dtype), steps.first.dims)
        sums = steps.recur([start], lambda before: [before + steps.first, before], backwards)
        return move(steps.stacked(sums[exclusive]), 0, axis)
    if exclusive:
        zeros = known(np.zeros((1,) * x.rank), x.dtype)
        zeros = expand(zeros, replaced(x.dims, axis, 1))
        x = concat([cut(x, axis, 1, FAR), zeros] if backwards else [zeros, cut(x, axis, 0, -1)], axis)
    if x.is_known:
        way = (slice(None),) * axis + (slice(None, None, -1 if backwards else 1),)
        return x.knowing(np.cumsum(x.array[way], axis)[way])
    rows = move(x, axis, -1)
    return move(rows.holding(exact_op("RunningSum", [rows.exact()], backwards=backwards)), -1, axis)


def weighted_sums(x: Tensor, axis: int, weights: np.ndarray) -> Tensor:
    """The product of an axis with a matrix. An infinity or NaN reaches only the results that give it a weight."""
    rows = move(x, axis, -1)
    sums = exact_op("WeightedSum", [rows.exact(), known(weights, x.dtype).variable])
    return move(rows.holding(sums, (*rows.dims[:-1], weights.shape[1])), -1, axis)


def as_index(places: Tensor, size: Dim) -> Tensor:
    """Places in an axis, which CNTK gives in the type of the data, as int64."""
    is_long = isinstance(size, int) and size > SINGLE_LIMIT
    return places.holding(places.typed(np.float64 if is_long else np.float32), dtype=INT64)


def positions(size: Dim, axis: int = 0, rank: int = 1) -> Tensor:
    """0, 1, 2, ... along one axis of a tensor whose other axes have size 1."""
    if isinstance(size, int):
        check_count([size])
        line = known(np.arange(size), INT64)
    else:
        counted = running_sum(expand(known(1, FLOAT32), [size]), 0) - 1
        line = counted.holding(counted.variable, dtype=INT64)
    return reshape(line, replaced((1,) * rank, axis, size))


def _by_matrix(a: Tensor, b: Tensor) -> Tensor:
    """The product with a matrix whose other axes, if it has any, are dynamic."""
    dims = (*joint_dims(a.dims[:-2], b.dims[:-2]), *a.dims[-2:-1], b.dims[-1])
    dtype = widest([a, b])
    left, right = (x.typed(dtype) if x.is_known else retyped(x.exact(), dtype) for x in (a, b))
    return a.holding(ops.times(left, right), dims)


def _stacked_product(a: Tensor, b: Tensor) -> Tensor:
    stack = joint_dims(a.dims[:-2], b.dims[:-2])
    count = product(static_dims(stack))
    if not isinstance(count, int) or count > _MOST_PRODUCTS:
        inner, factors = len(stack) + 1, (unsqueeze(a, a.rank), unsqueeze(b, b.rank - 2))
        return squeeze(in_single(lambda left, right: reduce("Sum", left * right, [inner]), *factors), inner)
    a, b = (expand(x, (*stack, *x.dims[-2:])) for x in (a, b))
    # These views leave out the dynamic axes, which the variables carry along.
    left, right = (
        reshape(x.holding(x.variable, static_dims(x.dims)), (count, *static_dims(x.dims[-2:]))) for x in (a, b)
    )
    parts = [unsqueeze(_by_matrix(pick(left, 0, index), pick(right, 0, index)), 0) for index in range(count)]
    dims = (*stack, a.dims[-2], b.dims[-1])
    return a.holding(reshape(concat(parts, 0), static_dims(dims)).variable, dims)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matrix product."""
    if not a.rank or not b.rank:
        raise ValueError("a scalar has no matrix product")
    if b.rank == 1:
        result = matmul(a, unsqueeze(b, 1))
        return squeeze(result, result.rank - 1)
    if a.rank == 1 and b.rank > 2:
        return squeeze(matmul(unsqueeze(a, 0), b), b.rank - 2)
    if isinstance(a.dims[-1], int) and isinstance(b.dims[-2], int) and a.dims[-1] != b.dims[-2]:
        raise ValueError(f"the shapes {list(a.dims)} and {list(b.dims)} have no matrix product")
    if dynamic_symbols(a.dims[-1], b.dims[-2]) or (dynamic_symbols(b.dims[-1]) and dynamic_symbols(*a.dims[-2:])):
        raise DynamicAxisError(f"the product of shapes {list(a.dims)} and {list(b.dims)} mixes samples or steps")
    if dynamic_symbols(b.dims[-1]) and a.rank > 1:
        return move(matmul(move(b, -1, -2), move(a, -1, -2)), -1, -2)
    b.place(b.rank - 1)
    return _by_matrix(a, b) if b.rank == 2 else _stacked_product(a, b)


def softmax(x: Tensor, axis: int) -> Tensor:
    """Exponentials that sum to 1 along an axis."""
    if is_time(x.dims[axis]):
        return x.holding(ops.sequence.softmax(x.spread()))
    place = x.place(axis)
    is_whole = x.variable.dynamic_axes and product(static_dims(x.dims)) == x.dims[axis]
    return x.holding(ops.softmax(x.exact()) if is_whole else ops.softmax(x.variable, place))


def normalized(x: Tensor, axes: list[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The tensor with mean 0 and variance 1 along these axes, then the mean and the inverse deviation that it had.

    For 16-bit floats those two are float32.
    """
    wide = single(x)
    mean = reduce("Mean", wide, axes)
    centred = wide - mean
    deviation = each("Sqrt", reduce("Mean", centred * centred, axes) + epsilon)
    gain = each("Reciprocal", deviation) if epsilon > 0 else 1 / deviation
    return cast(centred * gain, x.dtype), mean, gain

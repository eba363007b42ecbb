"""Computing in a wider type than a tensor has: float32 for 16-bit floats, and float64 for integers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cntk._onnx_import.tensors import FLOAT32, FLOAT64, SINGLE_LIMIT, Tensor, as_integer, cast, check_exact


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

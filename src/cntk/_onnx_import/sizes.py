"""Sizes that are not known until data arrives: symbols, and products of symbols and numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cntk import ops
from cntk._base.axes import BATCH, Axis
from cntk._base.shapes import FREE, Shape
from cntk._graph.variables import Variable, as_variable, scalar
from cntk._onnx_import.exact import exact_op


class DynamicAxisError(ValueError):
    """The graph does something to an axis that CNTK cannot do to a batch or sequence axis."""


def retyped(variable: Variable, dtype: Any) -> Variable:
    """A variable with this CNTK type."""
    return variable if variable.dtype is dtype else ops.cast(variable, dtype).output


def laid_along(variable: Variable, like: Variable) -> Variable:
    """A variable repeated along the dynamic axes of another."""
    return ops.reconcile_dynamic_axes(variable, retyped(like, variable.dtype)).output


class Symbol:
    """An unknown size: of a dynamic `axis`, of a free static axis, or one computed from others."""

    def __init__(self, name: str, axis: Axis | None = None, declared_one: bool = False) -> None:
        self.name, self.axis = name, axis
        self.declared_one = declared_one
        """Whether the file fixes this size at 1, so that a 1 among its constants may mean this size."""
        self.source: tuple[Variable, int] | None = None
        """A variable that has the axis and, for a static axis, its place there."""
        self.formula: Callable[[], Variable] | None = None
        self.origin: tuple[Symbol, int] = (self, 0)
        """The symbol of which this is a shift, and the distance, so that padding and cutting again cancel out."""
        self.is_signed = False
        """Whether it comes from a difference, and so may be 0 or less until some axis has it as its size."""
        self.is_whole = True
        self._shifts = {0: self}

    def shifted(self, distance: int) -> Symbol:
        """The symbol for this size plus a number."""
        base, total = self.origin[0], self.origin[1] + distance
        if total not in base._shifts:
            symbol = base._shifts[total] = Symbol(f"({base}{total:+})")
            symbol.origin, symbol.formula = (base, total), lambda: (base.count + measured(total)).output
            symbol.is_signed, symbol.is_whole = base.is_signed or total < 0, base.is_whole
        return base._shifts[total]

    def __repr__(self) -> str:
        return self.name

    @functools.cached_property
    def ones(self) -> Variable:
        """Ones along the axis: a scalar with the dynamic axis, or a vector."""
        if self.source is None:
            raise ValueError(f"no tensor can be made with an axis of the computed size {self.name}")
        variable, place = self.source
        if self.axis is not None:
            ones = laid_along(scalar(1), variable)
            return ops.sequence.first(ones).output if self.axis == BATCH and ones.has_sequence_axis() else ones
        line = ops.ones_like(variable)
        others = [axis for axis in range(len(variable.shape)) if axis != place]
        line = ops.reshape(ops.reduce_max(line, others), -1) if others else line
        line = ops.sequence.first(line) if variable.has_sequence_axis() else line
        return ops.stop_gradient(retyped(line.output, np.float32)).output

    @functools.cached_property
    def count(self) -> Variable:
        """The size as a float64 scalar of the graph."""
        if self.formula is not None:
            return self.formula()
        if self.axis is not None and self.axis != BATCH:
            return retyped(ops.sequence.reduce_sum(self.ones).output, np.float64)
        return retyped(ops.reduce_sum(self.ones, self.axis).output, np.float64)


class Size:
    """A product with at least one symbol. As the size of an axis, its factors are in order from slowest to fastest."""

    def __init__(self, factors: Iterable[int | Symbol]) -> None:
        self.factors = tuple(factor for factor in factors if factor != 1)
        self.number = math.prod(factor for factor in self.factors if isinstance(factor, int))
        self.symbols = [factor for factor in self.factors if isinstance(factor, Symbol)]
        self.is_whole = all(symbol.is_whole for symbol in self.symbols)

    def __repr__(self) -> str:
        return "*".join(map(str, self.factors))

    def __hash__(self) -> int:
        return hash((self.number, *sorted(map(id, self.symbols))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and quotient(self, other) == 1

    def __mul__(self, other: Any) -> Dim:
        return product([self, other]) if _is_whole(other) else _computed(ops.element_times, "*", self, other)

    def __rmul__(self, other: Any) -> Dim:
        return product([other, self]) if _is_whole(other) else self * other

    def __add__(self, other: Any) -> Dim:
        if len(self.factors) == 1 and not isinstance(other, Size) and _is_whole(other):
            return Size([self.symbols[0].shifted(int(other))])
        return self if other == 0 else self * 2 if other == self else _computed(ops.plus, "+", self, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Dim:
        if not isinstance(other, Size):
            return self + -other
        (base, distance), (other_base, other_distance) = self.symbols[0].origin, other.symbols[0].origin
        if base is other_base and len(self.factors) == len(other.factors) == 1:
            return distance - other_distance
        return 0 if other == self else _computed(ops.minus, "-", self, other)

    def __rsub__(self, other: Any) -> Dim:
        return _computed(ops.minus, "-", other, self)

    def __neg__(self) -> Dim:
        return 0 - self


Dim = int | Size
Dims = tuple[Dim, ...]


def _is_whole(number: Any) -> bool:
    return isinstance(number, Size) or (math.isfinite(number) and number == int(number))


def _is_positive(size: Any) -> bool:
    if not isinstance(size, Size):
        return bool(size > 0)
    return size.number > 0 and not any(symbol.is_signed and symbol.source is None for symbol in size.symbols)


def are_equal(left: Any, right: Any) -> bool | None:
    """Whether two sizes or numbers are equal, or None if the data decides."""
    sides = [
        side.number if isinstance(side, Size) and all(symbol.declared_one for symbol in side.symbols) else side
        for side in (left, right)
    ]
    numbers = [side for side in sides if not isinstance(side, Size)]
    if len(numbers) == 2 or sides[0] == sides[1]:
        return bool(sides[0] == sides[1])
    return False if numbers and numbers[0] <= 0 and any(map(_is_positive, sides)) else None


def _computed(op: Callable[..., Any], sign: str, left: Any, right: Any) -> Size:
    symbol = Symbol(f"({left}{sign}{right})")
    symbol.formula = lambda: as_variable(op(measured(left), measured(right)))
    sides = [side if isinstance(side, Size) else Size([]) for side in (left, right)]
    symbol.is_whole = _is_whole(left) and _is_whole(right) and all(side.is_whole for side in sides)
    symbol.is_signed = sign == "-" or not (_is_positive(left) and _is_positive(right))
    return Size([symbol])


def measured(size: Any) -> Variable:
    """A size, or any number, as a scalar of the graph."""
    if not isinstance(size, Size):
        return scalar(float(size), np.float64)
    counts = [symbol.count for symbol in size.symbols] + [measured(size.number)] * (size.number != 1)
    return functools.reduce(lambda left, right: operator.mul(left, right).output, counts)


def factors_of(dim: Dim) -> tuple[int | Symbol, ...]:
    """The numbers and symbols whose product a size is."""
    return dim.factors if isinstance(dim, Size) else (int(dim),)


def product(dims: Iterable[Dim | Symbol]) -> Dim:
    """The size of the axis that these make when they are merged."""
    size = Size(factor for dim in dims for factor in ((dim,) if isinstance(dim, Symbol) else factors_of(dim)))
    return size if size.symbols and size.number else size.number


def quotient(whole: Dim, part: Dim) -> Dim | None:
    """`whole / part`, or None unless that is sure to leave no remainder."""
    above, below = Size(factors_of(whole)), Size(factors_of(part))
    symbols = list(above.symbols)
    for symbol in below.symbols:
        if symbol not in symbols:
            return None
        symbols.remove(symbol)
    if not below.number or above.number % below.number:
        return None
    return product([*symbols, above.number // below.number])


def divided(whole: Dim, part: Dim) -> Dim:
    """`whole / part` cut off towards zero, for sizes of which at least one is unknown."""
    exact = quotient(whole, part)
    return _computed(lambda a, b: exact_op("Quotient", [a, b]), "/", whole, part) if exact is None else exact


def dynamic_symbols(*dims: Dim) -> list[Symbol]:
    """The batch and sequence axes among the factors of these sizes."""
    return [symbol for dim in dims if isinstance(dim, Size) for symbol in dim.symbols if symbol.axis is not None]


def static_part(dim: Dim) -> Dim:
    """A size without its batch and sequence axes."""
    return product(factor for factor in factors_of(dim) if isinstance(factor, int) or factor.axis is None)


def is_dynamic(dim: Dim) -> bool:
    """Whether an axis consists of batch and sequence axes alone, so that no static axis of a variable stands for it."""
    return isinstance(dim, Size) and static_part(dim) == 1


def is_time(dim: Dim) -> bool:
    """Whether an axis is exactly a sequence axis."""
    return is_dynamic(dim) and [symbol.axis == BATCH for symbol in dynamic_symbols(dim)] == [False]


def is_batch(dim: Dim) -> bool:
    """Whether an axis is exactly the batch axis."""
    return is_dynamic(dim) and [symbol.axis for symbol in dynamic_symbols(dim)] == [BATCH]


def static_dims(dims: Iterable[Dim]) -> Dims:
    """The sizes of the static axes of a variable that holds a tensor of these sizes."""
    return tuple(static_part(dim) for dim in dims if not is_dynamic(dim))


def as_shape(dims: Iterable[Dim]) -> Shape:
    """Static sizes as CNTK writes them."""
    return tuple(dim if isinstance(dim, int) else FREE for dim in dims)


def size_of(variable: Variable, place: int, computed: Dim | None = None) -> Dim:
    """The size of a static axis of a variable: a number, or else a symbol, which is new unless it was `computed`."""
    if variable.shape[place] > 0:
        return variable.shape[place]
    size = Size([Symbol("?")]) if computed is None else computed
    if isinstance(size, Size) and len(size.factors) == 1 and size.symbols[0].source is None:
        size.symbols[0].source = (variable, place)
    return size

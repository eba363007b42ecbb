"""Making exact blocks. The bodies here are what CNTK 2.7 runs in their place; see `cntk._graph.blocks`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cntk import ops
from cntk._graph.blocks import OPERAND, PREFIX
from cntk._graph.variables import Constant, Variable, scalar
from cntk.ops._build import apply, block, over_sequence

_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_ERF_SCALE = 0.3275911


class _Bodies:
    """A method for each op, in CNTK's primitives with constants of one type."""

    def __init__(self, operands: Sequence[Variable], attrs: dict[str, Any]) -> None:
        self._first, self._attrs = operands[0], attrs

    def _number(self, value: float) -> Variable:
        return scalar(value, self._first.dtype)

    def _side(self, x: Any) -> Any:
        return ops.element_select(ops.less(x, self._number(0)), self._number(-1), self._number(1))

    def acosh(self, x: Any) -> Any:
        return ops.log(x + ops.sqrt(x * x - self._number(1)))

    def bfloat16(self, x: Any) -> Any:
        return x

    def divide(self, a: Any, b: Any) -> Any:
        return a * ops.reciprocal(b)

    def erf(self, x: Any) -> Any:
        """Formula 7.1.26 of Abramowitz and Stegun, which is off by up to 1.5e-7."""
        side, one = self._side(x), self._number(1)
        step = ops.reciprocal(x * side * self._number(_ERF_SCALE) + one)
        series = step * self._number(_ERF_TERMS[0])
        for term in _ERF_TERMS[1:]:
            series = (series + self._number(term)) * step
        return side * (one - series * ops.exp(-(x * x)))

    def fmod(self, a: Any, b: Any) -> Any:
        return a - self.quotient(a, b) * b

    def index(self, indices: Any, size: Any) -> Any:
        return ops.element_select(ops.less(indices, self._number(0)), indices + size, indices)

    def integer(self, x: Any) -> Any:
        limits, whole = np.iinfo(self._attrs["type"]), ops.floor(ops.abs(x)) * self._side(x)
        if limits.bits == 64:
            return whole
        turns = ops.floor((whole - self._number(limits.min)) * self._number(2.0**-limits.bits))
        return whole - turns * self._number(2.0**limits.bits)

    def log(self, x: Any) -> Any:
        return ops.log(x)

    def pow(self, base: Any, exponent: Any) -> Any:
        return ops.pow(base, exponent)

    def quotient(self, a: Any, b: Any) -> Any:
        """CNTK multiplies by a rounded reciprocal, so the guess is checked."""
        top, bottom = ops.abs(a), ops.abs(b)
        guess = ops.floor(self.divide(top, bottom) + self._number(0.5))
        return (guess - ops.greater(guess * bottom, top)) * self._side(a) * self._side(b)

    def round(self, x: Any) -> Any:
        half = self._number(0.5)
        up = ops.floor(x + half)
        return ops.element_select(ops.equal(up - x, half), ops.floor(up * half) * self._number(2), up)

    def runningsum(self, x: Any) -> Any:
        triangle = np.tri(self._first.shape[-1], dtype=self._first.dtype)
        return ops.times(x, Constant(triangle if self._attrs["backwards"] else triangle.T.copy()))

    def sqrt(self, x: Any) -> Any:
        return ops.sqrt(x)

    def weightedsum(self, x: Any, weights: Any) -> Any:
        return ops.times(x, weights)


def exact_op(name: str, operands: Sequence[Variable], **attrs: Any) -> Variable:
    """The result of an exact op on operands of one element type."""
    nearest: Callable[..., Any] = getattr(_Bodies(operands, attrs), name.lower())

    def body(*formals: Variable) -> Any:
        return nearest(*(apply("NoOp", [formal], {OPERAND: index}) for index, formal in enumerate(formals)))

    return block(PREFIX + name, body, over_sequence(operands), attrs).output

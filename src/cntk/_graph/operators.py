"""Python's operators on variables and functions. They stand for calls of `cntk.ops`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cntk._graph.hooks import hooks

if TYPE_CHECKING:
    from cntk._function.function import Function


class TensorOpsMixin:
    """The base of variables and functions, whose operators build ops.

    `+`, `-`, `*`, `/` and `abs` work element by element, and `@` is `times`. The other operand may be a number or an
    array. `x[...]` slices the static axes, but a single index keeps its axis, with size 1.

    Examples:
        >>> x = C.input_variable((2, 3))
        >>> (2 * x + 1)[0, 1:].shape
        (1, 2)
    """

    # Makes NumPy leave `array + variable` to us, rather than loop over the array.
    __array_ufunc__ = None

    def __add__(self, other: Any) -> Function:
        return hooks.plus(self, other)

    def __radd__(self, other: Any) -> Function:
        return hooks.plus(other, self)

    def __sub__(self, other: Any) -> Function:
        return hooks.minus(self, other)

    def __rsub__(self, other: Any) -> Function:
        return hooks.minus(other, self)

    def __mul__(self, other: Any) -> Function:
        return hooks.element_times(self, other)

    def __rmul__(self, other: Any) -> Function:
        return hooks.element_times(other, self)

    def __matmul__(self, other: Any) -> Function:
        return hooks.times(self, other)

    def __rmatmul__(self, other: Any) -> Function:
        return hooks.times(other, self)

    def __truediv__(self, other: Any) -> Function:
        return hooks.element_divide(self, other)

    def __rtruediv__(self, other: Any) -> Function:
        return hooks.element_divide(other, self)

    __div__, __rdiv__ = __truediv__, __rtruediv__

    def __abs__(self) -> Function:
        return hooks.abs(self)

    def __neg__(self) -> Function:
        return hooks.negate(self)

    def __getitem__(self, key: Any) -> Any:
        return hooks.index(self, key)

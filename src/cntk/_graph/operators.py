"""Python's operators on variables and functions. They stand for calls of `cntk.ops`, which is loaded later."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cntk._function.function import Function


def _call(name: str, *operands: Any) -> Function:
    import cntk.ops

    return getattr(cntk.ops, name)(*operands)


class TensorOpsMixin:
    """Arithmetic, the matrix product and indexing, each of which builds an op."""

    # Makes NumPy leave `array + variable` to us, rather than loop over the array.
    __array_ufunc__ = None

    def __add__(self, other: Any) -> Function:
        return _call("plus", self, other)

    def __radd__(self, other: Any) -> Function:
        return _call("plus", other, self)

    def __sub__(self, other: Any) -> Function:
        return _call("minus", self, other)

    def __rsub__(self, other: Any) -> Function:
        return _call("minus", other, self)

    def __mul__(self, other: Any) -> Function:
        return _call("element_times", self, other)

    def __rmul__(self, other: Any) -> Function:
        return _call("element_times", other, self)

    def __matmul__(self, other: Any) -> Function:
        return _call("times", self, other)

    def __rmatmul__(self, other: Any) -> Function:
        return _call("times", other, self)

    def __truediv__(self, other: Any) -> Function:
        return _call("element_divide", self, other)

    def __rtruediv__(self, other: Any) -> Function:
        return _call("element_divide", other, self)

    __div__, __rdiv__ = __truediv__, __rtruediv__

    def __abs__(self) -> Function:
        return _call("abs", self)

    def __neg__(self) -> Function:
        return _call("negate", self)

    def __getitem__(self, key: Any) -> Any:
        return _call("_index", self, key)

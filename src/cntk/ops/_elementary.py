"""The elementary functions, rounding and casts, element by element."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk._base.dtypes import CODE_OF_DTYPE, as_dtype
from cntk._function.function import Function
from cntk._graph.variables import scalar
from cntk.ops._build import Operand, apply, as_operand, as_operands

__all__ = [
    "acos", "asin", "asinh", "atan", "atanh", "cast", "ceil", "cos", "cosh", "exp", "floor", "log", "round", "sin",
    "sinh", "sqrt", "square", "tan",
]  # fmt: skip


def exp(x: Operand, name: str = "") -> Function:
    """The exponential."""
    return apply("Exp", [x], name=name)


def log(x: Operand, name: str = "") -> Function:
    """The natural logarithm, and -85.1 for anything below 1e-37."""
    return apply("Log", [x], name=name)


def sqrt(x: Operand, name: str = "") -> Function:
    """The square root, and 0 for negative numbers."""
    return apply("Sqrt", [x], name=name)


def square(x: Operand, name: str = "") -> Function:
    """`x * x`."""
    return apply("ElementTimes", [as_operand(x)] * 2, name=name)


def sin(x: Operand, name: str = "") -> Function:
    """The sine."""
    return apply("Sin", [x], name=name)


def cos(x: Operand, name: str = "") -> Function:
    """The cosine."""
    return apply("Cos", [x], name=name)


def tan(x: Operand, name: str = "") -> Function:
    """The tangent."""
    return apply("Tan", [x], name=name)


def asin(x: Operand, name: str = "") -> Function:
    """The inverse sine."""
    return apply("Asin", [x], name=name)


def acos(x: Operand, name: str = "") -> Function:
    """The inverse cosine."""
    return apply("Acos", [x], name=name)


def atan(x: Operand, name: str = "") -> Function:
    """The inverse tangent."""
    return apply("Atan", [x], name=name)


def sinh(x: Operand, name: str = "") -> Function:
    """The hyperbolic sine."""
    return apply("Sinh", [x], name=name)


def cosh(x: Operand, name: str = "") -> Function:
    """The hyperbolic cosine."""
    return apply("Cosh", [x], name=name)


def asinh(x: Operand, name: str = "") -> Function:
    """The inverse hyperbolic sine."""
    return apply("Asinh", [x], name=name)


def atanh(x: Operand, name: str = "") -> Function:
    """The inverse hyperbolic tangent."""
    return apply("Atanh", [x], name=name)


def floor(arg: Operand, name: str = "") -> Function:
    """The nearest whole number that is not above."""
    return apply("Floor", as_operands(arg), name=name)


def ceil(arg: Operand, name: str = "") -> Function:
    """The nearest whole number that is not below."""
    return apply("Negate", [floor(-as_operands(arg)[0])], name=name)


def round(arg: Operand, name: str = "") -> Function:
    """The nearest whole number. Halves go up, so -1.5 gives -1."""
    return floor(as_operands(arg)[0] + scalar(0.5), name)


def cast(node_input: Operand, dtype: Any, name: str = "") -> Function:
    """The operand in another element type."""
    target = as_dtype(dtype)
    if target is np.float32 and dtype is not int and not isinstance(dtype, int) and np.dtype(dtype).kind != "f":
        raise ValueError(f"cast: there is no element type {np.dtype(dtype)}; floor and round give whole numbers.")
    return apply("Cast", as_operands(node_input), {"newDataType": CODE_OF_DTYPE[target]}, name)

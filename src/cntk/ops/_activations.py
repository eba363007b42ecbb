"""Functions of one operand, element by element."""

from __future__ import annotations

from cntk._function.function import Function
from cntk.ops._build import Operand, apply

__all__ = ["exp", "log", "relu", "sigmoid", "sqrt", "square", "tanh"]


def relu(x: Operand, name: str = "") -> Function:
    """`max(x, 0)`."""
    return apply("ReLU", [x], name=name)


def sigmoid(x: Operand, name: str = "") -> Function:
    """`1 / (1 + exp(-x))`."""
    return apply("StableSigmoid", [x], name=name)


def tanh(x: Operand, name: str = "") -> Function:
    """The hyperbolic tangent."""
    return apply("Tanh", [x], name=name)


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
    return apply("ElementTimes", [x, x], name=name)

"""What BrainScript's operators do to numbers, strings, truth values and nodes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from recntk.brainscript.networks.nodes import Node
from recntk.brainscript.networks.operations import OPERATIONS
from recntk.brainscript.networks.signatures import described

NAMES = {
    **{"+": "Plus", "-": "Minus", "*": "Times", ".*": "ElementTimes", "/": "Div", "**": "Pow", "%": "Mod"},
    **{"<": "LT", "<=": "LE", ">": "GT", ">=": "GT", "==": "Equal", "!=": "NotEqual", "&&": "And", "||": "Or"},
    **{">>": "Before", "<<": "Shift", "with": "With"},
}
"""An operand's path goes on with this name and `Args[0]` or `Args[1]`."""
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", ".*": "multiply", "/": "divide", "%": "fmod", "**": "pow"}
_ON_NODES = {"<": "Less", "<=": "LessEqual", ">": "Greater", ">=": "GreaterEqual", "&&": "ElementTimes"}
_ON_NODES |= {mark: NAMES[mark] for mark in ("+", "-", "*", ".*", "**", "==", "!=")}


def make(op: str, *operands: Any) -> Node:
    """A node of a type that has inputs alone."""
    return OPERATIONS[op](operands, {})


def unary(mark: str, value: Any) -> Any:
    """`+`, `-` or `!` applied to a value."""
    if isinstance(value, Node):
        return value if mark == "+" else make("Negate", value) if mark == "-" else make("Minus", 1.0, value)
    if not isinstance(value, bool if mark == "!" else float):
        raise ValueError(f"{mark} cannot take {described(value)}.")
    return not value if mark == "!" else -value if mark == "-" else value


def binary(mark: str, left: Any, right: Any) -> Any:
    """An operator applied to two values."""
    kinds = {type(left), type(right)}
    if kinds in ({float}, {str}, {bool}) and mark in _COMPARISONS:
        return getattr(operator, _COMPARISONS[mark])(left, right)
    if kinds == {float} and mark in _ARITHMETIC:
        with np.errstate(all="ignore"):
            return float(getattr(np, _ARITHMETIC[mark])(left, right))
    if kinds == {bool} and mark in ("&&", "||"):
        return left and right if mark == "&&" else left or right
    if kinds == {str} and mark == "+":
        if len(left) + len(right) > 1 << 24:
            raise ValueError("This string grows beyond 16 million characters.")
        return left + right
    if Node in kinds and kinds <= {Node, float, bool}:
        if mark == "/" and isinstance(right, Node):
            return make("Reciprocal", right) if left == 1 else make("ElementTimes", left, make("Reciprocal", right))
        if mark == "/":
            return make("ElementTimes", left, binary("/", 1.0, right))
        if mark in _ON_NODES:
            return make("ElementTimes" if mark == "*" and kinds != {Node} else _ON_NODES[mark], left, right)
    raise ValueError(f"{mark} cannot take {described(left)} and {described(right)}.")

"""Comparisons, truth values and choices between operands."""

from __future__ import annotations

from collections.abc import Callable

from cntk._function.function import Function
from cntk._graph.variables import Variable, scalar
from cntk.ops._arithmetic import associative_multi_arg
from cntk.ops._build import Operand, as_operand, block, broadcast_op, over_sequence, single_precision

__all__ = [
    "clip", "element_and", "element_max", "element_min", "element_not", "element_or", "element_select", "element_xor",
    "equal", "greater", "greater_equal", "less", "less_equal", "not_equal",
]  # fmt: skip


def equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left == right`, else 0."""
    return broadcast_op("Equal", [left, right], name=name)


def not_equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left != right`, else 0."""
    return broadcast_op("NotEqual", [left, right], name=name)


def less(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left < right`, else 0."""
    return broadcast_op("Less", [left, right], name=name)


def less_equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left <= right`, else 0."""
    return broadcast_op("LessEqual", [left, right], name=name)


def greater(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left > right`, else 0."""
    return broadcast_op("Greater", [left, right], name=name)


def greater_equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left >= right`, else 0."""
    return broadcast_op("GreaterEqual", [left, right], name=name)


def element_select(flag: Operand, value_if_true: Operand, value_if_false: Operand, name: str = "") -> Function:
    """The first value where `flag` is not 0, and the second elsewhere."""
    return broadcast_op("Select", single_precision(flag, value_if_true, value_if_false), name=name)


def clip(x: Operand, min_value: Operand, max_value: Operand, name: str = "") -> Function:
    """`x` held between two bounds, which get no gradient."""
    return broadcast_op("Clip", [x, min_value, max_value], name=name)


def _winner(op_name: str, beats: Callable[..., Function], left: Operand, right: Operand, name: str) -> Function:
    return block(op_name, lambda a, b: element_select(beats(a, b), a, b), over_sequence([left, right]), name=name)


@associative_multi_arg
def element_max(left: Operand, right: Operand, name: str = "") -> Function:
    """The largest of two or more operands, element by element. On a tie the gradient goes to the right."""
    return _winner("ElementMax", greater, left, right, name)


@associative_multi_arg
def element_min(left: Operand, right: Operand, name: str = "") -> Function:
    """The smallest of two or more operands, element by element. On a tie the gradient goes to the right."""
    return _winner("ElementMin", less, left, right, name)


def _connective(op_name: str, join: Callable[..., Function], x: Operand, y: Operand, name: str) -> Function:
    """A block in which `join(left, right, truth)` gets the operands as 0 or 1, and the test that made them so."""
    operands = over_sequence(single_precision(x, y))
    zero = scalar(0, operands[0].dtype)

    def truth(value: Variable | Function) -> Function:
        return greater(value, zero)

    return block(op_name, lambda a, b: join(truth(a), truth(b), truth), operands, name=name)


def element_and(x: Operand, y: Operand, name: str = "") -> Function:
    """1 where both operands are above 0, else 0."""
    return _connective("And", lambda a, b, truth: truth(a * b), x, y, name)


def element_or(x: Operand, y: Operand, name: str = "") -> Function:
    """1 where either operand is above 0, else 0."""
    return _connective("Or", lambda a, b, truth: truth(a + b), x, y, name)


def element_xor(x: Operand, y: Operand, name: str = "") -> Function:
    """1 where just one operand is above 0, else 0."""
    return _connective("Xor", lambda a, b, truth: not_equal(a, b), x, y, name)


def element_not(x: Operand, name: str = "") -> Function:
    """0 where `x` is above 0, else 1."""
    x = as_operand(x)
    return block("Not", lambda a: -greater(a, scalar(0, x.dtype)) + scalar(1, x.dtype), [x], name=name)

"""Comparisons, truth values and choices between operands, element by element."""

from __future__ import annotations

from collections.abc import Callable

from cntk._function.function import Function
from cntk._graph.variables import Variable, scalar
from cntk.ops._build import (
    Operand,
    as_operand,
    block,
    broadcast_op,
    over_sequence,
    single_precision,
)
from cntk.ops._elementwise import associative_multi_arg

__all__ = [
    "clip", "element_and", "element_max", "element_min", "element_not", "element_or", "element_select", "element_xor",
    "equal", "greater", "greater_equal", "less", "less_equal", "not_equal",
]  # fmt: skip


def equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left == right`, else 0. The operator `==` does not do this: it compares the variables themselves.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.equal([1, 2, 3], 2).eval()
        array([0., 1., 0.], dtype=float32)
    """
    return broadcast_op("Equal", [left, right], name=name)


def not_equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left != right`, else 0.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.not_equal([1, 2, 3], 2).eval()
        array([1., 0., 1.], dtype=float32)
    """
    return broadcast_op("NotEqual", [left, right], name=name)


def less(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left < right`, else 0.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.less([1, 2, 3], 2).eval()
        array([1., 0., 0.], dtype=float32)
    """
    return broadcast_op("Less", [left, right], name=name)


def less_equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left <= right`, else 0.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.less_equal([1, 2, 3], 2).eval()
        array([1., 1., 0.], dtype=float32)
    """
    return broadcast_op("LessEqual", [left, right], name=name)


def greater(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left > right`, else 0.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.greater([1, 2, 3], 2).eval()
        array([0., 0., 1.], dtype=float32)
    """
    return broadcast_op("Greater", [left, right], name=name)


def greater_equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where `left >= right`, else 0.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.greater_equal([1, 2, 3], 2).eval()
        array([0., 1., 1.], dtype=float32)
    """
    return broadcast_op("GreaterEqual", [left, right], name=name)


def element_select(flag: Operand, value_if_true: Operand, value_if_false: Operand, name: str = "") -> Function:
    """A choice for each element, like NumPy's `where`. The three operands broadcast together.

    Args:
        flag: The condition. Anything but 0 is true.
        value_if_true: The result where `flag` is not 0.
        value_if_false: The result where `flag` is 0.
        name: A name for the node.

    Examples:
        >>> C.element_select([1, 0, -1], [5, 6, 7], 9).eval()
        array([5., 9., 7.], dtype=float32)
    """
    return broadcast_op("Select", single_precision(flag, value_if_true, value_if_false), name=name)


def clip(x: Operand, min_value: Operand, max_value: Operand, name: str = "") -> Function:
    """Each element held between two bounds. The bounds get no gradient, nor does `x` outside them.

    Args:
        x: The operand.
        min_value: The lower bound: a number, or an operand that broadcasts with `x`.
        max_value: The upper bound, likewise.
        name: A name for the node.

    Examples:
        >>> C.clip([-5, 1, 5], 0, 2).eval()
        array([0., 1., 2.], dtype=float32)
    """
    return broadcast_op("Clip", [x, min_value, max_value], name=name)


def _winner(op_name: str, beats: Callable[..., Function], left: Operand, right: Operand, name: str) -> Function:
    return block(op_name, lambda a, b: element_select(beats(a, b), a, b), over_sequence([left, right]), name=name)


@associative_multi_arg
def element_max(left: Operand, right: Operand, name: str = "") -> Function:
    """The larger of the operands, element by element. More may follow the second.

    On a tie, the right operand gets the gradient.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.element_max([1, 8], [4, 2]).eval()
        array([4., 8.], dtype=float32)
    """
    return _winner("ElementMax", greater, left, right, name)


@associative_multi_arg
def element_min(left: Operand, right: Operand, name: str = "") -> Function:
    """The smaller of the operands, element by element. More may follow the second.

    On a tie, the right operand gets the gradient.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.element_min([1, 8], [4, 2]).eval()
        array([1., 2.], dtype=float32)
    """
    return _winner("ElementMin", less, left, right, name)


def _connective(op_name: str, join: Callable[..., Function], x: Operand, y: Operand, name: str) -> Function:
    """A block in which `join(left, right, truth)` gets the operands as 0 or 1, and the test that made them so."""
    operands = over_sequence(single_precision(x, y))
    zero = scalar(0, operands[0].dtype)

    def truth(value: Variable | Function) -> Function:
        return greater(value, zero)

    return block(op_name, lambda a, b: join(truth(a), truth(b), truth), operands, name=name)


def element_and(x: Operand, y: Operand, name: str = "") -> Function:
    """1 where both operands are above 0, else 0. Negative numbers count as false.

    Args:
        x: The first operand.
        y: The second operand.
        name: A name for the node.

    Examples:
        >>> C.element_and([1, 1, 1], [2, 0, -2]).eval()
        array([1., 0., 0.], dtype=float32)
    """
    return _connective("And", lambda a, b, truth: truth(a * b), x, y, name)


def element_or(x: Operand, y: Operand, name: str = "") -> Function:
    """1 where either operand is above 0, else 0. Negative numbers count as false.

    Args:
        x: The first operand.
        y: The second operand.
        name: A name for the node.
    """
    return _connective("Or", lambda a, b, truth: truth(a + b), x, y, name)


def element_xor(x: Operand, y: Operand, name: str = "") -> Function:
    """1 where exactly one operand is above 0, else 0. Negative numbers count as false.

    Args:
        x: The first operand.
        y: The second operand.
        name: A name for the node.
    """
    return _connective("Xor", lambda a, b, truth: not_equal(a, b), x, y, name)


def element_not(x: Operand, name: str = "") -> Function:
    """0 where `x` is above 0, else 1. Negative numbers count as false.

    Args:
        x: The operand.
        name: A name for the node.
    """
    x = as_operand(x)
    return block("Not", lambda a: -greater(a, scalar(0, x.dtype)) + scalar(1, x.dtype), [x], name=name)

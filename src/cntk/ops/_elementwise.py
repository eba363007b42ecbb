"""Ops that work element by element: arithmetic, the elementary functions, comparisons and truth values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cntk._base.dtypes import CODE_OF_DTYPE, as_dtype
from cntk._function.function import Function
from cntk._graph.variables import Variable, scalar
from cntk.ops._build import (
    Operand,
    apply,
    as_operand,
    as_operands,
    block,
    broadcast_op,
    over_sequence,
    single_precision,
)
from cntk.ops._structure import all_outputs, combine

__all__ = [
    "abs", "acos", "asin", "asinh", "associative_multi_arg", "atan", "atanh", "cast", "ceil", "clip", "cos", "cosh",
    "element_and", "element_divide", "element_max", "element_min", "element_not", "element_or", "element_select",
    "element_times", "element_xor", "equal", "exp", "floor", "greater", "greater_equal", "less", "less_equal", "log",
    "log_add_exp", "mean", "minus", "negate", "not_equal", "per_dim_mean_variance_normalize", "plus", "pow",
    "reciprocal", "round", "sin", "sinh", "sqrt", "square", "sum", "tan",
]  # fmt: skip


def associative_multi_arg(f: Callable[..., Function]) -> Callable[..., Function]:
    """Let a binary op take any number of operands, which it joins in a balanced tree."""

    def join(operands: Sequence[Any], name: str = "") -> Any:
        half = len(operands) // 2
        return f(join(operands[:half]), join(operands[half:]), name=name) if half else operands[0]

    @functools.wraps(f)
    def many(left: Operand, right: Operand, *more: Any, name: str = "") -> Function:
        if more and isinstance(more[-1], str):
            more, name = more[:-1], more[-1]
        return join((left, right, *more), name)

    return many


@associative_multi_arg
def plus(left: Operand, right: Operand, name: str = "") -> Function:
    """The sum of two or more operands."""
    return broadcast_op("Plus", [left, right], name=name)


def minus(left: Operand, right: Operand, name: str = "") -> Function:
    """The difference."""
    return broadcast_op("Minus", [left, right], name=name)


@associative_multi_arg
def element_times(left: Operand, right: Operand, name: str = "") -> Function:
    """The product of two or more operands, element by element."""
    return broadcast_op("ElementTimes", [left, right], name=name)


def element_divide(left: Operand, right: Operand, name: str = "") -> Function:
    """The quotient, element by element. Dividing by 0 gives 0."""
    operands = over_sequence([left, right])
    return block("ElementDivide", lambda a, b: element_times(a, reciprocal(b), name=name), operands, name=name)


@associative_multi_arg
def log_add_exp(left: Operand, right: Operand, name: str = "") -> Function:
    """`log(exp(left) + exp(right))`, without overflow."""
    return broadcast_op("LogPlus", [left, right], name=name)


def pow(base: Operand, exponent: Operand, name: str = "") -> Function:
    """The power, element by element. A negative power of 0 is 0."""
    return broadcast_op("Pow", [base, exponent], name=name)


def negate(x: Operand, name: str = "") -> Function:
    """`-x`."""
    return apply("Negate", [x], name=name)


def abs(x: Operand, name: str = "") -> Function:
    """The absolute value."""
    return apply("Abs", [x], name=name)


def reciprocal(x: Operand, name: str = "") -> Function:
    """`1 / x`, and 0 where `x` is 0."""
    return apply("Reciprocal", [x], name=name)


def sum(*operands: Operand, name: str = "") -> Function:
    """The sum of the operands, given one by one or as a list. A function counts with each of its outputs."""
    return block("Sum", _total, _terms("sum", operands), name=name)


def mean(*operands: Operand, name: str = "") -> Function:
    """The mean of the operands, element by element. They are given as to `sum`."""
    terms = _terms("mean", operands)
    count = scalar(len(terms), terms[0].dtype)
    return block("Mean", lambda *formals: element_divide(_total(*formals), count), terms, name=name)


def _terms(op: str, operands: tuple[Operand, ...]) -> list[Variable]:
    terms = all_outputs(operands)
    if not terms:
        raise RuntimeError(f"{op} needs at least one operand.")
    return over_sequence(terms)


def _total(first: Variable, *others: Variable) -> Function:
    return functools.reduce(plus, others, combine(first))


def per_dim_mean_variance_normalize(operand: Operand, mean: Operand, inv_stddev: Operand, name: str = "") -> Function:
    """`(operand - mean) * inv_stddev`."""
    operands = [operand, mean, inv_stddev]
    return block("PerDimMeanVarianceNormalize", lambda x, centre, scale: (x - centre) * scale, operands, name=name)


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

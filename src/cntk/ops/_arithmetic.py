"""Arithmetic and matrix products. Operands broadcast as in NumPy, and from a batch to a sequence."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cntk._function.function import Function
from cntk._graph.primitives.linear import NO_INFERRED_INPUT_RANK, REDUCE_SEQUENCE_AXIS
from cntk._graph.variables import Variable, scalar
from cntk.ops._build import Operand, apply, block, broadcast_op, over_sequence
from cntk.ops._structure import all_outputs, combine

__all__ = [
    "TIMES_NO_INFERRED_INPUT_RANK", "TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK", "abs",
    "associative_multi_arg", "element_divide", "element_times", "log_add_exp", "mean", "minus", "negate",
    "per_dim_mean_variance_normalize", "plus", "pow", "reciprocal", "sum", "times", "times_transpose",
]  # fmt: skip

TIMES_NO_INFERRED_INPUT_RANK = NO_INFERRED_INPUT_RANK
TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK = REDUCE_SEQUENCE_AXIS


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


def times(
    left: Operand,
    right: Operand,
    output_rank: int = 1,
    infer_input_rank_to_map: int = TIMES_NO_INFERRED_INPUT_RANK,
    name: str = "",
) -> Function:
    """The matrix product. The last `output_rank` axes of `right` are kept; its others meet the last ones of `left`.

    If the first size of `right` is inferred, it takes all axes of `left` but the first `infer_input_rank_to_map`.
    """
    attrs = {"outputRank": output_rank, "inferInputRankToMap": infer_input_rank_to_map}
    return broadcast_op("Times", [right, left], attrs, name)


def times_transpose(left: Operand, right: Operand, name: str = "") -> Function:
    """The matrix product of `left` and the transpose of `right`, which has one or two axes."""
    return broadcast_op("TransposeTimes", [right, left], {"outputRank": 1}, name)

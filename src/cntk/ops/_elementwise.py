"""Arithmetic, the elementary functions, rounding and casts, element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cntk._base.shapes import CODE_OF_DTYPE, as_dtype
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
)
from cntk.ops._structure import all_outputs, combine

__all__ = [
    "abs", "acos", "asin", "asinh", "associative_multi_arg", "atan", "atanh", "cast", "ceil", "cos", "cosh",
    "element_divide", "element_times", "exp", "floor", "log", "log_add_exp", "mean", "minus", "negate",
    "per_dim_mean_variance_normalize", "plus", "pow", "reciprocal", "round", "sin", "sinh", "sqrt", "square", "sum",
    "tan",
]  # fmt: skip


def associative_multi_arg(f: Callable[..., Function]) -> Callable[..., Function]:
    """A decorator that lets a binary op take two or more operands, which it joins in a balanced tree.

    Args:
        f: The op, with the parameters `(left, right, name)`. The order in which it is applied must not matter.
    """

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
    """`left + right`, element by element. More operands may follow the second.

    As in all ops of this kind, static axes broadcast as in NumPy. An operand without dynamic axes serves every sample,
    and one with only a batch axis serves every step of the other's sequence.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.plus([[1], [2]], [10, 20], 100).eval()
        array([[111., 121.],
               [112., 122.]], dtype=float32)
    """
    return broadcast_op("Plus", [left, right], name=name)


def minus(left: Operand, right: Operand, name: str = "") -> Function:
    """`left - right`, element by element. The operands broadcast as in `plus`.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.minus([5, 7], 2).eval()
        array([3., 5.], dtype=float32)
    """
    return broadcast_op("Minus", [left, right], name=name)


@associative_multi_arg
def element_times(left: Operand, right: Operand, name: str = "") -> Function:
    """`left * right`, element by element. More operands may follow the second, and all broadcast as in `plus`.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.element_times([2, 3], [4, 5]).eval()
        array([ 8., 15.], dtype=float32)
    """
    return broadcast_op("ElementTimes", [left, right], name=name)


def element_divide(left: Operand, right: Operand, name: str = "") -> Function:
    """`left / right`, element by element, and 0 where `right` is 0. The operands broadcast as in `plus`.

    Args:
        left: The dividend.
        right: The divisor.
        name: A name for the node.

    Examples:
        >>> C.element_divide([6, 6], [4, 0]).eval()
        array([1.5, 0. ], dtype=float32)
    """
    operands = over_sequence([left, right])
    return block("ElementDivide", lambda a, b: element_times(a, reciprocal(b), name=name), operands, name=name)


@associative_multi_arg
def log_add_exp(left: Operand, right: Operand, name: str = "") -> Function:
    """`log(exp(left) + exp(right))`, element by element and without overflow. More operands may follow the second.

    Args:
        left: The first operand.
        right: The second operand.
        name: A name for the node.

    Examples:
        >>> C.log_add_exp([0, 100], [0, 0]).eval().round(2)
        array([  0.69, 100.  ], dtype=float32)
    """
    return broadcast_op("LogPlus", [left, right], name=name)


def pow(base: Operand, exponent: Operand, name: str = "") -> Function:
    """`base ** exponent`, element by element.

    A negative power of 0 is 0, and a fractional power of a negative number is NaN.

    Args:
        base: The numbers to raise.
        exponent: The powers, which broadcast with `base`. They get a gradient only where `base` is positive.
        name: A name for the node.

    Examples:
        >>> C.pow([2, -3, 0], [3, 2, -1]).eval().round(2)
        array([8., 9., 0.], dtype=float32)
    """
    return broadcast_op("Pow", [base, exponent], name=name)


def negate(x: Operand, name: str = "") -> Function:
    """`-x`, element by element.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.negate([4, -2]).eval()
        array([-4.,  2.], dtype=float32)
    """
    return apply("Negate", [x], name=name)


def abs(x: Operand, name: str = "") -> Function:
    """The absolute value of each element.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.abs([4, -2]).eval()
        array([4., 2.], dtype=float32)
    """
    return apply("Abs", [x], name=name)


def reciprocal(x: Operand, name: str = "") -> Function:
    """`1 / x`, element by element, and 0 where `x` is 0.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.reciprocal([4, 0]).eval()
        array([0.25, 0.  ], dtype=float32)
    """
    return apply("Reciprocal", [x], name=name)


def sum(*operands: Operand, name: str = "") -> Function:
    """The sum of several operands, element by element. To add up the elements of one, use `reduce_sum`.

    Args:
        *operands: The terms, one by one or as one list. A function counts with each of its outputs.
        name: A name for the node.

    Examples:
        >>> C.sum(C.constant([1, 2]), C.constant([10, 20])).eval()
        array([11., 22.], dtype=float32)
    """
    return block("Sum", _total, _terms("sum", operands), name=name)


def mean(*operands: Operand, name: str = "") -> Function:
    """The mean of several operands, element by element. For the mean of the elements of one, use `reduce_mean`.

    Args:
        *operands: The terms, one by one or as one list. A function counts with each of its outputs.
        name: A name for the node.

    Examples:
        >>> C.mean(C.constant([1, 2]), C.constant([3, 8])).eval()
        array([2., 5.], dtype=float32)
    """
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
    """`(operand - mean) * inv_stddev`, with statistics that are already known.

    Args:
        operand: The features.
        mean: The mean of each feature.
        inv_stddev: 1 over the standard deviation of each feature.
        name: A name for the node.
    """
    operands = [operand, mean, inv_stddev]
    return block("PerDimMeanVarianceNormalize", lambda x, centre, scale: (x - centre) * scale, operands, name=name)


def exp(x: Operand, name: str = "") -> Function:
    """The exponential of each element.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.exp([0, 1]).eval().round(2)
        array([1.  , 2.72], dtype=float32)
    """
    return apply("Exp", [x], name=name)


def log(x: Operand, name: str = "") -> Function:
    """The natural logarithm of each element. Anything below 1e-37, even a negative number, gives -85.1.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.log([1, 10, 0]).eval().round(2)
        array([  0. ,   2.3, -85.1], dtype=float32)
    """
    return apply("Log", [x], name=name)


def sqrt(x: Operand, name: str = "") -> Function:
    """The square root of each element. A negative number gives 0, not NaN.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.sqrt([9, -9]).eval()
        array([3., 0.], dtype=float32)
    """
    return apply("Sqrt", [x], name=name)


def square(x: Operand, name: str = "") -> Function:
    """`x * x`, element by element.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.square([3, -4]).eval()
        array([ 9., 16.], dtype=float32)
    """
    return apply("ElementTimes", [as_operand(x)] * 2, name=name)


def sin(x: Operand, name: str = "") -> Function:
    """The sine of each element.

    Args:
        x: Angles in radians.
        name: A name for the node.
    """
    return apply("Sin", [x], name=name)


def cos(x: Operand, name: str = "") -> Function:
    """The cosine of each element.

    Args:
        x: Angles in radians.
        name: A name for the node.
    """
    return apply("Cos", [x], name=name)


def tan(x: Operand, name: str = "") -> Function:
    """The tangent of each element.

    Args:
        x: Angles in radians.
        name: A name for the node.
    """
    return apply("Tan", [x], name=name)


def asin(x: Operand, name: str = "") -> Function:
    """The inverse sine of each element, in radians from -pi/2 to pi/2.

    Args:
        x: Numbers from -1 to 1.
        name: A name for the node.
    """
    return apply("Asin", [x], name=name)


def acos(x: Operand, name: str = "") -> Function:
    """The inverse cosine of each element, in radians from 0 to pi.

    Args:
        x: Numbers from -1 to 1.
        name: A name for the node.
    """
    return apply("Acos", [x], name=name)


def atan(x: Operand, name: str = "") -> Function:
    """The inverse tangent of each element, in radians from -pi/2 to pi/2.

    Args:
        x: The operand.
        name: A name for the node.
    """
    return apply("Atan", [x], name=name)


def sinh(x: Operand, name: str = "") -> Function:
    """The hyperbolic sine of each element.

    Args:
        x: The operand.
        name: A name for the node.
    """
    return apply("Sinh", [x], name=name)


def cosh(x: Operand, name: str = "") -> Function:
    """The hyperbolic cosine of each element.

    Args:
        x: The operand.
        name: A name for the node.
    """
    return apply("Cosh", [x], name=name)


def asinh(x: Operand, name: str = "") -> Function:
    """The inverse hyperbolic sine of each element.

    Args:
        x: The operand.
        name: A name for the node.
    """
    return apply("Asinh", [x], name=name)


def atanh(x: Operand, name: str = "") -> Function:
    """The inverse hyperbolic tangent of each element.

    Args:
        x: Numbers between -1 and 1.
        name: A name for the node.
    """
    return apply("Atanh", [x], name=name)


def floor(arg: Operand, name: str = "") -> Function:
    """Each element rounded down. No gradient flows through.

    Args:
        arg: The operand.
        name: A name for the node.

    Examples:
        >>> C.floor([1.7, -1.2]).eval()
        array([ 1., -2.], dtype=float32)
    """
    return apply("Floor", as_operands(arg), name=name)


def ceil(arg: Operand, name: str = "") -> Function:
    """Each element rounded up. No gradient flows through.

    Args:
        arg: The operand.
        name: A name for the node.

    Examples:
        >>> C.ceil([1.2, -1.7]).eval()
        array([ 2., -1.], dtype=float32)
    """
    return apply("Negate", [floor(-as_operands(arg)[0])], name=name)


def round(arg: Operand, name: str = "") -> Function:
    """`floor(arg + 0.5)`: halves go up, where NumPy takes them to the even number. No gradient flows through.

    Args:
        arg: The operand.
        name: A name for the node.

    Examples:
        >>> C.round([2.5, -1.5, 1.4]).eval()
        array([ 3., -1.,  1.], dtype=float32)
    """
    return floor(as_operands(arg)[0] + scalar(0.5), name)


def cast(node_input: Operand, dtype: Any, name: str = "") -> Function:
    """The operand in another element type. Variables of different types cannot meet in an op without this.

    Args:
        node_input: The operand.
        dtype: `np.float16`, `np.float32` or `np.float64`. For whole numbers, use `floor` or `round`.
        name: A name for the node.

    Examples:
        >>> C.cast(C.input_variable(3), np.float64).dtype
        <class 'numpy.float64'>
    """
    target = as_dtype(dtype)
    if target is np.float32 and dtype is not int and not isinstance(dtype, int) and np.dtype(dtype).kind != "f":
        raise ValueError(f"cast: there is no element type {np.dtype(dtype)}; floor and round give whole numbers.")
    return apply("Cast", as_operands(node_input), {"newDataType": CODE_OF_DTYPE[target]}, name)

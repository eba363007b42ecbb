"""Activation functions, element by element."""

from __future__ import annotations

import warnings

from cntk._base.dictionary import Float32
from cntk._function.function import Function
from cntk._graph.variables import Variable, scalar
from cntk.ops._build import Operand, apply, as_operand, block, over_sequence
from cntk.ops._elementwise import log_add_exp
from cntk.ops._logic import element_select, greater, less

__all__ = [
    "elu", "hard_sigmoid", "leaky_relu", "param_relu", "relu", "selu", "sigmoid", "softplus", "softsign",
    "straight_through_impl", "tanh",
]  # fmt: skip


def relu(x: Operand, name: str = "") -> Function:
    """`max(x, 0)`, element by element.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.relu([-2, 0, 3]).eval()
        array([0., 0., 3.], dtype=float32)
    """
    return apply("ReLU", [x], name=name)


def sigmoid(x: Operand, name: str = "") -> Function:
    """`1 / (1 + exp(-x))`, element by element and without overflow.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.sigmoid([-1000, 0, 2]).eval().round(2)
        array([0.  , 0.5 , 0.88], dtype=float32)
    """
    return apply("StableSigmoid", [x], name=name)


def tanh(x: Operand, name: str = "") -> Function:
    """The hyperbolic tangent of each element, from -1 to 1.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.tanh([-1, 0, 20]).eval().round(2)
        array([-0.76,  0.  ,  1.  ], dtype=float32)
    """
    return apply("Tanh", [x], name=name)


def straight_through_impl(x: Operand, name: str = "") -> Function:
    """1 where `x` is above 0, else -1, for networks with binary weights.

    The gradient passes unchanged where `x` is from -1 to 1, and is 0 elsewhere.

    Args:
        x: The operand.
        name: A name for the node.
    """
    return apply("StraightThrough", [x], name=name)


def _below_zero(formal: Variable, operand: Variable, value: Function) -> Function:
    """`value` where a block's placeholder for `operand` is negative, and the placeholder elsewhere."""
    return element_select(less(formal, scalar(0, operand.dtype)), value, formal)


def leaky_relu(x: Operand, alpha: float = 0.01, name: str = "") -> Function:
    """`alpha * x` where `x` is negative, else `x`.

    Args:
        x: The operand.
        alpha: The slope below 0, a number. To learn it, use `param_relu`.
        name: A name for the node.

    Examples:
        >>> C.leaky_relu([-8, 3], 0.25).eval()
        array([-2.,  3.], dtype=float32)
    """
    x, alpha = as_operand(x), float(alpha)
    return block("LeakyReLU", lambda a: _below_zero(a, x, scalar(alpha, x.dtype) * a), [x], {"alpha": alpha}, name)


def param_relu(alpha: Operand, x: Operand, name: str = "") -> Function:
    """`alpha * x` where `x` is negative, else `x`, with slopes that can be learned. The slopes come first.

    Args:
        alpha: The slopes below 0, usually a parameter. They broadcast with `x`: `(channels, 1, 1)` suits an image.
        x: The operand.
        name: A name for the node.

    Examples:
        >>> C.param_relu(C.parameter(2, init=0.5), C.constant([-8, 3])).eval()
        array([-4.,  3.], dtype=float32)
    """
    x, alpha = over_sequence([x, alpha])
    return block("PReLU", lambda a, slope: _below_zero(a, x, slope * a), [x, alpha], name=name)


def _exponential_unit(formal: Variable, operand: Variable, alpha: float, name: str = "") -> Function:
    return _below_zero(formal, operand, scalar(alpha, operand.dtype) * apply("ELU", [formal], name=name))


def elu(x: Operand, alpha: float = 1.0, name: str = "") -> Function:
    """`alpha * (exp(x) - 1)` where `x` is negative, else `x`.

    Args:
        x: The operand.
        alpha: How far below 0 the result can go.
        name: A name for the node.

    Examples:
        >>> C.elu([-1, 3]).eval().round(2)
        array([-0.63,  3.  ], dtype=float32)
    """
    x, alpha = as_operand(x), float(alpha)
    return block("ELU", lambda a: _exponential_unit(a, x, alpha, f"{name}_ELU"), [x], {"alpha": alpha}, name)


def selu(x: Operand, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str = "") -> Function:
    """`scale * elu(x, alpha)`. The defaults keep a mean of 0 and a variance of 1 from layer to layer.

    Args:
        x: The operand.
        scale: The factor on the result.
        alpha: As in `elu`.
        name: A name for the node.

    Examples:
        >>> C.selu([-1, 1]).eval().round(2)
        array([-1.11,  1.05], dtype=float32)
    """
    x, scale, alpha = as_operand(x), float(scale), float(alpha)
    attrs = {"gamma": scale, "alpha": alpha}
    return block("SELU", lambda a: scalar(scale, x.dtype) * _exponential_unit(a, x, alpha), [x], attrs, name)


def softplus(x: Operand, steepness: float = 1, name: str = "") -> Function:
    """`log(1 + exp(steepness * x)) / steepness`, a smooth `relu`.

    Args:
        x: The operand.
        steepness: The larger it is, the closer the result comes to `relu`.
        name: A name for the node.

    Examples:
        >>> C.softplus([0, 50]).eval().round(2)
        array([ 0.69, 50.  ], dtype=float32)
    """
    x = as_operand(x)

    def plain(operand: Operand, label: str = "") -> Function:
        return block("Softplus", lambda a: log_add_exp(a, scalar(0, x.dtype)), [operand], name=label)

    if steepness == 1:
        return plain(x, name)
    before, after = (as_operand(steepness, x.dtype) for _ in range(2))
    return block("softplus", lambda a: plain(before * a) / after, [x], name=name)


def softsign(x: Operand, steepness: float = 1, name: str = "") -> Function:
    """`x / (1 + abs(x))`, element by element.

    Args:
        x: The operand.
        steepness: Has no effect, as in CNTK 2.7. Any value but 1 gives a warning.
        name: A name for the node.

    Examples:
        >>> C.softsign([-1, 3]).eval()
        array([-0.5 ,  0.75], dtype=float32)
    """
    if steepness != 1:
        warnings.warn(f"As in CNTK, softsign does not use steepness={steepness}; scale its operand.", stacklevel=2)
    x = as_operand(x)
    return block("Softsign", lambda a: a / (abs(a) + scalar(1, x.dtype)), [x], name=name)


def hard_sigmoid(x: Operand, alpha: float, beta: float, name: str = "") -> Function:
    """`alpha * x + beta`, held between 0 and 1.

    Args:
        x: The operand.
        alpha: The slope, a number.
        beta: The value at 0, a number.
        name: A name for the node.

    Examples:
        >>> C.hard_sigmoid([-9, 1, 9], 0.25, 0.5).eval()
        array([0.  , 0.75, 1.  ], dtype=float32)
    """
    x, attrs = as_operand(x), {"alpha": Float32(alpha), "beta": Float32(beta)}
    slope, offset, top, bottom = (scalar(float(number), x.dtype) for number in (*attrs.values(), 1, 0))

    def body(formal: Variable) -> Function:
        value = formal * slope + offset
        for is_inside, bound in ((less, top), (greater, bottom)):
            value = element_select(is_inside(value, bound), value, bound)
        return value

    return block("HardSigmoid", body, [x], attrs, name)

"""Ops that draw new random numbers on every call. No gradient flows through them.

Each comes in two forms: one takes a shape, and a `_like` form takes the shape and the dynamic axes of an operand.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk._base.borrowed import borrowed
from cntk._base.options import default_override_or, option
from cntk._base.seeds import AUTO_SEED
from cntk._base.shapes import CODE_OF_DTYPE, as_dtype, as_shape
from cntk._function.function import Function
from cntk._graph.primitives.sampling import new_stream
from cntk.ops._build import Operand, apply

__all__ = ["bernoulli", "bernoulli_like", "gumbel", "gumbel_like", "normal", "normal_like", "uniform", "uniform_like"]
__getattr__ = borrowed(globals(), "auto_select default_override_or division print_function sanitize_input typemap")


def _distribution(kind: str, arguments: list[float], seed: int) -> dict[str, Any]:
    if kind == "uniform" and not arguments[0] < arguments[1]:
        raise RuntimeError(f"A uniform distribution needs low < high, got {arguments[0]} and {arguments[1]}.")
    if kind in ("normal", "gumbel") and not arguments[1] >= 0:
        raise RuntimeError(f"The scale of a {kind} distribution cannot be negative, got {arguments[1]}.")
    if kind == "bernoulli" and not 0 <= arguments[0] <= 1:
        raise RuntimeError(f"The mean of a Bernoulli distribution must be from 0 to 1, got {arguments[0]}.")
    return {"randomDistributionType": kind, "randomDistributionArgs": arguments, **new_stream(seed)}


def _shaped(shape: Any, dtype: Any, distribution: dict[str, Any], name: str) -> Function:
    code = CODE_OF_DTYPE[as_dtype(option(None, "dtype", dtype))]
    return apply("RandomDistribution", [], {**distribution, "newShape": as_shape(shape), "newDataType": code}, name)


def uniform(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    low: float = 0.0,
    high: float = 1.0,
    seed: int = AUTO_SEED,
    name: str = "",
) -> Function:
    """Numbers drawn evenly from `low` up to `high`, anew on each call. Unlike `cntk.uniform`, it is an op.

    Args:
        shape: The shape of the result. It has no dynamic axes, so all samples of a minibatch see the same numbers.
        dtype: The element type. Follows `default_options`.
        low: The lower bound.
        high: The upper bound, which must be above `low`.
        seed: The seed of this node's stream, which goes on from call to call. By default the next automatic one.
        name: A name for the node.

    Examples:
        >>> drawn = C.random.uniform(100, low=2, high=3).eval()
        >>> drawn.shape, bool(2 <= drawn.min() < drawn.max() <= 3)
        ((100,), True)
    """
    return _shaped(shape, dtype, _distribution("uniform", [low, high], seed), name)


def uniform_like(x: Operand, low: float = 0.0, high: float = 1.0, seed: int = AUTO_SEED, name: str = "") -> Function:
    """Numbers drawn evenly from `low` up to `high`, one for each element of each sample of `x`.

    Args:
        x: The operand whose shape, element type and dynamic axes the result has. Its values are not used.
        low: The lower bound.
        high: The upper bound, which must be above `low`.
        seed: The seed of this node's stream, which goes on from call to call. By default the next automatic one.
        name: A name for the node.
    """
    return apply("RandomDistribution", [x], _distribution("uniform", [low, high], seed), name)


def normal(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int = AUTO_SEED,
    name: str = "",
) -> Function:
    """Normally distributed numbers, drawn anew on each call. Unlike `cntk.normal`, it is an op.

    Args:
        shape: The shape of the result. It has no dynamic axes, so all samples of a minibatch see the same numbers.
        dtype: The element type. Follows `default_options`.
        mean: Their mean.
        scale: Their standard deviation.
        seed: The seed of this node's stream, which goes on from call to call. By default the next automatic one.
        name: A name for the node.

    Examples:
        >>> round(float(C.random.normal(1000, mean=5, scale=0.1).eval().mean()), 1)
        5.0
    """
    return _shaped(shape, dtype, _distribution("normal", [mean, scale], seed), name)


def normal_like(x: Operand, mean: float = 0.0, scale: float = 1.0, seed: int = AUTO_SEED, name: str = "") -> Function:
    """Normally distributed numbers, one for each element of each sample of `x`.

    Args:
        x: The operand whose shape, element type and dynamic axes the result has. Its values are not used.
        mean: Their mean.
        scale: Their standard deviation.
        seed: The seed of this node's stream, which goes on from call to call. By default the next automatic one.
        name: A name for the node.

    Examples:
        >>> x = C.input_variable(3)
        >>> noisy = x + C.random.normal_like(x, scale=0.1)
        >>> noisy.eval(np.zeros((8, 3), np.float32)).shape
        (8, 3)
    """
    return apply("RandomDistribution", [x], _distribution("normal", [mean, scale], seed), name)


def gumbel(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    loc: float = 0.0,
    scale: float = 1.0,
    seed: int = AUTO_SEED,
    name: str = "",
) -> Function:
    """Numbers `loc - scale * log(-log(u))` for uniform `u`, drawn anew on each call.

    Args:
        shape: The shape of the result. It has no dynamic axes, so all samples of a minibatch see the same numbers.
        dtype: The element type. Follows `default_options`.
        loc: The most likely value.
        scale: How widely they spread.
        seed: The seed of this node's stream, which goes on from call to call. By default the next automatic one.
        name: A name for the node.
    """
    return _shaped(shape, dtype, _distribution("gumbel", [loc, scale], seed), name)


def gumbel_like(x: Operand, loc: float = 0.0, scale: float = 1.0, seed: int = AUTO_SEED, name: str = "") -> Function:
    """Numbers as from `gumbel`, one for each element of each sample of `x`.

    `argmax(x + gumbel_like(x))` draws a class with the probabilities `softmax(x)`.

    Args:
        x: The operand whose shape, element type and dynamic axes the result has. Its values are not used.
        loc: The most likely value.
        scale: How widely they spread.
        seed: The seed of this node's stream, which goes on from call to call. By default the next automatic one.
        name: A name for the node.
    """
    return apply("RandomDistribution", [x], _distribution("gumbel", [loc, scale], seed), name)


def bernoulli(
    shape: Any, dtype: Any = default_override_or(np.float32), mean: float = 0.5, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """Ones and zeros, drawn anew on each call.

    Args:
        shape: The shape of the result. It has no dynamic axes, so all samples of a minibatch see the same numbers.
        dtype: The element type. Follows `default_options`.
        mean: The probability of a 1.
        seed: The seed of this node's stream, which goes on from call to call. By default the next automatic one.
        name: A name for the node.

    Examples:
        >>> np.unique(C.random.bernoulli(100).eval())
        array([0., 1.], dtype=float32)
    """
    return _shaped(shape, dtype, _distribution("bernoulli", [mean], seed), name)


def bernoulli_like(x: Operand, mean: float = 0.5, seed: int = AUTO_SEED, name: str = "") -> Function:
    """Ones and zeros, one for each element of each sample of `x`.

    Args:
        x: The operand whose shape, element type and dynamic axes the result has. Its values are not used.
        mean: The probability of a 1, a number.
        seed: The seed of this node's stream, which goes on from call to call. By default the next automatic one.
        name: A name for the node.
    """
    return apply("RandomDistribution", [x], _distribution("bernoulli", [mean], seed), name)

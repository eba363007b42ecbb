"""Ops that draw new random numbers on every call. No gradient flows through them.

Each comes in two forms: one takes a shape, and a `_like` form takes the shape and the dynamic axes of an operand.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk._base.borrowed import borrowed
from cntk._base.dtypes import CODE_OF_DTYPE, as_dtype
from cntk._base.options import default_override_or, option
from cntk._base.seeds import AUTO_SEED
from cntk._base.shapes import as_shape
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
    """Uniform numbers from `low` up to `high`."""
    return _shaped(shape, dtype, _distribution("uniform", [low, high], seed), name)


def uniform_like(x: Operand, low: float = 0.0, high: float = 1.0, seed: int = AUTO_SEED, name: str = "") -> Function:
    """Uniform numbers from `low` up to `high`, one for each element of `x`."""
    return apply("RandomDistribution", [x], _distribution("uniform", [low, high], seed), name)


def normal(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int = AUTO_SEED,
    name: str = "",
) -> Function:
    """Normal numbers with standard deviation `scale`."""
    return _shaped(shape, dtype, _distribution("normal", [mean, scale], seed), name)


def normal_like(x: Operand, mean: float = 0.0, scale: float = 1.0, seed: int = AUTO_SEED, name: str = "") -> Function:
    """Normal numbers with standard deviation `scale`, one for each element of `x`."""
    return apply("RandomDistribution", [x], _distribution("normal", [mean, scale], seed), name)


def gumbel(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    loc: float = 0.0,
    scale: float = 1.0,
    seed: int = AUTO_SEED,
    name: str = "",
) -> Function:
    """Gumbel numbers with mode `loc`."""
    return _shaped(shape, dtype, _distribution("gumbel", [loc, scale], seed), name)


def gumbel_like(x: Operand, loc: float = 0.0, scale: float = 1.0, seed: int = AUTO_SEED, name: str = "") -> Function:
    """Gumbel numbers with mode `loc`, one for each element of `x`."""
    return apply("RandomDistribution", [x], _distribution("gumbel", [loc, scale], seed), name)


def bernoulli(
    shape: Any, dtype: Any = default_override_or(np.float32), mean: float = 0.5, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """Ones with probability `mean` and otherwise zeros."""
    return _shaped(shape, dtype, _distribution("bernoulli", [mean], seed), name)


def bernoulli_like(x: Operand, mean: float = 0.5, seed: int = AUTO_SEED, name: str = "") -> Function:
    """Ones with probability `mean` and otherwise zeros, one for each element of `x`."""
    return apply("RandomDistribution", [x], _distribution("bernoulli", [mean], seed), name)

"""Turning an initializer, which is a dictionary in CNTK's spelling, into a parameter's first value."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk._base.seeds import normals, take_seed
from cntk._base.shapes import DType, Shape
from cntk._graph.hooks import hooks

INFER_RANK = 2**31 - 1
"""The output or filter rank that leaves the choice to the layer."""


def constant_initializer(value: float = 0.0) -> dict[str, Any]:
    """An initializer that sets every element to `value`."""
    return {"initializerType": "constant", "value": float(value)}


def with_seed(initializer: dict[str, Any]) -> dict[str, Any]:
    """The initializer with its seed chosen, which happens when the parameter is made."""
    if "randomSeed" not in initializer:
        return initializer
    return {**initializer, "randomSeed": take_seed(initializer["randomSeed"])}


def _fans(initializer: dict[str, Any], shape: Shape) -> tuple[int, int]:
    """How many inputs feed one output, and how many outputs one input feeds."""
    output_rank, filter_rank = initializer.get("outputRank", INFER_RANK), initializer.get("filterRank", INFER_RANK)
    output_rank = 1 if output_rank == INFER_RANK else output_rank
    filter_rank = 0 if filter_rank == INFER_RANK else filter_rank
    if filter_rank + abs(output_rank) > len(shape):
        raise ValueError(f"Output rank {output_rank} and filter rank {filter_rank} do not fit in shape {shape}.")
    channels, window = shape[: len(shape) - filter_rank], math.prod(shape[len(shape) - filter_rank :])
    outputs = math.prod(channels[:-output_rank] if output_rank < 0 else channels[len(channels) - output_rank :])
    return math.prod(shape) // outputs, outputs * window


_SPREADS: dict[str, Callable[[int, int], float]] = {
    "xavier": lambda fan_in, fan_out: math.sqrt(3 / fan_in),
    "glorotUniform": lambda fan_in, fan_out: math.sqrt(6 / (fan_in + fan_out)),
    "glorotNormal": lambda fan_in, fan_out: math.sqrt(2 / (fan_in + fan_out)),
    "heUniform": lambda fan_in, fan_out: math.sqrt(6 / fan_in),
    "heNormal": lambda fan_in, fan_out: math.sqrt(2 / fan_in),
}
"""The bound or standard deviation, before scaling, of each initializer that depends on the shape."""
_CHUNK = 28000
"""So many doubles stay in the cache."""


def _bilinear(width: int, height: int, shape: Shape) -> np.ndarray:
    if width != height or len(shape) != 4 or shape != (shape[0], shape[0], height, width):
        raise RuntimeError(
            f"A bilinear initializer needs a square kernel and a shape (n, n, {height}, {width}), got shape {shape}."
        )
    ramp = 1 - np.abs(np.arange(width, dtype=np.float32) - (width - 1) / 2) / ((width + 1) // 2)
    return np.multiply.outer(np.eye(shape[0], dtype=np.float32), np.outer(ramp, ramp))


def initial_value(initializer: dict[str, Any], shape: Shape, dtype: DType) -> np.ndarray:
    """The array that CNTK 2.7 draws for this initializer and seed."""
    kind = initializer["initializerType"]
    if kind == "constant":
        return np.full(shape, initializer["value"], dtype)
    if kind == "bilinear":
        return _bilinear(initializer["kernelWidth"], initializer["kernelHeight"], shape).astype(dtype)
    if kind not in (*_SPREADS, "uniform1", "normal", "TruncNormal"):
        raise ValueError(f"There is no initializer of the type {kind!r}.")

    def rounded(numbers: Any) -> np.ndarray:
        return np.asarray(numbers, np.float64 if dtype is np.float64 else np.float32).astype(dtype, copy=False)

    unscaled = _SPREADS[kind](*_fans(initializer, shape)) if kind in _SPREADS else 1.0
    spread = float(rounded(unscaled) * rounded(initializer["scale"]))
    stream, values, done = hooks.twister(initializer["randomSeed"]), np.empty(math.prod(shape), dtype), 0
    if not kind.lower().endswith("normal"):
        stream.fill(values, 2 * spread, -spread)
        return values.reshape(shape)
    while done < len(values):
        drawn = normals(stream, min(len(values) - done, _CHUNK))
        drawn = rounded(np.multiply(drawn, spread, drawn))
        if kind == "TruncNormal":
            drawn = drawn[~(np.abs(drawn) > 2 * spread)]
        values[done : done + len(drawn)] = drawn
        done += len(drawn)
    return values.reshape(shape)

"""Turning an initializer, which is a dictionary in CNTK's spelling, into a parameter's first value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cntk._base.dtypes import DType
from cntk._base.seeds import take_seed
from cntk._base.shapes import Shape
from cntk._base.twister import Twister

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


def initial_value(initializer: dict[str, Any], shape: Shape, dtype: DType) -> np.ndarray:
    """The array that CNTK 2.7 draws for this initializer and seed."""
    kind = initializer["initializerType"]
    if kind == "constant":
        return np.full(shape, initializer["value"], dtype)
    if kind == "uniform1":
        bound = 1.0
    else:
        fan_in, fan_out = _fans(initializer, shape)
        bound = math.sqrt(
            {"glorotUniform": 6 / (fan_in + fan_out), "heUniform": 6 / fan_in, "xavier": 3 / fan_in}[kind]
        )
    bound = float(np.asarray(bound, dtype) * np.asarray(initializer["scale"], dtype))
    draws = Twister(initializer["randomSeed"]).uniform(math.prod(shape))
    return (draws * (2 * bound) - bound).astype(dtype).reshape(shape)

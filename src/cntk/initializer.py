"""Initializers: recipes for a parameter's first value. The same seed gives the same value as in CNTK 2.7.

`output_rank` is the number of trailing axes that are outputs (leading ones, if negative), and `filter_rank` the number
of axes of a convolution's window. Layers fill both in. Without a `seed`, each parameter takes the next automatic one.
"""

from __future__ import annotations

from typing import Any

from cntk._base.borrowed import borrowed
from cntk._base.dictionary import SizeT
from cntk._base.seeds import AUTO_SEED
from cntk._graph.initializers import INFER_RANK

__all__ = [
    "DefaultParamInitScale",
    "SentinelValueForAutoSelectRandomSeed",
    "SentinelValueForInferParamInitRank",
    "bilinear",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "initializer_with_rank",
    "normal",
    "truncated_normal",
    "uniform",
    "xavier",
]
__getattr__ = borrowed(globals())

DefaultParamInitScale = 1
SentinelValueForInferParamInitRank = INFER_RANK
SentinelValueForAutoSelectRandomSeed = AUTO_SEED

Initializer = dict[str, Any]


def _random(kind: str, scale: float, seed: int | None) -> Initializer:
    if not scale > 0:
        raise ValueError(f"The scale of a random initializer must be positive, got {scale}.")
    return {"initializerType": kind, "scale": float(scale), "randomSeed": SizeT(AUTO_SEED if seed is None else seed)}


def _ranked(kind: str, scale: float, output_rank: int, filter_rank: int, seed: int | None) -> Initializer:
    return {**_random(kind, scale, seed), "outputRank": int(output_rank), "filterRank": int(filter_rank)}


def uniform(scale: float, seed: int | None = None) -> Initializer:
    """Uniform between `-scale` and `scale`."""
    return _random("uniform1", scale, seed)


def truncated_normal(stdev: float, seed: int | None = None) -> Initializer:
    """Normal around 0, with values beyond two standard deviations drawn again."""
    return _random("TruncNormal", stdev, seed)


def normal(
    scale: float, output_rank: int = INFER_RANK, filter_rank: int = INFER_RANK, seed: int | None = None
) -> Initializer:
    """Normal around 0 with standard deviation `scale`."""
    return _ranked("normal", scale, output_rank, filter_rank, seed)


def xavier(
    scale: float = DefaultParamInitScale,
    output_rank: int = INFER_RANK,
    filter_rank: int = INFER_RANK,
    seed: int | None = None,
) -> Initializer:
    """Uniform within `scale * sqrt(3 / fan_in)` of 0."""
    return _ranked("xavier", scale, output_rank, filter_rank, seed)


def glorot_uniform(
    scale: float = DefaultParamInitScale,
    output_rank: int = INFER_RANK,
    filter_rank: int = INFER_RANK,
    seed: int | None = None,
) -> Initializer:
    """Uniform within `scale * sqrt(6 / (fan_in + fan_out))` of 0."""
    return _ranked("glorotUniform", scale, output_rank, filter_rank, seed)


def glorot_normal(
    scale: float = DefaultParamInitScale,
    output_rank: int = INFER_RANK,
    filter_rank: int = INFER_RANK,
    seed: int | None = None,
) -> Initializer:
    """Normal with standard deviation `scale * sqrt(2 / (fan_in + fan_out))`."""
    return _ranked("glorotNormal", scale, output_rank, filter_rank, seed)


def he_uniform(
    scale: float = DefaultParamInitScale,
    output_rank: int = INFER_RANK,
    filter_rank: int = INFER_RANK,
    seed: int | None = None,
) -> Initializer:
    """Uniform within `scale * sqrt(6 / fan_in)` of 0."""
    return _ranked("heUniform", scale, output_rank, filter_rank, seed)


def he_normal(
    scale: float = DefaultParamInitScale,
    output_rank: int = INFER_RANK,
    filter_rank: int = INFER_RANK,
    seed: int | None = None,
) -> Initializer:
    """Normal with standard deviation `scale * sqrt(2 / fan_in)`."""
    return _ranked("heNormal", scale, output_rank, filter_rank, seed)


def bilinear(kernel_width: int, kernel_height: int) -> Initializer:
    """The kernel with which a transposed convolution enlarges each channel by linear interpolation."""
    return {"initializerType": "bilinear", "kernelWidth": SizeT(kernel_width), "kernelHeight": SizeT(kernel_height)}


def initializer_with_rank(
    initializer: Initializer, output_rank: int | None = None, filter_rank: int | None = None
) -> Initializer:
    """A copy of the initializer with its ranks filled in. One that has no use for ranks is copied as it is."""
    if not isinstance(initializer, dict) or "initializerType" not in initializer:
        raise TypeError(f"Expected an initializer such as glorot_uniform(), got {type(initializer).__name__}.")
    ranked = dict(initializer)
    for key, rank in (("outputRank", output_rank), ("filterRank", filter_rank)):
        if key in ranked and rank is not None:
            if ranked[key] not in (INFER_RANK, rank):
                raise ValueError(f"The initializer already has {key} {ranked[key]}, which cannot become {rank}.")
            ranked[key] = int(rank)
    return ranked

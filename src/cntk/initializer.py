"""Initializers: recipes for a parameter's first value. The same seed gives the same value as in CNTK 2.7.

Pass one as the `init` of a layer or of `parameter`. In the formulas, `fan_in` is the number of weights that feed one
output, and `fan_out` the number that one input feeds.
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
    """An initializer that draws evenly from `-scale` to `scale`, whatever the shape.

    Args:
        scale: The bound, above 0.
        seed: The seed of the draws. By default each parameter takes the next automatic one; with a seed, all parameters
            that use this initializer draw the same numbers.

    Examples:
        >>> round(float(abs(C.parameter(1000, C.uniform(0.5)).value).max()), 1)
        0.5
    """
    return _random("uniform1", scale, seed)


def truncated_normal(stdev: float, seed: int | None = None) -> Initializer:
    """An initializer that draws normally around 0, and draws again what lies beyond two standard deviations.

    Args:
        stdev: The standard deviation before that cut, above 0.
        seed: The seed of the draws. By default each parameter takes the next automatic one; with a seed, all parameters
            that use this initializer draw the same numbers.

    Examples:
        >>> bool(abs(C.parameter(1000, C.truncated_normal(1)).value).max() <= 2)
        True
    """
    return _random("TruncNormal", stdev, seed)


def normal(
    scale: float, output_rank: int = INFER_RANK, filter_rank: int = INFER_RANK, seed: int | None = None
) -> Initializer:
    """An initializer that draws normally around 0, whatever the shape.

    Args:
        scale: The standard deviation, above 0.
        output_rank: Has no effect on the values, as in CNTK 2.7.
        filter_rank: Has no effect on the values either.
        seed: The seed of the draws. By default each parameter takes the next automatic one; with a seed, all parameters
            that use this initializer draw the same numbers.

    Examples:
        >>> round(float(C.parameter(5000, C.normal(0.5)).value.std()), 1)
        0.5
    """
    return _ranked("normal", scale, output_rank, filter_rank, seed)


def xavier(
    scale: float = DefaultParamInitScale,
    output_rank: int = INFER_RANK,
    filter_rank: int = INFER_RANK,
    seed: int | None = None,
) -> Initializer:
    """An initializer that draws evenly within `scale * sqrt(3 / fan_in)` of 0.

    What PyTorch calls `xavier_uniform_` is `glorot_uniform`.

    Args:
        scale: A factor on the spread.
        output_rank: How many of the parameter's last axes are outputs, or of its first ones if negative. By default the
            layer says, or else 1.
        filter_rank: How many of its last axes are a convolution's window. By default the layer says, or else 0.
        seed: The seed of the draws. By default each parameter takes the next automatic one; with a seed, all parameters
            that use this initializer draw the same numbers.
    """
    return _ranked("xavier", scale, output_rank, filter_rank, seed)


def glorot_uniform(
    scale: float = DefaultParamInitScale,
    output_rank: int = INFER_RANK,
    filter_rank: int = INFER_RANK,
    seed: int | None = None,
) -> Initializer:
    """An initializer that draws evenly within `scale * sqrt(6 / (fan_in + fan_out))` of 0. It is the layers' default.

    `fan_in` is the number of weights that feed one output, and `fan_out` the number that one input feeds.

    Args:
        scale: A factor on the spread.
        output_rank: How many of the parameter's last axes are outputs, or of its first ones if negative. By default the
            layer says, or else 1.
        filter_rank: How many of its last axes are a convolution's window. By default the layer says, or else 0.
        seed: The seed of the draws. By default each parameter takes the next automatic one; with a seed, all parameters
            that use this initializer draw the same numbers.

    Examples:
        >>> weights = C.parameter((100, 50), C.glorot_uniform())
        >>> round(float(abs(weights.value).max()), 2)
        0.2
    """
    return _ranked("glorotUniform", scale, output_rank, filter_rank, seed)


def glorot_normal(
    scale: float = DefaultParamInitScale,
    output_rank: int = INFER_RANK,
    filter_rank: int = INFER_RANK,
    seed: int | None = None,
) -> Initializer:
    """An initializer that draws normally around 0, with standard deviation `scale * sqrt(2 / (fan_in + fan_out))`.

    Args:
        scale: A factor on the spread.
        output_rank: How many of the parameter's last axes are outputs, or of its first ones if negative. By default the
            layer says, or else 1.
        filter_rank: How many of its last axes are a convolution's window. By default the layer says, or else 0.
        seed: The seed of the draws. By default each parameter takes the next automatic one; with a seed, all parameters
            that use this initializer draw the same numbers.

    Examples:
        >>> round(float(C.parameter((150, 50), C.glorot_normal()).value.std()), 2)
        0.1
    """
    return _ranked("glorotNormal", scale, output_rank, filter_rank, seed)


def he_uniform(
    scale: float = DefaultParamInitScale,
    output_rank: int = INFER_RANK,
    filter_rank: int = INFER_RANK,
    seed: int | None = None,
) -> Initializer:
    """An initializer that draws evenly within `scale * sqrt(6 / fan_in)` of 0, which suits layers with `relu`.

    Args:
        scale: A factor on the spread.
        output_rank: How many of the parameter's last axes are outputs, or of its first ones if negative. By default the
            layer says, or else 1.
        filter_rank: How many of its last axes are a convolution's window. By default the layer says, or else 0.
        seed: The seed of the draws. By default each parameter takes the next automatic one; with a seed, all parameters
            that use this initializer draw the same numbers.

    Examples:
        >>> round(float(abs(C.parameter((150, 50), C.he_uniform()).value).max()), 2)
        0.2
    """
    return _ranked("heUniform", scale, output_rank, filter_rank, seed)


def he_normal(
    scale: float = DefaultParamInitScale,
    output_rank: int = INFER_RANK,
    filter_rank: int = INFER_RANK,
    seed: int | None = None,
) -> Initializer:
    """An initializer that draws normally around 0, with standard deviation `scale * sqrt(2 / fan_in)`. It suits `relu`.

    Args:
        scale: A factor on the spread.
        output_rank: How many of the parameter's last axes are outputs, or of its first ones if negative. By default the
            layer says, or else 1.
        filter_rank: How many of its last axes are a convolution's window. By default the layer says, or else 0.
        seed: The seed of the draws. By default each parameter takes the next automatic one; with a seed, all parameters
            that use this initializer draw the same numbers.

    Examples:
        >>> round(float(C.parameter((200, 50), C.he_normal()).value.std()), 2)
        0.1
    """
    return _ranked("heNormal", scale, output_rank, filter_rank, seed)


def bilinear(kernel_width: int, kernel_height: int) -> Initializer:
    """An initializer for a transposed convolution that enlarges each channel by linear interpolation.

    The parameter must have the shape `(channels, channels, kernel_height, kernel_width)`.

    Args:
        kernel_width: The width of the window, usually twice the stride.
        kernel_height: Its height, which must equal its width.

    Examples:
        >>> C.parameter((1, 1, 3, 3), C.bilinear(3, 3)).value[0, 0]
        array([[0.25, 0.5 , 0.25],
               [0.5 , 1.  , 0.5 ],
               [0.25, 0.5 , 0.25]], dtype=float32)
    """
    return {"initializerType": "bilinear", "kernelWidth": SizeT(kernel_width), "kernelHeight": SizeT(kernel_height)}


def initializer_with_rank(
    initializer: Initializer, output_rank: int | None = None, filter_rank: int | None = None
) -> Initializer:
    """A copy of an initializer that knows which axes of the parameter are which. Layers call this on their `init`.

    A rank that is already set cannot be changed. An initializer that has no ranks is copied as it is.

    Args:
        initializer: The initializer, such as `glorot_uniform()`.
        output_rank: How many of the parameter's last axes are outputs, or of its first ones if negative.
        filter_rank: How many of its last axes are a convolution's window.
    """
    if not isinstance(initializer, dict) or "initializerType" not in initializer:
        raise TypeError(f"Expected an initializer such as glorot_uniform(), got {type(initializer).__name__}.")
    ranked = dict(initializer)
    for key, rank in (("outputRank", output_rank), ("filterRank", filter_rank)):
        if key in ranked and rank is not None:
            if ranked[key] not in (INFER_RANK, rank):
                raise ValueError(f"The initializer already has {key} {ranked[key]}, which cannot become {rank}.")
            ranked[key] = int(rank)
    return ranked

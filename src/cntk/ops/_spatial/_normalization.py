"""Normalizing over the minibatch, over neighbouring channels and over an image."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from cntk._base.dictionary import Float32, SizeT
from cntk._base.shapes import INFERRED, UNKNOWN_SHAPE
from cntk._function.function import Function
from cntk._graph.variables import Constant, scalar
from cntk.ops._build import Operand, apply, as_operand, block
from cntk.ops._reductions import reduce_mean
from cntk.ops._shaping import reshape, splice
from cntk.ops._spatial._convolution import convolution

__all__ = ["batch_normalization", "image_scaler", "local_response_normalization", "mean_variance_normalization"]


def batch_normalization(
    operand: Operand,
    scale: Operand,
    bias: Operand,
    running_mean: Operand,
    running_inv_std: Operand,
    spatial: bool,
    normalization_time_constant: float = 5000,
    blend_time_constant: float = 0,
    epsilon: float = 0.00001,
    use_cudnn_engine: bool = False,
    disable_regularization: bool = False,
    name: str = "",
    running_count: Operand = None,
) -> Function:
    """Give each element, or each channel if `spatial`, mean 0 and variance 1, then apply `scale` and `bias`.

    Training uses the minibatch's statistics and updates the running ones; `running_inv_std` holds the variance,
    whatever its name says. Both time constants are in samples: the first is the memory of the running statistics, the
    second their weight against the minibatch's in training. `use_cudnn_engine` and `disable_regularization` are only
    stored, as learners never read the latter.
    """
    if running_count is None:
        warnings.warn("batch_normalization needs a running_count; pass constant(0).", Warning, stacklevel=2)
        running_count = scalar(0)
    attrs = {
        "spatial": spatial,
        "normalizationTimeConstant": normalization_time_constant,
        "blendTimeConstant": blend_time_constant,
        "epsilon": epsilon,
        "useCuDNNEngine": use_cudnn_engine,
        "disableRegularization": disable_regularization,
    }
    operands = [operand, scale, bias, running_mean, running_inv_std, running_count]
    return apply("BatchNormalization", operands, attrs, name)


def local_response_normalization(
    operand: Operand, depth_radius: int, bias: float, alpha: float, beta: float, name: str = ""
) -> Function:
    """`x / (bias + alpha * mean) ** beta`, with the mean of squares over `2 * depth_radius + 1` channels around x."""
    x, width = as_operand(operand), 2 * SizeT(depth_radius) + 1
    channels = x.shape[0] if len(x.shape) == 3 and x.shape[0] > 0 else width

    def body(formal: Operand) -> Function:
        # As in CNTK, a window wider than the channels is cut down to them, which moves its edges.
        window = Constant(alpha / width, (1, min(width, channels), 1, 1), x.dtype)
        squares = reshape(formal * formal, (1, INFERRED), -3, -2)
        means = reshape(convolution(window, squares), INFERRED, -4, -2)
        logarithm = apply("Log", [scalar(bias, x.dtype) + means])
        return formal / apply("Exp", [scalar(beta, x.dtype) * logarithm])

    attrs = {"depthRadius": SizeT(depth_radius), "bias": float(bias), "alpha": float(alpha), "beta": float(beta)}
    return block("LocalResponseNormalization", body, [x], attrs, name)


def mean_variance_normalization(
    operand: Operand,
    epsilon: float = 0.00001,
    use_stats_across_channels: bool = False,
    do_variance_scaling: bool = True,
    name: str = "",
) -> Function:
    """Subtract the mean of each channel, or of the whole sample, and divide by its deviation plus `epsilon`."""
    x = as_operand(operand)
    if epsilon < 0:
        raise ValueError(f"epsilon cannot be negative, got {epsilon}.")
    if not x.shape:
        raise ValueError(f"mean_variance_normalization needs an operand with at least one axis, got {x}.")
    count = max(len(x.shape) - (not use_stats_across_channels), 1)
    axes = [-1 - axis for axis in range(count)]

    def body(formal: Operand) -> Function:
        centred = formal - reduce_mean(formal, axes)
        if not do_variance_scaling:
            return centred
        deviation = apply("Sqrt", [reduce_mean(centred * centred, axes)])
        return centred / (deviation + Constant(epsilon, (), x.dtype, name="mvn_epsilon"))

    attrs = {
        "useStatsAcrossChannels": bool(use_stats_across_channels),
        "doVarianceScaling": bool(do_variance_scaling),
        "epsilon": float(epsilon),
    }
    return block("MeanVarianceNormalization", body, [x], attrs, name)


def image_scaler(x: Operand, scalar: float, biases: Sequence[float], name: str = "") -> Function:
    """An image times `scalar`, plus one of `biases` for each channel."""
    x, factor, offsets = as_operand(x), Float32(scalar), [Float32(bias) for bias in biases]
    if x.shape != UNKNOWN_SHAPE and (len(x.shape) != 3 or x.shape[0] != len(offsets)):
        raise RuntimeError(f"image_scaler with {len(offsets)} biases needs an image with as many channels, got {x}.")

    def body(formal: Operand) -> Function:
        scaled = formal * Constant(factor, (), x.dtype)
        shifts = reshape(splice(*[Constant(offset, (), x.dtype) for offset in offsets]), (len(offsets), 1, 1))
        return apply("Plus", [scaled, shifts], name=name)

    return block("ImageScaler", body, [x], {"Scaler": factor, "Biases": offsets}, name)

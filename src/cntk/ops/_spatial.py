"""Ops for images and other data with spatial axes: normalizing, pooling, cropping and rearranging."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from cntk._base.dictionary import Float32, SizeT
from cntk._base.shapes import INFERRED, UNKNOWN_SHAPE, as_shape
from cntk._function.function import Function
from cntk._graph.geometry import AVG_POOLING, MAX_POOLING
from cntk._graph.variables import Constant, Variable, scalar
from cntk.ops._build import Operand, apply, as_operand, block
from cntk.ops._convolution import convolution, sliding
from cntk.ops._reductions import reduce_mean
from cntk.ops._shaping import reshape, splice, transpose

__all__ = [
    "AVG_POOLING",
    "MAX_POOLING",
    "MAX_UNPOOLING",
    "PoolingType_Average",
    "PoolingType_Max",
    "batch_normalization",
    "crop_automatic",
    "crop_automatic_with_ancestors",
    "crop_manual",
    "depth_to_space",
    "image_scaler",
    "local_response_normalization",
    "mean_variance_normalization",
    "pooling",
    "roipooling",
    "space_to_depth",
    "unpooling",
]

PoolingType_Max = MAX_UNPOOLING = MAX_POOLING
PoolingType_Average = AVG_POOLING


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


def pooling(
    operand: Operand,
    pooling_type: int,
    pooling_window_shape: Any,
    strides: Any = (1,),
    auto_padding: Sequence[bool] = [False],
    ceil_out_dim: bool = False,
    include_pad: bool = False,
    name: str = "",
) -> Function:
    """The maximum or the mean of each window on the last axes.

    `ceil_out_dim` keeps a last window that sticks out, and `include_pad` counts padding as zeros in a mean.
    """
    attrs = {
        "poolingType": pooling_type,
        "poolingWindowShape": as_shape(pooling_window_shape),
        **sliding(strides, auto_padding),
        "ceilOutDim": ceil_out_dim,
        "includePad": include_pad,
    }
    return apply("Pooling", [operand], attrs, name)


def unpooling(
    operand: Operand,
    pooling_input: Operand,
    unpooling_type: int,
    unpooling_window_shape: Any,
    strides: Any = (1,),
    auto_padding: Sequence[bool] = [False],
    name: str = "",
) -> Function:
    """Put each element where its window of `pooling_input` has its maximum, and zeros elsewhere."""
    attrs = {"poolingType": unpooling_type, "unpoolingWindowShape": as_shape(unpooling_window_shape)}
    return apply("Unpooling", [operand, pooling_input], {**attrs, **sliding(strides, auto_padding)}, name)


def roipooling(
    operand: Operand, rois: Operand, pooling_type: int, roi_output_shape: Any, spatial_scale: float, name: str = ""
) -> Function:
    """Max-pool each region to one shape. A region's corners are `(x1, y1, x2, y2)` times `spatial_scale`."""
    if pooling_type != MAX_POOLING:
        raise ValueError(f"Regions can only be pooled with MAX_POOLING, got the type {pooling_type}.")
    attrs = {"poolingType": pooling_type, "roiOutputShape": as_shape(roi_output_shape), "spatialScale": spatial_scale}
    return apply("ROIPooling", [operand, rois], attrs, name)


def crop_manual(node_input: Operand, node_referent: Operand, offset_x: int, offset_y: int, name: str = "") -> Function:
    """Cut the last two axes to the size of the referent's, from column `offset_x` and row `offset_y`."""
    return apply("Crop", [node_input, node_referent], {"offset": [offset_x, offset_y]}, name)


def crop_automatic(node_input: Operand, node_referent: Operand, name: str = "") -> Function:
    """Cut out the part that lies over the referent, going by the convolutions and poolings from a common ancestor."""
    return apply("Crop", [node_input, node_referent], name=name)


def crop_automatic_with_ancestors(
    node_input: Operand, node_referent: Operand, ancestor_input: Operand, ancestor_referent: Operand, name: str = ""
) -> Function:
    """Like `crop_automatic`, for operands with separate ancestors that lie over one another."""
    return apply("Crop", [node_input, node_referent, ancestor_input, ancestor_referent], name=name)


def _checked(op: str, x: Variable, block_size: int, powers: tuple[int, int, int]) -> int:
    """The block size, of which each axis of the image must be a multiple to the given power."""
    if not float(block_size).is_integer() or block_size < 1:
        raise ValueError(f"{op}: the block size must be a positive integer, got {block_size}.")
    fits = len(x.shape) == 3 and all(n < 0 or not n % block_size**p for n, p in zip(x.shape, powers, strict=True))
    if x.shape != UNKNOWN_SHAPE and not fits:
        raise RuntimeError(f"{op}: the shape {x.shape} is no image that divides into blocks of size {block_size}.")
    return int(block_size)


def depth_to_space(operand: Operand, block_size: int, name: str = "") -> Function:
    """From `(b * b * c, h, w)` to `(c, h * b, w * b)`: the channels of a pixel become a block of pixels."""
    x = as_operand(operand)
    size = _checked("depth_to_space", x, block_size, (2, 0, 0))

    def body(formal: Operand) -> Function:
        blocks = transpose(reshape(formal, (size, size, INFERRED), -3, -2), (2, 3, 0, 4, 1))
        return reshape(reshape(blocks, INFERRED, -4, -2), INFERRED, -2)

    return block("DepthToSpace", body, [x], {"blockSize": SizeT(size)}, name)


def space_to_depth(operand: Operand, block_size: int, name: str = "") -> Function:
    """From `(c, h * b, w * b)` to `(b * b * c, h, w)`, the reverse of `depth_to_space`."""
    x = as_operand(operand)
    size = _checked("space_to_depth", x, block_size, (0, 1, 1))

    def body(formal: Operand) -> Function:
        blocks = reshape(reshape(formal, (INFERRED, size), -1), (INFERRED, size), -3, -2)
        return reshape(transpose(blocks, (2, 4, 0, 1, 3)), INFERRED, 0, -2)

    return block("SpaceToDepth", body, [x], {"blockSize": SizeT(size)}, name)

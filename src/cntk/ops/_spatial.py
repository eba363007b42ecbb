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
    """`(operand - mean) / sqrt(variance + epsilon) * scale + bias`. `layers.BatchNormalization` makes the operands.

    Training uses the mean and variance of the minibatch, and updates the running ones, which the first minibatch
    replaces. Evaluation uses the running ones.

    Args:
        operand: The data.
        scale: The learned factors: a vector with one for each channel if `spatial`, else for each element of a sample.
        bias: The learned offsets, in the shape of `scale`.
        running_mean: A constant in the shape of `scale`, which training overwrites.
        running_inv_std: Likewise for the variance, which is what it holds despite its name.
        spatial: Whether all positions of a channel, the first axis, share their statistics.
        normalization_time_constant: The memory of the running statistics, in samples: a minibatch of `n` has the weight
            `1 - exp(-n / constant)`. With 0 only the last one counts, and with a negative one all samples count alike.
        blend_time_constant: How many samples the running statistics weigh against the minibatch's when training
            normalizes. With 0 they are not used there, and with infinity only they are.
        epsilon: What is added to the variance.
        use_cudnn_engine: Has no effect here. It is only stored with the model.
        disable_regularization: Has no effect, since learners do not read it. It is only stored with the model.
        name: A name for the node.
        running_count: A scalar constant in which training counts the samples. Leaving it out gives a warning.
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
    """`x / (bias + alpha * mean) ** beta`, where `mean` is that of the squares of `x` over neighbouring channels.

    Args:
        operand: An image, of shape `(channels, height, width)`.
        depth_radius: How many channels on each side are neighbours, so that the mean is over `2 * depth_radius + 1`.
            Beyond the ends there are zeros.
        bias: What is added to keep the divisor above 0.
        alpha: The factor on the mean.
        beta: The power of the divisor.
        name: A name for the node.
    """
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
    """`(x - mean) / (deviation + epsilon)`, with the statistics of each channel of each sample. Nothing is learned.

    Args:
        operand: The data, with its channels first.
        epsilon: What is added to the standard deviation.
        use_stats_across_channels: Whether the statistics are those of the whole sample instead.
        do_variance_scaling: Whether to divide. If not, only the mean is subtracted.
        name: A name for the node.

    Examples:
        >>> C.mean_variance_normalization([[1, 3], [10, 50]]).eval().round(2)
        array([[-1.,  1.],
               [-1.,  1.]], dtype=float32)
    """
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
    """`x * scalar + biases`, with one bias for each channel.

    Args:
        x: An image, of shape `(channels, height, width)`.
        scalar: The number to multiply by.
        biases: A list with a number for each channel.
        name: A name for the node.
    """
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
    """The maximum or the mean of each window on the last axes. Of equal maxima, the first gets the gradient.

    Args:
        operand: The data, such as an image `(channels, height, width)`.
        pooling_type: `MAX_POOLING` or `AVG_POOLING`.
        pooling_window_shape: The window, with a size for each axis that is pooled.
        strides: The steps of the window: one number, or one for each of its axes. By default 1, so windows overlap.
        auto_padding: One flag, or one for each axis of the window: whether to pad so that a size `n` gives
            `ceil(n / stride)`. Without, it gives `(n - window) // stride + 1`.
        ceil_out_dim: Whether that division rounds up, which keeps a last window that sticks out.
        include_pad: Whether a mean counts the padding as zeros. By default it is left out.
        name: A name for the node.

    Examples:
        >>> C.pooling(C.constant([[1, 5, 2, 4]]), C.AVG_POOLING, (2,), strides=(2,)).eval()
        array([[3., 3.]], dtype=float32)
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
    """The reverse of max pooling: each element goes where its window had its maximum, and the rest are 0.

    Args:
        operand: The values to place, in the shape of the pooling's result.
        pooling_input: What was pooled. The result has its shape.
        unpooling_type: `MAX_UNPOOLING`, the only kind.
        unpooling_window_shape: The window of the pooling.
        strides: The strides of the pooling.
        auto_padding: The padding of the pooling.
        name: A name for the node.

    Examples:
        >>> C.unpooling(C.constant([[7, 8]]), C.constant([[1, 5, 4, 2]]), C.MAX_UNPOOLING, (2,), (2,)).eval()
        array([[0., 7., 8., 0.]], dtype=float32)
    """
    attrs = {"poolingType": unpooling_type, "unpoolingWindowShape": as_shape(unpooling_window_shape)}
    return apply("Unpooling", [operand, pooling_input], {**attrs, **sliding(strides, auto_padding)}, name)


def roipooling(
    operand: Operand, rois: Operand, pooling_type: int, roi_output_shape: Any, spatial_scale: float, name: str = ""
) -> Function:
    """Regions of an image, each max-pooled to one size, as in Fast R-CNN. The result is `(regions, channels, *size)`.

    Args:
        operand: The feature map, of shape `(channels, height, width)`.
        rois: The regions, of shape `(regions, 4)`: `x1, y1, x2, y2` of the first and last pixels.
        pooling_type: `MAX_POOLING`, the only kind.
        roi_output_shape: The height and width to which each region is pooled.
        spatial_scale: The factor from the regions' coordinates to the feature map's, such as 1/16. Products are
            rounded.
        name: A name for the node.

    Examples:
        >>> features, regions = C.input_variable((8, 20, 20)), C.input_variable((5, 4))
        >>> C.roipooling(features, regions, C.MAX_POOLING, (3, 3), 1 / 16).shape
        (5, 8, 3, 3)
    """
    if pooling_type != MAX_POOLING:
        raise ValueError(f"Regions can only be pooled with MAX_POOLING, got the type {pooling_type}.")
    attrs = {"poolingType": pooling_type, "roiOutputShape": as_shape(roi_output_shape), "spatialScale": spatial_scale}
    return apply("ROIPooling", [operand, rois], attrs, name)


def crop_manual(node_input: Operand, node_referent: Operand, offset_x: int, offset_y: int, name: str = "") -> Function:
    """A part of an image, as large in its last two axes as another image.

    Args:
        node_input: The image to cut.
        node_referent: The image whose height and width the result has. Its values are not used.
        offset_x: The first column of the part.
        offset_y: The first row of the part.
        name: A name for the node.

    Examples:
        >>> C.crop_manual(C.input_variable((3, 9, 9)), C.input_variable((1, 4, 5)), 2, 2).shape
        (3, 4, 5)
    """
    return apply("Crop", [node_input, node_referent], {"offset": [offset_x, offset_y]}, name)


def crop_automatic(node_input: Operand, node_referent: Operand, name: str = "") -> Function:
    """The part of an image that lies over another, as for the skip connections of a fully convolutional network.

    Both must come from one node. The convolutions and poolings on the way from it tell the offsets.

    Args:
        node_input: The image to cut.
        node_referent: The image whose height and width the result has. Its values are not used.
        name: A name for the node.
    """
    return apply("Crop", [node_input, node_referent], name=name)


def crop_automatic_with_ancestors(
    node_input: Operand, node_referent: Operand, ancestor_input: Operand, ancestor_referent: Operand, name: str = ""
) -> Function:
    """Like `crop_automatic`, for images that come from two nodes which lie exactly over one another.

    Args:
        node_input: The image to cut.
        node_referent: The image whose height and width the result has. Its values are not used.
        ancestor_input: The node that `node_input` comes from.
        ancestor_referent: The node that `node_referent` comes from.
        name: A name for the node.
    """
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
    """From `(b * b * c, h, w)` to `(c, h * b, w * b)`: the channels of each pixel become a block of pixels.

    The channels are read as `(b, b, c)`, as in ONNX's mode DCR. PyTorch's `pixel_shuffle` reads them as `(c, b, b)`.

    Args:
        operand: The image.
        block_size: The side `b` of a block.
        name: A name for the node.

    Examples:
        >>> C.depth_to_space(C.constant([[[1]], [[2]], [[3]], [[4]]]), 2).eval()
        array([[[1., 2.],
                [3., 4.]]], dtype=float32)
    """
    x = as_operand(operand)
    size = _checked("depth_to_space", x, block_size, (2, 0, 0))

    def body(formal: Operand) -> Function:
        blocks = transpose(reshape(formal, (size, size, INFERRED), -3, -2), (2, 3, 0, 4, 1))
        return reshape(reshape(blocks, INFERRED, -4, -2), INFERRED, -2)

    return block("DepthToSpace", body, [x], {"blockSize": SizeT(size)}, name)


def space_to_depth(operand: Operand, block_size: int, name: str = "") -> Function:
    """From `(c, h * b, w * b)` to `(b * b * c, h, w)`: the reverse of `depth_to_space`.

    Args:
        operand: The image.
        block_size: The side `b` of a block.
        name: A name for the node.

    Examples:
        >>> C.space_to_depth(C.input_variable((3, 8, 6)), 2).shape
        (12, 4, 3)
    """
    x = as_operand(operand)
    size = _checked("space_to_depth", x, block_size, (0, 1, 1))

    def body(formal: Operand) -> Function:
        blocks = reshape(reshape(formal, (INFERRED, size), -1), (INFERRED, size), -3, -2)
        return reshape(transpose(blocks, (2, 4, 0, 1, 3)), INFERRED, 0, -2)

    return block("SpaceToDepth", body, [x], {"blockSize": SizeT(size)}, name)

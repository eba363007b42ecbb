"""Dense, convolution, pooling and normalization layers. A call makes new parameters and returns a Function."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk import ops
from cntk._base.borrowed import borrowed
from cntk._base.options import default_override_or, is_default_override, option
from cntk._base.seeds import AUTO_SEED
from cntk._base.shapes import UNKNOWN_SHAPE, as_dtype, as_shape
from cntk._function.function import BlockFunction, Function
from cntk._graph.geometry import AVG_POOLING, MAX_POOLING
from cntk._graph.variables import Constant, Parameter
from cntk.initializer import glorot_uniform
from cntk.layers._common import INFERRED_SHAPE, per_axis, ranked, resolved
from cntk.layers._convolution import (
    Convolution,
    Convolution1D,
    Convolution2D,
    Convolution3D,
    ConvolutionTranspose,
    ConvolutionTranspose1D,
    ConvolutionTranspose2D,
    ConvolutionTranspose3D,
    SequentialConvolution,
)
from cntk.layers.blocks import identity

__all__ = [
    "Activation", "AveragePooling", "BatchNormalization", "Convolution", "Convolution1D", "Convolution2D",
    "Convolution3D", "ConvolutionTranspose", "ConvolutionTranspose1D", "ConvolutionTranspose2D",
    "ConvolutionTranspose3D", "Dense", "Dropout", "Embedding", "GlobalAveragePooling", "GlobalMaxPooling", "Label",
    "LayerNormalization", "MaxPooling", "MaxUnpooling", "SequentialConvolution",
]  # fmt: skip
__getattr__ = borrowed(
    globals(),
    "BlockFunction C Constant Function InferredDimension Parameter PoolingType_Average PoolingType_Max Record "
    "SentinelValueForAutoSelectRandomSeed UntestedBranchError _INFERRED _as_tuple _initializer_for alias "
    "batch_normalization combine convolution convolution_transpose default_override_or division dropout "
    "get_default_override glorot_uniform identity is_default_override placeholder pooling reduce_mean reshape "
    "sequence sigmoid slice softplus splice sqrt tanh times unpooling",
)


def Dense(
    shape: Any,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    input_rank: int | None = None,
    map_rank: int | None = None,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    name: str = "",
) -> Function:
    """A fully connected layer, `activation(x @ W + b)`.

    `W` has the shape `(*inputs, *shape)`, where `inputs` is found when the layer is first applied, and `b` has `shape`.
    It reads all axes of a sample, so an image needs no flattening, and it works on each step of a sequence.

    `activation`, `init`, `bias` and `init_bias` follow `default_options`.

    Args:
        shape: The shape of the output, or its size if it is a vector.
        activation: A function to apply to the result, such as `relu`. By default none.
        init: What `W` starts from: an initializer, a number or an array. By default `glorot_uniform()`.
        input_rank: If given, the layer reads only this many last axes, and is repeated over the others. With 1 it is
            like PyTorch's `Linear`.
        map_rank: If given, the layer is repeated over this many first axes, and reads the others. It excludes
            `input_rank`.
        bias: Whether there is a bias `b`. By default there is.
        init_bias: What `b` starts from. By default 0.
        name: A name by which to find the layer in a model.

    Examples:
        >>> model = C.layers.Dense(5, activation=C.relu)(C.input_variable((2, 3)))
        >>> model.shape, model.W.shape, model.b.shape
        ((5,), (2, 3, 5), (5,))
        >>> C.layers.Dense(5, input_rank=1)(C.input_variable((2, 3))).shape
        (2, 5)
    """
    if input_rank is not None and map_rank is not None:
        raise ValueError(f"Dense takes input_rank or map_rank, not both; got {input_rank} and {map_rank}.")
    sizes, activate = as_shape(shape), option(Dense, "activation", activation) or identity
    start = ranked(option(Dense, "init", init), {"output_rank": len(sizes)})
    W = Parameter(INFERRED_SHAPE * (1 if input_rank is None else input_rank) + sizes, start, name="W")
    b = Parameter(sizes, option(Dense, "init_bias", init_bias), name="b") if option(Dense, "bias", bias) else None
    mapped = map_rank or 0 if input_rank is None else ops.TIMES_NO_INFERRED_INPUT_RANK

    def dense(x: Any) -> Any:
        product = ops.times(x, W, len(sizes), mapped)
        return activate(product if b is None else product + b)

    return BlockFunction("Dense", name)(dense)


def Embedding(
    shape: Any = None, init: Any = default_override_or(glorot_uniform()), weights: Any = None, name: str = ""
) -> Function:
    """A layer that looks up a row of a table `E` for each one-hot vector: `x @ E`.

    It takes one-hot vectors, best sparse, and not indices, which `one_hot` converts. `E` has the shape
    `(size of the vocabulary, *shape)`; the first size is found when the layer is first applied.

    Args:
        shape: The shape of one embedding, or its size if it is a vector.
        init: What `E` starts from: an initializer, a number or an array. By default `glorot_uniform()`. Follows
            `default_options`.
        weights: A matrix to use as a constant `E`, which is not learned. It excludes `shape` and `init`.
        name: A name by which to find the layer in a model.

    Examples:
        >>> words = C.sequence.input_variable(1000, is_sparse=True)
        >>> C.layers.Embedding(50)(words).E.shape
        (1000, 50)
        >>> C.layers.Embedding(weights=[[1, 2], [3, 4]])(C.input_variable(2)).eval(np.float32([[0, 1]]))
        array([[3., 4.]], dtype=float32)
    """
    table: Parameter | Constant
    if weights is not None:
        if shape is not None or not is_default_override(init):
            raise ValueError("Embedding with fixed `weights` takes neither `shape` nor `init`.")
        table = Constant(np.asarray(weights), name="E")
    elif shape is None:
        raise ValueError("Embedding needs the `shape` of an embedding, or fixed `weights`.")
    else:
        table = Parameter(INFERRED_SHAPE + as_shape(shape), option(Embedding, "init", init), name="E")
    output_rank = len(table.shape) - 1 if weights is None else 1
    return BlockFunction("Embedding", name)(lambda x: ops.times(x, table, output_rank))


def Dropout(
    dropout_rate: float | None = None, keep_prob: float | None = None, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """A layer that, in training, sets elements to 0 at random and scales up the rest to keep the mean.

    A trainer and `grad` drop elements; `eval` and `test_minibatch` do not. Give exactly one of the two probabilities.

    Args:
        dropout_rate: The probability that an element is dropped: at least 0, and below 1.
        keep_prob: The probability that it is kept.
        seed: With a seed, the masks on a CPU are those of CNTK 2.7. Without one, they come from a faster generator.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.Dropout(0.5)(C.input_variable(3)).eval(np.float32([[1, 2, 3]]))
        array([[1., 2., 3.]], dtype=float32)
    """
    if dropout_rate is not None and keep_prob is None:
        rate = dropout_rate
    elif keep_prob is not None and dropout_rate is None:
        if not 0 < keep_prob <= 1:
            raise ValueError(f"Dropout: keep_prob must be above 0 and at most 1, got {keep_prob}.")
        rate = 1 - keep_prob
    else:
        raise ValueError(f"Dropout takes one of dropout_rate and keep_prob, got {dropout_rate} and {keep_prob}.")
    return BlockFunction("Dropout", name)(lambda x: ops.dropout(x, rate, seed))


def Activation(activation: Any = default_override_or(identity), name: str = "") -> Function:
    """A layer that applies a function, such as `relu` after a `BatchNormalization`.

    Args:
        activation: The function. By default none. Follows `default_options`.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.Activation(C.relu)(C.input_variable(2)).eval(np.float32([[-1, 4]]))
        array([[0., 4.]], dtype=float32)
    """
    activate = option(Activation, "activation", activation) or identity
    return BlockFunction("Activation", name)(lambda x: activate(x))


def Label(name: str) -> Function:
    """A layer that hands on its input under a name, so that it can be found in the model.

    Args:
        name: The name.

    Examples:
        >>> model = C.layers.Sequential([C.layers.Dense(8), C.layers.Label("hidden"), C.layers.Dense(2)])
        >>> model(C.input_variable(3)).hidden.shape
        (8,)
    """
    return Function(lambda x: ops.alias(x, name))


def LayerNormalization(
    initial_scale: Any = 1, initial_bias: Any = 0, epsilon: Any = default_override_or(0.00001), name: str = ""
) -> Function:
    """A layer that normalizes each sample by its own statistics: `(x - mean) / (deviation + epsilon) * scale + bias`.

    The mean and the standard deviation are over all static axes. The parameters `scale` and `bias` have the size of the
    last one. Training and evaluation compute the same.

    Args:
        initial_scale: What `scale` starts from.
        initial_bias: What `bias` starts from.
        epsilon: What is added to the deviation, where PyTorch adds it to the variance. By default 1e-5. Follows
            `default_options`.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.LayerNormalization()(C.input_variable(2)).eval(np.float32([[10, 30]])).round(2)
        array([[-1.,  1.]], dtype=float32)
    """
    floor = option(LayerNormalization, "epsilon", epsilon)
    scale = Parameter(INFERRED_SHAPE, initial_scale, name="scale")
    bias = Parameter(INFERRED_SHAPE, initial_bias, name="bias")

    def normalize(x: Any) -> Any:
        centred = x - ops.reduce_mean(x)
        deviation = ops.sqrt(ops.reduce_mean(centred * centred))
        return centred / (deviation + Constant(floor, dtype=scale.dtype) if floor else deviation) * scale + bias

    return BlockFunction("LayerNormalization", name)(normalize)


def BatchNormalization(
    map_rank: Any = default_override_or(None),
    init_scale: Any = 1,
    normalization_time_constant: Any = default_override_or(5000),
    blend_time_constant: float = 0,
    epsilon: Any = default_override_or(0.00001),
    use_cntk_engine: Any = default_override_or(False),
    disable_regularization: Any = default_override_or(False),
    name: str = "",
) -> Function:
    """A layer that computes `(x - mean) / sqrt(variance + epsilon) * scale + bias`.

    Training uses the statistics of the minibatch, and keeps running ones for evaluation in the constants
    `aggregate_mean`, `aggregate_variance` and `aggregate_count`. These start at 0, so results are huge until the first
    minibatch has replaced them. They and the parameters `scale` and `bias` are at least float32.

    All arguments but `init_scale`, `blend_time_constant` and `name` follow `default_options`.

    Args:
        map_rank: With 1, all positions of a channel, the first axis, share their statistics and parameters, as suits a
            convolution. By default each element of a sample has its own.
        init_scale: What `scale` starts from. `bias` starts from 0.
        normalization_time_constant: The memory of the running statistics in samples, by default 5000. A minibatch of
            `n` has the weight `1 - exp(-n / constant)`, which PyTorch calls momentum. With a negative one all samples
            count alike.
        blend_time_constant: How many samples the running statistics weigh against the minibatch's when training
            normalizes. With 0 they are not used there, and with infinity only they are.
        epsilon: What is added to the variance. By default 1e-5.
        use_cntk_engine: Has no effect here. It is only stored with the model.
        disable_regularization: Has no effect, since learners do not read it. It is only stored with the model.
        name: A name by which to find the layer in a model.

    Examples:
        >>> model = C.layers.BatchNormalization(map_rank=1)(C.input_variable((16, 8, 8)))
        >>> model.shape, model.scale.shape
        ((16, 8, 8), (16,))
    """
    options = resolved(BatchNormalization, locals())
    if options["map_rank"] not in (None, 1):
        raise NotImplementedError(f"The map_rank of BatchNormalization must be None or 1, got {options['map_rank']}.")
    passed_on = ("normalization_time_constant", "blend_time_constant", "epsilon", "disable_regularization")
    settings = {key: options[key] for key in passed_on}
    settings.update(spatial=options["map_rank"] == 1, use_cudnn_engine=not options["use_cntk_engine"])
    dtype = np.promote_types(as_dtype(option(None, "dtype", default_override_or(np.float32))), np.float32).type
    scale = Parameter(INFERRED_SHAPE, init_scale, dtype, name="scale")
    bias = Parameter(INFERRED_SHAPE, 0, dtype, name="bias")
    mean = Constant(0, INFERRED_SHAPE, dtype, name="aggregate_mean")
    variance = Constant(0, INFERRED_SHAPE, dtype, name="aggregate_variance")
    count = Constant(0, (), dtype, name="aggregate_count")
    return BlockFunction("BatchNormalization", name)(
        lambda x: ops.batch_normalization(x, scale, bias, mean, variance, running_count=count, **settings)
    )


def _windows(filter_shape: Any, strides: Any, pad: Any) -> tuple[Any, Any, Any]:
    window = as_shape(filter_shape)
    return window, per_axis(strides, len(window), "strides"), per_axis(pad, len(window), "pad")


def _pooling(op_name: str, kind: int, filter_shape: Any, strides: Any, pad: Any, name: str) -> Function:
    window, strides, pad = _windows(filter_shape, strides, pad)
    return BlockFunction(op_name, name)(lambda x: ops.pooling(x, kind, window, strides, pad))


def MaxPooling(filter_shape: Any, strides: Any = 1, pad: Any = default_override_or(False), name: str = "") -> Function:
    """A layer that takes the maximum of each window, in each channel. Padding never wins.

    Args:
        filter_shape: The window on the last axes, such as `(2, 2)` for an image. One number pools the last axis alone.
        strides: The steps of the window: one number, or one for each of its axes. By default 1, not the window's size.
        pad: Whether windows may reach beyond the edges, so that a size `n` gives `ceil(n / stride)`: one flag, or one
            for each axis. By default not, and it gives `(n - window) // stride + 1`. Follows `default_options`.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.MaxPooling((2, 2), strides=2)(C.input_variable((16, 8, 8))).shape
        (16, 4, 4)
    """
    return _pooling("MaxPooling", MAX_POOLING, filter_shape, strides, option(MaxPooling, "pad", pad), name)


def AveragePooling(
    filter_shape: Any, strides: Any = 1, pad: Any = default_override_or(False), name: str = ""
) -> Function:
    """A layer that takes the mean of each window, in each channel. Padding is left out of the mean.

    Args:
        filter_shape: The window on the last axes, such as `(2, 2)` for an image. One number pools the last axis alone.
        strides: The steps of the window: one number, or one for each of its axes. By default 1, not the window's size.
        pad: Whether windows may reach beyond the edges, so that a size `n` gives `ceil(n / stride)`: one flag, or one
            for each axis. By default not, and it gives `(n - window) // stride + 1`. Follows `default_options`.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.AveragePooling((3,), pad=True)(C.input_variable((1, 3))).eval(np.float32([[[2, 4, 12]]])).round(2)
        array([[[3., 6., 8.]]], dtype=float32)
    """
    return _pooling("AveragePooling", AVG_POOLING, filter_shape, strides, option(AveragePooling, "pad", pad), name)


def GlobalMaxPooling(name: str = "") -> Function:
    """A layer that takes the maximum of each channel, the first axis. The other axes stay, with size 1.

    Args:
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.GlobalMaxPooling()(C.input_variable((16, 7, 7))).shape
        (16, 1, 1)
    """
    return _pooling("GlobalMaxPooling", MAX_POOLING, UNKNOWN_SHAPE, 1, False, name)


def GlobalAveragePooling(name: str = "") -> Function:
    """A layer that takes the mean of each channel, the first axis. The other axes stay, with size 1.

    Args:
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.GlobalAveragePooling()(C.input_variable((16, 7, 7))).shape
        (16, 1, 1)
    """
    return _pooling("GlobalAveragePooling", AVG_POOLING, UNKNOWN_SHAPE, 1, False, name)


def MaxUnpooling(filter_shape: Any, strides: Any = 1, pad: Any = False, name: str = "") -> Function:
    """A layer of `(x, y)` that puts each element of `x` where max pooling found its maximum in `y`, and 0 elsewhere.

    `x` has the shape of that pooling's result, and the output has the shape of `y`.

    Args:
        filter_shape: The window of the pooling.
        strides: The strides of the pooling.
        pad: The padding of the pooling. It does not follow `default_options`.
        name: A name by which to find the layer in a model.

    Examples:
        >>> y = C.input_variable((1, 4))
        >>> pooled = C.layers.MaxPooling((2,), strides=2)(y)
        >>> C.layers.MaxUnpooling((2,), strides=2)(pooled, y).eval(np.float32([[[1, 5, 4, 2]]]))
        array([[[0., 5., 4., 0.]]], dtype=float32)
    """
    window, strides, pad = _windows(filter_shape, strides, pad)
    return BlockFunction("MaxUnpooling", name)(lambda x, y: ops.unpooling(x, y, MAX_POOLING, window, strides, pad))

"""Dense, convolution, pooling and normalization layers. A call makes new parameters and returns a Function."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk import ops
from cntk._base.borrowed import borrowed
from cntk._base.dtypes import as_dtype
from cntk._base.options import default_override_or, is_default_override, option
from cntk._base.seeds import AUTO_SEED
from cntk._base.shapes import UNKNOWN_SHAPE, as_shape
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
    """A fully connected layer, `activation(x @ W + b)`, with an output of this shape.

    It reads all axes of its input, or the last `input_rank` of them, or all but the first `map_rank`.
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
    """A layer that looks up a row of `E` for each one-hot input. `E` is learnt, or fixed to `weights`."""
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
    """A layer that, in training, zeroes elements at random and scales up the rest. Give one of the two rates."""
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
    """A function such as `relu` as a layer."""
    activate = option(Activation, "activation", activation) or identity
    return BlockFunction("Activation", name)(lambda x: activate(x))


def Label(name: str) -> Function:
    """A layer that only names its input, so that it can be found later."""
    return Function(lambda x: ops.alias(x, name))


def LayerNormalization(
    initial_scale: Any = 1, initial_bias: Any = 0, epsilon: Any = default_override_or(0.00001), name: str = ""
) -> Function:
    """A layer that computes `(x - mean) / (deviation + epsilon) * scale + bias` over each sample's own elements."""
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
    """`batch_normalization` with its own `scale`, `bias` and running statistics, which are at least float32.

    With `map_rank=1` there is one of each for a channel, as suits a convolution; by default, one for each element.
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
    """The maximum of each window on the last axes. With `pad`, windows may reach beyond the edge."""
    return _pooling("MaxPooling", MAX_POOLING, filter_shape, strides, option(MaxPooling, "pad", pad), name)


def AveragePooling(
    filter_shape: Any, strides: Any = 1, pad: Any = default_override_or(False), name: str = ""
) -> Function:
    """The mean of each window on the last axes. Padding is left out of the mean."""
    return _pooling("AveragePooling", AVG_POOLING, filter_shape, strides, option(AveragePooling, "pad", pad), name)


def GlobalMaxPooling(name: str = "") -> Function:
    """The maximum of each channel. The other axes remain, with size 1."""
    return _pooling("GlobalMaxPooling", MAX_POOLING, UNKNOWN_SHAPE, 1, False, name)


def GlobalAveragePooling(name: str = "") -> Function:
    """The mean of each channel. The other axes remain, with size 1."""
    return _pooling("GlobalAveragePooling", AVG_POOLING, UNKNOWN_SHAPE, 1, False, name)


def MaxUnpooling(filter_shape: Any, strides: Any = 1, pad: Any = False, name: str = "") -> Function:
    """A layer of `(x, y)` that puts each element of `x` where max pooling found its maximum in `y`."""
    window, strides, pad = _windows(filter_shape, strides, pad)
    return BlockFunction("MaxUnpooling", name)(lambda x, y: ops.unpooling(x, y, MAX_POOLING, window, strides, pad))

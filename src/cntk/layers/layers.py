"""Layers that work on one sample at a time. Each call makes new parameters and returns a Function to apply."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk import ops
from cntk._base.borrowed import borrowed
from cntk._base.options import default_override_or, is_default_override, option
from cntk._base.seeds import AUTO_SEED
from cntk._base.shapes import as_shape
from cntk._function.function import BlockFunction, Function
from cntk._graph.variables import Constant, Parameter
from cntk.initializer import glorot_uniform
from cntk.layers import _spatial
from cntk.layers._cells import identity
from cntk.layers._common import INFERRED_SHAPE, ranked
from cntk.layers._spatial import *  # noqa: F403

__all__ = ["Activation", "Dense", "Dropout", "Embedding", "Label", "LayerNormalization"]
__all__ += _spatial.__all__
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


def Label(name: str) -> Function:
    """A layer that only names its input, so that it can be found later."""
    return Function(lambda x: ops.alias(x, name))

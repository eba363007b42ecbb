"""Normalizations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cntk import ops
from cntk._graph.variables import Constant, Variable
from cntk._onnx.files import check_count
from cntk._onnx.graphs import axis_of
from cntk._onnx_import.dynamic_axes import per_sample
from cntk._onnx_import.math_ops import in_single, normalized, reduce, single, weighted_sums
from cntk._onnx_import.rules.table import OnnxNode, rule
from cntk._onnx_import.shape_ops import reshape
from cntk._onnx_import.sizes import divided
from cntk._onnx_import.tensors import Tensor, cast, each, where

_MINIBATCH = 48
"""ONNX's momentum is per minibatch and CNTK's time constant is in samples. CNTK 2.7 assumes this size between them."""


def _by_channel(factor: Tensor, rank: int) -> Tensor:
    return reshape(factor, [*factor.dims, *[1] * (rank - 2)])


@rule("BatchNormalization")
def _batch_normalization(node: OnnxNode, x: Tensor, scale: Tensor, bias: Tensor, *moments: Tensor) -> Any:
    epsilon, momentum = node.attrs.get("epsilon", 1e-5), node.attrs.get("momentum", 0.9)
    if node.attrs.get("training_mode"):
        axes = [0, *range(2, x.rank)]
        result, mean, _ = normalized(x, axes, epsilon)
        centred = single(x) - mean
        kept = [
            old * momentum + cast(reshape(new, old.dims), old.dtype) * (1 - momentum)
            for old, new in zip(moments, (mean, reduce("Mean", centred * centred, axes)), strict=True)
        ]
        scale, bias = cast(scale, x.dtype), cast(bias, x.dtype)
        return [result * _by_channel(scale, x.rank).learned() + _by_channel(bias, x.rank).learned(), *kept]
    time = math.inf if momentum >= 1 else -_MINIBATCH / math.log(momentum) if momentum > 0 else 0
    dtype = np.float64 if x.dtype == np.float64 else np.float32
    # Training writes to the statistics, so each node gets its own.
    statistics = [each.knowing(each.array) if each.value is not None else each for each in moments]
    gain, shift, centre, variance = [each.typed(dtype) for each in (scale.learned(), bias.learned(), *statistics)]
    spatial = x.rank > 2

    def op(sample: Variable) -> Any:
        # With a count of zero, the first minibatch of training would replace the statistics.
        count = Constant(1, (), dtype, name="aggregate_count")
        return ops.batch_normalization(
            sample, gain, shift, centre, variance, spatial, time, 0, epsilon, running_count=count
        )

    wide = reshape(x, [x.dims[0], 1]) if x.rank == 1 else x
    return reshape(per_sample(wide, op, wide.dims[1:]), x.dims)


@rule("InstanceNormalization")
def _instance_normalization(node: OnnxNode, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    result = normalized(x, list(range(2, x.rank)), node.attrs.get("epsilon", 1e-5))[0]
    gain, shift = (_by_channel(each, x.rank) for each in (scale, bias))
    return result * (gain.learned() if gain.is_stored else gain) + (shift.learned() if shift.is_stored else shift)


@rule("GroupNormalization")
def _group_normalization(node: OnnxNode, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups = node.attrs["num_groups"]
    grouped = reshape(x, [x.dims[0], groups, divided(x.dims[1], groups), *x.dims[2:]])
    result = normalized(grouped, list(range(2, x.rank + 1)), node.attrs.get("epsilon", 1e-5))[0]
    result = result if node.opset < 21 and scale.dims == (groups,) else reshape(result, x.dims)
    return reshape(
        result * _by_channel(scale, result.rank).learned() + _by_channel(bias, result.rank).learned(), x.dims
    )


@rule("LayerNormalization")
def _layer_normalization(node: OnnxNode, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    result, mean, gain = normalized(x, list(range(node.axis(-1), x.rank)), node.attrs.get("epsilon", 1e-5))
    result = result * scale.learned()
    return [result if bias is None else result + bias.learned(), mean, gain]


@rule("RMSNormalization")
def _rms_normalization(node: OnnxNode, x: Tensor, scale: Tensor) -> Tensor:
    wide = single(x)
    square = reduce("Mean", wide * wide, range(node.axis(-1), x.rank)) + node.attrs.get("epsilon", 1e-5)
    return cast(wide / each("Sqrt", square), scale.dtype) * scale.learned()


@rule("MeanVarianceNormalization")
def _mean_variance_normalization(node: OnnxNode, x: Tensor) -> Tensor:
    axes = [axis_of(axis, x.rank) for axis in node.attrs.get("axes", [0, *range(2, x.rank)])]

    def standardized(y: Tensor, over: list[int]) -> Tensor:
        centred = y - reduce("Mean", y, over)
        return centred / (each("Sqrt", reduce("Mean", centred * centred, over)) + node.attrs.get("epsilon", 1e-9))

    if x.rank < 2 or (0 in axes and x.dims[0] != 1):
        return in_single(lambda y: standardized(y, axes), x)
    within = [axis - 1 for axis in axes if axis]

    def op(sample: Variable) -> Variable:
        return in_single(lambda y: standardized(y, within), x.holding(sample, x.dims[1:])).variable

    return per_sample(x, op, x.dims[1:])


@rule("LpNormalization")
def _lp_normalization(node: OnnxNode, x: Tensor) -> Tensor:
    axes, wide = [node.axis(-1)], single(x)
    is_sum = node.choice("p", 2, 1) == 1
    norm = reduce("Sum", abs(wide), axes) if is_sum else each("Sqrt", reduce("Sum", wide * wide, axes))
    return cast(where(each("Equal", norm, 0), 0, wide / norm), x.dtype)


@rule("LRN")
def _local_response_normalization(node: OnnxNode, x: Tensor) -> Tensor:
    size, channels = node.attrs["size"], x.dims[1]
    alpha, beta, bias = (node.attrs.get(*pair) for pair in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)))
    if not isinstance(channels, int):
        raise ValueError(f"the number of channels must be fixed, got shape {list(x.dims)}")
    if x.dtype.itemsize == 2:
        return in_single(lambda y: _local_response_normalization(node, y), x)
    # CNTK's own op takes a logarithm, which has a floor.
    is_usual = bias > 1e-30 and alpha >= 0 and beta > 0
    if is_usual and size % 2 and x.rank == 4 and size <= channels:
        return per_sample(x, lambda y: ops.local_response_normalization(y, size // 2, bias, alpha, beta), x.dims[1:])
    check_count([channels, channels])
    distance = np.subtract.outer(np.arange(channels), np.arange(channels))
    band = (distance >= -((size - 1) // 2)) & (distance <= size // 2)

    def op(sample: Variable) -> Variable:
        y = x.holding(sample, x.dims[1:])
        return (y * each("recntk.Pow", weighted_sums(y * y, 0, band) * (alpha / size) + bias, -beta)).variable

    return per_sample(x, op, x.dims[1:])

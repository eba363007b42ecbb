"""The rules for v1 nodes that work on images."""

from __future__ import annotations

import math

import numpy as np

from cntk._base.shapes import Shape
from cntk._formats.v1.fields import Fields
from cntk._formats.v1.network import CHANNELS_FIRST
from cntk._formats.v1.rules import Conversion, rule
from cntk._graph.geometry import for_every_axis
from cntk._graph.variables import Stored, Variable


def _check_layout(c: Conversion) -> None:
    if c.fields.get("layout", CHANNELS_FIRST) != CHANNELS_FIRST:
        raise ValueError('images with their channels last (imageLayout="legacy" or "HWC") exist only in BrainScript')


def _sliding(fields: Fields, window_rank: int, other_strides: Shape) -> Fields:
    rank = len(other_strides)
    return {
        "strides": for_every_axis(fields["strides"], window_rank, other_strides),
        "autoPadding": for_every_axis(fields["auto_pad"][::-1], window_rank, [False] * rank)[::-1],
        "lowerPad": for_every_axis(fields.get("lower", (0,)), window_rank, [0] * rank),
        "upperPad": for_every_axis(fields.get("upper", (0,)), window_rank, [0] * rank),
    }


def _planar(fields: Fields) -> Fields:
    """The fields of the early nodes, which had a width and a height and no other axes, in the later form."""
    window, strides = (fields["height"], fields["width"]), (fields["down"], fields["across"])
    return {**fields, "window": window, "strides": strides, "auto_pad": [fields.get("pad", False)], "planar": True}


@rule("Convolution")
def _convolution(c: Conversion) -> Variable:
    _check_layout(c)
    (weight, x), fields = c.operands, _planar(c.fields) if c.version < 5 else c.fields
    if fields["planar"]:
        fields = {**fields, "window": fields["window"][-2:], "strides": fields["strides"][-2:]}
    rank = len(fields["window"])
    window = for_every_axis(fields["window"], rank, x.shape)
    if len(weight.shape) == 2 and weight.shape != window:
        # Early kernels are stored as a matrix, with the elements in the order of the tensor.
        weight = c.reshaped(weight, (math.prod(weight.shape) // math.prod(window), *window))
    return c.result(
        "Convolution",
        [weight, x],
        **_sliding(fields, rank, x.shape),
        sharing=for_every_axis(fields.get("sharing", [True])[::-1], rank, [True] * len(x.shape))[::-1],
        dilation=fields.get("dilation", (1,)),
        transpose=fields.get("transpose", False),
        outputShape=fields.get("output", (0,)),
        maxTempMemSizeInSamples=fields["memory"],
    )


def _pooled(c: Conversion, fields: Fields, window_key: str) -> Fields:
    _check_layout(c)
    ones, rank = (1,) * len(c.operands[0].shape), len(fields["window"])
    return {window_key: for_every_axis(fields["window"], rank, ones), **_sliding(fields, rank, ones)}


@rule("Pooling")
def _pooling(c: Conversion) -> Variable:
    return c.result(
        "Pooling",
        **_pooled(c, c.fields, "poolingWindowShape"),
        poolingType=c.fields["pool"] - 1,
        ceilOutDim=c.fields.get("ceil", False),
        includePad=c.fields.get("include_pad", False),
    )


@rule("MaxPooling", "AveragePooling")
def _planar_pooling(c: Conversion) -> Variable:
    attrs = _pooled(c, _planar(c.fields), "poolingWindowShape")
    return c.result("Pooling", **attrs, poolingType=int(c.record.op == "AveragePooling"))


@rule("MaxUnpooling")
def _unpooling(c: Conversion) -> Variable:
    return c.result("Unpooling", **_pooled(c, c.fields, "unpoolingWindowShape"), poolingType=0)


@rule("ROIPooling")
def _roi_pooling(c: Conversion) -> Variable:
    kind, scale = c.fields.get("pool", 1), c.fields.get("scale", 1 / 16)
    return c.result("ROIPooling", poolingType=kind - 1, roiOutputShape=c.fields["output"], spatialScale=scale)


@rule("Crop")
def _crop(c: Conversion) -> Variable:
    """The file has the offsets, whether the user gave them or CNTK worked them out."""
    return c.result("Crop", c.operands[:2], offset=[int(c.fields["x"]), int(c.fields["y"])])


@rule("BatchNormalization")
def _batch_normalization(c: Conversion) -> Variable:
    fields, operands = c.fields, list(c.operands)
    epsilon = fields.get("epsilon", 0.0)
    if fields["spatial"]:
        _check_layout(c)
    if c.version < 13 and operands[4] not in c.touched:
        _to_variance(operands[4], epsilon)
    if len(operands) == 5:
        count = fields.get("count", 0) if c.version >= 19 else 0
        operands.append(c.constant([count], f"{c.identity[0]}.run_sample_count"))
    return c.result(
        "BatchNormalization",
        operands,
        spatial=fields["spatial"],
        normalizationTimeConstant=fields.get("time_constant", 0.0),
        blendTimeConstant=fields.get("blend", 0.0),
        epsilon=epsilon,
    )


def _to_variance(statistic: Variable, epsilon: float) -> None:
    """Before cuDNN 5 the inverse standard deviation was kept. CNTK's conversion adds epsilon, and so does this."""
    if not isinstance(statistic, Stored):
        raise ValueError("its running deviation is not a parameter")
    with np.errstate(all="ignore"):
        statistic.value = 1 / np.maximum(np.square(statistic.value), 1e-30) + np.float32(epsilon)

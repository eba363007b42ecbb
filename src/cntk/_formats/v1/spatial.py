"""The rules for v1 nodes that work on images."""

from __future__ import annotations

import math

from cntk._base.axes import Axis
from cntk._base.shapes import INFERRED, Shape
from cntk._formats.v1.fields import Fields
from cntk._formats.v1.network import CHANNELS_FIRST
from cntk._formats.v1.rules import Conversion, rule
from cntk._formats.v1.versions import WINDOW, planar
from cntk._graph.geometry import for_every_axis
from cntk._graph.variables import Variable


def _check_layout(c: Conversion) -> None:
    if c.fields["layout"] != CHANNELS_FIRST:
        raise ValueError('it cannot have images with their channels last (imageLayout="legacy" or "HWC")')


def _sliding(fields: Fields, window_rank: int, other_strides: Shape) -> Fields:
    rank = len(other_strides)
    return {
        "strides": for_every_axis(fields["strides"], window_rank, other_strides),
        "autoPadding": for_every_axis(fields["auto_pad"][::-1], window_rank, [False] * rank)[::-1],
        "lowerPad": for_every_axis(fields["lower"], window_rank, [0] * rank),
        "upperPad": for_every_axis(fields["upper"], window_rank, [0] * rank),
    }


def _of_plane(fields: Fields) -> Fields:
    """The fields of a planar node without its channels, which the window covers as the operand has them."""
    return {**fields, "window": fields["window"][-2:], "strides": fields["strides"][-2:]}


def _transposed(c: Conversion, x: Variable, *order: int) -> Variable:
    return c.step("TransposeAxes", [x], {"axisVec": [Axis(len(order) - 1 - place) for place in order[::-1]]})


def _channels_last(c: Conversion) -> Variable:
    """The convolution of the first releases.

    Its image is called (height, width, channels), but lies in memory with the width first. Its kernel has the filters
    last, and padding puts half a window before the image.
    """
    weight, x = c.operands
    if len(x.shape) != 3:
        raise ValueError("an image must have three axes")
    (height, width, channels), window, strides = x.shape, c.fields["window"][:-3:-1], c.fields["strides"][:-3:-1]
    image = _transposed(c, c.reshaped(x, (width, height, channels)), 2, 0, 1)
    matrix = c.step("Reshape", [weight], {"newShape": (channels * math.prod(window), INFERRED)})
    kernel = c.step("Reshape", [_transposed(c, matrix, 1, 0)], {"newShape": (INFERRED, channels, *window)})
    padded = window if c.fields["auto_pad"][0] else (1, 1)
    pads = {"lowerPad": (0, *(size // 2 for size in padded)), "upperPad": (0, *((size - 1) // 2 for size in padded))}
    y = c.step("Convolution", [kernel, image], {"strides": (channels, *strides), "autoPadding": [False], **pads})
    return c.result("Reshape", [_transposed(c, y, 1, 2, 0)], newShape=y.shape[::-1])


@rule("Convolution")
def _convolution(c: Conversion) -> Variable:
    if c.fields["planar"] and c.fields["layout"] != CHANNELS_FIRST:
        return _channels_last(c)
    _check_layout(c)
    (weight, x), fields = c.operands, _of_plane(c.fields) if c.fields["planar"] else c.fields
    rank = len(fields["window"])
    window = for_every_axis(fields["window"], rank, x.shape)
    if len(weight.shape) == 2 and weight.shape != window:
        # Early kernels are stored as a matrix, with the elements in the order of the tensor.
        weight = c.reshaped(weight, (math.prod(weight.shape) // math.prod(window), *window))
    return c.result(
        "Convolution",
        [weight, x],
        **_sliding(fields, rank, x.shape),
        sharing=for_every_axis(fields["sharing"][::-1], rank, [True] * len(x.shape))[::-1],
        dilation=fields["dilation"],
        transpose=fields["transpose"],
        outputShape=fields["output"],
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
        ceilOutDim=c.fields["ceil"],
        includePad=c.fields["include_pad"],
    )


@rule("MaxPooling", "AveragePooling")
def _planar_pooling(c: Conversion) -> Variable:
    attrs = _pooled(c, _of_plane(WINDOW | planar(c.fields)), "poolingWindowShape")
    return c.result("Pooling", **attrs, poolingType=int(c.record.op == "AveragePooling"))


@rule("MaxUnpooling")
def _unpooling(c: Conversion) -> Variable:
    return c.result("Unpooling", **_pooled(c, c.fields, "unpoolingWindowShape"), poolingType=0)


@rule("ROIPooling")
def _roi_pooling(c: Conversion) -> Variable:
    kind, scale = c.fields["pool"], c.fields["scale"]
    return c.result("ROIPooling", poolingType=kind - 1, roiOutputShape=c.fields["output"], spatialScale=scale)


@rule("Crop")
def _crop(c: Conversion) -> Variable:
    """The file has the offsets, whether the user gave them or CNTK worked them out. A script may lack them."""
    if "x" not in c.fields:
        return c.result("Crop")
    return c.result("Crop", c.operands[:2], offset=[int(c.fields["x"]), int(c.fields["y"])])


@rule("BatchNormalization")
def _batch_normalization(c: Conversion) -> Variable:
    if c.fields["spatial"]:
        _check_layout(c)
    return c.result(
        "BatchNormalization",
        spatial=c.fields["spatial"],
        normalizationTimeConstant=c.fields["time_constant"],
        blendTimeConstant=c.fields["blend"],
        epsilon=c.fields["epsilon"],
    )

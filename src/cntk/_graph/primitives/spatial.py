"""Primitives for images: convolution, pooling, cropping and batch normalization."""

from __future__ import annotations

import math
from typing import Any

from cntk._base.axes import UNKNOWN_AXES, Axes
from cntk._base.dictionary import NDShape, SizeT, vector
from cntk._base.shapes import FREE, INFERRED, UNKNOWN_SHAPE, Shape, is_concrete
from cntk._graph.geometry import AVG_POOLING, MAX_POOLING, Filters, WindowAxis, convolved_shape, filters, pooling_slides
from cntk._graph.primitive import InferenceContext, axes_of, primitive

_SLIDING = {"strides": NDShape, "autoPadding": vector(bool), "lowerPad": NDShape, "upperPad": NDShape}
_UNPADDED = {"lowerPad": (0,), "upperPad": (0,)}
_CONVOLUTION: dict[str, Any] = {
    "attributes": {
        **_SLIDING,
        **dict.fromkeys(("dilation", "outputShape", "kernelShape"), NDShape),
        **dict.fromkeys(("transpose", "sequential"), bool),
        **dict.fromkeys(("groups", "maxTempMemSizeInSamples"), SizeT),
        "sharing": vector(bool),
    },
    "defaults": {
        **_UNPADDED,
        "dilation": (1,),
        "outputShape": (0,),
        "transpose": False,
        "groups": 1,
        "maxTempMemSizeInSamples": 0,
        "sharing": [True],
    },
}


def _settle_filters(context: InferenceContext, operand: Shape) -> Filters:
    """Give the kernel its channels, and spell out the attributes, whose short form depends on whether it had them."""
    found, attrs = filters(context.attrs, context.shapes[0], operand), context.attrs
    context.refine(0, found.weight)
    _, strides, dilation, padded, lower, upper, _ = zip(*found.slides, strict=True)
    attrs.update(
        strides=NDShape(strides),
        dilation=NDShape(dilation),
        autoPadding=list(padded[::-1]),
        lowerPad=NDShape(lower),
        upperPad=NDShape(upper),
        sharing=attrs["sharing"] + attrs["sharing"][-1:] * (len(operand) - len(attrs["sharing"])),
        kernelShape=NDShape(found.weight[-len(operand) :]),
    )
    return found


@primitive("Convolution", 33, 2, **_CONVOLUTION)
def _convolution(context: InferenceContext) -> Shape:
    weight, operand = context.shapes
    if context.specs[0].axes not in ((), UNKNOWN_AXES):
        raise ValueError("the kernel cannot have dynamic axes")
    if FREE in weight:
        return (FREE,) * len(operand)
    if INFERRED in weight and operand[:1] == (INFERRED,):
        # The result's shape is the same for any number of channels, so one stands in until data settles it.
        operand = (context.attrs["groups"], *operand[1:])
        return convolved_shape(context.attrs, filters(context.attrs, weight, operand), operand)
    return convolved_shape(context.attrs, _settle_filters(context, operand), operand)


def with_time(frame: Shape, length: int = FREE) -> Shape:
    """The shape in which a convolution sees a sequence of frames: time comes after the channels."""
    return (*frame[:1], length, *frame[1:])


def _batch_of_sequences(context: InferenceContext) -> Axes:
    axes = context.specs[1].axes
    if axes != UNKNOWN_AXES and len(axes) != 2:
        raise RuntimeError("a sequential convolution needs a sequence")
    return axes[:1]


@primitive("ConvolutionSequenceShape", 97, 2, axes=_batch_of_sequences, stepwise=False, **_CONVOLUTION)
def _sequence_shape(context: InferenceContext) -> Shape:
    if context.shapes[1][:1] != (INFERRED,):
        _settle_filters(context, with_time(context.shapes[1]))
    return (1,)


@primitive(
    "Pooling",
    17,
    1,
    attributes={
        **_SLIDING,
        "poolingType": SizeT,
        "poolingWindowShape": NDShape,
        "ceilOutDim": bool,
        "includePad": bool,
    },
    defaults={**_UNPADDED, "ceilOutDim": False, "includePad": False},
)
def _pooling(context: InferenceContext) -> Shape:
    (operand,) = context.shapes
    if context.attrs["poolingType"] not in (MAX_POOLING, AVG_POOLING):
        raise ValueError(f"the pooling type must be MAX_POOLING or AVG_POOLING, got {context.attrs['poolingType']}")
    shape = tuple(map(WindowAxis.positions, pooling_slides(context.attrs, operand), operand))
    if context.attrs["poolingWindowShape"] != UNKNOWN_SHAPE:
        return shape
    if is_concrete(operand[1:]):
        context.attrs["poolingWindowShape"] = NDShape(operand[1:])
    return shape[:1] + (1,) * len(shape[1:])


@primitive(
    "Unpooling",
    58,
    2,
    attributes={**_SLIDING, "poolingType": SizeT, "unpoolingWindowShape": NDShape},
    defaults=_UNPADDED,
)
def _unpooling(context: InferenceContext) -> Shape:
    pooled, original = context.shapes
    if context.attrs["poolingType"] != MAX_POOLING:
        raise RuntimeError("only max pooling can be reversed")
    expected = tuple(map(WindowAxis.positions, pooling_slides(context.attrs, original), original))
    if len(pooled) != len(expected) or any(0 < a != b > 0 for a, b in zip(pooled, expected, strict=True)):
        raise RuntimeError(f"pooling shape {original} gives {expected}, not the operand's {pooled}")
    return original


@primitive(
    "ROIPooling",
    47,
    2,
    attributes={"poolingType": SizeT, "roiOutputShape": NDShape, "spatialScale": float},
    defaults={"poolingType": MAX_POOLING, "spatialScale": 1 / 16},
)
def _roi_pooling(context: InferenceContext) -> Shape:
    (image, regions), cells = context.shapes, context.attrs["roiOutputShape"]
    if context.attrs["poolingType"] != MAX_POOLING:
        raise ValueError("regions can only be pooled with MAX_POOLING")
    if len(cells) != 2 or min(cells) < 1:
        raise ValueError(f"the output shape must be a positive height and width, got {tuple(cells)}")
    if len(image) != 3 or len(regions) not in (1, 2) or regions[-1] not in (4, INFERRED):
        raise ValueError(f"expected shapes (channels, height, width) and (regions, 4), got {image} and {regions}")
    return (math.prod(regions[:-1]), image[0], *cells)


@primitive("Crop", 84, range(2, 5), attributes={"offset": vector(SizeT)}, axes=axes_of(0))
def _crop(context: InferenceContext) -> Shape:
    image, referent = context.shapes[:2]
    if not 2 <= len(image) == len(referent):
        raise RuntimeError(f"the shapes {image} and {referent} must have the same number of axes, at least 2")
    return image[:-2] + referent[-2:]


@primitive(
    "BatchNormalization",
    40,
    range(5, 7),
    attributes={
        **dict.fromkeys(("spatial", "useCuDNNEngine", "disableRegularization"), bool),
        **dict.fromkeys(("normalizationTimeConstant", "blendTimeConstant", "epsilon"), float),
    },
    defaults={"useCuDNNEngine": False, "disableRegularization": False},
    dtype=lambda context: context.specs[0].dtype,
    mixed_dtypes=True,
    stepwise=False,
)
def _batch_normalization(context: InferenceContext) -> Shape:
    """The operands are data, scale, bias, running mean, running variance and, but in old files, the running count."""
    operand = context.shapes[0]
    if any(spec.axes not in ((), UNKNOWN_AXES) for spec in context.specs[1:]):
        raise ValueError("only the data can have dynamic axes")
    if context.attrs["blendTimeConstant"] < 0:
        raise ValueError(f"the blend time constant cannot be negative, got {context.attrs['blendTimeConstant']}")
    if any(math.prod(shape) != 1 for shape in context.shapes[5:]):
        raise ValueError(f"the running count must be a scalar, got shape {context.shapes[5]}")
    units = operand[:1] if context.attrs["spatial"] else operand
    for index in range(1, 5):
        if context.shapes[index] in ((INFERRED,), (1, INFERRED)) and is_concrete(units):
            context.refine(index, (*context.shapes[index][:-1], math.prod(units)))
    known = [shape for shape in context.shapes[1:5] if is_concrete(shape)]
    if len(set(map(math.prod, known))) > 1:
        raise ValueError(f"scale, bias, mean and variance must have one shape, got {context.shapes[1:5]}")
    if known and is_concrete(operand) and math.prod(operand) % math.prod(known[0]):
        raise ValueError(f"a scale of shape {known[0]} does not suit an operand of shape {operand}")
    return operand

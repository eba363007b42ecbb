"""The types of node that work on images. Importing this adds them to `OPERATIONS`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cntk._formats.v1.fields import Fields
from cntk._formats.v1.network import CHANNELS_FIRST
from cntk._formats.v1.versions import WINDOW
from recntk.brainscript.networks import parameters, signatures
from recntk.brainscript.networks.nodes import SIDES_SWAPPED, Node
from recntk.brainscript.networks.operations import OPERATIONS, TransposeDimensions, chosen, layout, operation
from recntk.brainscript.networks.signatures import Flags, Nodes, Shape, Signature

_POOLS = {"max": 1, "average": 2}


def _window(window: Shape, strides: Shape, padded: Flags, lower: Shape, upper: Shape, imageLayout: str) -> Fields:
    sliding = {"window": window, "strides": strides, "auto_pad": padded, "lower": lower, "upper": upper}
    return WINDOW | sliding | {"layout": layout(imageLayout)}


@operation
def Convolution(
    weightNode: Node,
    inputValueNode: Node,
    kernelDims: Shape,
    *,
    mapDims: Shape = (0,),
    stride: Shape = (1,),
    sharing: Flags = [True],
    autoPadding: Flags = [True],
    lowerPad: Shape = (0,),
    upperPad: Shape = (0,),
    dilation: Shape = (1,),
    transpose: bool = False,
    outputShape: Shape = (0,),
    imageLayout: str = "CHW",
    maxTempMemSizeInSamples: int = 0,
) -> Node:
    """A convolution, or with `transpose` its reverse."""
    fields = _window(kernelDims, stride, autoPadding, lowerPad, upperPad, imageLayout)
    fields |= {"maps": mapDims, "sharing": sharing, "dilation": dilation, "memory": max(maxTempMemSizeInSamples, 0)}
    return Node("Convolution", [weightNode, inputValueNode], fields | {"transpose": transpose, "output": outputShape})


@operation
def Pooling(
    input: Node,
    poolKind: str,
    kernelDims: Shape,
    *,
    stride: Shape = (1,),
    autoPadding: Flags = [True],
    lowerPad: Shape = (0,),
    upperPad: Shape = (0,),
    ceilOutDim: bool = False,
    includePad: bool = False,
    imageLayout: str = "CHW",
) -> Node:
    """The largest or the average value in each window."""
    fields = _window(kernelDims, stride, autoPadding, lowerPad, upperPad, imageLayout)
    kind = chosen("poolKind", poolKind, _POOLS)
    return Node("Pooling", [input], fields | {"pool": kind, "ceil": ceilOutDim, "include_pad": includePad})


@operation
def MaxUnpooling(
    unpoolInput: Node,
    poolInput: Node,
    kernelDims: Shape,
    *,
    stride: Shape = (1,),
    autoPadding: Flags = [True],
    lowerPad: Shape = (0,),
    upperPad: Shape = (0,),
    imageLayout: str = "CHW",
) -> Node:
    """Puts each value where the largest of its window was."""
    fields = _window(kernelDims, stride, autoPadding, lowerPad, upperPad, imageLayout)
    return Node("MaxUnpooling", [unpoolInput, poolInput], fields | {"pool": _POOLS["max"]})


def _planar_pooling(op: str) -> Callable[..., Node]:
    def pooling(
        input: Node,
        windowWidth: int,
        windowHeight: int,
        horizontalSubsample: int,
        verticalSubsample: int,
        *,
        imageLayout: str = "CHW",
    ) -> Node:
        fields = {
            "width": windowWidth,
            "height": windowHeight,
            "across": horizontalSubsample,
            "down": verticalSubsample,
        }
        if layout(imageLayout) == CHANNELS_FIRST:
            return Node(op, [input], fields | {"layout": CHANNELS_FIRST})
        # CNTK 2.7's own node pools the wrong cells of such an image. These nodes mean the same to it as to us.
        planes = TransposeDimensions(Node(SIDES_SWAPPED, [input]), 1, 3)
        return Node(SIDES_SWAPPED, [TransposeDimensions(Node(op, [planes], fields | {"layout": CHANNELS_FIRST}), 1, 3)])

    return pooling


OPERATIONS.update({op: Signature(_planar_pooling(op)) for op in ("MaxPooling", "AveragePooling")})


@operation
def ROIPooling(input: Node, ROIs: Node, shape: Shape, *, spatialScale: float = 0.0625) -> Node:
    """Max pooling of each region to one shape."""
    return Node("ROIPooling", [input, ROIs], {"output": shape, "pool": _POOLS["max"], "scale": spatialScale})


@operation
def Crop(inputs: Nodes, *, xOffset: int = -1, yOffset: int = -1) -> Node:
    """The part of an image that has the size of another. Without offsets, it is the part that lies over the other."""
    return Node("Crop", inputs, {"x": xOffset, "y": yOffset} if min(xOffset, yOffset) >= 0 else {})


@operation
def BatchNormalization(
    input: Node,
    scale: Node,
    bias: Node,
    runMean: Node,
    runVariance: Node,
    *,
    runCount: Any = [],
    spatial: bool = False,
    normalizationTimeConstant: float = 0.0,
    blendTimeConstant: float = 0.0,
    epsilon: float = 0.00001,
    useCntkEngine: bool = True,
    disableRegularization: bool = False,
    imageLayout: str = "CHW",
) -> Node:
    """Batch normalization. Files do not keep `disableRegularization`."""
    count = parameters.constant(0) if runCount == [] else signatures.node(runCount)
    fields = {"spatial": spatial, "time_constant": normalizationTimeConstant, "blend": blendTimeConstant, "count": 0}
    fields |= {"epsilon": epsilon, "own_engine": useCntkEngine, "layout": layout(imageLayout)}
    inputs = [input, scale, bias, runMean, runVariance, count]
    return Node("BatchNormalization", inputs, fields | {"unregularized": disableRegularization})

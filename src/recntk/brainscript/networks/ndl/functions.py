"""NDL's functions: BrainScript's operations, but for those that NDL calls otherwise or that have other defaults."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cntk._formats.v1.versions import WINDOW, planar
from recntk.brainscript.networks import images, operations, parameters
from recntk.brainscript.networks.nodes import Node
from recntk.brainscript.networks.operations import OPERATIONS, chosen
from recntk.brainscript.networks.signatures import Late, Signature, integer


def _input(*dims: int, dynamicAxis: Any = "", sparse: bool = False) -> Node:
    return operations.Input(dims[::-1] or (0,), dynamicAxis=dynamicAxis, sparse=sparse)


def _image(
    width: int,
    height: int,
    channels: int,
    *count: int,
    imageLayout: str = "HWC",
    dynamicAxis: Any = "",
    sparse: bool = False,
) -> Node:
    return operations.ImageInput(
        width, height, channels, imageLayout=imageLayout, dynamicAxis=dynamicAxis, sparse=sparse
    )


def _parameter(
    *dims: int,
    init: str = "uniform",
    initValueScale: float = 1.0,
    value: float = 0.0,
    initFromFilePath: str = "",
    randomSeed: int = -1,
    learningRateMultiplier: float = 1.0,
    needGradient: bool = True,
    needsGradient: bool = True,
    computeGradient: bool = True,
    imageLayout: str = "",
) -> Node:
    shape = dims[::-1] or (0,)
    if imageLayout:
        width, height, channels = dims[-3:]
        shape = operations.image_shape(width, height, channels, imageLayout) + shape[3:]
    if randomSeed < 0 and init.lower() in map(str.lower, parameters.RANDOM):
        randomSeed = parameters.next_seed("NDL")
    rate = learningRateMultiplier * (needGradient and needsGradient and computeGradient)
    start = {"init": init, "initValueScale": initValueScale, "value": value, "initFromFilePath": initFromFilePath}
    return operations.ParameterTensor(shape, learningRateMultiplier=rate, randomSeed=randomSeed, **start)


def _constant(value: float, *, rows: int = 1, cols: int = 1) -> Node:
    return parameters.constant(value, (cols, rows))


def _delay(
    rows: int,
    *rest: Late,
    timeStep: int = 1,
    delayTime: int = 1,
    defaultHiddenActivity: float = 0.1,
    future: bool = False,
) -> Node:
    """Early scripts have a count of columns before the input."""
    if len(rest) not in (1, 2):
        raise ValueError("it takes the number of rows and the input")
    make, steps = operations.FutureValue if future else operations.PastValue, delayTime if timeStep == 1 else timeStep
    return make((rows,), rest[-1], timeStep=steps, defaultHiddenActivation=defaultHiddenActivity)


def _convolution(
    weight: Node,
    x: Node,
    *sizes: Any,
    zeroPadding: bool = False,
    imageLayout: str = "",
    mapCount: Any = 0,
    stride: Any = 1,
    sharing: Any = True,
    autoPadding: Any = True,
    lowerPad: Any = 0,
    upperPad: Any = 0,
    transpose: bool = False,
    outputShape: Any = 0,
    maxTempMemSizeInSamples: int = 0,
) -> Node:
    if len(sizes) == 1:
        options = {"mapDims": mapCount, "stride": stride, "sharing": sharing, "autoPadding": autoPadding}
        options |= {"lowerPad": lowerPad, "upperPad": upperPad, "transpose": transpose, "outputShape": outputShape}
        options |= {"imageLayout": imageLayout or "CHW", "maxTempMemSizeInSamples": maxTempMemSizeInSamples}
        return OPERATIONS["Convolution"]([weight, x, *sizes], options)
    if len(sizes) != 5:
        raise ValueError("after its inputs it takes a kernel's shape, or width, height, channels and two strides")
    old = dict(zip(("width", "height", "maps", "across", "down"), map(integer, sizes), strict=True))
    fields = {
        "maps": (old["maps"], 1, 1),
        "layout": operations.layout(imageLayout or "HWC"),
        "memory": maxTempMemSizeInSamples,
    }
    return Node("Convolution", [weight, x], WINDOW | planar(old | {"pad": zeroPadding}) | fields)


def _normalization(
    *inputs: Node,
    spatial: bool = False,
    normalizationTimeConstant: float = 0.0,
    blendTimeConstant: float = 0.0,
    epsilon: float = 0.00001,
    engine: str = "cntk",
    imageLayout: str = "CHW",
    disableRegularization: bool = False,
) -> Node:
    if len(inputs) not in (5, 6):
        raise ValueError("it takes the input, scale, bias, mean and variance, and may take a count")
    options = {"spatial": spatial, "epsilon": epsilon, "imageLayout": imageLayout, "runCount": (*inputs, [])[5]}
    options |= {"normalizationTimeConstant": normalizationTimeConstant, "blendTimeConstant": blendTimeConstant}
    options |= {"useCntkEngine": chosen("engine", engine, {"cntk": True, "cudnn": False})}
    return images.BatchNormalization(*inputs[:5], disableRegularization=disableRegularization, **options)


def _crop(*given: Any) -> Node:
    if given[2:] and not isinstance(given[2], Node):
        return OPERATIONS["Crop"]([list(given[:2])], dict(zip(("xOffset", "yOffset"), given[2:], strict=False)))
    return OPERATIONS["Crop"]([list(given)], {})


def _transpose(x: Node) -> Node:
    return operations.TransposeDimensions(x, 1, 2)


def _any_count(op: str, fields: dict[str, Any] = {}) -> Signature:
    def make(*inputs: Node) -> Node:
        return Node(op, list(inputs), dict(fields))

    return Signature(make)


def _with(function: Callable[..., Node], **options: Any) -> Signature:
    return Signature(functools.partial(function, **options))


_OWN = {
    "Input InputValue": Signature(_input),
    "SparseInput SparseInputValue": _with(_input, sparse=True),
    "ImageInput Image": Signature(_image),
    "SparseImageInput SparseImage": _with(_image, sparse=True),
    "Parameter LearnableParameter": Signature(_parameter),
    "ImageParameter": _with(_parameter, imageLayout="HWC"),
    "Constant Const": Signature(_constant),
    "PastValue Delay": Signature(_delay),
    "FutureValue": _with(_delay, future=True),
    "Convolution Convolve": Signature(_convolution),
    "MaxPooling": _with(OPERATIONS["MaxPooling"].function, imageLayout="HWC"),
    "AveragePooling": _with(OPERATIONS["AveragePooling"].function, imageLayout="HWC"),
    "BatchNormalization": Signature(_normalization),
    "Crop": Signature(_crop),
    "Transpose": Signature(_transpose),
    "RowStack": _any_count("RowStack", {"axis": 1}),
    "Logistic": _any_count("Logistic"),
    "ClassificationError ErrorPrediction": _any_count("ClassificationError"),
}
_ALIASES = {
    "ClassBasedCrossEntropyWithSoftmax": "CBCEWithSM",
    "CosDistance": "CosDist",
    "CosDistanceWithNegativeSamples": "CosWithNegSamples",
    "Cosine": "Cos",
    "CrossEntropyWithSoftmax": "CEWithSM",
    "ElementTimes": "Scale ColumnElementTimes RowElementTimes",
    "KhatriRaoProduct": "ColumnwiseCrossProduct",
    "MatrixL1Reg": "L1Reg",
    "MatrixL2Reg": "L2Reg",
    "PerDimMeanVarDeNormalization": "PerDimMVDeNorm",
    "PerDimMeanVarNormalization": "PerDimMVNorm",
    "RectifiedLinear": "ReLU",
    "SquareError": "SE",
}
_SPELLED = OPERATIONS | {names: OPERATIONS[op] for op, names in _ALIASES.items()} | _OWN
NAMES = [name for names in _SPELLED for name in names.split()]
FUNCTIONS = {name.lower(): signature for names, signature in _SPELLED.items() for name in names.split()}
"""By name in lower case."""
WITHOUT_EFFECT = ("eval", "initoncpuonly", "kernelwidth", "kernelheight")
"""Options that cannot change a result."""

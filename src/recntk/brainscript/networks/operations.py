"""The types of node that scripts can make, each under its name and with its arguments in BrainScript."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from cntk._base.text import read_text
from cntk._formats.v1.network import CHANNELS_FIRST, NO_SEQUENCE
from recntk.brainscript.networks import parameters, signatures
from recntk.brainscript.networks.nodes import INPUTS, Node
from recntk.brainscript.networks.signatures import Integers, Late, Nodes, Shape, Signature
from recntk.brainscript.source import suggestion
from recntk.brainscript.syntax import local_path

# The arguments' names become parts of the names of nodes.
_PLAIN = {
    "_": "Abs Exp Floor Log Pass RectifiedLinear Sigmoid StraightThrough",
    "x": "Acos Asin Asinh Atan Atanh Cosh Cosine Sinh Tan",
    "z": "Hardmax LogSoftmax Reciprocal Sin Softmax Sqrt SumColumnElements Tanh",
    "input": "Negate StopGradient",
    "matrix": "MatrixL1Reg MatrixL2Reg SumElements",
    "labels": "LabelsToGraph",
    "_ y": "ElementTimes Equal Greater GreaterEqual Less LessEqual Minus NotEqual Plus Pow",
    "leftMatrix rightMatrix": "KhatriRaoProduct LogPlus LookupTable",
    "aVectorSequence anotherVectorSequence": "CosDistance",
    "aVectorSequence anotherVectorSequence numShifts numNegSamples": "CosDistanceWithNegativeSamples",
    "aMatrix anotherMatrix": "SquareError",
    "diagonalMatrixAsColumnVector matrix": "DiagTimes",
    "labelSequence outProbVectorSequence": "CrossEntropy CrossEntropyWithSoftmax",
    "labels hidden weight classScores": "ClassBasedCrossEntropyWithSoftmax",
    "label probability": "Logistic",
    "objectives derivatives prediction": "DummyCriterion",
    "gain prediction queryId": "LambdaRank NDCG1Eval",
    "dataVectorSequence meanVector invStdDevVector": "PerDimMeanVarNormalization PerDimMeanVarDeNormalization",
    "dataInput layoutInput": "ReconcileDynamicAxis",
    "minValue maxValue x": "Clip",
    "cond thenVal elseVal": "If",
    "nodeWithLayoutToPackFor indexSequence": "PackedIndex",
    "indexSequence sourceData": "GatherPacked",
    "cond indexSequence sourceData": "ScatterPacked",
}
_MISSING = """Diagonal EnvironmentInput EpochAccumulator GMMLogLikelihood LatticeSequenceWithSoftmax QuantizedTimes
NCEBasedCrossEntropyWithSoftmax SequenceWithSoftmax SEWithSM Shift TimeReverse"""
_LAYOUTS = {"chw": CHANNELS_FIRST, "cudnn": CHANNELS_FIRST, "hwc": 0, "legacy": 0}


def _plain(op: str, names: str) -> Signature:
    return Signature(lambda *inputs: Node(op, list(inputs)), dict.fromkeys(names.split(), "Node"))


OPERATIONS = {op: _plain(op, names) for names, ops in _PLAIN.items() for op in ops.split()}


def operation(function: Callable[..., Node]) -> Callable[..., Node]:
    """Add a function to `OPERATIONS`."""
    OPERATIONS[function.__name__] = Signature(function)
    return function


def chosen(name: str, word: str, choices: dict[str, Any]) -> Any:
    """What a word, in any case, stands for."""
    for choice, meaning in choices.items():
        if choice.lower() == word.lower():
            return meaning
    raise ValueError(f"{name} is {word!r}, and can be {', '.join(choices)}")


def hint(name: str, known: Iterable[str]) -> str:
    """A sentence, with a blank before it, for a name that a script uses in vain. It may be empty."""
    return (
        " This operation of CNTK is not supported."
        if name.lower() in _MISSING.lower().split()
        else suggestion(name, known)
    )


def layout(word: str) -> int:
    """The code of an `imageLayout`."""
    return chosen("imageLayout", word, _LAYOUTS)


def image_shape(width: int, height: int, channels: int, imageLayout: str) -> Shape:
    """The shape of an image in a layout."""
    return (channels, height, width) if layout(imageLayout) == CHANNELS_FIRST else (height, width, channels)


@operation
def DynamicAxis() -> Node:
    """An axis of sequences, for the inputs that name it."""
    return Node("DynamicAxis")


@operation
def Input(dims: Shape, *, dynamicAxis: Any = "", sparse: bool = False) -> Node:
    """What a reader feeds. The axis is a node or its name, and takes its final name when the network is complete."""
    if not (isinstance(dynamicAxis, str) or getattr(dynamicAxis, "op", "") == "DynamicAxis"):
        raise ValueError(f"dynamicAxis must be a DynamicAxis, not {signatures.described(dynamicAxis)}")
    fields = {"shape": dims, "rows": 0, "columns": 0, "axes": 1, "axis": dynamicAxis, "rate": 0.0}
    return Node(INPUTS[sparse], [], fields)


@operation
def ImageInput(
    imageWidth: int,
    imageHeight: int,
    imageChannels: int,
    *,
    imageLayout: str = "CHW",
    dynamicAxis: Any = "",
    sparse: bool = False,
) -> Node:
    """An input in the shape of an image."""
    shape = image_shape(imageWidth, imageHeight, imageChannels, imageLayout)
    return Input(shape, dynamicAxis=dynamicAxis, sparse=sparse)


@operation
def ParameterTensor(
    dims: Shape,
    *,
    learningRateMultiplier: float = 1.0,
    init: str = "",
    initValueScale: float = 1.0,
    value: float = 0.0,
    initValue: Any = "",
    initFilterRank: int = 0,
    initOutputRank: int = 1,
    initFromFilePath: str = "",
    initFromLiteral: str = "",
    initOnCPUOnly: bool = True,
    randomSeed: int = -1,
) -> Node:
    """A parameter. Values are always drawn on the CPU."""
    rate = learningRateMultiplier
    implied = "fromFile" if initFromFilePath else "fromLiteral" if initFromLiteral else "uniform"
    kinds = (*parameters.RANDOM, "zero", "bilinear", "fixedValue", "fromValue", "fromFile", "fromLiteral")
    kind = chosen("init", init or (implied if initValue == "" else "fromValue"), {kind: kind for kind in kinds})
    if rate < 0:
        raise ValueError("learningRateMultiplier cannot be negative")
    if kind in parameters.RANDOM:
        seed = randomSeed if randomSeed >= 0 else parameters.next_seed("BrainScript")
        return parameters.random(dims, rate, kind, initValueScale, seed, (initFilterRank, initOutputRank))
    if kind == "bilinear":
        return parameters.bilinear(dims, rate)
    if kind == "fromFile":
        return parameters.from_text(dims, rate, read_text(local_path(initFromFilePath)), initFromFilePath)
    if kind == "fromLiteral":
        return parameters.from_text(dims, rate, initFromLiteral, "initFromLiteral")
    if kind == "fromValue" and not isinstance(initValue, float):
        raise ValueError(f"initValue must be a number, not {signatures.described(initValue)}")
    return parameters.constant({"zero": 0.0, "fixedValue": value, "fromValue": initValue}[kind], dims, rate)


@operation
def Mean(dataVectorSequence: Node) -> Node:
    """The mean over the training data."""
    return Node("Mean", [dataVectorSequence], {"computed": False})


@operation
def InvStdDev(dataVectorSequence: Node) -> Node:
    """The reciprocal of the standard deviation over the training data."""
    return Node("InvStdDev", [dataVectorSequence], {"computed": False})


@operation
def Times(x: Node, y: Node, *, outputRank: int = 1, inferInputRankToMap: int = -1) -> Node:
    """The matrix product."""
    return Node("Times", [x, y], {"output_rank": outputRank, "map_rank": inferInputRankToMap})


@operation
def TransposeTimes(leftMatrix: Node, rightMatrix: Node) -> Node:
    """The product with the transposed left matrix."""
    return Node("TransposeTimes", [leftMatrix, rightMatrix], {"output_rank": 1, "map_rank": -1})


@operation
def TransposeDimensions(_: Node, axis1: int, axis2: int) -> Node:
    """Swaps two axes."""
    if min(axis1, axis2) < 1:
        raise ValueError("only static axes, which count from 1, can be swapped")
    return Node("TransposeDimensions", [_], {"first": axis1, "second": axis2})


@operation
def NewReshape(input: Node, dims: Shape, *, beginAxis: int = 0, endAxis: int = 0) -> Node:
    """Gives some or all axes another shape."""
    return Node("Reshape", [input], {"begin": beginAxis, "end": endAxis, "shape": dims})


@operation
def Reshape(
    input: Node,
    numRows: int,
    *,
    imageWidth: int = 0,
    imageHeight: int = 0,
    imageChannels: int = 0,
    imageLayout: str = "HWC",
) -> Node:
    """The reshaping of the first releases."""
    shape = image_shape(imageWidth, imageHeight, imageChannels, imageLayout)
    return Node("LegacyReshape", [input], {"rows": numRows, "shape": shape})


@operation
def Slice(beginIndex: int, endIndex: int, input: Node, *, axis: int = 1) -> Node:
    """A range along a static axis."""
    cut = {"begin0": beginIndex, "length0": endIndex - beginIndex, "axis0": axis, "stride0": 1}
    return Node("Slice", [input], {"count": 1, **cut})


@operation
def RowSlice(beginIndex: int, numRows: int, input: Node) -> Node:
    """A range along the first axis."""
    return Slice(beginIndex, beginIndex + numRows, input)


@operation
def RowStack(inputs: Nodes, *, axis: int = 1) -> Node:
    """Joins along a static axis."""
    if axis < 1 or not inputs:
        raise ValueError("it needs at least one input, and a static axis, which counts from 1")
    return Node("RowStack", inputs, {"axis": axis})


@operation
def RowRepeat(input: Node, numRepeats: int) -> Node:
    """Repeats along the last axis."""
    return Node("RowRepeat", [input], {"repeats": numRepeats})


@operation
def ReduceElements(_: Node, reductionOp: str, *, axis: Integers = []) -> Node:
    """Reduces along an axis: 0 or none is the whole sample, and -1 the whole minibatch."""
    axes = {f"axis{index}": number for index, number in enumerate(axis or [0])}
    keep = min(axes.values()) > 0
    return Node("ReduceElements", [_], {"count": len(axes), **axes, "operation": reductionOp, "keep": keep})


def _delay(op: str, dims: Shape, input: Late, steps: int, state: Late, initial: float) -> Node:
    def inputs() -> list[Node]:
        return [signatures.node(each) for each in signatures.flat([input(), state()])]

    if steps < 1:
        raise ValueError("timeStep must be at least 1")
    return Node(op, [], {"steps": steps, "shape": dims, "initial": initial}, late=inputs)


@operation
def PastValue(
    dims: Shape, input: Late, *, timeStep: int = 1, initialState: Late = list, defaultHiddenActivation: float = 0.1
) -> Node:
    """The input of some steps before."""
    return _delay("PastValue", dims, input, timeStep, initialState, defaultHiddenActivation)


@operation
def FutureValue(
    dims: Shape, input: Late, *, timeStep: int = 1, initialState: Late = list, defaultHiddenActivation: float = 0.1
) -> Node:
    """The input of some steps later."""
    return _delay("FutureValue", dims, input, timeStep, initialState, defaultHiddenActivation)


@operation
def Where(cond: Node) -> Node:
    """The steps at which a condition holds."""
    return Node("Where", [cond], {"axis": "WhereNodeAxis"})


@operation
def EndOfSequence(x: Node, isLast: bool) -> Node:
    """The first or last step, spelled as Python's `sequence.first` is, which runs as one op."""
    zeros = Node("ReconcileDynamicAxis", [parameters.constant(0, ()), x])
    flags = Node("FutureValue" if isLast else "PastValue", [zeros], {"steps": 1, "shape": (), "initial": 1.0})
    return Node("GatherPacked", [Node("PackedIndex", [x, Node("Where", [flags], {"axis": NO_SEQUENCE})]), x])


@operation
def Dropout(_: Node) -> Node:
    """Dropout at the rate that `SGD` sets."""
    return Node("Dropout", [_], {"seed": parameters.next_seed("draws"), "offset": 0})


@operation
def GetRandomSample(_: Node, numSamples: int, sampleWithReplacement: bool) -> Node:
    """One-hot vectors, drawn by weights."""
    stream = {"seed": parameters.next_seed("draws"), "offset": 0}
    return Node("RandomSample", [_], {"samples": numSamples, "duplicates": sampleWithReplacement, **stream})


@operation
def GetInclusionFrequency(_: Node, numSamples: int, sampleWithReplacement: bool) -> Node:
    """How often `GetRandomSample` is expected to draw each class."""
    return Node("RandomSampleInclusionFrequency", [_], GetRandomSample(_, numSamples, sampleWithReplacement).fields)


@operation
def ClassificationError(labelSequence: Node, outVectorSequence: Node, *, topN: int = 1) -> Node:
    """How many samples have their label outside the best scores."""
    return Node("ClassificationError", [labelSequence, outVectorSequence] + [parameters.constant(topN)] * (topN != 1))


@operation
def WeightedLogistic(label: Node, probability: Node, instanceWeight: Node) -> Node:
    """The logistic loss with a weight for each sample."""
    return Node("Logistic", [label, probability, instanceWeight])


@operation
def EditDistanceError(
    leftInput: Node,
    rightInput: Node,
    *,
    subPen: float = 1.0,
    delPen: float = 1.0,
    insPen: float = 1.0,
    squashInputs: bool = False,
    tokensToIgnore: Integers = [],
) -> Node:
    """The edit distance of two sequences of classes."""
    penalties = {"substitution": subPen, "deletion": delPen, "insertion": insPen}
    fields = {**penalties, "squash": squashInputs, "ignored": tokensToIgnore}
    return Node("EditDistanceError", [leftInput, rightInput], fields)


@operation
def ForwardBackward(graph: Node, features: Node, blankTokenId: int, *, delayConstraint: int = -1) -> Node:
    """The CTC loss."""
    return Node("ForwardBackward", [graph, features], {"blank": blankTokenId, "delay": delayConstraint})


@operation
def OptimizedRNNStack(
    weights: Node,
    input: Node,
    hiddenDims: int,
    *,
    numLayers: int = 1,
    bidirectional: bool = False,
    recurrentOp: str = "lstm",
    axis: int = -1,
) -> Node:
    """Recurrent layers with their weights in one parameter."""
    fields = {"hidden": hiddenDims, "layers": numLayers, "bidirectional": bidirectional, "cell": recurrentOp}
    return Node("OptimizedRNNStack", [weights, input], fields | {"axis": axis})

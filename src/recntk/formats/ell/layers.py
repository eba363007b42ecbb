"""Neural layers: each in a node of its own, or as in 2017 all in one predictor node.

A layer's `outputShape` includes the padding that the next one needs, and that one states the padding again.
"""

from __future__ import annotations

import math

import numpy as np

from cntk._onnx.arrays import concat, cut, sliced, softmax
from cntk._onnx.builder import Value, apply
from recntk.formats.ell.archive import Record, shaped
from recntk.formats.ell.memory import Layout, Memory, each_as
from recntk.formats.ell.node import Node, named, rule
from recntk.formats.ell.operations import activations_in, function
from recntk.formats.ell.recurrence import OLD_LAYERS, old_layer
from recntk.formats.signal import times

_LARGEST = float(np.finfo(np.float32).max)
_FILLS = {0: 0.0, 1: -1.0, 4: -_LARGEST, 5: _LARGEST}
"""The padding of each scheme. The two others are patterns."""
_BY_CHANNEL = {
    "ScalingLayer": {"scales": "Mul"},
    "BiasLayer": {"bias": "Add"},
    "BatchNormalizationLayer": {"multiplicationValues": "Mul", "additionValues": "Add"},
}
_ON_VECTORS = ("FullyConnectedLayer", "SoftmaxLayer", *OLD_LAYERS)
_ON_MAPS = ("ConvolutionalLayer", "BinaryConvolutionalLayer", "PoolingLayer", "RegionDetectionLayer")
_ACTIVATIONS = ("ActivationLayer", "ParametricReLUActivationLayer")


def _padding(layer: Record, side: str) -> tuple[int, float]:
    edge, scheme = layer.count(f"{side}PaddingSize", 0), layer.count(f"{side}PaddingScheme", 0)
    if edge and scheme not in _FILLS:
        raise ValueError(f"its padding scheme {scheme} is not supported")
    return edge, _FILLS.get(scheme, 0.0)


def _picture(layer: Record, side: str, shape: tuple[int, ...]) -> Layout:
    if len(shape) != 3:
        raise ValueError(f"its {side} has the shape {list(shape)}, and not rows, columns and channels")
    return Layout.plain(shape, _padding(layer, side)[0])


def _slide(
    op: str, x: Value, layer: Record, size: int, edge: int, output: Layout, *weights: Value, **more: int
) -> Value:
    """The output's shape says how many windows there are. The last of a pooling may hang over the padding too."""
    stride, wanted = layer.count("stride"), output.size[:2]
    after = [max((n - 1) * stride + size - edge - int(own), edge) for n, own in zip(wanted, x.shape[2:], strict=True)]
    if max(after) > (edge if weights else size - 1):
        raise ValueError(f"its windows of {size} do not give {list(wanted)} from {list(x.shape[2:])}")
    y = apply(op, x, *weights, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[edge, edge, *after], **more)
    return sliced(y, [2, 3], [0, 0], wanted)


def _padded(x: Value, edge: int, fill: float) -> Value:
    return apply("Pad", x, [0, 0, edge, edge] * 2, fill) if edge else x


def _signs(layer: Record, filters: int, length: int) -> np.ndarray:
    """Each filter's bits fill whole words of 64, from the lowest up."""
    words = shaped(np.array(layer["binarizedWeights_values"], "<u8"), "binarizedWeights", filters, -(-length // 64))
    signs = np.unpackbits(words.view(np.uint8), 1, length, "little") * np.float32(2) - 1
    return signs * layer.array("filterMeans", filters, 1) if layer["weightsScale"] else signs


def _convolve(node: Node, layer: Record, x: Value, edge: int, fill: float, output: Layout) -> Value:
    size, filters, channels = layer.count("receptiveField"), output.size[2], int(x.shape[1])
    if layer.kind == "BinaryConvolutionalLayer":
        x, fill = apply("Where", apply("Greater", x, 0.0), np.float32(1), np.float32(-1)), float(np.sign(fill))
        depth, values = channels, _signs(layer, filters, size * size * channels)
    else:
        depth = 1 if layer.count("weights_channels") == 1 else channels
        values = layer.array("weights_values", filters, size, size, depth)
    if fill:
        x, edge = _padded(x, edge, fill), 0
    if filters % (groups := channels // depth):
        raise ValueError(f"it has {filters} depthwise filters for {channels} channels")
    weights = node.weight(values.reshape(filters, size, size, depth).transpose(0, 3, 1, 2), "weights")
    return _slide("Conv", x, layer, size, edge, output, weights, group=groups)


def _pool(layer: Record, x: Value, edge: int, fill: float, output: Layout) -> Value:
    """As in the code that ELL compiles, a mean leaves the padding out, and a maximum sees it."""
    is_max = "Max" in layer["_type"]
    if is_max and fill != -_LARGEST:
        x, edge = _padded(x, edge, fill), 0
    return _slide("MaxPool" if is_max else "AveragePool", x, layer, layer.count("poolingSize"), edge, output)


def _activate(node: Node, layer: Record, x: Value, source: Layout) -> Value:
    """Until August 2018 the function was in the name of the layer's type, and its settings were the layer's."""
    own = layer.get("activation", layer)
    if (name := activations_in(own["_type"])[0]) != "ParametricReLU":
        return function(name, x, own)
    slopes = own.array("alpha_values", *source.size).transpose(2, 0, 1)
    slopes = slopes[:, :1, :1] if (slopes == slopes[:, :1, :1]).all() else slopes
    return apply("PRelu", x, node.weight(slopes if x.rank == 4 else slopes.ravel(), "slopes"))


def _regions(layer: Record, x: Value) -> Value:
    """YOLO's boxes. Each has its place, a confidence that becomes a probability, and the scores of the classes."""
    boxes, place, classes = (layer.count(key) for key in ("numBoxesPerCell", "numCoordinates", "numClasses"))
    if boxes * (place + 1 + classes) != x.shape[1]:
        raise ValueError(f"its {x.shape[1]} channels are not {boxes} boxes with {classes} classes")
    shape = [int(size) for size in x.shape[1:]]
    x = each_as(x, [boxes, place + 1 + classes, math.prod(shape[1:])])
    confidence = apply("Sigmoid", cut(x, 2, place, place + 1))
    return each_as(concat([cut(x, 2, 0, place), confidence, cut(x, 2, place + 1)], 2), shape)


def _on_vector(node: Node, layer: Record, x: Value, size: int) -> Value:
    if layer.kind in OLD_LAYERS:
        return old_layer(node, layer, x, size)
    if layer.kind == "SoftmaxLayer":
        return softmax(x, 1)
    return times(x, layer.array("weights_values", size, int(x.shape[1])))


def _apply(node: Node, layer: Record, memory: Memory, shape: tuple[int, ...]) -> Memory:
    """`shape` is that of the layer's input, with its padding."""
    kind, source = layer.kind, _picture(layer, "input", shape)
    output = _picture(layer, "output", layer.counts("outputShape"))
    if kind in _ON_VECTORS:
        x = Memory.of(memory.read(source), Layout.plain(source.size)).flat()
        y = Memory.of(_on_vector(node, layer, x, math.prod(output.size))).read(Layout.plain(output.size))
    elif kind in _ON_MAPS:
        # Where the node before it has not padded, the border holds data.
        source = source if source == memory.layout else Layout.plain(shape)
        x, padding = each_as(memory.read(source), np.roll(source.size, 1).tolist()), _padding(layer, "input")[1]
        if kind == "RegionDetectionLayer":
            y = _regions(layer, x)
        elif kind == "PoolingLayer":
            y = _pool(layer, x, source.offset[0], padding, output)
        else:
            y = _convolve(node, layer, x, source.offset[0], padding, output)
    elif kind in _BY_CHANNEL:
        y = memory.read(source)
        for key, op in _BY_CHANNEL[kind].items():
            y = apply(op, y, node.weight(layer.array(key, source.size[2], *[1] * (y.rank - 2)), key))
    elif kind in _ACTIVATIONS:
        y = _activate(node, layer, memory.read(source), source)
    else:
        raise ValueError(f"its {kind} is not supported")
    return Memory.of(y, output, _padding(layer, "output")[1])


@rule(*(f"{kind}Node" for kind in (*_BY_CHANNEL, *_ON_VECTORS, *_ON_MAPS, *_ACTIVATIONS)))
def _layer_node(node: Node) -> Memory:
    for key in {"inputLayout", "outputLayout"} & node.record.keys():
        if node.layout(key).order != (0, 1, 2):
            raise ValueError(f"its {key} is not by row, column and channel")
    return _apply(node, node.record["layer"], node.input(), node.record.counts("inputShape"))


@rule("NeuralNetworkPredictorNode")
def _predictor(node: Node) -> Memory:
    first, title = node.record["predictor"]["inputLayer"], node.record["id"]
    layout = _picture(first, "output", first.counts("outputShape"))
    x = node.input().read(Layout.plain(layout.size)) * first.number("scale", 1)
    memory = Memory.of(x, layout, _padding(first, "output")[1])
    for number, layer in enumerate(node.record["predictor"]["layers"], 1):
        node.graph.prefix = f"{title}.{number}/"
        try:
            memory = named(_apply(node, layer, memory, memory.layout.extent), f"{title}.{number}")
        except ValueError as error:
            raise ValueError(f"in layer {number}, {error}") from None
    return memory

"""Writes small .ell files."""

import json

import numpy as np

from tests.helpers import noise


def record(kind, **fields):
    return {"_type": kind, "_version": "0", **fields}


def layout(*size, edge=0, order=None):
    offset = [edge, edge, 0] if edge else [0] * len(size)
    extent = [n + 2 * start for n, start in zip(size, offset, strict=True)]
    return record("MemoryLayout", size=size, extent=extent, offset=offset, order=order or [*range(len(size))])


def layer(kind, shape, before=(0, 0), after=(0, 0), **fields):
    """`before` and `after` are the size and the scheme of the padding, which `shape` does not include."""
    padding = {"inputPaddingSize": before[0], "inputPaddingScheme": before[1]}
    padding |= {"outputPaddingSize": after[0], "outputPaddingScheme": after[1]}
    return record(kind, outputShape=[shape[0] + 2 * after[0], shape[1] + 2 * after[0], shape[2]], **padding, **fields)


def convolution(weights, shape, stride=1, **padding):
    """The weights go by filter, row, column and channel."""
    fields = {"receptiveField": weights.shape[1], "weights_channels": weights.shape[3], "weights_values": weights}
    return layer("ConvolutionalLayer<float>", shape, stride=stride, **padding, **fields)


def activation(name):
    return record(f"{name}Activation<float>")


class Map:
    """`add` gives the edge of a new node. Fields that are edges become ports. Ids count from 1000."""

    def __init__(self, *shape, **fields):
        self.nodes = []
        self.input = self.add("InputNode<float>", **(fields or {"layout": layout(*shape)}))

    def add(self, kind, **fields):
        ports = {key: record("InputPort<float>", input=x) for key, x in fields.items() if isinstance(x, Edge)}
        self.nodes.append(record(kind, id=str(1000 + len(self.nodes)), **(fields | ports)))
        return Edge(f"{self.nodes[-1]['id']}.output")

    def constant(self, values):
        return self.add("ConstantNode<float>", values=np.asarray(values))

    def layers(self, shape, *layers, source=None):
        """A node for each layer, as from 2018."""
        edge = source or self.input
        for one in layers:
            edge = self.add(one["_type"].replace("Layer<", "LayerNode<"), input=edge, inputShape=shape, layer=one)
            shape = one["outputShape"]
        return edge

    def predictor(self, first, *layers):
        """One node for all layers, as in 2017."""
        predictor = record("NeuralNetworkPredictor<float>", inputLayer=first, layers=layers)
        return self.add("NeuralNetworkPredictorNode<float>", input=self.input, predictor=predictor)

    def save(self, path, edge=None):
        ends = {"inputNames": ["input"], "inputIds": ["1000"], "outputNames": ["output"]}
        ends["outputElements"] = [edge or f"{self.nodes[-1]['id']}.output"]
        root = record("Map", model=record("Model", nodes=self.nodes), **ends)
        text = json.dumps(root, default=lambda array: array.ravel().tolist(), indent=1)
        path.write_text(text.replace('"activation2"', '"activation"'))
        return path


class Edge(str):
    pass


def convnet(path, side=8, classes=5):
    """A classifier of pictures. Its ReLUs are the nodes 1004 and 1007."""
    net, half, relu = Map(side, side, 3), side // 2, activation("ReLU")
    layouts = {"inputLayout": layout(side, side, 3), "outputLayout": layout(side, side, 3, edge=1)}
    net.layers(
        [side + 2, side + 2, 3],
        convolution(noise(6, 3, 3, 3) / 255, (side, side, 6), before=(1, 0)),
        layer("BiasLayer<float>", (side, side, 6), bias=noise(6)),
        layer("ActivationLayer<float>", (side, side, 6), activation=relu),
        layer("PoolingLayer<float,MaxPoolingFunction>", (half, half, 6), after=(1, 0), poolingSize=2, stride=2),
        convolution(noise(8, 3, 3, 6), (half, half, 8), before=(1, 0)),
        layer("ActivationLayer<float>", (half, half, 8), activation=relu),
        convolution(noise(classes, 1, 1, 8) / 8, (half, half, classes)),
        layer("PoolingLayer<float,MeanPoolingFunction>", (1, 1, classes), poolingSize=half, stride=1),
        layer("SoftmaxLayer<float>", (1, 1, classes)),
        source=net.add("ReorderDataNode<float>", input=net.input, **layouts),
    )
    return net.save(path)


def featurizer(path, frame=32, window=48, filters=6, rate=8000):
    """Pre-emphasis, overlapping windows, an FFT of 64, mel filters, a logarithm and a DCT."""
    net = Map(frame)
    x = net.add("IIRFilterNode<float>", input=net.input, filter=record("IIRFilter<float>", b=[1, -0.9], a=[]))
    x = net.add("HammingWindowNode<float>", input=net.add("BufferNode<float>", input=x, windowSize=window))
    bank = record("MelFilterBank", windowSize=33, rate=rate, numFilters=filters, begin=0, end=filters, offset=0)
    x = net.add("MelFilterBankNode<float>", input=net.add("FFTNode<float>", input=x, fftSize=64), filters=bank)
    net.nodes[-1]["filters"]["fftSize"] = 64
    x = net.add("BinaryOperationNode<float>", input1=x, input2=net.constant([1] * filters), operation="add")
    net.add("DCTNode<float>", input=net.add("UnaryOperationNode<float>", input=x, operation="log"), numFilters=filters)
    return net.save(path)


def recurrent(net, kind, width, size, trigger=None):
    """Gives the edge, and the weights in PyTorch's order."""
    rows = size * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    weights = [noise(rows, width), noise(rows, size) / 2, noise(rows), noise(rows)[::-1].copy()]
    ports = dict(
        zip(("inputWeights", "hiddenWeights", "inputBias", "hiddenBias"), map(net.constant, weights), strict=True)
    )
    functions = {"activation": activation("Tanh"), "activation2": activation("Sigmoid")}
    ports["resetTrigger"] = trigger or net.constant([0])
    return net.add(f"{kind}Node<float>", input=net.input, hiddenUnits=size, **ports, **functions), weights


def spotter(path, width=6, words=3):
    """A GRU that a voice detector resets, and a softmax."""
    net, times = Map(width), {"frameDuration": 0.1, "tauUp": 1, "tauDown": 0.1, "largeInput": 4, "gainAtt": 0.1}
    vad = record("VoiceActivityDetector", thresholdUp=1.5, thresholdDown=1.1, levelThreshold=0.05, **times)
    state, _ = recurrent(net, "GRU", width, 4, net.add("VoiceActivityDetectorCodeNode", input=net.input, vad=vad))
    dense = layer("FullyConnectedLayer<float>", (1, words, 1), weights_values=noise(words, 4))
    net.layers([1, 1, 4], dense, layer("SoftmaxLayer<float>", (1, words, 1)), source=state)
    return net.save(path)

"""SimpleNetworkBuilder: a stack of dense or recurrent layers from a list of sizes, under CNTK's names for the nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from recntk.brainscript.config import Config, integer
from recntk.brainscript.networks import operations, parameters
from recntk.brainscript.networks.nodes import Blueprint, Node

_LOSSES = ("CrossEntropyWithSoftmax", "SquareError", "Logistic")
_ERRORS = ("ClassificationError", "ErrorPrediction")
_ACTIVATIONS = {name.lower(): name for name in ("Sigmoid", "RectifiedLinear", "Tanh", "None")}


def _op(op: str, *arguments: object) -> Node:
    return operations.OPERATIONS[op](arguments, {})


class _Builder:
    def __init__(self, config: Config) -> None:
        self.config, self.nodes, self._seeds = config, list[Node](), itertools.count(1)
        self._init = "uniform" if config.flag("uniformInit", True) else "gaussian", config.number("initValueScale", 1.0)
        self._has_dropout = config.flag("addDropoutNodes", False)
        self._activations = config.array("layerTypes", str, ["Sigmoid"]) or ["None"]
        if not _ACTIVATIONS.keys() >= {name.lower() for name in self._activations}:
            raise config.error("layerTypes", f"The layerTypes can be {', '.join(_ACTIVATIONS.values())}.")

    def keep(self, node: Node, name: str, tag: str = "") -> Node:
        node.name, node.tags, node.place = name, [tag] * bool(tag), self.config.source.place()
        self.nodes.append(node)
        return node

    def add(self, op: str, name: str, *arguments: object, tag: str = "") -> Node:
        return self.keep(_op(op, *arguments), name, tag)

    def weight(self, name: str, rows: int, columns: int) -> Node:
        return self.keep(parameters.random((columns, rows), 1.0, *self._init, next(self._seeds)), name)

    def bias(self, name: str, rows: int, value: float = 0.0) -> Node:
        return self.keep(parameters.constant(value, (1, rows), 1.0), name)

    def dense(self, index: int, x: Node, label: str, rows: int, columns: int) -> Node:
        product = self.add("Times", f"W{index}*{label}", self.weight(f"W{index}", rows, columns), x)
        return self.add("Plus", f"{product.name}+B{index}", product, self.bias(f"B{index}", rows))

    def activated(self, index: int, x: Node, name: str) -> Node:
        op = _ACTIVATIONS[self._activations[min(index, len(self._activations) - 1)].lower()]
        return self.keep(x, name) if op == "None" else self.add(op, name, x)

    def dropped(self, x: Node) -> Node:
        return self.add("Dropout", f"Drop{x.name}", x) if self._has_dropout else x

    def features(self, size: int, is_sparse: bool) -> Node:
        x = self.keep(operations.Input((size,), sparse=is_sparse), "features", "feature")
        if not self.config.flag("applyMeanVarNorm", False):
            return x
        statistics = self.add("Mean", "MeanOfFeatures", x), self.add("InvStdDev", "InvStdOfFeatures", x)
        return self.add("PerDimMeanVarNormalization", "MVNormalizedFeatures", x, *statistics)

    def past(self, size: int, later: Callable[[], Node]) -> Node:
        start = self.config.number("defaultHiddenActivity", 0.1)
        return operations.PastValue((size,), later, defaultHiddenActivation=start)

    def plain_layer(self, index: int, x: Node, rows: int, columns: int, is_recurrent: bool) -> Node:
        drive = _op("Times", self.weight(f"U{index}", rows, columns), x)
        if is_recurrent:
            more = _op("Times", self.weight(f"W{index}", rows, rows), self.past(rows, lambda: h))
        else:
            more = self.bias(f"B{index}", rows)
        h: Node = self.activated(0 if is_recurrent else index, _op("Plus", drive, more), f"H{index + 1}")
        return self.dropped(h)

    def lstm(self, index: int, x: Node, rows: int, columns: int) -> Node:
        """With peepholes. The weights are made in the order of their seeds."""
        sizes = dict.fromkeys(("XO", "XI", "XF", "XC"), columns)
        sizes |= {kind + gate: size for gate in "IFO" for kind, size in (("H", rows), ("C", 1))} | {"HC": rows}
        weights = {key: self.weight(f"W{key}{index}", rows, size) for key, size in sizes.items()}
        state, memory = self.past(rows, lambda: h), self.past(rows, lambda: c)

        def drive(gate: str, start: float) -> Node:
            given = _op("Plus", _op("Times", weights[f"X{gate}"], x), self.bias(f"b{gate.lower()}{index}", rows, start))
            return _op("Plus", given, _op("Times", weights[f"H{gate}"], state))

        def gated(value: Node, gate: str, cell: Node) -> Node:
            if self.config.flag(f"const{gate}GateValue", False):
                return value
            total = drive(gate[0], self.config.number(f"{gate}GateInitVal", -1.0))
            total = _op("Plus", total, _op("DiagTimes", weights[f"C{gate[0]}"], cell))
            return _op("ElementTimes", self.activated(0, total, f"{gate}Gate{index}"), value)

        c: Node = _op("Plus", gated(memory, "Forget", memory), gated(_op("Tanh", drive("C", 0)), "Input", memory))
        h: Node = self.keep(gated(_op("Tanh", c), "Output", c), f"LSTM{index}")
        return self.dropped(h)

    def judge_by_classes(self, x: Node, index: int, columns: int, words: int) -> Node:
        self.config.accept("trainingCriterion", "evalCriterion", "vocabSize")
        weight, labels = self.weight(f"W{index}", columns, words), self.add("Input", "labels", 4, tag="label")
        of_classes = self.weight("WeightForClassPostProb", self.config.integer("nbrClass", least=1), columns)
        inputs = labels, x, weight, self.add("Times", "ClassPostProb", of_classes, x)
        loss = self.add(
            "ClassBasedCrossEntropyWithSoftmax", "TrainNodeClassBasedCrossEntropy", *inputs, tag="criterion"
        )
        loss.tags.append("evaluation")
        return self.add("TransposeTimes", "outputs", weight, x, tag="output")

    def judge(self, scores: Node, size: int) -> Node:
        labels = self.add("Input", "labels", size, tag="label")
        loss = self.config.choice("trainingCriterion", _LOSSES)
        metric = self.config.choice("evalCriterion", _LOSSES + _ERRORS)
        criterion = self.add(loss, loss, labels, scores, tag="criterion")
        if metric == loss:
            criterion.tags.append("evaluation")
        elif metric in _ERRORS:
            self.add("ClassificationError", "EvalClassificationError", labels, scores, tag="evaluation")
        else:
            self.add(metric, metric, labels, scores, tag="evaluation")
        if self.config.flag("needPrior", False):
            prior = self.add("Log", "LogOfPrior", self.add("Mean", "Prior", labels))
            self.add("Minus", "ScaledLogLikelihood", scores, prior, tag="output")
        else:
            scores.tags.append("output")
        return scores


def _feed_forward(builder: _Builder, sizes: list[int]) -> Node:
    x, last = builder.features(sizes[0], False), len(sizes) - 2
    for index in range(last):
        drive = builder.dense(index, x, f"H{index}" if index else "features", sizes[index + 1], sizes[index])
        x = builder.dropped(builder.activated(index, drive, f"H{index + 1}"))
    return builder.judge(builder.keep(builder.dense(last, x, f"H{last - 1}", sizes[-1], sizes[-2]), "HLast"), sizes[-1])


def _recurrent(builder: _Builder, sizes: list[int], kind: str) -> Node:
    config, last = builder.config, len(sizes) - 2
    x = builder.features(sizes[0], kind != "LSTM" or config.flag("sparseInput", False))
    recurrent, first = config.array("recurrentLayer", integer, []), 0
    if kind.endswith("LSTM") and (words := config.integer("lookupTableOrder", 0)):
        x = builder.dropped(
            builder.add("LookupTable", "LookupTable", builder.weight("E0", sizes[1], sizes[0] // words), x)
        )
        first, sizes = 1, [sizes[0], sizes[1] * words, *sizes[2:]]
    for index in range(first, last):
        if kind == "CLASSLSTM" or (kind == "LSTM" and index in (first, *recurrent)):
            x = builder.lstm(index * (index > first), x, sizes[index + 1], sizes[index])
        else:
            x = builder.plain_layer(index, x, sizes[index + 1], sizes[index], kind != "LSTM" and index + 1 in recurrent)
    if kind.startswith("CLASS"):
        return builder.judge_by_classes(x, last, *sizes[-2:])
    return builder.judge(builder.add("Times", "outputs", builder.weight(f"W{last}", *sizes[:-3:-1]), x), sizes[-1])


def build(config: Config) -> Blueprint:
    """The network that a `SimpleNetworkBuilder` block describes."""
    kind = config.choice("rnnType", ("SIMPLENET", "SIMPLERNN", "LSTM", "CLASSLM", "CLASSLSTM"), "SIMPLENET")
    sizes, builder = config.array("layerSizes", integer), _Builder(config)
    if not 2 <= len(sizes) <= 1000 or min(sizes) < 1:
        raise config.error("layerSizes", "layerSizes needs 2 to 1000 positive sizes, from the input's to the output's.")
    scores = _feed_forward(builder, sizes) if kind == "SIMPLENET" else _recurrent(builder, sizes, kind)
    builder.add("Softmax", "PosteriorProb", scores)
    return Blueprint(builder.nodes)

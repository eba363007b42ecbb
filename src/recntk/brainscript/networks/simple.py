"""SimpleNetworkBuilder: a stack of dense layers from a list of sizes, under the names that CNTK gives its nodes."""

from __future__ import annotations

import itertools

from recntk.brainscript.config import Config, integer
from recntk.brainscript.networks import parameters
from recntk.brainscript.networks.nodes import Blueprint, Node
from recntk.brainscript.networks.operations import OPERATIONS

_LOSSES = ("CrossEntropyWithSoftmax", "SquareError", "Logistic")
_ERRORS = ("ClassificationError", "ErrorPrediction")
_ACTIVATIONS = {name.lower(): name for name in ("Sigmoid", "RectifiedLinear", "Tanh", "None")}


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
        return self.keep(OPERATIONS[op](arguments, {}), name, tag)

    def weight(self, name: str, rows: int, columns: int) -> Node:
        return self.keep(parameters.random((columns, rows), 1.0, *self._init, next(self._seeds)), name)

    def dense(self, index: int, x: Node, label: str, rows: int, columns: int) -> Node:
        product = self.add("Times", f"W{index}*{label}", self.weight(f"W{index}", rows, columns), x)
        bias = self.keep(parameters.constant(0, (1, rows), 1.0), f"B{index}")
        return self.add("Plus", f"{product.name}+{bias.name}", product, bias)

    def activated(self, index: int, x: Node, name: str) -> Node:
        op = _ACTIVATIONS[self._activations[min(index, len(self._activations) - 1)].lower()]
        x = self.keep(x, name) if op == "None" else self.add(op, name, x)
        return self.add("Dropout", f"Drop{name}", x) if self._has_dropout else x

    def features(self, size: int) -> Node:
        x = self.add("Input", "features", size, tag="feature")
        if not self.config.flag("applyMeanVarNorm", False):
            return x
        statistics = self.add("Mean", "MeanOfFeatures", x), self.add("InvStdDev", "InvStdOfFeatures", x)
        return self.add("PerDimMeanVarNormalization", "MVNormalizedFeatures", x, *statistics)

    def judge(self, scores: Node, size: int) -> None:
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
        self.add("Softmax", "PosteriorProb", scores)


def build(config: Config) -> Blueprint:
    """The network that a `SimpleNetworkBuilder` block describes."""
    config.choice("rnnType", ["SIMPLENET"], "SIMPLENET")
    sizes, builder = config.array("layerSizes", integer), _Builder(config)
    if not 2 <= len(sizes) <= 1000 or min(sizes) < 1:
        raise config.error("layerSizes", "layerSizes needs 2 to 1000 positive sizes, from the input's to the output's.")
    x, last = builder.features(sizes[0]), len(sizes) - 2
    for index in range(last):
        drive = builder.dense(index, x, f"H{index}" if index else "features", sizes[index + 1], sizes[index])
        x = builder.activated(index, drive, f"H{index + 1}")
    builder.judge(builder.keep(builder.dense(last, x, f"H{last - 1}", sizes[-1], sizes[-2]), "HLast"), sizes[-1])
    return Blueprint(builder.nodes)

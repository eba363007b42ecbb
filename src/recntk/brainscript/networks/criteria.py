"""The criteria that sum over a minibatch, spelled as the sum of Python's losses, which have the fast paths."""

from __future__ import annotations

import math

import cntk
from cntk._base.shapes import INFERRED
from cntk._formats.v1.reader import RULES
from cntk._formats.v1.rules import Conversion, Rule
from cntk._graph.variables import Variable


def _vectors(c: Conversion) -> list[Variable] | None:
    """The labels and the predictions as vectors on the labels' axis, if they are of one size."""
    if len(c.operands) != 2 or len({math.prod(x.shape) for x in c.operands}) > 1 or not c.operands[0].dynamic_axes:
        return None
    return [
        x if len(x.shape) == 1 else c.step("Reshape", [x], {"newShape": (INFERRED,)}) for x in c.aligned(c.operands)
    ]


def _cross_entropy(labels: Variable, scores: Variable) -> cntk.Function:
    if not labels.is_sparse:
        # Python's loss is the same only for labels that sum to 1, or for scores that are logarithms of probabilities.
        scores = (scores - cntk.stop_gradient(cntk.reduce_log_sum_exp(scores))).output
    return cntk.cross_entropy_with_softmax(scores, labels)


def _error(labels: Variable, scores: Variable) -> cntk.Function:
    return cntk.classification_error(scores, labels if labels.is_sparse else cntk.hardmax(labels))


def _logistic(labels: Variable, chances: Variable) -> cntk.Function:
    return -cntk.reduce_sum(cntk.log(labels * chances + (1 - labels) * (1 - chances)))


_LOSSES = {
    "CrossEntropyWithSoftmax": _cross_entropy,
    "ClassificationError": _error,
    "SquareError": cntk.squared_error,
    "Logistic": _logistic,
}


def _summed(c: Conversion) -> Variable:
    if (vectors := _vectors(c)) is None:
        return RULES[c.record.op](c)
    return c.result("SumAll", [_LOSSES[c.record.op](*vectors).output])  # type: ignore[operator]


CRITERIA: dict[str, Rule] = dict.fromkeys(_LOSSES, _summed)


def per_sample(total: Variable) -> Variable | None:
    """What a sum over the minibatch adds up, as one number for each sample. None if it is no such sum."""
    node = total._node
    while node is not None and node.primitive.name == "Pass":
        node = node.inputs[0]._node
    if node is None or node.primitive.name != "SumAll" or not (terms := node.inputs[0]).dynamic_axes:
        return None
    return terms if math.prod(terms.shape) == 1 else cntk.reduce_sum(terms).output

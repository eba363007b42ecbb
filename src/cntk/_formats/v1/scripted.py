"""The rules for v1 nodes that only BrainScript and NDL can make, each spelled with several primitives."""

from __future__ import annotations

import math

import numpy as np

from cntk._base.axes import ALL_STATIC, Axis
from cntk._base.shapes import INFERRED
from cntk._formats.v1.rules import Conversion, rule
from cntk._graph.variables import Constant, Variable

_LEFT_OUT = -1e30
"""The score of a word outside the class."""


def _reduced(c: Conversion, x: Variable, operation: str = "Sum") -> Variable:
    return c.step("ReduceElements", [x], {"axis": ALL_STATIC, "reductionOpName": operation})


@rule("CrossEntropy")
def _cross_entropy(c: Conversion) -> Variable:
    labels, chances = c.aligned(c.operands)
    return c.result("SumAll", [c.step("Negate", [c.step("ElementTimes", [labels, c.step("Log", [chances])])])])


@rule("ClassificationError")
def _error(c: Conversion) -> Variable:
    """Scripts often define the error of the best five, and never use it, where there are fewer classes."""
    labels, scores, *top = c.operands
    if top and isinstance(top[0], Constant) and top[0].value.max() > math.prod(scores.shape) > 0:
        top = [c.constant(math.prod(scores.shape))]
    return c.result("ClassificationError", [scores, labels, *top])


@rule("MatrixL1Reg")
def _absolute_sum(c: Conversion) -> Variable:
    return c.result("SumAll", [c.step("Abs", c.operands)])


@rule("MatrixL2Reg")
def _norm(c: Conversion) -> Variable:
    """The smallest number under the root gives a matrix of zeros the gradient 0."""
    squares = c.step("SumAll", [c.step("ElementTimes", c.operands * 2)])
    return c.result("Sqrt", [c.step("Plus", [squares, c.constant(np.finfo(c.record.dtype).tiny)])])


@rule("DummyCriterion")
def _given_gradient(c: Conversion) -> Variable:
    """A criterion whose value and whose gradient both come from the reader."""
    objective, slopes, prediction = c.operands
    linear = c.step("SumAll", [c.step("ElementTimes", c.aligned([slopes, prediction]))])
    nothing = c.step("Minus", [linear, c.step("StopGradient", [linear])])
    return c.result("Plus", [c.step("SumAll", [objective]), nothing])


@rule("ClassBasedCrossEntropyWithSoftmax")
def _class_based(c: Conversion) -> Variable:
    """A label is four numbers: the word, its class, and the range of the words in that class."""
    labels, hidden, weight, class_scores = c.aligned(c.operands)
    word, own_class, first, end = (
        c.step("Slice", [labels], {"axis": Axis(0), "beginIndex": at, "endIndex": at + 1}) for at in range(4)
    )

    def loss(scores: Variable, right: Variable) -> Variable:
        marks = c.step("Equal", [c.constant(np.arange(scores.shape[-1])), right])
        earned = _reduced(c, c.step("Select", [marks, scores, c.constant(0)]))
        return c.step("Minus", [_reduced(c, scores, "LogSum"), earned])

    words = c.constant(np.arange(weight.shape[0]))
    inside = c.step("ElementTimes", [c.step("GreaterEqual", [words, first]), c.step("Less", [words, end])])
    scores = c.step("TransposeTimes", [weight, hidden], {"outputRank": 1})
    word_loss = loss(c.step("Select", [inside, scores, c.constant(_LEFT_OUT)]), word)
    return c.result("SumAll", [c.step("Plus", [word_loss, loss(class_scores, own_class)])])


@rule("KhatriRaoProduct")
def _outer_product(c: Conversion) -> Variable:
    fast, slow = c.aligned(c.operands)
    pairs = [c.step("Reshape", [x], {"newShape": shape}) for x, shape in ((fast, (INFERRED,)), (slow, (INFERRED, 1)))]
    return c.result("Reshape", [c.step("ElementTimes", pairs)], newShape=(INFERRED,))


@rule("LegacyReshape")
def _legacy_reshape(c: Conversion) -> Variable:
    (x,), rows, image = c.operands, c.fields["rows"], c.fields["shape"]
    if x.dynamic_axes and math.prod(x.shape) != rows:
        raise ValueError("it splits or joins the steps of sequences, which only CNTK's own program could do")
    if any(image):
        return c.result("Reshape", newShape=[size or INFERRED for size in image])
    return c.result("Reshape", newShape=(rows,) if x.dynamic_axes else (INFERRED, rows))

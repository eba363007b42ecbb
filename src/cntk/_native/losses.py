"""Translating the ops that compare predictions with targets. All but the cosine add up over the minibatch."""

from __future__ import annotations

from collections.abc import Callable

from cntk._lower.program import Instruction
from cntk._native.rules import first_extreme, sum_all
from cntk._native.statements import Unsupported, View
from cntk._native.translation import Translator, space_of


def _of_samples(compare: Callable[..., View]) -> Callable[..., View]:
    """The rule for the sum of what `compare` gives for the operands of each sample."""

    def rule(t: Translator, instruction: Instruction, x: View, y: View, *others: View) -> View:
        if t.steps or x.shape != y.shape or x.buffer.space is not y.buffer.space:
            raise Unsupported(f"{instruction.op} is in a loop, or broadcasts an operand")
        with t.over(space_of(instruction.inputs[0])):
            return t.reshaped(sum_all(t, instruction, compare(t, x, y, *others)), instruction.output.shape)

    return rule


def _squared_error(t: Translator, x: View, y: View) -> View:
    return t.compute("Square", (), t.compute("Minus", x.shape, x, y), merge="add")


def _cross_entropy(t: Translator, scores: View, labels: View) -> View:
    """The gradient of the scores is the one for labels that sum to 1, whether they do or not."""
    top = t.compute("StopGradient", (), scores, merge="maximum")
    log_of_sum = t.compute("Log", (), t.compute("ExpBelow", (), scores, top, merge="add"))
    shifted = t.compute("Minus", scores.shape, scores, top)
    logs = t.compute("Minus", scores.shape, shifted, t.compute("StopGradient", (), log_of_sum))
    slope = t.compute("Surrogate", (), t.constant(0), log_of_sum)
    return t.compute("Minus", (), slope, t.compute("ElementTimes", (), labels, logs, merge="add"))


def _logistic(t: Translator, chances: View, targets: View, *weights: View) -> View:
    if weights:
        raise Unsupported("a logistic loss has weights")
    return t.compute("Surprise", (), chances, targets, merge="add")


def _miss(t: Translator, scores: View, labels: View, top: View | None = None) -> View:
    """Whether the label is outside the best `top`. Of equal scores the earlier counts as better."""
    shape, scores = scores.shape, t.compute("StopGradient", scores.shape, scores)
    wanted, places = first_extreme(t, labels, (1,) * len(shape), "maximum")
    own = t.compute("Select", (), t.compute("Equal", shape, places, wanted), scores, t.constant(0), merge="add")
    tests = t.compute("GreaterEqual", shape, scores, own), t.compute("Greater", shape, scores, own)
    ahead = t.compute("Select", (), t.compute("Less", shape, places, wanted), *tests, merge="add")
    is_outside = t.compute("GreaterEqual", (), ahead, t.reshaped(top, ()) if top else t.constant(1))
    return t.compute("Select", (), t.compute("Equal", (), own, own), is_outside, t.constant(1))


def _cosine(t: Translator, instruction: Instruction, x: View, y: View) -> View:
    if x.shape != y.shape:
        raise Unsupported("CosDistance broadcasts an operand")

    def direction(v: View) -> View:
        length = t.compute("Sqrt", (), t.compute("Square", (), v, merge="add"))
        return t.compute("ElementTimes", v.shape, v, t.compute("Reciprocal", (), length))

    return t.reshaped(t.compute("ElementTimes", (), direction(x), direction(y), merge="add"), instruction.output.shape)


TOTALS = {
    "SquaredError": _of_samples(_squared_error),
    "CrossEntropyWithSoftmax": _of_samples(_cross_entropy),
    "Logistic": _of_samples(_logistic),
    "ClassificationError": _of_samples(_miss),
}
RULES: dict[str, Callable[..., View]] = {**TOTALS, "CosDistance": _cosine}

"""Metrics: how good a prediction is. No gradient flows through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cntk import ops
from cntk._base.axes import ALL_STATIC, Axis, stored_axis
from cntk._base.borrowed import borrowed
from cntk._function.function import Function
from cntk._graph.primitives.losses import PENALTIES
from cntk._graph.variables import Variable, scalar
from cntk.ops._build import Operand, apply, as_operands, block
from cntk.ops._reductions import reduce_elements

__all__ = ["classification_error", "edit_distance_error", "ndcg_at_1"]
__getattr__ = borrowed(globals(), "division get_data_type print_function sanitize_axis sanitize_input typemap")


def classification_error(
    output_vector: Operand, target_vector: Operand, axis: Any = -1, topN: int = 1, name: str = ""
) -> Function:
    """1 for a sample whose best score is not at its label, else 0; along any axis but the last, the share of misses.

    With `topN` above 1 it is one number for the minibatch: how many samples have their label outside the best `topN`.
    """
    operands, stored = as_operands(output_vector, target_vector), stored_axis(axis)
    if topN < 1:
        raise ValueError(f"classification_error: topN must be 1 or more, got {topN}.")
    if topN > 1:
        if stored != Axis(0):
            raise RuntimeError(f"classification_error: topN={topN} works along the last axis only, got axis={axis}.")
        return apply("ClassificationError", [*operands, scalar(topN)], name=name)
    one = scalar(1, operands[0].dtype)

    def body(scores: Variable, labels: Variable) -> Function:
        if stored == Axis(0):
            return one - ops.times_transpose(ops.hardmax(scores), labels)
        differences = ops.not_equal(labels, ops.equal(scores, reduce_elements(scores, "Max", stored)))
        return reduce_elements(ops.greater_equal(reduce_elements(differences, "Sum", stored), one), "Mean", ALL_STATIC)

    return block("ClassificationError", body, operands, name=name)


def ndcg_at_1(output: Operand, gain: Operand, group: Operand, name: str = "") -> Function:
    """The gain of each group's best-scored sample in percent of its largest, averaged, times the number of samples.

    The samples of a group must follow each other, the largest gain first.
    """
    return apply("NDCG", [output, gain, group], name=name)


def edit_distance_error(
    input_a: Operand,
    input_b: Operand,
    subPen: float = 1,
    delPen: float = 1,
    insPen: float = 1,
    squashInputs: bool = False,
    tokensToIgnore: Sequence[int] = [],
    name: str = "",
) -> Function:
    """The edits from the best classes of `input_a` to those of `input_b`, per token of `input_b`, times the frames.

    The penalties choose among the ways to edit, and then each edit counts as 1. Before that, `squashInputs` merges
    runs of one class, and the classes in `tokensToIgnore` are dropped.
    """
    attrs = dict(zip(PENALTIES, (subPen, delPen, insPen), strict=True))
    options = {"SquashInputs": squashInputs, "TokensToIgnore": tokensToIgnore}
    return apply("EditDistanceError", [input_a, input_b], {**attrs, **options}, name)

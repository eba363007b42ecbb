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
    """1 for a sample whose best score is not at its label, else 0. A trainer reports the mean, the error rate.

    Args:
        output_vector: The scores, before or after a softmax.
        target_vector: One-hot labels, dense or sparse, in the shape of the scores. Not class indices.
        axis: The axis of the classes. If a sample has several axes, count it from the front, and the result is the
            share of its positions that are wrong.
        topN: If above 1, the result is one number for the minibatch: how many samples have their label outside their
            `topN` best scores. `axis` must then be -1.
        name: A name for the node.

    Examples:
        >>> scores, labels = C.input_variable(3), C.input_variable(3)
        >>> data = {scores: np.float32([[1, 9, 2], [1, 9, 2]]), labels: np.float32([[0, 1, 0], [0, 0, 1]])}
        >>> C.classification_error(scores, labels).eval(data)
        array([[0.],
               [1.]], dtype=float32)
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
    """How good each group's best-scored sample is: its gain in percent of the group's largest.

    The result is one number: the mean over the groups, times the number of samples, by which a trainer divides.

    Args:
        output: The score of each sample, a single number.
        gain: How relevant each sample is. Within a group the largest must come first.
        group: The number of each sample's query. The samples of a group must follow each other.
        name: A name for the node.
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
    """How many edits turn one sequence of classes into another, as for a word error rate.

    The result is one number: the minibatch's edits for each token of `input_b`, times the steps of `input_a`, by which
    a trainer divides. The penalties only choose among the ways to edit; each edit then counts as 1.

    Args:
        input_a: A sequence of scores or one-hot vectors. The largest element is the class of a step.
        input_b: The sequence to compare it with, likewise.
        subPen: The penalty for replacing a token.
        delPen: The penalty for deleting one.
        insPen: The penalty for inserting one.
        squashInputs: Whether a run of one class counts as one token, as after CTC.
        tokensToIgnore: Classes that are dropped after that, such as CTC's blank.
        name: A name for the node.

    Examples:
        >>> a, b = C.sequence.input_variable(3), C.sequence.input_variable(3)
        >>> tokens = np.eye(3, dtype=np.float32)
        >>> C.edit_distance_error(a, b).eval({a: [tokens[[0, 1, 2]]], b: [tokens[[0, 2, 2]]]})
        array(1., dtype=float32)
    """
    attrs = dict(zip(PENALTIES, (subPen, delPen, insPen), strict=True))
    options = {"SquashInputs": squashInputs, "TokensToIgnore": tokensToIgnore}
    return apply("EditDistanceError", [input_a, input_b], {**attrs, **options}, name)

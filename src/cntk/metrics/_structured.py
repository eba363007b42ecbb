"""Metrics of whole sequences and rankings. Each is scaled by the number of samples, which a trainer divides by."""

from __future__ import annotations

from collections.abc import Sequence

from cntk._function.function import Function
from cntk._graph.primitives.structured import PENALTIES
from cntk.ops._build import Operand, apply

__all__ = ["edit_distance_error", "ndcg_at_1"]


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

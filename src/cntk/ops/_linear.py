"""Matrix products."""

from __future__ import annotations

from cntk._function.function import Function
from cntk._graph.primitives.linear import NO_INFERRED_INPUT_RANK, REDUCE_SEQUENCE_AXIS
from cntk.ops._build import Operand, broadcast_op

__all__ = [
    "TIMES_NO_INFERRED_INPUT_RANK", "TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK", "times",
    "times_transpose",
]  # fmt: skip

TIMES_NO_INFERRED_INPUT_RANK = NO_INFERRED_INPUT_RANK
TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK = REDUCE_SEQUENCE_AXIS


def times(
    left: Operand,
    right: Operand,
    output_rank: int = 1,
    infer_input_rank_to_map: int = TIMES_NO_INFERRED_INPUT_RANK,
    name: str = "",
) -> Function:
    """The matrix product. The last `output_rank` axes of `right` are kept; its others meet the last ones of `left`.

    If the first size of `right` is inferred, it takes all axes of `left` but the first `infer_input_rank_to_map`.
    """
    attrs = {"outputRank": output_rank, "inferInputRankToMap": infer_input_rank_to_map}
    return broadcast_op("Times", [right, left], attrs, name)


def times_transpose(left: Operand, right: Operand, name: str = "") -> Function:
    """The matrix product of `left` and the transpose of `right`, which has one or two axes."""
    return broadcast_op("TransposeTimes", [right, left], {"outputRank": 1}, name)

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
    """The matrix product, `left @ right`: the last axes of `left` are summed against the first ones of `right`.

    The result has the remaining axes of `left`, then the last `output_rank` axes of `right`. So, unlike in NumPy, two
    vectors give their outer product; `times_transpose` gives their dot product. Dynamic axes broadcast.

    Args:
        left: The data, which may be sparse. One-hot rows look up rows of `right`.
        right: The weights, of shape `(*inputs, *outputs)`. Inferred sizes among `inputs` are taken from `left`.
        output_rank: How many of the last axes of `right` are outputs.
        infer_input_rank_to_map: If 0 or more, and the first size of `right` is inferred, `right` grows to meet all axes
            of `left` but this many first ones. By default it keeps its rank.
            `TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK` also sums the products over each sequence.
        name: A name for the node.

    Examples:
        >>> C.times([1, 2], [[1, 0, 10], [0, 1, 10]]).eval()
        array([ 1.,  2., 30.], dtype=float32)
        >>> C.times(C.input_variable((7, 2, 3)), C.parameter((2, 3, 5))).shape
        (7, 5)
    """
    attrs = {"outputRank": output_rank, "inferInputRankToMap": infer_input_rank_to_map}
    return broadcast_op("Times", [right, left], attrs, name)


def times_transpose(left: Operand, right: Operand, name: str = "") -> Function:
    """The matrix product of `left` and the transpose of `right`. Two vectors give their dot product, of shape `(1,)`.

    Args:
        left: The data, of shape `(..., n)`.
        right: A matrix `(m, n)`, which gives a result `(..., m)`, or a vector `(n,)`, which counts as one row.
        name: A name for the node.

    Examples:
        >>> C.times_transpose([1, 2], [[3, 4], [10, 0], [0, 10]]).eval()
        array([11., 10., 20.], dtype=float32)
    """
    return broadcast_op("TransposeTimes", [right, left], {"outputRank": 1}, name)

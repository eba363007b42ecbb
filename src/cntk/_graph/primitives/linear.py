"""Matrix products. `times(x, w)` is stored as (w, x)."""

from __future__ import annotations

from cntk._base.axes import UNKNOWN_AXES, Axes
from cntk._base.dictionary import SizeT
from cntk._base.shapes import FREE, INFERRED, Shape
from cntk._graph.primitive import InferenceContext, common_axes, primitive

NO_INFERRED_INPUT_RANK = -1
REDUCE_SEQUENCE_AXIS = -2
"""The `inferInputRankToMap` that also sums the product over each sequence."""


def _contract(x: Shape, weight: Shape, output_rank: int, map_rank: int) -> tuple[Shape, Shape, Shape]:
    """The result's shape, and the operands' with the sizes that each learns from the other."""
    if not 1 <= output_rank <= len(weight):
        raise ValueError(f"output_rank must be from 1 to the rank of the right shape {weight}, got {output_rank}")
    if map_rank >= len(x):
        raise ValueError(f"{map_rank} axes cannot be mapped over in the left shape {x}")
    inner, outputs = weight[:-output_rank], weight[-output_rank:]
    if len(inner) > len(x):
        raise RuntimeError(f"the left shape {x} has too few axes for the right shape {weight}")
    if INFERRED in outputs:
        raise ValueError(f"the last {output_rank} sizes of the right shape {weight} cannot be inferred")
    if map_rank >= 0 and weight[0] == INFERRED:
        inner = (INFERRED,) * (len(x) - map_rank - len(inner)) + inner
    mapped, summed = x[: len(x) - len(inner)], x[len(x) - len(inner) :]
    for left, right in zip(summed, inner, strict=True):
        if left != right and min(left, right) >= 0:
            raise ValueError(f"the left shape {x} must end in {inner}, as the right shape {weight} begins")
        if (left, right) == (FREE, INFERRED):
            raise ValueError(f"the right shape {weight} cannot be inferred from a free size of the left shape {x}")
    joint = tuple(left if right < 0 else right for left, right in zip(summed, inner, strict=True))
    return mapped + outputs, mapped + joint, joint + outputs


def _times_axes(context: InferenceContext) -> Axes:
    axes = common_axes(context)
    if context.attrs["inferInputRankToMap"] != REDUCE_SEQUENCE_AXIS or axes == UNKNOWN_AXES:
        return axes
    if len(axes) != 2:
        raise ValueError("the sequence axis cannot be summed over, as the operands have none")
    return axes[:1]


@primitive(
    "Times",
    31,
    2,
    attributes={"outputRank": SizeT, "inferInputRankToMap": int},
    defaults={"inferInputRankToMap": NO_INFERRED_INPUT_RANK},
    axes=_times_axes,
    swapped=True,
)
def _times(context: InferenceContext) -> Shape:
    weight, x = context.shapes
    result, x, weight = _contract(x, weight, context.attrs["outputRank"], context.attrs["inferInputRankToMap"])
    context.refine(0, weight)
    context.refine(1, x)
    return result


@primitive("TransposeTimes", 32, 2, attributes={"outputRank": SizeT}, swapped=True)
def _transpose_times(context: InferenceContext) -> Shape:
    weight, x = context.shapes
    if len(weight) > 2:
        raise RuntimeError(f"the right operand can have two axes at most, got shape {weight}")
    result, x, transposed = _contract(x, (*weight[::-1], 1, 1)[:2], context.attrs["outputRank"], NO_INFERRED_INPUT_RANK)
    context.refine(0, transposed[: len(weight)][::-1])
    context.refine(1, x)
    return result

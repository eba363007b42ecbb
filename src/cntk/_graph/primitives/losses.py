"""Primitives that compare predictions with targets. Most give one number for the whole minibatch."""

from __future__ import annotations

import math

from cntk._base.axes import Axes
from cntk._base.dictionary import Float32, SizeT, vector
from cntk._base.shapes import Shape, is_concrete
from cntk._graph.primitive import InferenceContext, common_axes, declare, no_axes, primitive, same_shape
from cntk._graph.primitives.elementwise import broadcast
from cntk._graph.primitives.sequences import require_scalar
from cntk._graph.variables import Constant, source_of


def _whole_minibatch(context: InferenceContext) -> Axes:
    common_axes(context)
    return ()


def _setting(context: InferenceContext, index: int, meaning: str, least: int) -> int:
    """The whole number that a constant operand holds."""
    operand = source_of(context.operands[index])
    if not isinstance(operand, Constant) or math.prod(operand.shape) != 1:
        raise ValueError(f"{meaning} must be a constant number")
    if (number := int(operand.value.item())) < least:
        raise ValueError(f"{meaning} must be {least} or more, got {number}")
    return number


def _scalar(context: InferenceContext) -> Shape:
    broadcast(context)
    return ()


@primitive("ClassificationError", 36, range(2, 4), axes=_whole_minibatch, stepwise=False)
def _classification_error(context: InferenceContext) -> Shape:
    classes = math.prod(broadcast(context, 2))
    if (
        len(context.operands) == 3
        and _setting(context, 2, "topN", 1) > classes
        and min(context.shapes[0], default=1) > 0
    ):
        raise ValueError(f"topN cannot be more than the {classes} classes")
    return ()


@primitive("CosDistanceWithNegativeSamples", 67, 4, stepwise=False)
def _negative_samples(context: InferenceContext) -> Shape:
    broadcast(context, 2)
    _setting(context, 2, "the shift", 0)
    return (_setting(context, 3, "the number of negative samples", 0) + 1,)


declare("SquaredError", 34, 2, _scalar, axes=_whole_minibatch, stepwise=False)
declare("CrossEntropyWithSoftmax", 35, 2, _scalar, axes=_whole_minibatch, stepwise=False)
declare("Logistic", 48, range(2, 4), _scalar, axes=_whole_minibatch, stepwise=False)
declare("CosDistance", 53, 2, _scalar)


PENALTIES = ("SubstitutionPenalty", "DeletionPenalty", "InsertionPenalty")
LAST_TOKEN = 2**64 - 1
"""The blank's id where it is the last class, however many there are."""


def _require_dynamic(context: InferenceContext) -> None:
    if not all(spec.axes for spec in context.specs):
        raise ValueError("every operand must have dynamic axes")


declare("LabelsToGraph", 63, 1, same_shape)


@primitive(
    "ForwardBackward", 66, 2, attributes={"BlankTokenId": SizeT, "DelayConstraint": int}, axes=no_axes, stepwise=False
)
def _ctc(context: InferenceContext) -> Shape:
    _require_dynamic(context)
    if context.attrs["DelayConstraint"] < -1:
        raise ValueError(f"the delay constraint is a number of frames or -1, not {context.attrs['DelayConstraint']}")
    if all(map(is_concrete, context.shapes)):
        labels, classes = map(math.prod, context.shapes)
        if labels != classes:
            raise ValueError(f"the labels have {labels} classes and the features {classes}")
        if classes <= context.attrs["BlankTokenId"] != LAST_TOKEN:
            raise ValueError(f"the blank, {context.attrs['BlankTokenId']}, is not one of the {classes} classes")
    return ()


@primitive(
    "EditDistanceError",
    61,
    2,
    attributes=dict.fromkeys(PENALTIES, Float32) | {"SquashInputs": bool, "TokensToIgnore": vector(SizeT)},
    axes=no_axes,
    stepwise=False,
)
def _edit_distance(context: InferenceContext) -> Shape:
    _require_dynamic(context)
    broadcast(context)
    return ()


def _ranking(context: InferenceContext) -> Shape:
    _require_dynamic(context)
    for index, role in enumerate(("the scores", "the gains", "the groups")):
        require_scalar(context, index, role)
    return ()


declare("LambdaRank", 59, 3, _ranking, axes=no_axes, stepwise=False)
declare("NDCG", 60, 3, _ranking, axes=no_axes, stepwise=False)
# Known only so that a model which was saved with this criterion opens, and its other outputs run.
declare("LatticeSequenceWithSoftmax", 90, 4, lambda context: (), axes=no_axes, stepwise=False)

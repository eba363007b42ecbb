"""Criteria that judge whole sequences or rankings, and give one number for the minibatch."""

from __future__ import annotations

import math

from cntk._base.dictionary import Float32, SizeT, vector
from cntk._base.shapes import Shape, is_concrete
from cntk._graph.primitive import Site, declare, no_axes, primitive, same_shape
from cntk._graph.primitives.elementwise import broadcast
from cntk._graph.primitives.sequences import require_scalar

PENALTIES = ("SubstitutionPenalty", "DeletionPenalty", "InsertionPenalty")
LAST_TOKEN = 2**64 - 1
"""The blank's id where it is the last class, however many there are."""


def _require_dynamic(site: Site) -> None:
    if not all(spec.axes for spec in site.specs):
        raise ValueError("every operand must have dynamic axes")


declare("LabelsToGraph", 63, 1, same_shape)


@primitive(
    "ForwardBackward", 66, 2, attributes={"BlankTokenId": SizeT, "DelayConstraint": int}, axes=no_axes, stepwise=False
)
def _ctc(site: Site) -> Shape:
    _require_dynamic(site)
    if site.attrs["DelayConstraint"] < -1:
        raise ValueError(f"the delay constraint is a number of frames or -1, not {site.attrs['DelayConstraint']}")
    if all(map(is_concrete, site.shapes)):
        labels, classes = map(math.prod, site.shapes)
        if labels != classes:
            raise ValueError(f"the labels have {labels} classes and the features {classes}")
        if classes <= site.attrs["BlankTokenId"] != LAST_TOKEN:
            raise ValueError(f"the blank, {site.attrs['BlankTokenId']}, is not one of the {classes} classes")
    return ()


@primitive(
    "EditDistanceError",
    61,
    2,
    attributes=dict.fromkeys(PENALTIES, Float32) | {"SquashInputs": bool, "TokensToIgnore": vector(SizeT)},
    axes=no_axes,
    stepwise=False,
)
def _edit_distance(site: Site) -> Shape:
    _require_dynamic(site)
    broadcast(site)
    return ()


def _ranking(site: Site) -> Shape:
    _require_dynamic(site)
    for index, role in enumerate(("the scores", "the gains", "the groups")):
        require_scalar(site, index, role)
    return ()


declare("LambdaRank", 59, 3, _ranking, axes=no_axes, stepwise=False)
declare("NDCG", 60, 3, _ranking, axes=no_axes, stepwise=False)
# Known only so that a model which was saved with this criterion opens, and its other outputs run.
declare("LatticeSequenceWithSoftmax", 90, 4, lambda site: (), axes=no_axes, stepwise=False)

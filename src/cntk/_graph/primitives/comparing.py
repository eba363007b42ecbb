"""Primitives that compare predictions with targets. Most give one number for the whole minibatch."""

from __future__ import annotations

import math

from cntk._base.axes import Axes
from cntk._base.shapes import Shape
from cntk._graph.primitive import Site, common_axes, declare, primitive
from cntk._graph.primitives.elementwise import broadcast
from cntk._graph.variables import Constant, source_of


def _whole_minibatch(site: Site) -> Axes:
    common_axes(site)
    return ()


def _setting(site: Site, index: int, meaning: str, least: int) -> int:
    """The whole number that a constant operand holds."""
    operand = source_of(site.operands[index])
    if not isinstance(operand, Constant) or math.prod(operand.shape) != 1:
        raise ValueError(f"{meaning} must be a constant number")
    if (number := int(operand.value.item())) < least:
        raise ValueError(f"{meaning} must be {least} or more, got {number}")
    return number


def _scalar(site: Site) -> Shape:
    broadcast(site)
    return ()


@primitive("ClassificationError", 36, range(2, 4), axes=_whole_minibatch, stepwise=False)
def _classification_error(site: Site) -> Shape:
    classes = math.prod(broadcast(site, 2))
    if len(site.operands) == 3 and _setting(site, 2, "topN", 1) > classes and min(site.shapes[0], default=1) > 0:
        raise ValueError(f"topN cannot be more than the {classes} classes")
    return ()


@primitive("CosDistanceWithNegativeSamples", 67, 4, stepwise=False)
def _negative_samples(site: Site) -> Shape:
    broadcast(site, 2)
    _setting(site, 2, "the shift", 0)
    return (_setting(site, 3, "the number of negative samples", 0) + 1,)


declare("SquaredError", 34, 2, _scalar, axes=_whole_minibatch, stepwise=False)
declare("CrossEntropyWithSoftmax", 35, 2, _scalar, axes=_whole_minibatch, stepwise=False)
declare("Logistic", 48, range(2, 4), _scalar, axes=_whole_minibatch, stepwise=False)
declare("CosDistance", 53, 2, _scalar)

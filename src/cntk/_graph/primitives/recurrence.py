"""The primitives from which recurrences are made: the two delays, and moving data to another's dynamic axes."""

from __future__ import annotations

from cntk._base.axes import UNKNOWN_AXES, Axes
from cntk._base.dictionary import SizeT
from cntk._base.shapes import UNKNOWN_SHAPE, Shape
from cntk._graph.primitive import Site, declare, same_shape
from cntk._graph.primitives.elementwise import broadcast

DELAYS = {"PastValue": 37, "FutureValue": 38}


def _delay_axes(site: Site) -> Axes:
    axes = site.specs[0].axes
    if axes != UNKNOWN_AXES and len(axes) != 2:
        raise RuntimeError("the operand must be a sequence")
    if not site.attrs["offset"]:
        raise ValueError("the time step must be at least 1")
    return axes


def _delay_shape(site: Site) -> Shape:
    joint = broadcast(site)
    # Where nothing else in a cycle tells the shape, even a scalar initial state has to.
    return next(shape for shape in (joint, *site.shapes) if shape != UNKNOWN_SHAPE)


def _reconciled_axes(site: Site) -> Axes:
    if not site.specs[1].axes:
        raise ValueError("the operand whose dynamic axes are to be taken has none")
    return site.specs[1].axes


for _name, _code in DELAYS.items():
    declare(_name, _code, 2, _delay_shape, attributes={"offset": SizeT}, axes=_delay_axes, guesses=True)
declare("ReconcileDynamicAxis", 50, 2, same_shape, axes=_reconciled_axes)

"""Picking frames of sequences by position or by a condition, and putting them back."""

from __future__ import annotations

import operator
from typing import Any

from cntk._function.composing import combined
from cntk._function.function import Function
from cntk._graph.primitives.sequences import ADDING, SCALING
from cntk._graph.variables import Variable, scalar
from cntk.ops._build import Operand, apply, as_operands, block

__all__ = ["first", "gather", "is_first", "is_last", "last", "scatter", "slice", "where"]

AxisInfo = tuple[int, int] | None


def _dynamic(op: str, seq: Operand) -> Variable:
    (variable,) = as_operands(seq)
    if not variable.dynamic_axes:
        raise ValueError(f"sequence.{op} needs a sequence, got {variable}.")
    return variable


def _near_end(seq: Variable, steps: int) -> Function:
    """1 on the first `steps` frames, or for a negative number on as many last ones, and 0 on the rest."""
    zeros = apply("ReconcileDynamicAxis", [scalar(0), seq])
    return apply("PastValue" if steps > 0 else "FutureValue", [zeros, scalar(1)], {"offset": abs(steps)})


def _rows(source: Operand, condition: Operand, info: AxisInfo) -> Function:
    """The rows of `source` that a condition selects."""
    if info is not None and (not isinstance(info, tuple | list) or len(info) != 2):
        raise TypeError(f"new_sequence_axis_typeinfo must be a pair (factor, offset), got {info!r}.")
    steps = apply("Where", [condition], None if info is None else {SCALING: info[0], ADDING: info[1]})
    return apply("PackedIndex", [source, steps])


def is_first(seq: Operand, name: str = "") -> Function:
    """A sequence of numbers: 1 at the first frame of `seq`, 0 at the others."""
    return block("Sequence::IsFirst", lambda x: _near_end(x, 1), [_dynamic("is_first", seq)], name=name)


def is_last(seq: Operand, name: str = "") -> Function:
    """A sequence of numbers: 1 at the last frame of `seq`, 0 at the others."""
    return block("Sequence::IsLast", lambda x: _near_end(x, -1), [_dynamic("is_last", seq)], name=name)


def slice(seq: Operand, begin_index: int, end_index: int, name: str = "") -> Function:
    """The frames from `begin_index` up to `end_index`. Negative indices count from the end, and an end of 0 is the end.

    The result has a sequence axis of its own, or none if the range is one frame long. No sequence may come out empty.
    """
    variable, begin, end = _dynamic("slice", seq), operator.index(begin_index), operator.index(end_index)
    if not begin and not end:
        return Function._composite(variable._node) if variable._node else combined([variable], "")

    def body(x: Variable) -> Function:
        def side(index: int, inverted: bool) -> Any:
            return apply("Minus", [scalar(1), _near_end(x, index)]) if inverted else _near_end(x, index)

        sides = [side(index, inverted) for index, inverted in ((begin, begin > 0), (end, end < 0)) if index]
        inside = apply("ElementTimes", sides) if len(sides) == 2 else sides[0]
        return apply("GatherPacked", [x, _rows(x, inside, (int(end <= begin), end - begin))])

    return block("Sequence::Slice", body, [variable], name=name)


def first(seq: Operand, name: str = "") -> Function:
    """The first frame of each sequence."""
    return slice(seq, 0, 1, name)


def last(seq: Operand, name: str = "") -> Function:
    """The last frame of each sequence."""
    return slice(seq, -1, 0, name)


def where(condition: Operand, name: str = "") -> Function:
    """The positions of the frames, each repeated as often as `condition` says there. Fractions add up over time."""
    return apply("Where", [condition], name=name)


def gather(seq: Operand, condition: Operand, new_sequence_axis_typeinfo: AxisInfo = None, name: str = "") -> Function:
    """The frames of `seq` at the positions `where(condition)`.

    Results of one condition share a new sequence axis. So do all with the same `new_sequence_axis_typeinfo`, a pair
    (a, b) which declares that a sequence of n frames gives a * n + b.
    """

    def body(x: Variable, flags: Variable) -> Function:
        return apply("GatherPacked", [x, _rows(x, flags, new_sequence_axis_typeinfo)])

    return block("Sequence::Gather", body, [seq, condition], name=name)


def scatter(seq: Operand, condition: Operand, new_sequence_axis_typeinfo: AxisInfo = None, name: str = "") -> Function:
    """The reverse of `gather`: zeros as long as `condition`, with the frames of `seq` added at `where(condition)`."""

    def body(x: Variable, flags: Variable) -> Function:
        return apply("ScatterPacked", [x, _rows(flags, flags, new_sequence_axis_typeinfo), flags])

    return block("Sequence::Scatter", body, [seq, condition], name=name)

"""Ops along the sequence axis, known as `cntk.sequence`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from cntk._base.axes import BATCH, SEQUENCE, Axis, stored_axis
from cntk._base.borrowed import borrowed
from cntk._base.deprecation import warn_older
from cntk._base.options import default_override_or, option
from cntk._function.function import Function, combined
from cntk._graph.primitives.sequences import ADDING, NO_MASK, PADDING, SCALING
from cntk._graph.variables import Variable, scalar
from cntk.ops._build import Operand, apply, as_operands, block
from cntk.ops._elementwise import element_divide
from cntk.ops._reductions import reduce_elements
from cntk.ops._structure import alias

__all__ = [
    "broadcast_as",
    "delay",
    "first",
    "future_value",
    "gather",
    "input",
    "input_variable",
    "is_first",
    "is_last",
    "last",
    "past_value",
    "reduce_max",
    "reduce_sum",
    "scatter",
    "slice",
    "softmax",
    "unpack",
    "where",
]
__getattr__ = borrowed(globals(), "Axis default_override_or get_data_type sanitize_axis sanitize_input typemap")

AxisInfo = tuple[int, int] | None


def input_variable(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = SEQUENCE,
    name: str = "",
) -> Variable:
    """A variable that sequences are fed to. Inputs that share `sequence_axis` must get equal lengths."""
    dtype = option(input_variable, "dtype", dtype)
    return Variable(shape, dtype, needs_gradient, is_sparse, [BATCH, sequence_axis], name)


def input(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = SEQUENCE,
    name: str = "",
) -> Variable:
    """The older name of `input_variable`."""
    warn_older("sequence.input", "cntk.sequence.input_variable")
    return input_variable(shape, dtype, needs_gradient, is_sparse, sequence_axis, name)


def past_value(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Function:
    """Each step gets the value from `time_step` steps earlier, or `initial_state`, by default 0, if there is none."""
    return apply("PastValue", [x, 0 if initial_state is None else initial_state], {"offset": time_step}, name)


def future_value(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Function:
    """Each step gets the value from `time_step` steps later, or `initial_state`, by default 0, if there is none."""
    return apply("FutureValue", [x, 0 if initial_state is None else initial_state], {"offset": time_step}, name)


def delay(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Any:
    """`past_value` for a positive `time_step`, `future_value` for a negative one, and `x` itself for 0."""
    if time_step:
        return (past_value if time_step > 0 else future_value)(x, initial_state, abs(time_step), name)
    return alias(x, name) if name else x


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


def unpack(x: Operand, padding_value: float, no_mask_output: bool = False, name: str = "") -> Function:
    """Each sequence as one tensor, with time as a free first axis, padded to the longest of the minibatch.

    Unless `no_mask_output` is set, a second output is 1 for real frames and 0 for padding.
    """
    return apply("UnpackSequenceOp", [x], {PADDING: padding_value, NO_MASK: no_mask_output}, name)


def broadcast_as(operand: Operand, broadcast_as_operand: Operand, name: str = "") -> Function:
    """`operand`, which has one value per sequence, repeated for each frame of the other operand."""
    operands = [operand, broadcast_as_operand]
    return block("Sequence::BroadcastAs", lambda *both: apply("ReconcileDynamicAxis", both), operands, name=name)


def _reduce(seq: Operand, kind: str, neutral: float, name: str) -> Function:
    def body(x: Variable) -> Function:
        return reduce_elements(unpack(x, neutral, True, name), kind, stored_axis(0), keep=False)

    return block("Sequence::ReduceElements", body, [seq], name=name)


def reduce_sum(seq: Operand, name: str = "") -> Function:
    """The sum of each sequence's frames."""
    return _reduce(seq, "Sum", 0, name)


def reduce_max(seq: Operand, name: str = "") -> Function:
    """The largest of each sequence's frames, element by element."""
    return _reduce(seq, "Max", -math.inf, name)


def softmax(seq: Operand, name: str = "") -> Function:
    """The softmax over time, for each element of the frames on its own."""

    def body(x: Variable) -> Function:
        weights = apply("Exp", [apply("Minus", [x, broadcast_as(reduce_max(x), x)])])
        return element_divide(weights, broadcast_as(reduce_sum(weights), x))

    return block("Sequence::Softmax", body, [seq], name=name)

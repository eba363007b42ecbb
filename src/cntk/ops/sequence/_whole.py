"""Ops that take a sequence as a whole: padding it, reducing it, and repeating a value along it."""

from __future__ import annotations

import math

from cntk._base.axes import stored_axis
from cntk._function.function import Function
from cntk._graph.primitives.sequences import NO_MASK, PADDING
from cntk._graph.variables import Variable
from cntk.ops._arithmetic import element_divide
from cntk.ops._build import Operand, apply, block
from cntk.ops._reductions import reduce_elements

__all__ = ["broadcast_as", "reduce_max", "reduce_sum", "softmax", "unpack"]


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

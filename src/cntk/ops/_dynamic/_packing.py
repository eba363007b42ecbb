"""Turning a static axis into a dynamic one, and back."""

from __future__ import annotations

from cntk._function.function import Function
from cntk.ops._build import Operand, apply

__all__ = ["to_batch", "to_sequence", "to_sequence_like", "unpack_batch"]


def to_sequence(
    x: Operand, sequence_lengths: Operand = None, sequence_axis_name_prefix: str = "toSequence_", name: str = ""
) -> Function:
    """Each sample's first axis as a new sequence axis, cut to `sequence_lengths` if these are given."""
    operands = [x] if sequence_lengths is None else [x, sequence_lengths]
    return apply("ToSequenceOp", operands, {"sequenceAxis": sequence_axis_name_prefix}, name)


def to_sequence_like(x: Operand, dynamic_axes_like: Operand, name: str = "") -> Function:
    """Each sample's first axis as the sequence axis of another operand: the reverse of `sequence.unpack`."""
    return apply("ToSequenceLikeOp", [x, dynamic_axes_like], name=name)


def to_batch(x: Operand, name: str = "") -> Function:
    """The first axis of a tensor without dynamic axes as the batch axis."""
    return apply("ToBatchAxis", [x], name=name)


def unpack_batch(x: Operand, name: str = "") -> Function:
    """The whole minibatch as one tensor, with the batch axis as a free first axis."""
    return apply("UnpackBatchAxis", [x], name=name)

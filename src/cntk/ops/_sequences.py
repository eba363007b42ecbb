"""Ops that make, remove or run along dynamic axes."""

from __future__ import annotations

from cntk._function.function import Function
from cntk.ops._build import Operand, apply

__all__ = [
    "forward_backward",
    "labels_to_graph",
    "optimized_rnnstack",
    "to_batch",
    "to_sequence",
    "to_sequence_like",
    "unpack_batch",
]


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


def labels_to_graph(labels: Operand, name: str = "") -> Function:
    """Labels for `forward_backward`: one per frame, with a 2 in a token's place where it begins and 1 as it goes on."""
    return apply("LabelsToGraph", [labels], name=name)


def forward_backward(
    graph: Operand, features: Operand, blankTokenId: int, delayConstraint: int = -1, name: str = ""
) -> Function:
    """The CTC loss of unnormalized scores, summed over the minibatch.

    Unless `delayConstraint` is -1, only those alignments count in which each token has ended that many frames after
    the next one begins in the labels. As in CNTK, a positive one also keeps the last token going until the last frame
    but one.
    """
    attrs = {"BlankTokenId": blankTokenId, "DelayConstraint": delayConstraint}
    return apply("ForwardBackward", [graph, features], attrs, name)


def optimized_rnnstack(
    operand: Operand,
    weights: Operand,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool = False,
    recurrent_op: str = "lstm",
    name: str = "",
) -> Function:
    """Layers of "lstm", "gru", "rnnTanh" or "rnnReLU" cells over whole sequences, starting from zeros.

    `weights` holds all matrices and biases in cuDNN's order; give it the shape `(InferredDimension, hidden_size)` to
    have its size worked out. A bidirectional layer puts the forward state before the backward one.
    """
    attrs = {
        "hiddenSize": hidden_size,
        "numLayers": num_layers,
        "bidirectional": bidirectional,
        "recurrentOp": recurrent_op,
    }
    return apply("OptimizedRNNStack", [operand, weights], attrs, name)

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
    """Each sample as a sequence along its first static axis, on a new sequence axis.

    Args:
        x: An operand with a batch axis and no sequence axis.
        sequence_lengths: For each sample, how many of its steps to keep. By default all.
        sequence_axis_name_prefix: How the name of the new axis begins.
        name: A name for the node.

    Examples:
        >>> steps = C.to_sequence(C.input_variable((7, 3)))
        >>> steps.shape, len(steps.dynamic_axes)
        ((3,), 2)
    """
    operands = [x] if sequence_lengths is None else [x, sequence_lengths]
    return apply("ToSequenceOp", operands, {"sequenceAxis": sequence_axis_name_prefix}, name)


def to_sequence_like(x: Operand, dynamic_axes_like: Operand, name: str = "") -> Function:
    """Each sample as a sequence along its first static axis, as long as another: the reverse of `sequence.unpack`.

    Args:
        x: An operand with a batch axis and no sequence axis.
        dynamic_axes_like: The sequence whose axis and lengths the result has. Its values are not used.
        name: A name for the node.

    Examples:
        >>> x = C.sequence.input_variable(3)
        >>> padded = C.sequence.unpack(x, 0, no_mask_output=True)
        >>> C.to_sequence_like(padded, x).dynamic_axes == x.dynamic_axes
        True
    """
    return apply("ToSequenceLikeOp", [x, dynamic_axes_like], name=name)


def to_batch(x: Operand, name: str = "") -> Function:
    """A tensor as a minibatch: its first static axis becomes the batch axis. The reverse of `unpack_batch`.

    Args:
        x: An operand without dynamic axes.
        name: A name for the node.

    Examples:
        >>> C.to_batch(C.constant(0, shape=(8, 3))).shape
        (3,)
    """
    return apply("ToBatchAxis", [x], name=name)


def unpack_batch(x: Operand, name: str = "") -> Function:
    """The whole minibatch as one tensor, so that ops can work across samples.

    The batch axis becomes the first static axis, of size `FreeDimension` (-3).

    Args:
        x: An operand with a batch axis and no sequence axis.
        name: A name for the node.

    Examples:
        >>> C.unpack_batch(C.input_variable(5)).shape
        (-3, 5)
    """
    return apply("UnpackBatchAxis", [x], name=name)


def labels_to_graph(labels: Operand, name: str = "") -> Function:
    """The labels of a sequence, for the first argument of `forward_backward`.

    Args:
        labels: A vector for each frame, with a 2 in a token's place on the frame where it begins and a 1 as it goes on.
        name: A name for the node.
    """
    return apply("LabelsToGraph", [labels], name=name)


def forward_backward(
    graph: Operand, features: Operand, blankTokenId: int, delayConstraint: int = -1, name: str = ""
) -> Function:
    """The CTC loss (connectionist temporal classification), as one number: the sum over the minibatch.

    A sequence whose tokens cannot be aligned with its frames adds 1e11 and gets no gradient.

    Args:
        graph: The labels, from `labels_to_graph`. There must be one for each frame of `features`.
        features: A sequence of scores for the tokens and the blank, before any softmax.
        blankTokenId: The index of the blank among the scores.
        delayConstraint: Unless it is -1, only those alignments count in which each token has ended this many frames
            after the next one begins in the labels. As in CNTK, a positive one also keeps the last token going until
            the last frame but one.
        name: A name for the node.

    Examples:
        >>> labels, scores = C.sequence.input_variable(2), C.sequence.input_variable(2)
        >>> loss = C.forward_backward(C.labels_to_graph(labels), scores, blankTokenId=1)
        >>> data = {labels: [np.array([[2, 0], [1, 0]], np.float32)], scores: [np.zeros((2, 2), np.float32)]}
        >>> round(float(np.exp(-loss.eval(data))), 2)  # three of the four paths spell the token
        0.75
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
    """A stack of recurrent layers over whole sequences, with all weights in one parameter. States start at 0.

    The result is the last layer's state at each step. Unlike in CNTK 2.7, no GPU is needed.

    Args:
        operand: A sequence of vectors.
        weights: All matrices, then all biases, in cuDNN's order. Give a parameter of shape
            `(InferredDimension, hidden_size)` to have its size worked out.
        hidden_size: The size of a layer's state in one direction.
        num_layers: How many layers there are.
        bidirectional: Whether each layer also runs backwards. Its output is then the forward state and the backward
            one, joined.
        recurrent_op: The cell: "lstm", "gru", "rnnTanh" or "rnnReLU".
        name: A name for the node.

    Examples:
        >>> weights = C.parameter((C.InferredDimension, 4), init=C.glorot_uniform())
        >>> C.optimized_rnnstack(C.sequence.input_variable(3), weights, 4, 2, bidirectional=True).shape
        (8,)
    """
    attrs = {
        "hiddenSize": hidden_size,
        "numLayers": num_layers,
        "bidirectional": bidirectional,
        "recurrentOp": recurrent_op,
    }
    return apply("OptimizedRNNStack", [operand, weights], attrs, name)

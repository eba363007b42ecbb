"""Connectionist temporal classification."""

from __future__ import annotations

from cntk._function.function import Function
from cntk.ops._build import Operand, apply

__all__ = ["forward_backward", "labels_to_graph"]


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

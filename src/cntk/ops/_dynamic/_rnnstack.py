"""A stack of recurrent layers as one op."""

from __future__ import annotations

from cntk._function.function import Function
from cntk.ops._build import Operand, apply

__all__ = ["optimized_rnnstack"]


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

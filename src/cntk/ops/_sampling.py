"""Ops that draw random numbers: dropout and the sampling of classes."""

from __future__ import annotations

from cntk._base.seeds import AUTO_SEED
from cntk._function.function import Function
from cntk._graph.primitives.sampling import new_stream
from cntk.ops._build import Operand, apply

__all__ = ["dropout"]


def dropout(x: Operand, dropout_rate: float = 0.0, seed: int = AUTO_SEED, name: str = "") -> Function:
    """In training, set each element to 0 with probability `dropout_rate` and scale the rest up to keep the mean."""
    if not 0 <= dropout_rate < 1:
        raise ValueError(f"The dropout rate must be at least 0 and below 1, got {dropout_rate}.")
    return apply("Dropout", [x], {"dropoutRate": dropout_rate, **new_stream(seed)}, name)

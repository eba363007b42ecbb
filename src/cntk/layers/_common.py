"""What layers do with their arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from cntk import ops
from cntk._base.shapes import INFERRED
from cntk._function.function import Function
from cntk._graph.initializers import constant_initializer
from cntk._graph.variables import Constant
from cntk.initializer import initializer_with_rank

INFERRED_SHAPE = (INFERRED,)


def ranked(init: Any, ranks: Mapping[str, int] | None = None) -> Any:
    """What a weight starts from: an array as it is, or an initializer that knows the ranks of outputs and filter."""
    if init is None:
        raise ValueError("`init` must be an initializer, a number or an array, not None.")
    if np.isscalar(init):
        return constant_initializer(float(np.asarray(init)))
    return initializer_with_rank(init, **ranks) if ranks and isinstance(init, dict) else init


def as_state(state: Any) -> Any:
    """An initial state, or each of a tuple of them, as something that a graph can read. None stands for 0."""
    if isinstance(state, tuple):
        return tuple(map(as_state, state))
    if state is None:
        return Constant(0)
    if np.isscalar(state):
        return Constant(state, shape=(1,))
    return Constant(state) if isinstance(state, np.ndarray) else state


def named(layer: Any, name: str) -> Any:
    """The layer with a last op of this name, or the layer itself if the name is empty."""
    if not name:
        return layer
    function = Function(layer)
    return ops.alias(function, name) if len(function.outputs) == 1 else ops.combine(function, name=name)

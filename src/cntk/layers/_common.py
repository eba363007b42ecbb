"""What layers do with their arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cntk import ops
from cntk._base.options import option
from cntk._base.shapes import INFERRED
from cntk._function.function import Function
from cntk._graph.initializers import constant_initializer
from cntk._graph.variables import Constant
from cntk.initializer import initializer_with_rank

INFERRED_SHAPE = (INFERRED,)


def resolved(layer: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A layer's arguments by name, with what `default_options` says in place of the defaults that follow it."""
    return {name: option(layer, name, value) for name, value in arguments.items()}


def per_axis(value: Any, rank: int, what: str) -> tuple[Any, ...]:
    """One value for each axis of a window, from one for all or one for each."""
    values = tuple(value) if isinstance(value, tuple | list | np.ndarray) else (value,)
    if len(values) not in (1, rank):
        raise ValueError(f"{what} must be one value or one for each of the filter's {rank} axes, got {value}.")
    return values * rank if len(values) == 1 else values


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

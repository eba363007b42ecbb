"""The parts from which recurrent layers are made."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from cntk import ops
from cntk._function.view import as_variable
from cntk._graph.variables import Variable
from cntk.layers import _common
from cntk.layers._cells import GRU, LSTM, RNNStep, RNNUnit, Stabilizer, identity

__all__ = ["GRU", "LSTM", "ForwardDeclaration", "RNNStep", "RNNUnit", "Stabilizer", "UntestedBranchError", "identity"]

# Libraries with layers of their own import these.
_INFERRED = _common.INFERRED_SHAPE
_get_initial_state_or_default = _common.as_state
_initializer_for = _common.ranked
_inject_name = _common.named


def ForwardDeclaration(name: str = "forward_declaration") -> Any:
    """A placeholder for a value that is defined later. Its `resolve_to(value)` closes the loop."""
    declared: Any = ops.placeholder(name=name)
    declared.resolve_to = functools.partial(_resolve, declared)
    return declared


def _resolve(declared: Variable, var: Any) -> None:
    value = as_variable(var)
    value.owner.replace_placeholders({declared: value})


def UntestedBranchError(name: str) -> NoReturn:
    """Raise NotImplementedError for the case that `name` describes."""
    raise NotImplementedError(f"This case is not supported: {name}")

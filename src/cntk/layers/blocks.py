"""The parts from which recurrent layers are made."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import numpy as np

from cntk import ops
from cntk._base.axes import BATCH, SEQUENCE
from cntk._base.borrowed import borrowed
from cntk._base.deprecation import renamed, warn_older
from cntk._base.options import default_override_or
from cntk._function.view import as_variable
from cntk._graph.variables import Variable
from cntk.layers import _common
from cntk.layers._cells import GRU, LSTM, RNNStep, RNNUnit, Stabilizer, identity

__all__ = [
    "GRU", "LSTM", "ForwardDeclaration", "Input", "Placeholder", "RNNStep", "RNNUnit", "Stabilizer",
    "UntestedBranchError", "identity",
]  # fmt: skip
__getattr__ = borrowed(
    globals(),
    "BlockFunction Constant Function InferredDimension Parameter _as_tuple alias combine default_override_or division "
    "get_default_override glorot_uniform placeholder sigmoid slice softplus tanh times",
)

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


def Input(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = True,
    is_sparse: bool = False,
    dynamic_axes: Any = (BATCH, SEQUENCE),
    name: str = "",
) -> Variable:
    """The older spelling of `cntk.sequence.input_variable`.

    Args:
        shape: The shape of one sample.
        dtype: The type of its elements.
        needs_gradient: Whether gradients with respect to it can be asked for.
        is_sparse: Whether its data is sparse.
        dynamic_axes: Its dynamic axes, by default the batch axis and the sequence axis.
        name: The variable's name.
    """
    warn_older("Input", "cntk.sequence.input_variable")
    return ops.input_variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


Placeholder = renamed("Placeholder", "cntk.placeholder", ops.placeholder)

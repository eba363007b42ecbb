"""Sequence inputs, and shifting a sequence in time."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from cntk._base.axes import BATCH, SEQUENCE, Axis
from cntk._base.options import default_override_or, option
from cntk._function.function import Function
from cntk._graph.variables import Variable
from cntk.ops._build import Operand, apply
from cntk.ops._structure import alias

__all__ = ["delay", "future_value", "input", "input_variable", "past_value"]


def input_variable(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = SEQUENCE,
    name: str = "",
) -> Variable:
    """A variable that sequences are fed to. Inputs that share `sequence_axis` must get equal lengths."""
    dtype = option(input_variable, "dtype", dtype)
    return Variable(shape, dtype, needs_gradient, is_sparse, [BATCH, sequence_axis], name)


def input(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = SEQUENCE,
    name: str = "",
) -> Variable:
    """The older name of `input_variable`."""
    warnings.warn("sequence.input is deprecated; call sequence.input_variable.", DeprecationWarning, stacklevel=2)
    return input_variable(shape, dtype, needs_gradient, is_sparse, sequence_axis, name)


def past_value(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Function:
    """Each step gets the value from `time_step` steps earlier, or `initial_state`, by default 0, if there is none."""
    return apply("PastValue", [x, 0 if initial_state is None else initial_state], {"offset": time_step}, name)


def future_value(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Function:
    """Each step gets the value from `time_step` steps later, or `initial_state`, by default 0, if there is none."""
    return apply("FutureValue", [x, 0 if initial_state is None else initial_state], {"offset": time_step}, name)


def delay(x: Operand, initial_state: Operand = None, time_step: int = 1, name: str = "") -> Any:
    """`past_value` for a positive `time_step`, `future_value` for a negative one, and `x` itself for 0."""
    if time_step:
        return (past_value if time_step > 0 else future_value)(x, initial_state, abs(time_step), name)
    return alias(x, name) if name else x

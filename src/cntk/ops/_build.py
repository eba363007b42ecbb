"""What every op does with its arguments: turn data into constants, and make the node or block."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cntk._base.shapes import FLOATS, DType
from cntk._function.function import Function
from cntk._graph.blocks import make_block
from cntk._graph.nodes import make_node
from cntk._graph.primitives import PRIMITIVES
from cntk._graph.specs import Spec, TypeRecord
from cntk._graph.variables import Constant, Kind, Variable, as_variable
from cntk._values.arrays import NDArrayView

Operand = Any
"""A variable, a function with one output, or data that is to become a constant."""


def dtype_of(*operands: Operand) -> DType | None:
    """The type for constants among these operands: the widest of the variables', or else of the data's."""
    typed = [as_variable(operand).dtype for operand in operands if isinstance(operand, Variable | Function)]
    data = [operand for operand in operands if not isinstance(operand, Variable | Function)]
    given = [each.dtype if isinstance(each, np.ndarray | np.floating | NDArrayView) else np.float32 for each in data]
    return next((dtype for group in (typed, given) for dtype in FLOATS if dtype in group), None)


def as_operand(operand: Operand, dtype: DType | None = None) -> Variable:
    """A variable as it is, a function's output, or a constant of the given type for data."""
    if isinstance(operand, Variable | Function):
        return as_variable(operand)
    if operand is None or isinstance(operand, TypeRecord | str) or (isinstance(operand, list) and not operand):
        raise ValueError(f"An operand must be a variable, a function, a number or an array, got {operand!r}.")
    if isinstance(operand, list | tuple) and any(isinstance(each, Variable | Function) for each in operand):
        raise TypeError("A list of variables or functions is not an operand; pass them one by one, or splice them.")
    return Constant(operand, dtype=dtype or np.float32)


def as_operands(*operands: Operand) -> list[Variable]:
    """All operands as variables, with data made constants of their common type."""
    if all(isinstance(operand, Variable | Function) for operand in operands):
        return [as_variable(operand) for operand in operands]
    dtype = dtype_of(*operands)
    return [as_operand(operand, dtype) for operand in operands]


def single_precision(*operands: Operand) -> list[Variable]:
    """Like `as_operands`, for the ops that compute in float32 when they are given nothing but data."""
    if any(isinstance(operand, Variable | Function) for operand in operands):
        return as_operands(*operands)
    return [as_operand(operand) for operand in operands]


def _variables(operands: Sequence[Operand]) -> list[Variable]:
    return single_precision(*operands) if len(operands) == 1 else as_operands(*operands)


def apply(op: str, operands: Sequence[Operand], attrs: Mapping[str, Any] | None = None, name: str = "") -> Function:
    """A primitive on operands in the stored order. An only operand that is data becomes float32."""
    return Function._composite(make_node(PRIMITIVES[op], _variables(operands), attrs, name))


def over_sequence(operands: Sequence[Operand]) -> list[Variable]:
    """The operands, with those that have only a batch axis repeated along the sequence axis of another."""
    variables = as_operands(*operands)
    sequence = next((variable for variable in variables if variable._spec.is_sequence), None)
    return [
        apply("ReconcileDynamicAxis", [variable, sequence]).output
        if sequence is not None and variable.dynamic_axes == sequence.dynamic_axes[:1]
        else variable
        for variable in variables
    ]


def broadcast_op(
    op: str, operands: Sequence[Operand], attrs: Mapping[str, Any] | None = None, name: str = ""
) -> Function:
    """Like `apply`, for a primitive whose operands broadcast from a batch to a sequence."""
    return apply(op, over_sequence(operands), attrs, name)


def block(
    op_name: str,
    body: Callable[..., Function],
    operands: Sequence[Operand],
    attrs: Mapping[str, Any] | None = None,
    name: str = "",
) -> Function:
    """An op made of others: `body` is called with a placeholder of unknown type for each operand.

    A block's attributes are only a record for readers of the graph, and must be given in the types that files need.
    """
    actuals = _variables(operands)
    formals = [Variable._make(Kind.Placeholder, Spec(), actual.name) for actual in actuals]
    bindings = list(zip(formals, actuals, strict=True))
    return Function._composite(make_block(body(*formals)._node, bindings, op_name, attrs, name))

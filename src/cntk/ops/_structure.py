"""Ops that arrange the graph and compute nothing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from cntk._function.composing import combined
from cntk._function.function import Function
from cntk._function.view import View, as_variable
from cntk._graph.blocks import make_block
from cntk.ops._build import Operand, apply

__all__ = ["alias", "as_block", "as_composite", "combine", "reconcile_dynamic_axes", "stop_gradient"]


def all_outputs(operands: tuple[Any, ...]) -> list[Any]:
    """Operands given one by one or as one list, with each function replaced by its outputs."""
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    return [each for operand in listed for each in (operand.outputs if isinstance(operand, View) else [operand])]


def combine(*operands: Any, name: str = "") -> Function:
    """One function whose outputs are all those of the operands, so that they are computed in one pass."""
    return combined(all_outputs(operands), name)


def as_block(
    composite: Any, block_arguments_map: Iterable[tuple[Any, Any]], block_op_name: str, block_instance_name: str = ""
) -> Function:
    """Wrap a graph over placeholders as one op. The map pairs each placeholder with its operand."""
    body = composite if isinstance(composite, View) else combine(composite)
    bindings = [(as_variable(formal), as_variable(actual)) for formal, actual in block_arguments_map]
    return Function._composite(make_block(body._node, bindings, block_op_name, name=block_instance_name))


def as_composite(root_function: Function, name: str = "") -> Function:
    """The function for the whole graph below a primitive."""
    return root_function if root_function.is_composite else Function._composite(root_function._node, name)


def alias(x: Operand, name: str = "") -> Function:
    """`x` under another name."""
    return apply("NoOp", [x], name=name)


def stop_gradient(input: Operand, name: str = "") -> Function:
    """The operand's value, through which no gradient flows back."""
    return apply("StopGradient", [input], name=name)


def reconcile_dynamic_axes(x: Operand, dynamic_axes_as: Operand, name: str = "") -> Function:
    """`x` on the dynamic axes of the other operand: repeated along those it lacks, else with equal lengths."""
    return apply("ReconcileDynamicAxis", [x, dynamic_axes_as], name=name)

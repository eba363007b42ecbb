"""Ops that arrange the graph, or act on it, and compute nothing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from cntk._base.dtypes import CODE_OF_DTYPE, as_dtype
from cntk._base.shapes import as_shape
from cntk._function.composing import combined
from cntk._function.function import Function
from cntk._function.view import View, as_variable
from cntk._graph.blocks import make_block
from cntk.ops._build import Operand, apply, as_operands

__all__ = [
    "alias", "as_block", "as_composite", "assign", "combine", "custom_proxy_op", "reconcile_dynamic_axes",
    "stop_gradient",
]  # fmt: skip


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
    return apply("StopGradient", as_operands(input), name=name)


def reconcile_dynamic_axes(x: Operand, dynamic_axes_as: Operand, name: str = "") -> Function:
    """`x` on the dynamic axes of the other operand: repeated along those it lacks, else with equal lengths."""
    return apply("ReconcileDynamicAxis", [x, dynamic_axes_as], name=name)


def assign(ref: Operand, input: Operand, name: str = "") -> Function:
    """The value of `input`, which is also written to the parameter or constant `ref` once the pass is over.

    Other ops of the same pass, and its gradients, still see the old value.
    """
    return apply("Assign", [ref, input], name=name)


def custom_proxy_op(
    custom_op: str, output_shape: Any, output_data_type: Any, *operands: Operand, name: str = ""
) -> Function:
    """A stand-in for an op that another runtime supplies. A model with one can be saved, but not run here."""
    dtype = CODE_OF_DTYPE[as_dtype(output_data_type)]
    attrs = {"customOp": custom_op, "outputShape": as_shape(output_shape), "newDataType": dtype}
    return apply("CustomProxyOp", all_outputs(operands), attrs, name)

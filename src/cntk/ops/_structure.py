"""The variables at the leaves of a graph, and the ops that arrange it or act on it and compute nothing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from cntk._base.axes import BATCH, UNKNOWN_AXES, as_dynamic_axes
from cntk._base.deprecation import warn_older
from cntk._base.dtypes import CODE_OF_DTYPE, as_dtype
from cntk._base.options import default_override_or, option
from cntk._base.shapes import INFERRED, UNKNOWN_SHAPE, as_shape
from cntk._function.function import Function, combined
from cntk._graph.blocks import make_block
from cntk._graph.specs import Spec
from cntk._graph.variables import Constant, Kind, Parameter, Variable, as_variable
from cntk._values.devices import DeviceDescriptor
from cntk.ops._build import Operand, apply, as_operands

__all__ = [
    "INFINITELY_REPEAT", "alias", "as_block", "as_composite", "assign", "combine", "constant", "custom_proxy_op",
    "input", "input_variable", "output_variable", "parameter", "placeholder", "reconcile_dynamic_axes", "stop_gradient",
]  # fmt: skip

INFINITELY_REPEAT = 2**64 - 1
"""The number of samples or sweeps that sets no limit. CNTK offers it here as well as in `cntk.io`."""


def input_variable(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Any = [BATCH],
    name: str = "",
) -> Variable:
    """A variable that data is fed to. `shape` is that of one sample."""
    return Variable(shape, option(input_variable, "dtype", dtype), needs_gradient, is_sparse, dynamic_axes, name)


def input(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Any = [BATCH],
    name: str = "",
) -> Variable:
    """The deprecated name of `input_variable`."""
    warn_older("input", "cntk.input_variable")
    return input_variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


def output_variable(shape: Any, dtype: Any, dynamic_axes: Any, needs_gradient: bool = True, name: str = "") -> Variable:
    """The description of one output of a user function."""
    element = None if dtype is None else as_dtype(dtype)
    return Variable._make(
        Kind.Output, Spec(as_shape(shape), element, as_dynamic_axes(dynamic_axes), needs_gradient), name
    )


def placeholder(shape: Any = None, dynamic_axes: Any = None, name: str = "") -> Variable:
    """A stand-in for a variable that is given later, by a call or by `replace_placeholders`."""
    # CNTK reads a name that is passed in the shape's place as one inferred size, and scripts get by with that.
    sizes = UNKNOWN_SHAPE if shape is None else (INFERRED,) if isinstance(shape, str) else as_shape(shape)
    axes = UNKNOWN_AXES if dynamic_axes is None else as_dynamic_axes(dynamic_axes)
    return Variable._make(Kind.Placeholder, Spec(sizes, None, axes), name)


def parameter(
    shape: Any = None, init: Any = None, dtype: Any = None, device: DeviceDescriptor | None = None, name: str = ""
) -> Parameter:
    """A learnable tensor. `init` is an array, a number or an initializer; the type is the array's, or float32."""
    return Parameter(shape, init, dtype, device, name)


def constant(
    value: Any = None, shape: Any = None, dtype: Any = None, device: DeviceDescriptor | None = None, name: str = ""
) -> Constant:
    """A tensor that training leaves alone. The type is the array's, or float32."""
    return Constant(value, shape, dtype, device, name)


def all_outputs(operands: tuple[Any, ...]) -> list[Any]:
    """Operands given one by one or as one list, with each function replaced by its outputs."""
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    return [each for operand in listed for each in (operand.outputs if isinstance(operand, Function) else [operand])]


def combine(*operands: Any, name: str = "") -> Function:
    """One function whose outputs are all those of the operands, so that they are computed in one pass."""
    return combined(all_outputs(operands), name)


def as_block(
    composite: Any, block_arguments_map: Iterable[tuple[Any, Any]], block_op_name: str, block_instance_name: str = ""
) -> Function:
    """Wrap a graph over placeholders as one op. The map pairs each placeholder with its operand."""
    body = composite if isinstance(composite, Function) else combine(composite)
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

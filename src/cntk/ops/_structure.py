"""The variables at the leaves of a graph, and the ops that arrange it or act on it and compute nothing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from cntk._base.axes import BATCH, UNKNOWN_AXES, as_dynamic_axes
from cntk._base.deprecation import warn_older
from cntk._base.options import default_override_or, option
from cntk._base.shapes import CODE_OF_DTYPE, INFERRED, UNKNOWN_SHAPE, as_dtype, as_shape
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
    """A variable that data is fed to, one sample for each place on the batch axis.

    The batch axis is no part of `shape`, and no `axis` argument of an op counts it. For sequences, use
    `sequence.input_variable`.

    Args:
        shape: The shape of one sample, or its size if it is a vector. An image is `(channels, height, width)`.
            `FreeDimension` stands for a size that may differ from call to call, and `InferredDimension` for one that
            the graph or the first data settles for good.
        dtype: `np.float32`, `np.float64` or `np.float16`. Follows `default_options`.
        needs_gradient: Whether `grad` and `backward` can give a gradient for this input.
        is_sparse: Whether it is fed sparse data: SciPy's CSR matrices, `Value.one_hot`, or a sparse stream of a reader.
        dynamic_axes: The axes whose sizes the data decides: the batch axis, then at most one sequence axis.
        name: A name, which can stand for the variable when data is fed.

    Examples:
        >>> x = C.input_variable(2)
        >>> (x * 10).eval({x: np.array([[1, 2], [3, 4], [5, 6]], np.float32)})
        array([[10., 20.],
               [30., 40.],
               [50., 60.]], dtype=float32)
    """
    return Variable(shape, option(input_variable, "dtype", dtype), needs_gradient, is_sparse, dynamic_axes, name)


def input(
    shape: Any,
    dtype: Any = default_override_or(np.float32),
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Any = [BATCH],
    name: str = "",
) -> Variable:
    """The older name of `input_variable`. It gives a DeprecationWarning.

    Args:
        shape: The shape of one sample.
        dtype: The element type. Follows `default_options`.
        needs_gradient: Whether a gradient can be had for this input.
        is_sparse: Whether it is fed sparse data.
        dynamic_axes: The batch axis, then at most one sequence axis.
        name: A name for the variable.
    """
    warn_older("input", "cntk.input_variable")
    return input_variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


def output_variable(shape: Any, dtype: Any, dynamic_axes: Any, needs_gradient: bool = True, name: str = "") -> Variable:
    """The description of one output of a `UserFunction`, for its `infer_outputs` to return.

    Args:
        shape: The shape of one sample.
        dtype: The element type.
        dynamic_axes: The batch axis and any sequence axis, usually those of an input.
        needs_gradient: Whether a gradient flows back through this output.
        name: A name for the output.
    """
    element = None if dtype is None else as_dtype(dtype)
    return Variable._make(
        Kind.Output, Spec(as_shape(shape), element, as_dynamic_axes(dynamic_axes), needs_gradient), name
    )


def placeholder(shape: Any = None, dynamic_axes: Any = None, name: str = "") -> Variable:
    """A stand-in for a variable that is given later, by calling the function or by `replace_placeholders`.

    Args:
        shape: The shape of one sample. By default it is unknown until then.
        dynamic_axes: The batch axis and any sequence axis. By default they are unknown until then.
        name: A name, which is also the keyword for this argument in a call.

    Examples:
        >>> total = C.reduce_sum(C.placeholder(), axis=0)
        >>> total(C.input_variable((4, 3))).shape
        (1, 3)
    """
    # CNTK reads a name that is passed in the shape's place as one inferred size, and scripts get by with that.
    sizes = UNKNOWN_SHAPE if shape is None else (INFERRED,) if isinstance(shape, str) else as_shape(shape)
    axes = UNKNOWN_AXES if dynamic_axes is None else as_dynamic_axes(dynamic_axes)
    return Variable._make(Kind.Placeholder, Spec(sizes, None, axes), name)


def parameter(
    shape: Any = None, init: Any = None, dtype: Any = None, device: DeviceDescriptor | None = None, name: str = ""
) -> Parameter:
    """A tensor that training changes. It has no dynamic axes, and its `value` can be read and assigned.

    Args:
        shape: Its shape. `InferredDimension` stands for a size that the ops which use it work out. Not used if `init`
            is an array.
        init: Its first value: an initializer such as `glorot_uniform()`, a number for all elements, or an array. By
            default 0.
        dtype: The element type. By default that of a floating-point array, else float32, whatever `default_options`
            says.
        device: Where the value is kept. By default on the default device.
        name: A name for the parameter.

    Examples:
        >>> weights = C.parameter((C.InferredDimension, 2), init=C.glorot_uniform())
        >>> scores = C.times(C.input_variable(5), weights)
        >>> weights.shape
        (5, 2)
    """
    return Parameter(shape, init, dtype, device, name)


def constant(
    value: Any = None, shape: Any = None, dtype: Any = None, device: DeviceDescriptor | None = None, name: str = ""
) -> Constant:
    """A tensor that training leaves alone. It has no dynamic axes, and its `value` can be read and assigned.

    An op makes a constant by itself of an operand that is a number, a list or an array.

    Args:
        value: An array, or a number for all elements. By default 0.
        shape: The shape that a number fills, by default that of a scalar. Not used if `value` is an array.
        dtype: The element type. By default that of a floating-point array, else float32, whatever `default_options`
            says.
        device: Where the value is kept. By default on the default device.
        name: A name for the constant.

    Examples:
        >>> C.constant(7, shape=(1, 3)).value
        array([[7., 7., 7.]], dtype=float32)
    """
    return Constant(value, shape, dtype, device, name)


def all_outputs(operands: tuple[Any, ...]) -> list[Any]:
    """Operands given one by one or as one list, with each function replaced by its outputs."""
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    return [each for operand in listed for each in (operand.outputs if isinstance(operand, Function) else [operand])]


def combine(*operands: Any, name: str = "") -> Function:
    """One function whose outputs are all those of the operands, so that one pass computes them.

    With several outputs, `eval` returns a dictionary by output variable.

    Args:
        *operands: Functions and variables, one by one or as one list.
        name: A name for the node.

    Examples:
        >>> x = C.input_variable(3)
        >>> [output.shape for output in C.combine(C.relu(x), C.reduce_sum(x)).outputs]
        [(3,), ()]
    """
    return combined(all_outputs(operands), name)


def as_block(
    composite: Any, block_arguments_map: Iterable[tuple[Any, Any]], block_op_name: str, block_instance_name: str = ""
) -> Function:
    """A graph wrapped as one op, which searches and plots do not enter by default. Layers are made this way.

    Args:
        composite: The graph. It may hold parameters and constants; its other leaves must be placeholders.
        block_arguments_map: For each placeholder a pair of it and the operand that it stands for.
        block_op_name: The kind of op, which becomes the `op_name` of the node.
        block_instance_name: A name for this node.

    Examples:
        >>> inner = C.placeholder()
        >>> swish = C.as_block(inner * C.sigmoid(inner), [(inner, C.input_variable(3))], "Swish")
        >>> swish.root_function.op_name
        'Swish'
    """
    body = composite if isinstance(composite, Function) else combine(composite)
    bindings = [(as_variable(formal), as_variable(actual)) for formal, actual in block_arguments_map]
    return Function._composite(make_block(body._node, bindings, block_op_name, name=block_instance_name))


def as_composite(root_function: Function, name: str = "") -> Function:
    """The function for the whole graph below a primitive node, which can be evaluated, cloned and saved.

    Args:
        root_function: The node, as `find_by_name` or a variable's `owner` gives it. A composite is returned as it is.
        name: A name for the new function.
    """
    return root_function if root_function.is_composite else Function._composite(root_function._node, name)


def alias(x: Operand, name: str = "") -> Function:
    """`x` unchanged, in a new node that can bear a name.

    Args:
        x: The operand.
        name: A name for the node.

    Examples:
        >>> model = C.relu(C.alias(C.input_variable(3) * 2, name="doubled"))
        >>> model.doubled.shape
        (3,)
    """
    return apply("NoOp", [x], name=name)


def stop_gradient(input: Operand, name: str = "") -> Function:
    """The operand's value, through which no gradient flows back, like PyTorch's `detach`.

    Args:
        input: The operand.
        name: A name for the node.

    Examples:
        >>> x = C.input_variable(1, needs_gradient=True)
        >>> (x * C.stop_gradient(x)).grad({x: np.array([[3]], np.float32)})
        array([[3.]], dtype=float32)
    """
    return apply("StopGradient", as_operands(input), name=name)


def reconcile_dynamic_axes(x: Operand, dynamic_axes_as: Operand, name: str = "") -> Function:
    """`x` on the dynamic axes of another operand, so that the two can meet in an op.

    Args:
        x: The values. They are repeated along a dynamic axis that they lack. A sequence on another axis must have the
            same lengths, which is checked when the function runs.
        dynamic_axes_as: The operand whose dynamic axes the result has. Its values are not used.
        name: A name for the node.

    Examples:
        >>> words = C.sequence.input_variable(2)
        >>> tags = C.sequence.input_variable(3, sequence_axis=C.Axis("tags"))
        >>> C.splice(words, C.reconcile_dynamic_axes(tags, words)).shape
        (5,)
    """
    return apply("ReconcileDynamicAxis", [x, dynamic_axes_as], name=name)


def assign(ref: Operand, input: Operand, name: str = "") -> Function:
    """The value of `input`, which is also written to `ref` once the pass is over.

    Other ops of the same pass, and its gradients, still see the old value.

    Args:
        ref: The parameter or constant to overwrite.
        input: The new value, with the shape of `ref` and no dynamic axes.
        name: A name for the node.

    Examples:
        >>> count = C.constant(0, shape=(1,))
        >>> step = C.assign(count, count + 1)
        >>> _ = step.eval(), step.eval()
        >>> count.value
        array([2.], dtype=float32)
    """
    return apply("Assign", [ref, input], name=name)


def custom_proxy_op(
    custom_op: str, output_shape: Any, output_data_type: Any, *operands: Operand, name: str = ""
) -> Function:
    """A stand-in for an op that another runtime supplies. A model with one can be saved, but not run here.

    Args:
        custom_op: The name by which that runtime knows the op.
        output_shape: The shape of one sample of the result.
        output_data_type: The element type of the result.
        *operands: The op's inputs, one by one or as one list.
        name: A name for the node.
    """
    dtype = CODE_OF_DTYPE[as_dtype(output_data_type)]
    attrs = {"customOp": custom_op, "outputShape": as_shape(output_shape), "newDataType": dtype}
    return apply("CustomProxyOp", all_outputs(operands), attrs, name)

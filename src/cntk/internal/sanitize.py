"""Bringing arguments into the forms that CNTK's native layer took."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cntk._base.axes import Axis, stored_axis
from cntk._base.borrowed import borrowed
from cntk._base.shapes import CODE_OF_DTYPE, DTYPE_OF_CODE, DType, as_dtype
from cntk._function.evaluation import match_feeds
from cntk._function.function import Function, combined
from cntk._graph.variables import Constant, Variable
from cntk._values.arrays import NDArrayView
from cntk._values.value import Value
from cntk.ops._build import as_operand

__all__ = [
    "data_type_to_dtype",
    "is_byte_buffer",
    "is_string",
    "sanitize_2d_number",
    "sanitize_axis",
    "sanitize_axis_list",
    "sanitize_batch",
    "sanitize_dtype_cntk",
    "sanitize_dtype_numpy",
    "sanitize_dynamic_axes",
    "sanitize_function",
    "sanitize_input",
    "sanitize_permutation",
    "sanitize_precision",
    "sanitize_range",
    "sanitize_shape",
    "sanitize_value",
    "sanitize_var_map",
    "sanitize_variable_or_function",
    "sanitize_variables_or_functions",
]  # fmt: skip
__getattr__ = borrowed(globals(), "Axis C collections numbers typemap")


def is_string(s: Any) -> bool:
    """Whether `s` is text."""
    return isinstance(s, str)


def is_byte_buffer(s: Any) -> bool:
    """Whether `s` is bytes."""
    return isinstance(s, bytes | bytearray)


def sanitize_2d_number(x: Any) -> tuple[Any, ...]:
    """A pair as it is, and a number twice."""
    pair = (x, x) if np.isscalar(x) else tuple(x)
    if len(pair) != 2:
        raise ValueError(f"Expected a number or a pair, got {x!r}.")
    return pair


def sanitize_range(x: Any) -> tuple[Any, ...]:
    """The same, for a lower and an upper bound."""
    low, high = sanitize_2d_number(x)
    if low > high:
        raise ValueError(f"The lower bound must come first, got {x!r}.")
    return low, high


def _as_tuple(x: Any) -> tuple[Any, ...]:
    return (x,) if np.isscalar(x) else tuple(x)


def sanitize_shape(shape: Any) -> tuple[Any, ...]:
    """A size or a list of sizes as a tuple."""
    return _as_tuple(shape)


def sanitize_precision(precision: Any) -> DType | None:
    """The NumPy type for a type, a name or a code; None for the code of the unknown type."""
    return None if isinstance(precision, int) and precision == CODE_OF_DTYPE[None] else as_dtype(precision)


def sanitize_dtype_numpy(dtype: Any) -> DType:
    """The NumPy type for a type or a name."""
    return as_dtype(dtype)


def sanitize_dtype_cntk(dtype: Any) -> int:
    """CNTK's code for a type, a name or a code."""
    return CODE_OF_DTYPE[None if dtype is None or dtype is object else sanitize_precision(dtype)]


def data_type_to_dtype(data_type: int) -> type:
    """The NumPy type for one of CNTK's codes; `object` if it is that of the unknown type."""
    return object if DTYPE_OF_CODE.get(data_type, 0) is None else as_dtype(data_type)


def sanitize_input(arg: Any, fallback_dtype: Any = np.float32, reshape: Any = None) -> Any:
    """A variable or function as it is, and data as a constant."""
    if isinstance(arg, Variable | Function):
        return arg
    return as_operand(np.reshape(arg, reshape) if reshape else arg, as_dtype(fallback_dtype))


def sanitize_value(shape: Any, value: Any, dtype: Any, device: Any) -> NDArrayView:
    """A view of `value`. A number is repeated to fill `shape`, and None stands for 0."""
    return Constant(value, shape or None if value is not None else shape, as_dtype(dtype), device).get_value()


def sanitize_batch(var: Any, batch: Any, seq_starts: Any = None, device: Any = None) -> Value:
    """Data for a variable as a Value."""
    if isinstance(batch, Value):
        if seq_starts is not None:
            raise ValueError(f"The Value given for {var} has its own sequence start flags; it takes no others.")
        return batch
    if seq_starts and len(var.dynamic_axes) < 2:
        raise ValueError(f"Sequence start flags were given for {var}, which has no sequence axis.")
    parts = batch if isinstance(batch, list) else [batch]
    if any(isinstance(part, np.ndarray) and not part.flags.c_contiguous for part in parts):
        warnings.warn(f"The data for {var} is not contiguous, so copying it is slower.", RuntimeWarning, stacklevel=2)
    return Value.create(var, batch, seq_starts, device)


def sanitize_var_map(
    op_arguments: Sequence[Variable],
    arguments: Any,
    precision: Any = None,
    device: Any = None,
    extract_values_from_minibatch_data: bool = True,
) -> dict[Variable, Any]:
    """A Value for each variable that `arguments` has data for. The variable's type decides, not `precision`."""
    values = {}
    for variable, (data, starts) in match_feeds(op_arguments, arguments).items():
        if isinstance(getattr(data, "data", None), Value):
            values[variable] = data.data if extract_values_from_minibatch_data else data
        else:
            values[variable] = sanitize_batch(variable, data, starts, device)
    return values


def sanitize_function(arg: Any) -> Function:
    """A function as it is, and a variable as the function that gives it."""
    return combined([arg]) if isinstance(sanitize_variable_or_function(arg), Variable) else arg


def sanitize_variable_or_function(arg: Any) -> Any:
    """`arg`, if it is a variable or a function."""
    if not isinstance(arg, Variable | Function):
        raise TypeError(f"Expected a Variable or a Function, got {type(arg).__name__}.")
    return arg


def sanitize_variables_or_functions(arg: Any) -> list[Any]:
    """One or several variables or functions as a list."""
    return [sanitize_variable_or_function(item) for item in (arg if isinstance(arg, Iterable) else [arg])]


def sanitize_axis(axis: Any) -> Axis:
    """An axis counted from the right, as files have it."""
    return stored_axis(axis)


def sanitize_axis_list(axes: Any) -> list[Axis]:
    """One or several axes as a list, counted from the right."""
    return [stored_axis(axis) for axis in (axes if isinstance(axes, list | tuple) else [axes])]


def sanitize_dynamic_axes(axes: Any) -> tuple[Axis, ...]:
    """Dynamic axes in the order of files, with the batch axis last."""
    listed = tuple(axes) if isinstance(axes, list | tuple) else (axes,)
    if not all(isinstance(axis, Axis) for axis in listed):
        raise TypeError(f"dynamic_axes must hold Axis objects, got {axes!r}.")
    return listed[::-1]


def sanitize_permutation(perm: Sequence[int]) -> list[int]:
    """A permutation of axes, for axes that are counted from the right."""
    rank = len(perm)
    if sorted(axis + rank if axis < 0 else axis for axis in perm) != list(range(rank)):
        raise ValueError(f"{list(perm)} does not name each of {rank} axes once.")
    return [(-1 - axis) % rank for axis in perm[::-1]]

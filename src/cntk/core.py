"""Data containers, and converting between them and NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk._base.borrowed import borrowed
from cntk._function.function import Function
from cntk._values.arrays import NDArrayView
from cntk._values.value import Value

__all__ = ["NDArrayView", "Value", "asarray", "asvalue", "user_function"]
__getattr__ = borrowed(
    globals(), "DeviceKind cpu data_type_to_dtype numbers sanitize_batch sparse typemap use_default_device warnings"
)


def asarray(value: Any, dtype: Any = None) -> Any:
    """Data as a NumPy array, or as a CSR matrix if it is sparse and has at most two axes.

    Args:
        value: A `Value`, an `NDArrayView`, a parameter, a constant, an array or a nested list.
        dtype: The element type to convert to. By default it is kept.
    """
    array = value.asarray() if hasattr(value, "asarray") else np.asarray(value)
    if array.dtype == object:
        raise ValueError(f"A {type(value).__name__} cannot be turned into an array of numbers.")
    return array if dtype is None else array.astype(dtype)


def asvalue(variable: Any, data_array: Any) -> Value:
    """Data as a `Value`; see `Value.create`.

    Args:
        variable: The variable that the data is meant for.
        data_array: Its data. A `Value` is returned as it is.
    """
    return data_array if isinstance(data_array, Value) else Value.create(variable, data_array)


def user_function(user_func: Function) -> Function:
    """Make an op that is written in Python usable like the result of any other op.

    Args:
        user_func: An instance of a subclass of `cntk.ops.functions.UserFunction`.
    """
    user_func._node.infer()
    return Function._composite(user_func._node, "")

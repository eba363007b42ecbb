"""Making the variables at the leaves of a graph."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from cntk._base.axes import BATCH, UNKNOWN_AXES, as_dynamic_axes
from cntk._base.dtypes import as_dtype
from cntk._base.options import default_override_or, option
from cntk._base.shapes import INFERRED, UNKNOWN_SHAPE, as_shape
from cntk._graph.specs import Spec
from cntk._graph.variables import Constant, Kind, Parameter, Variable
from cntk._values.devices import DeviceDescriptor

__all__ = ["INFINITELY_REPEAT", "constant", "input", "input_variable", "output_variable", "parameter", "placeholder"]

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
    warnings.warn("input is deprecated; use input_variable.", DeprecationWarning, stacklevel=2)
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

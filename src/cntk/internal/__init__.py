"""Private helpers of CNTK that libraries built on it import. Our own code never imports this package."""

import typing as _typing

from cntk._base.borrowed import borrowed
from cntk._base.seeds import AUTO_SEED as auto_select  # noqa: F401
from cntk.internal.sanitize import *
from cntk.internal.sanitize import _as_tuple as _as_tuple
from cntk.internal.swig_helper import *
from cntk.internal.utils import get_data_type as get_data_type
from cntk.internal.utils import get_python_function_arguments as get_python_function_arguments


def _value_as_sequence(val: _typing.Any, var: _typing.Any) -> list[_typing.Any]:
    return val.as_sequences(var)


def _value_as_sequence_or_array(val: _typing.Any, var: _typing.Any) -> _typing.Any:
    return val.as_sequences(var) if len(var.dynamic_axes) > 1 else val.asarray()


__getattr__ = borrowed(globals(), "cntk")

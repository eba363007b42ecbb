"""Small helpers of CNTK's Python layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cntk._base.atomic import atomic_write
from cntk._base.borrowed import borrowed
from cntk._base.dictionary import Boxed
from cntk._base.shapes import FLOATS, DType
from cntk._formats.v2.dictionary import Dictionary, read_value, write_value
from cntk._function.function import Function
from cntk._function.tracing import python_arguments
from cntk._graph.variables import Variable
from cntk.internal.sanitize import sanitize_precision
from cntk.ops._build import dtype_of

__all__ = ["get_data_type", "get_python_function_arguments"]
__getattr__ = borrowed(globals(), "Dictionary DictionaryValue NDArrayView eval")


def get_data_type(*args: Any) -> DType | None:
    """The widest type among the variables, or else among the data. None if there are only untyped placeholders."""
    return dtype_of(*(arg if isinstance(arg, Variable | Function) else _typed_like(arg) for arg in args))


def _typed_like(data: Any) -> np.ndarray:
    dtype = getattr(data, "dtype", None)
    return np.zeros((), dtype if any(dtype is not None and dtype == each for each in FLOATS) else np.float32)


def get_python_function_arguments(f: Callable[..., Any]) -> tuple[list[str], dict[str, Any]]:
    """The names of the parameters that have no default, and their annotations."""
    return python_arguments(f)


def _ones_like(batch: Any, precision: Any) -> list[np.ndarray]:
    return [np.ones(np.shape(item), sanitize_precision(precision)) for item in batch]


def eval(
    op: Function,
    arguments: Any = None,
    precision: Any = None,
    device: Any = None,
    backward_pass: bool = False,
    expected_backward: Any = None,
) -> tuple[dict[Any, Any], dict[Any, Any] | None]:
    """The values of all outputs and, with `backward_pass`, the gradients of their sum, else None.

    The gradients are those of the keys of `expected_backward`, by default of `arguments`.
    """
    state, values = op.forward(arguments, op.outputs, op.outputs if backward_pass else None, device)
    if not backward_pass:
        return values, None
    ones = {output: _ones_like(value, precision) for output, value in values.items()}
    return values, op.backward(state, ones, arguments if expected_backward is None else expected_backward)


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_same, first, second))
    return np.array_equal(first, second)


class DictionaryValue(Boxed):
    """One value of CNTK's typed dictionary."""

    def __eq__(self, other: object) -> bool:
        return _is_same(self.content, Boxed(other).content)

    def save(self, filename: Any) -> None:
        """Write the value to a file of its own."""
        with atomic_write(filename) as file:
            write_value(file, self.content)

    @staticmethod
    def load(filename: Any) -> DictionaryValue:
        """The value that `save` wrote."""
        return DictionaryValue(read_value(filename))


def _to_cntk_dict_value(py_value: Any) -> DictionaryValue:
    return DictionaryValue(py_value)


def _py_dict_to_cntk_dict(py_dict: dict[str, Any]) -> Dictionary:
    return Dictionary(py_dict)

"""Static shapes, in Python's order, and element types: NumPy's classes in the graph, and CNTK's codes in files."""

from __future__ import annotations

import numbers
import operator
from typing import Any

import numpy as np

Shape = tuple[int, ...]

INFERRED = -1
"""A size that is worked out once, from the graph or from the first data."""
FREE = -3
"""A size that may differ from call to call."""
UNKNOWN_SHAPE: Shape = (-2,)


def as_shape(shape: Any) -> Shape:
    """Turn a number or a sequence of numbers into a tuple of ints. As in CNTK, a float such as `n / 2` is cut off."""
    sizes: Any = (shape,) if isinstance(shape, numbers.Number) else shape
    try:
        return tuple(int(size) if isinstance(size, float | np.floating) else operator.index(size) for size in sizes)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"A shape is an integer or a tuple of integers, got {shape!r}.") from None


def is_concrete(shape: Shape) -> bool:
    """Whether every size is known."""
    return min(shape, default=0) >= 0


def shape_text(shape: Shape) -> str:
    """A shape as CNTK prints it: `[2 x 3]`, with `?` for an inferred size and `*` for a free one."""
    if shape == UNKNOWN_SHAPE:
        return "[???]"
    return "[" + " x ".join({INFERRED: "?", FREE: "*"}.get(size, str(size)) for size in shape) + "]"


DType = type[np.number[Any]]

DTYPE_OF_CODE: dict[int, DType | None] = {0: None, 1: np.float32, 2: np.float64, 4: np.float16, 5: np.int8, 6: np.int16}
CODE_OF_DTYPE = {dtype: code for code, dtype in DTYPE_OF_CODE.items()}
FLOATS = (np.float64, np.float32, np.float16)


def as_dtype(dtype: Any) -> DType:
    """The element type for a NumPy type, a name or one of CNTK's codes. None, "float" and integers mean float32."""
    if dtype is None or (isinstance(dtype, str) and dtype == "float"):
        return np.float32
    found: Any = None
    if isinstance(dtype, int):
        found = DTYPE_OF_CODE.get(dtype)
    else:
        try:
            described = np.dtype(dtype)
        except TypeError:
            pass
        else:
            is_wide_integer = described.kind in "iu" and described.type not in CODE_OF_DTYPE
            found = np.float32 if is_wide_integer else described.type
    if found is None or found not in CODE_OF_DTYPE:
        raise ValueError(f"The data type must be float32, float64 or float16, got {dtype!r}.")
    return found

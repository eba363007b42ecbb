"""Element types: NumPy's scalar classes in the graph, and CNTK's codes in files and attributes."""

from __future__ import annotations

from typing import Any

import numpy as np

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

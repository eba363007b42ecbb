"""Static shapes, in Python's order, and the markers for sizes that are not known yet."""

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

"""The values of CNTK's typed dictionary, in which attributes, models and checkpoints are kept.

CNTK tells apart types that Python does not, and refuses a value of the wrong one. `bool`, `int`, `float` (a double),
`str`, `Axis`, `list`, `dict`, arrays and None stand for themselves; the classes here mark the other three.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cntk._base.axes import Axis

Converter = Callable[[Any], Any]


class SizeT(int):
    """An unsigned 64-bit integer."""

    def __new__(cls, value: Any) -> SizeT:
        """Refuse what the type cannot hold."""
        if not 0 <= value < 2**64 or value != int(value):
            raise ValueError(f"expected a whole number that is not negative, got {value!r}")
        return super().__new__(cls, value)


class Float32(float):
    """A number in single precision."""

    def __new__(cls, value: Any) -> Float32:
        """Round to single precision."""
        return super().__new__(cls, np.float32(value))


class NDShape(tuple[int, ...]):
    """A shape, in Python's order. Files hold it reversed."""

    __slots__ = ()

    def __new__(cls, sizes: Iterable[int] = ()) -> NDShape:
        """Hold the sizes as plain integers."""
        return super().__new__(cls, map(int, sizes))


class Boxed:
    """A value that a user has wrapped for the dictionary. Files hold the value itself."""

    def __init__(self, content: Any = None) -> None:
        self.content: Any = content.content if isinstance(content, Boxed) else content


def axis_value(value: Any) -> Axis:
    """The converter for an attribute that holds an axis."""
    if not isinstance(value, Axis):
        raise TypeError(f"expected an axis, got {value!r}")
    return value


def vector(element: Converter) -> Converter:
    """The converter for an attribute that holds a list. Lists keep the order that they have in files."""
    return lambda values: [element(value) for value in values]

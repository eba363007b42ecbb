"""CNTK had a native and a Python class for each concept, and converted between them. Here they are one class."""

from typing import Any, TypeVar

from cntk._base.borrowed import borrowed

__all__ = ["map_if_possible", "typemap"]
__getattr__ = borrowed(globals(), "wraps")

_F = TypeVar("_F")


def map_if_possible(obj: Any) -> None:
    """Give native objects their Python class, which they have already."""


def typemap(f: _F) -> _F:
    """A decorator for functions that return native objects. Their results need no conversion."""
    return f

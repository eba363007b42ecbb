"""Scalar loops that run as plain Python on little data and through Numba on much.

Loading Numba takes most of a second even with its cache warm, which a small file never wins back. So a loop is written
to run either way: it takes numbers and one-dimensional arrays, only indexes them, and calls no other function of ours.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cntk._base.atomic import atomic_write
from cntk._base.host import uninterrupted
from cntk._readers.background import no_fork

STEPS_TO_LOAD_NUMBA = 2_000_000
"""How many steps of Python, such as bytes parsed, take about as long as loading Numba."""
STEPS_TO_LOAD_LOOP = 50_000
"""The same for loading one more loop from the cache."""


class Loop:
    """A function that is compiled once interpreting it has cost as much as that."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._steps = 0

    def suited_to(self, steps: int) -> Callable[..., Any]:
        """The quicker form for work of about `steps` steps."""
        self._steps += steps
        limit = STEPS_TO_LOAD_LOOP if "numba" in sys.modules else STEPS_TO_LOAD_NUMBA
        return self.compiled if self._steps > limit else self.interpreted

    def interpreted(self, *arguments: Any) -> Any:
        """Run as Python, on memory views, which index quickly and give Python's own numbers."""
        return self._function(*(item.data if isinstance(item, np.ndarray) else item for item in arguments))

    def compiled(self, *arguments: Any) -> Any:
        """Run through Numba, without the interpreter lock."""
        kinds = tuple(getattr(item, "dtype", type(item)) for item in arguments)
        if kinds not in self._compiled:
            with no_fork:
                self._compiled[kinds] = self._compiled.get(kinds) or _compile(self._function, arguments)
        return self._compiled[kinds](*arguments)


@uninterrupted
def _compile(function: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    import numba

    try:
        cached = numba.njit(function, nogil=True, cache=True, error_model="numpy")
        _fill_from_cache(cached, tuple(map(numba.typeof, arguments)))
    except (RuntimeError, OSError):  # No cache folder can be written to.
        return numba.njit(function, nogil=True, error_model="numpy")
    return cached


def _fill_from_cache(cached: Any, signature: tuple[Any, ...]) -> None:
    """Numba runs whatever its files hold. So they get a checksum, and are made anew if they do not match it."""
    folder, name = Path(cached.stats.cache_path), cached.py_func.__name__
    seal = folder / f"{name}.sha256"

    def files() -> list[Path]:
        return sorted(folder.glob(f"*.{name}-*.nb[ic]"))

    def checksum() -> bytes:
        return hashlib.sha256(b"".join(file.name.encode() + file.read_bytes() for file in files())).digest()

    if not seal.exists() or seal.read_bytes() != checksum():
        for file in files():
            file.unlink(missing_ok=True)
    cached.compile(signature)
    if cached.stats.cache_misses:
        with atomic_write(seal) as target:
            target.write(checksum())

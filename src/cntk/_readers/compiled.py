"""Scalar loops that run as plain Python on little data and through Numba on much.

Loading Numba takes most of a second even with its cache warm, which a small file never wins back. So a loop is written
to run either way: it takes numbers and one-dimensional arrays, only indexes them, and calls no other function of ours.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

STEPS_TO_LOAD_NUMBA = 2_000_000
"""How many steps of Python, such as bytes parsed, take about as long as loading Numba."""
STEPS_TO_LOAD_LOOP = 50_000
"""The same for loading one more loop from the cache."""

_lock = threading.Lock()


class Loop:
    """A function that is compiled once interpreting it has cost as much as that."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: Callable[..., Any] | None = None
        self._steps = 0

    def suited_to(self, steps: int) -> Callable[..., Any]:
        """The quicker form for work of about `steps` steps."""
        self._steps += steps
        limit = STEPS_TO_LOAD_LOOP if "numba" in sys.modules else STEPS_TO_LOAD_NUMBA
        return self.compiled() if self._steps > limit else self.interpreted

    def interpreted(self, *arguments: Any) -> Any:
        """Run as Python, on memory views, which index quickly and give Python's own numbers."""
        return self._function(*(item.data if isinstance(item, np.ndarray) else item for item in arguments))

    def compiled(self) -> Callable[..., Any]:
        """The Numba form, which runs without the interpreter lock."""
        with _lock:
            if self._compiled is None:
                import numba

                try:
                    self._compiled = numba.njit(self._function, nogil=True, cache=True, error_model="numpy")
                except RuntimeError:
                    # Neither the installation nor the user's cache folder can be written to.
                    self._compiled = numba.njit(self._function, nogil=True, error_model="numpy")
            return self._compiled

"""What all deserializers of one source share: threads, warnings and the allowance for faulty sequences."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cntk._readers.background import Item, Result, on_all_cores


class Settings:
    """The options of a source that concern its deserializers."""

    def __init__(self, max_errors: int = 0, is_quiet: bool = False, is_threaded: bool = True) -> None:
        self.is_joined = False
        """Whether there are several deserializers, so that the keys of sequences are needed."""
        self.has_text_keys = False
        """Whether keys are names, as with speech data, rather than numbers."""
        self.dtype: Any = np.float32
        """The type into which text is parsed."""
        self._max_errors, self._is_quiet, self._is_threaded = max_errors, is_quiet, is_threaded
        self._forgiven: set[str] = set()
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The results for all items, from several threads if that is allowed."""
        return on_all_cores(function, items) if self._is_threaded else [function(item) for item in items]

    def warn(self, message: str) -> None:
        """Give a warning, but not again in later sweeps."""
        if message not in self._said and not self._is_quiet:
            self._said.add(message)
            warnings.warn(message, stacklevel=2)

    def forgive(self, mistake: str) -> None:
        """Count a sequence that has to be skipped, or raise its mistake if the allowance is used up."""
        with self._lock:
            if mistake not in self._forgiven and len(self._forgiven) >= self._max_errors:
                limit = f" That is more mistakes than max_errors={self._max_errors}." if self._max_errors else ""
                raise DataError(mistake + limit) from None
            self._forgiven.add(mistake)
        self.warn(f"{mistake} The sequence is skipped.")


class DataError(ValueError, RuntimeError):
    """A mistake in a data file. It is also a RuntimeError, which is what scripts written for 2.7 catch."""

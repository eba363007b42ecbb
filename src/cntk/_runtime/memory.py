"""Keeping the allocator and the garbage collector from doing work twice."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import os
import platform
from collections.abc import Iterator

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 2**30
_LARGEST_KEPT_BLOCK = 2**28


@functools.cache
def keep_freed_memory() -> None:
    """Raise glibc's two thresholds, unless the user has set any of its own.

    By default it hands each large block back to the system when it is freed, and every training step then pays for
    the page faults of all its activations again.
    """
    chosen = any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ)
    if platform.system() == "Linux" and not chosen:
        with contextlib.suppress(AttributeError, OSError):
            mallopt = ctypes.CDLL(None).mallopt
            if mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK) or mallopt(_MMAP_THRESHOLD, 2**25):
                mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and no garbage. The collector would go through the whole heap time and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()

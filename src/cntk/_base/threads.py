"""Loading PyTorch, and keeping its OpenMP threads from holding up other processes and forked children."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
import sys
from typing import Any

from cntk._base.interrupts import uninterrupted

_SPINS = "10000"
_PAUSE_HARD = 2


@functools.cache
@uninterrupted
def load_torch() -> Any:
    """The module `torch`. If this is what loads it, idle threads sleep soon, unless the user has chosen how they wait.

    By default they spin for milliseconds after each op. If another process wants a core too, the spinning thread holds
    up the working one, and a small model's step takes hundreds of times as long. OpenMP reads the variable as it
    loads, so it does not stay in the environment.
    """
    if "torch" in sys.modules or "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ:
        return importlib.import_module("torch")
    os.environ["GOMP_SPINCOUNT"] = _SPINS
    try:
        return importlib.import_module("torch")
    finally:
        os.environ.pop("GOMP_SPINCOUNT", None)


def _end_idle_threads() -> None:
    """GNU OpenMP would wait for ever for threads that a child does not inherit. Both sides start new ones on demand."""
    if "torch" in sys.modules:
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).omp_pause_resource_all(_PAUSE_HARD)


if sys.platform == "linux":
    os.register_at_fork(before=_end_idle_threads)

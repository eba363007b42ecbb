"""Running a routine on PyTorch's own OpenMP threads. Threads of ours would compete with these while they spin."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

import torch

_Routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def team() -> Callable[[int, int, int, int], None] | None:
    """The entry to the threads, if this build of PyTorch has one."""
    try:
        start = ctypes.CDLL(None).GOMP_parallel
    except (AttributeError, OSError, TypeError):
        return None
    start.argtypes, start.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return start


def starter(routine: int, argument: int, shares: int) -> Callable[[], None]:
    """A call of `routine(argument)`: by every thread if there are several shares of work for them to take."""
    start = team()
    if start is None or shares == 1:
        return functools.partial(_Routine(routine), argument)
    return lambda: start(routine, argument, torch.get_num_threads(), 0)

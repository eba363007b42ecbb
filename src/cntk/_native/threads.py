"""The threads that native code runs on. Threads of our own would compete with PyTorch's, which spin between its ops.

A routine that gets threads finishes its job with any number of them, also if they come one after the other.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_uint, c_void_p
from typing import Any

from cntk._base.host import load_openmp, thread_count
from cntk._native.job import Backend

Parallel = Callable[[int, int, int, int], None]


def _gnu_team(openmp: Any) -> Parallel:
    return ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_uint, c_uint)(("GOMP_parallel", openmp))


def _visual_c_team(openmp: Any) -> Parallel:
    """By the two calls that Visual C++ makes of a parallel region, as in PyTorch. Intel's OpenMP has them too."""
    choose = ctypes.CFUNCTYPE(None, c_int)(("_vcomp_set_num_threads", openmp))
    fork = ctypes.CFUNCTYPE(None, c_int, c_int, c_void_p, c_void_p)(("_vcomp_fork", openmp))

    def parallel(routine: int, argument: int, threads: int, flags: int) -> None:
        choose(threads)
        fork(True, 1, routine, argument)

    return parallel


def _dispatch_team(system: Any) -> Parallel:
    """By macOS's own pool, since a second copy of its OpenMP ends the process. A forked child may not use the pool."""
    apply, owner = system.dispatch_apply_f, os.getpid()
    apply.argtypes, apply.restype = [c_size_t, c_void_p, c_void_p, c_void_p], None

    def parallel(routine: int, argument: int, threads: int, flags: int) -> None:
        if os.getpid() == owner:
            apply(threads, None, argument, routine)
        else:
            ctypes.CFUNCTYPE(None, c_void_p)(routine)(argument)

    return parallel


@functools.cache
def backend_of(threads: int) -> Backend:
    """So many threads, if this system has any to lend."""
    if sys.platform == "darwin":
        return Backend(threads, _dispatch_team(ctypes.CDLL(None)))
    openmp, team = load_openmp(), _visual_c_team if sys.platform == "win32" else _gnu_team
    try:
        return Backend(threads, team(openmp) if openmp else None)
    except AttributeError:  # It is another maker's OpenMP.
        return Backend(threads)


def backend() -> Backend:
    """The backend with as many threads as are to be used now."""
    return backend_of(thread_count())

"""The threads that native code runs on."""

from __future__ import annotations

import ctypes
import functools

from cntk._base.host import load_openmp, thread_count
from cntk._native.job import Backend


@functools.cache
def backend_of(threads: int) -> Backend:
    """So many of the OpenMP threads that PyTorch uses too. Threads of our own would compete with those as they spin."""
    parallel = getattr(load_openmp(), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes, parallel.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return Backend(threads, parallel)


def backend() -> Backend:
    """The backend with as many threads as are to be used now."""
    return backend_of(thread_count())

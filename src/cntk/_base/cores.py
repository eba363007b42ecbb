"""Counting the processor's cores as PyTorch does, without loading it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from pathlib import Path

_CORE_RECORD_BYTES = 48


def physical_cores() -> int:
    """How many cores this process may use. Hyperthreads do not count, nor do a Mac's efficiency cores."""
    found = ctypes.c_uint32()
    if sys.platform == "win32":
        # Given no room, this tells how much the records of all cores would take.
        ctypes.WinDLL("kernel32").GetLogicalProcessorInformationEx(0, None, ctypes.byref(found))
        found.value //= _CORE_RECORD_BYTES
    elif sys.platform == "darwin":
        name, size = b"hw.perflevel0.physicalcpu", ctypes.c_size_t(ctypes.sizeof(found))
        ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(found), ctypes.byref(size), None, ctypes.c_size_t(0))
    else:
        with contextlib.suppress(AttributeError, OSError):
            folders = [Path(f"/sys/devices/system/cpu/cpu{number}/topology") for number in os.sched_getaffinity(0)]
            found.value = len({(folder / "thread_siblings_list").read_bytes() for folder in folders})
    return found.value or os.cpu_count() or 1

"""Where training spends its time: reading, the forward and backward passes, updating and saving."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cntk._base.atomic import atomic_write
from cntk._base.borrowed import borrowed
from cntk._base.spans import listeners

__all__ = ["disable_profiler", "enable_profiler", "start_profiler", "stop_profiler"]
__getattr__ = borrowed(globals())

_BYTES_PER_EVENT = 160


class _Profile:
    def __init__(self, folder: Path, sync_gpu: bool, reserve_mem: int) -> None:
        self._folder, self._sync_gpu, self._most_events = folder, sync_gpu, reserve_mem // _BYTES_PER_EVENT
        self._began = time.perf_counter()
        self._events: list[tuple[str, float, float, int]] = []
        self._totals: dict[str, tuple[int, float, float]] = {}

    def _now(self) -> float:
        torch = sys.modules.get("torch")
        if self._sync_gpu and torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - self._began

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = self._now()
        yield
        took = self._now() - began
        calls, total, longest = self._totals.get(phase, (0, 0.0, 0.0))
        self._totals[phase] = (calls + 1, total + took, max(longest, took))
        if len(self._events) < self._most_events:
            self._events.append((phase, began, took, threading.get_native_id()))

    def write(self) -> None:
        lines = [f"{'phase':20} {'calls':>8} {'mean ms':>12} {'longest ms':>12} {'total s':>12}"]
        for phase, (calls, total, longest) in self._totals.items():
            lines.append(f"{phase:20} {calls:8} {total / calls * 1e3:12.3f} {longest * 1e3:12.3f} {total:12.3f}")
        trace = [
            {"name": phase, "ph": "X", "ts": began * 1e6, "dur": took * 1e6, "pid": os.getpid(), "tid": thread}
            for phase, began, took, thread in self._events
        ]
        stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.getpid()}"
        for name, text in (("summary.txt", "\n".join(lines)), ("detail.json", json.dumps(trace))):
            with atomic_write(self._folder / f"{stem}_{name}") as file:
                file.write(text.encode() + b"\n")


_started: list[_Profile] = []


def start_profiler(dir: Any = "profiler", sync_gpu: bool = True, reserve_mem: int = 32 * 2**20) -> None:
    """Get ready to time the phases of training. Measuring begins with `enable_profiler`.

    `stop_profiler` writes the results, and is called when the program ends.

    Args:
        dir: The folder for the results. It is made if need be.
        sync_gpu: Whether to wait for the GPU around each phase, so that its work counts where it was started.
        reserve_mem: Roughly how many bytes the timeline may take. Later events count in the summary only.
    """
    if _started:
        raise RuntimeError("The profiler has been started already; call stop_profiler first.")
    Path(dir).mkdir(parents=True, exist_ok=True)
    _started.append(_Profile(Path(dir).absolute(), sync_gpu, reserve_mem))
    atexit.register(stop_profiler)


def enable_profiler() -> None:
    """Begin or go on measuring, if the profiler has been started."""
    listeners[:] = [profile.timing for profile in _started]


def disable_profiler() -> None:
    """Pause measuring."""
    listeners.clear()


def stop_profiler() -> None:
    """End profiling and write a summary, and a timeline in Chrome's trace format."""
    disable_profiler()
    atexit.unregister(stop_profiler)
    while _started:
        _started.pop().write()

"""Where training spends its time: reading, the forward and backward passes, updating and saving.

While the profiler is enabled it wraps the methods in `_PHASES`; otherwise it costs nothing.
"""

from __future__ import annotations

import atexit
import functools
import importlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cntk._base.atomic import atomic_write

__all__ = ["disable_profiler", "enable_profiler", "start_profiler", "stop_profiler"]

_PHASES = {
    "read minibatch": ("cntk.io", "MinibatchSource", "next_minibatch"),
    "slice arrays": ("cntk.io", "MinibatchSourceFromData", "next_minibatch"),
    "train minibatch": ("cntk.train", "Trainer", "train_minibatch"),
    "test minibatch": ("cntk.eval", "Evaluator", "_test"),
    "forward": ("cntk._runtime.program_cache", "Session", "run"),
    "backward": ("cntk._runtime.executable", "Pass", "gradients"),
    "update parameters": ("cntk.train", "Trainer", "_learn"),
    "save checkpoint": ("cntk.train", "Trainer", "save_checkpoint"),
}
_BYTES_PER_EVENT = 160


class _Profile:
    def __init__(self, folder: Path, sync_gpu: bool, reserve_mem: int) -> None:
        self._folder, self._sync_gpu, self._most_events = folder, sync_gpu, reserve_mem // _BYTES_PER_EVENT
        self._began = time.perf_counter()
        self._events: list[tuple[str, float, float, int]] = []
        self._totals: dict[str, tuple[int, float, float]] = {}
        self._originals: list[tuple[type, str, Any]] = []

    def enable(self) -> None:
        for phase, (module, title, method) in _PHASES.items() if not self._originals else ():
            owner = getattr(importlib.import_module(module), title)
            self._originals.append((owner, method, vars(owner)[method]))
            setattr(owner, method, self._timed(phase, vars(owner)[method]))

    def disable(self) -> None:
        while self._originals:
            setattr(*self._originals.pop())

    def _now(self) -> float:
        cuda = sys.modules["torch"].cuda
        if self._sync_gpu and cuda.is_initialized():
            cuda.synchronize()
        return time.perf_counter() - self._began

    def _timed(self, phase: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def timed(*args: Any, **kwargs: Any) -> Any:
            began = self._now()
            result = method(*args, **kwargs)
            took = self._now() - began
            calls, total, longest = self._totals.get(phase, (0, 0.0, 0.0))
            self._totals[phase] = (calls + 1, total + took, max(longest, took))
            if len(self._events) < self._most_events:
                self._events.append((phase, began, took, threading.get_native_id()))
            return result

        return timed

    def write(self) -> None:
        lines = [f"{'phase':20} {'calls':>8} {'mean ms':>12} {'longest ms':>12} {'total s':>12}"]
        for phase in filter(self._totals.__contains__, _PHASES):
            calls, total, longest = self._totals[phase]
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
    """Get ready to write a profile into the folder `dir`. Measuring begins with `enable_profiler`.

    `sync_gpu` waits for the GPU around each phase. `reserve_mem` bounds the timeline's bytes; totals are always whole.
    """
    if _started:
        raise RuntimeError("The profiler has been started already; call stop_profiler first.")
    Path(dir).mkdir(parents=True, exist_ok=True)
    _started.append(_Profile(Path(dir).absolute(), sync_gpu, reserve_mem))
    atexit.register(stop_profiler)


def enable_profiler() -> None:
    """Begin or go on measuring, if the profiler has been started."""
    for profile in _started:
        profile.enable()


def disable_profiler() -> None:
    """Pause measuring."""
    for profile in _started:
        profile.disable()


def stop_profiler() -> None:
    """End profiling and write a summary, and a timeline in Chrome's trace format."""
    disable_profiler()
    atexit.unregister(stop_profiler)
    while _started:
        _started.pop().write()

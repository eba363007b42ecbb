"""Running inside another program: loading PyTorch, its threads and modes, and making Ctrl-C wait."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from cntk._base.cores import physical_cores

# The functions of `signal` wrap these in a search of an enum, which takes ten times as long as they do.

P = ParamSpec("P")
R = TypeVar("R")


class _Waiting:
    """Stands in for the handler of SIGINT. A second signal goes through, so that work which hangs can be stopped."""

    is_pending = False

    def __init__(self, handler: Callable[[int, FrameType | None], Any]) -> None:
        self._handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.is_pending = not self.is_pending
        if not self.is_pending:
            self._handler(number, frame)


def _stand_in_for(handler: Any) -> _Waiting | None:
    if type(handler) is _Waiting or not callable(handler):
        return None
    waiting = _Waiting(handler)
    try:
        _signal.signal(_signal.SIGINT, waiting)
    except ValueError:
        # This is not the main thread, which alone is interrupted.
        return None
    return waiting


def uninterrupted(function: Callable[P, R]) -> Callable[P, R]:
    """Have a Ctrl-C during `function` take effect when it has returned."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        handler = _signal.getsignal(_signal.SIGINT)
        waiting = _stand_in_for(handler)
        if waiting is None:
            return function(*args, **kwargs)
        try:
            return function(*args, **kwargs)
        finally:
            _signal.signal(_signal.SIGINT, handler)
            if waiting.is_pending:
                handler(_signal.SIGINT, None)

    return call


_SPINS = "10000"
_PAUSE_HARD = 2
_torch_settings: list[Callable[[Any], object]] = []
"""What is to be done to PyTorch when it is loaded."""
_chosen_threads: list[int] = []


@contextlib.contextmanager
def _short_spins() -> Iterator[None]:
    """If OpenMP is loaded in here, its idle threads sleep soon, unless the user has chosen how they wait.

    By default they spin for milliseconds after each op. If another process wants a core too, the spinning thread holds
    up the working one, and a small model's step takes hundreds of times as long. OpenMP reads the variable as it
    loads, so it does not stay in the environment.
    """
    if "torch" in sys.modules or "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ:
        yield
        return
    os.environ["GOMP_SPINCOUNT"] = _SPINS
    try:
        yield
    finally:
        os.environ.pop("GOMP_SPINCOUNT", None)


@functools.cache
@uninterrupted
def load_torch() -> Any:
    """The module `torch`."""
    with _short_spins():
        torch = importlib.import_module("torch")
    while _torch_settings:
        _torch_settings.pop(0)(torch)
    return torch


def set_in_torch(setting: Callable[[Any], object]) -> None:
    """Call a function with the module `torch`: at once if that is loaded, and else when it is needed."""
    if "torch" in sys.modules:
        setting(load_torch())
    else:
        _torch_settings.append(setting)


@functools.cache
@uninterrupted
def load_openmp() -> ctypes.CDLL | None:
    """The OpenMP that PyTorch uses on Linux or Windows, without the rest of PyTorch."""
    spec = importlib.util.find_spec("torch")
    site = Path(spec.origin).parents[1] if spec and spec.origin else None
    if sys.platform == "win32":
        # A second copy would end the process, and a NumPy that is built with MKL may have loaded one.
        find = ctypes.WINFUNCTYPE(ctypes.c_void_p, ctypes.c_wchar_p)(("GetModuleHandleW", ctypes.WinDLL("kernel32")))
        with contextlib.suppress(OSError):
            return ctypes.CDLL(f"{site}/torch/lib/libiomp5md.dll", handle=find("libiomp5md.dll"))
        return None
    bundled = [*site.glob("torch/lib/libgomp*.so*"), *site.glob("torch.libs/libgomp*.so*")] if site else []
    with _short_spins(), contextlib.suppress(OSError):
        return ctypes.CDLL(str(bundled[0]) if bundled else "libgomp.so.1")
    return None


@functools.cache
def _default_threads() -> int:
    """As PyTorch would choose: what the environment says, or one for each physical core that we may use."""
    for name in "MKL_NUM_THREADS", "OMP_NUM_THREADS":
        if (text := os.environ.get(name, "").split(",")[0].strip()).isdecimal() and int(text):
            return int(text)
    return physical_cores()


def thread_count() -> int:
    """How many threads are to be used. Once PyTorch is loaded, its number holds."""
    if "torch" in sys.modules:
        return load_torch().get_num_threads()
    return _chosen_threads[0] if _chosen_threads else _default_threads()


def set_thread_count(count: int) -> None:
    """Use so many threads, in PyTorch too whenever it is loaded."""
    if count < 1:
        raise ValueError(f"The number of threads must be at least 1, got {count}.")
    _chosen_threads[:] = [count]
    set_in_torch(lambda torch: torch.set_num_threads(count))


def _end_idle_threads() -> None:
    """GNU OpenMP would wait for ever for threads that a child does not inherit. Both sides start new ones on demand."""
    if "torch" in sys.modules or load_openmp.cache_info().currsize:
        with contextlib.suppress(AttributeError):
            load_openmp().omp_pause_resource_all(_PAUSE_HARD)  # type: ignore[union-attr]


no_fork = threading.RLock()
"""A fork waits for this. It is held over work that a child could neither finish nor begin again, such as compiling.

Hooks that are registered later run earlier, so a fork takes it only once it has waited for the readers' threads.
"""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release)
if sys.platform == "linux":
    os.register_at_fork(before=_end_idle_threads)


def in_plain_modes(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` without the caller's `inference_mode`, `autocast` and default device, if PyTorch is loaded.

    It is for every way into code that computes a result or makes a tensor that is kept. A default element type needs
    no guard, as we never rely on it.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if "torch" not in sys.modules:
            return function(*args, **kwargs)
        torch = load_torch()
        core = torch._C
        if (
            core.is_inference_mode_enabled()
            or core._is_any_autocast_enabled()
            or core._is_torch_function_mode_enabled()
        ):
            # The default device is one of the function modes.
            with (
                torch.device("cpu"),
                torch.inference_mode(False),
                torch.autocast("cpu", enabled=False),
                torch.autocast("cuda", enabled=False),
            ):
                return function(*args, **kwargs)
        return function(*args, **kwargs)

    return call

"""Running inside another program: loading PyTorch, its threads and modes, and making Ctrl-C wait."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeVar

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


def in_plain_modes(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` without the caller's `inference_mode`, `autocast` and default device. This loads PyTorch.

    It is for every way into code that computes a result or makes a tensor that is kept. A default element type needs
    no guard, as we never rely on it.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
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

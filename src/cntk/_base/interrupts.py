"""Making Ctrl-C wait for work that must be done wholly or not at all."""

from __future__ import annotations

# The functions of `signal` wrap these in a search of an enum, which takes ten times as long as they do.
import _signal  # type: ignore[import-not-found]
import functools
from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeVar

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

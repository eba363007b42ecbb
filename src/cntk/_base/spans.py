"""The phases of training that a profiler can time. With none listening, a span costs one more call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

listeners: list[Callable[[str], AbstractContextManager[None]]] = []
"""The enabled profiler's timer, if there is one."""


def span(phase: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Count each call of a function as a span of `phase`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            if not listeners:
                return function(*args, **kwargs)
            with listeners[0](phase):
                return function(*args, **kwargs)

        return call

    return decorate

"""The readers' threads. One exists only while it has work, so none outlives its source or is missed after a fork.

Python's executors will not do: they refuse work once the main thread has ended, hang in a forked child, and can be left
with a lock held by Ctrl-C. All slow work runs here, where Ctrl-C does not arrive, and the user's thread only waits.
"""

from __future__ import annotations

# PyTorch needs this module, which cannot be loaded once the main thread has ended.
import concurrent.futures.thread  # noqa: F401
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 16
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_STOP = 0.05, 2.0

_instances: weakref.WeakSet[Background] = weakref.WeakSet()
_forking: set[int] = set()


class Job(Generic[Result]):
    """A call that may be made again from the start: after an error, and in a child that was forked in its midst."""

    def __init__(self, background: Background, function: Callable[[], Result]) -> None:
        self._background, self._function = background, function
        self._results: list[Result] = []
        self._errors: list[BaseException] = []
        self._finished = threading.Lock()
        self._finished.acquire()

    def result(self) -> Result:
        """Wait for the result. An error is raised once."""
        while not self._results:
            if self._errors:
                raise self._errors.pop()
            self._background.prioritize(self)
            self._finished.acquire(timeout=_SECONDS_BETWEEN_LOOKS)
        return self._results[0]

    def cancel(self) -> None:
        """Leave the call out, unless it has begun."""
        self._background.forget(self)

    def _run(self) -> None:
        try:
            if not self._results and not self._errors:
                self._results.append(self._function())
        except BaseException as error:
            self._errors.append(error)
        self._background.forget(self)
        if self._finished.locked():
            self._finished.release()
        del self  # The traceback of an error holds this frame.


class Background:
    """Runs jobs one after the other. A fork waits for the job in hand, unless that calls a user's code."""

    def __init__(self, calls_user: bool = False) -> None:
        self._calls_user, self._turn = calls_user, threading.Lock()
        self._ahead: dict[Job[Any], None] = {}
        self._awaited: dict[Job[Any], None] = {}
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        _instances.add(self)

    def submit(self, function: Callable[[], Result]) -> Job[Result]:
        """Begin a job ahead of time."""
        job = Job(self, function)
        self._ahead[job] = None
        self._wake()
        return job

    def prioritize(self, job: Job[Any]) -> None:
        """Have a job done next, as someone waits for it."""
        self._awaited[job] = None
        self._wake()

    def forget(self, job: Job[Any]) -> None:
        """Take a job off the lists."""
        self._awaited.pop(job, None)
        self._ahead.pop(job, None)

    def stop(self) -> None:
        """Drop all jobs, and wait for the one in hand. The wait is limited, as that job may need the calling thread."""
        self._ahead.clear()
        self._awaited.clear()
        for thread in list(self._threads):
            if thread is not threading.current_thread():
                thread.join(_SECONDS_TO_STOP)

    def _due(self) -> list[Job[Any]]:
        """The next job, if any. Work ahead of time holds up neither a fork nor the end of the program."""
        works_ahead = not _forking and threading.main_thread().is_alive()
        return (list(self._awaited) or list(self._ahead if works_ahead else ()))[:1]

    def _wake(self) -> None:
        if not self._turn.locked() and self._due():
            thread = threading.Thread(target=self._work, name="cntk-reader", daemon=False)
            thread.start()
            self._threads.add(thread)

    def _work(self) -> None:
        turn = self._turn
        while self._due() and turn.acquire(blocking=False):
            try:
                if due := self._due():
                    due.pop()._run()
            finally:
                turn.release()


class Lookahead(Generic[Result]):
    """The calls of one function, of which the one that is expected next is made ahead of time."""

    def __init__(self, function: Callable[..., Result], calls_user: bool = False) -> None:
        self._function, self._background = function, Background(calls_user)
        self._next: tuple[tuple[Any, ...], Job[Result]] | None = None
        weakref.finalize(self, self._background.stop)

    def request(self, *arguments: Any) -> Job[Result]:
        """The job for these arguments. One that was begun for others is cancelled."""
        if self._next is None or self._next[0] != arguments:
            if self._next is not None:
                self._next[1].cancel()
            self._next = arguments, self._background.submit(functools.partial(self._function, *arguments))
        return self._next[1]


def on_all_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results for all items, from several threads, or the error of the first item that has one."""
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    places = iter(range(len(items)))

    def work() -> None:
        while not errors and (at := next(places, None)) is not None:
            try:
                results[at] = function(items[at])
            except Exception as error:
                errors[at] = error

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    others = [threading.Thread(target=work, name="cntk-reader") for _ in range(1, min(cores, MAX_THREADS, len(items)))]
    for thread in others:
        thread.start()
    work()
    for thread in others:
        thread.join()
    try:
        if errors:
            raise errors[min(errors)]
    finally:
        errors.clear()  # Their tracebacks lead back here.
    return results


def _before_fork() -> None:
    _forking.add(threading.get_ident())
    while any(one._turn.locked() and not one._calls_user for one in list(_instances)):
        time.sleep(0.001)


def _in_parent() -> None:
    _forking.discard(threading.get_ident())


def _in_child() -> None:
    for one in _instances:
        one._turn = threading.Lock()
    _forking.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)

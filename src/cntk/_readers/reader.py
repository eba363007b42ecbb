"""The outermost part of a source. Each call happens wholly or not at all, whatever thread makes or interrupts it."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from cntk._readers.columns import Column
from cntk._readers.packer import Minibatch
from cntk._readers.repartition import Repartitioner
from cntk._readers.sampler import Partition, State
from cntk._readers.truncation import Truncator

Result = TypeVar("Result")
Snapshot = Callable[[], State]
Reread = Callable[[], list[Column]]
"""Gives a minibatch once more, with text parsed into float64."""
Batcher = Repartitioner | Truncator
"""What cuts the minibatches. After an error or Ctrl-C in any method, `restore` makes it whole again."""


class _Locks(dict[int, Any]):
    """A lock for each process, since a forked child may get its parent's while another thread holds it."""

    def __missing__(self, process: int) -> Any:
        return self.setdefault(process, threading.RLock())


class _Float64Copy:
    """The same files, opened a second time when a float64 input first asks for the digits that float32 has lost."""

    def __init__(self, open_as: Callable[[Any], Batcher]) -> None:
        self._open_as, self._locks = open_as, _Locks()
        self.batcher: Batcher | None = None

    def reread(self, before: Snapshot, size: int, partition: Partition) -> list[Column]:
        with self._locks[os.getpid()]:
            self.batcher = self.batcher or self._open_as(np.float64)
            self.batcher.restore(before())
            minibatch = self.batcher.read(size, partition)
        return [] if minibatch is None else minibatch.columns

    def give_up(self) -> Any:
        with self._locks[os.getpid()]:
            batcher, self.batcher = self.batcher, None
        return batcher


class Reader:
    """Text is parsed into float32, at half the memory, until a minibatch has had to be read again in float64."""

    def __init__(self, open_as: Callable[[Any], Batcher], parses_text: bool) -> None:
        self._batcher, self._locks = open_as(np.float32), _Locks()
        self._float64_copy = _Float64Copy(open_as) if parses_text else None
        self._unfinished: Snapshot | None = None
        """The state before a call that has not ended well. The next call goes back there first."""
        self.streams = self._batcher.streams

    def _begin(self) -> Snapshot:
        if self._unfinished is not None:
            self._batcher.restore(self._unfinished())
        self._unfinished = before = self._batcher.snapshot()
        if self._float64_copy is not None and self._float64_copy.batcher and (wider := self._float64_copy.give_up()):
            self._batcher, self._float64_copy = wider, None
            wider.restore(before())
        return before

    def read(
        self, size: int, partition: Partition, deliver: Callable[[Minibatch | None, Reread | None], Result]
    ) -> Result:
        """What `deliver` makes of a worker's part of the next `size` samples."""
        before = None
        try:
            with self._locks[os.getpid()]:
                before = self._begin()
                copy = self._float64_copy
                again = functools.partial(copy.reread, before, size, partition) if copy else None
                result = deliver(self._batcher.read(size, partition), again)
                self._unfinished = None
        except KeyboardInterrupt:
            self._unfinished = before or self._unfinished  # It may have come as the lock was released.
            raise
        return result

    def state(self) -> State:
        """The position."""
        with self._locks[os.getpid()]:
            state, self._unfinished = self._begin()(), None
        return state

    def restore(self, state: State) -> None:
        """Go to a `state`. One that does not fit raises an error and changes nothing."""
        with self._locks[os.getpid()]:
            self._unfinished = self._unfinished or self._batcher.snapshot()
            self._batcher.restore(state)
            self._unfinished = None

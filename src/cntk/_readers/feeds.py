"""Minibatches from deserializers: the timeline's choice of sequences, filled with their data ahead of time."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple, Protocol

import numpy as np

from cntk._readers.columns import Column, Slab, join
from cntk._readers.deserializer import Deserializer, Stream
from cntk._readers.ordering import Shuffling
from cntk._readers.timeline import Limits, Partition, Run, Share, Timeline

POSITION = "minibatchSourcePosition"
SLAB_VALUES = 1 << 20
"""About how many numbers are put in order at once. That pays the cost of each array operation once for many."""
_VALUES_PER_SPARSE_SAMPLE = 16


class Minibatch(NamedTuple):
    """A column for each stream, and whether a sweep ended within them."""

    columns: list[Column]
    is_sweep_end: bool


class Feed(Protocol):
    """A source of minibatches."""

    streams: list[Stream]

    def read(self, size: int, partition: Partition) -> Minibatch | None:
        """A worker's part of the next `size` samples, or None at the end."""

    def state(self) -> dict[str, int]:
        """The position, under 2.7's keys."""

    def restore(self, state: Mapping[str, int]) -> None:
        """Go to a `state`. One that does not fit raises an error and changes nothing."""


def state_value(state: Mapping[str, int], key: str) -> int:
    """An entry of a checkpoint."""
    if key not in state:
        raise ValueError(f"The checkpoint is not of a source like this one: it lacks {key!r} and has {sorted(state)}.")
    return state[key]


class FileFeed:
    """Minibatches from one deserializer, which may be several joined."""

    def __init__(self, data: Deserializer, shuffling: Shuffling | None, limits: Limits) -> None:
        self.streams, self._data = data.streams, data
        self._timeline = Timeline(data, shuffling, limits)
        width = sum(_VALUES_PER_SPARSE_SAMPLE if one.is_sparse else math.prod(one.shape or ()) for one in data.streams)
        self._slab_samples = SLAB_VALUES // width
        self._slab: Slab | None = None
        self._slab_start = 0
        self._share: Share | None = None
        weakref.finalize(self, data.keep, np.empty(0, np.int64))

    def read(self, size: int, partition: Partition) -> Minibatch | None:
        """A worker's part of the next `size` samples, or None at the end. An error leaves the position as it was."""
        position, room = self._timeline.position, max(partition.share_of(size), 1)
        has_sweep_ended = False
        try:
            while True:
                runs, is_sweep_end = self._timeline.take(room, partition)
                if not runs:
                    return None
                has_sweep_ended |= is_sweep_end
                columns = self._decode(runs) if self._data.decodes else join([self._cut(*run) for run in runs])
                if columns[0].layout.count:
                    return Minibatch(columns, has_sweep_ended)
                if self._timeline.position - position > 2 * self._data.chunk_samples.sum():
                    raise ValueError(f"No sequence of {self._data.path} could be read.")
        except BaseException:
            self.restore({**self._data.random_state(), POSITION: position})
            raise

    def _enter(self, share: Share) -> None:
        if share is not self._share:
            self._share, self._slab = share, None
            self._data.keep(share.chunks)

    def _decode(self, runs: list[Run]) -> list[Column]:
        self._enter(runs[0][0])
        slab = Slab(self._data.fetch(np.concatenate([share.sequences[first:last] for share, first, last in runs])))
        return slab.cut(0, slab.count)

    def _cut(self, share: Share, first: int, last: int) -> list[Column]:
        self._enter(share)
        if self._slab is None or last > self._slab_start + self._slab.count:
            # Each chunk of the window costs a few array operations, so a wide window gets a larger slab.
            samples = self._slab_samples * min(1 + len(share.chunks) // 16, 8)
            end = max(int(share.offsets.searchsorted(share.offsets[first] + samples)), last)
            self._slab, self._slab_start = Slab(self._data.fetch(share.sequences[first:end])), first
        return self._slab.cut(first - self._slab_start, last - self._slab_start)

    def state(self) -> dict[str, int]:
        """The position in samples, and that of each random transform."""
        return {POSITION: self._timeline.position, **self._data.random_state()}

    def restore(self, state: Mapping[str, int]) -> None:
        """Go to a `state`."""
        position = state_value(state, POSITION)
        self._data.set_random_state(dict(state))
        self._timeline.seek(position)
        self._slab = None


class Prefetcher:
    """Reads the next minibatch on a thread, on the guess that it will be asked for like the last."""

    def __init__(self, feed: FileFeed) -> None:
        self.streams, self._feed = feed.streams, feed
        self._thread = ThreadPoolExecutor(1, "cntk-prefetch")
        self._state = feed.state()
        self._guess: tuple[int, Partition] | None = None
        self._next: Future[Minibatch | None] | None = None

    def read(self, size: int, partition: Partition) -> Minibatch | None:
        """The minibatch that the feed gives."""
        if self._next is not None and self._guess != (size, partition):
            self.restore(self._state)
        try:
            minibatch = self._feed.read(size, partition) if self._next is None else self._next.result()
        except BaseException:
            self.restore(self._state)
            raise
        self._state, self._guess = self._feed.state(), (size, partition)
        self._next = None if minibatch is None else self._thread.submit(self._feed.read, size, partition)
        return minibatch

    def state(self) -> dict[str, int]:
        """The feed's state after the last minibatch that was handed out."""
        return dict(self._state)

    def restore(self, state: Mapping[str, int]) -> None:
        """Drop what was read ahead, and go to a `state`."""
        state_value(state, POSITION)
        if self._next is not None and not self._next.cancel():
            wait([self._next])
        self._next = None
        self._feed.restore(state)
        self._state = self._feed.state()

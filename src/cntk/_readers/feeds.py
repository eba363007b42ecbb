"""Minibatches from deserializers: the timeline's choice of sequences, filled with their data ahead of time."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from cntk._base.text import DataError
from cntk._readers.background import Background, Job
from cntk._readers.columns import Column, Slab, join
from cntk._readers.deserializer import Deserializer, Stream
from cntk._readers.randomizer import Shuffling
from cntk._readers.states import POSITION, State, state_value
from cntk._readers.timeline import NEVER, Limits, Partition, Run, Share, Timeline

SLAB_VALUES = 1 << 20
"""About how many numbers are put in order at once. That pays the cost of each array operation once for many."""
_VALUES_PER_SPARSE_SAMPLE = 16


class Minibatch(NamedTuple):
    """A column for each stream, and whether a sweep ended within them."""

    columns: list[Column]
    is_sweep_end: bool


class Feed(Protocol):
    """A source of minibatches. After an error or Ctrl-C in any method, `restore` makes it whole again."""

    path: str
    streams: list[Stream]
    progress_key: str
    """The entry of a state that means the same for all workers, and only grows."""

    def read(self, size: int, partition: Partition, until: int = NEVER) -> Minibatch | None:
        """A worker's part of the next `size` samples, or None at the end or where the progress is `until`."""

    def state(self) -> dict[str, int]:
        """The position, under 2.7's keys."""

    def restore(self, state: State) -> None:
        """Go to a `state`."""

    def meeting_point(self, states: Sequence[State]) -> dict[str, int]:
        """The first position that none of these has passed, and from which any number of workers can go on."""


class _BySamples:
    """A feed whose position is a number of samples, counted over all workers."""

    progress_key = POSITION

    def meeting_point(self, states: Sequence[State]) -> dict[str, int]:
        """The furthest of the positions."""
        return {**states[0], POSITION: max(state_value(state, POSITION) for state in states)}


class FileFeed(_BySamples):
    """Minibatches from one deserializer, which may be several joined."""

    def __init__(self, data: Deserializer, shuffling: Shuffling | None, limits: Limits) -> None:
        self.path, self.streams, self._data = data.path, data.streams, data
        self._timeline = Timeline(data, shuffling, limits)
        width = sum(_VALUES_PER_SPARSE_SAMPLE if one.is_sparse else math.prod(one.shape or ()) for one in data.streams)
        self._slab_samples = SLAB_VALUES // width
        self._slab: Slab | None = None
        self._slab_start = 0
        self._share: Share | None = None
        weakref.finalize(self, data.close)

    def read(self, size: int, partition: Partition, until: int = NEVER) -> Minibatch | None:
        """A worker's part of the next `size` samples, or None at the end."""
        position, room = self._timeline.position, max(partition.share_of(size), 1)
        has_sweep_ended = False
        while True:
            runs, is_sweep_end = self._timeline.take(room, partition, until)
            if not runs:
                return None
            has_sweep_ended |= is_sweep_end
            columns = self._decode(runs) if self._data.decodes else join([self._cut(*run) for run in runs])
            if columns[0].layout.count:
                return Minibatch(columns, has_sweep_ended)
            if self._timeline.position - position > 2 * self._data.chunk_samples.sum():
                raise DataError(f"No sequence of {self.path} could be read.")

    def _enter(self, share: Share) -> None:
        if share is not self._share:
            self._share, self._slab = None, None
            self._data.keep(share.chunks)
            self._share = share

    def _decode(self, runs: list[Run]) -> list[Column]:
        self._enter(runs[0][0])
        slab = Slab(self._data.fetch(np.concatenate([share.sequences[first:last] for share, first, last in runs])))
        return slab.cut(0, slab.count)

    def _cut(self, share: Share, first: int, last: int) -> list[Column]:
        self._enter(share)
        if self._slab is None or first < self._slab_start or last > self._slab_start + self._slab.count:
            # Each chunk of the window costs a few array operations, so a wide window gets a larger slab.
            samples = self._slab_samples * min(1 + len(share.chunks) // 16, 8)
            end = max(int(share.offsets.searchsorted(share.offsets[first] + samples)), last)
            self._slab, self._slab_start = Slab(self._data.fetch(share.sequences[first:end])), first
        return self._slab.cut(first - self._slab_start, last - self._slab_start)

    def state(self) -> dict[str, int]:
        """The position in samples, and that of each random transform."""
        return {POSITION: self._timeline.position, **self._data.random_state()}

    def restore(self, state: State) -> None:
        """Go to a `state`."""
        self._timeline.seek(state_value(state, POSITION))
        self._data.set_random_state(dict(state))


def _read_from(feed: FileFeed, state: State, *request: Any) -> tuple[Minibatch | None, dict[str, int]]:
    feed.restore(state)
    return feed.read(*request), feed.state()


class Prefetcher(_BySamples):
    """Reads on a thread, and one minibatch ahead on the guess that the next will be asked for like the last."""

    def __init__(self, feed: FileFeed) -> None:
        self.path, self.streams, self._feed = feed.path, feed.streams, feed
        self._background, self._state = Background(), feed.state()
        self._next: tuple[Any, Job[tuple[Minibatch | None, dict[str, int]]]] | None = None
        weakref.finalize(self, self._background.stop)

    def _request(self, *request: Any) -> Job[tuple[Minibatch | None, dict[str, int]]]:
        if self._next is not None and self._next[0] == request:
            return self._next[1]
        if self._next is not None:
            self._next[1].cancel()
        self._next = request, self._background.submit(functools.partial(_read_from, self._feed, *request))
        return self._next[1]

    def read(self, size: int, partition: Partition, until: int = NEVER) -> Minibatch | None:
        """The minibatch that the feed gives."""
        minibatch, self._state = self._request(self._state, size, partition, until).result()
        if minibatch is not None:
            self._request(self._state, size, partition, until)
        return minibatch

    def state(self) -> dict[str, int]:
        """The feed's state after the last minibatch that was handed out."""
        return dict(self._state)

    def restore(self, state: State) -> None:
        """Go to a `state`."""
        state_value(state, POSITION)
        self._state = dict(state)

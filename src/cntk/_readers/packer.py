"""Minibatches from deserializers: the sampler's choice of sequences, filled with their data ahead of time."""

from __future__ import annotations

import abc
import functools
import math
import weakref
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk._base.text import DataError
from cntk._readers.background import Lookahead
from cntk._readers.columns import Column, SequenceBuffer, join
from cntk._readers.deserializer import Deserializer, Stream
from cntk._readers.randomizer import Randomization
from cntk._readers.sampler import NEVER, POSITION, Limits, Partition, Run, Sampler, Shard, State, state_value

BUFFER_VALUES = 1 << 20
"""About how many numbers are put in order at once. That pays the cost of each array operation once for many."""
_VALUES_PER_SPARSE_SAMPLE = 16


class Minibatch(NamedTuple):
    """A column for each stream, and whether a sweep ended within them."""

    columns: list[Column]
    is_sweep_end: bool


class Packer(abc.ABC):
    """A source of minibatches. After an error or Ctrl-C in any method, `restore` makes it whole again."""

    path: str
    streams: list[Stream]
    progress_key = POSITION
    """The entry of a state that means the same for all workers, and only grows."""

    @abc.abstractmethod
    def read(self, size: int, partition: Partition, until: int = NEVER) -> Minibatch | None:
        """A worker's part of the next `size` samples, or None at the end or where the progress is `until`."""

    @abc.abstractmethod
    def state(self) -> dict[str, int]:
        """The position, under 2.7's keys."""

    @abc.abstractmethod
    def restore(self, state: State) -> None:
        """Go to a `state`."""

    def common_position(self, states: Sequence[State]) -> dict[str, int]:
        """The first position that none of these has passed, and from which any number of workers can go on."""
        return {**states[0], POSITION: max(state_value(state, POSITION) for state in states)}


class FilePacker(Packer):
    """Minibatches from one deserializer, which may be several joined."""

    def __init__(self, data: Deserializer, randomization: Randomization | None, limits: Limits) -> None:
        self.path, self.streams, self._data = data.path, data.streams, data
        self._sampler = Sampler(data, randomization, limits)
        width = sum(_VALUES_PER_SPARSE_SAMPLE if one.is_sparse else math.prod(one.shape or ()) for one in data.streams)
        self._buffer_samples = BUFFER_VALUES // width
        self._buffer: SequenceBuffer | None = None
        self._buffer_start = 0
        self._shard: Shard | None = None
        weakref.finalize(self, data.close)

    def read(self, size: int, partition: Partition, until: int = NEVER) -> Minibatch | None:
        """A worker's part of the next `size` samples, or None at the end."""
        position, room = self._sampler.position, max(partition.share_of(size), 1)
        has_sweep_ended = False
        while True:
            runs, is_sweep_end = self._sampler.take(room, partition, until)
            if not runs:
                return None
            has_sweep_ended |= is_sweep_end
            columns = self._decode(runs) if self._data.decodes else join([self._cut(*run) for run in runs])
            if columns[0].layout.count:
                return Minibatch(columns, has_sweep_ended)
            if self._sampler.position - position > 2 * self._data.chunk_samples.sum():
                raise DataError(f"No sequence of {self.path} could be read.")

    def _enter(self, shard: Shard) -> None:
        if shard is not self._shard:
            self._shard, self._buffer = None, None
            self._data.keep(shard.chunks)
            self._shard = shard

    def _decode(self, runs: list[Run]) -> list[Column]:
        self._enter(runs[0][0])
        buffer = SequenceBuffer(
            self._data.fetch(np.concatenate([shard.sequences[first:last] for shard, first, last in runs]))
        )
        return buffer.cut(0, buffer.count)

    def _cut(self, shard: Shard, first: int, last: int) -> list[Column]:
        self._enter(shard)
        if self._buffer is None or first < self._buffer_start or last > self._buffer_start + self._buffer.count:
            # Each chunk of the window costs a few array operations, so a wide window gets a larger buffer.
            samples = self._buffer_samples * min(1 + len(shard.chunks) // 16, 8)
            end = max(bisect_left(shard.offsets, shard.offsets[first] + samples), last)
            self._buffer, self._buffer_start = SequenceBuffer(self._data.fetch(shard.sequences[first:end])), first
        return self._buffer.cut(first - self._buffer_start, last - self._buffer_start)

    def state(self) -> dict[str, int]:
        """The position in samples, and that of each random transform."""
        return {POSITION: self._sampler.position, **self._data.random_state()}

    def restore(self, state: State) -> None:
        """Go to a `state`."""
        self._sampler.seek(state_value(state, POSITION))
        self._data.set_random_state(dict(state))


def _read_from(packer: FilePacker, state: State, *request: Any) -> tuple[Minibatch | None, dict[str, int]]:
    packer.restore(state)
    return packer.read(*request), packer.state()


class Prefetcher(Packer):
    """Reads on a thread, and one minibatch ahead on the guess that the next will be asked for like the last."""

    def __init__(self, packer: FilePacker) -> None:
        self.path, self.streams, self._packer = packer.path, packer.streams, packer
        self._state, self._reads = packer.state(), Lookahead(functools.partial(_read_from, packer))

    def read(self, size: int, partition: Partition, until: int = NEVER) -> Minibatch | None:
        """The minibatch that the packer gives."""
        minibatch, self._state = self._reads.request(self._state, size, partition, until).result()
        if minibatch is not None:
            self._reads.request(self._state, size, partition, until)
        return minibatch

    def state(self) -> dict[str, int]:
        """The packer's state after the last minibatch that was handed out."""
        return dict(self._state)

    def restore(self, state: State) -> None:
        """Go to a `state`."""
        state_value(state, POSITION)
        self._state = dict(state)

"""Minibatches from chunks that a user's code makes.

Their sizes are unknown until they are loaded, so 2.7 orders them in another way than files: each worker has a timeline
of its own, on which a window of chunks is loaded, shuffled and used up before the next.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cntk._base.text import DataError
from cntk._readers.background import Lookahead
from cntk._readers.columns import Column, SequenceBuffer, join, join_rows, singles
from cntk._readers.deserializer import Stream, running_total, sizing_stream
from cntk._readers.packer import Minibatch, Packer
from cntk._readers.randomizer import Randomization, permutation
from cntk._readers.sampler import NEVER, ONE_SWEEP, SAMPLES, SWEEPS, UNLIMITED, Limits, Partition, State, state_value
from cntk._values.arrays import Host
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse, is_scipy_sparse

_PLACE = "baseCurrentSequencePositionInWindow"

Window = tuple[int, int]
"""Where a window begins: the place of its first chunk, and the sweep if shuffled or else the sequences before it."""


def _as_rows(stream: Stream, data: Any, where: str) -> Host:
    """A copy of an array or a SciPy matrix, as samples of the stream's shape and type."""
    shape = stream.shape or ()
    size, given = math.prod(shape), np.shape(data)
    if not any(math.prod(given[axis:]) == size for axis in range(min(len(given), 1) + 1)):
        raise DataError(f"{where}: data of shape {given} does not fit the stream {stream.name!r} of shape {shape}.")
    full = (math.prod(given) // size, *shape)
    if not stream.is_sparse:
        return np.array(data.toarray() if is_scipy_sparse(data) else data, stream.dtype).reshape(full)
    if not is_scipy_sparse(data):
        from scipy.sparse import csr_matrix

        data = csr_matrix(np.reshape(data, (-1, size)))
    return Sparse.from_scipy(data).astype(stream.dtype).copy().reshape(full)


def _as_column(stream: Stream, data: Any, where: str) -> Column:
    if not isinstance(data, list | tuple):
        rows = _as_rows(stream, data, where)
        return Column(rows, singles(len(rows)))
    parts = [_as_rows(stream, item, where) for item in data]
    if not all(len(part) for part in parts):
        raise DataError(f"{where}: the stream {stream.name!r} has an empty sequence.")
    nothing = [] if parts else [_as_rows(stream, np.empty((0, *(stream.shape or ()))), where)]
    return Column(join_rows(parts + nothing), Layout([len(part) for part in parts]))


class _Start(NamedTuple):
    """Where a segment begins: after `place` places of a window, at a `chunk` of a `sweep`, with `room` left."""

    partition: Partition
    window: Window
    sweep: int
    place: int
    chunk: int
    room: int


class _Segment(NamedTuple):
    """The part of a window that lies within one sweep, in its final order. The end of a sweep takes a place in it."""

    start: _Start
    buffer: SequenceBuffer | None
    offsets: np.ndarray
    is_sweep_end: bool
    after: _Start

    @property
    def end(self) -> int:
        return self.start.place + len(self.offsets) - 1 + self.is_sweep_end


@dataclass(frozen=True)
class Chunks:
    """A user's chunks, from which any segment can be made."""

    streams: Sequence[Stream]
    count: int
    get_chunk: Callable[[int], Mapping[str, Any]]
    randomization: Randomization | None
    by_frames: bool

    def _load(self, chunk: int) -> list[Column]:
        data, where = self.get_chunk(chunk), f"Chunk {chunk} of the UserDeserializer"
        for stream in self.streams:
            if not isinstance(data, Mapping) or stream.name not in data:
                raise DataError(f"{where} must be a dictionary with data for the stream {stream.name!r}.")
        columns = [_as_column(stream, data[stream.name], where) for stream in self.streams]
        counts = {stream.name: column.layout.count for stream, column in zip(self.streams, columns, strict=True)}
        if len(set(counts.values())) > 1:
            raise DataError(f"{where} has different numbers of sequences in its streams: {counts}.")
        if self.by_frames and any(column.layout.longest > 1 for column in columns):
            raise DataError(f"{where} has sequences of several samples, but frame_mode needs single ones.")
        return columns

    def _lengths(self, columns: list[Column]) -> np.ndarray:
        counted = sizing_stream(self.streams)
        return np.maximum.reduce([one.layout.lengths for one in (columns if counted is None else [columns[counted]])])

    def window_start(self, partition: Partition, window: Window, sweep: int) -> _Start:
        """Where a window begins. A shuffled one knows its own sweep."""
        if self.randomization is None:
            return _Start(partition, window, sweep, 0, window[0], 1)
        return _Start(partition, window, window[1], 0, window[0], self.randomization.window)

    def segment(self, start: _Start) -> _Segment:
        """Load the chunks of a segment, and put its sequences in order."""
        randomization = self.randomization
        columns, order, chunk, room = self._shuffled(start, randomization) if randomization else self._in_order(start)
        is_sweep_end = chunk == self.count
        chunk, sweep = chunk % self.count, start.sweep + is_sweep_end
        if room > 0:
            after = start._replace(sweep=sweep, place=start.place + len(order) + 1, chunk=chunk, room=room)
        else:
            counts_on = not randomization and chunk and start.partition.workers > 1
            before = start.window[1] + columns[0].layout.count if counts_on else 0
            after = self.window_start(start.partition, (chunk, sweep if randomization else before), sweep)
        if not len(order):
            return _Segment(start, None, np.zeros(1, np.int64), is_sweep_end, after)
        columns = [column.take(order) for column in columns]
        return _Segment(start, SequenceBuffer(columns), running_total(self._lengths(columns)), is_sweep_end, after)

    def _in_order(self, start: _Start) -> tuple[list[Column], np.ndarray, int, int]:
        columns, (workers, rank) = self._load(start.chunk), start.partition
        own = np.arange((rank - start.window[1]) % workers, columns[0].layout.count, workers)
        return columns, own, start.chunk + 1, 0

    def _shuffled(self, start: _Start, randomization: Randomization) -> tuple[list[Column], np.ndarray, int, int]:
        chunks, place, room, parts = (
            permutation(self.count, start.sweep + randomization.seed),
            start.chunk,
            start.room,
            [],
        )
        while room > 0 and place < self.count:
            if place % start.partition.workers == start.partition.rank:
                parts.append(self._load(int(chunks[place])))
                room -= int(self._lengths(parts[-1]).sum()) if randomization.is_in_samples else 1
            place += 1
        columns, seed = join(parts) if parts else [], start.chunk + start.sweep + randomization.seed
        return columns, permutation(columns[0].layout.count if columns else 0, seed, only_forwards=True), place, room


class UserPacker(Packer):
    """Minibatches from `get_chunk`, which is called on a thread, one segment ahead."""

    path, progress_key = "the UserDeserializer", SWEEPS

    def __init__(self, chunks: Chunks, limits: Limits) -> None:
        sizing_stream(chunks.streams)
        self.streams, self._chunks = list(chunks.streams), chunks
        self._limits = Limits(UNLIMITED, 1) if limits.samples == ONE_SWEEP else limits
        self._keys = (
            ("chunkPosition", "sweepIndex")
            if chunks.randomization
            else ("currentChunkPosition", "currentSequencePosition")
        )
        self._sweeps = self._samples = self._place = 0
        self._window: Window = (0, 0)
        self._segment: _Segment | None = None
        self._segments = Lookahead(chunks.segment, calls_user=True)

    def _current(self, partition: Partition, max_sweeps: int) -> _Segment:
        """The segment that the position lies in. After a restore, the window may have to be read again up to there."""
        start = self._chunks.window_start(partition, self._window, self._sweeps)
        if (held := self._segment) is not None and held.start.place <= self._place:
            is_same_window = held.start[:2] == start[:2] and (
                self._chunks.randomization or held.start.sweep == start.sweep
            )
            if is_same_window and self._place < held.end:
                return held
            start = self._leave(held) if is_same_window else start
        del held
        while True:
            self._segment = None
            segment = self._segment = self._segments.request(start).result()
            if self._place < segment.end:
                if self._sweeps + segment.is_sweep_end < max_sweeps:
                    self._segments.request(segment.after)
                return segment
            start = self._leave(segment)

    def _leave(self, segment: _Segment) -> _Start:
        if not segment.after.place:
            self._window, self._place = segment.after.window, 0
        return segment.after

    def _move(self, segment: _Segment, count: int) -> None:
        self._place += count
        if self._place == segment.end:
            self._leave(segment)

    def read(self, size: int, partition: Partition, until: int = NEVER) -> Minibatch | None:
        """A worker's part of the next `size` samples, or None at the end."""
        room, max_samples = max(partition.share_of(size), 1), partition.share_of(self._limits.samples)
        parts: list[list[Column]] = []
        sweeps_before, max_sweeps = self._sweeps, min(self._limits.sweeps, until)
        while room > 0 and self._sweeps < max_sweeps and self._samples < max_samples:
            segment = self._current(partition, max_sweeps)
            first, offsets = self._place - segment.start.place, segment.offsets
            if segment.buffer is None or first == segment.buffer.count:
                self._sweeps += 1
                self._move(segment, 1)
                if not parts and self._sweeps > sweeps_before + 1:
                    break  # A whole sweep had nothing for this worker.
                continue
            before = offsets.item(first)
            last = max(int(offsets.searchsorted(before + room, "right")) - 1, first + (not parts))
            last = min(last, int(offsets.searchsorted(before + min(max_samples - self._samples, 2**62))))
            if last == first:
                break
            parts.append(segment.buffer.cut(first, last))
            room -= offsets.item(last) - before
            self._samples += offsets.item(last) - before
            self._move(segment, last - first)
        return Minibatch(join(parts), self._sweeps > sweeps_before) if parts else None

    def state(self) -> dict[str, int]:
        """The start of the window, the place within it, and how much has been read."""
        window = dict(zip(self._keys, self._window, strict=True))
        return {SWEEPS: self._sweeps, SAMPLES: self._samples, _PLACE: self._place, **window}

    def restore(self, state: State) -> None:
        """Go to a `state`."""
        sweeps, samples, place, chunk, other = (state_value(state, k) for k in (SWEEPS, SAMPLES, _PLACE, *self._keys))
        if chunk >= self._chunks.count:
            raise ValueError(f"The checkpoint lies at chunk {chunk}, but the deserializer has {self._chunks.count}.")
        self._sweeps, self._samples, self._place, self._window = sweeps, samples, place, (chunk, other)

    def common_position(self, states: Sequence[State]) -> dict[str, int]:
        """The start of the first sweep that no worker has begun, with the samples that all have read."""
        chunk_key, other_key = self._keys
        sweeps = max(
            state_value(state, SWEEPS) + bool(state_value(state, _PLACE) or state_value(state, chunk_key))
            for state in states
        )
        point = {SWEEPS: sweeps, SAMPLES: sum(state_value(state, SAMPLES) for state in states), _PLACE: 0}
        return point | {chunk_key: 0, other_key: sweeps if self._chunks.randomization else 0}

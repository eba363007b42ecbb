"""Minibatches from chunks that a user's code makes.

Their sizes are unknown until they are loaded, so 2.7 orders them in another way than files: each worker has a timeline
of its own, on which a window of chunks is loaded, shuffled and used up before the next.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np

from cntk._readers.columns import Column, Slab, join, join_rows, singles
from cntk._readers.deserializer import Stream, running_total, sizing_stream
from cntk._readers.feeds import Minibatch, state_value
from cntk._readers.ordering import Shuffling, permutation
from cntk._readers.settings import DataError
from cntk._readers.timeline import ONE_SWEEP, UNLIMITED, Limits, Partition
from cntk._values.arrays import Host
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse, is_scipy_sparse

_SWEEPS, _SAMPLES, _PLACE = "baseSweepCount", "baseSampleCount", "baseCurrentSequencePositionInWindow"

Start = tuple[int, int]
"""Where a window begins: the place of its first chunk, and the sweep if shuffled or else the sequences before it."""


def _as_rows(stream: Stream, data: Any, where: str) -> Host:
    """A float32 copy of an array or a SciPy matrix, as samples of the stream's shape."""
    shape = stream.shape or ()
    size, given = math.prod(shape), np.shape(data)
    if not any(math.prod(given[axis:]) == size for axis in range(min(len(given), 1) + 1)):
        raise DataError(f"{where}: data of shape {given} does not fit the stream {stream.name!r} of shape {shape}.")
    full = (math.prod(given) // size, *shape)
    if not stream.is_sparse:
        return np.array(data.toarray() if is_scipy_sparse(data) else data, np.float32).reshape(full)
    if not is_scipy_sparse(data):
        from scipy.sparse import csr_matrix

        data = csr_matrix(np.reshape(data, (-1, size)))
    return Sparse.from_scipy(data).astype(np.float32).copy().reshape(full)


def _as_column(stream: Stream, data: Any, where: str) -> Column:
    if not isinstance(data, list | tuple):
        rows = _as_rows(stream, data, where)
        return Column(rows, singles(len(rows)))
    parts = [_as_rows(stream, item, where) for item in data]
    if not all(len(part) for part in parts):
        raise DataError(f"{where}: the stream {stream.name!r} has an empty sequence.")
    nothing = [] if parts else [_as_rows(stream, np.empty((0, *(stream.shape or ()))), where)]
    return Column(join_rows(parts + nothing), Layout([len(part) for part in parts]))


class _Stretch(NamedTuple):
    """The part of a window that lies within one sweep, in its final order."""

    slab: Slab | None
    offsets: np.ndarray
    is_sweep_end: bool
    next_window: Start | None
    """Where the next window begins, if this is the last stretch of its own."""


class UserFeed:
    """Minibatches from `get_chunk`, which is called on a thread of its own, one stretch ahead."""

    def __init__(
        self,
        streams: Sequence[Stream],
        chunk_count: int,
        get_chunk: Callable[[int], Mapping[str, Any]],
        shuffling: Shuffling | None,
        limits: Limits,
        by_frames: bool,
    ) -> None:
        self.streams, self._by_frames = list(streams), by_frames
        self._counted = sizing_stream(streams)
        self._chunk_count, self._get_chunk, self._shuffling = chunk_count, get_chunk, shuffling
        self._limits = Limits(UNLIMITED, 1) if limits.samples == ONE_SWEEP else limits
        is_shuffled = shuffling is not None
        self._keys = (
            ("chunkPosition", "sweepIndex") if is_shuffled else ("currentChunkPosition", "currentSequencePosition")
        )
        self._thread = ThreadPoolExecutor(1, "cntk-chunks")
        self._next: Future[_Stretch] | None = None
        self._partition = Partition()
        self._sweeps = self._samples = 0
        self._window: Start = (0, 0)
        self._place = self._index = 0
        """The next sequence, counted from the start of the window and from that of the stretch."""
        self._stretches: Iterator[_Stretch] | None = None
        self._stretch_now: _Stretch | None = None

    def _load(self, chunk: int) -> list[Column]:
        data, where = self._get_chunk(chunk), f"Chunk {chunk} of the UserDeserializer"
        for stream in self.streams:
            if not isinstance(data, Mapping) or stream.name not in data:
                raise DataError(f"{where} must be a dictionary with data for the stream {stream.name!r}.")
        columns = [_as_column(stream, data[stream.name], where) for stream in self.streams]
        counts = {stream.name: column.layout.count for stream, column in zip(self.streams, columns, strict=True)}
        if len(set(counts.values())) > 1:
            raise DataError(f"{where} has different numbers of sequences in its streams: {counts}.")
        if self._by_frames and any(column.layout.longest > 1 for column in columns):
            raise DataError(f"{where} has sequences of several samples, but frame_mode needs single ones.")
        return columns

    def _lengths(self, columns: list[Column]) -> np.ndarray:
        counted = columns if self._counted is None else [columns[self._counted]]
        return np.maximum.reduce([column.layout.lengths for column in counted])

    def _stretch(self, columns: list[Column], order: np.ndarray, is_sweep_end: bool, after: Start | None) -> _Stretch:
        if not len(order):
            return _Stretch(None, np.zeros(1, np.int64), is_sweep_end, after)
        columns = [column.take(order) for column in columns]
        return _Stretch(Slab(columns), running_total(self._lengths(columns)), is_sweep_end, after)

    def _in_order(self, place: int, before: int, partition: Partition) -> Iterator[_Stretch]:
        while True:
            columns = self._load(place)
            count = columns[0].layout.count
            own = np.arange((partition.rank - before) % partition.workers, count, partition.workers)
            place = (place + 1) % self._chunk_count
            before = before + count if place and partition.workers > 1 else 0
            yield self._stretch(columns, own, not place, (place, before))

    def _shuffled(self, place: int, sweep: int, partition: Partition, shuffling: Shuffling) -> Iterator[_Stretch]:
        room = shuffling.window
        while True:
            chunks, seed = permutation(self._chunk_count, sweep + shuffling.seed), place + sweep + shuffling.seed
            parts = []
            while room > 0 and place < self._chunk_count:
                if place % partition.workers == partition.rank:
                    parts.append(self._load(int(chunks[place])))
                    room -= int(self._lengths(parts[-1]).sum()) if shuffling.is_in_samples else 1
                place += 1
            sweeps, place = divmod(place, self._chunk_count)
            sweep += sweeps
            columns = join(parts) if parts else []
            del parts
            order = permutation(columns[0].layout.count if columns else 0, seed, only_forwards=True)
            stretch = self._stretch(columns, order, bool(sweeps), None if room > 0 else (place, sweep))
            del columns
            room = room if room > 0 else shuffling.window
            yield stretch

    def _current(self) -> _Stretch:
        """The stretch that the position lies in. After a restore, the window is read again up to there."""
        while self._stretch_now is None:
            if self._stretches is None:
                arguments, shuffling = (*self._window, self._partition), self._shuffling
                self._stretches = self._shuffled(*arguments, shuffling) if shuffling else self._in_order(*arguments)
                self._index = self._place
            pending, self._next = self._next or self._thread.submit(next, self._stretches), None
            stretch = pending.result()
            size = len(stretch.offsets) - 1 + stretch.is_sweep_end
            if self._index < size:
                self._stretch_now = stretch
                if self._sweeps + stretch.is_sweep_end < self._limits.sweeps:
                    self._next = self._thread.submit(next, self._stretches)
            else:
                self._index -= size
                if stretch.next_window is not None:
                    self._window, self._place, self._index = stretch.next_window, 0, 0
        return self._stretch_now

    def _move(self, stretch: _Stretch, count: int) -> None:
        """Pass `count` places. The end of a sweep takes a place, as a sequence does."""
        self._index += count
        self._place += count
        if self._index == len(stretch.offsets) - 1 + stretch.is_sweep_end:
            self._stretch_now, self._index = None, 0
            if stretch.next_window is not None:
                self._window, self._place = stretch.next_window, 0

    def read(self, size: int, partition: Partition) -> Minibatch | None:
        """A worker's part of the next `size` samples, or None at the end. An error leaves the position as it was."""
        state = self.state()
        if partition != self._partition:
            self._partition = partition
            self.restore(state)
        try:
            return self._read(max(partition.share_of(size), 1), partition.share_of(self._limits.samples))
        except BaseException:
            self.restore(state)
            raise

    def _read(self, room: int, most_samples: int) -> Minibatch | None:
        parts: list[list[Column]] = []
        sweeps_before = self._sweeps
        while room > 0 and self._sweeps < self._limits.sweeps and self._samples < most_samples:
            stretch = self._current()
            first, offsets = self._index, stretch.offsets
            if stretch.slab is None or first == stretch.slab.count:
                self._sweeps += 1
                self._move(stretch, 1)
                if not parts and self._sweeps > sweeps_before + 1:
                    break  # A whole sweep had nothing for this worker.
                continue
            before = offsets.item(first)
            last = max(int(offsets.searchsorted(before + room, "right")) - 1, first + (not parts))
            last = min(last, int(offsets.searchsorted(before + min(most_samples - self._samples, 2**62))))
            if last == first:
                break
            parts.append(stretch.slab.cut(first, last))
            room -= offsets.item(last) - before
            self._samples += offsets.item(last) - before
            self._move(stretch, last - first)
        return Minibatch(join(parts), self._sweeps > sweeps_before) if parts else None

    def state(self) -> dict[str, int]:
        """The start of the window, the place within it, and how much has been read."""
        window = dict(zip(self._keys, self._window, strict=True))
        return {_SWEEPS: self._sweeps, _SAMPLES: self._samples, _PLACE: self._place, **window}

    def restore(self, state: Mapping[str, int]) -> None:
        """Go to a `state`."""
        sweeps, samples, place, chunk, other = (state_value(state, k) for k in (_SWEEPS, _SAMPLES, _PLACE, *self._keys))
        if chunk >= self._chunk_count:
            raise ValueError(f"The checkpoint lies at chunk {chunk}, but the deserializer has {self._chunk_count}.")
        if self._next is not None and not self._next.cancel():
            wait([self._next])
        self._sweeps, self._samples, self._place, self._window = sweeps, samples, place, (chunk, other)
        self._next = self._stretches = self._stretch_now = None

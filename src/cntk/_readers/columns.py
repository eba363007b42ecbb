"""The data of one stream for a run of sequences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk._native.scalar_loops import Loop
from cntk._values.arrays import Host
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse


@functools.lru_cache(maxsize=16)
def _shared_singles(count: int) -> Layout:
    return Layout(np.ones(count, np.int64))


def singles(count: int) -> Layout:
    """The layout of `count` sequences of one sample. Minibatches of one size share it, and what is derived from it."""
    return _shared_singles(count) if count <= 4096 else Layout(np.broadcast_to(np.int64(1), count))


def is_singles(layout: Layout) -> bool:
    """Whether every sequence has exactly one sample."""
    return layout.rows == layout.count and layout.longest == 1


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges that begin at `starts` and have these `lengths`, one after the other."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + lengths, lengths)


def take_rows(rows: Host, indices: np.ndarray) -> Host:
    """A copy of the given rows."""
    return rows.take(indices) if isinstance(rows, Sparse) else rows.take(indices, axis=0)


@Loop
def _list_entries(indptr: Any, starts: Any, lengths: Any, new_indptr: Any, entries: Any) -> None:
    """Find the entries of some runs of lines, and where each of these lines ends among them."""
    taken, count = 0, 0
    for run in range(len(starts)):
        for line in range(starts[run], starts[run] + lengths[run]):
            for entry in range(indptr[line], min(indptr[line + 1], indptr[line] + len(entries) - count)):
                entries[count] = entry
                count += 1
            taken += 1
            new_indptr[taken] = count


def _take_runs(rows: Host, starts: np.ndarray, lengths: np.ndarray) -> Host:
    """A copy of the runs of rows that begin at `starts`."""
    if isinstance(rows, np.ndarray) or rows.ndim != 2:
        return take_rows(rows, spans(starts, lengths))
    indptr = np.zeros(lengths.sum() + 1, np.int64)
    entries = np.zeros((rows.indptr[starts + lengths] - rows.indptr[starts]).sum(), np.int64)
    vectors = map(np.ascontiguousarray, (rows.indptr, starts, lengths))
    _list_entries.suited_to(len(indptr) + len(entries))(*vectors, indptr, entries)
    return Sparse((len(indptr) - 1, rows.shape[1]), indptr, rows.indices.take(entries), rows.values.take(entries))


def slice_rows(rows: Host, begin: int, end: int) -> Host:
    """A run of rows, sharing memory with `rows`."""
    if isinstance(rows, np.ndarray):
        return rows[begin:end]
    if len(rows.shape) != 2:
        return rows.take(np.arange(begin, end))
    indptr = rows.indptr[begin : end + 1]
    low, high = indptr.item(0), indptr.item(-1)
    return Sparse((end - begin, rows.shape[1]), indptr - low, rows.indices[low:high], rows.values[low:high])


def join_rows(parts: Sequence[Host]) -> Host:
    """The rows of all parts, which are all dense or all sparse."""
    if len(parts) == 1:
        return parts[0]
    sparse = [part for part in parts if isinstance(part, Sparse)]
    return Sparse.concatenate(sparse) if sparse else np.concatenate([np.asarray(part) for part in parts])


class MissingFrames(Exception):
    """A frame was asked of a sequence that has neither that many nor a single one."""


class Column(NamedTuple):
    """One stream's samples, sequence after sequence. A sequence that could not be read has no samples."""

    rows: Host
    layout: Layout

    def take(self, sequences: np.ndarray, steps: np.ndarray | None = None) -> Column:
        """The given sequences, or with `steps` one sample of each."""
        if is_singles(self.layout):
            return Column(take_rows(self.rows, sequences), singles(len(sequences)))
        starts, lengths = self.layout.offsets[sequences], self.layout.lengths[sequences]
        if steps is not None:
            starts, lengths = starts + np.minimum(steps, lengths - 1), np.minimum(lengths, 1)
            if ((steps >= self.layout.lengths[sequences]) & (self.layout.lengths[sequences] > 1)).any():
                raise MissingFrames
        return Column(_take_runs(self.rows, starts, lengths), Layout(lengths))


def join(parts: Sequence[Sequence[Column]]) -> list[Column]:
    """For each stream, the sequences of all parts, of which each has one column for each stream."""
    if len(parts) == 1:
        return list(parts[0])
    return [
        Column(join_rows([one.rows for one in stream]), Layout(np.concatenate([one.layout.lengths for one in stream])))
        for stream in zip(*parts, strict=True)
    ]


def _slicer(rows: Host) -> Callable[[int, int], Host]:
    """`slice_rows` for many runs. One-hot rows of a run's length all have the same pointers."""
    if isinstance(rows, np.ndarray) or rows.ndim != 2 or (np.diff(rows.indptr) != 1).any():
        return functools.partial(slice_rows, rows)
    width, indptr, indices, values = rows.shape[1], rows.indptr, rows.indices, rows.values
    return lambda a, b: Sparse((b - a, width), indptr[: b - a + 1], indices[a:b], values[a:b])


class SequenceBuffer:
    """Sequences in the order in which they are handed out, so that a minibatch is a slice of each column."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.count = columns[0].layout.count
        self._streams: list[tuple[Callable[[int, int], Host], Layout | None, int]] = []
        """What cuts the rows, their layout unless they are single samples, and the first stream of the same lengths."""
        for rows, layout in columns:
            twin = [other.layout.same_lengths(layout) for other in columns].index(True)
            self._streams.append((_slicer(rows), None if is_singles(layout) else layout, twin))
        self._has_gaps = not all(column.layout.lengths.all() for column in columns)

    def cut(self, first: int, last: int) -> list[Column]:
        """The sequences from `first` up to `last`, without those that could not be read."""
        columns: list[Column] = []
        for rows, whole, twin in self._streams:
            begin, end = (first, last) if whole is None else (whole.offsets.item(first), whole.offsets.item(last))
            if twin < len(columns):
                layout = columns[twin].layout
            else:
                layout = singles(last - first) if whole is None else whole.cut(first, last, end - begin)
            columns.append(Column(rows(begin, end), layout))
        if self._has_gaps:
            kept = np.flatnonzero(np.logical_and.reduce([column.layout.lengths for column in columns]))
            return [column.take(kept) for column in columns]
        return columns

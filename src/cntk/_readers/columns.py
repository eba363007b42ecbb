"""The data of one stream for a run of sequences."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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
        return Column(take_rows(self.rows, spans(starts, lengths)), Layout(lengths))


def join(parts: Sequence[Sequence[Column]]) -> list[Column]:
    """For each stream, the sequences of all parts, of which each has one column for each stream."""
    if len(parts) == 1:
        return list(parts[0])
    return [
        Column(join_rows([one.rows for one in stream]), Layout(np.concatenate([one.layout.lengths for one in stream])))
        for stream in zip(*parts, strict=True)
    ]


class SequenceBuffer:
    """Sequences in the order in which they are handed out, so that a minibatch is a slice of each column."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.count = columns[0].layout.count
        self._streams: list[tuple[Host, Layout | None, int]] = []
        """Rows, their layout unless they are single samples, and the first stream of the same lengths."""
        for rows, layout in columns:
            twin = next(at for at, other in enumerate(columns) if other.layout.same_lengths(layout))
            self._streams.append((rows, None if is_singles(layout) else layout, twin))
        self._has_gaps = not all(column.layout.lengths.all() for column in columns)

    def cut(self, first: int, last: int) -> list[Column]:
        """The sequences from `first` up to `last`, without those that could not be read."""
        columns: list[Column] = []
        for rows, whole, twin in self._streams:
            begin, end = (first, last) if whole is None else (whole.offsets.item(first), whole.offsets.item(last))
            if twin < len(columns):
                layout = columns[twin].layout
            else:
                layout = singles(last - first) if whole is None else Layout(whole.lengths[first:last])
            columns.append(Column(slice_rows(rows, begin, end), layout))
        if self._has_gaps:
            kept = np.flatnonzero(np.logical_and.reduce([column.layout.lengths for column in columns]))
            return [column.take(kept) for column in columns]
        return columns

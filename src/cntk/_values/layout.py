"""How the frames of a minibatch divide into sequences.

Sequence data is never padded. It is one array of rows: all frames of the first sequence, then all of the second, and
so on. So no padding can reach a loss, a statistic or a gradient, and none is computed on.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

MASK_INVALID, MASK_VALID, MASK_BEGIN = 0, 1, 2
_MOST_SHARED_ROWS = 4096


class Layout:
    """The lengths of a minibatch's sequences, and which of them go on from the minibatch before. Immutable.

    `starts` is None if every sequence begins here. `ids` tells a continued sequence from the others where it may
    have changed places; without ids, a sequence continues the one at the same position. A restored reader
    negates an id to say that the sequence may begin anew where its earlier part is not known.
    """

    def __init__(
        self,
        lengths: Sequence[int] | np.ndarray,
        starts: Sequence[bool] | np.ndarray | None = None,
        ids: Sequence[int] | np.ndarray | None = None,
    ) -> None:
        self.lengths = np.asarray(lengths, np.int64)
        self.count = len(self.lengths)
        if starts is not None and len(starts) != self.count:
            raise ValueError(f"There are {self.count} sequences but {len(starts)} sequence start flags.")
        self.starts = None if starts is None or np.all(starts) else np.asarray(starts, bool)
        self.ids = None if ids is None else np.asarray(ids, np.int64)
        self.rows = int(self.lengths.sum())
        self.memo: dict[Any, Any] = {}
        """Index tensors that kernels have derived from this layout."""

    @staticmethod
    def shared(lengths: Sequence[int], starts: Sequence[bool] | None = None) -> Layout:
        """A layout that small minibatches of the same lengths have in common, with all that is derived from it."""
        if sum(lengths) > _MOST_SHARED_ROWS:
            return Layout(lengths, starts)
        return _shared(tuple(lengths), None if starts is None else tuple(map(bool, starts)))

    def cut(self, first: int, last: int, rows: int) -> Layout:
        """Some sequences, which have so many `rows`, of a layout without start flags and ids."""
        part = Layout.__new__(Layout)
        part.lengths, part.count, part.rows, part.memo = self.lengths[first:last], last - first, rows, {}
        part.starts = part.ids = None
        return part

    def __repr__(self) -> str:
        return f"Layout({self.lengths.tolist()})"

    @cached_property
    def longest(self) -> int:
        """The length of the longest sequence."""
        return int(self.lengths.max(initial=0))

    @cached_property
    def shortest(self) -> int:
        """The length of the shortest sequence, or 1 if there is none."""
        return int(self.lengths.min()) if self.count else 1

    @cached_property
    def offsets(self) -> np.ndarray:
        """The first row of each sequence, then the number of rows."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @cached_property
    def sequence_of_row(self) -> np.ndarray:
        """For each row, the sequence that it belongs to."""
        return np.repeat(np.arange(self.count), self.lengths)

    @cached_property
    def step_of_row(self) -> np.ndarray:
        """For each row, its place in its sequence."""
        return np.arange(self.rows) - self.offsets[self.sequence_of_row]

    @cached_property
    def padded_of_row(self) -> np.ndarray:
        """For each row, its place among `count * longest` padded rows."""
        return self.sequence_of_row * self.longest + self.step_of_row

    @property
    def is_ragged(self) -> bool:
        """Whether the lengths differ."""
        return self.rows != self.count * self.longest

    def same_lengths(self, other: Layout) -> bool:
        """Whether rows of the two layouts correspond one to one."""
        return self is other or np.array_equal(self.lengths, other.lengths)

    def mask(self) -> np.ndarray:
        """CNTK's mask, `[count, longest]`: 2 where a sequence begins, 1 on its other frames, 0 on padding."""
        mask = (np.arange(self.longest) < self.lengths[:, None]).astype(np.int8)
        begins = self.lengths > 0 if self.starts is None else self.starts & (self.lengths > 0)
        mask[begins, :1] = MASK_BEGIN
        return mask


_shared = lru_cache(16)(Layout)

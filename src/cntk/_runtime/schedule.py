"""The order in which a recurrence goes through a minibatch."""

from __future__ import annotations

import numpy as np

from cntk._runtime.kernel import Context
from cntk._values.layout import Layout


class Schedule:
    """Sequences sorted longest first and their frames listed step by step, from the end if going backwards.

    Step `s` then covers the first `counts[s]` sequences, so no step computes on a sequence that has ended.
    """

    def __init__(self, layout: Layout, backwards: bool, context: Context) -> None:
        order = np.argsort(-layout.lengths, kind="stable")
        lengths = layout.lengths[order]
        counts = layout.count - np.bincount(lengths).cumsum()[:-1]
        step = np.repeat(np.arange(layout.longest), counts)
        lane = np.arange(layout.rows) - (counts.cumsum() - counts)[step]
        rows = layout.offsets[order][lane] + (lengths[lane] - 1 - step if backwards else step)
        back = np.empty_like(rows)
        back[rows] = np.arange(len(rows))
        self.counts: list[int] = counts.tolist()
        self.order = context.tensor(order)
        """The sequences, longest first."""
        self.places = context.tensor(np.argsort(order))
        """Takes the sequences in that order back."""
        self.is_sorted = bool((order[1:] > order[:-1]).all())
        """Whether `order` leaves the sequences as they are."""
        self.is_by_step = layout.longest == 1 or (layout.count == 1 and not backwards)
        """Whether `by_step` leaves the rows as they are."""
        self.lasts = context.tensor(back[layout.offsets[1:] - 1])
        """Where each sequence's last frame is in step order."""
        self.by_step = context.tensor(rows)
        """Takes rows into step order."""
        self.by_sequence = context.tensor(back)
        """Takes rows in step order back."""

    @staticmethod
    def of(layout: Layout, backwards: bool, context: Context) -> Schedule:
        """The schedule for a layout, made once."""
        key = (Schedule, backwards, context.device)
        if key not in layout.memo:
            layout.memo[key] = Schedule(layout, backwards, context)
        return layout.memo[key]

"""The order in which a recurrence goes through a minibatch, and which rows a delay reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from cntk._lower.program import Instruction
from cntk._values.layout import Layout

_NOTHING = Layout([])


class StepOrder:
    """Sequences sorted longest first and their frames listed step by step, from the end if going backwards.

    Step `s` then covers the first `counts[s]` sequences, so no step computes on a sequence that has ended.
    """

    def __init__(self, layout: Layout, backwards: bool) -> None:
        self.order = np.argsort(-layout.lengths, kind="stable")
        """The sequences, longest first."""
        lengths = layout.lengths[self.order]
        counts = layout.count - np.bincount(lengths).cumsum()[:-1]
        step = np.repeat(np.arange(layout.longest), counts)
        lane = np.arange(layout.rows) - (counts.cumsum() - counts)[step]
        self.counts: list[int] = counts.tolist()
        self.by_step = layout.offsets[self.order][lane] + (lengths[lane] - 1 - step if backwards else step)
        """Takes rows into step order."""
        self.by_sequence = np.empty_like(self.by_step)
        """Takes rows in step order back."""
        self.by_sequence[self.by_step] = np.arange(layout.rows)
        self.lasts = self.by_sequence[layout.offsets[1:] - 1]
        """Where each sequence's last frame is in step order."""

    @staticmethod
    def of(layout: Layout, backwards: bool) -> StepOrder:
        """The order for a layout, made once."""
        if (StepOrder, backwards) not in layout.memo:
            layout.memo[StepOrder, backwards] = StepOrder(layout, backwards)
        return layout.memo[StepOrder, backwards]


def shifted_rows(layout: Layout, offset: int, backwards: bool) -> np.ndarray:
    """The row that each frame of a delay takes. Here those of its history `[offset, sequences]` follow the frames."""
    sequence, step = layout.sequence_of_row, layout.step_of_row
    if backwards:
        step = layout.lengths[sequence] - 1 - step
    within = np.arange(layout.rows) + (offset if backwards else -offset)
    return np.where(step >= offset, within, layout.rows + step * layout.count + sequence)


def tail_rows(layout: Layout, offset: int) -> np.ndarray:
    """The same for the history that a next minibatch gets: the last `offset` values of each sequence."""
    step = layout.lengths + np.arange(offset)[:, None]
    before = layout.rows + step * layout.count + np.arange(layout.count)
    return np.where(step >= offset, layout.offsets[:-1] + step - offset, before).ravel()


def continued(
    delay: Instruction, layout: Layout, carried: Mapping[Any, Any]
) -> tuple[Any, tuple[np.ndarray, np.ndarray] | None] | None:
    """What a delay has kept, as an array or a tensor, if any sequence goes on from it.

    With it come those sequences and the places that they had, or None if all go on in their places.
    """
    assert layout.starts is not None
    before, tail = carried.get(delay.node, (_NOTHING, None))
    if before.count == layout.count and layout.ids is None and True not in layout.starts.tolist():
        return tail(), None
    going_on = earlier = np.flatnonzero(~layout.starts)
    if layout.ids is not None:
        place = {} if before.ids is None else {abs(one): index for index, one in enumerate(before.ids.tolist())}
        ids = layout.ids.tolist()
        going_on = going_on[[ids[at] >= 0 or -ids[at] in place for at in going_on]]
        if not len(going_on):
            return None
        earlier = np.array([place.get(abs(ids[at]), before.count) for at in going_on])
    if earlier.max() >= before.count:
        raise RuntimeError(
            f"Sequence {going_on[earlier.argmax()]} is marked as going on, but {delay.output.origin!r} has not seen "
            "its beginning in the previous call of this function."
        )
    return tail(), (going_on, earlier)

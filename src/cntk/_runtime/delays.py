"""The order in which a recurrence goes through a minibatch, and what a delay sees before its sequences begin."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cntk._base.shapes import Shape
from cntk._lower.program import Instruction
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


_NOTHING = Layout([])


class Delay:
    """One PastValue or FutureValue. Its history is `[offset, sequences, *shape]`, the earliest step first."""

    def __init__(self, instruction: Instruction, context: Context) -> None:
        self.offset: int = instruction.attrs["offset"]
        self.backwards = instruction.op == "FutureValue"
        self._initial, self._node, self._context = instruction.inputs[1], instruction.node, context
        self._title = repr(instruction.output.origin)

    def history(self, initial: Tensor, initial_layout: Layout | None, layout: Layout, shape: Shape) -> Tensor:
        """The values that the first `offset` steps of each sequence get."""
        if self._initial.is_dynamic:
            count = len(initial) if initial_layout is None else initial_layout.count
            if count != layout.count:
                raise ValueError(f"{self._title} has {layout.count} sequences but {count} initial states.")
            initial = initial[(slice(None), *[None] * (len(shape) - self._initial.rank))]
        if initial_layout is not None:
            rows = self._context.tensor(self._adjoining(initial_layout).ravel())
            initial = initial.index_select(0, rows).unflatten(0, (self.offset, layout.count))
        history = initial.expand(self.offset, layout.count, *shape)
        return history if self.backwards or layout.starts is None else self._continued(history, layout)

    def _adjoining(self, layout: Layout) -> np.ndarray:
        """The rows of an initial state that is a sequence, which is taken to adjoin ours. A lone frame is repeated."""
        if ((layout.lengths > 1) & (layout.lengths < self.offset)).any():
            raise ValueError(
                f"The initial state of {self._title} must have one frame or at least {self.offset}, but has the "
                f"lengths {layout.lengths.tolist()}."
            )
        distance = np.minimum(np.arange(self.offset)[::-1, None], layout.lengths - 1)
        return layout.offsets[:-1] + distance if self.backwards else layout.offsets[1:] - 1 - distance

    def _continued(self, history: Tensor, layout: Layout) -> Tensor:
        assert layout.starts is not None
        before, tail = self._context.carried.get(self._node, (_NOTHING, None))
        if before.count == layout.count and layout.ids is None and not layout.starts.any():
            return tail().to(history.device).view(history.shape)
        going_on = earlier = np.flatnonzero(~layout.starts)
        if layout.ids is not None:
            place = {} if before.ids is None else {abs(one): index for index, one in enumerate(before.ids.tolist())}
            ids = layout.ids.tolist()
            going_on = going_on[[ids[at] >= 0 or -ids[at] in place for at in going_on]]
            if not len(going_on):
                return history
            earlier = np.array([place.get(abs(ids[at]), before.count) for at in going_on])
        if earlier.max() >= before.count:
            raise RuntimeError(
                f"Sequence {going_on[earlier.argmax()]} is marked as going on, but {self._title} has not seen its "
                "beginning in the previous call of this function."
            )
        carried = tail().to(history.device).index_select(1, self._context.tensor(earlier))
        return history.index_copy(1, self._context.tensor(going_on), carried)

    def keep(self, layout: Layout, tail: Callable[[], Tensor]) -> None:
        """Note how to get the history for a next minibatch that goes on with these sequences."""
        if not self.backwards:
            self._context.to_carry[self._node] = (layout, tail)

    def tail(self, rows: Tensor, history: Tensor, layout: Layout) -> Tensor:
        """The last `offset` values of each sequence, reaching into the history where it is shorter than that."""

        def places() -> np.ndarray:
            step = layout.lengths + np.arange(self.offset)[:, None]
            before = layout.rows + step * layout.count + np.arange(layout.count)
            return np.where(step >= self.offset, layout.offsets[:-1] + step - self.offset, before).ravel()

        pool = rows.detach()
        if layout.lengths.min() < self.offset:
            pool = torch.cat([pool, history.detach().flatten(0, 1)])
        return pool.index_select(0, self._context.index(layout, ("tail", self.offset), places)).view(history.shape)

    def shift(self, rows: Tensor, history: Tensor, layout: Layout) -> Tensor:
        """Whole sequences, delayed."""

        def places() -> np.ndarray:
            sequence, step = layout.sequence_of_row, layout.step_of_row
            if self.backwards:
                step = layout.lengths[sequence] - 1 - step
            within = np.arange(layout.rows) + (self.offset if self.backwards else -self.offset)
            return np.where(step >= self.offset, within, layout.rows + step * layout.count + sequence)

        pool = torch.cat([rows, history[: layout.longest].flatten(0, 1)])
        return pool.index_select(0, self._context.index(layout, ("shift", self.offset, self.backwards), places))

"""What a delay sees before its sequences begin, and the order of a recurrence's steps, as tensors."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cntk._base.shapes import Shape
from cntk._lower.program import Instruction
from cntk._lower.schedule import StepOrder, continued, shifted_rows, tail_rows
from cntk._runtime.kernel import Context
from cntk._values.layout import Layout


class Schedule:
    """A `StepOrder` on the device."""

    def __init__(self, layout: Layout, backwards: bool, context: Context) -> None:
        found = StepOrder.of(layout, backwards)
        self.counts = found.counts
        arrays = [found.by_step, found.by_sequence, found.lasts, found.order, np.argsort(found.order)]
        tensors = context.tensor(np.concatenate(arrays)).split_with_sizes(list(map(len, arrays)))
        self.by_step, self.by_sequence, self.lasts, self.order, self.places = tensors
        """`places` takes the sequences in `order` back."""

    @staticmethod
    def of(layout: Layout, backwards: bool, context: Context) -> Schedule:
        """The schedule for a layout, made once."""
        key = (Schedule, backwards, context.device)
        if key not in layout.memo:
            layout.memo[key] = Schedule(layout, backwards, context)
        return layout.memo[key]


class Delay:
    """One PastValue or FutureValue. Its history is `[offset, sequences, *shape]`, the earliest step first."""

    def __init__(self, instruction: Instruction, context: Context) -> None:
        self.offset: int = instruction.attrs["offset"]
        self.backwards = instruction.op == "FutureValue"
        self._initial, self._node, self._context = instruction.inputs[1], instruction.node, context
        self._instruction = instruction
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
        found = continued(self._instruction, layout, self._context.carried)
        if found is None:
            return history
        tail, places = torch.as_tensor(found[0], device=history.device), found[1]
        if places is None:
            return tail.view(history.shape)
        going_on, earlier = map(self._context.tensor, places)
        return history.index_copy(1, going_on, tail.index_select(1, earlier))

    def keep(self, layout: Layout, tail: Callable[[], Tensor]) -> None:
        """Note how to get the history for a next minibatch that goes on with these sequences."""
        if not self.backwards:
            self._context.to_carry[self._node] = (layout, tail)

    def tail(self, rows: Tensor, history: Tensor, layout: Layout) -> Tensor:
        """The last `offset` values of each sequence, reaching into the history where it is shorter than that."""
        pool = rows.detach()
        if layout.lengths.min() < self.offset:
            pool = torch.cat([pool, history.detach().flatten(0, 1)])
        places = self._context.index(layout, ("tail", self.offset), lambda: tail_rows(layout, self.offset))
        return pool.index_select(0, places).view(history.shape)

    def shift(self, rows: Tensor, history: Tensor, layout: Layout) -> Tensor:
        """Whole sequences, delayed."""
        pool, details = torch.cat([rows, history[: layout.longest].flatten(0, 1)]), (self.offset, self.backwards)
        return pool.index_select(
            0, self._context.index(layout, ("shift", *details), lambda: shifted_rows(layout, *details))
        )

"""A recurrence as a CUDA graph. Its sequences are padded, so that minibatches of other lengths can share the graph.

A padded place repeats the first step of a real sequence, with that step's frame and state. So it is finite if the real
steps are, and as no gradient arrives there, it adds zeros to the others.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cntk._lower.program import Loop
from cntk._lower.schedule import StepOrder
from cntk._runtime.delays import Schedule
from cntk._runtime.fusion.loops import TunedLoop
from cntk._runtime.gpu.replay import Replays, can_replay
from cntk._runtime.kernel import Context
from cntk._runtime.loops import Assembler, LoopResults

_ROUNDING = 8
"""The numbers of steps and of sequences become multiples of this."""
_LEAST_FILL = 0.25
"""The share of real frames, before rounding, below which padding would cost too much memory."""
_SEEING_THE_BATCH = ("Dropout", "BatchNormalization")


def _tables(order: StepOrder) -> np.ndarray:
    """The sequence in each lane, the row at each step and lane, and the places of the real frames among those."""
    counts = np.pad(order.counts, (0, -len(order.counts) % _ROUNDING))
    lanes = np.arange(_rounded(order.counts[0]))
    is_real, sources = lanes < counts[:, None], lanes % order.counts[0]
    rows = np.broadcast_to(order.by_step[sources], is_real.shape).copy()
    rows[is_real] = order.by_step
    return np.concatenate([order.order[sources], rows.ravel(), np.flatnonzero(is_real)])


def _rounded(count: int) -> int:
    return count + -count % _ROUNDING


class ReplayedLoop(TunedLoop):
    """Goes step by step after all where padding would be most of a minibatch."""

    def __init__(self, loop: Loop, context: Context, assemble: Assembler) -> None:
        super().__init__(loop, context, assemble)
        self._replays = Replays(context)

    @staticmethod
    def suits(loop: Loop) -> bool:
        """Whether each lane of a step is computed on its own, on the GPU alone, and keeps its shape."""
        is_plain = all(can_replay(step) and step.op not in _SEEING_THE_BATCH for step in loop.body)
        return is_plain and all(delay.inputs[0].shape == delay.output.shape for delay in loop.delays)

    def _run(self, schedule: Schedule, histories: Sequence[Tensor], captured: Sequence[Tensor]) -> LoopResults:
        (layout, backwards), context = self._context.running_loop, self._context
        if layout.rows < _LEAST_FILL * layout.count * layout.longest or layout.longest == 1:
            return super()._run(schedule, histories, captured)
        steps, lanes = _rounded(layout.longest), _rounded(layout.count)
        tables = context.index(layout, ("padded", backwards), lambda: _tables(StepOrder.of(layout, backwards)))
        sequences, rows, real = tables.split([lanes, steps * lanes, layout.rows])
        is_real = rows.new_zeros(steps * lanes, dtype=torch.bool).index_fill_(0, real, True).view(steps, lanes)
        given = [is_real, *[history.index_select(1, sequences) for history in histories]]
        for slot, x in zip(self._captured, captured, strict=True):
            given.append(x.index_select(0, rows if slot.spec.is_sequence else sequences) if slot.is_dynamic else x)
        results = self._replays((), self._all_steps, given)
        outputs, places = results[len(histories) :], real.index_select(0, schedule.by_sequence)
        computed = [[x.index_select(0, real)] for x in results[: len(histories)]]
        return [x.index_select(0, places) for x in outputs], computed

    def _all_steps(self, is_real: Tensor, *given: Tensor) -> list[Tensor]:
        """What each delay was given, then the outputs, with a row for each step and lane."""
        (steps, lanes), states = is_real.shape, len(self._delays)
        pasts, captured = [list(history.unbind()) for history in given[:states]], given[states:]
        feeds = [
            x.split(lanes) if slot.spec.is_sequence else [x] * steps
            for slot, x in zip(self._captured, captured, strict=True)
        ]
        feeds += self._extra_feeds(captured, [lanes] * steps)
        collected = []
        for step, flags in enumerate(is_real):
            earlier = [torch.where(flags.view(-1, *[1] * (x[0].ndim - 1)), x[step], x[0]) for x in pasts]
            collected.append(results := self._step(*earlier, *[feed[step] for feed in feeds]))
            for past, state in zip(pasts, results, strict=False):
                past.append(state)
        joined = [torch.cat(pieces) for pieces in zip(*collected, strict=True)]
        return [*[x.detach() for x in joined[:states]], *joined[states:]]

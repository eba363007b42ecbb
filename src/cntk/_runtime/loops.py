"""Running any recurrence, one step after the other, with the ordinary kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cntk._base.host import in_plain_modes
from cntk._lower.program import Instruction, Loop, Slot
from cntk._lower.semantics import state_shapes
from cntk._runtime.delays import Delay, Schedule
from cntk._runtime.interpreter import Call, Planner, Ref, sample_shape
from cntk._runtime.kernel import Context, Run, broadcasting
from cntk._runtime.kernels.recurrence import align
from cntk._values.layout import Layout

Assembler = Callable[[Sequence[Call], Sequence[Ref], Sequence[Ref]], Run]
LoopResults = tuple[Sequence[Tensor], Sequence[Sequence[Tensor]]]
"""The outputs, and for each delay the values that it was given, in pieces that join up to step order."""


class StepwiseLoop:
    """Called with the loop's layout, then its inputs, then the layout of each input. Returns the loop's outputs."""

    def __init__(self, loop: Loop, context: Context, assemble: Assembler) -> None:
        self._loop, self._context, self._captured = loop, context, loop.captured
        self._delays = [Delay(delay, context) for delay in loop.delays]
        planner, (body, extra) = Planner(context, set(), in_loop=True), self._plan()
        for instruction in body:
            planner.add(instruction)
        results = [planner.dense(slot) for slot in (*(delay.inputs[0] for delay in loop.delays), *loop.outputs)]
        parameters = [*(delay.output for delay in loop.delays), *self._captured, *extra]
        self._step = assemble(planner.calls, parameters, results)
        # An initial state may have more axes than the value that is delayed, and then it decides the shape.
        self._widen = {
            index: broadcasting(torch.Tensor.expand_as, [delay.inputs[0], delay.output], delay.output.rank)
            for index, delay in enumerate(loop.delays)
            if delay.inputs[0].shape != delay.output.shape
        }

    def _plan(self) -> tuple[Sequence[Instruction], Sequence[Slot]]:
        """The instructions of a step, and the slots that they read besides the loop's own."""
        return self._loop.body, ()

    def _extra_feeds(self, captured: Sequence[Tensor], counts: Sequence[int]) -> list[Sequence[Any]]:
        """What each of those slots holds at each step."""
        return []

    def __call__(self, layout: Layout, *operands: Any) -> Any:
        """Run all steps."""
        states, half, context = len(self._delays), len(operands) // 2, self._context
        values, layouts = operands[:half], operands[half:]
        schedule = Schedule.of(layout, self._loop.backwards, context)
        context.running_loop = (layout, self._loop.backwards)
        shapes = state_shapes(self._loop, list(map(sample_shape, self._captured, values[states:])))
        histories = [
            delay.history(initial, initial_layout, layout, shape)
            for delay, initial, initial_layout, shape in zip(self._delays, values, layouts, shapes, strict=False)
        ]
        captured = [
            x if own is None and (not slot.is_dynamic or x.shape[0] == layout.count) else align(x, own, layout, context)
            for slot, x, own in zip(self._captured, values[states:], layouts[states:], strict=True)
        ]
        outputs, computed = self._run(schedule, histories, captured)
        for delay, steps, history in zip(self._delays, computed, histories, strict=True):
            delay.keep(layout, functools.partial(_tail, delay, steps, history, layout, schedule))
        return outputs if len(outputs) > 1 else outputs[0]

    def _run(self, schedule: Schedule, histories: Sequence[Tensor], captured: Sequence[Tensor]) -> LoopResults:
        # Each list holds a delay's history and then what the steps computed, so step s reads entry s.
        pasts = [list(history.index_select(1, schedule.order).unbind()) for history in histories]
        feeds = [_per_step(slot, x, schedule) for slot, x in zip(self._captured, captured, strict=True)]
        feeds += self._extra_feeds(captured, schedule.counts)
        collected: list[Sequence[Tensor]] = []
        for step, count in enumerate(schedule.counts):
            earlier = [past[step] if past[step].shape[0] == count else past[step][:count] for past in pasts]
            results = self._step(*earlier, *[feed[step] for feed in feeds])
            for index, past in enumerate(pasts):
                widen = self._widen.get(index)
                past.append(results[index] if widen is None else widen(results[index], earlier[index]))
            collected.append(results[len(pasts) :])
        outputs = [torch.cat(steps).index_select(0, schedule.by_sequence) for steps in zip(*collected, strict=True)]
        return outputs, [past[delay.offset :] for past, delay in zip(pasts, self._delays, strict=True)]


def _per_step(slot: Slot, value: Tensor, schedule: Schedule) -> Sequence[Tensor]:
    """What each step sees of a value from outside."""
    if not slot.is_dynamic:
        return [value] * len(schedule.counts)
    if slot.spec.is_sequence:
        return value.index_select(0, schedule.by_step).split(schedule.counts)
    ordered = value.index_select(0, schedule.order)
    heads = {count: ordered[:count] for count in set(schedule.counts)}
    return [heads[count] for count in schedule.counts]


@in_plain_modes
def _tail(delay: Delay, steps: Sequence[Tensor], history: Tensor, layout: Layout, schedule: Schedule) -> Tensor:
    with torch.no_grad():
        rows = torch.cat(list(steps)) if len(steps) > 1 else steps[0]
        if delay.offset == 1:
            return rows.index_select(0, schedule.lasts).view(history.shape)
        return delay.tail(rows.index_select(0, schedule.by_sequence), history, layout)

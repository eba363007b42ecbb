"""A recurrence as one native call forward and one backward."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._base.shapes import Shape
from cntk._lower.program import Instruction, Loop
from cntk._runtime.calls import BINDINGS_KEPT, sample_shape
from cntk._runtime.context import Context
from cntk._runtime.fusion.loops import TunedLoop
from cntk._runtime.kernels.recurrence import align
from cntk._runtime.loops import Assembler
from cntk._runtime.native.region import Input, Region
from cntk._runtime.native.statements import Origin, Unsupported
from cntk._runtime.native.translation import RULES
from cntk._runtime.native.workspace import Workspace
from cntk._runtime.schedule import Schedule
from cntk._values.layout import Layout

MOST_WEIGHTS = 2**21
"""Every thread reads all weights at each step. Beyond this many, PyTorch's products, which divide them, are faster."""
_MOST_WEIGHTS_READ = 2**23
"""So a loop may have more of them if the threads are few. This is the limit for all threads together."""


def translatable(instructions: Iterable[Instruction], most_weights: int = MOST_WEIGHTS) -> bool:
    """Whether there is a rule for each instruction, in float32, and the weights are few enough."""
    weights = 0
    for instruction in instructions:
        slots = (*instruction.inputs, *instruction.outputs)
        if instruction.op not in RULES or any(slot.spec.dtype is not np.float32 for slot in slots):
            return False
        weights += sum(abs(math.prod(slot.shape)) for slot in instruction.inputs if not slot.is_dynamic)
    return weights <= most_weights


def suits(loop: Loop) -> bool:
    """Whether a loop is worth trying as native code."""
    simple = all(delay.attrs["offset"] == 1 and delay.output.spec.dtype is np.float32 for delay in loop.delays)
    return simple and translatable(loop.body, max(MOST_WEIGHTS, _MOST_WEIGHTS_READ // torch.get_num_threads()))


class _Run(torch.autograd.Function):
    """Takes the initial states and then the captured values. Returns the outputs, and appends the states to `kept`."""

    @staticmethod
    def forward(
        ctx: Any, region: Region, schedule: Schedule, origins: Sequence[Origin], kept: list[Tensor], *given: Tensor
    ) -> tuple[Tensor, ...]:
        orders = {Origin.FRAME: schedule.by_step, Origin.LANE: schedule.order}
        tensors = [
            x.detach().contiguous() if origin is Origin.SHARED else x.index_select(0, orders[origin]).contiguous()
            for x, origin in zip(given, origins, strict=True)
        ]
        count = region.state_count
        run = region.forward(tuple(schedule.counts), tensors[count:], tensors[:count])
        kept.extend(run.states)
        ctx.facts = run, schedule, origins, [x.shape for x in given]
        ctx.set_materialize_grads(False)
        return tuple(output.index_select(0, schedule.by_sequence) for output in run.outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        run, schedule, origins, shapes = ctx.facts
        seeds = {i: g.index_select(0, schedule.by_step).contiguous() for i, g in enumerate(gradients) if g is not None}
        of_inputs, of_initials = run.backward(seeds)
        orders = {Origin.FRAME: schedule.by_sequence, Origin.LANE: schedule.places}
        results: list[Tensor | None] = [None] * 4
        for gradient, origin, shape in zip((*of_initials, *of_inputs), origins, shapes, strict=True):
            if gradient is None or not ctx.needs_input_grad[len(results)]:
                results.append(None)
            else:
                results.append(
                    gradient if origin is Origin.SHARED else gradient.index_select(0, orders[origin]).view(shape)
                )
        return tuple(results)


class NativeLoop(TunedLoop):
    """Goes step by step after all where a binding of the sizes turns out not to fit on a tape."""

    def __init__(self, loop: Loop, context: Context, assemble: Assembler) -> None:
        super().__init__(loop, context, assemble)
        self._origins = [
            Origin.FRAME if slot.spec.is_sequence else Origin.LANE if slot.is_dynamic else Origin.SHARED
            for slot in self._captured
        ]
        self._region = functools.lru_cache(BINDINGS_KEPT)(self._build)
        self._idle: list[Workspace] = []

    def _build(self, shapes: tuple[Shape, ...], needs: tuple[bool, ...], states: tuple[Shape, ...]) -> Region | None:
        inputs = list(map(Input, self._captured, shapes, self._origins, needs))
        try:
            by_delay = dict(zip(self._loop.delays, states, strict=True))
            return Region(self._loop.body, inputs, by_delay, self._loop.outputs, self._context.training, self._idle)
        except Unsupported:
            return None

    def _run(
        self,
        layout: Layout,
        schedule: Schedule,
        histories: Sequence[Tensor],
        captured: Sequence[Tensor],
        layouts: Sequence[Layout | None],
    ) -> tuple[Sequence[Tensor], Sequence[Sequence[Tensor]]]:
        shapes = tuple(map(sample_shape, self._captured, captured))
        states = tuple(tuple(history.shape[2:]) for history in histories)
        region = self._region(shapes, tuple(x.requires_grad for x in captured), states)
        pairs = list(zip(captured, self._origins, strict=True))
        if region is None or any(origin is Origin.LANE and len(x) != layout.count for x, origin in pairs):
            return super()._run(layout, schedule, histories, captured, layouts)
        values = [
            x if own is None else align(x, own, layout, self._context) for x, own in zip(captured, layouts, strict=True)
        ]
        kept: list[Tensor] = []
        origins = [Origin.LANE] * len(histories) + self._origins
        outputs = _Run.apply(region, schedule, origins, kept, *(history[0] for history in histories), *values)
        return outputs, [[rows.view(-1, *shape)] for rows, shape in zip(kept, states, strict=True)]

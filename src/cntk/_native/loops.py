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
from cntk._native.region import Input, Region
from cntk._native.statements import Origin, Unsupported
from cntk._native.translation import RULES
from cntk._native.workspace import Run, Workspace
from cntk._runtime.context import Context
from cntk._runtime.fusion.loops import TunedLoop
from cntk._runtime.interpreter import BINDINGS_KEPT, sample_shape
from cntk._runtime.kernels.recurrence import align
from cntk._runtime.loops import Assembler
from cntk._runtime.schedule import Schedule
from cntk._values.layout import Layout

MOST_WEIGHTS = 2**21
"""Every thread reads all weights at each step. Beyond this many, PyTorch's products, which divide them, are faster."""
_MOST_WEIGHTS_READ = 2**23
"""So a loop may have more of them if the threads are few. This is the limit for all threads together."""


def translatable(instructions: Iterable[Instruction], most_weights: int) -> bool:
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


def _reordered(x: Tensor, origin: Origin, schedule: Schedule, back: bool = False) -> Tensor:
    """Contiguous rows in the order that a region takes, or back in the usual one."""
    if origin is Origin.FRAME and not schedule.is_by_step:
        x = x.index_select(0, schedule.by_sequence if back else schedule.by_step)
    elif origin is Origin.LANE and not schedule.is_sorted:
        x = x.index_select(0, schedule.places if back else schedule.order)
    return x.contiguous()


def _forward(
    region: Region, schedule: Schedule, origins: Sequence[Origin], kept: list[Tensor], *given: Tensor
) -> tuple[Run, tuple[Tensor, ...]]:
    """Takes the initial states and then the captured values. Returns the outputs, and appends the states to `kept`."""
    tensors = [_reordered(x, origin, schedule) for x, origin in zip(given, origins, strict=True)]
    run = region.forward(tuple(schedule.counts), tensors[region.state_count :], tensors[: region.state_count])
    kept.extend(run.states)
    return run, tuple([_reordered(output, Origin.FRAME, schedule, back=True) for output in run.outputs])


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        run, outputs = _forward(*arguments)
        ctx.facts = run, *arguments[1:3], [x.shape for x in arguments[4:]]
        ctx.set_materialize_grads(False)
        # The run's own tensors must not come to refer to `ctx`, which refers to the run.
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        run, schedule, origins, shapes = ctx.facts
        seeds = {index: _reordered(x, Origin.FRAME, schedule) for index, x in enumerate(gradients) if x is not None}
        of_inputs, of_initials = run.backward(seeds)
        results: list[Tensor | None] = [None] * 4
        for gradient, origin, shape in zip((*of_initials, *of_inputs), origins, shapes, strict=True):
            is_wanted = gradient is not None and ctx.needs_input_grad[len(results)]
            results.append(_reordered(gradient, origin, schedule, back=True).view(shape) if is_wanted else None)
        return tuple(results)


class NativeLoop(TunedLoop):
    """Goes step by step after all where a binding of the sizes turns out not to fit on a tape."""

    def __init__(self, loop: Loop, context: Context, assemble: Assembler) -> None:
        super().__init__(loop, context, assemble)
        self._origins = [
            Origin.FRAME if slot.spec.is_sequence else Origin.LANE if slot.is_dynamic else Origin.SHARED
            for slot in self._captured
        ]
        origins, idle = self._origins, list[Workspace]()

        @functools.lru_cache(BINDINGS_KEPT)
        def region(shapes: tuple[Shape, ...], needs: tuple[bool, ...], states: tuple[Shape, ...]) -> Region | None:
            inputs = list(map(Input, loop.captured, shapes, origins, needs))
            by_delay = dict(zip(loop.delays, states, strict=True))
            try:
                return Region(loop.body, inputs, by_delay, loop.outputs, context.training, idle)
            except Unsupported:
                return None

        self._region = region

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
        arguments: tuple[Any, ...] = (region, schedule, origins, kept, *[history[0] for history in histories], *values)
        outputs = _WithGradient.apply(*arguments) if self._context.training else _forward(*arguments)[1]
        return outputs, [
            [rows if len(shape) == 1 else rows.view(-1, *shape)] for rows, shape in zip(kept, states, strict=True)
        ]

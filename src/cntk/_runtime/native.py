"""Native code among PyTorch's kernels: a loop as one node of autograd's graph."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy

from cntk._base.shapes import Shape
from cntk._lower.program import Loop
from cntk._native.job import Backend
from cntk._native.region import Input, Region
from cntk._native.statements import Origin, Unsupported
from cntk._native.threads import backend_of
from cntk._native.workspace import RegionRun, Workspace
from cntk._runtime import matmul
from cntk._runtime.delays import Schedule
from cntk._runtime.fusion.loops import TunedLoop
from cntk._runtime.interpreter import BINDINGS_KEPT, sample_shape
from cntk._runtime.kernel import Context
from cntk._runtime.loops import Assembler, LoopResults

_COPIED_BY_THREADS = 2**16


def _transposed_product(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return matmul.transposed_product(from_numpy(x), from_numpy(y)).numpy()


def _copy(target: np.ndarray, source: np.ndarray) -> None:
    if source.size < _COPIED_BY_THREADS:
        target[...] = source
    else:
        from_numpy(target).copy_(from_numpy(source))


@functools.cache
def backend(threads: int) -> Backend:
    """A backend that leaves large products and copies to PyTorch."""
    return dataclasses.replace(backend_of(threads), transposed_product=_transposed_product, copy=_copy)


def _for_region(x: Tensor, origin: Origin, schedule: Schedule) -> np.ndarray:
    """Contiguous rows in the order that a region takes."""
    x = x.detach() if x.requires_grad else x
    if origin is Origin.FRAME and not schedule.is_by_step:
        x = x.index_select(0, schedule.by_step)
    elif origin is Origin.LANE and not schedule.is_sorted:
        x = x.index_select(0, schedule.order)
    return x.contiguous().numpy()


def _from_region(rows: np.ndarray, origin: Origin, schedule: Schedule) -> Tensor:
    """A region's rows back in the usual order."""
    if origin is Origin.FRAME and not schedule.is_by_step:
        return from_numpy(rows).index_select(0, schedule.by_sequence)
    if origin is Origin.LANE and not schedule.is_sorted:
        return from_numpy(rows).index_select(0, schedule.places)
    return from_numpy(rows)


class _LoopNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: RegionRun, schedule: Schedule, origins: Sequence[Origin], *given: Tensor) -> Any:
        ctx.facts = run, schedule, origins, [x.shape for x in given]
        ctx.set_materialize_grads(False)
        return tuple([_from_region(rows, Origin.FRAME, schedule) for rows in run.outputs])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        run, schedule, origins, shapes = ctx.facts
        seeds = {at: _for_region(x, Origin.FRAME, schedule) for at, x in enumerate(gradients) if x is not None}
        of_inputs, of_initials = run.backward(seeds)
        results: list[Tensor | None] = [None] * 3
        for rows, origin, shape in zip((*of_initials, *of_inputs), origins, shapes, strict=True):
            is_wanted = rows is not None and ctx.needs_input_grad[len(results)]
            results.append(_from_region(rows.reshape(shape), origin, schedule) if is_wanted else None)
        return tuple(results)


class NativeLoop(TunedLoop):
    """Goes step by step after all where a binding of the sizes turns out not to fit on a tape."""

    def __init__(self, loop: Loop, context: Context, assemble: Assembler) -> None:
        super().__init__(loop, context, assemble)
        origins = [
            Origin.FRAME if slot.spec.is_sequence else Origin.LANE if slot.is_dynamic else Origin.SHARED
            for slot in self._captured
        ]
        idle = list[Workspace]()

        @functools.lru_cache(BINDINGS_KEPT)
        def region(shapes: tuple[Shape, ...], needs: tuple[bool, ...], states: tuple[Shape, ...]) -> Region | None:
            inputs = list(map(Input, loop.captured, shapes, origins, needs))
            by_delay, part = dict(zip(loop.delays, states, strict=True)), loop.delays[0].output.origin
            try:
                made = Region(loop.body, inputs, by_delay, loop.outputs, context.training, idle)
            except Unsupported as reason:
                context.decline(part, reason)
                return None
            context.accept(part)
            return made

        self._region, self._origins = region, [Origin.LANE] * len(loop.delays) + origins

    def _run(self, schedule: Schedule, histories: Sequence[Tensor], captured: Sequence[Tensor]) -> LoopResults:
        shapes = tuple(map(sample_shape, self._captured, captured))
        states = tuple(tuple(history.shape[2:]) for history in histories)
        region = self._region(shapes, tuple(x.requires_grad for x in captured), states)
        if region is None:
            return super()._run(schedule, histories, captured)
        given, count = [*[history[0] for history in histories], *captured], len(histories)
        arrays = [_for_region(x, origin, schedule) for x, origin in zip(given, self._origins, strict=True)]
        run = region.forward(backend(torch.get_num_threads()), tuple(schedule.counts), arrays[count:], arrays[:count])
        if self._context.training:
            outputs = _LoopNode.apply(run, schedule, self._origins, *given)
        else:
            outputs = [_from_region(rows, Origin.FRAME, schedule) for rows in run.outputs]
        return outputs, [[from_numpy(rows)] for rows in run.states]

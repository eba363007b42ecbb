"""Recognizing a standard LSTM in a loop, and running it on PyTorch's fused kernel: oneDNN's, or cuDNN's on a GPU."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cntk._lower.patterns import match_lstm
from cntk._lower.program import Instruction, Loop
from cntk._runtime.context import Context
from cntk._runtime.delays import Delay
from cntk._runtime.fusion.rewriting import Graph
from cntk._runtime.kernel import Run, kernel
from cntk._runtime.schedule import Schedule

_WIDEST_INPUT = 4096
"""Wider input is usually sparse, and better served by a product that is hoisted out of the loop."""


def fuse(loop: Loop, graph: Graph) -> list[Instruction] | None:
    """One instruction for a loop that is an LSTM over an affine projection, and whose cell state stays inside."""
    cell = match_lstm(loop)
    if cell is None or loop.outputs != (cell.hidden.inputs[0],) or loop.outputs[0].spec.dtype is np.float16:
        return None
    projection = graph.maker(cell.projection, "Affine")
    if projection is None or len(projection.inputs) != 3:
        return None
    x, weight, _ = projection.inputs
    if x.rank != 1 or weight.rank != 2 or x.shape[0] > _WIDEST_INPUT or x.spec.is_sparse or x.layout is not loop.layout:
        return None
    inputs = (*projection.inputs, cell.recurrent_weight, cell.hidden.inputs[1], cell.memory.inputs[1])
    return [Instruction("FusedLSTM", inputs, loop.outputs, {"cell": cell, "backwards": loop.backwards})]


class _Operands(NamedTuple):
    """In PyTorch's arrangement: frames in step order, sequences longest first, and its order of the gates."""

    frames: Tensor
    initial: Sequence[Tensor]
    weights: Sequence[Tensor]


def _packed(operands: _Operands, schedule: Schedule, training: bool) -> tuple[Tensor, ...]:
    counts = torch.tensor(schedule.counts, device="cpu")
    return torch.lstm(
        operands.frames, counts, list(operands.initial), list(operands.weights), True, 1, 0.0, training, False
    )


def _padded(operands: _Operands, schedule: Schedule, training: bool) -> Tensor:
    """oneDNN's kernel takes no ragged batch. Padding comes after each sequence's end, so it changes nothing."""
    counts, frames = torch.tensor(schedule.counts, device="cpu"), operands.frames
    places = (torch.arange(schedule.counts[0], device="cpu") < counts[:, None]).flatten().nonzero()[:, 0]
    cells = frames.new_zeros(len(counts) * schedule.counts[0], frames.shape[1]).index_copy_(0, places, frames)
    cells = cells.view(len(counts), schedule.counts[0], -1)
    outputs = torch.lstm(cells, list(operands.initial), list(operands.weights), True, 1, 0.0, training, False, False)[0]
    return outputs.flatten(0, 1).index_select(0, places)


@kernel("FusedLSTM", layouts=True, any_size=True)
def _lstm(instruction: Instruction, context: Context) -> Run:
    cell, size = instruction.attrs["cell"], instruction.output.shape[0]
    delays = [Delay(cell.hidden, context), Delay(cell.memory, context)]
    starts = (cell.input_gate, cell.forget_gate, cell.candidate, cell.output_gate)
    gates = context.tensor(np.concatenate([np.arange(start, start + size) for start in starts]))

    def run(x: Tensor, weight: Tensor, bias: Tensor, recurrent: Tensor, *rest: Any) -> Tensor:
        initials, layout, initial_layouts = rest[:2], rest[2], rest[6:]
        schedule = Schedule.of(layout, instruction.attrs["backwards"], context)
        histories = [
            d.history(first, own, layout, (size,))
            for d, first, own in zip(delays, initials, initial_layouts, strict=True)
        ]
        weights = [part.t().index_select(0, gates) for part in (weight, recurrent, bias)]
        operands = _Operands(
            x.index_select(0, schedule.by_step),
            [history.index_select(1, schedule.order) for history in histories],
            [*weights, torch.zeros_like(bias)],
        )

        @functools.cache
        def last_states() -> list[Tensor]:
            # Needed only if the next minibatch goes on with these sequences. The operands are copies, so still valid.
            with torch.no_grad():
                return [
                    state.index_select(1, schedule.order.argsort()) for state in _packed(operands, schedule, False)[1:]
                ]

        for index, delay in enumerate(delays):
            delay.keep(layout, functools.partial(lambda index: last_states()[index], index))
        rows = (
            _padded(operands, schedule, context.training)
            if x.is_cpu
            else _packed(operands, schedule, context.training)[0]
        )
        return rows.index_select(0, schedule.by_sequence)

    return run

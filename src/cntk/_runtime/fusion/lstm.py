"""Recognizing a standard LSTM in a loop, and running it on PyTorch's fused kernel: oneDNN's, or cuDNN's on a GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._base.host import in_plain_modes
from cntk._base.shapes import Shape
from cntk._lower.cells import Cell, Term, match_cell
from cntk._lower.program import Instruction, Loop, Program, Slot
from cntk._runtime.delays import Delay, Schedule
from cntk._runtime.fusion.rewrite import Graph
from cntk._runtime.kernel import Context, Run, kernel
from cntk._runtime.kernels.recurrence import run_lstm

_WIDEST_INPUT = 4096
"""Wider input is usually sparse, and better served by a product that is hoisted out of the loop."""
_WEIGHTS_FOR_A_STEP = 2**16
_GATE_ORDER = (0, 2, 3, 1)
"""Where PyTorch's gates are among those of a `Cell`."""


def fuse(loop: Loop, graph: Graph) -> list[Instruction] | None:
    """One instruction for a loop that is an LSTM over products of dense input, and whose cell state stays inside."""
    cell = match_cell(loop, graph.plain_makers, lambda slot: None)
    if cell is None or (cell.kind, *cell.activations) != ("LSTM", "Sigmoid", "Tanh", "Tanh"):
        return None
    if loop.outputs != cell.states[0].inputs[:1] or loop.outputs[0].spec.dtype is np.float16:
        return None
    if any(gate.peepholes or not all(term.is_product for term in gate.inputs) for gate in cell.gates):
        return None
    sources = cell.sources
    if not 0 < sum(x.shape[0] for x in sources) <= _WIDEST_INPUT or any(x.spec.is_sparse for x in sources):
        return None
    terms = [term for gate in cell.gates for term in (*gate.inputs, *gate.state, *gate.biases)]
    weights = dict.fromkeys(slot for term in terms for slot in (term.weight, *term.factors) if slot)
    inputs = (*(state.inputs[1] for state in cell.states), *sources, *weights)
    return [Instruction("FusedLSTM", inputs, loop.outputs, {"cell": cell, "backwards": loop.backwards})]


def fewest_steps(program: Program) -> int:
    """The length from which the program's fused LSTMs beat loops on a CPU. Each call rearranges their weights."""
    fused = [step for step in program.instructions() if step.op == "FusedLSTM"]
    weights = [sum(math.prod(slot.shape) for slot in step.inputs if not slot.is_dynamic) for step in fused]
    return max(weights, default=0) // _WEIGHTS_FOR_A_STEP


class _Stacked:
    """Gathers the weights of some terms of each gate into one tensor, with a row of `shape` for each gate's units."""

    def __init__(self, gates: Sequence[Sequence[Term]], size: int, shape: Shape, context: Context) -> None:
        runs: dict[tuple[Slot | None, ...], list[tuple[int, int]]] = {}
        for gate, terms in enumerate(gates):
            for term in terms:
                runs.setdefault((term.weight, *term.factors), []).append((gate * size, term.start))

        def units(starts: Iterable[int]) -> Tensor:
            return context.tensor(np.add.outer(np.fromiter(starts, np.int64), np.arange(size)).ravel())

        self._shape = (len(gates) * size, *shape)
        self._parts = [(slots, units(start for _, start in pairs)) for slots, pairs in runs.items()]
        places = [place for pairs in runs.values() for place, _ in pairs]
        self._places = None if places == list(range(0, self._shape[0], size)) else units(places)

    def __call__(self, values: Mapping[Slot | None, Tensor], like: Tensor) -> Tensor:
        parts = []
        for (weight, *factors), columns in self._parts:
            rows = values[weight].t().index_select(0, columns)
            parts.append(functools.reduce(torch.mul, [values[factor].reshape(()) for factor in factors], rows))
        if self._places is None:
            return _joined(parts, 0)
        total = like.new_zeros(self._shape)
        return total.index_add(0, self._places, _joined(parts, 0)) if parts else total


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return torch.cat(parts, axis) if len(parts) > 1 else parts[0]


def _in_one_buffer(weights: Sequence[Tensor]) -> list[Tensor]:
    """cuDNN reads a layer's two matrices and two biases in place if they follow each other in a block of their own."""
    parts = torch.cat([weight.reshape(-1) for weight in weights]).split([weight.numel() for weight in weights])
    return [part.view(weight.shape) for part, weight in zip(parts, weights, strict=True)]


@kernel("FusedLSTM", layouts=True, any_size=True)
def _lstm(instruction: Instruction, context: Context) -> Run:
    cell: Cell = instruction.attrs["cell"]
    size, sources, gates = cell.size, cell.sources, [cell.gates[index] for index in _GATE_ORDER]
    delays = [Delay(state, context) for state in cell.states]
    from_inputs = [
        _Stacked([[term for term in gate.inputs if term.source is x] for gate in gates], size, x.shape, context)
        for x in sources
    ]
    from_state = _Stacked([gate.state for gate in gates], size, (size,), context)
    biases = _Stacked([gate.biases for gate in gates], size, (), context)

    def run(*given: Any) -> Tensor:
        values: dict[Slot | None, Tensor] = dict(zip(instruction.inputs, given, strict=False))
        layouts = given[len(instruction.inputs) :]
        x, layout = _joined([values[source] for source in sources], 1), layouts[2]
        schedule = Schedule.of(layout, instruction.attrs["backwards"], context)
        histories = [
            delay.history(first, own, layout, (size,))
            for delay, first, own in zip(delays, given, layouts, strict=False)
        ]
        # In PyTorch's arrangement: frames in step order, sequences longest first, and its order of the gates.
        frames, bias = x.index_select(0, schedule.by_step), biases(values, x)
        initial = [history.index_select(1, schedule.order) for history in histories]
        from_frames = _joined([part(values, x) for part in from_inputs], 1)
        weights = [from_frames, from_state(values, x), bias, torch.zeros_like(bias)]

        def packed(training: bool) -> tuple[Tensor, ...]:
            counts = torch.tensor(schedule.counts, device="cpu")
            return torch.lstm(frames, counts, initial, weights, True, 1, 0.0, training, False)

        ends: list[Tensor] = []
        if x.is_cpu:
            rows = run_lstm(frames, schedule.counts, initial, weights, context.training)
        else:
            weights = _in_one_buffer(weights)
            rows, *ends = packed(context.training)

        @in_plain_modes
        def last_state(index: int) -> Tensor:
            # Needed only if the next minibatch goes on with these sequences. The operands are copies, so still valid.
            with torch.no_grad():
                if not ends:
                    ends.extend(packed(False)[1:])
                return ends[index].index_select(1, schedule.places)

        for index, delay in enumerate(delays):
            delay.keep(layout, functools.partial(last_state, index))
        return rows.index_select(0, schedule.by_sequence)

    return run

"""A region: the instructions of one step, for inputs of known sizes, as tapes that run on tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cntk._base.shapes import Shape, is_concrete
from cntk._lower.program import Instruction, Slot
from cntk._native.gradients import Backward
from cntk._native.statements import Buffer, Origin, Statement, Unsupported, View
from cntk._native.tape import Steps, Tape, work_of_a_row
from cntk._native.translation import Translator
from cntk._native.workspace import BackwardPlan, ForwardPlan, Run, Workspace
from cntk._runtime.interpreter import bind_sizes


class Input(NamedTuple):
    """A value that a region reads: its sample's shape in this binding, and what its rows are for."""

    slot: Slot
    shape: Shape
    origin: Origin
    needs_gradient: bool
    is_sparse: bool = False


class Region:
    """`states` gives each delay's shape. Rows of frames are in step order, and rows of lanes longest first.

    The last workspace waits in `idle`, for when its run is gone. Regions that share the list keep only one.
    """

    def __init__(
        self,
        body: Sequence[Instruction],
        inputs: Sequence[Input],
        states: Mapping[Instruction, Shape],
        outputs: Sequence[Slot],
        training: bool,
        idle: list[Workspace],
    ) -> None:
        self._inputs = [
            Buffer(math.prod(x.shape), x.origin, x.needs_gradient, is_input=True, is_sparse=x.is_sparse) for x in inputs
        ]
        self._states = [Buffer(math.prod(shape), Origin.FRAME, training, is_state=True) for shape in states.values()]
        views = {x.slot: View.whole(buffer, x.shape) for x, buffer in zip(inputs, self._inputs, strict=True)}
        for (delay, shape), state in zip(states.items(), self._states, strict=True):
            views[delay.output] = View.whole(state, shape, previous=True)

        translator = Translator(self._inputs)
        for instruction in body:
            operands, output = [views[slot] for slot in instruction.inputs], instruction.output
            if not all(is_concrete(slot.shape) for slot in instruction.inputs):
                instruction = bind_sizes(instruction, [operand.shape for operand in operands])
            views[output] = translator.translate(instruction, operands)
        for (delay, shape), state in zip(states.items(), self._states, strict=True):
            translator.write("Copy", View.whole(state, shape), [views[delay.inputs[0]]])
        results = [translator.compute("Copy", views[slot].shape, views[slot]) for slot in outputs]
        if any(not view.buffer.size for view in views.values()):
            raise Unsupported("an empty tensor")
        self._outputs, self._statements = [view.buffer for view in results], translator.statements

        seeded = [*self._states, *self._outputs] if training else []
        everything = Backward(self._statements, self._inputs, seeded)
        for buffer in (*self._outputs, *everything.values_read()):
            if not buffer.is_input and buffer.origin is Origin.LANE:
                buffer.origin = Origin.FRAME
        factors = dict.fromkeys(product.left.buffer for product in everything.products)
        kept = [buffer for buffer in factors if not buffer.is_input and not buffer.is_state]
        tape = Tape(self._statements, [*self._inputs, *self._states, *self._outputs, *kept, *translator.constants])
        self._plan = ForwardPlan(
            tape,
            {buffer: x.shape for buffer, x in zip(self._inputs, inputs, strict=True)},
            self._states,
            {view.buffer: view.shape for view in results},
            kept,
            {buffer: torch.from_numpy(values) for buffer, values in translator.constants.items()},
            functools.cache(
                functools.partial(_backward_plan, self._statements, self._inputs, self._states, self._outputs, tape)
            ),
        )
        self._work, self._idle = work_of_a_row(self._statements), idle
        if training:
            self._plan.backward(tuple(range(len(outputs))))

    @property
    def state_count(self) -> int:
        """How many delays there are."""
        return len(self._states)

    def forward(self, counts: tuple[int, ...], inputs: Sequence[Tensor], initials: Sequence[Tensor] = ()) -> Run:
        """Run with so many lanes at each step. `inputs` are contiguous, and track no gradients."""
        key = counts, torch.get_num_threads(), self._plan.tape
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = None
        if workspace is None or workspace.key != key or workspace.user():
            workspace = Workspace(self._plan, Steps(counts, self._work, key[1]), key)
        run = Run(workspace, inputs, initials)
        if workspace.is_worth_keeping:
            self._idle[:] = [workspace]
        return run


def _backward_plan(
    statements: Sequence[Statement],
    inputs: Sequence[Buffer],
    states: Sequence[Buffer],
    outputs: Sequence[Buffer],
    forward: Tape,
    seeded: tuple[int, ...],
) -> BackwardPlan:
    derived = Backward(statements, inputs, [*states, *(outputs[index] for index in seeded)])
    values = [*states, *inputs, *(product.target.buffer for product in derived.products)]
    made = [derived.gradients[buffer] for buffer in values if buffer in derived.gradients]
    seeds = [derived.gradients[outputs[index]] for index in seeded]
    return BackwardPlan(Tape(derived.statements, [*seeds, *made], forward), derived, seeds, made)

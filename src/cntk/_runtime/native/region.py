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
from cntk._runtime.calls import bind_sizes
from cntk._runtime.native.gradients import Backward
from cntk._runtime.native.statements import Buffer, Matrix, Origin, Unsupported, View
from cntk._runtime.native.tape import Steps, Tape, pitch, weight_gradient, work_of_a_row
from cntk._runtime.native.translation import Translator

_SCHEDULES_KEPT = 8


class Input(NamedTuple):
    """A value that a region reads: its sample's shape in this binding, and what its rows are for."""

    slot: Slot
    shape: Shape
    origin: Origin
    needs_gradient: bool


class Saved(NamedTuple):
    """What a forward run leaves for the backward one."""

    steps: Steps
    addresses: list[int]
    tensors: dict[Buffer, Tensor]
    alive: list[Tensor]
    """Other memory that the addresses point into."""


def _empty(rows: int, size: int) -> Tensor:
    return torch.empty(rows, size, dtype=torch.float32, device="cpu")


class Region:
    """`states` gives each delay's shape. Rows of frames are in step order, and rows of lanes longest first."""

    def __init__(
        self,
        body: Sequence[Instruction],
        inputs: Sequence[Input],
        states: Mapping[Instruction, Shape],
        outputs: Sequence[Slot],
        training: bool,
    ) -> None:
        self._inputs = [Buffer(math.prod(x.shape), x.origin, x.needs_gradient, is_input=True) for x in inputs]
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
        self._outputs, self._output_shapes = [view.buffer for view in results], [view.shape for view in results]
        self._statements = translator.statements

        everything = self._derive(tuple(range(len(outputs))) if training else None)
        for buffer in (*self._outputs, *everything.values_read()):
            if not buffer.is_input and buffer.origin is Origin.LANE:
                buffer.origin = Origin.FRAME
        factors = dict.fromkeys(product.left.buffer for product in everything.products)
        self._made = [*self._outputs, *(buffer for buffer in factors if not buffer.is_input and not buffer.is_state)]
        self._constants = [torch.from_numpy(values) for values in translator.constants.values()]
        self._forward = Tape(self._statements, [*self._inputs, *self._states, *self._made, *translator.constants])
        self._work = work_of_a_row(self._statements)
        self._backward = functools.cache(self._backward_tape)
        self._schedule = functools.lru_cache(_SCHEDULES_KEPT)(
            lambda counts, threads: Steps(counts, self._work, threads)
        )
        self._layout = functools.lru_cache(2 * _SCHEDULES_KEPT)(Tape.layout)
        if training:
            self._backward(tuple(range(len(outputs))))

    @property
    def state_count(self) -> int:
        """How many delays there are."""
        return len(self._states)

    def _derive(self, seeded: tuple[int, ...] | None) -> Backward:
        buffers = [] if seeded is None else [*self._states, *(self._outputs[index] for index in seeded)]
        return Backward(self._statements, self._inputs, buffers)

    def _backward_tape(self, seeded: tuple[int, ...]) -> tuple[Backward, list[Buffer], Tape]:
        derived = self._derive(seeded)
        values = [*self._states, *self._inputs, *(product.target.buffer for product in derived.products)]
        made = [derived.gradients[buffer] for buffer in values if buffer in derived.gradients]
        given = [derived.gradients[self._outputs[index]] for index in seeded]
        return derived, made, Tape(derived.statements, [*given, *made], self._forward)

    def _matrix(self, matrix: Matrix, tensors: Mapping[Buffer, Tensor]) -> Tensor:
        weight, (rows, columns) = tensors[self._inputs[matrix.source]], matrix.shape
        if not matrix.transposed and pitch(columns) == columns:
            return weight
        weight = weight.view(matrix.rows, matrix.columns)
        return _empty(rows, pitch(columns))[:, :columns].copy_(weight.t() if matrix.transposed else weight)

    def forward(
        self, counts: tuple[int, ...], inputs: Sequence[Tensor], initials: Sequence[Tensor] = ()
    ) -> tuple[list[Tensor], list[Tensor], Saved]:
        """The outputs and the states, with a row for each frame. `inputs` are contiguous, and track no gradients."""
        steps = self._schedule(counts, torch.get_num_threads())
        tensors = dict(zip(self._inputs, inputs, strict=True))
        for buffer in self._made:
            tensors[buffer] = _empty(steps.rows, buffer.size)
        states = [_empty(steps.rows_of(state), state.size) for state in self._states]
        for index, initial in enumerate(initials):
            states[index][: steps.lanes].view(initial.shape).copy_(initial)
            tensors[self._states[index]] = states[index] = states[index][steps.lanes :]
        alive = [*self._constants, *[self._matrix(matrix, tensors) for matrix in self._forward.matrices]]
        addresses = [x.data_ptr() for x in (*inputs, *states, *[tensors[buffer] for buffer in self._made], *alive)]
        alive.append(self._forward.run(addresses, self._layout(self._forward, steps), steps, False))
        outputs = [
            tensors[buffer].view(-1, *shape) for buffer, shape in zip(self._outputs, self._output_shapes, strict=True)
        ]
        return outputs, states, Saved(steps, addresses, tensors, alive)

    def backward(self, saved: Saved, seeds: Mapping[int, Tensor]) -> tuple[list[Tensor | None], list[Tensor]]:
        """The gradients of the inputs and of the initial states, given contiguous ones for some outputs."""
        (derived, made, tape), steps, values = self._backward(tuple(seeds)), saved.steps, saved.tensors
        found = {buffer: _empty(steps.rows_of(buffer), buffer.size) for buffer in made}
        for buffer in derived.cleared_once:
            found[buffer].zero_()
        matrices = [self._matrix(matrix, values) for matrix in tape.matrices]
        addresses = [*saved.addresses, *[seed.data_ptr() for seed in seeds.values()]]
        addresses += [x.data_ptr() + 4 * steps.lanes * buffer.size * buffer.is_state for buffer, x in found.items()]
        addresses += [matrix.data_ptr() for matrix in matrices]
        tape.run(addresses, self._layout(tape, steps), steps, True)

        gradients: list[Tensor | None] = [None] * len(self._inputs)
        for index, buffer in enumerate(self._inputs):
            if buffer in derived.gradients:
                rows = found[derived.gradients[buffer]]
                shared = buffer.origin is Origin.SHARED and steps.shares > 1
                gradients[index] = (rows.sum(0) if shared else rows).view(values[buffer].shape)
        for product in derived.products:
            right = product.right
            x, y = values[product.left.buffer], found[derived.gradients[product.target.buffer]]
            part = weight_gradient(*((y, x) if right.transposed else (x, y)), right.rows, right.columns)
            part, earlier = part.view_as(values[self._inputs[right.source]]), gradients[right.source]
            gradients[right.source] = part if earlier is None else earlier + part
        return gradients, [found[derived.gradients[state]][: steps.lanes] for state in self._states]

"""A region: the instructions of one step, for inputs of known sizes, as tapes that run on arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cntk._base.shapes import Shape, is_concrete
from cntk._graph.variables import Stored
from cntk._lower.program import Instruction, Slot
from cntk._lower.semantics import bind_sizes
from cntk._native.gradients import BackwardStep
from cntk._native.job import Backend, Code, LaneCounts
from cntk._native.statements import Buffer, Origin, Product, Unsupported, View
from cntk._native.tape import Tape
from cntk._native.translation import Translator
from cntk._native.workspace import Plan, RegionRun, Workspace

_COST_OF_AN_ELEMENT = 8
"""In multiply-adds of a product."""


class Input(NamedTuple):
    """A value that a region reads: its sample's shape in this binding, and what its rows are for."""

    slot: Slot
    shape: Shape
    origin: Origin
    needs_gradient: bool
    is_sparse: bool = False

    def view(self) -> View:
        """All of a new buffer for it."""
        facts = {"is_input": True, "is_stored": isinstance(self.slot.origin, Stored), "is_sparse": self.is_sparse}
        return View.whole(Buffer(math.prod(self.shape), self.origin, self.needs_gradient, **facts), self.shape)


class Region:
    """`delays` gives each state's shape. Rows of frames are in step order, and rows of lanes longest first.

    The last workspace waits in `idle`, for when its run is gone. Regions that share the list keep only one.
    """

    def __init__(
        self,
        body: Sequence[Instruction],
        inputs: Sequence[Input],
        delays: Mapping[Instruction, Shape],
        outputs: Sequence[Slot],
        training: bool,
        idle: list[Workspace],
    ) -> None:
        views = {x.slot: x.view() for x in inputs}
        given = {view.buffer: view.shape for view in views.values()}
        states = [Buffer(math.prod(shape), Origin.FRAME, training, is_state=True) for shape in delays.values()]
        for (delay, shape), state in zip(delays.items(), states, strict=True):
            views[delay.output] = View.whole(state, shape, previous=True)
        if not all(view.buffer.size for view in views.values()):
            raise Unsupported("an operand is empty")

        translator = Translator()
        for instruction in body:
            operands, output = [views[slot] for slot in instruction.inputs], instruction.output
            if not all(is_concrete(slot.shape) for slot in instruction.inputs):
                instruction = bind_sizes(instruction, [operand.shape for operand in operands])
            views[output] = translator.translate(instruction, operands)
        for (delay, shape), state in zip(delays.items(), states, strict=True):
            translator.write("Copy", View.whole(state, shape), [views[delay.inputs[0]]])
        results = {translator.compute("Copy", views[x].shape, views[x]).buffer: views[x].shape for x in outputs}
        statements = translator.statements

        everything = BackwardStep(statements, [*states, *results] if training else [])
        for buffer in (*results, *everything.values_read()):
            if not buffer.is_input and buffer.origin is Origin.LANE:
                buffer.origin = Origin.FRAME
        factors = dict.fromkeys(product.left.buffer for product in everything.products)
        kept = [buffer for buffer in factors if not buffer.is_input and not buffer.is_state]
        tape = Tape(statements, [*given, *states, *results, *kept, *translator.constants])

        @functools.cache
        def backward(seeded: tuple[int, ...]) -> tuple[Code, BackwardStep]:
            ends = [list(results)[index] for index in seeded]
            step = BackwardStep(statements, [*states, *ends])
            values = [*ends, *states, *given, *(product.target.buffer for product in step.products)]
            return Code(Tape(step.statements, [step.gradients[x] for x in values if x in step.gradients], tape)), step

        self._plan, self._idle = Plan(Code(tape), given, states, results, kept, translator.constants, backward), idle
        self._work = sum(
            step.target.buffer.size * (step.right.shape[0] if isinstance(step, Product) else _COST_OF_AN_ELEMENT)
            for step in statements
        )
        if training:
            backward(tuple(range(len(outputs))))

    def forward(
        self, backend: Backend, counts: tuple[int, ...], inputs: Sequence[np.ndarray], initials: Sequence[np.ndarray]
    ) -> RegionRun:
        """Run with so many lanes at each step. `inputs` are contiguous and writable, though nothing writes to them."""
        key = counts, backend, self._plan.code
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = None
        if workspace is None or workspace.key != key or workspace.user():
            workspace = Workspace(self._plan, LaneCounts(counts, self._work, backend), key)
        run = RegionRun(workspace, inputs, initials)
        if workspace.is_worth_keeping:
            self._idle[:] = [workspace]
        return run

"""A plan: a program, for inputs of known sizes, as a forward tape and the backward tapes that are asked for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cntk._base.shapes import Shape, is_concrete
from cntk._graph.variables import Stored
from cntk._lower.program import Instruction, LayoutSlot, Loop, Slot, Step
from cntk._lower.semantics import bind_sizes
from cntk._native import images, losses, routines, rules, sequences
from cntk._native.gradients import Backward, values_read
from cntk._native.job import Code
from cntk._native.statements import (
    CACHE_LINE,
    Buffer,
    Gather,
    Map,
    Maxima,
    Origin,
    Pack,
    Placed,
    Product,
    RowProduct,
    Space,
    Span,
    Statement,
    Steps,
    TableProduct,
    Unsupported,
    View,
    widest,
)
from cntk._native.tape import Tape
from cntk._native.translation import Translator, space_of

RULES = {**rules.RULES, **losses.RULES, **sequences.RULES, **images.RULES}
_COST_OF_AN_ELEMENT = 8
"""In multiply-adds of a product."""


class Input(NamedTuple):
    """A value that a plan reads, with its sample's shape in this binding."""

    slot: Slot
    shape: Shape
    needs_gradient: bool
    is_sparse: bool

    def view(self) -> View:
        """All of a new buffer for it."""
        slot = self.slot
        facts = {"is_stored": isinstance(slot.origin, Stored), "is_sparse": self.is_sparse and not slot.is_dense_input}
        buffer = Buffer.over(space_of(slot), math.prod(self.shape), self.needs_gradient, is_input=True, **facts)
        return View.whole(buffer, self.shape)


class Work(NamedTuple):
    """A stage's entries and lanes, and about how many multiply-adds a lane takes for each row of a space."""

    entries: range
    span: Span
    cost: int
    per: Space


class Direction:
    """A tape, encoded, with the work of its stages. The first `packs` of those depend on stored values alone."""

    def __init__(
        self,
        statements: Sequence[Placed],
        exposed: Iterable[Buffer],
        room: Buffer | None = None,
        earlier: Tape | None = None,
    ) -> None:
        statements, self.packs = _with_packs(statements, earlier is None)
        self.tape = Tape([step for _, step in statements], exposed, earlier, [span for span, _ in statements])
        self.code, self.work = Code(self.tape, room), list[Work]()
        hidden = self.tape.hidden
        self.spaces = list(dict.fromkeys(x.space for x in hidden))
        facts = [(x.size, self.spaces.index(x.space), x.size * x.is_state) for x in hidden]
        self.sizes, self.space_numbers, self.initial_sizes = np.array(facts, np.int64).reshape(-1, 3).T.copy()
        """For each hidden buffer: its row's size, its space's place, and the size of its rows before the first step."""
        for span, places in self.tape.stages:
            steps = self.tape.statements[places.start : places.stop]
            per = steps[0].sources[0].buffer.space if isinstance(steps[0], RowProduct) else Origin.SHARED
            entries = range(self.code.firsts[places.start], self.code.firsts[places.stop])
            self.work.append(Work(entries, span, sum(map(_cost, steps)), per))


def _cost(step: Statement) -> int:
    """Only one thread may scatter, so that counts as no work."""
    if isinstance(step, Product):
        return math.prod(step.left.shape) * step.target.shape[1]
    if isinstance(step, RowProduct):
        return step.sources[1].buffer.size
    if isinstance(step, Map):
        return _COST_OF_AN_ELEMENT * math.prod(widest(step.target.shape, *(view.shape for view in step.sources)))
    if isinstance(step, TableProduct):
        return len(step.tables.rows) * len(step.tables.terms) * len(step.tables.columns) * CACHE_LINE // step.parts
    if isinstance(step, Maxima):
        return _COST_OF_AN_ELEMENT * step.cells.size * step.target.shape[0]
    if isinstance(step, Gather):
        return 0 if step.scatter else _COST_OF_AN_ELEMENT * step.target.buffer.size
    return 2 * _COST_OF_AN_ELEMENT * step.target.strides[0]


def _with_packs(statements: Sequence[Placed], is_forward: bool) -> tuple[list[Placed], int]:
    """Weights that are read again and again are packed first: before a loop, or for all calls if they are fixed."""
    once, rest, before_span = list[Placed](), list[Placed](), 0
    panels: dict[View, View] = {}

    def is_fixed(weight: View) -> bool:
        return is_forward and weight.buffer.is_stored and not weight.buffer.needs_gradient

    for span, step in statements:
        if not rest or span is not rest[-1][0]:
            before_span = len(rest)
        if isinstance(step, Product) and isinstance(step.right, View) and step.right.buffer.origin is Origin.SHARED:
            weight = step.right
            if weight not in panels and (is_fixed(weight) or isinstance(span, Steps)):
                panels[weight] = (pack := routines.packing(weight))[1].target
                once.append(pack) if is_fixed(weight) else rest.insert(before_span, pack)
            step = replace(step, right=panels.get(weight, weight))
        (once if isinstance(step, Pack) and is_fixed(*step.sources) else rest).append((span, step))
    return once + rest, len(once)


class Plan:
    """`inputs` and `results` are whole views of buffers that the caller fills or takes in each call."""

    def __init__(
        self,
        steps: Sequence[Step],
        inputs: Sequence[Input],
        results: Sequence[Slot],
        longest: Mapping[LayoutSlot, int],
        training: bool,
        threads: int,
    ) -> None:
        t = self.translator = Translator(training, threads, longest)
        self.inputs = [x.view() for x in inputs]
        t.sparse = {view.buffer for x, view in zip(inputs, self.inputs, strict=True) if x.is_sparse}
        t.places = {view.buffer: at for at, view in enumerate(self.inputs)}
        views = {x.slot: view for x, view in zip(inputs, self.inputs, strict=True)}
        if not all(view.buffer.size for view in self.inputs):
            raise Unsupported("an operand is empty")
        for step in steps:
            if isinstance(step, Loop):
                views.update(sequences.translate_loop(t, step, views, self._add))
            else:
                with t.over(space_of(step.output)):
                    self._add(step, views)
        self.results = []
        for slot in results:
            with t.over(space_of(slot)):
                self.results.append(t.compute("Copy", views[slot].shape, views[slot]))
        for span, statement in t.statements:
            if isinstance(span, Steps):
                for buffer in (view.buffer for view in values_read(statement) if view.buffer.is_stepwise):
                    buffer.origin, buffer.layout = Origin.FRAME, span.layout

        self.room = t.for_threads(routines.DEPTH * routines.panel_width())
        self.room.is_input = True
        exposed = [view.buffer for view in (*self.inputs, *self.results, *(x.view for x in t.masks + t.draws))]
        exposed += [x for carry in t.carries for x in (carry.flags, carry.history, carry.tail.buffer)]
        exposed += [x for lines in (*t.sparse_lines, *t.index_lines) for x in lines]
        exposed += [x for each in t.derived.values() for x in each.buffers]
        self.forward = Direction(t.statements, [*exposed, *t.constants, self.room], self.room, None)
        self.updated = [
            x.slot.origin
            for x, view in zip(inputs, self.inputs, strict=True)
            if view.buffer.is_updated and isinstance(x.slot.origin, Stored)
        ]
        read = {view.buffer for _, statement in t.statements for view in statement.sources}
        self.dense = [at for at, view in enumerate(self.inputs) if view.buffer in read]
        """The places of the inputs that are read as dense arrays."""
        self.elements = Counter[Space]()
        """How many numbers it computes outside loops, for each row of each space."""
        for buffer in {statement.target.buffer for span, statement in t.statements if not isinstance(span, Steps)}:
            self.elements[buffer.space] += buffer.size
        del self.elements[Origin.SHARE]
        self._backward: dict[tuple[tuple[int, bool], ...], tuple[Direction, Backward]] = {}

    def _add(self, instruction: Instruction, views: dict[Slot, View]) -> None:
        operands, outputs = [views[slot] for slot in instruction.inputs], instruction.outputs
        if not all(is_concrete(slot.shape) for slot in instruction.inputs):
            instruction = bind_sizes(instruction, [operand.shape for operand in operands])
        if not math.prod(instruction.output.shape):
            raise Unsupported(f"{instruction.op} gives an empty tensor")
        t, moves_rows = (
            self.translator,
            instruction.op in (*sequences.RULES, *losses.TOTALS, "ReduceElements", "SumAll"),
        )
        if not (t.steps or moves_rows or all(x.buffer.space in (Origin.SHARED, t.span) for x in operands)):
            raise Unsupported(f"{instruction.op} has operands with other rows than its result")
        made = RULES[instruction.op](t, instruction, *operands)
        views.update(zip(outputs, made if isinstance(made, tuple) else [made], strict=True))

    def backward(self, seeded: tuple[tuple[int, bool], ...]) -> tuple[Direction, Backward]:
        """The way back from some results, each given by its index and by whether its gradient is all ones."""
        if seeded not in self._backward:
            step = Backward(self.translator, [(self.results[at].buffer, is_ones) for at, is_ones in seeded])
            seeds = [x for x in step.gradients.values() if x.is_input]
            self._backward[seeded] = Direction(step.statements, seeds, self.room, self.forward.tape), step
        return self._backward[seeded]

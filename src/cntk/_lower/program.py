"""The program, and patterns to match in it. Each step defines new slots from earlier ones; passes copy it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cntk._base.axes import Axis
from cntk._base.shapes import Shape
from cntk._graph.nodes import Node
from cntk._graph.primitives.shaping import slice_ranges
from cntk._graph.specs import Spec
from cntk._graph.variables import Stored, Variable


@dataclass(frozen=True, eq=False)
class LayoutSlot:
    """The lengths of one minibatch's sequences along one axis. An argument or an instruction supplies them."""

    axis: Axis


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor that is defined once. A sequence has a layout. `origin` is the variable that it came from, if any."""

    spec: Spec
    layout: LayoutSlot | None = None
    origin: Variable | None = None

    @property
    def shape(self) -> Shape:
        """The shape of one sample."""
        return self.spec.shape

    @property
    def rank(self) -> int:
        """The number of static axes."""
        return len(self.spec.shape)

    @property
    def is_dynamic(self) -> bool:
        """Whether there is a batch axis, and so one leading axis of rows when it runs."""
        return bool(self.spec.axes)

    @property
    def is_dense_input(self) -> bool:
        """Whether it is an input that is declared dense. Sparse data fed to it has to act as dense data does."""
        return self.origin is not None and self.origin.is_input and not self.spec.is_sparse


@dataclass(frozen=True, eq=False)
class Instruction:
    """One op, by the name of its primitive, with operands in the stored order and all of one element type.

    `attrs` is the node's own dictionary, so a kernel that reads it on each call sees a changed dropout rate.
    """

    op: str
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    node: Node | None = None
    new_layout: LayoutSlot | None = None
    """The layout of the output, where this instruction is what decides it."""

    @property
    def output(self) -> Slot:
        """The first output."""
        return self.outputs[0]


@dataclass(frozen=True, eq=False)
class Loop:
    """A recurrence. Only what depends on an earlier step is inside; all else has been computed before, for all steps.

    Each of the `delays` is a PastValue or FutureValue whose inputs are a slot of the loop and an initial state from
    outside. Their outputs are known when a step begins, and `body` computes the rest of the step in order.
    """

    layout: LayoutSlot
    backwards: bool
    delays: tuple[Instruction, ...]
    body: tuple[Instruction, ...]
    outputs: tuple[Slot, ...]
    """The slots of the loop that are read after it."""

    @property
    def captured(self) -> tuple[Slot, ...]:
        """The slots from outside that the body reads."""
        inside = {slot for instruction in (*self.delays, *self.body) for slot in instruction.outputs}
        return tuple(dict.fromkeys(slot for step in self.body for slot in step.inputs if slot not in inside))

    @property
    def inputs(self) -> tuple[Slot, ...]:
        """All that the loop reads from outside: the initial states, then what is captured."""
        return (*(delay.inputs[1] for delay in self.delays), *self.captured)


Step = Instruction | Loop


@dataclass(frozen=True, eq=False)
class Program:
    """What computes `results` from arguments and from parameters and constants. It holds nothing they do not need."""

    arguments: Mapping[Variable, Slot]
    stored: Mapping[Stored, Slot]
    steps: tuple[Step, ...]
    results: tuple[Slot, ...]

    def __post_init__(self) -> None:
        if is_verifying():
            verify(self)

    def instructions(self) -> Iterator[Instruction]:
        """Every instruction, those in loops too."""
        for step in self.steps:
            yield from (*step.delays, *step.body) if isinstance(step, Loop) else (step,)


def needed(steps: Sequence[Step], results: Sequence[Slot]) -> tuple[Step, ...]:
    """The steps that the results depend on."""
    live: set[object] = {*results, *(slot.layout for slot in results)}
    kept = []
    for step in reversed(steps):
        if not live.isdisjoint(step.outputs) or (
            isinstance(step, Instruction) and step.new_layout and step.new_layout in live
        ):
            kept.append(step)
            live.update((*step.inputs, *(slot.layout for slot in step.inputs)))
    return tuple(reversed(kept))


def is_verifying() -> bool:
    """Whether `RECNTK_VERIFY` is set, as it is in the tests. Each program and tape is then verified as it is made."""
    return bool(os.environ.get("RECNTK_VERIFY"))


def verify(program: Program) -> None:
    """Raise AssertionError unless every slot and layout is defined once, before it is read."""
    defined: set[Slot | LayoutSlot | None] = {None, *program.stored.values(), *program.arguments.values()}
    defined.update(slot.layout for slot in program.arguments.values())

    def need(what: str, slots: tuple[Slot, ...], known: set[Slot | LayoutSlot | None]) -> None:
        assert all(slot in known and slot.layout in known for slot in slots), f"{what} reads an undefined slot"

    def define(instruction: Instruction, known: set[Slot | LayoutSlot | None]) -> None:
        assert known.isdisjoint(instruction.outputs), f"{instruction.op} defines a slot again"
        known.update((*instruction.outputs, instruction.new_layout))

    for step in program.steps:
        need(step.op if isinstance(step, Instruction) else "a loop", step.inputs, defined)
        if isinstance(step, Instruction):
            define(step, defined)
            continue
        inside = set(defined)
        for delay in step.delays:
            define(delay, inside)
        for instruction in step.body:
            need(instruction.op, instruction.inputs, inside)
            define(instruction, inside)
        need("a loop", (*step.outputs, *(delay.inputs[0] for delay in step.delays)), inside)
        defined.update(step.outputs)
    need("the result", program.results, defined)


Pattern = str | tuple[Any, ...]
"""A name, which stands for any one slot, or an op followed by a pattern for each of its operands."""

_COMMUTATIVE = ("Plus", "ElementTimes")
_SAME_AS = {"StableSigmoid": "Sigmoid"}


def matches_among(
    makers: Mapping[Slot, Instruction], goals: list[tuple[Pattern, Slot]], bound: dict[str, Slot] = {}
) -> Iterator[dict[str, Slot]]:
    """Each way to give the names slots so that `makers`, by their outputs, compute every goal's slot by its pattern."""
    if not goals:
        yield dict(bound)
        return
    (pattern, slot), *rest = goals
    if isinstance(pattern, str):
        if bound.get(pattern, slot) is slot:
            yield from matches_among(makers, rest, {**bound, pattern: slot})
    elif (maker := makers.get(slot)) and _SAME_AS.get(maker.op, maker.op) == pattern[0]:
        for operands in itertools.permutations(maker.inputs) if maker.op in _COMMUTATIVE else [maker.inputs]:
            yield from matches_among(makers, [*zip(pattern[1:], operands, strict=True), *rest], bound)


def run_start(step: Instruction) -> int | None:
    """Where the output begins in the operand, if the instruction cuts a run out of a vector of known size."""
    if step.op != "Slice" or step.output.rank != 1 or step.inputs[0].shape[0] < 1:
        return None
    cuts = slice_ranges(step.attrs, 1)
    return cuts[0][1] % step.inputs[0].shape[0] if len(cuts) == cuts[0][3] == 1 else None

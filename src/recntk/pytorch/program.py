"""Plainer programs: without the axes of size 1 that v1 models put before vectors, and with slices of sequences."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping

from cntk._base.shapes import is_concrete
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.primitives.shaping import slice_ranges
from cntk._graph.variables import Constant
from cntk._lower.program import Instruction, Loop, Program, Slot, Step, needed
from cntk._lower.sequences import simplified
from recntk.pytorch.rules.elementwise import ELEMENTWISE

Makers = Mapping[Slot, Instruction]
_LIKE_FIRST = ("BatchNormalization", "Dropout", "FirstFrame", "LastFrame", "Softmax", "LogSoftmax", "Hardmax")
_ENDS = {(0, 1): "FirstFrame", (-1, 0): "LastFrame"}


def _holds(slot: Slot, number: float) -> bool:
    return isinstance(slot.origin, Constant) and bool((slot.origin.value == number).all())


def _span(flags: Slot, makers: Makers, depth: int = 3) -> tuple[int, int] | None:
    """The steps [begin:end] at which a condition is 1, if it is what `sequence.slice` of any version makes."""
    maker = makers.get(flags)
    if maker is None or not depth:
        return None
    a, b = maker.inputs[0], maker.inputs[-1]
    if maker.op in DELAYS and _holds(b, 1) and (zeros := makers.get(a)):
        is_zero = zeros.op == "ReconcileDynamicAxis" and _holds(zeros.inputs[0], 0)
        if is_zero or (zeros.op == "Minus" and zeros.inputs[0] is zeros.inputs[1]):
            offset = int(maker.attrs["offset"])
            return (0, offset) if maker.op == "PastValue" else (-offset, 0)
    if maker.op == "Minus" and _holds(a, 1) and (rest := _span(b, makers, depth - 1)) and 0 in rest:
        return rest[1], rest[0]
    if maker.op == "ElementTimes" and (one := _span(a, makers, depth - 1)) and (two := _span(b, makers, depth - 1)):
        begin, end = one[0] + two[0], one[1] + two[1]
        return None if (one[0] and two[0]) or (one[1] and two[1]) or begin < 0 < end else (begin, end)
    return None


def _sliced(step: Step, makers: dict[Slot, Instruction]) -> Step:
    """A Where that picks a fixed range becomes a "StepRange", and taking the frame at either end an op of its own."""
    if isinstance(step, Loop):
        return step
    if step.op == "Where" and (span := _span(step.inputs[0], makers)):
        like = step.inputs[0]
        while (maker := makers.get(like)) and maker.op in (*DELAYS, "Minus", "ElementTimes", "ReconcileDynamicAxis"):
            like = next(x for x in reversed(maker.inputs) if x.layout is like.layout)
        step = dataclasses.replace(step, op="StepRange", inputs=(like,), attrs={"span": span})
    elif step.op == "GatherPacked" and (index := makers.get(step.inputs[1])) and index.op == "PackedIndex":
        picker, x = makers.get(index.inputs[1]), step.inputs[0]
        is_range = picker and picker.op == "StepRange" and picker.inputs[0].layout is x.layout is index.inputs[0].layout
        if picker and is_range and picker.attrs["span"] in _ENDS and not step.output.spec.is_sequence:
            step = Instruction(_ENDS[picker.attrs["span"]], (x,), step.outputs)
    makers[step.output] = step
    return step


def _cut(slot: Slot, rank: int) -> Slot:
    return dataclasses.replace(slot, spec=slot.spec._replace(shape=slot.shape[slot.rank - rank :]))


def _least_rank(slot: Slot) -> int:
    least = 0 if isinstance(slot.origin, Constant) else min(slot.rank, 1)
    return max(least, len(list(itertools.dropwhile(lambda size: size == 1, slot.shape))))


def _shortened(step: Instruction, short: Mapping[Slot, Slot]) -> tuple[tuple[Slot, ...], int] | None:
    """The operands and the rank with which an op gives the same numbers, if it counts its axes from the last."""
    inputs, output = tuple(short.get(x, x) for x in step.inputs), step.output
    if step.op in ELEMENTWISE or step.op in DELAYS:
        return inputs, max(x.rank for x in inputs)
    if step.op == "Reshape" and is_concrete(inputs[0].shape):
        return inputs, _least_rank(output)
    if step.op in ("Times", "TransposeTimes") and step.inputs[0].rank == 2 and step.attrs["outputRank"] == 1:
        return (step.inputs[0], inputs[1]), inputs[1].rank
    is_slice = step.op == "Slice" and all(cut[0] >= 0 for cut in slice_ranges(step.attrs, inputs[0].rank))
    return (inputs, inputs[0].rank) if is_slice or (step.op in _LIKE_FIRST and output.is_dynamic) else None


def _short_loop(loop: Loop, short: Mapping[Slot, Slot]) -> tuple[Loop, dict[Slot, Slot]]:
    """The loop on vectors, if all that it computes is one, with the new slots."""
    steps = (*loop.delays, *loop.body)
    vectors = {x: _cut(x, 1) for step in steps for x in step.outputs if _least_rank(x) == 1}
    for step in loop.body:
        if step.op == "Reshape" and step.output in vectors and step.inputs[0] in vectors:
            vectors[step.output] = vectors[step.inputs[0]]
    known, rewritten = {**short, **vectors}, []
    for step in steps:
        found = _shortened(step, known)
        if not found or found[1] != 1 or step.output not in vectors:
            return loop, {}
        if step.op != "Reshape" or found[0][0] is not vectors[step.output]:
            rewritten.append(dataclasses.replace(step, inputs=found[0], outputs=(vectors[step.output],)))
    count, outputs = len(loop.delays), {x: vectors[x] for x in loop.outputs}
    return Loop(
        loop.layout, loop.backwards, (*rewritten[:count],), (*rewritten[count:],), (*dict.fromkeys(outputs.values()),)
    ), outputs


def plain(program: Program) -> Program:
    """The program as the rules take it. Each slot that is shortened also stays, as a Reshape, for ops that need it."""
    makers: dict[Slot, Instruction] = {}
    short = {x: _cut(x, _least_rank(x)) for x in program.stored.values() if _least_rank(x) < x.rank}
    steps: list[Step] = [Instruction("Reshape", (whole,), (x,)) for whole, x in short.items()]
    for step in [_sliced(step, makers) for step in simplified(program).steps]:
        made: dict[Slot, Slot] = {}
        if isinstance(step, Loop):
            step, made = _short_loop(step, short)
        elif found := _shortened(step, short):
            (inputs, rank), output = found, step.output
            if step.op == "Reshape" and inputs[0].shape == _cut(output, rank).shape:
                short[output] = inputs[0]
            elif rank < output.rank:
                made = {output: _cut(output, rank)}
            step = dataclasses.replace(step, inputs=inputs, outputs=(made.get(output, output),))
        short |= made
        steps += [step, *(Instruction("Reshape", (x,), (whole,)) for whole, x in made.items())]
    return dataclasses.replace(program, steps=needed(steps, program.results))

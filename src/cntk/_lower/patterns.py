"""Recognizing standard cells in loops by their structure, for the runtime and the exporter alike."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cntk._graph.primitives.shaping import slice_ranges
from cntk._lower.program import Instruction, Loop, Slot

Pattern = str | tuple[Any, ...]
"""A name, which stands for any one slot, or an op followed by a pattern for each of its operands."""

_COMMUTATIVE = ("Plus", "ElementTimes")
_SAME_AS = {"StableSigmoid": "Sigmoid"}


def matches(loop: Loop, goals: list[tuple[Pattern, Slot]]) -> Iterator[dict[str, Slot]]:
    """Each way to give the names slots so that the loop's body computes every goal's slot by its pattern."""
    return matches_among({instruction.output: instruction for instruction in loop.body}, goals)


def matches_among(makers: Mapping[Slot, Instruction], goals: list[tuple[Pattern, Slot]]) -> Iterator[dict[str, Slot]]:
    """Like `matches`, for any instructions, given by their outputs."""

    def solve(open_goals: list[tuple[Pattern, Slot]], bound: dict[str, Slot]) -> Iterator[dict[str, Slot]]:
        if not open_goals:
            yield bound
            return
        (pattern, slot), *rest = open_goals
        if isinstance(pattern, str):
            if bound.get(pattern, slot) is slot:
                yield from solve(rest, {**bound, pattern: slot})
        elif (maker := makers.get(slot)) and _SAME_AS.get(maker.op, maker.op) == pattern[0]:
            for operands in itertools.permutations(maker.inputs) if maker.op in _COMMUTATIVE else [maker.inputs]:
                yield from solve([*zip(pattern[1:], operands, strict=True), *rest], bound)

    return solve(goals, {})


def slice_start(loop: Loop, part: Slot, whole: Slot) -> int | None:
    """Where a vector begins in another, if the loop's body cuts it out of that one with a stride of 1."""
    for instruction in loop.body:
        if instruction.output is part and instruction.op == "Slice" and instruction.inputs[0] is whole:
            cuts = slice_ranges(instruction.attrs, whole.rank)
            if whole.rank == len(cuts) == cuts[0][3] == 1:
                return cuts[0][1] % whole.shape[0]
    return None


@dataclass(frozen=True)
class LSTMCell:
    """A loop that adds `hidden @ recurrent_weight` to `projection`, and has its four gates begin at these columns."""

    hidden: Instruction
    memory: Instruction
    projection: Slot
    recurrent_weight: Slot
    input_gate: int
    candidate: int
    forget_gate: int
    output_gate: int


def match_lstm(loop: Loop) -> LSTMCell | None:
    """The loop as an LSTM with no peepholes, projection or stabilizer, if that is what it is."""
    if len(loop.delays) != 2 or any(delay.attrs["offset"] != 1 or delay.output.rank != 1 for delay in loop.delays):
        return None
    kept, added = ("ElementTimes", ("Sigmoid", "f"), "c before"), ("ElementTimes", ("Sigmoid", "i"), ("Tanh", "g"))
    for hidden, memory in itertools.permutations(loop.delays):
        h, c, size = hidden.inputs[0], memory.inputs[0], hidden.output.shape[0]
        goals: list[tuple[Pattern, Slot]] = [("c", c), ("c before", memory.output), (("Plus", kept, added), c)]
        goals += [(("ElementTimes", ("Sigmoid", "o"), ("Tanh", "c")), h)]
        for gates in matches(loop, goals):
            whole = next((step.inputs[0] for step in loop.body if step.output is gates["i"]), h)
            sums: list[tuple[Pattern, Slot]] = [("h", hidden.output), (("Plus", "x", ("Times", "weight", "h")), whole)]
            starts = [start for name in "igfo" if (start := slice_start(loop, gates[name], whole)) is not None]
            for found in matches(loop, sums):
                x, weight = found["x"], found["weight"]
                sized = all(slot.shape == (size,) for slot in (memory.output, h, c, *(gates[name] for name in "igfo")))
                outside = x in loop.captured and x.shape == (4 * size,) and not weight.is_dynamic
                if sized and outside and weight.shape == (size, 4 * size) and len(starts) == 4:
                    return LSTMCell(hidden, memory, x, weight, *starts)
    return None

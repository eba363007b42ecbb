"""Matching instructions against patterns of ops, for the runtime and the exporter alike."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from cntk._graph.primitives.shaping import slice_ranges
from cntk._lower.program import Instruction, Slot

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

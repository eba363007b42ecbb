"""Finding the ops on whole sequences that CNTK spells with indices or with padding."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from cntk._graph.primitives.reductions import reduced_positions
from cntk._graph.primitives.sequences import PADDING
from cntk._graph.variables import Constant
from cntk._lower.program import Instruction, Program, Slot, Step, needed

Makers = Mapping[Slot, Instruction]
_NEUTRAL = {"Sum": 0, "Max": -np.inf, "Min": np.inf}
"""The padding that leaves a reduction as it is."""


def _maker(makers: Makers, slot: Slot, *ops: str) -> Instruction | None:
    found = makers.get(slot)
    return found if found is not None and found.op in ops else None


def _is_number(slot: Slot, makers: Makers, number: float) -> bool:
    """Whether the slot is an unnamed constant with this value. A constant that users look up to change has a name."""
    cast = _maker(makers, slot, "Cast")
    origin = (cast.inputs[0] if cast else slot).origin
    return isinstance(origin, Constant) and not origin.name and not origin.shape and origin.value == number


def end_frame(gather: Instruction, makers: Makers) -> Instruction | None:
    """The "FirstFrame" or "LastFrame" that a GatherPacked is. A sequence that goes on has no first frame."""
    x = gather.inputs[0]
    index = _maker(makers, gather.inputs[1], "PackedIndex")
    where = index and _maker(makers, index.inputs[1], "Where")
    flags = where and _maker(makers, where.inputs[0], "FutureValue", "PastValue")
    zeros = flags and _maker(makers, flags.inputs[0], "ReconcileDynamicAxis")
    if not (index and flags and zeros) or gather.output.spec.is_sequence or flags.attrs["offset"] != 1:
        return None
    same_rows = x.layout is index.inputs[0].layout is flags.output.layout
    if same_rows and _is_number(zeros.inputs[0], makers, 0) and _is_number(flags.inputs[1], makers, 1):
        return Instruction("LastFrame" if flags.op == "FutureValue" else "FirstFrame", (x,), gather.outputs)
    return None


def whole_sequence(reduce: Instruction, makers: Makers) -> Instruction | None:
    """The "ReduceSequences" that a ReduceElements is."""
    (padded,), attrs = reduce.inputs, reduce.attrs
    unpack = _maker(makers, padded, "UnpackSequenceOp")
    if unpack is None or padded is not unpack.output or unpack.attrs[PADDING] != _NEUTRAL.get(attrs["reductionOpName"]):
        return None
    over_time = reduced_positions(attrs, padded.rank) == [0] and reduce.output.spec.axes == padded.spec.axes
    return Instruction("ReduceSequences", unpack.inputs, reduce.outputs, attrs) if over_time else None


def simplified(program: Program) -> Program:
    """The program with these ops in the place of their spellings."""
    makers = {step.output: step for step in program.steps if isinstance(step, Instruction)}
    rules, steps = {"GatherPacked": end_frame, "ReduceElements": whole_sequence}, list[Step]()
    for step in program.steps:
        steps.append((isinstance(step, Instruction) and step.op in rules and rules[step.op](step, makers)) or step)
    return dataclasses.replace(program, steps=needed(steps, program.results))

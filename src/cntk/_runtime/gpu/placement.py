"""Computing on the host what the host has to read, such as the frames that a condition selects.

Such operands mostly follow from the minibatch and from constants by a few cheap ops. Read back from a GPU, each would
make the host wait. One that depends on a parameter stays on the GPU, and is waited for.
"""

from __future__ import annotations

import dataclasses
import functools

from cntk._graph.blocks import PREFIX
from cntk._graph.user import USER
from cntk._graph.variables import Stored
from cntk._lower.program import Instruction, Program, Slot, Step, needed
from cntk._runtime.kernel import Context, Run, kernel
from cntk._runtime.kernels.elementwise import FUNCTIONS
from cntk._values.sparse import Sparse

_READ = {
    **dict.fromkeys(("Where", "Gather", "RandomSample", "RandomSampleInclusionFrequency", "ForwardBackward"), (0,)),
    **dict.fromkeys(("PackedIndex", "GatherPacked", "ScatterPacked", "ToSequenceOp", "SplitSequences"), (1,)),
    "ROIPooling": (1,),
    "EditDistanceError": (0, 1),
    "LambdaRank": (1, 2),
    "NDCG": (1, 2),
    "CosDistanceWithNegativeSamples": (2, 3),
}
"""The operands that kernels read on the host, and take from either side."""
_SIZES_ONLY = {
    "ConstantOp": (0,),
    "ConvolutionSequenceShape": (0, 1),
    "PackedIndex": (0,),
    "ReconcileDynamicAxis": (1,),
    "ScatterPacked": (2,),
}
"""The operands whose values do not matter."""
_CHEAP = {
    *FUNCTIONS,
    *_SIZES_ONLY,
    *("Cast", "Reshape", "Squeeze", "TransposeAxes", "Slice", "Splice", "ReduceElements", "OneHotOp", "LabelsToGraph"),
    *("PastValue", "FutureValue", "Where", "GatherPacked", "LastFrame", "ReduceSequences"),
    *("SelectIfLess", "SelectIfLessEqual", "SelectIfGreater", "SelectIfGreaterEqual"),
    *(PREFIX + name for name in ("Index", "Integer", "Quotient", "Round")),
}


def read_on_host(step: Instruction) -> tuple[int, ...]:
    """The places of the operands that the instruction's kernel reads there."""
    if step.op == USER.name:
        return tuple(range(len(step.inputs)))
    return (0,) if step.op == "OneHotOp" and step.attrs["oneHotOutputSparse"] else _READ.get(step.op, ())


def _computed_from(step: Instruction) -> list[int]:
    return [at for at in range(len(step.inputs)) if at not in _SIZES_ONLY.get(step.op, ())]


def _choose(program: Program) -> set[Slot]:
    """The slots that are to be had on the host."""
    leaves = [*program.arguments.values(), *program.stored.values()]
    able = {slot for slot in leaves if not slot.spec.needs_gradient}
    steps = [step for step in program.steps if isinstance(step, Instruction)]
    for step in steps:
        if step.op in _CHEAP and all(step.inputs[at] in able for at in _computed_from(step)):
            able.add(step.output)
    chosen: set[Slot] = set()
    for step in reversed(steps):
        places = _computed_from(step) if step.output in chosen else read_on_host(step)
        chosen |= able.intersection(slot for at, slot in enumerate(step.inputs) if at in places)
    return chosen


def split(program: Program) -> tuple[Program, set[Instruction]]:
    """The program with the copies between the two sides, and those of its instructions that run on the host."""
    twins = {slot: dataclasses.replace(slot) for slot in _choose(program)}
    steps: list[Step] = [
        Instruction("OnHost", (slot,), (twins[slot],))
        for slot in (*program.arguments.values(), *program.stored.values())
        if slot in twins
    ]
    on_host = {step for step in steps if isinstance(step, Instruction)}
    for step in program.steps:
        if not isinstance(step, Instruction):
            steps.append(step)
            continue
        twin = twins.get(step.output)
        places = range(len(step.inputs)) if twin else read_on_host(step)
        inputs = tuple(twins.get(slot, slot) if at in places else slot for at, slot in enumerate(step.inputs))
        steps.append(new := dataclasses.replace(step, inputs=inputs, outputs=(twin,) if twin else step.outputs))
        if twin:
            on_host.add(new)
            steps.append(Instruction("OnDevice", (twin,), step.outputs))
    return dataclasses.replace(program, steps=needed(steps, program.results)), on_host


@kernel("OnHost", sparse=True, any_size=True)
def _on_host(instruction: Instruction, context: Context) -> Run:
    variable = instruction.output.origin
    if isinstance(variable, Stored):
        copy = functools.lru_cache(1)(lambda version: context.tensor(variable.value))
        return lambda x: copy(variable.get_value().version)
    return lambda x: getattr(x, "from_host", x)


@kernel("OnDevice", sparse=True, any_size=True)
def _on_device(instruction: Instruction, context: Context) -> Run:
    return lambda x: x if isinstance(x, Sparse) else context.moved(x)

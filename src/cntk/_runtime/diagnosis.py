"""Finding the op at which a NaN began, by going through a training pass again on the interpreter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk._graph.blocks import Block
from cntk._graph.nodes import Node
from cntk._graph.variables import Parameter, Stored
from cntk._graph.walk import nodes_of
from cntk._lower.program import Instruction, Loop, Program, Slot
from cntk._runtime.executable import Executable
from cntk._runtime.kernel import Context, Run
from cntk._values.batches import Batch
from cntk._values.devices import DeviceDescriptor
from cntk._values.sparse import Sparse

_DIVERGED = ". An earlier step may have had too high a learning rate, or a gradient that was not finite"


def explain_nan(
    root: Node, program: Program, batches: Sequence[Batch], device: DeviceDescriptor, carried: Mapping[Any, Any]
) -> str:
    """A sentence on the NaN in the first result of the pass that has just run, which began with `carried`.

    Random streams and running statistics stay as that pass left them.
    """
    trace = _Trace()

    def run(watch: _Trace | None) -> None:
        context = Context(device, True, False, dict(carried), watch=watch)
        Executable(program, context, (), [isinstance(data, Sparse) for data, _ in batches], False)(batches)

    streams = [(step.attrs, step.attrs["rngOffset"]) for step in program.instructions() if "rngOffset" in step.attrs]
    slots = [slot for step in program.instructions() if step.op == "BatchNormalization" for slot in step.inputs[3:]]
    statistics = {slot.origin: slot.origin.value for slot in slots if isinstance(slot.origin, Stored)}
    try:
        if streams:
            # How far a pass moves each stream tells where the last one began.
            run(None)
            for attrs, offset in streams:
                attrs["rngOffset"] = type(offset)((2 * offset - attrs["rngOffset"]) % 2**64)
        run(trace)
    finally:
        for attrs, offset in streams:
            attrs["rngOffset"] = offset
        for statistic, value in statistics.items():
            statistic.value = value
    step = trace.first_behind(program)
    if step is None:
        return "No single op gives it: the loss adds up infinities of both signs, or is at the edge of its range."
    return f"The first op that gave it is {_title(step, root)}{trace.causes[step]}."


def _numbers(data: Any) -> np.ndarray:
    return data.values if isinstance(data, Sparse) else data.numpy(force=True)


class _Trace:
    """Watches kernels. `causes` has those that gave NaN, the earliest first, each with a remark on its operands."""

    def __init__(self) -> None:
        self.causes: dict[Instruction, str] = {}

    def __call__(self, run: Run, step: Instruction) -> Run:
        def watched(*operands: Any) -> Any:
            returned = run(*operands)
            outputs = returned[: len(step.outputs)] if isinstance(returned, tuple | list) else [returned]
            if step not in self.causes and any(np.isnan(_numbers(output)).any() for output in outputs):
                self.causes[step] = _remark(step.inputs, operands)
            return returned

        return watched

    def first_behind(self, program: Program) -> Instruction | None:
        """The earliest op whose NaN reached the first result. Others may be harmless, as in a branch not selected."""
        delays = [delay for step in program.steps if isinstance(step, Loop) for delay in step.delays]
        makers = {slot: step for step in (*self.causes, *delays) for slot in step.outputs}
        reached, waiting = set(), [program.results[0]]
        while waiting:
            step = makers.get(waiting.pop())
            if step is not None and step not in reached:
                reached.add(step)
                waiting += step.inputs
        return next((step for step in self.causes if step in reached and step.node), None)


def _remark(slots: Sequence[Slot], operands: Sequence[Any]) -> str:
    for what, test in ("NaN", np.isnan), ("infinity", np.isinf):
        for slot, data in zip(slots, operands, strict=False):
            if test(_numbers(data)).any():
                hint = _DIVERGED if isinstance(slot.origin, Parameter) else ""
                return f", whose operand {slot.origin or 'constant'} holds {what}{hint}"
    return ""


def _title(step: Instruction, root: Node) -> str:
    """The op, and the blocks around it from the inside out."""
    waiting: list[tuple[Node, tuple[Node, ...]]] = [(root, ())]
    while waiting:
        graph, around = waiting.pop()
        for node in nodes_of(graph):
            if node is step.node:
                return " in ".join(f"{each.op_name} {each.name or each.uid!r}" for each in (node, *around))
            if isinstance(node, Block):
                waiting.append((node.body, (node, *around)))
    return step.op

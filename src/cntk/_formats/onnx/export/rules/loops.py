"""Any recurrence as a Scan."""

from __future__ import annotations

import dataclasses

import numpy as np

from cntk._formats.onnx.export.rules.sequences import history, joint_sizes
from cntk._formats.onnx.export.rules.table import translate
from cntk._formats.onnx.export.scope import Scope, Steps
from cntk._formats.onnx.export.tensors import (
    Body,
    Tensor,
    call,
    constant,
    expand,
    op,
    ordered_calls,
    size,
    unsqueeze,
)
from cntk._lower.program import Instruction, Loop, Slot


def _frames(scope: Scope, slot: Slot, steps: Steps) -> Tensor:
    """A captured sequence over the loop's steps. One of another axis is as long, or has a single frame."""
    x = scope.over_time(slot)
    return x if scope.steps(slot) is steps else expand(x, [steps.time, steps.batch, *scope.sizes(slot)])


def _step_of(frames: Tensor, label: str) -> Tensor:
    return Tensor(frames.dtype, dims=frames.dims and frames.dims[1:], label=label)


def _initial_states(scope: Scope, loop: Loop, delay: Instruction) -> list[Tensor]:
    """A state for each step of the offset. The delay gives the first."""
    batch = scope.layouts[loop.layout].batch
    sample = joint_sizes(scope, delay.output, [delay.inputs[1], *loop.captured])
    offset, initial = int(delay.attrs["offset"]), delay.inputs[1]
    if initial.layout is None:
        return [expand(scope.aligned(initial, len(sample)), [batch, *sample])] * offset
    beyond = history(scope, delay, batch, sample)
    states = [op("Gather", beyond, constant(index)) for index in range(offset)]
    for state in states:
        state.dims = [batch, *sample]
    return states[::-1] if loop.backwards else states


def _passed_on(x: Tensor, label: str) -> Tensor:
    """A body's outputs must be its own and differ from each other."""
    result = op("Identity", x)
    result.dims, result.label = x.dims, label
    return result


def scan(scope: Scope, loop: Loop) -> None:
    """Give the outputs of a loop their tensors."""
    steps = scope.layouts[loop.layout]
    step = Steps(1, steps.batch)
    inner = dataclasses.replace(scope, values={}, makers={}, indices={}, hot={}, step=step)
    scanned: dict[Tensor, Tensor] = {}
    for slot in loop.captured:
        if slot.layout is None:
            inner.values[slot] = scope[slot]
        else:
            frames = _frames(scope, slot, steps)
            inner.values[slot] = _step_of(frames, "frame")
            scanned[inner[slot]] = frames
    is_real = Tensor(np.bool_, dims=[steps.batch], label="is_real")
    if steps.mask is not None:
        scanned[is_real], step.mask = steps.mask, unsqueeze(is_real, 0)

    initial = [_initial_states(scope, loop, delay) for delay in loop.delays]
    states = [[Tensor(x.dtype, dims=x.dims, label="state") for x in group] for group in initial]
    for delay, group in zip(loop.delays, states, strict=True):
        inner.define(delay.output, group[0])
    for instruction in loop.body:
        translate(inner, instruction)

    updates = []
    for delay, group in zip(loop.delays, states, strict=True):
        source, rank = delay.inputs[0], delay.output.rank
        fresh = inner.aligned(source, rank)
        fresh = fresh if source.shape == delay.output.shape else expand(fresh, group[0].dims or ())
        for old, new in zip(group, [*group[1:], fresh], strict=True):
            if loop.backwards and steps.mask is not None:
                # Going backwards the padding comes first, and must leave the initial state as it is.
                new = op("Where", unsqueeze(is_real, 1, rank), new, old)
                new.dims = old.dims
            updates.append(_passed_on(new, "next_state"))
    results = [*updates, *(_passed_on(inner[slot], "result") for slot in loop.outputs)]

    read = {x for node in ordered_calls(results) for x in node.inputs}
    # The number of steps comes from what is scanned, so there must be something.
    scanned = {x: frames for x, frames in scanned.items() if x in read} or {_step_of(steps.clock, "time"): steps.clock}
    body = Body([*(state for group in states for state in group), *scanned], results)
    directions = {"scan_input_directions": [1] * len(scanned), "scan_output_directions": [1] * len(loop.outputs)}
    outputs = call(
        "Scan",
        [*(x for group in initial for x in group), *scanned.values()],
        [x.dtype for x in results],
        body=body,
        num_scan_inputs=len(scanned),
        **(directions if loop.backwards else {}),
    )
    for slot, frames in zip(loop.outputs, outputs[len(updates) :], strict=True):
        sample = [n if n >= 0 else size(frames, axis + 2) for axis, n in enumerate(slot.shape)]
        scope.define(slot, scope.as_rows(frames, steps, sample))

"""Loops: standard ones as LSTM, GRU and RNN nodes, and any other as a Scan."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk._lower.cells import Cell, Gate, Term, match_cell
from cntk._lower.program import Instruction, Loop, Slot
from cntk._onnx.arrays import (
    assume,
    concat,
    cut,
    dims_of,
    expand,
    insert_axes,
    reshape,
    transpose,
    unsqueeze,
)
from cntk._onnx.builder import Value, ancestors, apply, fold_weights
from cntk._onnx_export.rules.recurrence import history, int32_lengths, joint_sizes
from cntk._onnx_export.rules.table import translate
from cntk._onnx_export.scope import Extent, Scope, dtype_of


def _frames(scope: Scope, slot: Slot, steps: Extent) -> Value:
    """A captured sequence over the loop's steps. One of another axis is as long, or has a single frame."""
    x = scope.over_time(slot)
    return x if scope.steps(slot) is steps else expand(x, [steps.time, steps.batch, *scope.sizes(slot)])


def _step_of(frames: Value, label: str) -> Value:
    return frames.graph.value(label, frames.dtype, frames.shape[1:])


def _initial_states(scope: Scope, loop: Loop, delay: Instruction) -> list[Value]:
    """A state for each step of the offset. The delay gives the first."""
    batch = scope.layouts[loop.layout].batch
    sample = joint_sizes(scope, delay.output, [delay.inputs[1], *loop.captured])
    offset, initial = int(delay.attrs["offset"]), delay.inputs[1]
    if initial.layout is None:
        return [expand(scope.aligned(initial, len(sample)), [batch, *sample])] * offset
    beyond = history(scope, delay, batch, sample)
    states = [apply("Gather", beyond, np.int64(index)) for index in range(offset)]
    return states[::-1] if loop.backwards else states


def scan(scope: Scope, loop: Loop) -> None:
    """Give the outputs of a loop their tensors."""
    graph, steps = scope.graph, scope.layouts[loop.layout]
    start, step = len(graph.nodes), Extent(graph, 1, steps.batch)
    inner = dataclasses.replace(scope, values={}, makers={}, indices={}, hot={}, step=step)
    scanned: dict[Value, Value] = {}
    for slot in loop.captured:
        if slot.layout is None:
            inner.values[slot] = scope[slot]
        else:
            frames = _frames(scope, slot, steps)
            inner.values[slot] = _step_of(frames, "frame")
            scanned[inner[slot]] = frames
    is_real = steps.mask and _step_of(steps.mask, "is_real")
    if is_real and steps.mask:
        scanned[is_real], step.mask = steps.mask, unsqueeze(is_real, [0])

    initial = [_initial_states(scope, loop, delay) for delay in loop.delays]
    states = [[graph.value("state", x.dtype, x.shape) for x in group] for group in initial]
    for delay, group in zip(loop.delays, states, strict=True):
        inner.define(delay.output, group[0])
    for instruction in loop.body:
        translate(inner, instruction)

    updates = []
    for delay, group in zip(loop.delays, states, strict=True):
        source, rank = delay.inputs[0], delay.output.rank
        fresh = inner.aligned(source, rank)
        fresh = fresh if source.shape == delay.output.shape else expand(fresh, dims_of(group[0]))
        for old, new in zip(group, [*group[1:], fresh], strict=True):
            if loop.backwards and is_real:
                # Going backwards the padding comes first, and must leave the initial state as it is.
                new = apply("Where", insert_axes(is_real, 1, rank), new, old)
            updates.append(new)
    results = [*updates, *(inner[slot] for slot in loop.outputs)]

    read = set(ancestors(results))
    # The number of steps comes from what is scanned, so there must be something.
    scanned = {x: frames for x, frames in scanned.items() if x in read} or {_step_of(steps.clock, "time"): steps.clock}
    body = graph.body(start, [*(state for group in states for state in group), *scanned], results, hoist=True)
    directions = {"scan_input_directions": [1] * len(scanned), "scan_output_directions": [1] * len(loop.outputs)}
    operands = [*(x for group in initial for x in group), *scanned.values()]
    finals = [graph.value("final_state", x.dtype, [None] * x.rank) for x in updates]
    stacks = [graph.value("scan", x.dtype, [None] * (x.rank + 1)) for x in results[len(updates) :]]
    attrs = {"body": body, "num_scan_inputs": len(scanned), **(directions if loop.backwards else {})}
    graph.add_control("Scan", operands, [*finals, *stacks], **attrs)
    for slot, frames in zip(loop.outputs, stacks, strict=True):
        assume(frames, [steps.time, steps.batch, *(n if n >= 0 else None for n in slot.shape)])
        scope.define(slot, scope.as_rows(frames, steps, dims_of(frames)[2:]))


_ACTIVATIONS = {"Tanh": "Tanh", "ReLU": "Relu", "Sigmoid": "Sigmoid"}
_READS_OF_AN_END = {
    ("ReconcileDynamicAxis", 1), ("PackedIndex", 0), ("GatherPacked", 0), ("PastValue", 1), ("FutureValue", 1)
}  # fmt: skip
"""How `sequence.first`, `sequence.last` and an initial state read a sequence."""


def _coefficients(scope: Scope, cell: Cell, term: Term, dtype: Any) -> Value:
    """A term's part in one gate: a matrix with a column for each unit if it is a product, and else a vector."""
    if term.weight is None:
        x = scope.graph.constant(np.eye(term.width, cell.size, -term.start), dtype)
    else:
        x = fold_weights(cut(scope[term.weight], -1, term.start, term.start + cell.size))
    for factor in term.factors:
        x = x * reshape(scope[factor], [])
    return x


def _stacked(blocks: list[Value], label: str) -> Value:
    """The gates' matrices or vectors as ONNX has them: one after another by units, for one direction."""
    x = concat(blocks, -1)
    x = unsqueeze(transpose(x, [1, 0]) if label in ("W", "R") else x, [0])
    return x if x.array is None else x.graph.weight(x.array, label, x.learnable)


def _cell_node(scope: Scope, cell: Cell, steps: Extent, backwards: bool) -> list[Value]:
    """The hidden state at every step, and the last value of each state."""
    gates, size, sources, dtype = cell.gates, cell.size, cell.sources, dtype_of(cell.states[0].output)

    def total(terms: Sequence[Term], *rows: int) -> Value:
        parts = [_coefficients(scope, cell, term, dtype) for term in terms]
        return fold_weights(sum(parts[1:], parts[0])) if parts else scope.graph.constant(np.zeros([*rows, size]), dtype)

    def from_inputs(gate: Gate) -> Value:
        return concat([total([term for term in gate.inputs if term.source is x], x.shape[0]) for x in sources], 0)

    inputs = [
        concat([scope.over_time(source) for source in sources], 2),
        _stacked([from_inputs(gate) for gate in gates], "W"),
        _stacked([total(gate.state, size) for gate in gates], "R"),
        _stacked([*(total(gate.biases) for gate in gates), *(total(gate.state_biases) for gate in gates)], "B"),
        int32_lengths(steps),
        *(None if scope[s.inputs[1]].number() == 0 else history(scope, s, steps.batch, [size]) for s in cell.states),
    ]
    if any(gate.peepholes for gate in gates):
        inputs.append(_stacked([total(gate.peepholes) for gate in gates[:3]], "P"))
    attrs: dict[str, Any] = {"hidden_size": size, "direction": "reverse" if backwards else "forward"}
    attrs["activations"] = [_ACTIVATIONS[name] for name in cell.activations]
    attrs |= {"linear_before_reset": 1} if cell.resets_product else {}
    states, *last = scope.graph.add(cell.kind, *inputs, count=1 + len(cell.states), **attrs)
    return [scope.as_rows(states, steps, [size]), *(reshape(x, [steps.batch, size]) for x in last)]


def _reads_only_an_end(scope: Scope, loop: Loop, memory: Slot) -> bool:
    inside = Counter(
        (step.op, at) for step in (*loop.delays, *loop.body) for at, x in enumerate(step.inputs) if x is memory
    )
    return (Counter(scope.readers[memory]) - inside).keys() <= _READS_OF_AN_END


def standard_cell(scope: Scope, loop: Loop) -> bool:
    """Write a loop as one node, if it is a standard cell and that node gives all that is read of it."""
    cell = match_cell(loop, scope.makers, lambda slot: scope[slot].number() if slot in scope.values else None)
    if cell is None or dtype_of(cell.states[0].output) is np.float64:
        return False
    hidden, memory = cell.states[0], cell.states[-1].inputs[0]
    others = set(loop.outputs) - {hidden.inputs[0], hidden.output}
    if not cell.sources or others - {memory} or (others and not _reads_only_an_end(scope, loop, memory)):
        return False
    if others:
        # The node gives an LSTM's memory only at the end. The Scan is written if it turns out that more is read.
        scan(scope, loop)
    states, *last = _cell_node(scope, cell, scope.layouts[loop.layout], loop.backwards)
    scope.define(hidden.inputs[0], states)
    for state, x in zip(cell.states, last, strict=True):
        scope.ends[state.inputs[0], 0 if loop.backwards else -1] = x
    translate(scope, hidden)
    return True

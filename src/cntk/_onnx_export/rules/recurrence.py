"""Recurrences: standard ones as LSTM, GRU and RNN nodes, and any other as a Scan."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk._graph.primitives.recurrence import directions, unpack_weights
from cntk._lower.cells import Cell, Gate, Term, match_cell
from cntk._lower.program import Instruction, Loop, Slot
from cntk._onnx_export.rules.sequences import history, joint_sizes
from cntk._onnx_export.rules.table import rule, translate
from cntk._onnx_export.scope import Scope, Steps, dtype_of
from cntk._onnx_export.tensors import (
    Body,
    Tensor,
    call,
    cast,
    concat,
    constant,
    cut,
    derived,
    expand,
    fold_constants,
    op,
    ordered_calls,
    reshape,
    size,
    transpose,
    unsqueeze,
)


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


_ACTIVATIONS = {"Tanh": "Tanh", "ReLU": "Relu", "Sigmoid": "Sigmoid"}
_STACKS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnnTanh": ("RNN", [0], {}),
    "rnnReLU": ("RNN", [0], {}),
}
"""For each kind of stack its op, the order in which that takes cuDNN's gates, and its attributes."""

_READS_OF_AN_END = {
    ("ReconcileDynamicAxis", 1), ("PackedIndex", 0), ("GatherPacked", 0), ("PastValue", 1), ("FutureValue", 1)
}  # fmt: skip
"""How `sequence.first`, `sequence.last` and an initial state read a sequence."""


def _lengths(steps: Steps) -> Tensor | None:
    return steps.lengths and cast(steps.lengths, np.int32)


def _coefficients(scope: Scope, cell: Cell, term: Term, dtype: Any) -> Tensor:
    """A term's part in one gate: a matrix with a column for each unit if it is a product, and else a vector."""
    if term.weight is None:
        x = constant(np.eye(term.width, cell.size, -term.start), dtype)
    else:
        x = cut(fold_constants(scope[term.weight]), term.weight.rank - 1, term.start, term.start + cell.size)
    for factor in term.factors:
        x = x * reshape(scope[factor], [])
    return x


def _stacked(blocks: list[Tensor], label: str) -> Tensor:
    """The gates' matrices or vectors as ONNX has them: one after another by units, for one direction."""
    x = concat(blocks, -1)
    x = unsqueeze(transpose(x, [1, 0]) if label in ("W", "R") else x, 0)
    x.label, x.stored = label, x.value is not None
    return x


def _cell_node(scope: Scope, cell: Cell, steps: Steps, backwards: bool) -> list[Tensor]:
    """The hidden state at every step, and the last value of each state."""
    gates, size, sources, dtype = cell.gates, cell.size, cell.sources, dtype_of(cell.states[0].output)

    def total(terms: Sequence[Term], *rows: int) -> Tensor:
        parts = [_coefficients(scope, cell, term, dtype) for term in terms]
        return fold_constants(sum(parts[1:], parts[0])) if parts else constant(np.zeros([*rows, size]), dtype)

    def from_inputs(gate: Gate) -> Tensor:
        return concat([total([term for term in gate.inputs if term.source is x], x.shape[0]) for x in sources], 0)

    inputs = [
        concat([scope.over_time(source) for source in sources], 2),
        _stacked([from_inputs(gate) for gate in gates], "W"),
        _stacked([total(gate.state, size) for gate in gates], "R"),
        _stacked([*(total(gate.biases) for gate in gates), *(total(gate.state_biases) for gate in gates)], "B"),
        _lengths(steps),
        *(None if scope[s.inputs[1]].number() == 0 else history(scope, s, steps.batch, [size]) for s in cell.states),
    ]
    if any(gate.peepholes for gate in gates):
        inputs.append(_stacked([total(gate.peepholes) for gate in gates[:3]], "P"))
    attrs: dict[str, Any] = {"hidden_size": size, "direction": "reverse" if backwards else "forward"}
    attrs["activations"] = [_ACTIVATIONS[name] for name in cell.activations]
    attrs |= {"linear_before_reset": 1} if cell.resets_product else {}
    states, *last = call(cell.kind, inputs, [dtype] * (1 + len(cell.states)), **attrs)
    states.dims = [steps.time, 1, steps.batch, size]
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


@rule("OptimizedRNNStack")
def _stack(scope: Scope, instruction: Instruction, x: Slot, weights: Slot) -> Tensor:
    attrs, steps, width = instruction.attrs, scope.steps(x), math.prod(x.shape)
    name, order, given = _STACKS[attrs["recurrentOp"]]
    size, ways, flat = int(attrs["hiddenSize"]), directions(attrs), reshape(scope[weights], [math.prod(weights.shape)])
    given = {**given, "hidden_size": size, "direction": "bidirectional" if ways == 2 else "forward"}
    given |= {"activations": ["Relu"] * ways} if attrs["recurrentOp"] == "rnnReLU" else {}

    def reordered(part: np.ndarray) -> np.ndarray:
        return part.reshape(len(order), size, -1)[order].reshape(part.shape)

    def operand(parts: list[np.ndarray]) -> Tensor:
        if flat.value is None:
            return op("Gather", flat, constant(np.stack(parts)))
        return derived(np.stack(parts), [flat])

    frames = reshape(scope[x], [steps.time, steps.batch, width])
    # Weights that are computed are unpacked by their places.
    for layer in unpack_weights(
        np.arange(math.prod(weights.shape)) if flat.value is None else flat.value, attrs, width
    ):
        from_input, from_state, *biases = ([reordered(cell[at]) for cell in layer] for at in range(4))
        bias = operand([np.concatenate(pair) for pair in zip(*biases, strict=True)])
        states = op(name, frames, operand(from_input), operand(from_state), bias, _lengths(steps), **given)
        states.dims = [steps.time, ways, steps.batch, size]
        frames = reshape(
            transpose(states, [0, 2, 1, 3]) if ways == 2 else states, [steps.time, steps.batch, ways * size]
        )
    return scope.as_rows(frames, steps, [ways * size])

"""Standard recurrences as LSTM, GRU and RNN nodes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk._formats.onnx.export.rules.loops import scan
from cntk._formats.onnx.export.rules.sequences import history
from cntk._formats.onnx.export.rules.table import rule, translate
from cntk._formats.onnx.export.scope import Scope, Steps, dtype_of
from cntk._formats.onnx.export.tensors import (
    Tensor,
    call,
    cast,
    concat,
    constant,
    cut,
    derived,
    op,
    reshape,
    transpose,
    unsqueeze,
    worked_out,
)
from cntk._graph.primitives.rnnstack import directions, unpack_weights
from cntk._lower.cells import Cell, Gate, Term, match_cell
from cntk._lower.program import Instruction, Loop, Slot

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
        x = cut(worked_out(scope[term.weight]), term.weight.rank - 1, term.start, term.start + cell.size)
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
        return worked_out(sum(parts[1:], parts[0])) if parts else constant(np.zeros([*rows, size]), dtype)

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

"""Standard recurrences as LSTM, GRU and RNN nodes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk._formats.onnx.export.rules.sequences import history
from cntk._formats.onnx.export.rules.table import rule, translate
from cntk._formats.onnx.export.scope import Scope, Steps, dtype_of
from cntk._formats.onnx.export.tensors import (
    Tensor,
    cast,
    concat,
    constant,
    cut,
    derived,
    op,
    reshape,
    transpose,
    worked_out,
)
from cntk._graph.primitives.rnnstack import directions, unpack_weights
from cntk._lower.cells import Cell, Term, match_cell
from cntk._lower.program import Instruction, Loop, Slot

_ACTIVATIONS = {"Tanh": "Tanh", "ReLU": "Relu", "Sigmoid": "Sigmoid"}
_STACKS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnnTanh": ("RNN", [0], {}),
    "rnnReLU": ("RNN", [0], {}),
}
"""For each kind of stack its op, the order in which that takes cuDNN's gates, and its attributes."""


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


def _block(scope: Scope, cell: Cell, terms: Sequence[Term], shape: list[int], dtype: Any) -> Tensor:
    parts = [_coefficients(scope, cell, term, dtype) for term in terms]
    return worked_out(sum(parts[1:], parts[0])) if parts else constant(np.zeros(shape), dtype)


def standard_cell(scope: Scope, loop: Loop) -> bool:
    """Write a loop as one node, if it is a standard cell of which no more than the hidden state is read."""
    cell = match_cell(loop, scope.makers, lambda slot: scope[slot].number() if slot in scope.values else None)
    if cell is None or not set(loop.outputs) <= {cell.states[0].inputs[0], cell.states[0].output}:
        return False
    hidden, steps, size = cell.states[0], scope.layouts[loop.layout], cell.size
    dtype = dtype_of(hidden.output)
    sources = list(dict.fromkeys(term.source for gate in cell.gates for term in gate.inputs if term.source))
    if not sources or dtype is np.float64:
        return False

    def stacked(blocks: list[Tensor], label: str, width: int | None = None) -> Tensor:
        x = concat(blocks, -1)
        x = (
            reshape(transpose(x, [1, 0]), [1, len(blocks) * size, width])
            if width
            else reshape(x, [1, len(blocks) * size])
        )
        x.label, x.stored = label, x.value is not None
        return x

    def from_inputs(terms: Sequence[Term]) -> Tensor:
        own = [[term for term in terms if term.source is source] for source in sources]
        return concat([_block(scope, cell, t, [s.shape[0], size], dtype) for t, s in zip(own, sources, strict=True)], 0)

    gates, width = cell.gates, sum(source.shape[0] for source in sources)
    x = concat([scope.over_time(source) for source in sources], 2)
    weights = stacked([from_inputs(gate.inputs) for gate in gates], "W", width)
    recurrent = stacked([_block(scope, cell, gate.state, [size, size], dtype) for gate in gates], "R", size)
    biases = [*(gate.biases for gate in gates), *(gate.state_biases for gate in gates)]
    bias = stacked([_block(scope, cell, terms, [size], dtype) for terms in biases], "B")
    initial = [
        None if scope[state.inputs[1]].number() == 0 else history(scope, state, steps.batch, [size])
        for state in cell.states
    ]
    if any(gate.peepholes for gate in gates):
        initial.append(stacked([_block(scope, cell, gate.peepholes, [size], dtype) for gate in gates[:3]], "P"))
    attrs: dict[str, Any] = {"hidden_size": size, "direction": "reverse" if loop.backwards else "forward"}
    attrs["activations"] = [_ACTIVATIONS[name] for name in cell.activations]
    attrs |= {"linear_before_reset": 1} if cell.resets_product else {}
    states = op(cell.kind, x, weights, recurrent, bias, _lengths(steps), *initial, **attrs)
    states.dims = [steps.time, 1, steps.batch, size]
    scope.define(hidden.inputs[0], scope.as_rows(states, steps, [size]))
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

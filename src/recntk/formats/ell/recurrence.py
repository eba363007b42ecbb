"""Recurrent nodes. Each is a Scan, since ONNX's own layers cannot clear their state within a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from cntk._onnx.arrays import cast, concat, cut
from cntk._onnx.builder import Value, apply
from recntk.formats.ell.archive import Record
from recntk.formats.ell.memory import Memory
from recntk.formats.ell.node import Node, rule
from recntk.formats.ell.operations import activations_in, function
from recntk.formats.signal import scan, times, width_of


def _run(node: Node, x: Value, size: int, step: Callable[..., Sequence[Value]], count: int = 1) -> Value:
    """The first of the `count` states that `step` gives for each frame.

    When the node's trigger falls to 0, the states are cleared after that frame. A constant never falls.
    """
    triggers = [node.vector(port) for port in ("resetTrigger", "reset") if node.has(port)]
    if not triggers or triggers[0].shape[0] == 1:
        return scan(x, [np.zeros(size)] * count, lambda *old: ((new := step(*old))[0], new))
    is_off = cast(apply("Equal", cut(triggers[0], 1, 0, 1), 0.0), np.float32)

    def resetting(frame: Value, was_off: Value, *old: Value) -> tuple[Value, list[Value]]:
        new, off = step(cut(frame, 1, 1), *old), cut(frame, 1, 0, 1)
        return new[0], [off, *(apply("Where", apply("Greater", off, was_off), 0.0, state) for state in new)]

    return scan(concat([is_off, x], 1), [np.ones(1), *[np.zeros(size)] * count], resetting)


def _activation(record: Record, place: int) -> Callable[[Value], Value]:
    """The first or the second. Until August 2018 they were in the name of the type."""
    own = record.get(("activation", "activation 2")[place])
    name = activations_in(own["_type"])[0] if own else activations_in(record["_type"])[place]
    return lambda x: function(name, x, own or record)


def _blocks(x: Value, count: int) -> list[Value]:
    size = width_of(x) // count
    return [cut(x, 1, at * size, (at + 1) * size) for at in range(count)]


def _cell(node: Node, record: Record, x: Value, size: int, recur: Callable[[Value], Value]) -> Value:
    """A plain layer or an LSTM. `x` and what `recur` makes of the last output add up to the blocks of its gates."""
    squash = _activation(record, 0)

    def lstm(frame: Value, output: Value, cell: Value) -> list[Value]:
        gate, (admit, keep, candidate, show) = _activation(record, 1), _blocks(frame + recur(output), 4)
        cell = gate(keep) * cell + gate(admit) * squash(candidate)
        return [gate(show) * squash(cell), cell]

    if record.kind.startswith("LSTM"):
        return _run(node, x, size, lstm, 2)
    return _run(node, x, size, lambda frame, output: [squash(frame + recur(output))])


@rule("RNNNode", "GRUNode", "LSTMNode")
def _recurrent(node: Node) -> Memory:
    record, x, size = node.record, node.vector(), node.record.count("hiddenUnits")
    rows = size * {"RNNNode": 1, "GRUNode": 3, "LSTMNode": 4}[record.kind]
    x = times(x, node.array("inputWeights", rows, width_of(x))) + node.weight(node.array("inputBias", rows), "bias")
    weights, bias = node.array("hiddenWeights", rows, size), node.weight(node.array("hiddenBias", rows), "bias")

    def gru(frame: Value, output: Value) -> list[Value]:
        new, old, gate = _blocks(frame, 3), _blocks(times(output, weights) + bias, 3), _activation(record, 1)
        candidate = _activation(record, 0)(new[2] + gate(new[1] + old[1]) * old[2])
        return [candidate + gate(new[0] + old[0]) * (output - candidate)]

    if record.kind == "GRUNode":
        return Memory.of(_run(node, x, size, gru))
    return Memory.of(_cell(node, record, x, size, lambda output: times(output, weights) + bias))


OLD_LAYERS = {
    "RecurrentLayer": ("hidden",),
    "GRULayer": ("update", "reset", "hidden"),
    "LSTMLayer": ("input", "forgotten", "candidate", "output"),
}
"""The recurrent layers until October 2018, with their blocks. Each has one matrix for the input and the last output."""


def old_layer(node: Node, layer: Record, x: Value, size: int) -> Value:
    """One of `OLD_LAYERS`. Its GRU applies the reset gate before the product."""
    blocks, width = OLD_LAYERS[layer.kind], width_of(x)
    whole = np.concatenate([layer.array(f"{block}Weights_values", size, width + size) for block in blocks])
    bias, weights = np.concatenate([layer.array(f"{block}Bias", size) for block in blocks]), whole[:, width:]
    x = times(x, whole[:, :width]) + node.weight(bias, "bias")

    def gru(frame: Value, output: Value) -> list[Value]:
        gates = _activation(layer, 1)(cut(frame, 1, 0, 2 * size) + times(output, weights[: 2 * size]))
        update, reset = _blocks(gates, 2)
        candidate = _activation(layer, 0)(cut(frame, 1, 2 * size) + times(reset * output, weights[2 * size :]))
        return [candidate + update * (output - candidate)]

    if layer.kind == "GRULayer":
        return _run(node, x, size, gru)
    return _cell(node, layer, x, size, lambda output: times(output, weights))


@rule("FastGRNNNode")
def _fast(node: Node) -> Memory:
    record, size = node.record, node.record.count("hiddenUnits")

    def product(x: Value, port: str, rank: int) -> Value:
        """With a rank above 0, the matrix is stored as two factors."""
        x = times(x, node.array(f"{port}1", rank or size, width_of(x)))
        return times(x, node.array(f"{port}2", size, rank)) if rank else x

    def step(frame: Value, output: Value) -> list[Value]:
        total = frame + product(output, "updateWeights", record.count("uRank", 0))
        gate = _activation(record, 0)(total + node.weight(node.array("biasGate", size), "bias"))
        candidate = _activation(record, 1)(total + node.weight(node.array("biasUpdate", size), "bias"))
        zeta, nu = (node.array(port, 1).item() for port in ("zeta", "nu"))
        return [((1 - gate) * zeta + nu) * candidate + gate * output]

    x = product(node.vector(), "inputWeights", record.count("wRank", 0))
    return Memory.of(_run(node, x, size, step))

"""Recurrent nodes. Each is a Scan, since ONNX's own layers cannot clear their state within a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from cntk._onnx.arrays import cast, cut, squeeze, unsqueeze
from cntk._onnx.builder import Value, apply
from recntk.formats.ell.archive import Record
from recntk.formats.ell.memory import Memory
from recntk.formats.ell.node import Node, rule
from recntk.formats.ell.operations import activations_in, function
from recntk.formats.signal import delayed, times, width_of

Step = Callable[..., Sequence[Value]]
"""From a frame and the states, each of shape [1, n], to the next states."""


def scan(x: Value, initial: Sequence[np.ndarray], step: Step, trigger: Value | None = None) -> Value:
    """The first state after each frame. When `trigger` falls to 0, the states are cleared after that frame."""
    graph, sequences = x.graph, [x]
    if trigger is not None:
        is_off = cast(apply("Equal", cut(trigger, 1, 0, 1), 0.0), np.float32)
        sequences.append(apply("Greater", delayed(1 - is_off, 1) * is_off, 0.0))
    start = len(graph.nodes)
    states = [graph.value(f"{graph.prefix}state", np.float32, (1, values.size)) for values in initial]
    frames = [graph.value(f"{graph.prefix}frame", each.dtype, each.shape[1:]) for each in sequences]
    new = step(unsqueeze(frames[0], [0]), *states)
    kept = new if trigger is None else [apply("Where", frames[1], 0.0, state) for state in new]
    body = graph.body(start, [*states, *frames], [*kept, squeeze(new[0], [0])])
    results = [graph.value(f"{graph.prefix}last", np.float32, state.shape) for state in states]
    results.append(graph.value(f"{graph.prefix}scan", np.float32, (x.shape[0], initial[0].size)))
    first = [graph.constant(values.reshape(1, -1), np.float32) for values in initial]
    return graph.add_control("Scan", [*first, *sequences], results, body=body, num_scan_inputs=len(sequences))[-1]


def _activation(record: Record, place: int) -> Callable[[Value], Value]:
    """The first or the second. Until August 2018 they were in the name of the type."""
    own = record.get(("activation", "activation 2")[place])
    name = activations_in(own["_type"])[0] if own else activations_in(record["_type"])[place]
    return lambda x: function(name, x, own or record)


def _trigger(node: Node) -> Value | None:
    """A constant never falls."""
    found = [node.vector(port) for port in ("resetTrigger", "reset") if node.has(port)]
    return next((x for x in found if x.shape[0] != 1), None)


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
        return scan(x, [np.zeros(size)] * 2, lstm, _trigger(node))
    return scan(x, [np.zeros(size)], lambda frame, output: [squash(frame + recur(output))], _trigger(node))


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
        return Memory.of(scan(x, [np.zeros(size)], gru, _trigger(node)))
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
        return scan(x, [np.zeros(size)], gru, _trigger(node))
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
    return Memory.of(scan(x, [np.zeros(size)], step, _trigger(node)))

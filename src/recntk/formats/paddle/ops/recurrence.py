"""Recurrent layers, and Fluid's ops on sequences."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import cast, concat, cut, fixed, reduce, reshape, stack, take, transpose, unsqueeze
from cntk._onnx.builder import Value, apply, bounded
from recntk.formats.paddle.ops.spatial import patches
from recntk.formats.paddle.ops.table import Node, rule

# The ONNX op, where each of its gates is among Paddle's, and its activation.
_CELLS = {
    "LSTM": ("LSTM", (0, 3, 1, 2), None),
    "GRU": ("GRU", (1, 0, 2), None),
    "RNN_TANH": ("RNN", (0,), "Tanh"),
    "RNN_RELU": ("RNN", (0,), "Relu"),
}
_ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}


def _reordered(x: Value, gates: Sequence[int], hidden: int, axis: int = 0) -> Value:
    bounded(hidden, "its hidden size")
    return take(x, [gate * hidden + unit for gate in gates for unit in range(hidden)], axis)


@rule("rnn", takes="Input PreState WeightList SequenceLength", gives="Out DropoutState State")
def _rnn(n: Node) -> tuple[Value, Value, list[Value]]:
    op, gates, activation = n.choice("mode", _CELLS)
    x, layers, hidden, ways = n.x, n.get("num_layers", 1), n.get("hidden_size"), 1 + n.get("is_bidirec", False)
    weights = [_reordered(weight, gates, hidden) for weight in n.all("WeightList")]
    if len(weights) != 4 * layers * ways:
        raise ValueError(f"it has {len(weights)} weights, where {4 * layers * ways} are expected")
    lengths = n.optional("SequenceLength")
    attributes = {
        "hidden_size": hidden,
        "direction": "bidirectional" if ways == 2 else "forward",
        "activations": activation and [activation] * ways,
        "linear_before_reset": 1 if op == "GRU" else None,
    }
    finals = []
    for layer in range(layers):
        cells = range(2 * ways * layer, 2 * ways * (layer + 1), 2)
        w, r = (stack([weights[cell + k] for cell in cells], 0) for k in (0, 1))
        bias = stack([concat(weights[2 * layers * ways + cell :][:2], 0) for cell in cells], 0)
        states = [cut(state, 0, layer * ways, (layer + 1) * ways) for state in n.all("PreState")]
        operands = (x, w, r, bias, lengths and cast(lengths, np.int32), *states)
        y, *last = n.graph.add(op, *operands, count=1 + len(states), **attributes)
        x = arrays.squeeze(y, [1]) if ways == 1 else reshape(transpose(y, [0, 2, 1, 3]), [0, 0, 2 * hidden])
        finals.append(last)
    unused_random_state = n.graph.constant([], np.uint8)
    return x, unused_random_state, [concat(states, 0) for states in zip(*finals, strict=True)]


def one_sequence(n: Node, slot: str = "X Input") -> Value:
    """The operand of an op on Fluid's sequences, whose rows are taken as the steps of one sequence."""
    n.graph.notes.append("The model works on Fluid's sequences (LoD). In ONNX it takes one sequence at a time.")
    return n[slot]


def _fluid_cell(n: Node, op: str, gates: Sequence[int], r: Value, *rest: Value | None, **attributes: object) -> Value:
    """Run a cell whose input is already projected. ONNX's input weights then only put the gates in order."""
    x, hidden = one_sequence(n), fixed(r.shape[0], "its hidden size")
    width = len(gates) * hidden
    if r.shape != (hidden, width):
        raise ValueError(f"its weight has shape {list(r.shape)}, where {[hidden, width]} is expected")
    w = _reordered(
        n.graph.constant(np.eye(bounded(width, "the size of its input", 1 << 14), dtype=x.dtype)), gates, hidden
    )
    r = _reordered(transpose(r, [1, 0]), gates, hidden)
    zeros = n.graph.constant(np.zeros((1, width)), x.dtype)
    bias = concat([_reordered(n.optional("Bias") or zeros, gates, hidden, 1), zeros], 1)
    direction = "reverse" if n.get("is_reverse", False) else "forward"
    operands = (unsqueeze(x, [1]), unsqueeze(w, [0]), unsqueeze(r, [0]), bias, None, *rest)
    return arrays.squeeze(apply(op, *operands, hidden_size=hidden, direction=direction, **attributes), [1, 2])


def _initial(n: Node, slot: str) -> Value | None:
    state = n.optional(slot)
    return state and unsqueeze(state, [0])


@rule("lstm", pir="", gives="Hidden")
def _fluid_lstm(n: Node) -> Value:
    hidden = fixed(n["Weight"].shape[0], "its hidden size")
    peepholes = _reordered(n["Bias"], (4, 6, 5), hidden, 1) if n.get("use_peepholes", True) else None
    usual = {"gate": "sigmoid", "candidate": "tanh", "cell": "tanh"}
    activations = [n.choice(f"{part}_activation", _ACTIVATIONS, name) for part, name in usual.items()]
    states = _initial(n, "H0"), _initial(n, "C0")
    return _fluid_cell(n, "LSTM", (1, 3, 2, 0), n["Weight"], *states, peepholes, activations=activations)


def _gru_matrices(weight: Value) -> list[Value]:
    """The weight's memory holds two matrices, one after the other: that of the gates, and that of the candidate."""
    hidden, flat = fixed(weight.shape[0], "its hidden size"), reshape(weight, [-1])
    border = 2 * hidden * hidden
    return [reshape(cut(flat, 0, 0, border), [hidden, -1]), reshape(cut(flat, 0, border), [hidden, -1])]


@rule("gru_unit", takes="Input HiddenPrev Weight Bias", gives="Gate ResetHiddenPrev Hidden")
def _gru_unit(n: Node) -> tuple[Value, Value, Value]:
    x, old, (of_gates, of_candidate) = n.x + (n.optional("Bias") or 0), n["HiddenPrev"], _gru_matrices(n["Weight"])
    hidden, names = arrays.size_of(of_gates, 0), dict(enumerate(["Identity", *_ACTIVATIONS.values()]))
    gates = apply(n.choice("gate_activation", names, 1), cut(x, 1, 0, hidden * 2) + apply("MatMul", old, of_gates))
    update, reset = cut(gates, 1, 0, hidden), cut(gates, 1, hidden) * old
    new = apply(n.choice("activation", names, 2), cut(x, 1, hidden * 2) + apply("MatMul", reset, of_candidate))
    mixed = new + update * (old - new) if n.get("origin_mode", False) else old + update * (new - old)
    return concat([gates, new], 1), reset, mixed


@rule("lstm_unit", pir="", gives="C H")
def _lstm_unit(n: Node) -> tuple[Value, Value]:
    i, f, o, g = (take(reshape(n.x, [0, 4, -1]), gate, 1) for gate in range(4))
    cell = apply("Sigmoid", f + n.get("forget_bias", 0.0)) * n["C_prev"] + apply("Sigmoid", i) * apply("Tanh", g)
    return cell, apply("Sigmoid", o) * apply("Tanh", cell)


@rule("gru", pir="", gives="Hidden")
def _fluid_gru(n: Node) -> Value:
    hidden, r = fixed(n["Weight"].shape[0], "its hidden size"), concat(_gru_matrices(n["Weight"]), 1)
    activations = [n.choice("gate_activation", _ACTIVATIONS, "sigmoid"), n.choice("activation", _ACTIVATIONS, "tanh")]
    if not n.get("origin_mode", False):
        # The update gate weighs the new state and not the old one, which for a sigmoid is a change of sign.
        n.expect("gate_activation", "sigmoid")
        signs = np.repeat([-1, 1, 1], bounded(hidden, "its hidden size")).astype(r.dtype)
        flipped = {slot: n[slot] * signs for slot in ("Input", "Bias") if n.optional(slot)}
        n, r = n.with_operands(flipped), r * signs
    return _fluid_cell(n, "GRU", (0, 1, 2), r, _initial(n, "H0"), activations=activations)


@rule("sequence_pool", pir="")
def _sequence_pool(n: Node) -> Value:
    x = one_sequence(n)
    kind = n.choice("pooltype", {"AVERAGE": "Mean", "SUM": "Sum", "SQRT": "Sum", "MAX": "Max", "FIRST": 0, "LAST": -1})
    if isinstance(kind, int):
        return cut(x, 0, kind, kind + 1 or arrays.END) if n.graph.opset < 11 else take(x, [kind], 0)
    pooled = reduce(kind, x, [0], True)
    return pooled / apply("Sqrt", cast(arrays.size_of(x, 0), x.dtype)) if n.get("pooltype") == "SQRT" else pooled


@rule("sequence_softmax", pir="")
def _sequence_softmax(n: Node) -> Value:
    return arrays.softmax(one_sequence(n), 0)


@rule("sequence_reverse", pir="", gives="Y")
def _sequence_reverse(n: Node) -> Value:
    return arrays.reverse(one_sequence(n), [0])


@rule("sequence_conv", pir="")
def _sequence_conv(n: Node) -> Value:
    n.expect("paddingTrainable", False)
    n.expect("contextStride", 1)
    x, length, start = one_sequence(n), n.get("contextLength"), n.get("contextStart", 0)
    if not -length < start <= 0:
        raise ValueError("a window that leaves out the current step is not supported")
    weight = transpose(reshape(n["Filter"], [length, arrays.size_of(x, 1), -1]), [2, 1, 0])
    y = apply("Conv", unsqueeze(transpose(x, [1, 0]), [0]), weight, pads=[-start, length - 1 + start])
    return transpose(arrays.squeeze(y, [0]), [1, 0])


@rule("im2sequence")
def _image_to_sequence(n: Node) -> Value:
    n.refuse("Y")
    windows = patches(one_sequence(n), n.ints("kernels"), n.ints("strides"), n.ints("paddings"), [1, 1])
    return arrays.merge_axes(transpose(windows, [0, 2, 1]), 0, 2)


@rule("lod_reset", pir="")
def _lod_reset(n: Node) -> Value:
    """The rows take the sequences of another tensor."""
    if n["Y"].dtype == np.int32:
        raise ValueError("borders of sequences that are given as numbers are not supported")
    return one_sequence(n)

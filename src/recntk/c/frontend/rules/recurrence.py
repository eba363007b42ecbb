"""LSTM, GRU, RNN and Scan. Along the model's time axis they keep state between calls; along any other they unroll."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cntk._onnx.graphs import axis_of
from recntk.c.frontend.builder import Builder, as_view
from recntk.c.frontend.rules.elementwise import ACTIVATIONS
from recntk.c.frontend.rules.table import Node, known, rule
from recntk.c.ir import Tensor, View

UNROLL_LIMIT = 256
FIXED_LENGTH = "Give the input a fixed length with --input-shape to compile whole sequences."

Advance = Callable[[int, Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
"""From a position and the states, the next states and that position's outputs."""


def _run(
    b: Builder, node: Node, length: int, initial: Sequence[Tensor], advance: Advance, backwards: bool
) -> tuple[Sequence[Tensor], list[Sequence[Tensor]]]:
    """The last states, and the outputs of each position in turn. `backwards` says that some part reads from the end."""
    kept = [b.resumed(value) for value in initial] if (streams := node.streams(length)) else []
    if streams and backwards:
        raise ValueError(f"it runs backwards in time, so it cannot run a frame at a time. {FIXED_LENGTH}")
    if not 1 <= length <= UNROLL_LIMIT:
        raise ValueError(f"its sequence has {length} frames, and 1 to {UNROLL_LIMIT} can be unrolled")
    states, frames = [value for value, _ in kept] or initial, []
    for position in range(length):
        states, outputs = advance(position, states)
        frames.append(outputs)
    for (_, state), value in zip(kept, states, strict=False):
        b.carry(state, value)
    return states, frames


def _frame(b: Builder, x: Tensor, axis: int, position: int) -> Tensor:
    if isinstance(x, np.ndarray):
        return np.asarray(x.take(position, axis))
    return b.reshape(x.narrow(axis, range(position, position + 1)), x.shape[:axis] + x.shape[axis + 1 :])


def _stack(b: Builder, frames: Sequence[Tensor], axis: int) -> View:
    return b.concatenate([b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in frames], axis)


@dataclass
class _Cell:
    """One direction of a recurrent layer. `projected` is the input times its weights, for every frame."""

    b: Builder
    node: Node
    projected: View
    weights: np.ndarray
    bias: np.ndarray
    peepholes: np.ndarray | None
    activations: Sequence[Callable[[View], View]]
    backwards: bool

    def advance(self, position: int, states: Sequence[Tensor]) -> tuple[list[View], list[View]]:
        x = as_view(
            _frame(self.b, self.projected, 0, self.projected.shape[0] - 1 - position if self.backwards else position)
        )
        steps: dict[str, Callable[..., list[View]]] = {"LSTM": self._lstm, "GRU": self._gru, "RNN": self._plain}
        result = steps[self.node.op](x, *map(as_view, states))
        return result, result[:1]

    def _gates(self, x: View, first: int, count: int = 1) -> View:
        size = self.weights.shape[1]
        return x.narrow(1, range(first * size, (first + count) * size))

    def _recur(self, h: View, first: int, count: int = 1) -> View:
        size = self.weights.shape[1]
        rows = slice(first * size, (first + count) * size)
        return self.b.apply("Add", self.b.dense(h, self.weights[rows]), self.bias[rows])

    def _activate(self, which: int, x: View) -> View:
        if (limit := self.node.get("clip")) is not None:
            x = self.b.apply("Min", self.b.apply("Max", x, -limit), limit)
        return self.activations[which](x)

    def _plain(self, x: View, h: View) -> list[View]:
        return [self._activate(0, self.b.apply("Add", x, self._recur(h, 0)))]

    def _gru(self, x: View, h: View) -> list[View]:
        apply = self.b.apply
        both = self._activate(0, apply("Add", self._gates(x, 0, 2), self._recur(h, 0, 2)))
        update, reset = self._gates(both, 0), self._gates(both, 1)
        if self.node.get("linear_before_reset"):
            remembered = apply("Mul", reset, self._recur(h, 2))
        else:
            remembered = self._recur(apply("Mul", reset, h), 2)
        candidate = self._activate(1, apply("Add", self._gates(x, 2), remembered))
        return [apply("Add", candidate, apply("Mul", update, apply("Sub", h, candidate)))]

    def _lstm(self, x: View, h: View, c: View) -> list[View]:
        apply = self.b.apply
        sums = apply("Add", x, self._recur(h, 0, 4))

        def gate(index: int, cell: View) -> View:
            total = self._gates(sums, index)
            if self.peepholes is not None:
                total = apply("Add", total, apply("Mul", cell, self.peepholes.reshape(3, -1)[index]))
            return self._activate(0, total)

        admit = gate(0, c)
        keep = apply("Sub", 1, admit) if self.node.get("input_forget") else gate(2, c)
        c = apply("Add", apply("Mul", keep, c), apply("Mul", admit, self._activate(1, self._gates(sums, 3))))
        return [apply("Mul", gate(1, c), self.activations[2](c)), c]


def _activations(b: Builder, node: Node, directions: int) -> list[Callable[[View], View]]:
    usual = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}[node.op]
    alphas, betas = node.get("activation_alpha", []), node.get("activation_beta", [])
    result: list[Callable[[View], View]] = []
    for name in node.get("activations", usual * directions)[: len(usual) * directions]:
        if name in ("Sigmoid", "Tanh", "Softplus"):
            result.append(functools.partial(b.apply, name))
        elif name in ACTIVATIONS:
            options = {"alpha": alphas.pop(0)} if alphas and name not in ("Relu", "Softsign") else {}
            options |= {"beta": betas.pop(0)} if betas and name == "HardSigmoid" else {}
            result.append(functools.partial(ACTIVATIONS[name], b, **options))
        else:
            raise ValueError(f"its activation {name} is not supported")
    return result


@rule("LSTM", "GRU", "RNN")
def _layer(
    b: Builder, node: Node, x: Tensor, input_weights: Tensor, state_weights: Tensor, *rest: Tensor | None
) -> list[View]:
    given_bias, lengths, first_h, first_c, peepholes = [*rest, *[None] * 5][:5]
    w, r = known(input_weights, "weights"), known(state_weights, "weights")
    directions, rows, size = r.shape
    bias = np.zeros((directions, 2 * rows)) if given_bias is None else known(given_bias, "bias")
    batch_first = node.get("layout", 0)
    x = as_view(x).transpose((1, 0, 2) if batch_first else (0, 1, 2))
    length, batch = x.shape[:2]
    if lengths is not None and (known(lengths, "sequence lengths") != length).any():
        raise ValueError(f"its sequence lengths differ from the input's {length} frames")
    activations = _activations(b, node, directions)
    each, sequences, finals = len(activations) // directions, [], []
    for d in range(directions):
        backwards = d == 1 or node.get("direction") == "reverse"
        projected = b.apply("Add", b.dense(x, w[d]), bias[d, :rows])
        peeps = None if peepholes is None else known(peepholes, "peepholes")[d]
        cell = _Cell(b, node, projected, r[d], bias[d, rows:], peeps, activations[d * each :], backwards)
        initial = [
            np.zeros((batch, size)) if value is None else _frame(b, value, batch_first, d)
            for value in ([first_h, first_c] if node.op == "LSTM" else [first_h])
        ]
        states, frames = _run(b, node, length, initial, cell.advance, backwards)
        sequences.append(_stack(b, [frame[0] for frame in frames][:: -1 if backwards else 1], 0))
        finals.append(states)
    y = _stack(b, sequences, 1).transpose((2, 0, 1, 3) if batch_first else (0, 1, 2, 3))
    return [y, *(_stack(b, states, batch_first) for states in zip(*finals, strict=True))]


@rule("Scan")
def _scan(b: Builder, node: Node, *inputs: Tensor) -> list[Tensor]:
    body, scanned = node.get("body"), node.get("num_scan_inputs")
    carried = len(inputs) - scanned
    sequences, produced = inputs[carried:], len(body.output) - carried
    axes = [axis_of(a, x.ndim) for a, x in zip(node.get("scan_input_axes", [0] * scanned), sequences, strict=True)]
    reads_back = node.get("scan_input_directions", [0] * scanned)
    writes_back = node.get("scan_output_directions", [0] * produced)
    length = sequences[0].shape[axes[0]]

    def advance(position: int, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        places = [length - 1 - position if back else position for back in reads_back]
        frames = [_frame(b, *where) for where in zip(sequences, axes, places, strict=True)]
        results = node.run_graph(body, [*states, *frames])
        return results[:carried], results[carried:]

    states, frames = _run(b, node, length, inputs[:carried], advance, any(reads_back + writes_back))
    outputs = zip(zip(*frames, strict=True), node.get("scan_output_axes", [0] * produced), writes_back, strict=True)
    return [
        *states,
        *(_stack(b, ys[:: -1 if back else 1], axis_of(axis, ys[0].ndim + 1)) for ys, axis, back in outputs),
    ]


@rule("If")
def _if(b: Builder, node: Node, condition: Tensor) -> list[Tensor]:
    return node.run_graph(node.get("then_branch" if known(condition, "condition").item() else "else_branch"), [])

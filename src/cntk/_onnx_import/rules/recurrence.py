"""LSTM, GRU and RNN as ordinary recurrences, in the form that the runtime fuses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cntk._onnx_import.dynamic_axes import LoopAxes
from cntk._onnx_import.math_ops import matmul
from cntk._onnx_import.rules.elementwise import ACTIVATIONS
from cntk._onnx_import.rules.table import OnnxNode, rule
from cntk._onnx_import.shape_ops import concat, expand, move, pick, split, transpose, unsqueeze
from cntk._onnx_import.tensors import FLOAT32, Tensor, each, known, where

Activation = Callable[[Tensor], Tensor]
Step = Callable[..., list[Tensor]]
_BY_LOWER_NAME = {name.lower(): entry for name, entry in ACTIVATIONS.items()}


@dataclass
class _Direction:
    """The weights of one direction, as `[from, to]` matrices, and its activations."""

    size: int
    from_input: Tensor
    from_state: Tensor
    input_bias: Tensor
    state_bias: Tensor
    peepholes: Tensor | None
    activations: list[Activation]

    def projected(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        bias = self.input_bias + self.state_bias if bias is None else bias
        return matmul(x, self.from_input.learned()) + (bias.learned() if self.input_bias.is_stored else bias)


def _lstm(node: OnnxNode, way: _Direction, x: Tensor) -> Step:
    gate, squash, emit = way.activations
    drive, recurrent = way.projected(x), way.from_state.learned()
    peepholes = None if way.peepholes is None else split(way.peepholes.learned(), 0, [way.size] * 3)

    def opened(level: Tensor, index: int, memory: Tensor) -> Tensor:
        return gate(level if peepholes is None else level + peepholes[index] * memory)

    def step(hidden: Tensor, memory: Tensor) -> list[Tensor]:
        admit, show, keep, candidate = split(drive + matmul(hidden, recurrent), 0, [way.size] * 4)
        admit = opened(admit, 0, memory)
        keep = 1 - admit if node.attrs.get("input_forget") else opened(keep, 2, memory)
        memory = keep * memory + admit * squash(candidate)
        return [opened(show, 1, memory) * emit(memory), memory]

    return step


def _gru(node: OnnxNode, way: _Direction, x: Tensor) -> Step:
    (gate, squash), halves = way.activations, [2 * way.size, way.size]
    for_gates, for_candidate = (part.learned() for part in split(way.from_state, 1, halves))
    inner_bias = None
    if node.attrs.get("linear_before_reset"):
        outer_bias, inner_bias = split(way.state_bias, 0, halves)
        inner_bias = inner_bias.learned() if inner_bias.is_stored else inner_bias
        drive = way.projected(x, way.input_bias + concat([outer_bias, known([0] * way.size, x.dtype)], 0))
    else:
        drive = way.projected(x)
    to_gates, to_candidate = split(drive, 0, halves)

    def step(hidden: Tensor) -> list[Tensor]:
        update, reset = map(gate, split(to_gates + matmul(hidden, for_gates), 0, [way.size] * 2))
        if inner_bias is None:
            candidate = squash(to_candidate + matmul(hidden * reset, for_candidate))
        else:
            candidate = squash(to_candidate + reset * (matmul(hidden, for_candidate) + inner_bias))
        return [(1 - update) * candidate + update * hidden]

    return step


def _rnn(node: OnnxNode, way: _Direction, x: Tensor) -> Step:
    drive, recurrent = way.projected(x), way.from_state.learned()
    return lambda hidden: [way.activations[0](drive + matmul(hidden, recurrent))]


_CELLS = {
    "LSTM": (_lstm, 4, ["Sigmoid", "Tanh", "Tanh"]),
    "GRU": (_gru, 3, ["Sigmoid", "Tanh"]),
    "RNN": (_rnn, 1, ["Tanh"]),
}
"""How to make the step, the number of gates, and the usual activations."""


def _activate(function: Callable[..., Tensor], settings: list[float], limit: float | None, x: Tensor) -> Tensor:
    return function(x if limit is None else each("Clip", x, -limit, limit), *settings)


def _activations(node: OnnxNode, count: int) -> Iterator[Activation]:
    usual = _CELLS[node.op][2]
    names = node.attrs.get("activations") or usual * count
    if len(names) < len(usual) * count or not all(name.lower() in _BY_LOWER_NAME for name in names):
        raise ValueError(f"the activations {names} are too few or not known")
    given = {key: iter(node.attrs.get(f"activation_{key}", [])) for key in ("alpha", "beta", "gamma")}
    for index, name in enumerate(names):
        function, defaults = _BY_LOWER_NAME[name.lower()]
        # An LSTM's third activation is applied to its memory, which is never clipped.
        limit = None if index % len(usual) == 2 else node.attrs.get("clip")
        yield functools.partial(_activate, function, [next(given[key], own) for key, own in defaults.items()], limit)


def _directions(node: OnnxNode, count: int) -> Iterator[_Direction]:
    x, weights, recurrent = node.inputs[:3]
    size, (_, gates, usual) = recurrent.dims[-1], _CELLS[node.op]
    bias, peepholes = node.given(3) or expand(known(0, x.dtype), [count, 2 * gates * size]), node.given(7)
    shapes = [(count, gates * size, weights.dims[-1]), (count, gates * size, size), (count, 2 * gates * size)]
    if x.rank != 3 or [weights.dims, recurrent.dims, bias.dims] != shapes:
        raise ValueError(f"the shapes {[list(each.dims) for each in (x, weights, recurrent, bias)]} do not agree")
    activations = _activations(node, count)
    for index in range(count):
        yield _Direction(
            size,
            transpose(pick(weights, 0, index), [1, 0]),
            transpose(pick(recurrent, 0, index), [1, 0]),
            *split(pick(bias, 0, index), 0, [gates * size] * 2),  # type: ignore[arg-type]
            peepholes=None if peepholes is None else pick(peepholes, 0, index),  # type: ignore[misc]
            activations=[next(activations) for _ in usual],
        )


def _within(steps: LoopAxes, lengths: Tensor) -> Tensor:
    """For each frame, whether it comes before the given end of its sequence."""
    one = Tensor((), FLOAT32, steps.along(known(1, FLOAT32)))
    (number,) = steps.recur([known(0, FLOAT32)], lambda before: [before + one])
    return each("LessEqual", number, steps.state(lengths))


def _held_outside(step: Step, inside: Tensor) -> Step:
    return lambda *before: [where(inside, new, old) for new, old in zip(step(*before), before, strict=True)]


@rule(*_CELLS)
def _recurrence(node: OnnxNode, x: Tensor, weights: Tensor, recurrent: Tensor, *_: Tensor) -> list[Tensor | None]:
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    ways = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    batch_first = node.choice("layout", 0, 1)
    directions = list(_directions(node, len(ways)))
    steps = LoopAxes(move(x, 1, 0) if batch_first else x, batched=True)
    given = [node.given(index) for index in ((5, 6) if node.op == "LSTM" else (5,))]
    given = [move(state, 1, 0) if state and batch_first else state for state in given]
    inside = None if (lengths := node.given(4)) is None else _within(steps, lengths)
    frames, finals = [], []
    for index, (way, backwards) in enumerate(zip(directions, ways, strict=True)):
        zeros = expand(known(0, x.dtype), [way.size])
        initial = [zeros if state is None else steps.state(pick(state, 0, index)) for state in given]
        step = _CELLS[node.op][0](node, way, steps.first)
        states = steps.recur(initial, step if inside is None else _held_outside(step, inside), backwards)
        frames.append(unsqueeze(states[0] if inside is None else where(inside, states[0], 0), 0))
        finals.append([unsqueeze(steps.final(state, backwards), batch_first) for state in states])
    joined = steps.stacked(concat(frames, 0))
    results = [move(joined, 1, 0) if batch_first else move(joined, 2, 1)]
    return [*results, *(concat(parts, batch_first) for parts in zip(*finals, strict=True))]

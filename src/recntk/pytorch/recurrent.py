"""Loops and stacks as `nn.LSTM`, `nn.GRU` and `nn.RNN`, where these compute the same and train the same weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cntk._graph.primitives.recurrence import DELAYS, directions, unpack_weights, weight_shapes
from cntk._lower.cells import Cell, Term, match_cell
from cntk._lower.program import Instruction, Loop, Slot
from recntk.pytorch.code import Member
from recntk.pytorch.loops import first_state, in_order, last_steps, sequence_for, unrolled
from recntk.pytorch.rules.sequences import adjoining_end, delayed, padded
from recntk.pytorch.rules.table import rule
from recntk.pytorch.scope import Scope, Unsupported
from recntk.pytorch.weights import Piece, Weight

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_GATE_ORDERS = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}
"""For each of PyTorch's gates, its place in a `Cell`."""
_ACTIVATIONS = {"LSTM": [["Sigmoid", "Tanh", "Tanh"]], "GRU": [["Sigmoid", "Tanh"]], "RNN": [["Tanh"], ["ReLU"]]}


def _member(kind: str, inputs: int, size: int, is_relu: bool, state: dict[str, Weight], **options: Any) -> Member:
    options |= {"nonlinearity": "'relu'" if is_relu else "'tanh'"} if kind == "RNN" else {}
    return Member(
        kind.lower(), kind, {"input_size": inputs, "hidden_size": size}, options | {"batch_first": True}, state
    )


def _weights(scope: Scope, cell: Cell) -> dict[str, Weight] | None:
    """The layer's tensors, if each gate has one product with each input and the state, and biases that fit."""
    gates, size = [cell.gates[at] for at in _GATE_ORDERS[cell.kind]], cell.size
    terms = [term for gate in gates for term in (*gate.inputs, *gate.state, *gate.biases, *gate.state_biases)]
    slots = [term.weight for term in terms if term.weight]
    if len({(term.weight, term.start) for term in terms}) > len(slots) or not (owned := scope.owned(*slots)):
        return None
    stored = dict(zip(slots, owned, strict=True))
    if len({(stored[slot], term.start) for slot, term in zip(slots, terms, strict=False)}) < len(terms):
        return None

    def piece(term: Term, place: Any, is_spare: bool = False) -> Piece:
        slot = term.weight
        assert slot is not None
        return Piece(stored[slot], lambda x: x.reshape(slot.shape)[..., term.start :][..., :size].T, place, is_spare)

    edges = np.cumsum([0, *(source.shape[0] for source in cell.sources)]).tolist()
    pieces: list[list[Piece]] = [[], [], [], []]
    for at, gate in enumerate(gates):
        rows, is_reset = slice(at * size, (at + 1) * size), cell.kind == "GRU" and at == 2
        inputs = sorted(gate.inputs, key=lambda term: cell.sources.index(term.source or cell.sources[0]))
        biases = [*gate.biases, *gate.state_biases]
        if [term.source for term in inputs] != cell.sources or len(gate.state) != 1 or gate.peepholes:
            return None
        if not all(term.is_product for term in inputs) or any(term.factors for term in biases):
            return None
        if len(biases) > 2 or (is_reset and biases and not len(gate.biases) == len(gate.state_biases) == 1):
            return None
        pieces[0] += [piece(term, (rows, slice(*edges[n : n + 2]))) for n, term in enumerate(inputs)]
        pieces[1].append(piece(gate.state[0], rows))
        pieces[2] += [piece(term, rows) for term in biases[:1]]
        pieces[3] += [piece(term, rows, len(biases) == 1) for term in biases[-1:]]
    if len(pieces[2]) not in (0, len(gates)):
        return None
    shapes = [(len(gates) * size, *columns) for columns in ([edges[-1]], [size], [], [])]
    tensors = zip(_NAMES, shapes, pieces, strict=True)
    return {f"{name}_l0": Weight(shape, owned[0].dtype, parts) for name, shape, parts in tensors if parts}


def _factors(terms: Sequence[Term]) -> tuple[Slot, ...] | None:
    """Those of stabilizers, if all these terms have the same."""
    return terms[0].factors if len({frozenset(term.factors) for term in terms}) == 1 else None


def _reads_only_the_end(scope: Scope, loop: Loop, memory: Slot, end: str) -> bool:
    def is_end(step: Instruction) -> bool:
        is_initial = step.op in DELAYS and step.inputs[0] is not memory and step.attrs["offset"] == 1
        return step.op == end or (is_initial and adjoining_end(step) == end)

    inside = {*loop.delays, *loop.body}
    return all(step and (step in inside or is_end(step)) for step in scope.facts.readers[memory])


def _as_layer(scope: Scope, loop: Loop, cell: Cell) -> bool:
    """Write a standard cell as a layer, if that gives all that is read of the loop."""
    hidden, memory, end = cell.states[0], cell.states[-1].inputs[0], "FirstFrame" if loop.backwards else "LastFrame"
    others = set(loop.outputs) - {hidden.inputs[0], hidden.output}
    if others - {memory} or (others and not _reads_only_the_end(scope, loop, memory, end)):
        return False
    if cell.activations not in _ACTIVATIONS[cell.kind] or (cell.kind == "GRU" and not cell.resets_product):
        return False
    if not cell.sources or not (state := _weights(scope, cell)):
        return False
    gain = _factors([gate.state[0] for gate in cell.gates])
    scales = [_factors([term for gate in cell.gates for term in gate.inputs if term.source is x]) for x in cell.sources]
    if gain is None or None in scales:
        return False

    def product(factors: Sequence[Slot]) -> list[str]:
        return [scope.number(x) or scope.reshaped(scope[x], x.shape, x.shape[:1]) for x in factors]

    parts = [
        scope.let(" * ".join([*product(factors or ()), sequence_for(scope, loop, source)]))
        for source, factors in zip(cell.sources, scales, strict=True)
    ]
    x = parts[0] if len(parts) == 1 else scope.let(f"torch.cat([{', '.join(parts)}], -1)")
    width, is_relu = state["weight_ih_l0"].shape[1], cell.activations == ["ReLU"]
    layer = scope.layer(_member(cell.kind, width, cell.size, is_relu, state, bias=len(state) > 2), *last_steps(loop))
    layer = f"stabilized({layer}, {scope.let(' * '.join(product(gain)))})" if gain else layer
    start = ""
    if any(scope.facts.numbers.get(delay.inputs[1]) != 0 for delay in cell.states):
        firsts = [scope.let(first_state(scope, loop, delay, x, layers=True), "initial") for delay in cell.states]
        start = f", ({', '.join(firsts)})"
    if others:
        outputs, last = scope.unpack(f"packed({layer}, {x}, {scope.steps(memory).lengths}{start})", ["", "state"])
        scope.facts.ends |= {(x.inputs[0], end): scope.let(f"{last}[{at}][0]") for at, x in enumerate(cell.states)}
    else:
        outputs = scope.let(f"{layer}({x}{start})[0]")
    scope.define(hidden.inputs[0], in_order(scope, loop, outputs))
    scope.define(hidden.output, delayed(scope, hidden, *hidden.inputs))
    return True


def translate_loop(scope: Scope, loop: Loop) -> None:
    """Give the outputs of a loop their values."""
    cell = match_cell(loop, scope.makers, scope.facts.numbers.get)
    if not cell or not _as_layer(scope, loop, cell):
        unrolled(scope, loop, cell.kind if cell else "")


@rule("OptimizedRNNStack", on_frames=False)
def _stack(scope: Scope, step: Instruction, x: Slot, weights: Slot) -> str:
    """cuDNN's layout is PyTorch's own."""
    attrs, width, ways = step.attrs, math.prod(x.shape), directions(step.attrs)
    if not (owned := scope.owned(weights)):
        raise Unsupported("with weights that are computed, or that another op reads")

    def view(layer: int, way: int, part: int, flat: np.ndarray) -> np.ndarray:
        return unpack_weights(flat, attrs, width)[layer][way][part]

    shapes, state = weight_shapes(attrs, width), {}
    for layer, way, part in np.ndindex(attrs["numLayers"], ways, len(_NAMES)):
        tensor: Callable[[np.ndarray], np.ndarray] = functools.partial(view, layer, way, part)
        shape = shapes[2 * (layer * ways + way) + part] if part < 2 else shapes[-1]
        state[f"{_NAMES[part]}_l{layer}{'_reverse' * way}"] = Weight(shape, owned[0].dtype, [Piece(owned[0], tensor)])
    kind, options = attrs["recurrentOp"], {"num_layers": int(attrs["numLayers"]), "bidirectional": ways == 2}
    name = {"lstm": "LSTM", "gru": "GRU"}.get(kind, "RNN")
    stack = scope.layer(_member(name, width, int(attrs["hiddenSize"]), kind == "rnnReLU", state, **options), step)
    frames, lengths = padded(scope, x)
    frames = scope.reshaped(frames, x.shape, (width,))
    call = f"packed({stack}, {frames}, {lengths})" if ways == 2 else f"{stack}({frames})"
    return f"{call}[0]" + "[:, 0]" * (not x.spec.is_sequence)

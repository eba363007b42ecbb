"""Recognizing LSTM, GRU and plain cells, however their weights are split, ordered or scaled.

Each gate's drive is taken apart into a sum of terms, also where it was computed before the loop.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from cntk._lower.program import Instruction, Loop, Pattern, Slot, matches_among, run_start

_ACTIVATIONS = ("Tanh", "ReLU", "Sigmoid")
_MOST_TERMS = 64
_MIXTURES = [
    ("Plus", ("ElementTimes", ("Minus", "one", "z"), "n"), ("ElementTimes", "z", "before")),
    ("Plus", "n", ("ElementTimes", "z", ("Minus", "before", "n"))),
]
"""The ways in which a GRU's update gate `z` mixes the candidate `n` with the state."""

_Drive = tuple[Slot, int] | None


@dataclass(frozen=True)
class Term:
    """`source @ weight`, or `source * weight` for a vector, or the one that is given, from column `start` on."""

    source: Slot | None
    weight: Slot | None
    start: int
    width: int
    factors: tuple[Slot, ...]
    """Single numbers without dynamic axes, by which it is multiplied."""

    @property
    def is_product(self) -> bool:
        """Whether the weight is a matrix."""
        return self.weight is not None and self.weight.rank == 2


@dataclass
class Gate:
    """The terms of a gate's drive, by what they read."""

    inputs: list[Term] = field(default_factory=list)
    biases: list[Term] = field(default_factory=list)
    state: list[Term] = field(default_factory=list)
    state_biases: list[Term] = field(default_factory=list)
    """Those that a reset gate multiplies."""
    peepholes: list[Term] = field(default_factory=list)


@dataclass(frozen=True)
class Cell:
    """A loop in ONNX's terms: the gates are (input, output, forget, candidate), (update, reset, candidate) or one."""

    kind: str
    states: tuple[Instruction, ...]
    """The delay of the hidden state, and of an LSTM's memory."""
    gates: list[Gate]
    activations: list[str]
    resets_product: bool = False
    """Whether a GRU's reset gate acts after the product with the state."""

    @property
    def size(self) -> int:
        """The number of units."""
        return self.states[0].output.shape[0]

    @property
    def sources(self) -> list[Slot]:
        """The sequences from outside that the gates read."""
        return list(dict.fromkeys(term.source for gate in self.gates for term in gate.inputs if term.source))


class _Matcher:
    def __init__(self, loop: Loop, outside: Mapping[Slot, Instruction], number: Callable[[Slot], float | None]) -> None:
        self.loop, self.number, self.size = loop, number, loop.delays[0].output.shape[0]
        self.body = {instruction.output: instruction for instruction in loop.body}
        self.inside = self.body | {delay.output: delay for delay in loop.delays}
        self.outside = outside

    def _maker(self, slot: Slot) -> Instruction | None:
        return self.inside.get(slot) or self.outside.get(slot)

    def _unscaled(self, slot: Slot, factors: tuple[Slot, ...]) -> tuple[Slot, tuple[Slot, ...]]:
        while (maker := self._maker(slot)) and maker.op == "ElementTimes":
            factor, rest = sorted(maker.inputs, key=lambda operand: operand.is_dynamic)
            if factor.is_dynamic or math.prod(factor.shape) != 1 or rest.shape != slot.shape:
                break
            slot, factors = rest, (*factors, factor)
        return slot, factors

    def terms(self, drive: Slot, first: int) -> Iterator[Term]:
        """The terms that add up to a vector, from its column `first` on."""
        waiting: list[tuple[Slot, int, tuple[Slot, ...]]] = [(drive, first, ())]
        while waiting:
            slot, start, factors = waiting.pop()
            if not slot.is_dynamic:
                yield Term(None, slot, start, slot.shape[0], factors)
                continue
            slot, factors = self._unscaled(slot, factors)
            maker, whole = self._maker(slot), Term(slot, None, start, slot.shape[0], factors)
            operands = maker.inputs if maker else ()
            alike = all(x.rank == 1 and x.shape[0] > 0 and x.layout in (None, slot.layout) for x in operands)
            static = [x for x in operands if not x.is_dynamic]
            if maker is None:
                yield whole
            elif maker.op == "Plus" and alike and all(x.shape == slot.shape for x in operands):
                waiting.extend((x, start, factors) for x in reversed(operands))
            elif sliced := self._sliced(slot):
                waiting.append((sliced[0], start + sliced[1], factors))
            elif maker.op == "Times" and static == [operands[0]] and self._is_product(static[0], operands[1], slot):
                source, factors = self._unscaled(operands[1], factors)
                yield replace(whole, source=source, weight=static[0], factors=factors)
            elif maker.op == "ElementTimes" and slot in self.inside and static and static[0].shape == slot.shape:
                source, factors = self._unscaled(next(x for x in operands if x.is_dynamic), factors)
                yield replace(whole, source=source, weight=static[0], factors=factors)
            else:
                yield whole

    @staticmethod
    def _is_product(weight: Slot, x: Slot, result: Slot) -> bool:
        return (
            x.rank == 1 and x.shape[0] > 0 and weight.shape == (*x.shape, *result.shape) and x.layout is result.layout
        )

    def _sliced(self, slot: Slot) -> tuple[Slot, int] | None:
        """The vector that this one is a run of, and where the run begins."""
        maker = self._maker(slot)
        return (maker.inputs[0], start) if maker and (start := run_start(maker)) is not None else None

    def _drive(self, value: Slot, activation: str) -> tuple[Slot, int] | None:
        """The vector that a gate's value is this activation of, and the column at which the gate begins there."""
        whole, start = self._sliced(value) or (value, 0)
        found = next(matches_among(self.body, [((activation, "drive"), whole)]), None)
        return (found["drive"], start) if found and value.shape == (self.size,) else None

    def gate(self, drive: _Drive, state: Slot | None, memory: Slot | None = None) -> tuple[Gate, list[Term]] | None:
        """A drive's terms sorted, and those that are of no known kind."""
        gate, others = Gate(), list[Term]()
        terms = list(itertools.islice(self.terms(*drive), _MOST_TERMS)) if drive else []
        if not 0 < len(terms) < _MOST_TERMS:
            return None
        for term in terms:
            if term.source is None:
                gate.biases.append(term)
            elif term.source not in self.inside and term.source.layout is self.loop.layout:
                gate.inputs.append(term)
            elif term.is_product and term.source is state:
                gate.state.append(term)
            elif (
                term.source is memory
                and term.weight is not None
                and not term.is_product
                and term.source.shape == term.weight.shape
                and not term.start
            ):
                gate.peepholes.append(term)
            else:
                others.append(term)
        return gate, others

    def gates(self, state: Slot, *drives: tuple[_Drive, Slot | None]) -> list[Gate]:
        """The gates for drives, each with the memory that it may peep at; or none if any has other terms."""
        found = [self.gate(drive, state, memory) for drive, memory in drives]
        plain = [pair[0] for pair in found if pair and not pair[1]]
        return plain if len(plain) == len(drives) else []

    def lstm(self) -> Iterator[Cell]:
        """The loop as an LSTM."""
        for (hidden, memory), first, last in itertools.product(
            itertools.permutations(self.loop.delays, 2), _ACTIVATIONS, _ACTIVATIONS
        ):
            h, c, before = hidden.inputs[0], memory.inputs[0], memory.output
            update = ("Plus", ("ElementTimes", "f", "before"), ("ElementTimes", "i", "g"))
            goals: list[tuple[Pattern, Slot]] = [("c", c), ("before", before), (update, c)]
            for found in matches_among(self.body, [*goals, (("ElementTimes", "o", (last, "c")), h)]):
                i, o, f = (self._drive(found[name], "Sigmoid") for name in "iof")
                drives = (i, before), (o, c), (f, before), (self._drive(found["g"], first), None)
                if gates := self.gates(hidden.output, *drives):
                    yield Cell("LSTM", (hidden, memory), gates, ["Sigmoid", first, last])

    def _candidates(self, drive: _Drive, state: Slot) -> Iterator[tuple[Gate, Slot, bool]]:
        """A GRU's candidate gate, the value of its reset gate, and whether that acts after the product."""
        gate, others = self.gate(drive, None) or (Gate(), [])
        if len(others) != 1 or (term := others[0]).source is None:
            return
        for found in matches_among(self.body, [(("ElementTimes", "reset", "x"), term.source)]):
            if term.is_product and found["x"] is state:
                yield replace(gate, state=[term]), found["reset"], False
            elif term == Term(term.source, None, 0, self.size, ()) and found["x"].shape == (self.size,):
                for inner in self.gates(state, ((found["x"], 0), None)):
                    if not inner.inputs:
                        yield replace(gate, state=inner.state, state_biases=inner.biases), found["reset"], True

    def gru(self) -> Iterator[Cell]:
        """The loop as a GRU."""
        (hidden,) = self.loop.delays
        for mixture, activation in itertools.product(_MIXTURES, _ACTIVATIONS):
            for found in matches_among(self.body, [("before", hidden.output), (mixture, hidden.inputs[0])]):
                if "one" in found and self.number(found["one"]) != 1:
                    continue
                for candidate, reset, after in self._candidates(self._drive(found["n"], activation), hidden.output):
                    drives = [(self._drive(value, "Sigmoid"), None) for value in (found["z"], reset)]
                    if gates := self.gates(hidden.output, *drives):
                        yield Cell("GRU", (hidden,), [*gates, candidate], ["Sigmoid", activation], after)

    def plain(self) -> Iterator[Cell]:
        """The loop as one activation of a sum."""
        (hidden,) = self.loop.delays
        for activation in _ACTIVATIONS:
            if gates := self.gates(hidden.output, (self._drive(hidden.inputs[0], activation), None)):
                yield Cell("RNN", (hidden,), gates, [activation])


def match_cell(loop: Loop, outside: Mapping[Slot, Instruction], number: Callable[[Slot], float | None]) -> Cell | None:
    """The loop as a standard cell, if it is one.

    `outside` has the instructions before the loop by their outputs. `number` gives the value of a constant scalar.
    """
    shape = loop.delays[0].output.shape
    states = [slot for delay in loop.delays for slot in (delay.inputs[0], delay.output)]
    if len(loop.delays) > 2 or len(shape) != 1 or shape[0] < 1 or any(slot.shape != shape for slot in states):
        return None
    if any(delay.attrs["offset"] != 1 for delay in loop.delays):
        return None
    matcher = _Matcher(loop, outside, number)
    return next(matcher.lstm() if len(loop.delays) == 2 else itertools.chain(matcher.gru(), matcher.plain()), None)

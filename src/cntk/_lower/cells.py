"""Recognizing LSTM, GRU and plain cells, however their weights are split, ordered or scaled.

Each gate's drive is taken apart into a sum of terms, also where it was computed before the loop.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from cntk._graph.primitives.shaping import slice_ranges
from cntk._lower.patterns import Pattern, matches
from cntk._lower.program import Instruction, Loop, Slot

_ACTIVATIONS = ("Tanh", "ReLU", "Sigmoid")
_MOST_TERMS = 64


@dataclass(frozen=True)
class Term:
    """`source @ weight`, or `source * weight` for a vector, or the one that is given, from column `start` on."""

    source: Slot | None
    weight: Slot | None
    start: int
    width: int
    factors: tuple[Slot, ...]
    """Single numbers without dynamic axes, by which it is multiplied."""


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


class _Matcher:
    def __init__(self, loop: Loop, outside: Mapping[Slot, Instruction], number: Callable[[Slot], float | None]) -> None:
        self.loop, self.number, self.size = loop, number, loop.delays[0].output.shape[0]
        self.inside = {instruction.output: instruction for instruction in (*loop.delays, *loop.body)}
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

    def terms(self, drive: Slot) -> Iterator[Term]:
        """The terms that add up to a vector."""
        waiting: list[tuple[Slot, int, tuple[Slot, ...]]] = [(drive, 0, ())]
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
            elif maker.op == "Slice" and alike and [cut[3] for cut in slice_ranges(maker.attrs, 1)] == [1]:
                waiting.append(
                    (operands[0], start + slice_ranges(maker.attrs, 1)[0][1] % operands[0].shape[0], factors)
                )
            elif maker.op == "Times" and static == [operands[0]] and self._is_product(*operands, slot):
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

    def gate(
        self, drive: Slot, is_state: Callable[[Slot], bool], memory: Slot | None = None
    ) -> tuple[Gate, list[Term]]:
        """A drive's terms sorted, and those that are of no known kind."""
        gate, others = Gate(), list[Term]()
        terms = list(itertools.islice(self.terms(drive), _MOST_TERMS)) if drive.shape == (self.size,) else []
        if not 0 < len(terms) < _MOST_TERMS:
            return gate, [Term(drive, drive, 0, 0, ())]
        for term in terms:
            is_product = term.weight is not None and term.weight.rank == 2
            if term.source is None:
                gate.biases.append(term)
            elif term.source not in self.inside and term.source.layout is self.loop.layout:
                gate.inputs.append(term)
            elif is_product and is_state(term.source):
                gate.state.append(term)
            elif term.source is memory and term.weight is not None and not is_product and term.width == self.size:
                gate.peepholes.append(term)
            else:
                others.append(term)
        return gate, others

    def gates(self, state: Slot, *drives: tuple[Slot, Slot | None]) -> list[Gate] | None:
        """The gates for drives, each with the memory that it may peep at, if they have no other terms."""
        found = [self.gate(drive, lambda source: source is state, memory) for drive, memory in drives]
        return None if any(others for _, others in found) else [gate for gate, _ in found]

    def lstm(self) -> Iterator[Cell]:
        """The loop as an LSTM."""
        for (hidden, memory), first, last in itertools.product(
            itertools.permutations(self.loop.delays, 2), _ACTIVATIONS, _ACTIVATIONS
        ):
            h, c, before = hidden.inputs[0], memory.inputs[0], memory.output
            kept, added = ("ElementTimes", ("Sigmoid", "f"), "before"), ("ElementTimes", ("Sigmoid", "i"), (first, "g"))
            goals: list[tuple[Pattern, Slot]] = [("c", c), ("before", before), (("Plus", kept, added), c)]
            for found in matches(self.loop, [*goals, (("ElementTimes", ("Sigmoid", "o"), (last, "c")), h)]):
                drives = (found["i"], before), (found["o"], c), (found["f"], before), (found["g"], None)
                if gates := self.gates(hidden.output, *drives):
                    yield Cell("LSTM", (hidden, memory), gates, ["Sigmoid", first, last])

    def _gated(self, product: Slot) -> Iterator[tuple[Slot, Slot]]:
        """A gate's drive and what the gate multiplies, if this is such a product."""
        for found in matches(self.loop, [(("ElementTimes", ("Sigmoid", "drive"), "x"), product)]):
            yield found["drive"], found["x"]

    def _candidates(self, drive: Slot, state: Slot) -> Iterator[tuple[Gate, Slot, bool]]:
        """A GRU's candidate gate, the drive of its reset gate, and whether that acts after the product."""
        gate, others = self.gate(drive, lambda source: False)
        if len(others) != 1 or (term := others[0]).source is None:
            return
        for reset, x in self._gated(term.source):
            if term.weight is not None and term.weight.rank == 2 and x is state:
                yield replace(gate, state=[term]), reset, False
            elif term == Term(term.source, None, 0, self.size, ()):
                for inner in self.gates(state, (x, None)) or ():
                    if not inner.inputs:
                        yield replace(gate, state=inner.state, state_biases=inner.biases), reset, True

    def gru(self) -> Iterator[Cell]:
        """The loop as a GRU."""
        (hidden,) = self.loop.delays
        for activation in _ACTIVATIONS:
            fresh = ("ElementTimes", ("Minus", "one", ("Sigmoid", "z")), (activation, "n"))
            mixed = ("Plus", fresh, ("ElementTimes", ("Sigmoid", "z"), "before"))
            for found in matches(self.loop, [("before", hidden.output), (mixed, hidden.inputs[0])]):
                for candidate, reset, after in self._candidates(found["n"], hidden.output):
                    gates = self.gates(hidden.output, (found["z"], None), (reset, None))
                    if gates and self.number(found["one"]) == 1:
                        yield Cell("GRU", (hidden,), [*gates, candidate], ["Sigmoid", activation], after)

    def plain(self) -> Iterator[Cell]:
        """The loop as one activation of a sum."""
        (hidden,) = self.loop.delays
        for activation in _ACTIVATIONS:
            for found in matches(self.loop, [((activation, "drive"), hidden.inputs[0])]):
                if gates := self.gates(hidden.output, (found["drive"], None)):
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

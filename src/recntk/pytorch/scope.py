"""What the rules write into: statements, attributes, and the symbol that holds each slot.

A sequence is padded, as (batch, time, ...), or is the frames of all sequences as one batch, which layers such as batch
normalization need. It changes form when an op asks for the other. Rules count axes from the last, so most take both.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk._base.shapes import Shape, is_concrete
from cntk._graph.nodes import Node
from cntk._graph.variables import Constant, Stored
from cntk._lower.program import Instruction, LayoutSlot, Program, Slot
from recntk.pytorch.code import SYMBOL, Member, Statement, literal
from recntk.pytorch.names import cleaned
from recntk.pytorch.weights import Weight

_IN_CELLS = ("ElementTimes", "Tanh", "ReLU")
"""What gives a cell's state. A name on these is that of a value, and not of a layer."""


class Unsupported(Exception):
    """An op has no translation. The text says in which case, if it has one in others."""


class Steps(NamedTuple):
    """The code for a sequence axis: the padded (batch, time), and the lengths, which may turn out to be None."""

    size: str
    lengths: str


def dtype_of(slot: Slot | Stored) -> str:
    """The element type as code."""
    return f"torch.{np.dtype(slot.spec.dtype if isinstance(slot, Slot) else slot.dtype).name}"


class Facts:
    """What is known about a program in all its scopes. No layer may own the weights that are `shared`."""

    def __init__(self, program: Program, layers: Mapping[Node | None, str], shared: Collection[Stored]) -> None:
        self.layers, self.shared = layers, shared
        self.stored = {slot: stored for stored, slot in program.stored.items()}
        """The slots that are a parameter or constant, perhaps in another shape."""
        self.numbers: dict[Slot, Any] = {}
        """The slots that are constant and have this number everywhere."""
        for slot, stored in self.stored.items():
            if isinstance(stored, Constant) and (value := stored.value).min() == value.max():
                self.numbers[slot] = value.flat[0]
        self.readers: dict[Slot, list[Instruction | None]] = defaultdict(list)
        """None stands for the caller."""
        for reader in (*program.instructions(), None):
            for slot in reader.inputs if reader else program.results:
                self.readers[slot].append(reader)
        self.layouts: dict[LayoutSlot | None, Steps] = {}
        self.indices: dict[Slot, str] = {}
        """Steps of sequences, as integers."""
        self.lengths: dict[Slot, str] = {}
        """The lengths of convolved sequences, in the form that `Steps` has."""
        self.ends: dict[tuple[Slot, str], str] = {}
        """The "FirstFrame" or "LastFrame" of sequences of which only that is computed."""
        self.reversed: dict[str, str] = {}
        """For sequences that were reversed, what they were before."""
        self.labels: dict[str, str] = {}
        self.refused: list[str] = []
        self.count = itertools.count()


class Scope:
    """The body of one `forward`: the model's, or inside an `outer` scope that of a cell, which sees one step."""

    def __init__(self, facts: Facts, outer: Scope | None = None) -> None:
        self.facts, self.outer = facts, outer
        self.statements: list[Statement] = []
        self.members: dict[str, Member] = {}
        self.makers: dict[Slot, Instruction] = {}
        self.frames: dict[Slot, str] = {}
        """In a cell, the sequences from outside of which it reads a frame."""
        self.on_frames = outer is not None
        """The form of sequences for the op at hand."""
        self._values: dict[Slot, dict[bool, str]] = {}
        self._computed: dict[str, tuple[str, ...]] = {}
        self._alike: dict[Any, str] = {}

    def symbol(self, label: str = "") -> str:
        """A new value."""
        symbol = f"_v{next(self.facts.count)}"
        if label:
            self.facts.labels[symbol] = label
        return symbol

    def let(self, text: str, label: str = "") -> str:
        """The symbol for an expression."""
        return text if SYMBOL.fullmatch(text) else self.unpack(text, [label])[0]

    def unpack(self, text: str, labels: Sequence[str]) -> tuple[str, ...]:
        """A symbol for each value of an expression. It is computed once, unless it draws numbers or calls a layer."""
        if text not in self._computed or re.search(r"_m\d+\(|empty_like", text):
            self._computed[text] = tuple(map(self.symbol, labels))
            self.statements.append(Statement(self._computed[text], text))
        return self._computed[text]

    def define(self, slot: Slot, text: str) -> None:
        """Give a slot its value, in the present form."""
        self._values[slot] = {self.on_frames and slot.spec.is_sequence: self.let(text)}

    def is_frames(self, slot: Slot) -> bool:
        """Whether a sequence was computed as frames."""
        return next(iter(self._values.get(slot, ())), False)

    def __getitem__(self, slot: Slot) -> str:
        """The symbol for a slot's tensor, in the present form."""
        if slot in self.facts.stored:
            return self._tensor(self.facts.stored[slot], slot.shape)
        if slot not in self._values and self.outer:
            if not slot.spec.is_sequence:
                return self.outer[slot]
            self.define(slot, self.frames.setdefault(slot, self.symbol()))
        forms, wanted = self._values[slot], self.on_frames and slot.spec.is_sequence
        if wanted not in forms:
            size, lengths = self.steps(slot)
            forms[wanted] = self.let(f"{'frames' if wanted else 'sequences'}({forms[not wanted]}, {size}, {lengths})")
        return forms[wanted]

    def _tensor(self, stored: Stored, shape: Shape) -> str:
        if stored in self.facts.shared and self.outer:
            return self.outer._tensor(stored, shape)
        held = stored.shape if stored in self.facts.shared else shape
        member = Member.tensor(Weight.of(stored, held), stored.is_parameter, stored.name)
        return self.reshaped(self.add(member), held, shape)

    def steps(self, slot: Slot) -> Steps:
        """Those of a sequence."""
        return self.facts.layouts[slot.layout]

    def lead(self, slot: Slot) -> int:
        """How many axes the tensor has before those of a sample."""
        return min(len(slot.spec.axes), 1 if self.on_frames else 2)

    def number(self, slot: Slot) -> str | None:
        """The code for a slot that is one constant number."""
        is_single = slot in self.facts.numbers and math.prod(slot.shape) == 1
        return literal(self.facts.numbers[slot]) if is_single else None

    def aligned(self, slot: Slot, rank: int, lead: int) -> str:
        """A tensor that broadcasts with one that has `lead` dynamic and `rank` static axes."""
        missing = rank - slot.rank + lead - self.lead(slot) if slot.is_dynamic else 0
        return self.reshaped(self[slot], (), (1,) * missing, slot.rank)

    def reshaped(self, x: str, old: Shape, new: Shape, after: int = 0) -> str:
        """A tensor whose axes `old`, which have `after` axes behind them, are `new`. Negative sizes are free."""
        old, new = (tuple(max(size, -1) for size in shape) for shape in (old, new))
        a, b, behind = old, new, after
        while a and b and a[-1] == b[-1]:
            a, b, behind = a[:-1], b[:-1], behind + 1
        while a and b and a[0] == b[0] and not (len(b) == 1 and len(a) > 2 and a[0] > 0):
            a, b = a[1:], b[1:]
        if is_concrete(a + b) and math.prod(a) == math.prod(b):
            old, new, after = a, b, behind
        last, first = -1 - after, -len(old) - after
        if not old and len(new) > 1:
            return self.let(f"{x}[{', '.join(['...', *['None'] * len(new), *':' * after])}]")
        if not old or not new:
            return self.let(x + f".unsqueeze({last})" * len(new) + f".squeeze({last})" * len(old))
        if len(old) > 1:
            x += f".flatten({first}, {last})" if after else f".flatten({first})"
        return self.let(f"{x}.unflatten({last}, {new})" if len(new) > 1 else x)

    def owned(self, *slots: Slot) -> list[Stored]:
        """The weights in these slots if one layer can have them all, and else none."""
        found = [self.facts.stored[slot] for slot in slots if slot in self.facts.stored]
        is_own = len(found) == len(slots) and not any(stored in self.facts.shared for stored in found)
        return found if is_own and len({(stored.is_parameter, stored.dtype) for stored in found}) == 1 else []

    def add(self, member: Member) -> str:
        """The symbol for an attribute. A layer that is applied again is the same one."""
        sources = [piece.key for weight in member.state.values() for piece in weight.pieces]
        key = (member.form, str(member.sizes), str(member.options), *sources) if sources else member
        symbol = self._alike.setdefault(key, f"_m{next(self.facts.count)}")
        self.members.setdefault(symbol, member)
        return symbol

    def layer(self, member: Member, *steps: Instruction) -> str:
        """Add a layer of `torch.nn` that does the work of some instructions, and give it their name."""
        first = next((piece.stored for weight in member.state.values() for piece in weight.pieces), None)
        member.form = f"nn.{member.form}({{}})" + ".requires_grad_(False)" * bool(first and not first.is_parameter)
        member.options |= {"dtype": dtype_of(first)} if first else {}
        member.label = self.label(steps, first)
        return self.add(member)

    def label(self, steps: Sequence[Instruction], weight: Stored | None = None) -> str:
        """The name of the layer around some instructions, or the path of their weight, or a name of their own."""
        nodes = [step.node for step in steps if step.node]
        own = [
            node.name
            for node in nodes
            if node.op_name not in _IN_CELLS and not re.fullmatch(rf"{re.escape(node.op_name)}_?\d+", node.name)
        ]
        path = weight.name.rpartition(".")[0] if weight else ""
        return next(filter(None, map(cleaned, [*(self.facts.layers.get(node, "") for node in nodes), path, *own])), "")

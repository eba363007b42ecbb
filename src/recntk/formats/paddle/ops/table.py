"""The table of rules, and an op as a rule sees it.

Rules use a ProgramDesc's names. PIR's operands have no names, so a rule lists them in order: each is the name of a
slot, or of the attribute that the operand has replaced. Where the formats name an attribute differently, a rule gives
both names in one string, separated by a space. The slot "*" gathers all of a PIR op's operands or results.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cntk._onnx.arrays import cast, reshape, vector
from cntk._onnx.builder import GraphBuilder, Value
from recntk.formats.paddle.program import Declared, Op, dtype_of

Slots = dict[str, list[str]]
_REQUIRED: Any = object()


@dataclass(frozen=True)
class TensorArray:
    """A list of tensors of one type and rank, whose length is known only when the model runs."""

    elements: Value
    """Those of all members, one after the other."""
    counts: Value
    """How many elements each member has."""
    shapes: Value
    """The sizes of all members, one after the other."""
    members: tuple[int | None, ...] | None
    """The sizes that all members are known to have. It is None until one is written."""

    @property
    def vectors(self) -> list[Value]:
        """The values that hold it."""
        return [self.elements, self.counts, self.shapes]

    def common_members(self, other: tuple[int | None, ...] | None) -> tuple[int | None, ...] | None:
        """The sizes that its members share with those of another array."""
        if self.members is None or other is None:
            return other if self.members is None else self.members
        if len(self.members) != len(other):
            raise ValueError(f"a tensor array has members of rank {len(other)} and of rank {len(self.members)}")
        return tuple(a if a == b else None for a, b in zip(self.members, other, strict=True))


Variable = Value | TensorArray
Result = Variable | Sequence[Variable | Sequence[Variable]] | Mapping[str, Variable]
"""What fills the first output slot, a tuple with that of each, or the values of variables by name."""


@dataclass
class Node:
    """An op with the values of its operands."""

    graph: GraphBuilder
    type: str
    is_pir: bool
    release: int
    """The Paddle that saved the model, as `Program.release` has it."""
    slots: Slots
    outputs: Slots
    attributes: dict[str, Any]
    values: Mapping[str, Variable]
    declared: Declared | None
    """What the file says of the first result."""
    rank_matters: bool
    """Whether an op reads the first result that would compute something else if that had more axes."""
    blocks: list[list[Op]]
    run: Callable[[list[Op], dict[str, Variable]], Mapping[str, Variable]]
    """Converts a block, given its own variables, and returns all variables as they are after it."""

    def variables(self, slots: str) -> list[Variable]:
        """The tensors and arrays in the first of these slots that has any."""
        names = next((self.slots[slot] for slot in slots.split() if self.slots.get(slot)), [])
        if missing := [name for name in names if name not in self.values]:
            raise ValueError(f"its operand {missing[0]!r} is not computed before it, or is not supported")
        return [self.values[name] for name in names]

    def all(self, slots: str) -> list[Value]:
        """The operands in the first of these slots that has any."""
        variables = self.variables(slots)
        if len(tensors := [x for x in variables if isinstance(x, Value)]) < len(variables):
            raise ValueError(f"a tensor array as its {slots.split()[0]} is not supported")
        return tensors

    def array(self, slots: str = "X Input") -> TensorArray:
        """The tensor array in a slot."""
        (array,) = self.variables(slots)
        if not isinstance(array, TensorArray):
            raise ValueError(f"its {slots.split()[0]} is not a tensor array")
        return array

    def optional(self, slots: str) -> Value | None:
        """The operand in a slot, if there is one."""
        return next(iter(self.all(slots)), None)

    def __getitem__(self, slots: str) -> Value:
        if (value := self.optional(slots)) is None:
            raise ValueError(f"it lacks the operand {slots.split()[0]}")
        return value

    @property
    def x(self) -> Value:
        """The main operand."""
        return self["X Input"]

    def _attribute(self, names: str, default: Any) -> Any:
        value = next((self.attributes[name] for name in names.split() if name in self.attributes), default)
        if value is _REQUIRED:
            raise ValueError(f"it lacks the attribute {names.split()[-1]}")
        return value

    def _known(self, value: Value, names: str) -> np.ndarray:
        if value.array is None:
            raise ValueError(f"its {names.split()[-1]} must be known before it runs")
        return value.array

    def get(self, names: str, default: Any = _REQUIRED) -> Any:
        """An attribute, or the constant number in an operand that stands for it."""
        operand = self.optional(names)
        return self._attribute(names, default) if operand is None else self._known(operand, names).item()

    def scalar(self, names: str, dtype: Any, default: Any = _REQUIRED) -> Value:
        """A number that may be computed at run time."""
        if (operand := self.optional(names)) is not None:
            return reshape(cast(operand, dtype), [])
        return self.graph.constant(np.asarray(self._attribute(names, default)).astype(dtype))

    def sizes(self, names: str, default: Any = _REQUIRED) -> Value:
        """A vector of integers that may be computed at run time."""
        return vector(self.graph, self.all(names) or np.ravel(self._attribute(names, default)).tolist())

    def ints(self, names: str, default: Any = _REQUIRED) -> list[int]:
        """A list of integers that must be known now."""
        return self._known(self.sizes(names, default), names).tolist()

    def dtype(self, names: str, default: Any = None) -> np.dtype:
        """An element type. `default` applies if the op leaves it open."""
        given = self._attribute(names, -1)
        is_open = given == -1 or str(given).lower().startswith("undefined")
        return np.dtype(default) if is_open and default is not None else dtype_of(given)

    def choice(self, names: str, meanings: Mapping[Any, Any], default: Any = _REQUIRED) -> Any:
        """What an attribute's value means, if it is one of those that are supported."""
        value = self.get(names, default)
        if value not in meanings:
            raise ValueError(f"{names.split()[0]} = {value!r} is not supported")
        return meanings[value]

    def expect(self, names: str, value: Any) -> None:
        """Refuse an op whose attribute has any but the usual value."""
        self.choice(names, {value: None}, value)

    def refuse(self, slots: str) -> None:
        """Refuse an op that has an operand in any of these slots."""
        if used := [slot for slot in slots.split() if self.slots.get(slot)]:
            raise ValueError(f"its operand {used[0]} is not supported")

    def with_operands(self, operands: Mapping[str, Value]) -> Node:
        """The same op with other values in some slots."""
        changed = {self.slots[slot][0]: value for slot, value in operands.items()}
        return replace(self, values={**self.values, **changed})

    def fitted(self, result: Value) -> Value:
        """A scalar result as a vector, if the file is from before Paddle had scalars."""
        return reshape(result, [1]) if not result.rank and self.declared and len(self.declared.shape) == 1 else result

    @property
    def channels_last(self) -> bool:
        """Whether the op's layout is NHWC or the like."""
        return str(self.get("data_format data_layout", "NCHW")).upper() in ("NLC", "NHWC", "NDHWC")


@dataclass(frozen=True)
class Rule:
    """How to convert an op."""

    convert: Callable[[Node], Result]
    takes: list[str]
    gives: list[str]

    def slots(self, op: Op, is_pir: bool) -> tuple[Slots, Slots]:
        """The op's inputs and outputs under the names that the rule uses."""
        if not is_pir:
            return op.inputs, op.outputs
        return _named(self.takes, op.inputs), _named(self.gives, op.outputs)


def _named(names: list[str], slots: Slots) -> Slots:
    if names == ["*"]:
        return {"*": [name for members in slots.values() for name in members]}
    return dict(zip(names, slots.values(), strict=False))


RULES: dict[tuple[bool, str], Rule] = {}
"""By whether the graph is PIR, and the op's name there."""


def rule(desc: str, pir: str | None = None, takes: str = "X", gives: str = "Out") -> Callable[[Any], Any]:
    """Register a function for the ops with these names. `pir` has their names in PIR, where those differ."""

    def register(convert: Callable[[Node], Result]) -> Callable[[Node], Result]:
        for is_pir, names in ((False, desc), (True, desc if pir is None else pir)):
            RULES.update(((is_pir, name), Rule(convert, takes.split(), gives.split())) for name in names.split())
        return convert

    return register

"""Nodes: one application each of a primitive. Blocks and user functions are subclasses."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cntk._graph.ownership import Cycle, Link, Linked, Member, link, nothing
from cntk._graph.primitive import InferenceContext, Primitive, declare, same_shape
from cntk._graph.specs import Spec
from cntk._graph.variables import Variable, new_output, new_uid

COMBINE = declare("Combine", 44, range(2**31), same_shape)
CUSTOM_ATTRIBUTES = "customAttributes"


class Node:
    """A primitive with its operands, in the stored order, its attributes and the variables that it computes.

    Making a node infers its output types, so a mistake shows on the line that builds the op.
    """

    __slots__ = ("__dict__", "__weakref__", "_cycle")
    inputs: list[Variable] = Linked()  # type: ignore[assignment]
    is_rewired = False
    """Whether the operands have changed since loops were last looked for."""
    view: Any = staticmethod(nothing)
    """Gives the Function that users see for this node, while one of them has it."""
    view_class: Any = None
    """The class of that Function, where it is a special one."""
    attrs_of_copies: Mapping[str, Any] | None = None
    """What attributes were before running changed them, where a copy starts from there."""

    def __init__(
        self,
        primitive: Primitive,
        inputs: Iterable[Variable],
        attrs: Mapping[str, Any] | None = None,
        name: str = "",
        uid: str | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"{primitive.name}: the name must be a string, got {name!r}.")
        self.primitive, self.inputs, self.name = primitive, list(inputs), name
        self.attrs = primitive.convert(attrs or {})
        self.uid = uid or new_uid(primitive.name)
        self._outputs: list[Member] = []
        self._inferred_from: list[Spec] | None = None
        arity = primitive.arity
        if len(self.inputs) not in (arity if isinstance(arity, range) else (arity,)):
            raise ValueError(f"{primitive.name} cannot take {len(self.inputs)} operands.")
        self._start()

    def _start(self) -> None:
        self.infer()

    def __repr__(self) -> str:
        return f"<{self.op_name} {self.name or self.uid}>"

    @property
    def outputs(self) -> list[Variable]:
        """The variables that the op computes."""
        members = self._outputs
        if len(members) == 1:
            return [members[0].ref() or members[0].revive("_node", self)]
        return [member.ref() or member.revive("_node", self) for member in members]

    def specs(self) -> list[Spec]:
        """The type of each output."""
        return [member.state["_spec"] for member in self._outputs] or [output._spec for output in self.outputs]

    @property
    def op_name(self) -> str:
        """The name of the op, as users see it."""
        return self.primitive.name

    def python_inputs(self) -> list[Variable]:
        """The operands in the order of the Python call."""
        return self.inputs[::-1] if self.primitive.swapped else self.inputs

    def infer(self) -> bool:
        """Bring the output types up to date with the operands'. Returns whether there was anything to do."""
        inputs, before = self.inputs, self._inferred_from
        if before is not None and before == [operand._spec for operand in inputs]:
            return False
        self._update_outputs()
        self._inferred_from = [operand._spec for operand in inputs]
        return True

    def _update_outputs(self) -> None:
        specs = self._output_specs()
        if not self._outputs:
            for index, name in enumerate(self._output_names(len(specs))):
                self._outputs.append(new_output(specs[index], name, f"{self.uid}_Output_{index}"))
            return
        for output, spec in zip(self._outputs, specs, strict=True):
            output.state["_spec"] = spec.over(output.state["_spec"])

    def _output_specs(self) -> list[Spec]:
        try:
            inputs = self.inputs
            return self.primitive.infer(InferenceContext([operand._spec for operand in inputs], self.attrs, inputs))
        except (ValueError, RuntimeError) as error:
            operands = ", ".join(map(repr, self.python_inputs()))
            raise type(error)(f"{self.op_name}: {error}. Operands: {operands}.") from None
        except KeyError as error:
            raise ValueError(f"{self.op_name}: the attribute {error} is missing.") from None

    def _output_names(self, count: int) -> list[str]:
        if count == 1:
            return [self.name]
        suffixes = ["", *self.primitive.extra_outputs(self.attrs)]
        return [self.name and self.name + suffix for suffix in suffixes + [""] * (count - len(suffixes))]

    def rewire(self, inputs: Sequence[Variable]) -> None:
        """Replace the operands in place. The output types are stale until `infer` has run."""
        self.inputs, self._inferred_from, self.is_rewired = list(inputs), None, True

    def join(self, cycle: Cycle, operands: Sequence[Variable | Link]) -> None:
        """Become part of a loop. `operands` has a link for each operand that is computed in it."""
        self._cycle = cycle
        link(self, "inputs", operands)

    def copy(self, inputs: Sequence[Variable]) -> Node:
        """The same op on other operands."""
        return type(self)(self.primitive, inputs, self._copied_attrs(), self.name)

    def _copied_attrs(self) -> dict[str, Any]:
        attrs = {**self.attrs, **(self.attrs_of_copies or {})}
        if CUSTOM_ATTRIBUTES in attrs:
            attrs[CUSTOM_ATTRIBUTES] = copy.deepcopy(attrs[CUSTOM_ATTRIBUTES])
        return attrs


class Combine(Node):
    """A root that gathers several variables. They are its outputs as well, so no variable has it as its owner."""

    @property
    def outputs(self) -> list[Variable]:
        """The operands."""
        return self.inputs

    def _update_outputs(self) -> None:
        """There are none of its own."""


def make_node(
    primitive: Primitive,
    inputs: Iterable[Variable],
    attrs: Mapping[str, Any] | None = None,
    name: str = "",
    uid: str | None = None,
) -> Node:
    """A node for any primitive but a block."""
    return (Combine if primitive is COMBINE else Node)(primitive, inputs, attrs, name, uid)

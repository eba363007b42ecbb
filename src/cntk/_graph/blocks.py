"""Blocks: a graph of its own that counts as one op, such as a layer, or an op that CNTK lacks and ONNX needs.

A block's inputs are the parameters and constants of its body, then its operands. In the body a placeholder stands
for each operand. Each block has a body of its own; applying a layer twice copies it.

In the graph and in files each is an ordinary block, whose body is the nearest thing in CNTK's own primitives, so that
CNTK 2.7 opens and runs it. Lowering does not look into the body: the block is one instruction with its own kernel.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cntk._graph.nodes import Node
from cntk._graph.ownership import Cycle, Link, link
from cntk._graph.primitive import declare, same_shape
from cntk._graph.specs import Spec
from cntk._graph.transforms import clone, replace_placeholders
from cntk._graph.variables import Kind, Stored, Variable
from cntk._graph.walk import infer_types, leaves_of, nodes_of

BLOCK = declare("Block", 57, range(2**31), same_shape)
Bindings = Sequence[tuple[Variable, Variable]]


class Block(Node):
    """A named op defined by the graph below `body`. `bindings` pairs each of its placeholders with an operand."""

    def __init__(
        self,
        body: Node,
        bindings: Bindings,
        op_name: str,
        attrs: Mapping[str, Any] | None = None,
        name: str = "",
        uid: str | None = None,
    ) -> None:
        self.body, self.formals, self._op_name = body, [formal for formal, _ in bindings], op_name
        leaves = leaves_of(body)
        if len(set(self.formals)) < len(self.formals):
            raise ValueError(f"The block {op_name} maps one of its placeholders twice.")
        for leaf in leaves:
            if leaf.is_input:
                raise ValueError(f"The block {op_name} reads {leaf}; use a placeholder and map it to the input.")
            if leaf.is_placeholder and leaf not in self.formals:
                raise ValueError(f"The block {op_name} has no operand for its {leaf}.")
        for formal, actual in bindings:
            formal._actual = actual
        captured = [leaf for leaf in leaves if isinstance(leaf, Stored)]
        super().__init__(BLOCK, captured + [actual for _, actual in bindings], attrs, name, uid)

    @property
    def op_name(self) -> str:
        """The name that the block was given as an op."""
        return self._op_name

    @property
    def bindings(self) -> list[tuple[Variable, Variable]]:
        """Each placeholder of the body with the operand that it stands for."""
        inputs = self.inputs
        return list(zip(self.formals, inputs[len(inputs) - len(self.formals) :], strict=True))

    def python_inputs(self) -> list[Variable]:
        """The operands in the order of the Python call."""
        if self._op_name == "Gemm" and len(self.inputs) == 5:
            return [self.inputs[index] for index in (0, 1, 3, 2, 4)]
        return self.inputs[::-1] if self._op_name == "GatherOp" and len(self.inputs) == 2 else self.inputs

    @contextlib.contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RuntimeError) as error:
            title = f"{self._op_name} {self.name!r}" if self.name else self._op_name
            error.args = (f"In {title}: {error}",)
            raise

    def _output_specs(self) -> list[Spec]:
        bindings = self.bindings
        for formal, actual in bindings:
            formal._spec = actual._spec.over(formal._spec)
        with self._named_in_errors():
            infer_types(self.body)
        for formal, actual in bindings:
            formal._spec = actual._spec.over(formal._spec)
        return [spec._replace(is_sparse=False) if spec.is_sparse else spec for spec in self.body.specs()]

    def rewire(self, inputs: Sequence[Variable]) -> None:
        """Replace operands in place. As in CNTK, a parameter or constant that arrives so moves into the body."""
        before = self.bindings
        super().rewire(inputs)
        present = leaves_of(self.body)
        moving = {
            formal: new
            for (formal, old), (_, new) in zip(before, self.bindings, strict=True)
            if new is not old and isinstance(new, Stored) and formal in present
        }
        if moving:
            staying = [(formal, actual) for formal, actual in self.bindings if formal not in moving]
            replace_placeholders(self.body, moving)
            self.formals = [formal for formal, _ in staying]
            captured = [leaf for leaf in leaves_of(self.body) if isinstance(leaf, Stored)]
            self.inputs = [*captured, *(actual for _, actual in staying)]
        for formal, actual in self.bindings:
            formal._actual = actual

    def join(self, cycle: Cycle, operands: Sequence[Variable | Link]) -> None:
        """Become part of a loop. The placeholders then stand for its variables by links too."""
        super().join(cycle, operands)
        for formal, operand in zip(self.formals, operands[len(operands) - len(self.formals) :], strict=True):
            if isinstance(operand, Link):
                link(formal, "_actual", operand)

    def copy(self, inputs: Sequence[Variable]) -> Node:
        """The same block, with a body of its own, on other inputs."""
        inner: dict[Variable, Variable] = {}
        bindings = []
        stand_ins = self.inputs[: len(self.inputs) - len(self.formals)] + self.formals
        for stand_in, old, new in zip(stand_ins, self.inputs, inputs, strict=True):
            was_operand = stand_in is not old and isinstance(old, Stored)
            if isinstance(new, Stored) and not was_operand:
                inner[stand_in] = new
            else:
                inner[stand_in] = Variable._make(Kind.Placeholder, new._spec, new.name)
                inner[stand_in]._actual = new
                bindings.append((inner[stand_in], new))
        with self._named_in_errors():
            body = clone(self.body, "share", inner, follow=False)
        return Block(body, bindings, self._op_name, self._copied_attrs(), self.name)


def make_block(
    body: Node, bindings: Bindings, op_name: str, attrs: Mapping[str, Any] | None = None, name: str = ""
) -> Block:
    """A block over `body`, or over a copy of it where another block has it already."""
    if any(formal._actual is not None for formal, _ in bindings):
        fresh = {formal: Variable._make(Kind.Placeholder, Spec(), formal.name) for formal, _ in bindings}
        body = clone(body, "share", fresh, follow=False)
        bindings = [(fresh[formal], actual) for formal, actual in bindings]
    return Block(body, bindings, op_name, attrs, name)


ARITIES = {
    **dict.fromkeys(("Acosh", "Bfloat16", "Erf", "Integer", "Log", "Round", "RunningSum", "Sqrt"), 1),
    **dict.fromkeys(("Divide", "Fmod", "Index", "Pow", "Quotient", "WeightedSum"), 2),
}
PREFIX = "recntk."
"""What comes before an exact op's name in the name of its block and of its instruction."""
OPERAND = "recntk.operand"
"""The attribute that numbers the aliases by which a body reads its operands. Cloning may move an operand into it."""


def is_exact(node: Node | None) -> bool:
    """Whether a node is an exact block."""
    return isinstance(node, Block) and node.op_name.startswith(PREFIX) and node.op_name[len(PREFIX) :] in ARITIES


def operands_of(node: Node) -> list[Variable]:
    """What the instruction for a node reads."""
    if not isinstance(node, Block):
        return node.inputs
    found = {inner.attrs[OPERAND]: inner.inputs[0] for inner in nodes_of(node.body) if OPERAND in inner.attrs}
    if set(found) != set(range(ARITIES[node.op_name.removeprefix(PREFIX)])) or len(node.outputs) != 1:
        raise ValueError(f"The block {node.op_name} is damaged: it lacks an operand, or has several outputs.")
    return [found[index] for index in sorted(found)]

"""From a graph's variables to the program that computes them.

Aliases and all but exact blocks are looked through. What remains falls into strongly connected components: a single
node is an instruction and a cycle is a loop, so work that needs no earlier step lands outside the loop by itself.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cntk._base.axes import UNKNOWN_AXES, Axes
from cntk._base.shapes import CODE_OF_DTYPE, UNKNOWN_SHAPE, DType
from cntk._graph.blocks import Block, is_exact, operands_of
from cntk._graph.nodes import Node
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.variables import Constant, Stored, Variable
from cntk._graph.walk import components
from cntk._lower.program import Instruction, LayoutSlot, Loop, Program, Slot, Step

_ALIASES = ("NoOp", "Pass")


def lower(outputs: Sequence[Variable]) -> Program:
    """The program whose results are `outputs`. Open placeholders become arguments, as inputs do."""
    return _Lowering().run(outputs)


def arguments_of(outputs: Sequence[Variable]) -> list[Variable]:
    """The inputs and open placeholders that `outputs` depend on. Unlike `lower`, this does not need their types."""
    lowering = _Lowering()
    roots = [lowering.resolve(output) for output in outputs]
    groups = components((root._node for root in roots if root._node), lowering.sources)
    read = [*roots, *(operand for group in groups for node in group for operand in lowering.operands(node))]
    return [leaf for leaf in dict.fromkeys(read) if leaf._node is None and not isinstance(leaf, Stored)]


def resolved(variable: Variable) -> Variable:
    """The origin of the slot that a variable is lowered to."""
    return _Lowering().resolve(variable)


def _op(node: Node) -> str:
    return node.op_name if is_exact(node) else node.primitive.name


class _Lowering:
    def __init__(self) -> None:
        self.slots: dict[Variable, Slot] = {}
        self.arguments: dict[Variable, Slot] = {}
        self.stored: dict[Stored, Slot] = {}
        self.steps: list[Step] = []
        self._operands: dict[Node, list[Variable]] = {}
        self._argument_layouts: dict[Axes, LayoutSlot] = {}
        self._casts: dict[tuple[Slot, DType], Slot] = {}

    def resolve(self, variable: Variable) -> Variable:
        """The leaf or primitive output that a variable comes down to."""
        met = set()
        while variable not in met:
            met.add(variable)
            node = variable._node
            if variable._actual is not None:
                variable = variable._actual
            elif isinstance(node, Block) and not is_exact(node):
                variable = node.body.outputs[node.outputs.index(variable)]
            elif node is not None and node.primitive.name in _ALIASES:
                variable = node.inputs[0]
            else:
                return variable
        raise RuntimeError(f"{variable} is defined as itself.")

    def operands(self, node: Node) -> list[Variable]:
        """A node's operands, resolved."""
        if node not in self._operands:
            self._operands[node] = [self.resolve(operand) for operand in operands_of(node)]
        return self._operands[node]

    def sources(self, node: Node) -> list[Node]:
        """The nodes whose outputs a node reads."""
        return [operand._node for operand in self.operands(node) if operand._node is not None]

    def run(self, outputs: Sequence[Variable]) -> Program:
        """Lower all that `outputs` need."""
        roots = [self.resolve(output) for output in outputs]
        groups = components((root._node for root in roots if root._node), self.sources)
        read_outside = set(roots)
        for group in groups:
            members = set(group)
            read_outside.update(v for node in group for v in self.operands(node) if v._node not in members)
        for group in groups:
            if len(group) > 1 or group[0] in self.sources(group[0]):
                self._add_loop(group, read_outside)
            else:
                self._add_instruction(group[0])
        results = tuple(self._slot(root) for root in roots)
        return Program(self.arguments, self.stored, tuple(self.steps), results)

    def _slot(self, variable: Variable) -> Slot:
        if variable not in self.slots:
            if isinstance(variable, Stored):
                variable.get_value()
                self.stored[variable] = self._define(variable, None)
            else:
                axes = variable.dynamic_axes
                layout = self._argument_layouts.setdefault(axes, LayoutSlot(axes[-1])) if len(axes) == 2 else None
                self.arguments[variable] = self._define(variable, layout)
        return self.slots[variable]

    def _define(self, variable: Variable, layout: LayoutSlot | None) -> Slot:
        spec = variable._spec
        if spec.shape == UNKNOWN_SHAPE or spec.axes == UNKNOWN_AXES:
            raise ValueError(f"The type of {variable} is not known; give the function's placeholders their inputs.")
        self.slots[variable] = Slot(spec, layout if spec.is_sequence else None, variable)
        return self.slots[variable]

    def _inputs(self, node: Node) -> tuple[Slot, ...]:
        """The operands' slots, with constants cast to the type that the op computes in."""
        dtype, slots = node.outputs[0].dtype, []
        for operand in self.operands(node):
            slot = self._slot(operand)
            if isinstance(operand, Constant) and dtype and operand.dtype != dtype and not node.primitive.mixed_dtypes:
                if operand.dtype is np.float64:
                    raise ValueError(
                        f"{node.op_name} works in {dtype.__name__}, and its float64 {operand} would lose precision. "
                        f"Make the constant with dtype=np.{dtype.__name__}."
                    )
                if (slot, dtype) not in self._casts:
                    cast = self._casts[slot, dtype] = Slot(slot.spec._replace(dtype=dtype))
                    self.steps.append(Instruction("Cast", (slot,), (cast,), {"newDataType": CODE_OF_DTYPE[dtype]}))
                slot = self._casts[slot, dtype]
            slots.append(slot)
        return tuple(slots)

    def _add_instruction(self, node: Node) -> None:
        inputs, first = self._inputs(node), node.outputs[0]
        fresh = LayoutSlot(first.dynamic_axes[-1]) if node.primitive.new_layout and first._spec.is_sequence else None
        # Of two operands on one axis, the later lends its layout, as reconciling and gathering need.
        layouts = {slot.spec.axes: slot.layout for slot in (inputs[:1] if node.op_name in DELAYS else inputs)}
        outputs = tuple(self._define(v, fresh or layouts.get(v.dynamic_axes)) for v in node.outputs)
        for output in outputs:
            if output.spec.is_sequence and output.layout is None:
                raise RuntimeError(f"{node.op_name}: no operand has the sequence axis of {output.origin}.")
        self.steps.append(Instruction(_op(node), inputs, outputs, node.attrs, node, fresh))

    def _add_loop(self, group: list[Node], read_outside: set[Variable]) -> None:
        members = set(group)
        delays = [node for node in group if node.primitive.name in DELAYS]
        delayed = set(delays)

        def same_step(node: Node) -> list[Node]:
            return [source for source in self.sources(node) if source in members and source not in delayed]

        order = components((node for node in group if node not in delayed), same_step)
        for part in order:
            if len(part) > 1 or part[0] in same_step(part[0]):
                raise RuntimeError(f"{part[0].outputs[0]} depends on itself without a past_value or future_value.")
        if len({node.primitive.name for node in delays}) > 1:
            raise ValueError(f"The recurrence through {delays[0].outputs[0]} uses both past_value and future_value.")
        axes = delays[0].outputs[0].dynamic_axes
        for node in group:
            if not node.primitive.stepwise or any(output.dynamic_axes != axes for output in node.outputs):
                raise RuntimeError(f"{node.op_name} needs whole sequences, so it cannot be part of a recurrence.")
            if node in delayed and self.operands(node)[1]._node in members:
                raise RuntimeError(f"The initial state of {node.outputs[0]} depends on its own recurrence.")

        layout = self._loop_layout(group, axes)
        inside = [output for node in group for output in node.outputs]
        for variable in inside:
            self._define(variable, layout)

        def instruction(node: Node) -> Instruction:
            outputs = tuple(self.slots[output] for output in node.outputs)
            return Instruction(_op(node), self._inputs(node), outputs, node.attrs, node)

        loop = Loop(
            layout,
            delays[0].primitive.name == "FutureValue",
            tuple(map(instruction, delays)),
            tuple(instruction(node) for (node,) in order),
            tuple(self.slots[variable] for variable in inside if variable in read_outside),
        )
        self.steps.append(loop)

    def _loop_layout(self, group: list[Node], axes: Axes) -> LayoutSlot:
        members = set(group)
        for node in group:
            for operand in self.operands(node):
                if (
                    operand._node not in members
                    and operand.dynamic_axes == axes
                    and (found := self._slot(operand).layout)
                ):
                    return found
        raise RuntimeError(f"No sequence feeds the recurrence through {group[0].outputs[0]}, so it has no length.")

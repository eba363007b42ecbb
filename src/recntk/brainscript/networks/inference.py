"""Working out every node's shape, and with them the sizes and values that parameters were made without.

The graph's own rules do the work, on one node at a time. A delay cuts its loop, and rounds repeat until all is settled.
Until then a node may fail, since what it reads can be a first guess.
"""

from __future__ import annotations

import math
import re

import numpy as np

from cntk._base.shapes import INFERRED, UNKNOWN_SHAPE, DType, Shape, is_concrete
from cntk._formats.assembly import LoadOptions, Recipe, assemble
from cntk._formats.v1.fields import PLAIN
from cntk._formats.v1.reader import RULES
from cntk._formats.v1.rules import Conversion
from cntk._graph.crop_offsets import crop_offsets
from cntk._graph.geometry import for_every_axis
from cntk._graph.primitives.elementwise import BINARY
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.specs import Spec
from cntk._graph.variables import Kind, Parameter, Variable
from recntk.brainscript.networks.files import record_of
from recntk.brainscript.networks.nodes import (
    INPUTS,
    PARAMETER,
    SIDES_SWAPPED,
    STATISTICS,
    Blueprint,
    Node,
    above,
    shape_text,
)
from recntk.brainscript.source import ConfigError

MAX_ELEMENTS = 2**31 - 1
"""The most numbers in one parameter."""
_SPARE_ROUNDS = 30
_ELEMENTWISE = (*(BINARY.keys() & PLAIN.keys()), "If", "Clip", "DiagTimes", *DELAYS)


def _is_known(shape: Shape) -> bool:
    return shape != UNKNOWN_SHAPE and is_concrete(shape)


def _in_order(blueprint: Blueprint) -> list[Node]:
    """Each node after its inputs. A delay comes after its input too, unless that closes a loop."""
    done: dict[Node, Node] = {}

    def visit(node: Node) -> Recipe:
        for source in node.inputs[node.op in DELAYS :]:
            if (yield source) is None:
                raise node.error("depends on itself without a PastValue or FutureValue between.")
        return node

    for node in blueprint.nodes.values():
        assemble(node, visit, done)
    return list(done)


def _name_axes(blueprint: Blueprint) -> None:
    """Replace each input's axis by its name, and see that the network has the node."""
    for node in [node for node in blueprint.nodes.values() if node.op in INPUTS]:
        if isinstance(axis := node.fields["axis"], Node):
            blueprint.add([axis])
            node.fields["axis"] = axis.name
        elif axis and axis.lower() not in blueprint.nodes:
            blueprint.add([Node("DynamicAxis", name=axis)])


def infer(blueprint: Blueprint, dtype: DType) -> dict[Node, Node]:
    """Complete a blueprint. Returns the nodes that cannot be computed, each with one whose type is not supported."""
    _name_axes(blueprint)
    order = _in_order(blueprint)
    blocked = {
        node: cause for cause in order if cause.op not in (*RULES, SIDES_SWAPPED) for node in above([cause], order)
    }
    _Inference([node for node in order if node not in blocked], dtype).settle()
    return blocked


class _Inference:
    def __init__(self, order: list[Node], dtype: DType) -> None:
        self._order, self._dtype = order, dtype
        self._results = {node: self._unknown(node) for node in order}
        self._seen: dict[Node, object] = {}
        self._errors: dict[Node, ConfigError] = {}

    def _unknown(self, node: Node) -> Variable:
        declared = node.fields["shape"] if node.op in DELAYS else (0,)
        return Variable._make(Kind.Placeholder, Spec(declared if all(declared) else UNKNOWN_SHAPE, self._dtype))

    def settle(self) -> None:
        delays, changed = [node for node in self._order if node.op in DELAYS], list[Node]()
        for _ in range(_SPARE_ROUNDS + 2 * len(delays)):
            if changed := list(filter(self._update, self._order)):
                continue
            unknown = next((node for node in delays if not _is_known(self._results[node].shape)), None)
            if self._errors or unknown is None or unknown.fields["shape"] == (1,):
                return self._finish()
            # Only single numbers enter this loop.
            unknown.fields["shape"] = (1,)
            self._results[unknown] = self._unknown(unknown)
        raise (changed or delays)[0].error("is in a loop whose shapes keep changing; its state must keep one shape.")

    def _finish(self) -> None:
        for node in self._order:
            if node in self._errors:
                raise self._errors[node]
        for node in sorted(self._order, key=lambda node: node.op != PARAMETER):
            node.shape = self._results[node].shape
            if node.shape == UNKNOWN_SHAPE or INFERRED in node.shape:
                raise node.error(f"has sizes that nothing tells: {shape_text(node.shape)}. Give them.")
            if node.op in DELAYS:
                node.fields["shape"] = node.shape
            if node.op in (SIDES_SWAPPED, "LegacyReshape"):  # Files cannot hold the latter without an image's shape.
                node.op, node.fields = "Reshape", {"begin": 0, "end": 0, "shape": node.shape}
            if node.op == "Crop" and "x" not in node.fields:
                node.fields["y"], node.fields["x"] = crop_offsets(self._results[node].owner._node)

    def _update(self, node: Node) -> bool:
        """Bring a node's result up to date, and say whether there was anything to do."""
        operands = [self._results[source] for source in node.inputs]
        state = [operand._spec for operand in operands], node.fields["shape"] if node.op == PARAMETER else ()
        if self._seen.get(node) == state:
            return False
        self._seen[node] = state
        self._errors.pop(node, None)
        try:
            self._results[node] = self._result(node, operands)
        except (ValueError, RuntimeError, ArithmeticError, IndexError) as error:
            if isinstance(error, ConfigError):
                raise
            given = " and ".join(f"{x.name} {shape_text(self._results[x].shape)}" for x in node.inputs[:8])
            self._errors[node] = node.error(f"cannot {f'take {given}' if given else 'be made'}: {_reason(error)}.")
        return True

    def _result(self, node: Node, operands: list[Variable]) -> Variable:
        if node.op == PARAMETER:
            return self._parameter(node)
        if self._complete_parameters(node, operands):
            operands = [self._results[source] for source in node.inputs]
        is_open = any(operand.shape == UNKNOWN_SHAPE for operand in operands)
        if node.op in DELAYS:
            spec = self._results[node]._spec if is_open else self._converted(node, operands)[0]._spec
            return Variable._make(Kind.Placeholder, spec)
        if node.op in STATISTICS and not node.fields["computed"]:
            if not _is_known(operands[0].shape):
                return self._unknown(node)
            node.fields["value"] = np.zeros(math.prod(operands[0].shape), self._dtype)
        if is_open and node.op not in _ELEMENTWISE:
            return self._unknown(node)
        result, conversion = self._converted(node, operands)
        for source, operand in zip(node.inputs, operands, strict=True):
            if source.op == PARAMETER and 0 in source.fields["shape"] and _is_known(operand.shape):
                self._reshape(source, operand.shape)
        if node.op == "Times" and node.inputs[0].op == PARAMETER and len(operands[0].shape) == 2:
            # A matrix that multiplies a whole image takes the image's axes.
            product = conversion.nodes[-1]
            if product.primitive.name == "Times" and product.inputs[0].shape != operands[0].shape:
                self._reshape(node.inputs[0], product.inputs[0].shape)
        return result

    def _converted(self, node: Node, operands: list[Variable]) -> tuple[Variable, Conversion]:
        record = record_of(node, self._dtype)
        if node.op in STATISTICS:
            record.fields = node.fields | {"computed": True}
        if node.op == SIDES_SWAPPED:
            shape = operands[0].shape
            record.op, record.fields = "Reshape", {"begin": 0, "end": 0, "shape": shape[1::-1] + shape[2:]}
        conversion = Conversion(record, operands, LoadOptions(), [])
        return RULES[record.op](conversion), conversion

    def _parameter(self, node: Node) -> Variable:
        shape = node.fields["shape"]
        if 0 in shape:
            return Parameter(tuple(size or INFERRED for size in shape), dtype=self._dtype)
        if "value" not in node.fields:
            if math.prod(shape) > MAX_ELEMENTS:
                raise node.error(f"has the shape {shape_text(shape)}, and the limit is {MAX_ELEMENTS} numbers.")
            assert node.initial is not None
            node.fields["value"] = node.initial(shape, self._dtype)
        node.fields["value"] = node.fields["value"].astype(self._dtype, copy=False).reshape(-1)
        return self._converted(node, [])[0]

    def _reshape(self, parameter: Node, shape: Shape) -> None:
        parameter.fields["shape"] = shape
        self._update(parameter)

    def _complete_parameters(self, node: Node, operands: list[Variable]) -> bool:
        """Infer sizes where BrainScript goes further than the graph does. Says whether any were."""
        known = [operand.shape for operand in operands if _is_known(operand.shape) and operand.shape]
        changed = False
        for source in node.inputs:
            if source.op != PARAMETER or 0 not in (own := source.fields["shape"]) or not known:
                continue
            if node.op == "Convolution":
                other = _kernel_shape(node, known[-1], len(own))
            elif node.op in _ELEMENTWISE:
                other = known[0]
            else:
                continue
            if not any(own) or len(own) <= len(other):
                padded = ((0,) * len(other) + own)[-len(other) :]
                self._reshape(source, tuple(size or given for size, given in zip(padded, other, strict=True)))
                changed = True
        return changed


def _reason(error: Exception) -> str:
    """What the graph has to say, without its own names for the op and the operands."""
    op, reason = re.fullmatch(r"(?s)(?:(\w+): )?(.*?)\.?(?: Operands:.*)?", str(error)).groups()  # type: ignore[union-attr]
    if op == "Times":
        return "the last sizes of the left one must be the first sizes of the right one, and the others known"
    return reason + " (these shapes are in Python's order, the reverse)" * ("(" in reason)


def _kernel_shape(convolution: Node, image: Shape, rank: int) -> Shape:
    fields = convolution.fields
    window = fields["window"][-2:] if fields["planar"] else fields["window"]
    window = for_every_axis(window, len(window), image)
    return (math.prod(window), math.prod(fields["maps"])) if rank == 2 else (*fields["maps"], *window)

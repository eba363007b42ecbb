"""An ONNX graph under construction, in which every value has a type, a rank and whatever sizes can be known.

Rules write nodes in the newest form; where an older opset takes an attribute for an input, it is moved here. A node on
constants is computed at once. Only what the outputs need reaches the model, so a rule may replace the work of earlier
ones by not reading it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from cntk._onnx.schemas import (
    FOLDS,
    MOVES,
    ONCE_ATTRIBUTES,
    REARRANGEMENTS,
    Operand,
    Result,
    Size,
    compute,
    infer_types,
)

UNNAMED = "?"
"""Starts the names of sizes that are not those of an input."""

_SMALL = 64
"""Inference sees the elements of constants up to this size, and equal ones are one value unless they are weights."""


@dataclass(eq=False, slots=True)
class Value:
    """A tensor of the graph: an onnx-ir value, and what is known of it. Arithmetic on it adds nodes."""

    graph: GraphBuilder
    raw: ir.Value
    dtype: np.dtype
    shape: tuple[Size, ...]
    array: np.ndarray | None = None
    """Its value, if it is a constant."""
    sizes: np.ndarray | None = None
    """Its elements as `Size` objects, if it was made from shapes."""
    is_dim: bool = False
    """Whether it is one size, of shape `[1]`, and so never one of the marks 0 and -1 of a reshape."""
    stored: bool = False
    """Whether it is a weight: a constant that comes from those of the source model."""
    learnable: bool = False
    pinned: bool = False
    """Whether its node must appear under its name, and so cannot be merged into another."""
    op: str = ""
    """The op that computes it, from `operands` and `attributes`. Inputs and constants have none."""
    operands: Sequence[Value | None] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    forms: dict[str, Value] = field(default_factory=dict)
    """The rearrangements of a weight so far, so that one which is shared stays so."""

    @property
    def name(self) -> str:
        """The name that it will have, with a number if another value takes it first."""
        return self.raw.name or ""

    @name.setter
    def name(self, wish: str) -> None:
        self.raw.name = wish

    @property
    def rank(self) -> int:
        """How many axes it has."""
        return len(self.shape)

    def number(self) -> float | None:
        """The value, if this is one number that training does not change."""
        return self.array.item() if self.array is not None and self.array.size == 1 and not self.learnable else None

    def made_by(self, *ops: str) -> list[Value]:
        """Its operands, if one of these ops computes it and may be merged into another."""
        return [x for x in self.operands if x] if self.op in ops and not self.pinned else []

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"

    def __add__(self, other: Any) -> Value:
        return self if _is_number(other, 0) else apply("Add", self, other)

    def __sub__(self, other: Any) -> Value:
        return self if _is_number(other, 0) else apply("Sub", self, other)

    def __rsub__(self, other: Any) -> Value:
        return apply("Sub", other, self)

    def __mul__(self, other: Any) -> Value:
        return self if _is_number(other, 1) else apply("Mul", self, other)

    def __truediv__(self, other: Any) -> Value:
        return self if _is_number(other, 1) else apply("Div", self, other)

    __radd__, __rmul__ = __add__, __mul__


def _is_number(operand: Any, number: int) -> bool:
    if isinstance(operand, Value) and not operand.shape:
        operand = operand.number()
    return isinstance(operand, int | float) and operand == number


def _operand(x: Value) -> Operand:
    return Operand(x.dtype, x.shape, x.array.tobytes() if x.array is not None and x.array.size <= _SMALL else None)


def bounded(count: int, what: str, limit: int = 1 << 16) -> int:
    """A count from a file, for which the conversion itself allocates memory."""
    if not 0 <= count <= limit:
        raise ValueError(f"{what} must be from 0 to {limit}, and is {count}")
    return count


def check_opset(opset: int, oldest: int) -> None:
    """Refuse an opset that is older than `oldest`, or that the installed ONNX does not know."""
    if not oldest <= opset <= onnx.defs.onnx_opset_version():
        raise ValueError(f"The opset must be from {oldest} to {onnx.defs.onnx_opset_version()}, got {opset}.")


class GraphBuilder:
    """Collects the nodes of one model, for `assembly.assemble`. Close it afterwards, so that the weights are freed."""

    growth = 1 << 16
    """A node on constants is left for run time if its result has this many more elements than its operands."""
    keeps_weights = False
    """Whether the model can be trained on: weights are only rearranged, and no other floats become initializers."""

    def __init__(self, opset: int, room: float = math.inf) -> None:
        """`room` is how many elements may be computed now, in all."""
        self.opset, self._room = opset, room
        self.nodes: list[ir.Node] = []
        self.bodies: dict[ir.Graph, list[Value]] = {}
        """The branches and the insides of loops, each with its inputs and outputs."""
        self.values: dict[ir.Value, Value] = {}
        """All that nodes read and write."""
        self.prefix = ""
        """Starts the names of new values."""
        self.notes: list[str] = []
        """What a user of the model should know."""
        self._numbers = itertools.count()
        self._literals: dict[Operand, Value] = {}
        self._inferred: dict[Any, tuple[list[ir.Attr], list[Result]]] = {}
        self._axes: dict[Size, tuple[Value, int]] = {}
        self._dims: dict[Size, Value] = {}

    def close(self) -> None:
        """Forget the values. They refer to the builder, and that cycle would keep their arrays."""
        for table in (self.bodies, self.values, self._literals, self._axes, self._dims):
            table.clear()

    def require(self, opset: int) -> None:
        """Refuse to go on if the graph's opset is older."""
        if self.opset < opset:
            raise ValueError(f"it needs opset {opset} or later")

    def new_size(self) -> str:
        """A name for a size that nothing is known about."""
        return f"{UNNAMED}{next(self._numbers)}"

    def value(self, name: str, dtype: Any, shape: Iterable[Size | None]) -> Value:
        """A value that no node computes yet, such as an input. None is a size that nothing is known about."""
        sizes = tuple(self.new_size() if size is None else size for size in shape)
        x = Value(self, ir.Value(name=name), np.dtype(dtype), sizes)
        for axis, size in enumerate(sizes):
            if isinstance(size, str):
                self._axes.setdefault(size, (x, axis))
        return x

    def weight(self, array: np.ndarray, name: str, learnable: bool = False) -> Value:
        """A parameter or a constant of the source model. It is not copied, and never merged with an equal one."""
        return Value(self, ir.Value(name=name), array.dtype, array.shape, array, stored=True, learnable=learnable)

    def constant(self, value: Any, dtype: Any = None, sources: Sequence[Value] = ()) -> Value:
        """A value that is known now. If it was worked out from `sources` with a weight among them, it is a weight."""
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        if weights := [x for x in sources if x.stored]:
            return self.weight(array, weights[0].name, any(x.learnable for x in weights))
        x = Value(self, ir.Value(name=f"{self.prefix}constant"), array.dtype, array.shape, array)
        return x if array.size > _SMALL else self._literals.setdefault(_operand(x), x)

    def add(self, op: str, *operands: Any, count: int = 1, shape: Any = None, **attributes: Any) -> list[Value]:
        """Add a node with `count` outputs. `shape` is that of the first, where ONNX cannot infer all of it.

        A number takes the type of the first value among the data, a list is int64, and None is left out.
        """
        dtype = next((item.dtype for item in operands[op == "Where" :] if isinstance(item, Value)), None)
        inputs = [
            item
            if item is None or isinstance(item, Value)
            else self.constant(item, np.int64 if isinstance(item, list) else getattr(item, "dtype", dtype))
            for item in operands
        ]
        while inputs[-1] is None:
            inputs.pop()
        attributes = {name: item for name, item in attributes.items() if item is not None}
        reads, written = self._for_opset(op, inputs, attributes)
        types = tuple(_operand(x) if x else None for x in reads)
        if (key := (op, types, repr(written), count)) not in self._inferred:
            self._inferred[key] = infer_types(op, self.opset, types, written, count)
        checked, results = self._inferred[key]
        outputs = [self._output(op, *result, shape, not index) for index, result in enumerate(results)]
        if folded := self._fold(op, [x for x in inputs if x], attributes, outputs[0]):
            return [folded]
        for x in outputs:
            x.operands, x.attributes = inputs, attributes
        return self._append(op, reads, checked, outputs)

    def _append(
        self, op: str, inputs: Sequence[Value | None], attributes: Iterable[ir.Attr], outputs: list[Value]
    ) -> list[Value]:
        reads = [x.raw if x else None for x in inputs]
        self.nodes.append(ir.Node("", op, reads, attributes, outputs=[x.raw for x in outputs]))
        self.values.update((x.raw, x) for x in (*inputs, *outputs) if x)
        for x in outputs:
            x.op = op
        return outputs

    def _for_opset(
        self, op: str, inputs: list[Value | None], attributes: dict[str, Any]
    ) -> tuple[list[Value | None], dict[str, Any]]:
        since, names = ONCE_ATTRIBUTES.get(op, (0, ""))
        if self.opset >= since:
            return inputs, attributes
        moved = {}
        for name, x in itertools.zip_longest(names.split(), inputs[1:]):
            if x is not None:
                if name is None or x.array is None:
                    raise ValueError(f"it needs opset {since} or later")
                moved[name] = x.array.item() if name == "k" else x.array.tolist()
        return inputs[:1], attributes | moved

    def _output(self, op: str, dtype: np.dtype, sizes: list[Size | None] | None, shape: Any, is_first: bool) -> Value:
        if shape is not None and (is_first or sizes is None):
            found = sizes if sizes is not None and len(sizes) == len(shape) else shape
            sizes = [a if isinstance(a, int) or b is None else b for a, b in zip(found, shape, strict=True)]
        if sizes is None:
            raise ValueError(f"the rank of the result of {op} is not known before it runs")
        return self.value(self.prefix + op.lower(), dtype, sizes)

    def _fold(self, op: str, operands: list[Value], attributes: dict[str, Any], result: Value) -> Value | None:
        """The result as a constant, if it is one. If it is made of sizes instead, note them."""
        first, arrays = operands[0], [x.array for x in operands if x.array is not None]
        if op == "Shape":
            sizes = np.array(first.shape, object)
        elif op not in FOLDS or not self._is_worth_folding(op, operands, result):
            return None
        elif len(arrays) == len(operands):
            folded = self.constant(compute(op, arrays, attributes, result.dtype), sources=operands)
            self._room -= math.prod(map(int, folded.shape))
            is_form = first.stored and op in REARRANGEMENTS and op != "Concat"
            return first.forms.setdefault(f"{op} {attributes} {folded.shape}", folded) if is_form else folded
        elif result.dtype.kind != "i":
            return None
        elif op == "Cast" and first.sizes is not None and result.dtype.itemsize >= 4:
            sizes = first.sizes
        elif op == "Concat" and result.rank == 1 and result.shape[0] in range(_SMALL):
            sizes = np.array([size for x in operands for size in self.elements(x)], object)
        elif op in MOVES and first.sizes is not None and len(arrays) == len(operands) - 1:
            sizes = compute(op, [first.sizes, *arrays], attributes, object)
        else:
            return None
        if all(isinstance(size, int) for size in sizes.flat):
            return self.constant(sizes, result.dtype)
        result.sizes = sizes
        return None

    def _is_worth_folding(self, op: str, operands: list[Value], result: Value) -> bool:
        if self.keeps_weights and op not in REARRANGEMENTS and any(x.stored for x in operands):
            return False
        known = [size for size in result.shape if isinstance(size, int)]
        given = sum(x.array.size for x in operands if x.array is not None)
        return len(known) == result.rank and math.prod(known) <= min(given + self.growth, self._room)

    def elements(self, vector: Value) -> list[Size]:
        """What is known of the elements of a short vector of integers."""
        known = vector.sizes if vector.array is None else vector.array
        if known is not None:
            return known.ravel().tolist()
        length = vector.shape[0]
        if not isinstance(length, int):
            raise ValueError("the length of a list of sizes is not known before it runs")
        return [self.new_size() for _ in range(bounded(length, "the length of a list of sizes"))]

    def dim(self, size: Size) -> int | Value:
        """A size as a number, or else as the one int64 value of shape `[1]` that holds it."""
        if isinstance(size, int):
            return size
        if size not in self._dims:
            x, axis = self._axes[size]
            self._dims[size] = apply("Gather", apply("Shape", x), [axis])
        return self.as_dim(self._dims[size])

    def as_dim(self, x: Value) -> int | Value:
        """Take a computed int64 value of shape `[1]` for a size, so that the shapes made from it show it."""
        if x.array is not None:
            return x.array.item()
        if x.sizes is None:
            x.sizes = np.array([self.new_size()], object)
        x.is_dim = True
        self._dims.setdefault(x.sizes.item(), x)
        return x

    def body(self, start: int, inputs: list[Value], outputs: Sequence[Value], hoist: bool = False) -> ir.Graph:
        """Move the nodes from number `start` on into a graph. `hoist` leaves those that do not depend on its inputs."""
        own = [apply("Identity", x) for x in outputs]
        recent, self.nodes[start:] = self.nodes[start:], []
        inner, moved = {x.raw for x in (*inputs, *own)}, []
        for node in recent:
            if hoist and inner.isdisjoint([*node.inputs, *node.outputs]):
                self.nodes.append(node)
            else:
                moved.append(node)
                inner.update(node.outputs)
        self._dims = {size: x for size, x in self._dims.items() if x.raw not in inner}
        body = ir.Graph([x.raw for x in inputs], [x.raw for x in own], nodes=moved, name="body")
        self.bodies[body] = [*inputs, *own]
        return body

    def add_control(
        self, op: str, inputs: Sequence[Value | None], outputs: list[Value], **attributes: Any
    ) -> list[Value]:
        """Add an If, a Loop or a Scan with its bodies. Its `outputs` are new values, whose types the caller knows."""
        return self._append(op, inputs, ir.convenience.convert_attributes(attributes), outputs)


def apply(op: str, *operands: Any, **attributes: Any) -> Value:
    """The one output of a node, which is added to the graph of its operands."""
    return next(item for item in operands if isinstance(item, Value)).graph.add(op, *operands, **attributes)[0]


def ancestors(results: Iterable[Value]) -> list[Value]:
    """The results and all that they are computed from, each after its operands."""
    order, seen, waiting = [], set(), [(x, False) for x in results]
    while waiting:
        x, is_ready = waiting.pop()
        if is_ready:
            order.append(x)
        elif x not in seen:
            seen.add(x)
            waiting += [(x, True), *((operand, False) for operand in x.operands if operand)]
    return order


def fold_weights(result: Value) -> Value:
    """`result` as a constant if it is computed from constants, even in a graph that keeps its weights."""
    known: dict[Value, Value] = {}
    steps = [x for x in ancestors([result]) if x.array is None]
    if any(x.op not in FOLDS and x.op != "Identity" for x in steps):
        return result
    for x in steps:
        operands = [known.get(operand, operand) for operand in x.operands if operand]
        arrays = [operand.array for operand in operands if operand.array is not None]
        array = arrays[0] if x.op == "Identity" else compute(x.op, arrays, x.attributes, x.dtype)
        known[x] = x.graph.constant(array, sources=operands)
    return known.get(result, result)

"""An ONNX graph under construction, in which every value has a type, a rank and whatever sizes can be known.

Rules write nodes in the newest form. Where an older opset takes an attribute for an input, it is moved here.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from recntk.formats.paddle.folding import ARITHMETIC, FOLDING_ROOM, MOVES, is_worth_folding

Size = int | str
"""A number, or the name of a size that is known at run time. Equal names are equal sizes."""
UNNAMED = "?"
"""Starts the names of sizes that are not those of an input."""

_SMALL = 64
_POSITIVE = ("strides", "dilations", "kernel_shape", "group", "blocksize", "hidden_size")
# The opset from which an op takes these as inputs, after its first.
_ONCE_ATTRIBUTES = {
    "Clip": (11, "min max"), "Pad": (11, "pads value"), "Slice": (10, "starts ends axes"), "TopK": (10, "k"),
    "Split": (13, "split"), "Squeeze": (13, "axes"), "Unsqueeze": (13, "axes"), "ReduceSum": (13, "axes"),
    **{f"Reduce{name}": (18, "axes") for name in ("Max", "Min", "Mean", "Prod", "L1", "L2", "LogSumExp")},
}  # fmt: skip


@dataclass(eq=False)
class Value:
    """A tensor of the graph. Arithmetic on it adds nodes."""

    graph: Graph
    name: str
    dtype: np.dtype
    shape: tuple[Size, ...]
    array: np.ndarray | None = None
    """Its value, if it is a constant."""
    sizes: np.ndarray | None = None
    """Its elements as `Size` objects, if it was made from shapes."""

    @property
    def rank(self) -> int:
        """How many axes it has."""
        return len(self.shape)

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


def _is_number(operand: Any, number: int) -> bool:
    if isinstance(operand, Value) and operand.array is not None and not operand.shape:
        operand = operand.array.item()
    return isinstance(operand, int | float) and operand == number


@dataclass
class Step:
    """An ONNX node."""

    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any]


@dataclass
class Body:
    """A branch or the inside of a loop, as the attribute of a step."""

    inputs: list[Value]
    steps: list[Step]
    outputs: list[Value]


def bounded(count: int, what: str, limit: int = 1 << 16) -> int:
    """A count from the file, for which the conversion itself allocates memory."""
    if not 0 <= count <= limit:
        raise ValueError(f"{what} must be from 0 to {limit}, and is {count}")
    return count


@functools.cache
def _schema(op: str, opset: int) -> onnx.defs.OpSchema:
    if not onnx.defs.has(op, opset):
        first = next(version for version in range(opset, 100) if onnx.defs.has(op, version))
        raise ValueError(f"it needs opset {first} or later, for {op}")
    return onnx.defs.get_schema(op, opset)


class Graph:
    """Collects steps in order. Those that no output needs are dropped at the end."""

    def __init__(self, opset: int, weights: int) -> None:
        """`weights` is how many numbers the parameters have, which bounds how many are computed now."""
        self.opset = opset
        self._room = FOLDING_ROOM + 8 * weights
        self.steps: list[Step] = []
        self.scope = ""
        """Starts the names of new values."""
        self.notes: list[str] = []
        """What a user of the converted model should know."""
        self._numbers = itertools.count()

    def require(self, opset: int) -> None:
        """Refuse to go on if the graph's opset is older."""
        if self.opset < opset:
            raise ValueError(f"it needs opset {opset} or later")

    def new_size(self) -> str:
        """A name for a size that nothing is known about."""
        return f"{UNNAMED}{next(self._numbers)}"

    def constant(self, value: Any, dtype: Any = None, name: str = "") -> Value:
        """A value that is known now."""
        array = np.asarray(value, dtype)
        return Value(self, name or f"{self.scope}/constant", array.dtype, array.shape, array)

    def add(self, op: str, *operands: Any, count: int = 1, shape: Any = None, **attributes: Any) -> list[Value]:
        """Add a node with `count` outputs. `shape` is that of the first, where ONNX cannot infer all of it.

        A number takes the type of the last value among the operands, a list is int64, and None is left out.
        """
        dtype = next((item.dtype for item in reversed(operands) if isinstance(item, Value)), None)
        inputs = [
            item
            if item is None or isinstance(item, Value)
            else self.constant(item, np.int64 if isinstance(item, list) else getattr(item, "dtype", dtype))
            for item in operands
        ]
        while inputs[-1] is None:
            inputs.pop()
        step = self._for_opset(Step(op, inputs, [], {k: v for k, v in attributes.items() if v is not None}))
        step.outputs = self._infer(step, count, shape)
        self._fold(op, inputs, attributes, step.outputs[0])
        if step.outputs[0].array is None:
            self.steps.append(step)
        return step.outputs

    def _for_opset(self, step: Step) -> Step:
        since, names = _ONCE_ATTRIBUTES.get(step.op, (0, ""))
        if self.opset >= since:
            return step
        for name, value in itertools.zip_longest(names.split(), step.inputs[1:]):
            if value is not None:
                if name is None or value.array is None:
                    raise ValueError(f"it needs opset {since} or later")
                step.attributes[name] = value.array.item() if name == "k" else value.array.tolist()
        return Step(step.op, step.inputs[:1], [], step.attributes)

    def _infer(self, step: Step, count: int, shape: Any) -> list[Value]:
        names = ["" if value is None else f"in{index}" for index, value in enumerate(step.inputs)]
        for name in _POSITIVE:
            if name in step.attributes and np.min(step.attributes[name], initial=1) < 1:
                raise ValueError(f"its {name} must be positive, not {step.attributes[name]}")
        node = helper.make_node(step.op, names, [f"out{index}" for index in range(count)], **step.attributes)
        types, data = {}, {}
        for name, value in zip(names, step.inputs, strict=True):
            if value is not None:
                types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
                if value.array is not None and value.array.size <= _SMALL:
                    data[name] = numpy_helper.from_array(value.array, name)
            else:
                types[name] = onnx.TypeProto()
        try:
            inferred = shape_inference.infer_node_outputs(_schema(step.op, self.opset), node, types, data)
        except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            reason = str(error).splitlines()[0]
            raise ValueError(f"ONNX refuses {step.op} in opset {self.opset}: {reason}") from None
        outputs: list[Value] = []
        for name in node.output:
            tensor = inferred[name].tensor_type
            sizes = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim]
            if shape is not None and (not outputs or not tensor.HasField("shape")):
                found = sizes if len(sizes) == len(shape) else shape
                sizes = [a if isinstance(a, int) or b is None else b for a, b in zip(found, shape, strict=True)]
            elif not tensor.HasField("shape"):
                raise ValueError(f"the rank of the result of {step.op} is not known before it runs")
            known = tuple(self.new_size() if size is None else size for size in sizes)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            outputs.append(Value(self, f"{self.scope}/{step.op}", dtype, known))
        return outputs

    def _fold(self, op: str, inputs: list[Value | None], attributes: dict[str, Any], result: Value) -> None:
        values = [value for value in inputs if value is not None]
        arrays = [value.array for value in values if value.array is not None]
        if op == "Shape":
            sizes = np.array(values[0].shape, object)
        elif (op not in MOVES and op not in ARITHMETIC) or not is_worth_folding(result.shape, arrays, self._room):
            return
        elif len(arrays) == len(values):
            with np.errstate(all="ignore"):
                folded = (MOVES.get(op) or ARITHMETIC[op])(*arrays, **attributes)
                result.array = np.asarray(folded).astype(result.dtype, copy=False)
            self._room -= result.array.size
            return
        elif result.dtype.kind != "i":
            return
        elif op == "Cast" and values[0].sizes is not None and result.dtype.itemsize >= 4:
            sizes = values[0].sizes
        elif op == "Concat" and result.rank == 1 and result.shape[0] in range(_SMALL):
            sizes = np.array([size for value in values for size in self.elements(value)], object)
        elif op in MOVES and values[0].sizes is not None and len(arrays) == len(values) - 1:
            sizes = np.array(MOVES[op](values[0].sizes, *arrays, **attributes), object)
        else:
            return
        if all(isinstance(size, int) for size in sizes.flat):
            result.array = sizes.astype(result.dtype)
        else:
            result.sizes = sizes

    def elements(self, vector: Value) -> list[Size]:
        """What is known of the elements of a short vector of integers."""
        known = vector.sizes if vector.array is None else vector.array
        if known is not None:
            return known.ravel().tolist()
        length = vector.shape[0]
        if not isinstance(length, int):
            raise ValueError("the length of a list of sizes is not known before it runs")
        return [self.new_size() for _ in range(bounded(length, "the length of a list of sizes"))]


def apply(op: str, *operands: Any, **attributes: Any) -> Value:
    """The one output of a node, which is added to the graph of its operands."""
    return next(item for item in operands if isinstance(item, Value)).graph.add(op, *operands, **attributes)[0]

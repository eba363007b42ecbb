"""ONNX tensors as expressions, which rules build without a graph to add them to.

Only what a result needs is ever written, so a rule may replace the work of earlier ones by not reading it. Ops are
given in the form of opset 18. Rearranging a constant gives a constant.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

Dim: TypeAlias = "int | Tensor"
"""A size: a number, or an int64 tensor of shape `[1]` if only the data tells it."""

END = 2**63 - 1
"""A bound of Slice that lies beyond any axis."""


@dataclass(eq=False)
class Call:
    """One ONNX node. None stands for an omitted input."""

    op: str
    inputs: list[Tensor | None]
    attrs: dict[str, Any]
    outputs: list[Tensor] = field(default_factory=list)


@dataclass(eq=False)
class Tensor:
    """The output of a `call`, a constant with a `value`, or else an input of a graph."""

    dtype: Any
    call: Call | None = None
    value: np.ndarray | None = None
    dims: list[Dim] | None = None
    """The shape, where it has been noted."""
    label: str = ""
    """A wish for its name."""
    pinned: bool = False
    """Whether its node must appear under that name, and so cannot be merged into another."""
    stored: bool = False
    """Whether the value comes from the model's parameters or constants."""
    learnable: bool = False
    forms: dict[str, Tensor] = field(default_factory=dict)
    """The rearrangements of a constant so far, so that a weight which is shared stays so."""

    def __add__(self, other: Any) -> Tensor:
        return op("Add", self, other)

    def __sub__(self, other: Any) -> Tensor:
        return op("Sub", self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return op("Sub", other, self)

    def __mul__(self, other: Any) -> Tensor:
        return op("Mul", self, other)

    def __truediv__(self, other: Any) -> Tensor:
        return op("Div", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def made_by(self, name: str) -> Call | None:
        """The call that computes this, if it is of that op and may be merged into another."""
        return self.call if self.call and self.call.op == name and not self.pinned else None

    def number(self) -> float | None:
        """The value, if this is one number that training does not change."""
        return self.value.item() if self.value is not None and self.value.size == 1 and not self.learnable else None


class Body:
    """The graph in an attribute of Scan. Whatever does not depend on its inputs is computed outside."""

    def __init__(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        self.inputs, self.outputs, self.calls = inputs, outputs, list[Call]()
        inner, results = set(inputs), set(outputs)
        for node in ordered_calls(outputs):
            if not inner.isdisjoint(node.inputs) or not results.isdisjoint(node.outputs):
                self.calls.append(node)
                inner.update(node.outputs)
        self.captured = [x for node in self.calls for x in node.inputs if x and x not in inner]


def ordered_calls(results: Iterable[Tensor]) -> list[Call]:
    """The calls that the results need, each after those that it reads."""
    order: list[Call] = []
    seen: set[Call] = set()
    path: list[tuple[Call | None, Iterator[Tensor]]] = [(None, iter(results))]
    while path:
        node = next((x.call for x in path[-1][1] if x.call and x.call not in seen), None)
        if node is not None:
            seen.add(node)
            captured = node.attrs["body"].captured if "body" in node.attrs else []
            path.append((node, filter(None, [*node.inputs, *captured])))
        elif done := path.pop()[0]:
            order.append(done)
    return order


def release(tensors: Iterable[Tensor]) -> None:
    """Take written expressions apart. They are cyclic, so their weights would wait for the cycle collector."""
    waiting = list(tensors)
    while waiting:
        x = waiting.pop()
        waiting += [*x.forms.values(), *(dim for dim in x.dims or () if isinstance(dim, Tensor))]
        if x.call is not None:
            body = x.call.attrs.get("body")
            waiting += filter(None, [*x.call.inputs, *x.call.outputs, *(body.outputs if body else ())])
        x.call, x.value, x.dims, x.forms = None, None, None, {}


_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or"}
_RESULT_TYPES = dict.fromkeys(_TESTS, np.bool_) | dict.fromkeys(("Shape", "ArgMax", "ArgMin"), np.int64)
_NO_DOUBLES = {
    "Acos", "Asin", "Asinh", "Atan", "Atanh", "AveragePool", "Conv", "ConvTranspose", "Cosh", "Elu", "GRU",
    "GlobalAveragePool", "GlobalMaxPool", "Hardmax", "LSTM", "MaxRoiPool", "RNN", "Sinh", "Tan",
}  # fmt: skip
"""ONNX Runtime has these for float32 only."""
_FOLDS: dict[str, Callable[..., np.ndarray]] = {
    "Cast": lambda x, to: x.astype(to),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Reshape": lambda x, shape: x.reshape(shape),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}


_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = _FOLDS | {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Reciprocal": np.reciprocal, "Exp": np.exp, "Log": np.log,
    "Softplus": lambda x: np.logaddexp(x, 0), "Less": np.less, "Equal": np.equal, "Where": np.where,
    "Identity": np.asarray,
}  # fmt: skip


def constant(value: Any, dtype: Any = np.int64) -> Tensor:
    """A constant that is no part of the model's weights."""
    with np.errstate(over="ignore"):
        array = np.asarray(value, dtype)
    return Tensor(array.dtype.type, value=array, dims=list(array.shape))


def derived(value: np.ndarray, sources: Sequence[Tensor]) -> Tensor:
    """A constant that was worked out from others, and takes their place as a weight."""
    result = constant(value, value.dtype)
    result.stored, result.learnable = any(x.stored for x in sources), any(x.learnable for x in sources)
    result.label = next((x.label for x in sources if x.stored), "")
    return result


def fold_constants(x: Tensor) -> Tensor:
    """`x` as a constant if it is simple arithmetic on constants, such as a weight times a stabilizer's factor."""
    known: dict[Tensor | None, Tensor] = {}
    for node in ordered_calls([x]):
        operands = [known.get(operand, operand) for operand in node.inputs if operand]
        if node.op not in _ARITHMETIC or any(operand.value is None for operand in operands):
            return x
        with np.errstate(all="ignore"):
            value = _ARITHMETIC[node.op](*(operand.value for operand in operands), **node.attrs)
        known[node.outputs[0]] = derived(np.asarray(value, node.outputs[0].dtype), operands)
    return known.get(x, x)


def call(name: str, inputs: Sequence[Tensor | None], dtypes: Sequence[Any], **attrs: Any) -> list[Tensor]:
    """The outputs of a node, which have these element types."""
    node = Call(name, list(inputs), attrs)
    node.outputs = [Tensor(dtype, node) for dtype in dtypes]
    return node.outputs


def op(name: str, *operands: Any, **attrs: Any) -> Tensor:
    """An op's first output. A number among the operands takes the type of the data, and a list is one of int64."""
    data = operands[1:] if name == "Where" else operands
    dtype = next(x.dtype for x in data if isinstance(x, Tensor))
    inputs = [
        x if x is None or isinstance(x, Tensor) else constant(x, np.int64 if isinstance(x, list) else dtype)
        for x in operands
    ]
    if name in _FOLDS and len(known := [x for x in inputs if x and x.value is not None]) == len(inputs):
        result = derived(_FOLDS[name](*(x.value for x in known), **attrs), known)
        return result if name == "Concat" else known[0].forms.setdefault(f"{name} {attrs} {result.dims}", result)
    if dtype is np.float64 and name in _NO_DOUBLES:
        return cast(op(name, *(cast(x, np.float32) if x and x.dtype is dtype else x for x in inputs), **attrs), dtype)
    return call(name, inputs, [attrs["to"] if name == "Cast" else _RESULT_TYPES.get(name, dtype)], **attrs)[0]


def cast(x: Tensor, dtype: Any) -> Tensor:
    """`x` with this element type."""
    if x.dtype is dtype:
        return x
    result = op("Cast", x, to=dtype)
    result.dims = x.dims
    return result


def size(x: Tensor, axis: int) -> Dim:
    """The size of one axis."""
    return x.dims[axis] if x.dims is not None else op("Gather", op("Shape", x), [axis])


def product(dims: Sequence[Dim]) -> Dim:
    """The product of sizes."""
    known, unknown = math.prod(d for d in dims if isinstance(d, int)), [d for d in dims if isinstance(d, Tensor)]
    factors: list[Dim] = [*unknown, known] if known != 1 or not unknown else [*unknown]
    return functools.reduce(operator.mul, factors)


def quotient(whole: Dim, part: Dim) -> Dim:
    """One size divided by another."""
    if isinstance(whole, int) and isinstance(part, int):
        return whole // part
    return whole if part == 1 else op("Div", whole, part)


def vector(dims: Sequence[Dim]) -> Tensor:
    """Sizes as one tensor."""
    parts = [d if isinstance(d, Tensor) else constant([d]) for d in dims]
    return concat(parts, 0) if parts else constant([])


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Tensors joined along an axis."""
    return parts[0] if len(parts) == 1 else op("Concat", *parts, axis=axis)


def _shaped(x: Tensor, dims: Sequence[Dim]) -> Tensor:
    if x.value is None:
        x.dims = list(dims)
    return x


def _fits(x: Tensor, dims: Sequence[Dim]) -> bool:
    """Whether `x`, which has as many elements as `dims` say, has that shape."""
    return x.dims is not None and len(x.dims) == len(dims) and sum(map(operator.ne, x.dims, dims)) <= 1


def reshape(x: Tensor, dims: Sequence[Dim]) -> Tensor:
    """`x` in another shape. Reshapes in a row become one, or none."""
    while not _fits(x, dims) and (earlier := x.made_by("Reshape")) and earlier.inputs[0]:
        x = earlier.inputs[0]
    if _fits(x, dims):
        return x
    lone = sum(isinstance(d, Tensor) for d in dims) == 1
    return _shaped(op("Reshape", x, vector([-1 if lone and isinstance(d, Tensor) else d for d in dims])), dims)


def expand(x: Tensor, dims: Sequence[Dim]) -> Tensor:
    """`x` broadcast to a shape."""
    if x.dims == list(dims):
        return x
    return _shaped(op("Expand", x, vector(dims)), dims)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    """`x` with its axes in this order."""
    if list(order) == sorted(order):
        return x
    result = op("Transpose", x, perm=list(order))
    return result if x.dims is None else _shaped(result, [x.dims[axis] for axis in order])


def unsqueeze(x: Tensor, first: int, count: int = 1) -> Tensor:
    """`x` with `count` axes of size 1 inserted before axis `first`."""
    if count <= 0:
        return x
    result = op("Unsqueeze", x, list(range(first, first + count)))
    return result if x.dims is None else _shaped(result, [*x.dims[:first], *[1] * count, *x.dims[first:]])


def cut(x: Tensor, axis: int, start: Dim, stop: Dim) -> Tensor:
    """A range of one axis, with Python's meaning of negative bounds."""
    if x.value is not None and isinstance(start, int) and isinstance(stop, int):
        return derived(x.value[(*[slice(None)] * axis, slice(start, stop))], [x])
    return op("Slice", x, vector([start]), vector([stop]), [axis])


def count_to(stop: Dim) -> Tensor:
    """The numbers from 0 up to `stop`."""
    if isinstance(stop, int):
        return constant(np.arange(stop))
    return _shaped(op("Range", 0, op("Squeeze", stop, [0]), 1), [stop])


def reduce(kind: str, x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor:
    """ReduceSum, ReduceMax and so on, over one axis at least."""
    return op(f"Reduce{kind}", x, list(axes), keepdims=int(keep))


def select(test: Tensor, yes: Tensor, no: float) -> Tensor:
    """`yes` where the test holds, and a number elsewhere."""
    return _shaped(op("Where", test, yes, no), yes.dims) if yes.dims is not None else op("Where", test, yes, no)

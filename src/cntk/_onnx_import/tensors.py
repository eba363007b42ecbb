"""An ONNX tensor during import, and element-wise operations on it. Operations on known values are done at once."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cntk import ops
from cntk._base.axes import BATCH
from cntk._base.shapes import FLOATS
from cntk._graph.blocks import PREFIX
from cntk._graph.variables import Constant, Parameter, Stored, Variable, as_variable
from cntk._onnx.files import check_count
from cntk._onnx_import.exact import exact_op
from cntk._onnx_import.sizes import (
    Dim,
    Dims,
    DynamicAxisError,
    Size,
    are_equal,
    as_shape,
    dynamic_symbols,
    is_dynamic,
    laid_along,
    measured,
    retyped,
    static_dims,
    static_part,
)
from cntk._values.arrays import NDArrayView
from cntk.ops._build import broadcast_op

BOOL, INT64, FLOAT32, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32), np.dtype(np.float64)
SINGLE_LIMIT = 2**24
"""float32 holds every whole number up to here."""


def storage_type(dtype: np.dtype) -> Any:
    """The CNTK type that holds any value of an ONNX type, apart from integers of 2^53 and more."""
    if dtype.kind in "iu" and dtype.itemsize >= 4:
        return np.float64
    return dtype.type if dtype.type in FLOATS else np.float32


def check_exact(array: np.ndarray, name: str) -> None:
    """Refuse an array of integers that float64 would round."""
    large = array[np.abs(array.astype(FLOAT64)) >= 2**53].tolist() if array.dtype.kind in "iu" else []
    if lost := [number for number in large if float(number) != number]:
        raise ValueError(f"the {array.dtype} constant {name!r} holds {lost[0]}, and CNTK has no integers above 2^53")


@dataclass(eq=False)
class Tensor:
    """A value with ONNX's axes and element type: a known array, a variable of the graph, or both.

    The variable has a static axis for each of `dims` that is not purely dynamic. It may lack a dynamic axis that
    `dims` has; then it is the same all along that axis.
    """

    dims: Dims
    dtype: np.dtype
    held: Variable | None = None
    value: np.ndarray | None = None
    """Has the type `object` if some of the elements are a `Size`."""
    name: str = ""
    is_stored: bool = False
    """Whether the value comes from an initializer, as learned values do."""
    is_fixed: bool = False
    """Whether the file says that the value is not to be learned."""
    _leaves: dict[Any, Stored] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        axes = [symbol.axis == BATCH for symbol in dynamic_symbols(*self.dims)]
        if len(set(axes)) < len(axes):
            raise DynamicAxisError(f"a tensor of shape {list(self.dims)} has two batch axes or two sequence axes")

    @property
    def rank(self) -> int:
        """The number of axes in ONNX."""
        return len(self.dims)

    @property
    def is_known(self) -> bool:
        """Whether operations on this tensor are done at once, and leave nothing in the graph."""
        return self.held is None

    @property
    def is_float(self) -> bool:
        """Whether the ONNX type is neither an integer nor a boolean."""
        return self.dtype.kind not in "iub"

    @property
    def is_symbolic(self) -> bool:
        """Whether the value is known in terms of unknown sizes."""
        return self.value is not None and self.value.dtype == object

    @property
    def array(self) -> np.ndarray:
        """The value, which must not depend on the model's data."""
        if self.value is None:
            raise ValueError(f"its input {self.name!r} must be a constant, but is computed from the model's data")
        return self.value

    @property
    def storage(self) -> Any:
        """The CNTK type that holds the tensor. Integers are float32 where they are known to fit, as indices are."""
        if self.dtype.kind not in "iu":
            return storage_type(self.dtype)
        if self.held is not None:
            return np.float64 if self.held.dtype is np.float64 else np.float32
        is_small = not self.is_symbolic and np.abs(self.array.astype(FLOAT64)).max(initial=0) <= SINGLE_LIMIT
        return np.float32 if is_small else np.float64

    @property
    def variable(self) -> Variable:
        """The tensor in the graph."""
        return self.typed(self.storage)

    def typed(self, dtype: Any) -> Variable:
        """The tensor in the graph, with this CNTK type."""
        if self.held is None and not self.is_symbolic:
            return self._leaf(Constant, dtype)
        variable = self.held
        if variable is None:
            variable = ops.reshape(
                ops.splice(*[ops.reshape(measured(n), 1) for n in self.array.flat]), self.dims
            ).output
        return retyped(variable, dtype)

    def _leaf(self, kind: type[Stored], dtype: Any) -> Stored:
        if (kind, dtype) not in self._leaves:
            if not self.array.size:
                raise ValueError(f"CNTK has no empty tensors, and this one has shape {list(self.dims)}")
            check_exact(self.array, self.name)
            with np.errstate(over="ignore"):
                data = np.array(self.array, dtype, order="C")
            self._leaves[kind, dtype] = kind._holding(NDArrayView.wrap(data, None), self.name)
        return self._leaves[kind, dtype]

    def learned(self) -> Tensor:
        """This tensor as a parameter, if it is a known array of floats."""
        if not self.is_known or not self.is_float or self.is_symbolic or self.is_fixed:
            return self
        return Tensor(self.dims, self.dtype, self._leaf(Parameter, storage_type(self.dtype)), self.value, self.name)

    def holding(self, variable: Any, dims: Sequence[Dim] | None = None, dtype: Any = None) -> Tensor:
        """A tensor for a variable or function, with this tensor's sizes and type unless others are given."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        return Tensor(self.dims if dims is None else tuple(dims), dtype, as_variable(variable))

    def knowing(self, value: Any, dtype: Any = None) -> Tensor:
        """A tensor for an array that was computed from this one's."""
        x = known(value, self.dtype if dtype is None else dtype, self.name, self.is_stored)
        x.is_fixed = self.is_fixed
        return x

    def place(self, axis: int) -> int:
        """The static axis of the variable that is this axis of the tensor."""
        if dynamic_symbols(self.dims[axis]):
            raise DynamicAxisError(
                f"it works along axis {axis} of shape {list(self.dims)}, which is a batch or sequence axis"
            )
        return len(static_dims(self.dims[:axis]))

    def exact(self) -> Variable:
        """The variable with each known size in its shape, where `unpack_batch` may have left it free."""
        variable = self.variable
        for place, size in enumerate(as_shape(static_dims(self.dims))):
            if variable.shape[place] < 0 < size:
                variable = ops.reshape(variable, size, place, place + 1).output
        return variable

    def spread(self, variable: Variable | None = None) -> Variable:
        """The variable, or one that stands for it, with every dynamic axis that the tensor has."""
        variable = self.variable if variable is None else variable
        for symbol in sorted(dynamic_symbols(*self.dims), key=lambda symbol: symbol.axis == BATCH):
            if symbol.axis not in variable.dynamic_axes:
                variable = laid_along(variable, symbol.ones)
        return variable

    def __add__(self, other: Any) -> Tensor:
        return each("Plus", self, other)

    def __sub__(self, other: Any) -> Tensor:
        return each("Minus", self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return each("Minus", other, self)

    def __mul__(self, other: Any) -> Tensor:
        return each("ElementTimes", self, other)

    def __truediv__(self, other: Any) -> Tensor:
        return each("recntk.Divide", self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return each("recntk.Divide", other, self)

    def __neg__(self) -> Tensor:
        return each("Negate", self)

    def __abs__(self) -> Tensor:
        return each("Abs", self)

    def __lt__(self, other: Any) -> Tensor:
        return each("Less", self, other)

    def __gt__(self, other: Any) -> Tensor:
        return each("Greater", self, other)

    __radd__, __rmul__ = __add__, __mul__


def known(value: Any, dtype: Any = None, name: str = "", is_stored: bool = False) -> Tensor:
    """A tensor for an array, whose elements may be sizes."""
    array = np.asarray(value)
    dtype = np.dtype(array.dtype if dtype is None else dtype)
    if array.dtype != object or not any(isinstance(element, Size) for element in array.flat):
        with np.errstate(all="ignore"):
            array = array.astype(dtype, copy=False)
    return Tensor(array.shape, dtype, None, array, name, is_stored)


def as_integer(x: Tensor, dtype: np.dtype, source: str) -> Tensor:
    """Numbers cut off towards zero and wrapped round into an integer type. `source` names the op in an error."""
    if x.is_known and not x.is_symbolic:
        if not (np.abs(x.array.astype(FLOAT64)) < 2**53).all():
            raise ValueError(f"it gives a number that is NaN or 2^53 or more, which CNTK cannot hold as an {dtype}")
        return x.knowing(x.array.astype(INT64), dtype)
    whole = exact_op("Integer", [x.typed(np.float64)], type=dtype.name, source=source)
    return x.holding(retyped(whole, storage_type(dtype)), dtype=dtype)


def cast(x: Tensor, dtype: Any) -> Tensor:
    """The tensor with another type. Fractions are cut off towards zero, and integers that do not fit wrap round."""
    dtype = np.dtype(dtype)
    if dtype == x.dtype:
        return x
    is_whole = not x.is_symbolic or all(n.is_whole for n in x.array.flat if isinstance(n, Size))
    if dtype == BOOL:
        return x.knowing(x.array != 0, dtype) if x.is_known and not x.is_symbolic else each("NotEqual", x, 0)
    if x.is_known and (not x.is_symbolic or dtype.kind not in "iu"):
        return x.knowing(x.array, dtype)
    if x.is_known and is_whole and dtype.itemsize >= 4:
        return x.knowing(np.frompyfunc(lambda n: n if isinstance(n, Size) else int(n), 1, 1)(x.array), dtype)
    if dtype.kind not in "iu":
        return x.holding(x.typed(storage_type(dtype)), dtype=dtype)
    if not x.is_float and np.can_cast(x.dtype, dtype):
        return x.holding(x.variable, dtype=dtype)
    return as_integer(x, dtype, "Cast")


def _joint(left: Dim, right: Dim) -> Dim | None:
    if left == 1 or right == 1:
        return right if left == 1 else left
    ours, theirs = dynamic_symbols(left), dynamic_symbols(right)
    if ours and theirs and left == right and str(left) == str(right):
        return left
    if ours or theirs:
        if bool(ours) != bool(theirs) and all(symbol.declared_one for symbol in ours + theirs):
            return (left if ours else right) if static_part(left) == static_part(right) else None
        raise DynamicAxisError(f"it pairs axes of sizes {left} and {right}")
    if isinstance(left, int) and isinstance(right, int):
        return left if left == right else None
    return right if isinstance(right, int) else left


def joint_dims(*shapes: Sequence[Dim]) -> Dims:
    """The shape to which these broadcast."""
    joint: list[Any] = []
    for shape in shapes:
        joint = [_joint(*pair) for pair in itertools.zip_longest(joint, reversed(shape), fillvalue=1)]
        if None in joint:
            raise ValueError(f"the shapes {', '.join(str(list(shape)) for shape in shapes)} do not broadcast")
    return tuple(reversed(joint))


def aligned(x: Tensor, dims: Dims) -> Tensor:
    """The tensor without those of its axes of size 1 that broadcast along a dynamic axis of `dims`."""
    spare = [axis for axis in range(x.rank) if x.dims[axis] == 1 and is_dynamic(dims[axis - x.rank])]
    if not spare:
        return x
    if x.is_known:
        return x.knowing(x.array.squeeze(tuple(spare)))
    variable = x.variable
    for place in reversed([x.place(axis) for axis in spare]):
        variable = ops.reshape(variable, (), place, place + 1).output
    return x.holding(variable, [dim for axis, dim in enumerate(x.dims) if axis not in spare])


def widest(tensors: Sequence[Tensor]) -> Any:
    """The CNTK type in which to combine these."""
    types = [x.storage for x in tensors if not (x.is_known and x.is_float)] or [x.storage for x in tensors]
    return max(types, key=lambda dtype: np.dtype(dtype).itemsize)


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Plus": np.add,
    "Minus": np.subtract,
    "ElementTimes": np.multiply,
    "Negate": np.negative,
    "Select": np.where,
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **_ON_SIZES,
    **{op: getattr(np, op.lower()) for op in ("Abs", "Floor", "Exp", "Sqrt", "Sin", "Cos", "Less", "Greater")},
    **{PREFIX + op: getattr(np, op.lower()) for op in ("Divide", "Fmod", "Log", "Round", "Sqrt")},
    **dict.fromkeys(("Pow", PREFIX + "Pow"), np.power),
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "LessEqual": np.less_equal,
    "GreaterEqual": np.greater_equal,
    "Clip": np.clip,
}
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")


def _folded(op: str, tensors: Sequence[Tensor]) -> Any:
    """The result for known operands, or None if it has to be computed in the graph."""
    arrays = [x.array.astype(np.int8) if x.dtype == BOOL else x.array for x in tensors]
    is_symbolic = any(x.is_symbolic for x in tensors)
    if is_symbolic and op in ("Equal", "NotEqual"):
        verdicts = np.asarray(np.frompyfunc(are_equal, 2, 1)(*arrays))
        return None if None in verdicts.ravel().tolist() else verdicts.astype(BOOL) == (op == "Equal")
    fold = (_ON_SIZES if is_symbolic else _ON_NUMBERS).get(op)
    with np.errstate(all="ignore"):
        return None if fold is None else fold(*arrays)


def each(op: str, *operands: Any) -> Tensor:
    """An element-wise primitive or exact op on tensors and numbers, which broadcast. Numbers take the tensors' type."""
    typical = [x for x in operands[op == "Select" :] if isinstance(x, Tensor)]
    dtype = typical[0].dtype if typical else FLOAT32
    tensors = [x if isinstance(x, Tensor) else known(x, FLOAT32 if dtype == BOOL else dtype) for x in operands]
    dims, result = joint_dims(*(x.dims for x in tensors)), BOOL if op in _COMPARISONS else dtype
    if all(x.is_known for x in tensors):
        check_count(dims)
        if (value := _folded(op, tensors)) is not None:
            return max(tensors, key=lambda x: (x.is_stored, x.array.size)).knowing(value, result)
    common = widest([x for x in tensors if x.is_float and x.dtype == dtype] or tensors)
    variables = [aligned(x, dims).typed(common) for x in tensors]
    variable = exact_op(op.removeprefix(PREFIX), variables) if PREFIX in op else broadcast_op(op, variables).output
    return Tensor(dims, result, variable if result.kind in "iu" else retyped(variable, storage_type(result)))


def where(condition: Tensor, if_true: Any, if_false: Any) -> Tensor:
    """One of two values for each element."""
    return each("Select", condition, if_true, if_false)


def through(op: Callable[..., Any], x: Tensor, *arguments: Any) -> Tensor:
    """One of CNTK's ops that keep their operand's shape."""
    return x.holding(op(x.variable, *arguments))

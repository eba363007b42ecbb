"""Variables: the edges of the graph. Inputs, placeholders, parameters and constants are its leaves.

Members that begin with an underscore are for the whole package. They are not public because a Function answers to
every public name of its output variable, and each such name would hide a layer that a user has called so.
"""

from __future__ import annotations

import enum
import itertools
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cntk._base.axes import BATCH, SEQUENCE, UNKNOWN_AXES, Axes, as_dynamic_axes
from cntk._base.options import default_override_or, option
from cntk._base.shapes import (
    CODE_OF_DTYPE,
    FREE,
    UNKNOWN_SHAPE,
    DType,
    Shape,
    as_dtype,
    as_shape,
    is_concrete,
    shape_text,
)
from cntk._graph.hooks import hooks
from cntk._graph.initializers import constant_initializer, initial_value, with_seed
from cntk._graph.operators import TensorOpsMixin
from cntk._graph.ownership import Linked, Member
from cntk._graph.specs import Spec, TypeRecord
from cntk._values.arrays import NDArrayView
from cntk._values.devices import DeviceDescriptor

if TYPE_CHECKING:
    from cntk._function.function import Function
    from cntk._graph.nodes import Node

_uid_numbers = itertools.count()
_PARTS = ("_actual", "_kind", "_links", "_name", "_spec", "_uid")
_STORED = ("_device", "_initializer", "_view")


def new_uid(prefix: str) -> str:
    """A uid that nothing else built in this process has. Loaded graphs keep the uids of their files."""
    return f"{prefix}{next(_uid_numbers)}"


class Kind(enum.IntEnum):
    """The kinds of variable, with their codes in files."""

    Input = 0
    Output = 1
    Parameter = 2
    Constant = 3
    Placeholder = 4


class Variable(TensorOpsMixin):
    """An edge of the graph, with a type: an input, a placeholder, a parameter, a constant or the output of an op.

    Called directly, the class makes an input, by default of sequences; `input_variable` is the usual way. Python's
    operators on variables build ops. A variable is equal only to itself, and to a function whose one output it is.

    Args:
        shape: The shape of one sample. The first data fixes a size that is `InferredDimension`, and one that is
            `FreeDimension` may differ from call to call.
        dtype: The element type. By default, float32.
        needs_gradient: Whether gradients with respect to it can be asked for.
        is_sparse: Whether its data is sparse.
        dynamic_axes: The batch axis and a sequence axis, the batch axis alone, or none.
        name: A name by which it can be found.
    """

    __slots__ = ("_node",)
    _Type = TypeRecord
    _node: Node | None
    """The node that computes an output."""
    _actual: Variable | None = Linked()  # type: ignore[assignment]
    """For a placeholder in a block's body, the block's operand that it stands for."""

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = None,
        needs_gradient: bool = False,
        is_sparse: bool = False,
        dynamic_axes: Any = (BATCH, SEQUENCE),
        name: str = "",
    ) -> None:
        sizes = as_shape(shape)
        if 0 in sizes or min(sizes, default=0) < FREE:
            raise ValueError(f"The sizes of an input must be positive, InferredDimension or FreeDimension: {sizes}.")
        axes = as_dynamic_axes(dynamic_axes)
        self._define(Kind.Input, Spec(sizes, as_dtype(dtype), axes, bool(needs_gradient), bool(is_sparse)), name)

    def _define(self, kind: Kind, spec: Spec, name: str, uid: str | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A name must be a string, got {name!r}.")
        self._spec: Spec = spec
        self._kind, self._name, self._uid = kind, name, uid or new_uid(kind._name_)
        self._node = self._actual = None

    @classmethod
    def _make(cls, kind: Kind, spec: Spec, name: str = "", uid: str | None = None) -> Self:
        """A variable of any kind, from parts that are known to be sound."""
        variable = cls.__new__(cls)
        variable._define(kind, spec, name, uid)
        return variable

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Variable) or not isinstance(other, TensorOpsMixin):
            return self is other
        return getattr(other, "outputs", None) == (self,)

    def __copy__(self) -> Self:
        """Itself: a variable is an identity."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A leaf goes with its value, and an output with the graph that computes it."""
        if self._node is not None:
            return _output_of, (self.owner, self._node.outputs.index(self)), self._own_attributes() or None
        stored = {name: value for name, value in vars(self).items() if name in _STORED}
        return (
            _leaf,
            (type(self), self._kind, self._spec, self._name, self._uid, stored),
            self._own_attributes() or None,
        )

    def _own_attributes(self) -> dict[str, Any]:
        """What users have set on this variable."""
        return {name: value for name, value in vars(self).items() if name not in _PARTS + _STORED}

    def __repr__(self) -> str:
        marks = ["#" if axis == BATCH else "*" if axis == SEQUENCE else axis.name for axis in self._spec.axes]
        axes = "???" if self._spec.axes == UNKNOWN_AXES else ", ".join(marks)
        return f"{self._kind.name}('{self._name or self._uid}', [{axes}], {shape_text(self._spec.shape)})"

    @property
    def shape(self) -> Shape:
        """The shape of one sample, without the dynamic axes. Sizes that are not known are negative."""
        return self._spec.shape

    @property
    def dtype(self) -> DType | None:
        """The element type, or None while it is unknown."""
        return self._spec.dtype

    @property
    def dynamic_axes(self) -> Axes:
        """The batch axis and the sequence axis, as far as the variable has them."""
        return self._spec.axes

    @property
    def needs_gradient(self) -> bool:
        """Whether gradients flow back to this variable."""
        return self._spec.needs_gradient

    @property
    def is_sparse(self) -> bool:
        """Whether the variable was declared sparse."""
        return self._spec.is_sparse

    @property
    def name(self) -> str:
        """The name given by the user, which need not be unique."""
        return self._name

    @property
    def uid(self) -> str:
        """The generated identifier. Loading a model restores it, so two loads give equal ones."""
        return self._uid

    @property
    def is_input(self) -> bool:
        """Whether data is fed to this variable."""
        return self._kind is Kind.Input

    @property
    def is_output(self) -> bool:
        """Whether an op computes this variable."""
        return self._kind is Kind.Output

    @property
    def is_parameter(self) -> bool:
        """Whether this is a learnable parameter."""
        return self._kind is Kind.Parameter

    @property
    def is_constant(self) -> bool:
        """Whether this is a constant."""
        return self._kind is Kind.Constant

    @property
    def is_placeholder(self) -> bool:
        """Whether this stands in for a variable yet to be given."""
        return self._kind is Kind.Placeholder

    @property
    def owner(self) -> Function:
        """The primitive that computes this output. For any other kind of variable, this raises RuntimeError."""
        if self._node is None:
            raise RuntimeError(f"{self} is not the output of an op, so it has no owner.")
        return hooks.function_of(self._node)

    @property
    def _type(self) -> TypeRecord:
        return TypeRecord(self.shape, self.dtype, self.needs_gradient, self.is_sparse, self.dynamic_axes)

    def as_parameter(self) -> Parameter:
        """This variable if it is a parameter. Otherwise this raises TypeError."""
        if not isinstance(self, Parameter):
            raise TypeError(f"{self} is not a parameter.")
        return self

    def as_constant(self) -> Constant:
        """This variable if it is a constant. Otherwise this raises TypeError."""
        if not isinstance(self, Constant):
            raise TypeError(f"{self} is not a constant.")
        return self

    def as_string(self) -> str:
        """The same as `repr`."""
        return repr(self)

    def kind(self) -> Kind:
        """The code of the variable's kind, one of `cntk_py.VariableKind_*`."""
        return self._kind

    def get_data_type(self) -> int:
        """CNTK's code for the element type."""
        return CODE_OF_DTYPE[self.dtype]

    def has_batch_axis(self) -> bool:
        """Whether the batch axis is among the dynamic axes."""
        return BATCH in self.dynamic_axes

    def has_sequence_axis(self) -> bool:
        """Whether a sequence axis is among the dynamic axes."""
        return any(axis.is_sequence_axis for axis in self.dynamic_axes)


def as_variable(operand: Any) -> Variable:
    """A variable, or the only output of a function."""
    if isinstance(operand, Variable):
        return operand
    if isinstance(operand, TensorOpsMixin):
        return operand.output  # type: ignore[attr-defined]
    raise TypeError(f"Expected a Variable or a Function, got {type(operand).__name__}.")


def _output_of(owner: Function, index: int) -> Variable:
    return owner.outputs[index]


def _leaf(cls: type[Variable], kind: Kind, spec: Spec, name: str, uid: str, stored: dict[str, Any]) -> Variable:
    leaf, view = cls._make(kind, spec, name, uid), stored.get("_view")
    # Libraries such as joblib hand large arrays over as read-only maps.
    if view is not None and not view.is_sparse and not view.host().flags.writeable:
        stored = {**stored, "_view": NDArrayView.wrap(np.array(view.host()), view.device)}
    vars(leaf).update(stored)
    return leaf


def new_output(spec: Spec, name: str, uid: str) -> Member:
    """An output, as its node keeps it."""
    return Member(Variable, {"_spec": spec, "_kind": Kind.Output, "_name": name, "_uid": uid, "_actual": None})


def placeholder_like(variable: Variable) -> Variable:
    """A new placeholder with the type and name of `variable`."""
    return Variable._make(Kind.Placeholder, variable._spec, variable._name)


def source_of(variable: Variable) -> Variable:
    """The variable outside all blocks that a block's placeholder stands for, or the variable itself."""
    while variable._actual is not None:
        variable = variable._actual
    return variable


class Stored(Variable):
    """A variable that holds its value. One made from an initializer gets it on first use, once its shape is known."""

    _view: NDArrayView | None = None
    _initializer: dict[str, Any] | None = None
    _device: DeviceDescriptor | None = None

    def _fill(self, kind: Kind, content: Any, shape: Any, dtype: Any, device: Any, name: str) -> None:
        self._device = device
        if isinstance(content, NDArrayView):
            content = content.to_ndarray()
        if dtype is None and isinstance(content, np.ndarray):
            dtype = content.dtype if content.dtype.kind == "f" else None
        if np.isscalar(content):
            content, shape = constant_initializer(float(np.asarray(content))), () if shape is None else shape
        if isinstance(content, dict):
            if shape is None:
                raise ValueError(f"A {kind.name} made from an initializer needs a shape.")
            sizes, self._initializer = as_shape(shape), with_seed(content)
            if (0 in sizes and is_concrete(sizes)) or (FREE in sizes and kind is Kind.Parameter):
                raise ValueError(f"A {kind.name} cannot have a size that is zero or free, got shape {sizes}.")
        else:
            self._view = NDArrayView.wrap(np.array(content, as_dtype(dtype), order="C"), device)
            sizes = self._view.shape
        is_untyped = self._view is None and isinstance(dtype, int) and dtype == CODE_OF_DTYPE[None]
        self._define(kind, Spec(sizes, None if is_untyped else as_dtype(dtype), (), kind is Kind.Parameter), name)

    @classmethod
    def _holding(cls, view: NDArrayView, name: str = "", uid: str | None = None) -> Self:
        """A parameter or constant that takes over `view`."""
        kind = Kind.Parameter if issubclass(cls, Parameter) else Kind.Constant
        spec = Spec(view.shape, view.dtype, (), kind is Kind.Parameter, view.is_sparse)
        variable = cls._make(kind, spec, name, uid)
        variable._view = view
        return variable

    def _copy(self) -> Stored:
        """A variable of the same kind with its own copy of the value."""
        twin = type(self)._make(self._kind, self._spec, self._name)
        twin._initializer, twin._device = self._initializer, self._device
        twin._view = None if self._view is None else self._view.deep_clone()
        return twin

    def get_value(self) -> NDArrayView:
        """The storage itself, not a copy."""
        if self._view is None:
            assert self._initializer is not None
            self._allocate(initial_value(self._initializer, self._known_shape(), as_dtype(self.dtype)))
        assert self._view is not None
        return self._view

    def _known_shape(self) -> Shape:
        if not is_concrete(self.shape) or self.shape == UNKNOWN_SHAPE:
            raise ValueError(f"{self} has no value until its shape is known: apply its layer to an input first.")
        if 0 in self.shape and self._view is None:
            raise ValueError(f"{self} has a size of zero.")
        return self.shape

    def _allocate(self, data: np.ndarray) -> None:
        self._view, self._initializer = NDArrayView.wrap(data, self._device), None
        self._spec = self._spec._replace(dtype=data.dtype.type)

    @property
    def value(self) -> np.ndarray:
        """A copy of the value. Assigning an array of the same shape overwrites it."""
        return self.get_value().to_ndarray()

    @value.setter
    def value(self, val: np.ndarray | NDArrayView) -> None:
        if type(val) is np.ndarray and self._view is not None and val.shape == self._spec.shape:
            self._view.copy_from(val)
            return
        if not isinstance(val, np.ndarray | np.number | NDArrayView):
            raise TypeError(f"The value of {self} must be a NumPy array or an NDArrayView, got {type(val).__name__}.")
        data, shape = val.to_ndarray() if isinstance(val, NDArrayView) else np.asarray(val), self._known_shape()
        if _without_leading_ones(data.shape) != _without_leading_ones(shape):
            raise RuntimeError(f"A value of shape {data.shape} cannot be given to {self}, which has shape {shape}.")
        if self._view is None:
            self._allocate(np.array(data.reshape(shape), as_dtype(self.dtype), order="C"))
        else:
            self._view.copy_from(data.reshape(shape))

    def set_value(self, val: np.ndarray | NDArrayView) -> None:
        """Overwrite the value, as assigning to `value` does.

        Args:
            val: An array or an `NDArrayView` of the variable's shape.
        """
        self.value = val

    def record_value_update(self) -> None:
        """Make it known that the storage has been written to from outside."""
        self.get_value().touch()

    def asarray(self) -> Any:
        """A copy of the value."""
        return self.get_value().asarray()


def _without_leading_ones(shape: Shape) -> Shape:
    return tuple(itertools.dropwhile(lambda size: size == 1, shape))


class Parameter(Stored):
    """A tensor that learners update. It has no dynamic axes.

    Args:
        shape: Its shape. A size that is `InferredDimension` follows from the first op that uses it. With an array as
            `init`, that array's shape counts.
        init: The first value: an array, which is copied, a number for all elements, or an initializer such as
            `glorot_uniform()`. By default, zeros.
        dtype: The element type.
        device: The device that the value is meant for. It moves to wherever it is used.
        name: A name by which it can be found.

    Examples:
        >>> weight = C.Parameter(2, init=1)
        >>> weight.value += np.float32([1, 2])
        >>> weight.value
        array([2., 3.], dtype=float32)
    """

    def __init__(
        self,
        shape: Any = None,
        init: Any = None,
        dtype: Any = default_override_or(np.float32),
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> None:
        if option(None, "pure", default_override_or(False)):
            raise TypeError("A parameter cannot be made inside a @Function; make the layer outside and call it inside.")
        self._fill(Kind.Parameter, 0 if init is None else init, shape, option(Parameter, "dtype", dtype), device, name)


class Constant(Stored):
    """A tensor that learners leave alone. It has no dynamic axes, and its `value` can still be assigned to.

    Args:
        value: An array or nested list, which is copied, or a number for all elements. By default, zeros.
        shape: The shape that a number fills. By default it stays a scalar. An array keeps its own.
        dtype: The element type.
        device: The device that the value is meant for. It moves to wherever it is used.
        name: A name by which it can be found.

    Examples:
        >>> C.Constant(7, shape=2).value
        array([7., 7.], dtype=float32)
    """

    def __init__(
        self,
        value: Any = None,
        shape: Any = None,
        dtype: Any = default_override_or(np.float32),
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> None:
        if value is None and shape is None:
            raise ValueError("A constant needs a value or a shape.")
        self._fill(Kind.Constant, 0 if value is None else value, shape, option(Constant, "dtype", dtype), device, name)

    def clone_as(self, dataType: Any) -> Constant:
        """A new constant with this name and value.

        Args:
            dataType: Its element type.
        """
        return Constant(self.value, dtype=as_dtype(dataType), name=self.name)


def scalar(value: float, dtype: DType | None = np.float32) -> Constant:
    """A constant number. With `dtype` None it takes the type of the first typed op that uses it."""
    constant = Constant._make(Kind.Constant, Spec((), dtype, ()))
    constant._initializer = constant_initializer(value)
    return constant

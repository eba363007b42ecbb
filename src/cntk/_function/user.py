"""UserFunction: an op whose forward and backward passes are written in Python."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cntk._function.evaluation import user_result
from cntk._function.function import Function
from cntk._function.pickles import own_attributes
from cntk._graph.ownership import Member
from cntk._graph.user import UserNode
from cntk._graph.variables import Variable, as_variable
from cntk._values.arrays import NDArrayView
from cntk._values.batches import Batch
from cntk._values.devices import DeviceDescriptor
from cntk._values.value import Value, read_batch


class _CallableShape(tuple[int, ...]):
    def __call__(self) -> _CallableShape:
        return self

    dimensions = __call__


class _CallableView(NDArrayView):
    def __call__(self) -> NDArrayView:
        return self

    @property
    def shape(self) -> _CallableShape:
        return _CallableShape(super().shape)


class _NativeValue(Value):
    """CNTK handed user functions its native values, so `shape` and `data` work as methods too."""

    @property
    def shape(self) -> _CallableShape:
        return _CallableShape(super().shape)

    @property
    def data(self) -> NDArrayView:
        view = _CallableView.__new__(_CallableView)
        vars(view).update(vars(super().data))
        return view


class _UserOp(Function):
    """What a search finds for a user function: a primitive like any other, without the subclass's own methods."""

    _node: UserNode

    def serialize(self) -> dict[str, Any]:
        """What a model file holds of the op; the user's own part is under `state`."""
        return self._node.record()


class UserFunction(Function):
    """The base class of ops written in Python. Wrap an instance in `user_function` to use it in a graph.

    A subclass defines `infer_outputs`, `forward` and, if gradients are to pass, `backward`:

        forward(argument or tuple of them, device, outputs_to_retain) -> (state, result)
        forward(arguments, outputs, device, outputs_to_retain) -> state      # several outputs: fill in `outputs`
        backward(state, root_gradients) -> gradient
        backward(state, root_gradients, variables)                           # several inputs: fill in `variables`

    `state` is whatever `forward` wants `backward` to know. With several outputs `root_gradients` is a dictionary. In a
    recurrence there is one call for each step, with the sequences that have not ended yet. An exception in these
    methods arrives as RuntimeError. To be loaded from a file, the class needs `deserialize` too.

    Args:
        inputs: A list of the variables or functions that the op reads.
        as_numpy: Whether data comes as `eval` would return it, rather than as a `Value`.
        attributes: A dictionary that the op keeps as its `attributes`.
        name: A name by which the op can be found.

    Examples:
        >>> class Cube(C.ops.functions.UserFunction):
        ...     def infer_outputs(self):
        ...         x = self.inputs[0]
        ...         return [C.output_variable(x.shape, x.dtype, x.dynamic_axes)]
        ...
        ...     def forward(self, argument, device=None, outputs_to_retain=None):
        ...         return argument, argument**3
        ...
        ...     def backward(self, state, root_gradients):
        ...         return 3 * state**2 * root_gradients
        >>> cube = C.user_function(Cube([C.input_variable(2, needs_gradient=True)]))
        >>> cube.grad(np.float32([[1, 2]]))
        array([[ 3., 12.]], dtype=float32)
    """

    def __init__(
        self, inputs: Iterable[Any], as_numpy: bool = True, attributes: Mapping[str, Any] | None = None, name: str = ""
    ) -> None:
        if not isinstance(inputs, list | tuple):
            raise TypeError(f"The inputs of a user function are a list, got {type(inputs).__name__}.")
        self.as_numpy = as_numpy
        node = UserNode(self, map(as_variable, inputs), attributes, name)
        node.view_class = _UserOp
        self._node_state = Member(UserNode, vars(node), weakref.ref(node))

    @property
    def _node(self) -> UserNode:  # type: ignore[override]
        return self._node_state.ref() or self._node_state.revive("user", self)

    def infer_outputs(self) -> list[Variable]:
        """Define this to return a list with an `output_variable` for each output, typed according to `self.inputs`."""
        raise NotImplementedError("a user function has to define infer_outputs.")

    def clone(self, cloned_inputs: Sequence[Variable]) -> Any:  # type: ignore[override]
        """The same op on other inputs. Override it if the constructor takes more than those, one by one, and `name`.

        Args:
            cloned_inputs: The variables that take the place of `self.inputs`.
        """
        subclass: Any = type(self)
        return subclass(*cloned_inputs, name=self.name)

    def serialize(self) -> dict[str, Any] | None:
        """The state to keep in a model file, which `deserialize` gets back."""
        return {}

    @staticmethod
    def deserialize(inputs: list[Variable], name: str, state: dict[str, Any]) -> UserFunction:
        """Define this to make the op again when a model is loaded.

        Args:
            inputs: The variables that it is to read.
            name: The name that it had.
            state: What `serialize` returned.
        """
        raise NotImplementedError(
            "To be loaded, a user function needs a static method deserialize(inputs, name, state), "
            "or a callback given to Function.register_udf_deserialize_callback."
        )

    def __copy__(self) -> UserFunction:
        """Another op with these attributes, on the same inputs."""
        return _with_attributes(type(self), own_attributes(self), self._node.attrs, self._node.inputs, self.name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _user_of, (self.root_function,)

    def _factory(self) -> Callable[..., UserFunction]:
        """For pickles: what makes this op again, by `deserialize` if the class has that, else from its attributes."""
        kind = type(self)
        if kind.deserialize is not UserFunction.deserialize:
            return functools.partial(_deserialized, kind, self.serialize())
        return functools.partial(_with_attributes, kind, own_attributes(self), self._node.attrs)

    @classmethod
    def _op_name(cls) -> str:
        return f"{cls.__module__}.{cls.__name__}"

    @property
    def op_name(self) -> str:
        """The module and name of the class. Deserialization callbacks are registered under it."""
        return self._op_name()

    def _method(self, name: str) -> Any:
        if getattr(type(self), name) is getattr(Function, name) and name not in vars(self):
            raise NotImplementedError(f"the class does not define {name}.")
        return getattr(self, name)

    def _handed_over(self, batch: Batch, device: DeviceDescriptor) -> Any:
        data = user_result(batch, self.as_numpy, device)
        if not self.as_numpy:
            data.__class__ = _NativeValue
        return data

    def _run_forward(
        self, operands: Sequence[Batch], device: DeviceDescriptor, training: bool
    ) -> tuple[Any, list[Batch]]:
        """For the runtime: the user's state, and the data of each output."""
        outputs, arguments = self._node.outputs, tuple(self._handed_over(batch, device) for batch in operands)
        given, retained = arguments if len(arguments) > 1 else arguments[0], set(outputs if training else ())
        results: dict[Variable, Any] = dict.fromkeys(outputs)
        with self._node.calling("forward"):
            if len(outputs) > 1:
                state = self._method("forward")(given, results, device, retained)
            else:
                returned = self._method("forward")(given, device, retained)
                if not isinstance(returned, tuple | list) or len(returned) != 2:
                    raise TypeError(f"it must return a state and a result, got {type(returned).__name__}.")
                state, results[outputs[0]] = returned
            if missing := [output for output in outputs if results[output] is None]:
                raise ValueError(f"it gave no value for {missing}.")
            return state, [read_batch(output, results[output]) for output in outputs]

    def _run_backward(
        self, state: Any, gradients: Sequence[Batch | None], device: DeviceDescriptor
    ) -> list[Batch | None]:
        """For the runtime: the gradient of each operand. One that occurs twice has all of it in its first place."""
        inputs = self._node.inputs
        roots = [None if batch is None else self._handed_over(batch, device) for batch in gradients]
        given = dict(zip(self._node.outputs, roots, strict=True)) if len(roots) > 1 else roots[0]
        wanted: dict[Variable, Any] = {operand: None for operand in inputs if operand.needs_gradient}
        with self._node.calling("backward"):
            if len(inputs) > 1:
                self._method("backward")(state, given, wanted)
            else:
                wanted[inputs[0]] = self._method("backward")(state, given)
            found = [wanted.pop(operand, None) if operand.needs_gradient else None for operand in inputs]
            return [None if data is None else read_batch(v, data) for v, data in zip(inputs, found, strict=True)]


def _user_of(op: _UserOp) -> UserFunction:
    return op._node.user


def _deserialized(kind: type[UserFunction], state: Any, inputs: list[Variable], name: str, _: None) -> UserFunction:
    return kind.deserialize(inputs, name, state)


def _with_attributes(
    kind: type[UserFunction], own: dict[str, Any], attrs: dict[str, Any], inputs: list[Variable], name: str, _: None
) -> UserFunction:
    user = object.__new__(kind)
    vars(user).update(own)
    UserFunction.__init__(user, inputs, user.as_numpy, attrs, name)
    return user

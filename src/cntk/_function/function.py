"""The Function class."""

from __future__ import annotations

import enum
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn

from cntk._base.deprecation import renamed
from cntk._base.dictionary import SizeT
from cntk._base.options import Record, get_global_option
from cntk._base.source import Source
from cntk._formats.assembly import LoadOptions, Model
from cntk._formats.models import read_model, write_model
from cntk._formats.restore import plan_restore
from cntk._function import display, evaluation, pickles
from cntk._function.evaluation import BackPropState
from cntk._function.tracing import (
    UNDER_CONSTRUCTION,
    Signature,
    as_substitutions,
    check_argument,
    paired_arguments,
    shaped_inputs,
    trace,
    typed_inputs,
)
from cntk._graph import transforms
from cntk._graph.blocks import Block
from cntk._graph.carried import outdate_copy, outdate_in_place
from cntk._graph.hooks import hooks
from cntk._graph.nodes import COMBINE, CUSTOM_ATTRIBUTES, Node, make_node
from cntk._graph.operators import TensorOpsMixin
from cntk._graph.primitives.sampling import LIKE_CNTK
from cntk._graph.search import all_nodes, search_order
from cntk._graph.variables import Constant, Parameter, Stored, Variable, as_variable, new_uid
from cntk._graph.walk import leaves_of
from cntk._onnx_export import save_onnx
from cntk._values.devices import DeviceDescriptor

if TYPE_CHECKING:
    from cntk._runtime.program_cache import ProgramCache

_LEFT_OUT = {
    "clone_flattened": "clone",
    "evaluate": "eval",
    "gradients": "grad",
    "load_from_buffer": "cntk.load_model, which takes bytes too",
    "restore_from_checkpoint": "restore, or Trainer.restore_from_checkpoint",
    "serialize": "save, which takes a binary file too",
}
"""Methods of CNTK's native class, with what to use instead."""
_SETTABLE: dict[str, Callable[[Any], Any]] = {"dropoutRate": float, "rngSeed": SizeT}
_factories: dict[str, Callable[..., Any]] = {}
"""What makes the user functions of a loaded model, by op name."""


@enum.unique
class CloneMethod(enum.Enum):
    """What `Function.clone` does with parameters and constants.

    Attributes:
        share: Use the very same ones, so that training either graph changes both.
        clone: Give the new graph copies of its own.
        freeze: Give it copies that are all constants.
    """

    share = "share"
    clone = "clone"
    freeze = "freeze"


class ModelFormat(enum.Enum):
    """The formats in which a model can be saved.

    Attributes:
        CNTKv2: CNTK's own, which keeps the graph as it is.
        ONNX: The exchange format of other runtimes. It needs the extra `recntk[onnx]`.
    """

    CNTKv2 = 0
    ONNX = 1


def _checked_format(format: Any) -> ModelFormat:
    if not isinstance(format, ModelFormat):
        raise TypeError(f"format must be ModelFormat.CNTKv2 or ModelFormat.ONNX, got {format!r}.")
    return format


def _refuse_plug_in(op_id: str) -> NoReturn:
    raise NotImplementedError(
        f"The op {op_id!r} is a C++ plug-in, which ReCNTK cannot load. Write it in Python as a subclass of "
        "cntk.ops.functions.UserFunction, or compose it from other ops."
    )


class Function(TensorOpsMixin):
    """A graph of ops, which is what a model is. Ops, layers and `load_model` return one.

    Call it on variables or other functions to build a larger graph, and on data to compute its result. `f >> g`
    applies `g` to the result of `f`. A function also answers to the names of the nodes in it, as in `layer.W`, and to
    the attributes of its only output, such as `shape`.

    A *composite* stands for the whole graph below its root. A *primitive*, such as a search or `root_function` returns,
    stands for one node.

    As a decorator, the class turns a Python function into a graph by calling it on placeholders. Parameters without a
    default become the arguments, in their order, and annotations from `cntk.layers.typing` give them types. Layers
    must be made outside that function.

    Args:
        *args: The Python function, and then any of the keywords below.
        **kwargs: `make_block=True` wraps the graph in a block, with `op_name` (by default the Python function's name)
            and `name`.

    Examples:
        >>> @C.Function
        ... def double(x):
        ...     return x + x
        >>> x = C.input_variable(2)
        >>> double(x).eval(np.float32([[1, 2]]))
        array([[2., 4.]], dtype=float32)
    """

    _node: Node
    _outputs: list[Variable]
    _name: str
    _uid: str
    _closed_leaves: dict[bool, list[Variable]]
    _is_composite = False
    _cached_session: ProgramCache | None = None
    _placeholders_under_construction = UNDER_CONSTRUCTION
    _udf_callback_map = _factories

    # Making one

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Trace a Python function. Subclasses are made as usual."""
        return _from_python(*args, **kwargs) if cls is Function else super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @staticmethod
    def with_signature(*args: Any, **kwargs: Any) -> Callable[[Callable[..., Any]], Function]:
        """`@Function` and `@Signature` in one decorator.

        Args:
            *args: A type from `cntk.layers.typing` for each parameter, in order.
            **kwargs: Types for parameters by name.
        """
        return lambda f: trace(Signature(*args, **kwargs)(f), Function._composite)

    @staticmethod
    def _composite(node: Node, name: str | None = None, uid: str | None = None) -> Function:
        """The function for the whole graph below `node`."""
        function = object.__new__(Function)
        function._outputs = node.outputs  # Held, so that they are not made anew for each reader.
        function._node, function._is_composite, function._closed_leaves = node, True, {}
        function._name, function._uid = node.name if name is None else name, uid or new_uid("CompositeFunction")
        return function

    @staticmethod
    def _primitive(node: Node) -> Function:
        """The function for `node` alone; always the same object."""
        function = node.view()
        if function is None:
            function = object.__new__(node.view_class or Function)
            function._node, node.view = node, weakref.ref(function)
        return function

    def _whole(self) -> Function:
        """The function for the whole graph, which is what a primitive runs too."""
        return self if self._is_composite else self._composite(self._node)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduce(self)

    def __copy__(self) -> Function:
        """Another function for the same graph."""
        if not self._is_composite:
            return self
        twin = self._composite(self._node, self.name, self.uid)
        vars(twin).update(pickles.own_attributes(self))
        return twin

    # What it reads and computes

    def _leaves(self, python_order: bool) -> list[Variable]:
        if not self._is_composite:
            return list(dict.fromkeys(self._node.python_inputs() if python_order else self._node.inputs))
        leaves = self._closed_leaves.get(python_order)
        if leaves is None:
            leaves = leaves_of(self._node, python_order)
            # Only placeholders can be replaced, so a graph without any is final.
            if not any(leaf.is_placeholder for leaf in leaves):
                self._closed_leaves[python_order] = leaves
        return leaves

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """All inputs, placeholders, parameters and constants of a composite; the direct operands of a primitive."""
        return tuple(self._leaves(True) if self._is_composite else self._node.python_inputs())

    @property
    def arguments(self) -> tuple[Variable, ...]:
        """Those of `inputs` that are neither parameters nor constants, in the order in which they are first read."""
        leaves = self._leaves(bool(get_global_option("python_operand_order", True)))
        return tuple([leaf for leaf in leaves if not isinstance(leaf, Stored)])

    @property
    def signature(self) -> tuple[Variable, ...]:
        """What a call takes: the `arguments`, less those of a `@Function` that is being traced around this one."""
        return tuple(argument for argument in self.arguments if argument not in UNDER_CONSTRUCTION)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The learnable parameters, as a learner takes them. Of stacked layers, the last one's come first."""
        return tuple([leaf for leaf in self._leaves(False) if isinstance(leaf, Parameter)])

    @property
    def constants(self) -> tuple[Constant, ...]:
        """The constants, among them the running statistics of batch normalization."""
        return tuple(leaf for leaf in self._leaves(False) if isinstance(leaf, Constant))

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        """The placeholders that have not been replaced yet."""
        return tuple(leaf for leaf in self._leaves(False) if leaf.is_placeholder)

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """The variables that the function computes."""
        return tuple(self._node.outputs)

    @property
    def output(self) -> Variable:
        """The only output. With several, this raises RuntimeError."""
        outputs = self._node.outputs
        if len(outputs) != 1:
            raise RuntimeError(f"{self!r} has {len(outputs)} outputs; choose one of them from `outputs`.")
        return outputs[0]

    @property
    def type(self) -> Any:
        """The type of the only output, in the form of `cntk.layers.typing`."""
        return self.output._type

    # Names and attributes

    @property
    def name(self) -> str:
        """The name given by the user, or "". It can be assigned to as long as it is empty."""
        return self._name if self._is_composite else self._node.name

    @name.setter
    def name(self, function_name: str) -> None:
        if self.name and not get_global_option("allow_renaming_functions", False):
            raise ValueError(f"The function is called {self.name!r} already and cannot be renamed.")
        if self._is_composite:
            self._name = function_name
        else:
            self._node.name = function_name

    def set_name(self, name: str) -> None:
        """The same as assigning to `name`.

        Args:
            name: The name for a function that has none yet.
        """
        self.name = name

    @property
    def uid(self) -> str:
        """The generated identifier. Loading a model restores it, so two loads give equal ones."""
        return self._uid if self._is_composite else self._node.uid

    @property
    def op_name(self) -> str:
        """The name of a primitive's op, such as "Plus" or "Dense". For a composite, ask its `root_function`."""
        return "CompositeFunctionOpName" if self._is_composite else self._node.op_name

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of a primitive's settings; a composite has none. Axes are counted from the right, as in files."""
        return display.shown_attributes({} if self._is_composite else self._node.attrs)

    def set_attribute(self, name: str, value: Any) -> None:
        """Change a setting of the op at the root. The next call uses it.

        Args:
            name: "dropoutRate" for dropout, or "rngSeed" for any op that draws random numbers.
            value: The new rate or seed. A new seed starts the op's random numbers from the beginning.
        """
        attrs = self._node.attrs
        if name not in _SETTABLE or name not in attrs:
            raise RuntimeError(f"The attribute {name!r} of {self._node.op_name} cannot be changed.")
        attrs[name] = _SETTABLE[name](value)
        if name == "rngSeed":
            attrs["rngOffset"], self._node.attrs_of_copies = SizeT(0), None
            if LIKE_CNTK in attrs:
                attrs[LIKE_CNTK] = True

    @property
    def custom_attributes(self) -> dict[str, Any]:
        """A dictionary for your own data on the op at the root, to edit or assign. It is cloned and saved with it."""
        return self._node.attrs.setdefault(CUSTOM_ATTRIBUTES, {})

    @custom_attributes.setter
    def custom_attributes(self, values: dict[str, Any] | None) -> None:
        if not isinstance(values or {}, dict):
            raise TypeError(f"Custom attributes must be a dictionary, got {type(values).__name__}.")
        self._node.attrs[CUSTOM_ATTRIBUTES] = dict(values or {})

    def get_custom_attributes(self) -> dict[str, Any]:
        """The same as `custom_attributes`."""
        return self.custom_attributes

    def reset_custom_attributes(self) -> None:
        """Remove all custom attributes."""
        self.custom_attributes = {}

    # Looking inside

    @property
    def root_function(self) -> Function:
        """The primitive that is computed last."""
        return self._primitive(self._node)

    @property
    def is_composite(self) -> bool:
        """Whether this stands for a whole graph."""
        return self._is_composite

    @property
    def is_primitive(self) -> bool:
        """Whether this stands for one node."""
        return not self._is_composite

    @property
    def is_block(self) -> bool:
        """Whether this is a primitive that has a graph inside, as the `root_function` of a layer has."""
        return not self._is_composite and isinstance(self._node, Block)

    def _block(self) -> Block:
        if self._is_composite or not isinstance(self._node, Block):
            raise ValueError(f"{self!r} is not a block; the block that a layer builds is its `root_function`.")
        return self._node

    @property
    def block_root(self) -> Function:
        """The root of the graph inside a block."""
        return self._primitive(self._block().body)

    @property
    def block_arguments_mapping(self) -> list[tuple[Variable, Variable]]:
        """Each placeholder inside a block, with the operand that it stands for."""
        return self._block().bindings

    def _search(self, accept: Callable[[Any], bool], depth: int = 0) -> list[Any]:
        """The primitives and leaves that `accept` is true of."""
        met = (self._primitive(item) if isinstance(item, Node) else item for item in search_order(self._node, depth))
        return [item for item in met if accept(item)]

    def find_all_with_name(self, name: str, depth: int = 0) -> list[Any]:
        """Every op, input, parameter and constant of this name, from the root towards the inputs.

        Args:
            name: The name to look for.
            depth: How many levels of blocks, such as layers, to look into; -1 for all.
        """
        return self._search(lambda item: item.name == name, depth)

    def find_by_name(self, name: str, depth: int = 0) -> Any:
        """The one op, input, parameter or constant of this name, or None. With several, this raises ValueError.

        Args:
            name: The name to look for.
            depth: How many levels of blocks, such as layers, to look into; -1 for all.

        Examples:
            >>> hidden = C.layers.Dense(4, name="hidden")(C.input_variable(2))
            >>> C.layers.Dense(1)(hidden).find_by_name("hidden").shape
            (4,)
        """
        if not isinstance(name, str):
            raise ValueError(f"A name is a string, got {name!r}.")
        found = self.find_all_with_name(name, depth)
        if len(found) > 1:
            raise ValueError(f"{len(found)} nodes are called {name!r}; use find_all_with_name.")
        return found[0] if found else None

    def __getattr__(self, name: str) -> Any:
        """A node of this name in the graph, or else an attribute of the only output."""
        if name.startswith("_") or name == "this":
            raise AttributeError(f"Function has no attribute {name!r}.")
        if hasattr(type(self), name):
            return object.__getattribute__(self, name)
        if not hasattr(Variable, name):
            found = (self.block_root if self.is_block else self).find_by_name(name, depth=1)
            if found is not None:
                return found
        outputs = self._node.outputs
        if len(outputs) != 1:
            raise AttributeError(
                f"Function has no attribute or node {name!r}, and no single output that could have it."
            )
        if not hasattr(type(outputs[0]), name) and name not in vars(outputs[0]):
            advice = f"; use {_LEFT_OUT[name]}" if name in _LEFT_OUT else ""
            raise AttributeError(f"Function has no attribute or node {name!r}{advice}.")
        return getattr(outputs[0], name)

    # Making others from it

    def clone(self, method: CloneMethod | str, substitutions: Any = None) -> Function:
        """A copy of the graph. Its inputs are new variables too, unless they are substituted.

        Args:
            method: What becomes of parameters and constants: "share", "clone" or "freeze"; see `CloneMethod`.
            substitutions: Maps variables or functions of this graph to those that take their place in the copy. What
                lies only behind a key is left out.

        Examples:
            >>> x = C.input_variable(2)
            >>> features = C.layers.Dense(4)(x).clone("freeze", {x: x})
            >>> len(C.layers.Dense(1, bias=False)(features).parameters)
            1
        """
        return self._cloned(CloneMethod(method).value, as_substitutions(substitutions))

    def _cloned(self, method: str, substitutions: Mapping[Variable, Variable], follow: bool = True) -> Function:
        root = transforms.clone(self._node, method, substitutions, follow)
        outdate_copy(self._node, root, substitutions)
        return self._composite(root, self.name if self._is_composite else "")

    def replace_placeholders(self, substitutions: Any) -> Any:
        """Replace placeholders in this very graph, and return the function. This is how a recurrence is closed.

        Args:
            substitutions: Maps placeholders to the variables or functions that take their place.

        Examples:
            >>> x, before = C.sequence.input_variable(()), C.placeholder()
            >>> total = x + before
            >>> total = total.replace_placeholders({before: C.sequence.past_value(total)})
            >>> total.eval([np.float32([1, 2, 3])])
            [array([1., 3., 6.], dtype=float32)]
        """
        substitutions = as_substitutions(substitutions)
        outdate_in_place(self._node, substitutions)
        transforms.replace_placeholders(self._node, substitutions)
        return self

    def replace_placeholder(self, substitution: Any) -> Any:
        """Replace the only placeholder in this very graph, and return the function.

        Args:
            substitution: The variable or function that takes its place.
        """
        placeholders = self.placeholders
        if len(placeholders) != 1:
            raise ValueError(f"The function has {len(placeholders)} placeholders, not one; use replace_placeholders.")
        return self.replace_placeholders({placeholders[0]: substitution})

    def argument_map(self, *args: Any, **kwargs: Any) -> dict[Variable, Any]:
        """A dictionary from each variable of the `signature` to its value, matched as in a Python call.

        Args:
            *args: Values in the order of the signature.
            **kwargs: Values by the names of its variables.
        """
        return paired_arguments(self, args, kwargs)

    def update_signature(self, *arg_types: Any, **kwarg_types: Any) -> None:
        """Turn the placeholders into inputs, in place. Parameters get their shapes, and the function can take data.

        Args:
            *arg_types: For each argument, a shape or a type from `cntk.layers.typing`. None leaves one as it is.
            **kwarg_types: The same, by the arguments' names.

        Examples:
            >>> layer = C.layers.Dense(5)
            >>> layer.update_signature(3)
            >>> layer.W.shape
            (3, 5)
        """
        self.replace_placeholders(typed_inputs(self.argument_map(*arg_types, **kwarg_types)))

    def declare_args(self, *arg_types: Any) -> None:
        """An older form of `update_signature`.

        Args:
            *arg_types: A shape or a variable for each of the `placeholders`.
        """
        self.replace_placeholders(shaped_inputs(self, arg_types))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Given variables or functions, build the function applied to them. Given data, compute the result."""
        paired = self.argument_map(*args, **kwargs)
        enclosing = {argument: argument for argument in self.arguments if argument not in paired}
        if not enclosing and not any(isinstance(value, TensorOpsMixin) for value in paired.values()):
            values = evaluation.forward(self, paired, None, None, None, True)[1]
            return values[self.output] if len(self.outputs) == 1 else tuple(values[output] for output in self.outputs)
        for parameter, argument in paired.items():
            check_argument(parameter, argument)
        return self._cloned("share", {**as_substitutions(paired), **enclosing}, follow=bool(enclosing))

    def __rshift__(self, other: Any) -> Any:
        """Apply `other` to this function's outputs; a tuple of functions is applied side by side."""
        outputs = self.outputs
        if isinstance(other, tuple):
            applied = [each(outputs[index if len(outputs) > 1 else 0]) for index, each in enumerate(other)]
            return combined(output for function in applied for output in getattr(function, "outputs", [function]))
        return other(*outputs) if len(outputs) > 1 else other(self)

    def __lshift__(self, other: Any) -> Any:
        """Apply this function to `other`."""
        return self(other)

    # Running it

    @property
    def _session(self) -> ProgramCache:
        if self._cached_session is None:
            from cntk._runtime.program_cache import ProgramCache

            self._cached_session = ProgramCache(self._node)
        return self._cached_session

    def eval(
        self,
        arguments: Any = None,
        outputs: Any = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
    ) -> Any:
        """Compute the result for a minibatch. Dropout is off, and batch normalization uses its running statistics.

        Args:
            arguments: Maps inputs, or their names, to their data; with one input, the data alone will do. Data is an
                array with the batch first, a SciPy CSR matrix, a list with one of these for each sequence, a `Value`
                or a `MinibatchData`. A tuple `(data, flags)` says for each sequence whether it starts anew (True) or
                goes on from the last call (False).
            outputs: The variables or functions to compute. By default, all of the function's `outputs`.
            device: Where to compute. By default, on `use_default_device()`.
            as_numpy: Whether results come as arrays, rather than as a `Value`.

        Returns:
            An array with the batch first or, for sequences, a list with an array for each. With several outputs, a
                dictionary from each to such a result.

        Examples:
            >>> x, y = C.input_variable(2), C.input_variable(2, name="y")
            >>> (x * y).eval({x: np.float32([[1, 2]]), "y": np.float32([[3, 4]])})
            array([[3., 8.]], dtype=float32)
        """
        return evaluation.single(evaluation.forward(self, arguments, outputs, None, device, as_numpy)[1])

    def forward(
        self,
        arguments: Any,
        outputs: Any = None,
        keep_for_backward: Any = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
    ) -> tuple[BackPropState | None, dict[Any, Any]]:
        """Compute outputs as `eval` does, and keep what `backward` needs.

        Args:
            arguments: The data, as for `eval`.
            outputs: The variables or functions to compute. By default, all of the function's `outputs`.
            keep_for_backward: The outputs from which gradients are to flow. With any, the pass is one of training:
                dropout is on, and batch normalization uses the statistics of the minibatch.
            device: Where to compute. By default, on `use_default_device()`.
            as_numpy: Whether results come as arrays, rather than as a `Value`.

        Returns:
            The state for `backward`, or None if nothing is kept, and a dictionary from each output to its value.
        """
        return evaluation.forward(self, arguments, outputs, keep_for_backward, device, as_numpy)

    def backward(
        self, state: BackPropState | None, root_gradients: Any, variables: Iterable[Any], as_numpy: bool = True
    ) -> dict[Any, Any]:
        """Carry gradients from outputs back to parameters and inputs.

        Args:
            state: What `forward` returned first.
            root_gradients: Maps outputs that `forward` kept to their gradients, each shaped like its value.
            variables: The parameters, and inputs with `needs_gradient`, whose gradients are wanted.
            as_numpy: Whether results come as arrays, rather than as a `Value`.

        Returns:
            A dictionary from each of `variables` to its gradient.

        Examples:
            >>> x = C.input_variable(2, needs_gradient=True)
            >>> f = x * x
            >>> state, values = f.forward(np.float32([[1, 2]]), keep_for_backward=f.outputs)
            >>> f.backward(state, {f.output: np.float32([[10, 10]])}, [x])[x]
            array([[20., 40.]], dtype=float32)
        """
        return evaluation.backward(self, state, root_gradients, variables, as_numpy)

    def grad(
        self,
        at: Any,
        wrt: Any = None,
        outputs: Any = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
        grad_root: Any = None,
    ) -> Any:
        """The gradient of the sum of the output over the whole minibatch. As in training, dropout is on.

        Args:
            at: The data, as for `eval`.
            wrt: The parameters or inputs whose gradients are wanted. By default, the arguments with `needs_gradient`.
            outputs: Outputs whose values are wanted too.
            device: Where to compute. By default, on `use_default_device()`.
            as_numpy: Whether results come as arrays, rather than as a `Value`.
            grad_root: The output to take the gradient of. A function with several needs it.

        Returns:
            The gradient or, for several variables, a dictionary of them. With `outputs`, a tuple of that and their
                values, in the form that `eval` gives.

        Examples:
            >>> x = C.input_variable(2, needs_gradient=True)
            >>> C.square(x).grad(np.float32([[1, 3]]))
            array([[2., 6.]], dtype=float32)
        """
        return evaluation.grad(self, at, wrt, outputs, device, as_numpy, grad_root)

    def train(
        self,
        minibatch_source: Any,
        minibatch_size: Any = 32,
        streams: Any = None,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        parameter_learners: Any = [],
        callbacks: Any = [],
        progress_frequency: Any = None,
        max_epochs: float | None = None,
        epoch_size: int | None = None,
        max_samples: int | None = None,
    ) -> Record:
        """Train a criterion: a function whose first output is the loss, and whose second, if any, is a metric.

        Args:
            minibatch_source: A minibatch source, or a tuple with all the data for each of the `arguments`.
            minibatch_size: The samples in each minibatch, or a `minibatch_size_schedule`.
            streams: The source's stream for each of the `arguments`, in their order.
            model_inputs_to_streams: The same as a dictionary from inputs to streams. Give only one of the two.
            parameter_learners: The learners that update the parameters.
            callbacks: Progress writers, and up to one each of `CheckpointConfig`, `CrossValidationConfig` and
                `TestConfig`.
            progress_frequency: The samples between two summaries. By default, `epoch_size`.
            max_epochs: For how many epochs to train; by default one. Give only one of this and `max_samples`.
            epoch_size: The samples in an epoch. For arrays it is by default their length; a source needs this or
                `max_samples`.
            max_samples: For how many samples to train.

        Returns:
            A record of `updates` and `epoch_summaries`, which are lists of records with the mean `loss`, the mean
                `metric` and the number of `samples`. With a `TestConfig` it also has a `test_summary`.

        Examples:
            >>> x, y, weight = C.input_variable(1), C.input_variable(1), C.parameter(1)
            >>> loss = C.squared_error(x * weight, y)
            >>> data = np.float32([[1], [1]]), np.float32([[2], [2]])
            >>> result = loss.train(data, minibatch_size=2, max_epochs=2, parameter_learners=[C.sgd([weight], 0.25)])
            >>> [epoch.loss for epoch in result.epoch_summaries]
            [4.0, 1.0]
        """
        data = (minibatch_source, minibatch_size, streams, model_inputs_to_streams)
        lengths = (progress_frequency, max_epochs, epoch_size, max_samples)
        return hooks.train(self._whole(), *data, parameter_learners, callbacks, *lengths)

    def test(
        self,
        minibatch_source: Any,
        minibatch_size: Any = 32,
        streams: Any = None,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        callbacks: Any = None,
    ) -> Record:
        """Average a criterion's metric over test data. The metric is the second output, or else the only one.

        Args:
            minibatch_source: A minibatch source that comes to an end, or a tuple with all the data for each of the
                `arguments`.
            minibatch_size: The samples in each minibatch.
            streams: The source's stream for each of the `arguments`, in their order.
            model_inputs_to_streams: The same as a dictionary from inputs to streams. Give only one of the two.
            callbacks: Progress writers.

        Returns:
            A record of the mean `metric` and the number of `samples`.
        """
        return hooks.test(self._whole(), minibatch_source, minibatch_size, streams, model_inputs_to_streams, callbacks)

    # Files

    def save(
        self,
        filename: str | os.PathLike[str] | BinaryIO,
        format: ModelFormat = ModelFormat.CNTKv2,
        use_external_files_to_store_parameters: bool = False,
    ) -> None:
        """Write the graph with the values of its parameters and constants.

        Args:
            filename: A path or an open binary file. A file at the path is replaced only once the new one is whole.
            format: The format to write, whatever the name ends in.
            use_external_files_to_store_parameters: For ONNX, whether the values go beside the model and not into it.
                A CNTK file of any size holds all its values.

        Examples:
            >>> C.layers.Dense(3)(C.input_variable(2)).save("dense.model")
            >>> C.load_model("dense.model").W.shape
            (2, 3)
        """
        if _checked_format(format) is ModelFormat.ONNX:
            save_onnx(filename, self._node, use_external_files_to_store_parameters)
        else:
            write_model(filename, Model(self._node, self.name, self.uid if self._is_composite else None))

    def restore(self, filename: Source) -> None:
        """Take over the parameters, constants and random state from a saved copy of this graph.

        If the file holds another model, this raises ValueError and changes nothing.

        Args:
            filename: A path, the file's bytes or an open binary file.
        """
        self._plan_restore(filename)()

    def _plan_restore(self, source: Source) -> Callable[[], None]:
        """Read and check all that `restore` needs, and return the step that makes the changes."""
        return plan_restore(self._node, source, LoadOptions(None, _factories))

    save_model = renamed("save_model", "Function.save", save)
    restore_model = renamed("restore_model", "Function.restore", restore)

    @staticmethod
    def load(
        model: Source, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2
    ) -> Function:
        """The same as `cntk.load_model`.

        Args:
            model: A path, the file's bytes or an open binary file.
            device: The device that its values are meant for.
            format: Either `ModelFormat` will do.
        """
        return load_model(model, device, format)

    @staticmethod
    def register_udf_deserialize_callback(op_name: str, callback: Callable[..., Any]) -> None:
        """Say what makes one kind of user function when a model is loaded, in place of its class's `deserialize`.

        Args:
            op_name: The `op_name` that the user function had when it was saved. It can be registered once.
            callback: Takes `(inputs, name, state)` as `UserFunction.deserialize` does, and returns the op.
        """
        if op_name in _factories:
            raise ValueError(f"A callback for the user function {op_name!r} is registered already.")
        _factories[op_name] = callback

    @staticmethod
    def register_native_user_function(op_id: str, module_name: str, factory_method_name: str) -> NoReturn:
        """Raise NotImplementedError: C++ plug-ins are left out. Write a `UserFunction` instead.

        Args:
            op_id: The name of the plug-in's op.
            module_name: Its library.
            factory_method_name: The library's function that makes the op.
        """
        _refuse_plug_in(op_id)

    @staticmethod
    def native_user_function(
        op_id: str, operands: Any, attributes: Any = None, user_function_instance_name: str = ""
    ) -> NoReturn:
        """Raise NotImplementedError: C++ plug-ins are left out. Write a `UserFunction` instead.

        Args:
            op_id: The name of the plug-in's op.
            operands: Its inputs.
            attributes: Its settings.
            user_function_instance_name: The name for this use of it.
        """
        _refuse_plug_in(op_id)

    # Showing it

    def __repr__(self) -> str:
        title = f"Composite({self._node.op_name})" if self._is_composite else self.op_name
        return f"{title}: {', '.join(map(repr, self.arguments))} -> {', '.join(map(repr, self.outputs))}"

    def as_string(self) -> str:
        """The same as `repr`."""
        return repr(self)

    def __str__(self) -> str:
        return display.signature_text(self)

    def _repr_html_(self) -> str:
        return display.layer_table(self._node, str(self))

    def print_node_timing(self) -> None:
        """Print what each op has cost since the last such report, if `debugging.set_node_timing` is on."""
        from cntk._runtime.paths import take_report

        print(take_report(all_nodes(self._node)))


native_user_function = Function.native_user_function
register_native_user_function = Function.register_native_user_function


def load_model(
    model: Source, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2
) -> Function:
    """Read a model that was saved by CNTK 1, by CNTK 2 or as ONNX.

    Args:
        model: A path, the file's bytes or an open binary file.
        device: The device that its values are meant for. They move to wherever the model runs.
        format: Either `ModelFormat` will do, as the file's content tells its format.

    Examples:
        >>> (C.input_variable(2) + 1).save("plus.model")
        >>> C.load_model("plus.model").eval(np.float32([[1, 2]]))
        array([[2., 3.]], dtype=float32)
    """
    _checked_format(format)
    loaded = read_model(model, LoadOptions(device, _factories))
    return Function._composite(loaded.root, loaded.name, loaded.uid)


def _from_python(f: Any, make_block: bool = False, op_name: str | None = None, name: str | None = None) -> Function:
    if isinstance(f, Function):
        return f
    if not callable(f):
        raise TypeError(f"Function() takes a Python function, got {type(f).__name__}.")
    return trace(f, Function._composite, (op_name or f.__name__, name or "") if make_block else None)


def BlockFunction(op_name: str, name: str) -> Callable[[Callable[..., Any]], Function]:
    """A decorator like `@Function` that wraps the graph in a block, so that it counts as one op, as a layer does.

    Args:
        op_name: The kind of op, as plots and `Function.op_name` show it.
        name: The block's name, by which it can be found.

    Examples:
        >>> @C.BlockFunction("Swish", "gate")
        ... def swish(x):
        ...     return x * C.sigmoid(x)
        >>> swish(C.input_variable(2)).find_by_name("gate").op_name
        'Swish'
    """
    return lambda f: trace(f, Function._composite, (op_name, name))


def combined(variables: Any, name: str = "") -> Function:
    """The function whose outputs are these variables."""
    return Function._composite(make_node(COMBINE, map(as_variable, variables), name=name))

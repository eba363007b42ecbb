"""A Function's structure: what it reads and computes, its names and attributes, and searching it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from cntk._base.axes import Axis
from cntk._base.dictionary import Float32, NDShape, SizeT
from cntk._base.options import get_global_option
from cntk._graph.blocks import Block
from cntk._graph.nodes import CUSTOM_ATTRIBUTES, Node
from cntk._graph.operators import TensorOpsMixin
from cntk._graph.primitives.sampling import LIKE_CNTK
from cntk._graph.search import search_order
from cntk._graph.variables import Constant, Parameter, Stored, Variable, new_uid
from cntk._graph.walk import leaves_of

if TYPE_CHECKING:
    from cntk._function.function import Function

_PLAIN_TYPES: dict[type, Callable[[Any], Any]] = {NDShape: tuple, SizeT: int, Float32: float}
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


def as_variable(operand: Any) -> Variable:
    """A variable, or the only output of a function."""
    if isinstance(operand, Variable):
        return operand
    if isinstance(operand, View):
        return operand.output
    raise TypeError(f"Expected a Variable or a Function, got {type(operand).__name__}.")


def _shown(value: Any) -> Any:
    """An attribute as Python shows it."""
    if isinstance(value, Axis):
        place = ("static", value.static_axis_index()) if value.is_static_axis else ("dynamic", value.name)
        return ("ordered" if value.is_ordered else "unordered", *place)
    if isinstance(value, list):
        return [_shown(item) for item in value]
    return _PLAIN_TYPES[type(value)](value) if type(value) in _PLAIN_TYPES else value


class View(TensorOpsMixin):
    """A view on a root node: as a composite it stands for the whole graph below, as a primitive for the node alone."""

    _function_class: ClassVar[type[Function]]
    _node: Node
    _outputs: list[Variable]
    _is_composite = False
    _closed_leaves: dict[bool, list[Variable]]

    @staticmethod
    def _composite(node: Node, name: str | None = None, uid: str | None = None) -> Function:
        """The function for the whole graph below `node`."""
        function = object.__new__(View._function_class)
        function._outputs = node.outputs  # Held, so that they are not made anew for each reader.
        function._node, function._is_composite, function._closed_leaves = node, True, {}
        function._name, function._uid = node.name if name is None else name, uid or new_uid("CompositeFunction")
        return function

    @staticmethod
    def _primitive(node: Node) -> Function:
        """The function for `node` alone; always the same object."""
        function = node.view()
        if function is None:
            function = object.__new__(node.view_class or View._function_class)
            function._node, node.view = node, weakref.ref(function)
        return function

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

    def __repr__(self) -> str:
        title = f"Composite({self._node.op_name})" if self._is_composite else self.op_name
        return f"{title}: {', '.join(map(repr, self.arguments))} -> {', '.join(map(repr, self.outputs))}"

    def as_string(self) -> str:
        """The same as `repr`."""
        return repr(self)

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """All leaves of a composite; the direct operands of a primitive."""
        return tuple(self._leaves(True) if self._is_composite else self._node.python_inputs())

    @property
    def arguments(self) -> tuple[Variable, ...]:
        """The inputs that are neither parameters nor constants."""
        leaves = self._leaves(bool(get_global_option("python_operand_order", True)))
        return tuple(leaf for leaf in leaves if not isinstance(leaf, Stored))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The learnable parameters."""
        return tuple(leaf for leaf in self._leaves(False) if isinstance(leaf, Parameter))

    @property
    def constants(self) -> tuple[Constant, ...]:
        """The constants."""
        return tuple(leaf for leaf in self._leaves(False) if isinstance(leaf, Constant))

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        """The placeholders that are still open."""
        return tuple(leaf for leaf in self._leaves(False) if leaf.is_placeholder)

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """The variables that the function computes."""
        return tuple(self._node.outputs)

    @property
    def output(self) -> Variable:
        """The only output."""
        outputs = self._node.outputs
        if len(outputs) != 1:
            raise RuntimeError(f"{self!r} has {len(outputs)} outputs; choose one of them from `outputs`.")
        return outputs[0]

    @property
    def type(self) -> Any:
        """The type of the only output, as written in signatures."""
        return self.output._type

    @property
    def name(self) -> str:
        """The name given by the user. A function that has none can be given one."""
        return self._name if self._is_composite else self._node.name

    @name.setter
    def name(self, function_name: str) -> None:
        if self.name and not get_global_option("allow_renaming_functions", False):
            raise ValueError(f"The function is called {self.name!r} already and cannot be renamed.")
        if self._is_composite:
            self._name: str = function_name
        else:
            self._node.name = function_name

    def set_name(self, name: str) -> None:
        """The same as assigning to `name`."""
        self.name = name

    @property
    def uid(self) -> str:
        """The generated identifier."""
        return self._uid if self._is_composite else self._node.uid

    _uid: str

    @property
    def op_name(self) -> str:
        """The name of a primitive's op. All composites have the same."""
        return "CompositeFunctionOpName" if self._is_composite else self._node.op_name

    @property
    def root_function(self) -> Function:
        """The primitive at the root."""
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
        """Whether this is a primitive that has a graph inside."""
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

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of a primitive's settings. Axes are counted from the right, as in files."""
        attrs = {} if self._is_composite else self._node.attrs
        return {
            key: _shown(value[::-1] if key in ("sharing", "autoPadding") else value)
            for key, value in attrs.items()
            if key != LIKE_CNTK
        }

    def set_attribute(self, name: str, value: Any) -> None:
        """Change the `dropoutRate` or the `rngSeed` of the op at the root; the next call uses it."""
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
        """The user's own data on the op at the root. It is cloned and saved with the op."""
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

    def _search(self, accept: Callable[[Any], bool], depth: int = 0) -> list[Any]:
        """The primitives and leaves that `accept` is true of."""
        met = (self._primitive(item) if isinstance(item, Node) else item for item in search_order(self._node, depth))
        return [item for item in met if accept(item)]

    def find_all_with_name(self, name: str, depth: int = 0) -> list[Any]:
        """Every op and leaf of this name, looking `depth` levels into blocks, or all the way if it is -1."""
        return self._search(lambda item: item.name == name, depth)

    def find_by_name(self, name: str, depth: int = 0) -> Any:
        """The one op or leaf of this name, or None. `depth` is as in `find_all_with_name`."""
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

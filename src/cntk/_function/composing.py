"""Making Functions from Functions: cloning, applying one to others, and filling in placeholders."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from cntk._base.axes import BATCH
from cntk._base.options import default_override_or, option
from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._function.running import Running
from cntk._function.view import View, as_variable
from cntk._graph import transforms
from cntk._graph.nodes import COMBINE, make_node
from cntk._graph.specs import TypeRecord
from cntk._graph.variables import Variable

if TYPE_CHECKING:
    from cntk._function.function import Function


@enum.unique
class CloneMethod(enum.Enum):
    """What a clone does with parameters: use the same ones, copy them, or copy them as constants."""

    share = "share"
    clone = "clone"
    freeze = "freeze"


def combined(variables: Any, name: str = "") -> Function:
    """The function whose outputs are these variables."""
    return View._composite(make_node(COMBINE, map(as_variable, variables), name=name))


def input_of_type(annotation: Any, name: str) -> Variable | None:
    """An input of the type that a signature gives, or None if the annotation is no such type."""
    record = TypeRecord._sanitize(annotation)
    if not isinstance(record, TypeRecord):
        return None
    dtype = option(None, "dtype", default_override_or(None))
    return Variable(**{"dtype": dtype, "dynamic_axes": [BATCH], **record, "name": name})


def _as_substitutions(substitutions: Any) -> dict[Variable, Variable]:
    if not isinstance(substitutions or {}, Mapping):
        raise TypeError(f"Substitutions must be a dictionary, got {type(substitutions).__name__}.")
    pairs = list((substitutions or {}).items())
    if any(old is None or new is None for old, new in pairs):
        raise AttributeError("A substitution holds None, as find_by_name returns for a name that is not in the graph.")
    return {as_variable(old): as_variable(new) for old, new in pairs}


def _check_argument(parameter: Variable, argument: Any) -> None:
    """A typed parameter takes an argument of its own type, with more leading axes or without the dynamic ones."""
    if not isinstance(argument, Variable | View):
        raise TypeError(f"{parameter} was given {type(argument).__name__} data while other arguments are variables.")
    want, got = parameter._spec, as_variable(argument)._spec
    if parameter.is_placeholder or want.shape == UNKNOWN_SHAPE:
        return
    ends_alike = len(got.shape) >= len(want.shape) and got.shape[len(got.shape) - len(want.shape) :] == want.shape
    if not ends_alike or got.axes not in ((), want.axes) or (got.dtype, got.is_sparse) != (want.dtype, want.is_sparse):
        raise TypeError(f"{parameter} has the type {parameter._type}, and was given {as_variable(argument)._type}.")


class Composing(Running):
    """Calling, cloning and editing."""

    _placeholders_under_construction: ClassVar[set[Variable]] = set()
    """The parameters of the Python functions now being traced. An inner function sees them as values, not arguments."""

    def clone(self, method: CloneMethod | str, substitutions: Any = None) -> Function:
        """A copy of the graph with new inputs, in which each key of `substitutions` is replaced by its value."""
        name = self.name if self._is_composite else ""
        return self._composite(
            transforms.clone(self._node, CloneMethod(method).value, _as_substitutions(substitutions)), name
        )

    def replace_placeholders(self, substitutions: Any) -> Any:
        """Replace placeholders in this very graph, and return the function."""
        transforms.replace_placeholders(self._node, _as_substitutions(substitutions))
        return self

    def replace_placeholder(self, substitution: Any) -> Any:
        """Replace the only placeholder in this very graph, and return the function."""
        placeholders = self.placeholders
        if len(placeholders) != 1:
            raise ValueError(f"The function has {len(placeholders)} placeholders, not one; use replace_placeholders.")
        return self.replace_placeholders({placeholders[0]: substitution})

    @property
    def signature(self) -> tuple[Variable, ...]:
        """The arguments that a call takes, in order."""
        return tuple(argument for argument in self.arguments if argument not in self._placeholders_under_construction)

    def argument_map(self, *args: Any, **kwargs: Any) -> dict[Variable, Any]:
        """Pair values, given by position or by name, with the signature's variables."""
        signature = self.signature
        if len(args) + len(kwargs) != len(signature):
            raise TypeError(f"{self} takes {len(signature)} arguments, and was given {len(args) + len(kwargs)}.")
        paired, by_name = (
            dict(zip(signature, args, strict=False)),
            {parameter.name: parameter for parameter in signature},
        )
        for name, value in kwargs.items():
            if name not in by_name:
                raise TypeError(f"{self} has no argument called {name!r}.")
            if by_name[name] in paired:
                raise SyntaxError(f"{self} was given its argument {name!r} twice.")
            paired[by_name[name]] = value
        return paired

    def update_signature(self, *arg_types: Any, **kwarg_types: Any) -> None:
        """Turn placeholders into inputs of the given shapes or types. None leaves one open."""
        inputs = {}
        for parameter, given in self.argument_map(*arg_types, **kwarg_types).items():
            if given is not None:
                typed = input_of_type(TypeRecord(given) if isinstance(given, int | tuple) else given, parameter.name)
                if typed is None:
                    raise TypeError(f"The type for {parameter} must be a shape or from cntk.layers.typing: {given!r}.")
                _check_argument(parameter, typed)
                inputs[parameter] = typed
        self.replace_placeholders({old: new for old, new in inputs.items() if old.is_placeholder})

    def declare_args(self, *arg_types: Any) -> None:
        """An older form of `update_signature` that takes a shape or a variable for each placeholder."""
        placeholders = self.placeholders
        if len(arg_types) != len(placeholders):
            raise TypeError(f"{self} has {len(placeholders)} placeholders, and was given {len(arg_types)} types.")
        inputs = [given if isinstance(given, Variable) else input_of_type(TypeRecord(given), "") for given in arg_types]
        self.replace_placeholders(dict(zip(placeholders, inputs, strict=True)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Given variables or functions, build the function applied to them. Given data, compute the result."""
        paired = self.argument_map(*args, **kwargs)
        enclosing = {argument: argument for argument in self.arguments if argument not in paired}
        if not enclosing and not any(isinstance(value, Variable | View) for value in paired.values()):
            values = Running.forward(self, paired)[1]
            return values[self.output] if len(self.outputs) == 1 else tuple(values[output] for output in self.outputs)
        for parameter, argument in paired.items():
            _check_argument(parameter, argument)
        root = transforms.clone(self._node, "share", {**_as_substitutions(paired), **enclosing}, follow=bool(enclosing))
        return self._composite(root, self.name if self._is_composite else "")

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

    def __str__(self) -> str:
        leaves_are_operands = all(a is b for a, b in zip(self.inputs, self._node.python_inputs(), strict=False))
        op_name = self._node.op_name if leaves_are_operands else "Composite"
        arguments = ", ".join(f"{v.name}: {v._type}" if v.name else str(v._type) for v in self.signature)
        results = ", ".join(str(output._type) for output in self.outputs)
        text = f"{op_name}({arguments}) -> {results if len(self.outputs) == 1 else f'Tuple[{results}]'}"
        return f"{self.name}: {text}" if self.name else text

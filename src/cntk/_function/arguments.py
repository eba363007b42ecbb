"""Matching what users give to a Function's arguments: values, types and substitutes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cntk._base.axes import BATCH
from cntk._base.options import default_override_or, option
from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._graph.operators import TensorOpsMixin
from cntk._graph.specs import TypeRecord
from cntk._graph.variables import Variable, as_variable

if TYPE_CHECKING:
    from cntk._function.function import Function


def paired_arguments(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Variable, Any]:
    """Pair values, given by position or by name, with the signature's variables."""
    signature = function.signature
    if len(args) + len(kwargs) != len(signature):
        raise TypeError(f"{function} takes {len(signature)} arguments, and was given {len(args) + len(kwargs)}.")
    paired = dict(zip(signature, args, strict=False))
    by_name = {parameter.name: parameter for parameter in signature}
    for name, value in kwargs.items():
        if name not in by_name:
            raise TypeError(f"{function} has no argument called {name!r}.")
        if by_name[name] in paired:
            raise SyntaxError(f"{function} was given its argument {name!r} twice.")
        paired[by_name[name]] = value
    return paired


def as_substitutions(substitutions: Any) -> dict[Variable, Variable]:
    """A dictionary of variables and functions, or None, as one of variables."""
    if not isinstance(substitutions or {}, Mapping):
        raise TypeError(f"Substitutions must be a dictionary, got {type(substitutions).__name__}.")
    pairs = list((substitutions or {}).items())
    if any(old is None or new is None for old, new in pairs):
        raise AttributeError("A substitution holds None, as find_by_name returns for a name that is not in the graph.")
    return {as_variable(old): as_variable(new) for old, new in pairs}


def check_argument(parameter: Variable, argument: Any) -> None:
    """A typed parameter takes an argument of its own type, with more leading axes or without the dynamic ones."""
    if not isinstance(argument, TensorOpsMixin):
        raise TypeError(f"{parameter} was given {type(argument).__name__} data while other arguments are variables.")
    want, got = parameter._spec, as_variable(argument)._spec
    if parameter.is_placeholder or want.shape == UNKNOWN_SHAPE:
        return
    ends_alike = len(got.shape) >= len(want.shape) and got.shape[len(got.shape) - len(want.shape) :] == want.shape
    if not ends_alike or got.axes not in ((), want.axes) or (got.dtype, got.is_sparse) != (want.dtype, want.is_sparse):
        raise TypeError(f"{parameter} has the type {parameter._type}, and was given {as_variable(argument)._type}.")


def input_of_type(annotation: Any, name: str) -> Variable | None:
    """An input of the type that a signature gives, or None if the annotation is no such type."""
    record = TypeRecord._sanitize(annotation)
    if not isinstance(record, TypeRecord):
        return None
    dtype = option(None, "dtype", default_override_or(None))
    return Variable(**{"dtype": dtype, "dynamic_axes": [BATCH], **record, "name": name})


def typed_inputs(types: Mapping[Variable, Any]) -> dict[Variable, Variable]:
    """An input for each placeholder that is given a shape or a type. Other arguments must have theirs already."""
    inputs = {}
    for parameter, given in types.items():
        if given is not None:
            typed = input_of_type(TypeRecord(given) if isinstance(given, int | tuple) else given, parameter.name)
            if typed is None:
                raise TypeError(f"The type for {parameter} must be a shape or from cntk.layers.typing: {given!r}.")
            check_argument(parameter, typed)
            inputs[parameter] = typed
    return {old: new for old, new in inputs.items() if old.is_placeholder}


def shaped_inputs(function: Function, shapes: Sequence[Any]) -> dict[Variable, Any]:
    """For each placeholder, the variable that is given for it, or an input of that shape."""
    placeholders = function.placeholders
    if len(shapes) != len(placeholders):
        raise TypeError(f"{function} has {len(placeholders)} placeholders, and was given {len(shapes)} types.")
    inputs = [given if isinstance(given, Variable) else input_of_type(TypeRecord(given), "") for given in shapes]
    return dict(zip(placeholders, inputs, strict=True))

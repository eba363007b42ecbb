"""Turning a Python function into a graph by calling it on placeholders, and matching a call's arguments to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from cntk._base.axes import BATCH
from cntk._base.options import default_options, default_override_or, option
from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._graph.blocks import make_block
from cntk._graph.nodes import COMBINE, Node, make_node
from cntk._graph.operators import TensorOpsMixin
from cntk._graph.primitives import PRIMITIVES
from cntk._graph.specs import Spec, TypeRecord
from cntk._graph.variables import Kind, Variable, as_variable, placeholder_like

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


Composite = Callable[[Node], "Function"]
"""Makes the function for the graph below a node."""
UNDER_CONSTRUCTION: set[Variable] = set()
"""The parameters of the Python functions now being traced. An inner function sees them as values, not arguments."""


def python_arguments(f: Callable[..., Any]) -> tuple[list[str], dict[str, Any]]:
    """The names of the parameters that have no default, which become the arguments, and their annotations."""
    parameters = inspect.signature(f).parameters.values()
    required = [
        p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    annotations = {p.name: _evaluated(p.annotation, f) for p in required if p.annotation is not p.empty}
    return [p.name for p in required], annotations


def _evaluated(annotation: Any, f: Callable[..., Any]) -> Any:
    """The tensor type that an annotation spells, as `from __future__ import annotations` leaves it as text."""
    if not isinstance(annotation, str):
        return annotation
    try:
        value = eval(annotation, getattr(inspect.unwrap(f), "__globals__", {}))
    except (NameError, SyntaxError) as error:
        if "Tensor[" in annotation:
            raise TypeError(f"{_title(f)} has the annotation {annotation!r}, but {error}; use @Signature.") from None
        return annotation
    return value if isinstance(value, TypeRecord | type) else annotation


def _call(f: Callable[..., Any], given: Sequence[Variable], own: Sequence[Variable], composite: Composite) -> Function:
    UNDER_CONSTRUCTION.update(own)
    try:
        with default_options(pure=True):
            result = f(*given)
    finally:
        UNDER_CONSTRUCTION.difference_update(own)
    if isinstance(result, TensorOpsMixin) and not isinstance(result, Variable):
        return cast("Function", result)
    parts: tuple[Any, ...] = result if isinstance(result, tuple) else (result,)
    if not all(isinstance(part, TensorOpsMixin) for part in parts):
        raise TypeError(f"{_title(f)} must return a function or variable, or a tuple of them, got {result!r}.")
    outputs: list[Variable] = []
    for output in (each for part in parts for each in ([part] if isinstance(part, Variable) else part.outputs)):
        # Results are keyed by variable, so one that is returned twice needs a second identity.
        outputs.append(make_node(PRIMITIVES["NoOp"], [output]).outputs[0] if output in outputs else output)
    return composite(make_node(COMBINE, outputs))


def _title(f: Callable[..., Any]) -> str:
    return f"The Python function {getattr(f, '__name__', f)}"


def trace(f: Callable[..., Any], composite: Composite, block: tuple[str, str] | None = None) -> Function:
    """The graph of `f`, with the same arguments in the same order; as one block if its op name and name are given."""
    names, annotations = python_arguments(f)
    own = [
        input_of_type(annotations.get(name), name) or Variable._make(Kind.Placeholder, Spec(), name) for name in names
    ]
    if block is not None:
        formals = [placeholder_like(argument) for argument in own]
        body = _call(f, formals, formals, composite)
        _check_signature(f, body, formals)
        return composite(make_block(body._node, list(zip(formals, own, strict=True)), block[0], name=block[1]))
    function = _call(f, own, own, composite)
    _check_signature(f, function, own)
    if list(function.signature) != own:
        # Arguments are listed as a walk meets them, so a block that takes them all at once fixes their order.
        formals = [placeholder_like(argument) for argument in own]
        in_order = make_block(make_node(COMBINE, formals), list(zip(formals, own, strict=True)), "Tuple")
        function = _call(f, in_order.outputs, own, composite)
    return function


def _check_signature(f: Callable[..., Any], function: Function, own: Sequence[Variable]) -> None:
    found = function.signature
    if strays := [variable for variable in found if variable not in own]:
        raise TypeError(f"{_title(f)} reads {strays}, which must be among its parameters.")
    if unused := [variable.name for variable in own if variable not in found]:
        raise TypeError(f"{_title(f)} does not use its parameters {unused}.")


def Signature(*args: Any, **kwargs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that gives a Python function's parameters types, as annotations would. It goes below `@Function`.

    Args:
        *args: A type from `cntk.layers.typing` for each parameter, in order.
        **kwargs: Types for parameters by name.

    Examples:
        >>> @C.Function
        ... @C.layers.Signature(C.layers.Tensor[2])
        ... def double(x):
        ...     return 2 * x
        >>> double(np.float32([[1, 2]]))
        array([[2., 4.]], dtype=float32)
    """

    def annotate(f: Callable[..., Any]) -> Callable[..., Any]:
        names, annotations = python_arguments(f)
        if annotations:
            raise ValueError(f"{_title(f)} has type annotations, so it takes no Signature.")
        types = {**dict(zip(names, args, strict=False)), **kwargs}
        if len(args) + len(kwargs) != len(names) or set(types) != set(names):
            raise TypeError(f"{_title(f)} needs exactly one type for each of its parameters {names}.")
        f.__annotations__ = types
        return f

    return annotate

"""Turning a Python function into a graph by calling it on placeholders, or on inputs where it has type annotations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from cntk._base.options import default_options
from cntk._function.arguments import input_of_type
from cntk._graph.blocks import make_block
from cntk._graph.nodes import COMBINE, Node, make_node
from cntk._graph.operators import TensorOpsMixin
from cntk._graph.primitives import PRIMITIVES
from cntk._graph.specs import Spec, TypeRecord
from cntk._graph.variables import Kind, Variable, placeholder_like

if TYPE_CHECKING:
    from cntk._function.function import Function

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

    Example:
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

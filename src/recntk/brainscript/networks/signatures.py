"""Calling a Python function with a script's values. Its annotations say what each argument must be."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from recntk.brainscript.networks import parameters
from recntk.brainscript.networks.nodes import Node

Shape = tuple[int, ...]
"""Sizes, which scripts write in the opposite order."""
Flags = list[bool]
Integers = list[int]
Nodes = list[Node]
Late = Callable[[], Any]
"""An argument that is evaluated only when it is called."""
MAX_INTEGER = 2**31 - 1


def described(value: Any) -> str:
    """A value for a message."""
    match value:
        case bool():
            return str(value).lower()
        case float() | int():
            return f"the number {value:g}"
        case str():
            return f"the string {value[:40]!r}"
        case Node():
            return f"a node ({value.op})"
    return "an array" if isinstance(value, list) else getattr(value, "KIND", "a network")


def _expected(kind: str, value: Any) -> ValueError:
    return ValueError(f"must be {kind}, not {described(value)}")


def number(value: Any) -> float:
    """A value that must be a number."""
    if isinstance(value, bool) or not isinstance(value, float | int):
        raise _expected("a number", value)
    return float(value)


def integer(value: Any) -> int:
    """A value that must be a whole number."""
    if not (math.isfinite(found := number(value)) and found.is_integer() and abs(found) <= MAX_INTEGER):
        raise _expected(f"a whole number up to {MAX_INTEGER}", value)
    return int(found)


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise _expected("true or false", value)
    return bool(value)


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise _expected("a string", value)
    return value


def node(value: Any) -> Node:
    """A value that must be a node. A number or a truth value becomes a constant."""
    if not isinstance(value, Node | float | int):
        raise _expected("a node", value)
    return value if isinstance(value, Node) else parameters.constant(float(value))


def flat(value: Any) -> list[Any]:
    """The elements of an array and of the arrays in it. Any other value counts as an array of one."""
    return [inner for each in value for inner in flat(each)] if isinstance(value, list) else [value]


def _shape(value: Any) -> Shape:
    sizes = tuple(map(integer, flat(value)))[::-1]
    if min(sizes, default=0) < 0:
        raise _expected("sizes from 0 up", min(sizes))
    return sizes or (0,)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Node": node,
    "Nodes": lambda value: [node(each) for each in flat(value)],
    "Shape": _shape,
    "Flags": lambda value: [_flag(each) for each in flat(value)],
    "Integers": lambda value: [integer(each) for each in flat(value)],
    "int": integer,
    "float": number,
    "bool": _flag,
    "str": _string,
}


class Signature:
    """A function with the kind of each parameter. Those that it takes by keyword are its options."""

    def __init__(self, function: Callable[..., Any], positional: Mapping[str, str] | None = None) -> None:
        self.function = function
        listed = [] if positional else list(inspect.signature(function).parameters.values())
        self.positional = dict(positional or {p.name: p.annotation for p in listed if p.kind < p.VAR_POSITIONAL})
        self.rest = next(((p.name, p.annotation) for p in listed if p.kind == p.VAR_POSITIONAL), None)
        self.options: dict[str, str] = {p.name: p.annotation for p in listed if p.kind == p.KEYWORD_ONLY}

    def parameters(self, count: int) -> list[tuple[str, str]]:
        """The name and kind of each of so many positional arguments."""
        listed = list(self.positional.items())
        if count < len(listed) or (count > len(listed) and not self.rest):
            raise ValueError(
                f"takes {len(listed)} arguments without a name ({', '.join(self.positional)}), not {count}"
            )
        return listed + [self.rest] * (count - len(listed)) if self.rest else listed

    def __call__(self, values: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """The function's result. A mistake is a ValueError whose text goes on from the function's name."""
        given = [_converted(*pair, value) for pair, value in zip(self.parameters(len(values)), values, strict=True)]
        return self.function(*given, **{key: _converted(key, self.options[key], options[key]) for key in options})


def _converted(name: str, kind: str, value: Any) -> Any:
    try:
        return _CONVERTERS[kind](value) if kind in _CONVERTERS else value
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None

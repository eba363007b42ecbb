"""BrainScript's values, beside floats, bools, strings, nodes and blueprints."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from recntk.brainscript.source import Place

Task = Generator[Any, Any, Any]
"""Work in progress. It yields each task whose result it needs, so that no depth of a script fills Python's stack."""
_LONGEST_PATH = 1000


def joined(path: str, part: str) -> str:
    """The path one step further. A node is named by the path of members and parameters that led to it."""
    if len(path) > _LONGEST_PATH:
        path = f"{path[: _LONGEST_PATH // 4]}.{zlib.crc32(path.encode()):x}"
    return f"{path}.{part}" if path else part


@dataclass(eq=False, slots=True)
class Lazy:
    """A value that `task` works out when it is first needed."""

    task: Callable[[], Task] | None = None
    value: Any = None
    is_running: bool = False


@dataclass(eq=False, slots=True)
class Record:
    """Members by name, inside the record or call in which they were written."""

    KIND: ClassVar[str] = "a record"
    members: dict[str, Lazy]
    outer: Record | None = None
    origin: Place | None = None
    """Inside the library, the user's call that led here."""

    def find(self, name: str) -> Lazy | None:
        """The nearest member of this name."""
        scope: Record | None = self
        while scope and name not in scope.members:
            scope = scope.outer
        return scope.members[name] if scope else None

    def visible(self) -> Iterator[str]:
        """All names that `find` knows."""
        scope: Record | None = self
        while scope:
            yield from scope.members
            scope = scope.outer


@dataclass(eq=False, slots=True)
class Array:
    """Elements, numbered from `first`."""

    KIND: ClassVar[str] = "an array"
    elements: list[Lazy]
    first: int = 0


@dataclass(eq=False, slots=True)
class Call:
    """One call's arguments, the path that names its result, and the user's place that it goes back to."""

    given: Sequence[Lazy]
    named: dict[str, Lazy]
    path: str
    origin: Place


@dataclass(eq=False, slots=True)
class Function:
    """The names of the arguments that must be given in order and of those that may be given by name, and a body."""

    KIND: ClassVar[str] = "a function"
    parameters: Sequence[str]
    body: Callable[[Call], Task]
    options: Sequence[str] = field(default=())


def wrapped(value: Any) -> Any:
    """A value from Python as BrainScript holds it."""
    if isinstance(value, list):
        return Array([Lazy(value=wrapped(each)) for each in value])
    if isinstance(value, dict):
        return Record({name: Lazy(value=wrapped(each)) for name, each in value.items()})
    return float(value) if type(value) is int else value

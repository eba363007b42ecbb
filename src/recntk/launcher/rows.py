"""The kinds of row that the table has.

`owners` are modules (`numpy`) or classes (`pandas:Series`), and `names` their attributes, both separated by spaces.
`today` is the spelling to report, in which `{}` stands for the name. A `source` or a `patch` is written as for
`pkgutil.resolve_name`; with a leading dot it is in the package `old`. It is imported when it is first needed.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Function = Callable[..., Any]
Note = Callable[[], None]


@functools.cache
def resolve(source: str) -> Any:
    """The object that a row points to."""
    return pkgutil.resolve_name("recntk.launcher.old" + source if source.startswith(".") else source)


@dataclass(frozen=True)
class Moved:
    """A module that is gone. Its names are looked up in the module `source`."""

    module: str
    source: str
    today: str


@dataclass(frozen=True)
class Removed:
    """An attribute that is gone. `source`, in which `{}` stands for the name, takes its place."""

    owners: str
    names: str
    source: str
    today: str


@dataclass(frozen=True)
class Call:
    """A function or method that is still there, and that old code calls in a way that needs patching."""

    owners: str
    names: str

    def spellings(self, name: str) -> tuple[str, str]:
        """What the report says of a call of `name`: its old form, and today's."""
        raise NotImplementedError

    def call(self, function: Function, note: Note, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call today's `function` as old code means it, and call `note` if that took patching."""
        raise NotImplementedError


@dataclass(frozen=True)
class Changed(Call):
    """A call that now means something else. `patch(function, note, *args, **keywords)` makes every such call."""

    old: str
    patch: str
    today: str

    def spellings(self, name: str) -> tuple[str, str]:
        """What the report says of a call of `name`: its old form, and today's."""
        return self.old.replace("{}", name), self.today.replace("{}", name)

    def call(self, function: Function, note: Note, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Leave the call to the patch."""
        return resolve(self.patch)(function, note, *args, **keywords)


class Refused(Changed):
    """A call that now raises an error. Only then does `patch(function, error, *args, **keywords)` get a turn.

    It returns NotImplemented if the error is not the row's, and the error then stands.
    """

    def call(self, function: Function, note: Note, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Try the call as it is, and then patched."""
        try:
            return function(*args, **keywords)
        except (TypeError, ValueError, LookupError, OSError) as error:
            result = resolve(self.patch)(function, error, *args, **keywords)
            if result is NotImplemented:
                raise
        note()
        return result


@dataclass(frozen=True)
class Keyword(Call):
    """An argument with a new name. Without a `new` one, it never had an effect on results."""

    old: str
    new: str | None

    def spellings(self, name: str) -> tuple[str, str]:
        """What the report says of a call of `name`: its old form, and today's."""
        return f"{name}({self.old}=)", f"{name}({self.new}=)" if self.new else "leave the argument out"

    def call(self, function: Function, note: Note, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Rename the argument, if it is given."""
        if self.old in keywords:
            note()
            value = keywords.pop(self.old)
            if self.new:
                keywords[self.new] = value
        return function(*args, **keywords)


@dataclass(frozen=True)
class Positional(Call):
    """Arguments that must now be named. `order` has their old order, with `_` for those that need no name."""

    order: str

    def spellings(self, name: str) -> tuple[str, str]:
        """What the report says of a call of `name`: its old form, and today's."""
        named = ", ".join(f"{word}=" for word in self.order.split() if word != "_")
        return f"{name}() with arguments by position", f"name them: {named}"

    def call(self, function: Function, note: Note, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Name the arguments, if today's function has no place for them."""
        order = self.order.split()
        kept = order.count("_")
        if kept < len(args) <= len(order) and not _fits(function, args, keywords):
            note()
            return function(*args[:kept], **dict(zip(order[kept:], args[kept:], strict=False)), **keywords)
        return function(*args, **keywords)


def _fits(function: Function, args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **keywords)
    except TypeError:
        return False
    return True

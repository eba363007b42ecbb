"""The kinds of row that the table has, and the descriptors that put them into modules and classes.

`owners` are modules (`numpy`) or classes (`pandas:Series`), and `names` their attributes, both separated by spaces.
`today` is the spelling to report, in which `{}` stands for the name. A `source` or a `patch` is written as for
`pkgutil.resolve_name`; with a leading dot it is in the package `old`. It is imported when it is first needed.

Old code gets the restored attribute, and today's libraries get exactly what they would without us. So a library that
tests for a name, relies on an error or keys a table by a function is never misled.
"""

from __future__ import annotations

import builtins
import ctypes
import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType, ModuleType
from typing import Any

from recntk.launcher.callers import is_old, note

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


_IMMUTABLE_TYPE = 1 << 8
_WORDS_BEFORE_FLAGS = 19
"""In CPython's PyTypeObject, after the header that all objects have."""


class _Module(ModuleType):
    """Each module with rows gets a subclass of this to hold its descriptors."""

    def __reduce__(self) -> tuple[Function, tuple[str]]:
        return importlib.import_module, (self.__name__,)


class _Patched:
    """Today's function with rows applied to its calls, the last row first."""

    def __init__(self, owner: Any, name: str, rows: list[Call]) -> None:
        present = getattr(owner, name)
        function = _Patched(owner, name, rows[:-1]) if rows[:-1] else getattr(present, "fget", present)
        functools.update_wrapper(self, function, updated=())
        self._function, self._row, self._recipe = function, rows[-1], (owner, name, rows)
        self._note = functools.partial(note, *rows[-1].spellings(owner.__name__ if name == "__init__" else name))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._row.call(self._function, self._note, args, keywords)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return _Patched, self._recipe


class _Restored:
    """An attribute that only old code finds. What is in a module's own dictionary takes precedence."""

    def __init__(self, row: Removed, owner: Any, name: str) -> None:
        self.name, self.source, self.is_of_class = name, row.source.replace("{}", name), inspect.isclass(owner)
        self.spellings = f"{owner.__name__}.{name}", row.today.replace("{}", name)

    def __get__(self, instance: Any, cls: type | None = None) -> Any:
        # A class lists the name in `dir`, so it must answer for it.
        if instance is not None and not is_old(sys._getframe().f_back):
            raise AttributeError(f"{self.spellings[0]} has been removed")
        note(*self.spellings)
        found = resolve(self.source)
        return found.__get__(instance, cls) if self.is_of_class else found


class _Switch:
    """A method or property of a class, which old code gets with the rows applied."""

    def __init__(self, owner: Any, name: str) -> None:
        self.name, self.present = name, inspect.getattr_static(owner, name)
        self.rows: list[Call] = []
        self.patched: Function = self.present

    def __get__(self, instance: Any, cls: type | None = None) -> Any:
        if instance is None or not is_old(sys._getframe().f_back):
            return self.present.__get__(instance, cls)
        return self.patched(instance) if isinstance(self.present, property) else MethodType(self.patched, instance)


class _ModuleSwitch(_Switch):
    """A function of a module. Having `__set__` puts it before the module's own dictionary."""

    def __get__(self, module: Any, cls: type | None = None) -> Any:
        return self.patched if is_old(sys._getframe().f_back) else self.present

    def __set__(self, module: Any, function: Function) -> None:
        # A program that replaces the function decides for itself.
        delattr(type(module), self.name)
        setattr(module, self.name, function)


class _StarNames:
    """A module's `__all__`, which for old code also has the restored names that hide no built-in one."""

    def __init__(self) -> None:
        self.restored: list[str] = []

    def __get__(self, module: Any, cls: type | None = None) -> list[str]:
        names = vars(module)["__all__"]
        return [*names, *self.restored] if is_old(sys._getframe().f_back) else names

    def __set__(self, module: Any, names: list[str]) -> None:
        vars(module)["__all__"] = names


def _holder(owner: Any) -> type:
    """The class in which the descriptors of `owner` go."""
    if inspect.isclass(owner):
        return owner
    if not isinstance(owner, _Module):
        owner.__class__ = type("module", (_Module,), {"__all__": _StarNames()} if "__all__" in vars(owner) else {})
    return type(owner)


def _put(holder: type, name: str, descriptor: object) -> None:
    """`setattr`, also on a class written in C such as `ndarray`, whose guard is lifted for that moment."""
    if not holder.__flags__ & _IMMUTABLE_TYPE:
        setattr(holder, name, descriptor)
        return
    offset = object.__basicsize__ + _WORDS_BEFORE_FLAGS * ctypes.sizeof(ctypes.c_void_p)
    flags = ctypes.c_ulong.from_address(id(holder) + offset)
    if flags.value == holder.__flags__:
        flags.value &= ~_IMMUTABLE_TYPE
        setattr(holder, name, descriptor)
        flags.value |= _IMMUTABLE_TYPE


def apply(row: Removed | Call, owner: Any, name: str) -> None:
    """Apply one name of a row, unless the installed version of the library has no need of it or no place for it."""
    holder = _holder(owner)
    is_there = hasattr(owner, name) if holder is owner else name in vars(owner)
    if isinstance(row, Removed) and not is_there:
        _put(holder, name, _Restored(row, owner, name))
        if "__all__" in vars(holder) and not hasattr(builtins, name):
            vars(holder)["__all__"].restored.append(name)
    elif isinstance(row, Call) and is_there:
        switch = vars(holder).get(name)
        if not isinstance(switch, _Switch):
            switch = (_Switch if holder is owner else _ModuleSwitch)(owner, name)
            _put(holder, name, switch)
        switch.rows = [*switch.rows, row]
        switch.patched = _Patched(owner, name, switch.rows)
        if owner is builtins:
            # Python finds these in the dictionary, without asking the module.
            vars(owner)[name] = switch.patched

"""A block of a configuration: its names, the blocks around it, its variables, and its values as numbers and lists."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from cntk._base.text import quoted
from recntk.brainscript import syntax
from recntk.brainscript.source import ConfigError, Place, Text, suggestion

T = TypeVar("T")

MAX_VARIABLES = 100
"""How long a chain of variables, each defined by the next, may be."""

_VARIABLE = re.compile(r"\$([A-Za-z_][\w.-]*)\$")
_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False, "": False}


def number(value: Text) -> float:
    """A value as a number. `1#INF` is infinity."""
    try:
        found = float(re.sub(r"(?i)[\d.]*#inf.*", "inf", value.string))
    except ValueError:
        found = math.nan
    if math.isnan(found):
        raise value.error(f"A number is expected, not {quoted(value.string)}.")
    return found


def integer(value: Text) -> int:
    """A value as a whole number."""
    if not (found := number(value)).is_integer():
        raise value.error(f"A whole number is expected, not {quoted(value.string)}.")
    return int(found)


def flag(value: Text) -> bool:
    """A value as true or false."""
    if value.string.lower() not in _TRUTH:
        raise value.error(f"true or false is expected, not {quoted(value.string)}.")
    return _TRUTH[value.string.lower()]


def in_epoch(schedule: Sequence[T], epoch: int) -> T:
    """A schedule's value for an epoch, counted from 0. The last value goes on."""
    return schedule[min(epoch, len(schedule) - 1)]


def sizes(config: Config, name: str, default: int) -> list[int]:
    """A schedule of whole numbers above 0."""
    if min(found := config.array(name, integer, [default]), default=0) < 1:
        raise config.error(name, f"Each value of {name} must be at least 1.")
    return found


class Config:
    """A block. Names ignore case, and one that the block lacks is looked for in the blocks around it.

    A getter without a default raises a `ConfigError` if the name is missing. Each block notes what it is asked for, so
    that `unread` can find misspelled settings.

    Args:
        text: the block, with or without its brackets.
        name: what messages call it.
        parent: the block that asked for it.
    """

    def __init__(self, text: Text, name: str = "the configuration", parent: Config | None = None) -> None:
        self.name, self.parent, self.source = name, parent, text
        self.folders: list[str] = parent.folders if parent else []
        """The folders of the configuration's files, where BrainScript looks for what it includes."""
        self._entries: dict[str, tuple[Text, Text]] = {}
        self._asked: dict[str, str] = {}
        self._expanded: dict[str, Text | None] = {}
        self._blocks: dict[str, Config] = {}
        for key, value in syntax.assignments(text):
            if value.string.startswith("[") and (old := self._entries.get(key.string.lower())):
                key, value = old[0], Text.join([old[1], "\n", value])
            self._entries[key.string.lower()] = key, value

    @staticmethod
    def from_arguments(arguments: Iterable[str]) -> Config:
        """The top level that a command line gives. `currentDirectory=` changes this process's folder at once."""
        parts: list[Text | str] = [Text.of("", "the command line")]
        seen: list[str] = []
        for index, argument in enumerate(arguments, 1):
            text = Text.of(argument, f"argument {index}")
            name = argument.partition("=")[0].lower()
            value = text[len(name) + 1 :]
            if name == "currentdirectory":
                try:
                    os.chdir(syntax.local_path(value.string))
                except OSError as error:
                    raise value.error(f"Cannot change to this folder: {error.strerror}.") from None
            if name == "configfile":
                parts.append(syntax.pasted(value, seen))
            else:
                parts += [syntax.with_includes(syntax.without_comments(text), seen), "\n"]
        config = Config(Text.join(parts))
        config.folders += dict.fromkeys(map(os.path.dirname, seen))
        return config

    def _owner(self, name: str) -> Config | None:
        """The nearest block that has the name, unless its value there is `default`."""
        block: Config | None = self
        while block:
            block._asked[name.lower()] = name
            if entry := block._entries.get(name.lower()):
                return None if entry[1].string == "default" else block
            block = block.parent
        return None

    def __contains__(self, name: str) -> bool:
        return self._owner(name) is not None

    def has_own(self, name: str) -> bool:
        """Whether this very block sets the name."""
        return name.lower() in self._entries and name in self

    def names(self) -> list[str]:
        """This block's own names, as they are written and in that order."""
        return [key.string for key, _ in self._entries.values()]

    def find(self, name: str, depth: int = 0) -> Text | None:
        """A value with its variables replaced, or None."""
        if not (owner := self._owner(name)):
            return None
        key, value = owner._entries[name.lower()]
        if name.lower() not in owner._expanded:
            owner._expanded[name.lower()] = None
            try:
                found = owner.expand(value, depth + 1)
            finally:
                del owner._expanded[name.lower()]
            owner._expanded[name.lower()] = found
        if (expanded := owner._expanded[name.lower()]) is None:
            raise key.error(f"{key} is defined by itself. Give it a value, as in {key}=... on the command line.")
        return None if expanded.string == "default" else expanded

    def expand(self, text: Text, depth: int = 0) -> Text:
        """The text with each `$name$` replaced by the value that this block sees."""
        parts, done = [], 0
        for use in _VARIABLE.finditer(text.string):
            if depth > MAX_VARIABLES:
                raise text.error(f"Variables are defined by each other more than {MAX_VARIABLES} deep.", use.start())
            if (value := self.find(use[1], depth)) is None:
                hint = suggestion(use[1], (name for block in self._chain() for name in block.names()))
                raise text.error(f"No variable is called {use[1]}.{hint}", use.start())
            parts += [text[done : use.start()], value]
            done = use.end()
        return Text.join([*parts, text[done:]])

    def _chain(self) -> list[Config]:
        return [self, *(self.parent._chain() if self.parent else ())]

    def read(self, path: str, wanted_at: Place | None = None) -> Text:
        """A file of NDL or MEL, without comments and with this block's variables replaced."""
        return self.expand(syntax.without_comments(Text.read(syntax.local_path(path), wanted_at)))

    def error(self, name: str, message: str) -> ConfigError:
        """An error to raise, which shows the setting if it is there, and else the start of this block."""
        owner = self._owner(name)
        if owner is None and self.parent is None:
            return ConfigError(message)
        return (owner._entries[name.lower()][0] if owner else self.source).error(message)

    def text(self, name: str) -> Text:
        """A value that must be there."""
        if (value := self.find(name)) is None:
            unread = (key.string for key, _ in self._entries.values() if key.string.lower() not in self._asked)
            near = suggestion(name, unread, 0.8).replace("Did you mean", "Is that meant by")
            raise self.error(name, f"{name} is missing from {self.name}.{near}")
        return value

    def get(self, name: str, convert: Callable[[Text], T], default: T | None = None) -> T:
        """A value as `convert` reads it."""
        return default if default is not None and self.find(name) is None else convert(self.text(name))

    def string(self, name: str, default: str | None = None) -> str:
        """A value as it is written."""
        return self.get(name, str, default)

    def path(self, name: str, default: str | None = None) -> str:
        """A value as the path of a file on this system."""
        return syntax.local_path(self.string(name, default))

    def number(self, name: str, default: float | None = None) -> float:
        """A value as a number."""
        return self.get(name, number, default)

    def integer(self, name: str, default: int | None = None, least: int = 0) -> int:
        """A value as a whole number, which may not be below `least`."""
        if (found := self.get(name, integer, default)) < least and found != default:
            raise self.error(name, f"{name} must be at least {least}, not {found}.")
        return found

    def flag(self, name: str, default: bool | None = None) -> bool:
        """A value as true or false."""
        return self.get(name, flag, default)

    def choice(self, name: str, choices: Iterable[str], default: str | None = None) -> str:
        """The one of `choices` that a value is, in any case."""
        spelled = {choice.lower(): choice for choice in choices}
        if (found := self.string(name, default)).lower() not in spelled and found != default:
            raise self.error(name, f"{name} is {quoted(found)}, and can be {', '.join(spelled.values())}.")
        return spelled.get(found.lower(), found)

    def array(self, name: str, convert: Callable[[Text], T], default: Sequence[T] | None = None) -> list[T]:
        """A list, with each element as `convert` reads it: `str`, or this module's `number`, `integer` or `flag`."""
        return list(self.get(name, lambda value: [convert(one) for one in syntax.elements(value)], default))

    def block(self, name: str, optional: bool = False) -> Config:
        """A value as a block inside this one. If it is optional and missing, the block is empty."""
        if name.lower() not in self._blocks:
            value = self.get(name, lambda text: text, self.source[:0] if optional else None)
            if value.string and "=" not in value.string and value.string[0] not in "[{":
                raise value.error(f"{name} must be a block in brackets, not {quoted(value.string)}.")
            self._blocks[name.lower()] = Config(value, name, self)
        return self._blocks[name.lower()]

    def blocks(self, name: str) -> list[Config]:
        """A list of blocks, such as `({...} : {...})`, or a single one."""
        value = self.text(name)
        texts = syntax.elements(value) if value.string.startswith("(") else [value]
        return [self._blocks.setdefault(f"{name} {at}", Config(text, name, self)) for at, text in enumerate(texts)]

    def is_block(self, name: str) -> bool:
        """Whether this very block sets the name to something in square brackets or braces."""
        return name.lower() in self._entries and self._entries[name.lower()][1].string.startswith(("[", "{"))

    def accept(self, *names: str) -> None:
        """Counts settings as known although nothing reads them, since they cannot change a result."""
        for name in names:
            self._owner(name)

    def unread(self, deep: bool = True) -> Iterator[str]:
        """A warning, once, for each setting that nothing has asked for; if `deep`, also in the blocks opened from this.

        The top level also holds variables and other commands, so there it takes a near miss of a known name.
        """
        used = {name.lower() for name in _VARIABLE.findall(self.source.string)}
        known = [name for lower, name in self._asked.items() if lower not in used]
        for lower, (key, _) in self._entries.items():
            if lower not in self._asked and lower not in used:
                hint = suggestion(key.string, known, 0.7 if self.parent else 0.85)
                if self.parent or (hint and not self.is_block(lower)):
                    self._asked[lower] = key.string
                    yield f"{key.place()}: {quoted(key.string)} in {self.name} has no effect.{hint}"
        for block in self._blocks.values() if deep else ():
            yield from block.unread()

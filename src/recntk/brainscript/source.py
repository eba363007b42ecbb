"""Text that knows where each character was written, through pasting and substitution, and errors that show it."""

from __future__ import annotations

import difflib
import os
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from cntk._base.text import read_text

MAX_CHARACTERS = 1 << 24
"""The longest file, and the longest value after its variables are replaced."""
_SHOWN = 100
_START = itemgetter(0)


class Place(NamedTuple):
    """A character of a file: the file's name, its whole text, and the offset in it."""

    file: str
    whole: str
    offset: int

    def __str__(self) -> str:
        line = self.whole.count("\n", 0, self.offset) + 1
        return f"{self.file}:{line}:{self.offset - self.whole.rfind(chr(10), 0, self.offset)}"

    def shown(self) -> str:
        """Two indented lines: the line of the file, and a caret under the character."""
        before = self.whole[: self.offset].rpartition("\n")[2].lstrip()[-_SHOWN:]
        line = before + self.whole[self.offset :].partition("\n")[0][:_SHOWN]
        return f"    {''.join(c if c.isprintable() else ' ' for c in line).rstrip()}\n    {' ' * len(before)}^"


class ConfigError(ValueError):
    """A mistake in a configuration or a network's description. With a place, the message shows the line."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(f"{place}: {message}\n{place.shown()}" if place else message)
        self.place = place


@dataclass(frozen=True, slots=True)
class Text:
    """A string, and for each stretch of it the offset at which it starts and the place that it came from."""

    string: str
    spans: tuple[tuple[int, Place], ...]

    @staticmethod
    def of(string: str, file: str) -> Text:
        """A whole file's text, under the name that messages give it."""
        return Text(string, ((0, Place(file, string, 0)),))

    @staticmethod
    def read(path: str, wanted_at: Place | None = None) -> Text:
        """A file's text. If it cannot be opened, the error shows `wanted_at`."""
        try:
            if os.path.getsize(path) > MAX_CHARACTERS:
                raise ConfigError(f"{path} is larger than {MAX_CHARACTERS >> 20} MB, the limit of a script.", wanted_at)
            return Text.of(read_text(path).rstrip("\x1a"), path)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.", wanted_at) from None

    @staticmethod
    def join(parts: Iterable[Text | str]) -> Text:
        """The parts in a row. A plain string counts as more of what precedes it, so it cannot come first."""
        strings: list[str] = []
        spans: list[tuple[int, Place]] = []
        length = 0
        for part in parts:
            if isinstance(part, Text):
                spans += [(length + start, place) for start, place in part.spans]
            strings.append(str(part))
            length += len(strings[-1])
            if max(length, 64 * len(spans)) > MAX_CHARACTERS:
                raise ConfigError("This text grows beyond the limit of a script.", spans[0][1])
        return Text("".join(strings), tuple(spans))

    def __str__(self) -> str:
        return self.string

    def _span(self, offset: int) -> int:
        return bisect_right(self.spans, offset, key=_START) - 1

    def place(self, offset: int = 0) -> Place:
        """Where the character at an offset was written."""
        start, (file, whole, first) = self.spans[self._span(offset)]
        return Place(file, whole, min(first + offset - start, len(whole)))

    def __getitem__(self, part: slice) -> Text:
        start, stop, _ = part.indices(len(self.string))
        later = self.spans[self._span(start) + 1 : self._span(max(start, stop - 1)) + 1]
        return Text(self.string[start:stop], ((0, self.place(start)), *((at - start, place) for at, place in later)))

    def strip(self) -> Text:
        """The text without blanks at its ends."""
        return self[len(self.string) - len(self.string.lstrip()) : len(self.string.rstrip())]

    def error(self, message: str, offset: int = 0) -> ConfigError:
        """An error to raise, which shows the character at an offset."""
        return ConfigError(message, self.place(offset))


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """A sentence, with a blank before it, that offers the nearest known name. Nothing if none is near."""
    spelled = {other.lower(): other for other in known}
    nearest = difflib.get_close_matches(name.lower(), spelled, 1, cutoff)
    return f" Did you mean '{spelled[nearest[0]]}'?" if nearest else ""

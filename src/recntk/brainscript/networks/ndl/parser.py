"""The grammar that NDL and MEL share: statements on lines or between semicolons, calls, lists, blocks and macros."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from recntk.brainscript.source import ConfigError, Place, Text

MAX_NESTING = 100
"""How deeply brackets may stand inside each other."""
_PARTNERS = {"(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(
    r"""(?P<blank>[^\S\n]+|\#.*)|"(?P<quoted>[^"\n]*)"|(?P<unclosed>")|(?P<mark>[][(){}=,;\n])
    |(?P<word>(?:[^][(){}=,;"\#\s]|(?<=\S)(?:\[\d+\]|\#(?i:inf)))+)""",
    re.VERBOSE,
)


class Term(NamedTuple):
    """A `word` or a `quoted` text, a `list` of parts, a `call` of parts and options, or a `block` of statements."""

    kind: str
    text: str
    place: Place
    parts: Sequence[Term] = ()
    options: Sequence[Statement] = ()
    """Or a block's statements."""


class Statement(NamedTuple):
    """`name = value`, or a bare call, which has no name. A macro has a head, which is a call of its parameters."""

    name: str
    place: Place
    value: Term
    head: Term | None = None


def parse(text: Text) -> list[Statement]:
    """The statements of a file, or of a block in its brackets."""
    tokens = []
    for found in _TOKEN.finditer(text.string):
        kind = str(found.lastgroup)
        if kind == "unclosed":
            raise text.error('This " is not closed on its line.', found.start())
        if kind != "blank":
            tokens.append(Term(found[0] if kind == "mark" else kind, found[kind], text.place(found.start())))
    return _Parser([*tokens, Term("end", "the end", text.place(len(text.string)))]).statements("end", 0)


class _Parser:
    def __init__(self, tokens: list[Term]) -> None:
        self._ahead = tokens[::-1]

    def _sees(self, *kinds: str) -> bool:
        return self._ahead[-1].kind in kinds

    def _skip(self, *kinds: str) -> bool:
        count = len(self._ahead)
        while self._sees(*kinds):
            self._ahead.pop()
        return len(self._ahead) < count

    def _unexpected(self, wanted: str) -> ConfigError:
        found = self._ahead[-1].text[:40].replace("\n", "the end of the line")
        return ConfigError(f"Expected {wanted}, found {found}.", self._ahead[-1].place)

    def statements(self, closing: str, depth: int) -> list[Statement]:
        found: list[Statement] = []
        while self._skip("\n", ";", ",") or not self._sees(closing):
            if self._sees("[", "{"):
                found += self._value(depth).options
            elif not self._sees(closing):
                found.append(self._statement(depth))
        self._ahead.pop()
        return found

    def _statement(self, depth: int) -> Statement:
        if not self._sees("word"):
            raise self._unexpected("a name")
        first = self._value(depth)
        if first.kind == "call":
            self._skip("\n")
            if not self._sees("=", "[", "{"):
                return Statement("", first.place, first)
            self._skip("=", "\n")
            return Statement(first.text, first.place, self._value(depth), first)
        if not self._skip("="):
            raise self._unexpected("=")
        self._skip("\n")
        return Statement(first.text, first.place, self._value(depth))

    def _value(self, depth: int, in_call: bool = False) -> Term:
        if depth > MAX_NESTING:
            raise ConfigError(f"Brackets are nested more than {MAX_NESTING} deep.", self._ahead[-1].place)
        if not self._sees("word", "quoted", *_PARTNERS):
            raise self._unexpected("a value")
        first = self._ahead.pop()
        if first.kind == "word" and self._sees("("):
            return self._items(first._replace(kind="call"), self._ahead.pop().kind, depth + 1)
        if first.kind == "(" or (in_call and first.kind in _PARTNERS):
            return self._items(first._replace(kind="list"), first.kind, depth + 1)
        if first.kind in _PARTNERS:
            return first._replace(kind="block", options=self.statements(_PARTNERS[first.kind], depth + 1))
        return first

    def _items(self, whole: Term, opening: str, depth: int) -> Term:
        parts, options = [], []
        while self._skip("\n", ",", ";") or not self._sees(_PARTNERS[opening]):
            if not self._sees(_PARTNERS[opening]):
                item = self._value(depth, True)
                if item.kind == "word" and self._skip("="):
                    options.append(Statement(item.text, item.place, self._value(depth, True)))
                elif item.kind == "word" and whole.kind == "list":
                    parts += [item._replace(text=word) for word in item.text.split(":") if word]
                else:
                    parts.append(item)
        self._ahead.pop()
        return whole._replace(parts=parts, options=options)

"""BrainScript's text as tokens, with those of included files in their place."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from recntk.brainscript.source import ConfigError, Place, Text
from recntk.brainscript.syntax import local_path

MAX_INCLUDES = 1000
"""How often one script may include files."""
_KEYWORDS = {"include", "new", "with", "true", "false", "if", "then", "else", "array"}
_TOKEN = re.compile(
    r"""(?P<blank>\s+|(?:\#|//).*|/\*[\s\S]*?\*/)
    |(?P<number>(?:[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>[^\W\d]\w*)
    |(?P<string>"[^"]*"|'[^']*')
    |(?P<unclosed>/\*|["'])
    |(?P<mark>\[\||\|\]|\*\*|\.\*|\|\||&&|<<|>>|[=<>!]=|=>|\.\.|[][=;,(){}+*/%!<>:.-])
    |(?P<stray>.)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    """The kind is `number`, `name`, `string` or `end`, or else the keyword or mark itself."""

    kind: str
    text: str
    place: Place


def _own_tokens(text: Text) -> Iterator[Token]:
    for found in _TOKEN.finditer(text.string):
        kind, word = found.lastgroup, found[0]
        if kind == "unclosed":
            raise text.error(f"This {word} is never closed.", found.start())
        if kind == "stray":
            raise text.error(f"BrainScript has no use for the character {word!r}.", found.start())
        if kind != "blank":
            yield Token(word if kind == "mark" or word in _KEYWORDS else str(kind), word, text.place(found.start()))


def _located(name: str, folders: Sequence[str]) -> str:
    """The path itself, or else the same path or its last part in one of the folders."""
    path = local_path(name)
    nearby = (os.path.join(folder, part) for part in (os.path.basename(path), path) for folder in folders)
    return next(filter(os.path.isfile, (path, *nearby)), path)


def tokens_of(text: Text, folders: Sequence[str] = ()) -> list[Token]:
    """All tokens, and one for the end. Files are looked for beside those that include them, then in `folders`."""
    tokens: list[Token] = []
    files, count = [("", _own_tokens(text))], 0
    while files:
        if (token := next(files[-1][1], None)) is None:
            files.pop()
        elif token.kind != "include":
            tokens.append(token)
        elif (name := next(files[-1][1], token)).kind != "string":
            raise ConfigError("A file's name in quotes must follow include.", token.place)
        elif name.text[1:-1].lower() != "cntk.core.bs":
            path = _located(name.text[1:-1], [*(os.path.dirname(path) for path, _ in files[:0:-1]), *folders])
            if (count := count + 1) > MAX_INCLUDES or path in dict(files):
                raise ConfigError(
                    f"{path} includes itself, or files are included over {MAX_INCLUDES} times.", name.place
                )
            files.append((path, _own_tokens(Text.read(path, name.place))))
    return [*tokens, Token("end", "the end", text.place(len(text.string)))]

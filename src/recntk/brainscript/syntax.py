"""The grammar of the config language: comments, included files, brackets, assignments and lists.

It is parsed one level at a time. What stands in brackets stays text until somebody asks for it as a block or a list.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from cntk._base.text import quoted
from recntk.brainscript.source import Text

MAX_ITEMS = 1 << 20
"""The longest list, with its repeats."""
MAX_INCLUDES = 100
"""How deeply files may include each other."""

_CLOSING = {"[": "]", "{": "}", "(": ")", '"': '"'}
_BRACKET = re.compile(r'"[^"]*"|[][{}()"]')
_COMMENT = re.compile(r"(?m)^((?:[^#\n]*[ \t])?)(#.*)")  # Only a line's first # can start one.
_INCLUDE = re.compile(r"(?m)^[ \t]*include[ \t]*=[ \t]*(.*)")
_OWN_SEPARATOR = re.compile(r"(?!\.\.|\.[/\\])[`~!@$%^&*_+|:;,?.-]")


def without_comments(text: Text) -> Text:
    """The text with blanks in place of its comments."""
    return Text(_COMMENT.sub(lambda line: line[1] + " " * len(line[2]), text.string), text.spans)


def local_path(path: str) -> str:
    """A path as this system writes it. Configurations made on Windows have backslashes."""
    return path.replace("\\", os.sep)


def pasted(names: Text, seen: list[str], depth: int = 0) -> Text:
    """The files `a+b` in a row, without comments and with what they include. Those in `seen` are left out."""
    parts: list[Text | str] = [names[:0]]
    whole = names.string.strip().strip('"')
    for name in [whole] if os.path.isfile(whole) else filter(None, whole.split("+")):
        if (path := os.path.abspath(local_path(name))) not in seen:
            seen.append(path)
            parts += [with_includes(without_comments(Text.read(local_path(name), names.place())), seen, depth), "\n"]
    return Text.join(parts)


def with_includes(text: Text, seen: list[str], depth: int = 0) -> Text:
    """The text with each line `include=a+b` replaced by those files. `seen` gains their absolute paths."""
    parts, done = [], 0
    for line in _INCLUDE.finditer(text.string):
        if "$" in line[1]:
            raise text.error("The path of an included file cannot have variables.", line.start(1))
        if depth == MAX_INCLUDES:
            raise text.error(f"Files include each other more than {MAX_INCLUDES} deep.", line.start(1))
        parts += [text[done : line.start()], pasted(text[line.start(1) : line.end()], seen, depth + 1)]
        done = line.end()
    return Text.join([*parts, text[done:]])


def group_end(text: Text, start: int) -> int:
    """The offset after the bracket or quote that closes the one at `start`."""
    opened: list[int] = []
    for mark in _BRACKET.finditer(text.string, start):
        if mark[0] == '"':
            raise text.error('This " is never closed.', mark.start())
        if mark[0] in _CLOSING:
            opened.append(mark.start())
        elif len(mark[0]) == 1 and mark[0] != _CLOSING[text.string[(partner := opened.pop())]]:
            opening = f"the {text.string[partner]} at {text.place(partner)}"
            raise text.error(f"This {mark[0]} does not match {opening}.", mark.start())
        if not opened:
            return mark.end()
    raise text.error(f"This {text.string[opened[-1]]} is never closed.", opened[-1])


def _unquoted(text: Text) -> Text:
    return text[1:-1].strip() if text.string.startswith('"') else text


def items(text: Text, separator: str, inner: bool = False) -> Iterator[Text]:
    """The items between commas, line ends and separators. One level of brackets around them is dropped.

    An item also ends with its first bracket's partner, unless only plain text follows a `)`. A mark right after the
    opening bracket becomes the separator.
    """
    breaks = re.escape(",\n" + separator)
    for_item = re.compile(rf'[\s{breaks}]*([^{{[("{breaks}]*)([{{[("]?)')
    for_rest = re.compile(rf'[^={{[("{breaks}]+(?![^{breaks}])')  # As in the path C:/Program Files (x86)/data.
    at = 0
    while (found := for_item.match(text.string, at)) and (found[1] or found[2]):
        at = group_end(text, found.start(2)) if found[2] else found.end()
        if found[1] and found[2] == "(" and (rest := for_rest.match(text.string, at)):
            at = rest.end()
        item = text[found.start(1) : at].strip()
        if found[1] or inner or found[2] == '"':
            yield _unquoted(item)
        elif _OWN_SEPARATOR.match(item.string, 1) and not re.match(r".-[\d.]", item.string):
            yield from items(item[2:-1], item.string[1], True)
        else:
            yield from items(item[1:-1], separator, True)


def assignments(text: Text) -> Iterator[tuple[Text, Text]]:
    """Each name of a block with its value, without quotes. A bare name has the value `true`."""
    for item in items(text, ";"):
        if not (mark := re.search(r'=|(?=[{[("])', item.string)):
            yield item, Text("true", item.spans[:1])
        elif not (value := item[mark.end() :].strip()).string:
            raise item.error(f"{quoted(item.string)} needs a value on the same line.")
        elif mark.start():
            yield item[: mark.start()].strip(), _unquoted(value)


def elements(text: Text) -> list[Text]:
    """The elements of a list such as `0.5*2:0.1`, with each repeat written out."""
    found: list[Text] = []
    for item in items(text, ":"):
        element, star, count = item.string.partition("*")
        if not star or item.string[0] in _CLOSING:
            found.append(item)
        elif not re.fullmatch(r"\s*\d{1,9}", count) or len(found) + int(count) > MAX_ITEMS:
            raise item.error(f"A count of repeats, at most {MAX_ITEMS} in a list, must follow the *.", len(element))
        else:
            found += [item[: len(element)].strip()] * int(count)
    return found

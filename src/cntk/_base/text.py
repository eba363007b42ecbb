"""Users' text files, in whatever form an editor or a spreadsheet saved them, and their text in messages."""

from __future__ import annotations

import codecs
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

_NOT_TEXT = {b"\x1f\x8b": "compressed", b"PK\x03\x04": "compressed", b"nib_ktnc": "a CBF file"}
_ANY_BYTES = "latin-1"
_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16, codecs.BOM_UTF32)
"""The library takes an empty result for a failure, and logs a warning."""


class DataError(ValueError, RuntimeError):
    """A mistake in a data file. It is also a RuntimeError, which is what scripts written for 2.7 catch."""


def _decoded(data: bytes) -> tuple[str, str | None]:
    """The text and its encoding. The last candidate fits any bytes, so the library never guesses by statistics."""
    from bs4 import UnicodeDammit

    if data in _EMPTY:
        return "", None
    found = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252", _ANY_BYTES])
    return found.unicode_markup or "", found.original_encoding


def decode(word: bytes) -> str:
    """A name or a key that a scanner has cut out of a file. Any bytes give some text."""
    return word.decode() if word.isascii() else _decoded(word)[0]


def _refuse_other_formats(head: bytes, path: str | os.PathLike[str]) -> None:
    for start, kind in _NOT_TEXT.items():
        if head.startswith(start):
            raise DataError(f"{path} is {kind}, where a text file is expected.")


def read_text(path: str | os.PathLike[str]) -> str:
    """A whole file in UTF-8, UTF-16, UTF-32 or Windows-1252. Every line ends in a plain line feed."""
    with open(path, "rb") as file:
        data = file.read()
    _refuse_other_formats(data, path)
    text, encoding = _decoded(data)
    if encoding == _ANY_BYTES or "\0" in text:
        raise DataError(f"{path} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252, or it is cut off.")
    return re.sub("\r\n?", "\n", text)


def text_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, str]]:
    """The number, from 1, and the text, without surrounding space, of each line of a file that is not blank."""
    for number, line in enumerate(read_text(path).rstrip("\n\x1a").split("\n"), 1):
        if line := line.strip():
            yield number, line


def open_for_scanning(path: str) -> BinaryIO:
    """A text file of any size as bytes in which ASCII is itself and lines end in a line feed, at its first character.

    That is the file itself, or for UTF-16, UTF-32 and lone carriage returns a temporary copy in UTF-8.
    """
    with open(path, "rb") as file:
        _refuse_other_formats(file.peek(), path)
        text = io.TextIOWrapper(file, json.detect_encoding(file.peek()), "surrogateescape")
        try:
            text.readline(1 << 16)
            if text.encoding.startswith("utf-8") and text.newlines != "\r":
                scanned: BinaryIO = open(os.dup(file.fileno()), "rb")  # noqa: SIM115
                start = len("".encode(text.encoding))  # That of the byte order mark.
            else:
                text.seek(start := 0)
                copy = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", "surrogateescape", "\n")  # noqa: SIM115
                shutil.copyfileobj(text, copy)
                scanned = copy.detach()
        except UnicodeError as error:
            raise DataError(f"{path} begins as {text.encoding.upper()}, but is damaged or cut off: {error}.") from None
    scanned.seek(start)
    return scanned


def printable(text: str) -> str:
    """Text from a file for a terminal: itself, or its `repr` if it has control characters."""
    return text if text.isprintable() else repr(text)


def quoted(text: str | bytes) -> str:
    """The beginning of some text from a file, for a message."""
    text = text if isinstance(text, str) else decode(text)
    return repr(text if len(text) <= 40 else text[:40] + "...")

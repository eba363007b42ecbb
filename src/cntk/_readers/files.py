"""Opening users' files: paths written on Windows, and text in whatever form an editor saved it."""

from __future__ import annotations

import codecs
import io
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import IO

import numpy as np

from cntk._readers.deserializer import DataError

BLOCK_BYTES = 1 << 20
NEWLINE = 10


def locate(path: str, listed_in: str | None = None) -> str:
    """The file that `path` means. In a list of files, a leading `...` stands for the folder of the list."""
    if listed_in is not None and path.startswith("..."):
        path = os.path.dirname(os.path.abspath(listed_in)) + path[3:]
    return path.replace("\\", "/") if "\\" in path and not os.path.exists(path) else path


class DataFile:
    """An open file, of which several threads may read parts."""

    def __init__(self, path: str) -> None:
        self.path = locate(path)
        self._lock = threading.Lock()
        self._adopt(open(self.path, "rb"))  # noqa: SIM115

    def _adopt(self, file: IO[bytes]) -> None:
        self._file, self.size = file, file.seek(0, os.SEEK_END)
        self.close = weakref.finalize(self, file.close)

    def _read_some(self, offset: int, view: memoryview) -> int:
        if hasattr(os, "preadv"):  # A forked child shares the position in the file with its parent.
            return os.preadv(self._file.fileno(), [view], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(view)  # type: ignore[attr-defined]

    def read_into(self, offset: int, buffer: np.ndarray | bytearray) -> None:
        """Fill a contiguous buffer with the bytes at `offset`."""
        view = memoryview(buffer).cast("B")  # type: ignore[arg-type]
        while view:
            if not (count := self._read_some(offset, view)):
                raise DataError(f"{self.path} has become shorter since it was opened.")
            offset, view = offset + count, view[count:]

    def read(self, offset: int, count: int) -> bytes:
        """The `count` bytes at `offset`. The range is checked before anything is allocated."""
        if offset < 0 or count < 0 or offset + count > self.size:
            raise DataError(
                f"{self.path} is damaged or cut off: it has {self.size} bytes, but should have {count} at {offset}."
            )
        self.read_into(offset, data := bytearray(count))
        return bytes(data)


def _wide_encoding(head: bytes) -> str | None:
    """The encoding of text that begins with `head`, if it is UTF-16 or UTF-32."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for encoding, zeros, letters in (("utf-16-le", head[1:8:2], head[:8:2]), ("utf-16-be", head[:8:2], head[1:8:2])):
        if len(head) >= 4 and not any(zeros) and all(letters):
            return encoding
    return None


class TextFile(DataFile):
    """A text file as bytes from `start` on, with lines that end in a line feed.

    UTF-16, UTF-32 and lines that end in a lone carriage return are read through a temporary copy in UTF-8.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path)
        head = self.read(0, min(self.size, 1 << 16))
        self.start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        if head.startswith((b"\x1f\x8b", b"PK\x03\x04", b"nib_ktnc")):
            kind = "a CBF file" if head.startswith(b"nib") else "compressed"
            raise DataError(f"{self.path} is {kind}, where a text file is expected.")
        encoding = _wide_encoding(head)
        if encoding or (b"\r" in head[:-1] and b"\n" not in head):
            self._recode(encoding or "latin-1", "utf-8" if encoding else "latin-1")

    def _recode(self, source: str, target: str) -> None:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.seek(0)
        with io.TextIOWrapper(self._file, source, "replace") as text:
            while block := text.read(BLOCK_BYTES):
                copy.write(block.encode(target))
        self._adopt(copy)

    def text(self, begin: int, end: int) -> np.ndarray:
        """The bytes of a range, and then a line feed, at which a scan stops without checking for the end."""
        buffer = np.empty(end - begin + 1, np.uint8)
        self.read_into(begin, buffer[:-1])
        buffer[-1] = NEWLINE
        return buffer

    def lines(self) -> Iterator[tuple[int, int, bytes]]:
        """The number, from 1, the offset and the bytes of each line that is not blank."""
        self._file.seek(offset := self.start)
        for number, line in enumerate(self._file, 1):
            if line.strip(b" \t\r\n\x1a"):
                yield number, offset, line
            offset += len(line)


def decode(text: bytes) -> str:
    """Text in UTF-8, or failing that in the Western code page of Windows."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("cp1252", "replace")


def text_lines(path: str) -> Iterator[tuple[int, str]]:
    """The number and the text, without surrounding space, of each line of a file that is not blank."""
    file = TextFile(path)
    for number, _, line in file.lines():
        yield number, decode(line).strip()


def quoted(text: str | bytes) -> str:
    """The beginning of some text from a file, for a message."""
    text = text if isinstance(text, str) else decode(text)
    return repr(text if len(text) <= 40 else text[:40] + "...")

"""Opening users' files: paths written on Windows, and reads from several threads."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cntk._base.text import DataError, open_for_scanning

BLOCK_BYTES = 1 << 20


def locate(path: str, listed_in: str | None = None) -> str:
    """The file that `path` means. In a list of files, a leading `...` stands for the folder of the list."""
    if listed_in is not None and path.startswith("..."):
        path = os.path.dirname(os.path.abspath(listed_in)) + path[3:]
    return path.replace("\\", "/") if "\\" in path and not os.path.exists(path) else path


class DataFile:
    """An open file, of which several threads may read parts."""

    def __init__(self, path: str, opener: Callable[[str], Any] = functools.partial(open, mode="rb")) -> None:
        self.path = locate(path)
        self._lock = threading.Lock()
        self._file = file = opener(self.path)
        self.start, self.size = file.tell(), file.seek(0, os.SEEK_END)
        self.close = weakref.finalize(self, file.close)

    def _read_some(self, offset: int, view: memoryview) -> int:
        if hasattr(os, "preadv"):  # A forked child shares the position in the file with its parent.
            return os.preadv(self._file.fileno(), [view], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(view)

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


class TextFile(DataFile):
    """A text file as bytes from `start` on, with lines that end in a line feed."""

    def __init__(self, path: str) -> None:
        super().__init__(path, open_for_scanning)

    def text(self, begin: int, end: int) -> np.ndarray:
        """The bytes of a range, and then a line feed, at which a scan stops without checking for the end."""
        buffer = np.empty(end - begin + 1, np.uint8)
        self.read_into(begin, buffer[:-1])
        buffer[-1] = ord("\n")
        return buffer

    def lines(self) -> Iterator[tuple[int, int, bytes]]:
        """The number, from 1, the offset and the bytes of each line that is not blank."""
        self._file.seek(offset := self.start)
        for number, line in enumerate(self._file, 1):
            if line.strip(b" \t\r\n\x1a"):
                yield number, offset, line
            offset += len(line)

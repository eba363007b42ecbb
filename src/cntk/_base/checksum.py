"""The checksum with which a saved file ends: a CRC-32 of all before it, as eight hex digits, and then its key.

In a protobuf file, these bytes end an entry whose value stands before its key. Every library writes the key first, so a
file that another program has loaded and saved again has no checksum, even if it still has the entry.
"""

from __future__ import annotations

import os
import zlib
from typing import Any, BinaryIO

import numpy as np

KEY = "recntk.checksum"
DIGITS = 8
_END = b"\x0a%c%b" % (len(KEY), KEY.encode())
LENGTH = DIGITS + len(_END)
_CHUNK = 1 << 18


class Summing:
    """Writes to a file, and sums up what it writes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._sum, self.count = file, 0, 0

    def write(self, data: bytes) -> None:
        """Write some bytes."""
        self._sum, self.count = zlib.crc32(data, self._sum), self.count + len(data)
        self._file.write(data)

    def write_array(self, array: np.ndarray, stored: np.dtype) -> None:
        """Write an array's elements as `stored`. Each part is copied, so the sum holds though another thread trains."""
        size = _CHUNK // stored.itemsize
        parts: Any = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], None, stored, "C", buffersize=size)
        for part in parts:
            self.write(part.tobytes())

    def seal(self) -> str:
        """End the file with its checksum, and return that."""
        digits = f"{self._sum:0{DIGITS}x}"
        self._file.write(digits.encode() + _END)
        return digits


def verify(file: BinaryIO, subject: str = "it") -> None:
    """Raise if the rest of a file ends with a checksum that does not fit. The position stays."""
    start, end = file.tell(), file.seek(0, os.SEEK_END) - LENGTH
    file.seek(max(start, end))
    ending, found = file.read(), 0
    file.seek(start)
    if ending[DIGITS:] == _END:
        for at in range(start, end, _CHUNK):
            found = zlib.crc32(file.read(min(_CHUNK, end - at)), found)
        file.seek(start)
        if ending[:DIGITS] != b"%0*x" % (DIGITS, found):
            raise ValueError(f"{subject} is damaged: its content does not fit the checksum that it was saved with")

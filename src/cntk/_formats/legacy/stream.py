"""The elementary values of a v1 file.

A kind is a `struct` code, such a code after `*` for a list, or one of: `text` (UTF-16 up to a zero), `real` (a number
of the node's type), `shape` (in Python's order), `image` (a shape, or in early files three 64-bit sizes) and `matrix`
(read as a flat array).
"""

from __future__ import annotations

import re
import struct
from typing import Any

import numpy as np

from cntk._formats.checksum import Summing
from cntk._formats.source import MAX_RANK

MAX_TEXT = 1 << 16
"""The most characters that a name may have."""
REAL_OF_SIZE = {2: np.float16, 4: np.float32, 8: np.float64}
_TEXT = re.compile(rb"((?:[^\0].|\0[^\0]){0,%d}+)\0\0" % MAX_TEXT, re.DOTALL)


def encoded(text: str) -> bytes:
    """A text as files hold it."""
    if "\0" in text or len(text) > MAX_TEXT:
        raise ValueError(f"The name {text[:50]!r} cannot be kept in a v1 model.")
    return text.encode("utf-16-le") + b"\0\0"


class Reader:
    """Takes values from a file's bytes. `real` is the element type of the node at hand."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0
        self.real: Any = np.float32

    def _take(self, size: int) -> int:
        start, left = self.at, len(self.data) - self.at
        if size > left:
            raise ValueError(f"it is cut short or damaged: {size} bytes are needed at byte {start} and {left} are left")
        self.at += size
        return start

    def _array(self, dtype: Any, count: int) -> np.ndarray:
        stored = np.dtype(dtype).newbyteorder("<")
        return np.frombuffer(self.data, stored, count, self._take(count * stored.itemsize))

    def sees(self, marker: str, ahead: int = 0) -> bool:
        """Whether this marker comes next, or after `ahead` bytes."""
        return self.data.startswith(encoded(marker), self.at + ahead)

    def skip(self, marker: str) -> bool:
        """Pass this marker if it comes next."""
        found = self.sees(marker)
        self.at += found * len(encoded(marker))
        return found

    def expect(self, marker: str) -> None:
        """Pass this marker, which must come next."""
        if not self.skip(marker):
            raise ValueError(f"it is cut short or damaged: the marker {marker} is missing at byte {self.at}")

    def read(self, kind: str) -> Any:
        """The next value."""
        if len(kind) == 1:
            return struct.unpack_from(f"<{kind}", self.data, self._take(struct.calcsize(f"<{kind}")))[0]
        if kind.startswith("*"):
            return self._array(kind[1], self.read("Q")).tolist()
        return getattr(self, f"_{kind}")()

    def _text(self) -> str:
        found = _TEXT.match(self.data, self.at)
        if found is None:
            raise ValueError(f"it is cut short or damaged: the name at byte {self.at} has no end")
        self.at = found.end()
        return found[1].decode("utf-16-le", "replace")

    def _real(self) -> float:
        return float(self._array(self.real, 1)[0])

    def _shape(self) -> tuple[int, ...]:
        rank = self.read("I")
        if rank > MAX_RANK:
            raise ValueError(f"it is damaged: a shape before byte {self.at} has {rank} axes")
        return tuple(self._array("I", rank).tolist()[::-1])

    def _image(self) -> tuple[int, ...]:
        first, second = self.data[self.at : self.at + 4], self.data[self.at + 4 : self.at + 8]
        if any(second) or not any(first):
            return self._shape()
        width, height, channels = self._array("Q", 3).tolist()
        return height, width, channels

    def _matrix(self) -> np.ndarray:
        if self.read("c") != b"d":
            raise ValueError(f"the matrix before byte {self.at} is sparse or damaged")
        self.expect("BMAT")
        size, _, _, rows, columns = map(self.read, ("Q", "text", "i", "Q", "Q"))
        if size not in REAL_OF_SIZE:
            raise ValueError(f"it is damaged: the matrix before byte {self.at} has elements of {size} bytes")
        values = self._array(REAL_OF_SIZE[size], rows * columns).astype(REAL_OF_SIZE[size])
        self.expect("EMAT")
        return values


class Writer:
    """Puts values into a file. `real` is the element type of the node at hand."""

    def __init__(self, file: Summing) -> None:
        self._file = file
        self.real: Any = np.float32

    def mark(self, *texts: str) -> None:
        """Write markers or names."""
        self._file.write(b"".join(map(encoded, texts)))

    def write(self, kind: str, value: Any) -> None:
        """Write one value."""
        if len(kind) == 1:
            self._file.write(struct.pack(f"<{kind}", value))
        elif kind.startswith("*"):
            self._file.write(struct.pack(f"<Q{len(value)}{kind[1]}", len(value), *value))
        elif kind == "text":
            self.mark(value)
        elif kind == "real":
            self.write(np.dtype(self.real).char, value)
        elif kind == "matrix":
            self._matrix(np.asarray(value, self.real))
        else:
            self._file.write(struct.pack(f"<I{len(value)}I", len(value), *value[::-1]))

    def _matrix(self, values: np.ndarray) -> None:
        rows = values.shape[-1] if values.ndim else 1
        self._file.write(b"d" + encoded("BMAT") + struct.pack("<Q", values.itemsize) + encoded("unnamed"))
        self._file.write(struct.pack("<iQQ", 0, rows, values.size // max(rows, 1)))
        self._file.write_array(values, values.dtype.newbyteorder("<"))
        self.mark("EMAT")

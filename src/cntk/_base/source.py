"""What all readers of model files share: where the bytes come from, the limits, the errors and the checksum.

In a protobuf file, these bytes end an entry whose value stands before its key. Every library writes the key first, so a
file that another program has loaded and saved again has no checksum, even if it still has the entry.
"""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from zlib_ng.zlib_ng import crc32

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
"""A path, the content itself, or a binary file that stands at the start of the content."""

MAX_RANK = 32
"""The most axes that a shape in a file may have."""


class ModelFileError(ValueError, RuntimeError):
    """A file that cannot be read. It has both bases because CNTK raises now one and now the other."""


def title_of(source: Source) -> str:
    """How messages refer to a source."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return f"'{os.fspath(name)}'" if isinstance(name, str | os.PathLike) else "the given data"


def _open(source: Source) -> contextlib.AbstractContextManager[BinaryIO]:
    if isinstance(source, str | os.PathLike):
        try:
            with contextlib.ExitStack() as stack:
                file = stack.enter_context(open(source, "rb"))
                if not file.seekable():
                    return io.BytesIO(file.read())
                stack.pop_all()
                return file
        except (FileNotFoundError, NotADirectoryError):
            raise ModelFileError(f"Cannot read {title_of(source)}: there is no such file.") from None
        except (IsADirectoryError, PermissionError):  # Windows gives the second for a folder.
            if not os.path.isdir(source):
                raise
            raise ModelFileError(f"Cannot read {title_of(source)}: it is a folder.") from None
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise ValueError(f"Expected a path, bytes or a file opened in binary mode, got {type(source).__name__}.")
    if isinstance(source, io.BufferedReader | io.BufferedRandom | io.BytesIO) and source.seekable():
        return contextlib.nullcontext(source)
    return io.BytesIO(source.read())


@contextlib.contextmanager
def reading(source: Source) -> Iterator[BinaryIO]:
    """Give the source as a seekable file. Whatever its content makes go wrong comes out naming the source."""
    with _open(source) as file:
        try:
            yield file
        except (ValueError, RuntimeError) as error:
            raise ModelFileError(f"Cannot read {title_of(source)}: {str(error).rstrip('.')}.") from error
        except (TypeError, LookupError, AttributeError, ArithmeticError) as error:
            # Type rules trust their attributes, so a damaged one can trip them in any way.
            cause = f"its content makes no sense ({type(error).__name__}: {error})"
            raise ModelFileError(f"Cannot read {title_of(source)}: {cause}.") from error


def bytes_left(file: BinaryIO) -> int:
    """How much lies between the file's position and its end."""
    here = file.tell()
    end = file.seek(0, os.SEEK_END)
    file.seek(here)
    return end - here


def read_array(file: BinaryIO, dtype: Any, count: int) -> np.ndarray:
    """The next `count` numbers. Nothing is allocated unless the file has them."""
    needed, left = count * np.dtype(dtype).itemsize, bytes_left(file)
    if not 0 <= needed <= left:
        raise ValueError(f"it is cut short: an array at byte {file.tell()} needs {needed} bytes and {left} are left")
    array = np.empty(count, dtype)
    if file.readinto(array.view(np.uint8)) != needed:  # type: ignore[attr-defined]
        raise ValueError("it was cut short while it was being read")
    return array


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
        self._sum, self.count = crc32(data, self._sum), self.count + len(data)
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
            found = crc32(file.read(min(_CHUNK, end - at)), found)
        file.seek(start)
        if ending[:DIGITS] != b"%0*x" % (DIGITS, found):
            raise ValueError(f"{subject} is damaged: its content does not fit the checksum that it was saved with")

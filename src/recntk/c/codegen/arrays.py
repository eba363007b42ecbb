"""The constants of integer layers, each a C array of its own."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

import numpy as np

from recntk.c.ir import BYTE_LIMIT, INT8

_ESCAPES = np.array([b"\\%03o" % byte for byte in range(256)])
_ROW = 28


def _lines(name: str, values: np.ndarray) -> Iterator[bytes]:
    """Bytes are written as a string, which compilers read many times faster than numbers."""
    if values.dtype == INT8:
        yield f"LONG_TEXT static _Alignas({64 if values.size > 4096 else 4}) const int8_t {name}[] =".encode()
        text = _ESCAPES[values.view(np.uint8)].tobytes()
        yield from (b'    "%s"' % text[at : at + 4 * _ROW] for at in range(0, len(text), 4 * _ROW))
        yield b";"
    else:
        numbers = list(map(str, values.tolist()))
        yield f"static const {values.dtype}_t {name}[] = {{".encode()
        yield from (f"    {', '.join(numbers[at : at + 8])},".encode() for at in range(0, len(numbers), 8))
        yield b"};"


class Arrays:
    """Equal ones are stored once."""

    def __init__(self) -> None:
        self.size = 0
        """Their bytes."""
        self._arrays: dict[tuple[str, bytes], tuple[str, np.ndarray]] = {}

    def add(self, values: np.ndarray, role: str) -> str:
        """Store `values` in row-major order, and give their name."""
        flat = values.ravel()
        key = flat.dtype.name, hashlib.sha256(flat.data).digest()
        if key not in self._arrays:
            self._arrays[key], self.size = (f"{role}{len(self._arrays)}", flat), self.size + flat.nbytes
            if self.size > BYTE_LIMIT:
                raise ValueError("its weights take more than 2 GiB")
        return self._arrays[key][0]

    def header(self) -> bytes:
        """All of them in C."""
        start = b"#ifdef __GNUC__\n#define LONG_TEXT __extension__\n#else\n#define LONG_TEXT\n#endif\n"
        return b"\n".join([start, *(line for entry in self._arrays.values() for line in _lines(*entry)), b""])

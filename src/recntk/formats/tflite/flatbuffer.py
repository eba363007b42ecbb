"""Reads FlatBuffers. Every place and length is checked against the file before it is used."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

MOST_TABLES = 1 << 16
"""In one list."""


def numbers_at(data: bytes, place: int, dtype: str, count: int = 1) -> np.ndarray:
    """A view of little-endian numbers."""
    kind = np.dtype(dtype).newbyteorder("<")
    if place < 0 or place + count * kind.itemsize > len(data):
        raise ValueError(
            f"it is cut short or damaged: it has {len(data)} bytes, and refers to {count * kind.itemsize} at {place}"
        )
    return np.frombuffer(data, kind, count, place)


@dataclass(frozen=True)
class Table:
    """A record whose fields go by number. One without a `place` is absent, and has only defaults."""

    data: bytes
    place: int | None

    @staticmethod
    def root(data: bytes) -> Table:
        """The table with which a file begins."""
        return Table(data, numbers_at(data, 0, "u4").item())

    def _at(self, place: int, dtype: str) -> Any:
        return numbers_at(self.data, place, dtype).item()

    def _field(self, number: int) -> int | None:
        if self.place is None:
            return None
        index, entry = self.place - self._at(self.place, "i4"), 4 + 2 * number
        offset = self._at(index + entry, "u2") if entry < self._at(index, "u2") else 0
        return self.place + offset if offset else None

    def _target(self, number: int) -> int | None:
        place = self._field(number)
        return None if place is None else place + self._at(place, "u4")

    def number(self, field: int, dtype: str = "i4", default: float = 0) -> Any:
        """A field that is one number."""
        place = self._field(field)
        return default if place is None else self._at(place, dtype)

    def numbers(self, field: int, dtype: str = "i4") -> np.ndarray:
        """A list of numbers, which is empty if the field is absent."""
        place = self._target(field)
        return np.zeros(0, dtype) if place is None else numbers_at(self.data, place + 4, dtype, self._at(place, "u4"))

    def text(self, field: int) -> str:
        """The start of a name."""
        return self.numbers(field, "u1")[:200].tobytes().decode(errors="replace")

    def table(self, field: int) -> Table:
        """A table inside this one."""
        return Table(self.data, self._target(field))

    def tables(self, field: int) -> list[Table]:
        """A list of tables."""
        offsets, start = self.numbers(field, "u4"), (self._target(field) or 0) + 4
        if len(offsets) > MOST_TABLES:
            raise ValueError(f"it has a list of {len(offsets)} entries, and the limit is {MOST_TABLES}")
        return [Table(self.data, start + 4 * at + offset) for at, offset in enumerate(offsets.tolist())]

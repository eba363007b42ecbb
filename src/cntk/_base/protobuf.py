"""Protobuf's encoding, for messages whose arrays go to the file straight from where they are stored."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cntk._formats.checksum import Summing


@dataclass(frozen=True)
class Elements:
    """The bytes of an array in the element type `stored`."""

    array: np.ndarray
    stored: np.dtype

    def __len__(self) -> int:
        return self.array.size * self.stored.itemsize


Pieces = list[bytes | Elements]


def varint(value: int) -> bytes:
    """A whole number of up to 64 bits, seven to a byte."""
    value &= 2**64 - 1
    octets = bytearray()
    while value > 0x7F:
        octets.append(value & 0x7F | 0x80)
        value >>= 7
    octets.append(value)
    return bytes(octets)


@functools.lru_cache(1024)
def number(field: int, value: int) -> bytes:
    """A field that holds a whole number."""
    return varint(field << 3) + varint(value)


@functools.lru_cache(1024)
def heading(field: int, length: int) -> bytes:
    """What precedes so many bytes of a text or a message."""
    return varint(field << 3 | 2) + varint(length)


def text(field: int, data: bytes) -> bytes:
    """A field that holds bytes."""
    return heading(field, len(data)) + data


def nested(field: int, pieces: Pieces) -> Pieces:
    """A field that holds pieces."""
    return [heading(field, sum(map(len, pieces))), *pieces]


def write_pieces(file: Summing, pieces: Iterable[bytes | Elements]) -> None:
    """Write the pieces, and those between two arrays at once."""
    waiting = bytearray()
    for piece in pieces:
        if isinstance(piece, Elements):
            file.write(bytes(waiting))
            waiting.clear()
            file.write_array(piece.array, piece.stored)
        else:
            waiting += piece
    file.write(bytes(waiting))

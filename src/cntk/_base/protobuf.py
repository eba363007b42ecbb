"""Protobuf: classes from a table of fields, and large arrays straight between a file and where they are stored."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

import numpy as np

from cntk._base.source import Summing, read_array


def message_classes(schema: Mapping[str, str]) -> dict[str, Any]:
    """The class of each message. Its fields are given as "number name type, ...", and a star marks a repeated type."""
    from google.protobuf import descriptor_pb2, message_factory

    declaration = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto2")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for place, key, declared in map(str.split, fields.split(",")):
            kind = declared.lstrip("*")
            label = declaration.LABEL_OPTIONAL if kind == declared else declaration.LABEL_REPEATED
            field = message.field.add(name=key, number=int(place), label=label)
            if kind in schema:
                field.type, field.type_name = declaration.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(declaration, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])


@dataclass(frozen=True)
class Elements:
    """The bytes of an array in the element type `stored`."""

    array: np.ndarray
    stored: np.dtype

    def __len__(self) -> int:
        return self.array.size * self.stored.itemsize


Pieces = list[bytes | Elements]
_LARGE = 2**16
_DEEPEST = 100
"""How many levels of messages protobuf reads."""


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
    """A field that holds pieces. Small ones are joined, so that the levels above have few to measure."""
    if (length := sum(map(len, pieces))) < _LARGE and Elements not in map(type, pieces):
        return [b"".join([heading(field, length), *cast(list[bytes], pieces)])]
    return [heading(field, length), *pieces]


def _read_varint(file: BinaryIO) -> int | None:
    value = 0
    for shift in range(0, 70, 7):
        if not (octet := file.read(1)):
            break
        value |= (octet[0] & 0x7F) << shift
        if octet[0] < 0x80:
            return value
    return None


def without_arrays(file: BinaryIO, length: int, kind: Any, arrays: list[np.ndarray], depth: int = 0) -> bytes:
    """The next message in a file, of the descriptor `kind`, so that protobuf need not copy its large arrays.

    Large `data` of a message with a field `place` is read into `arrays`, as bytes, and the place tells where. From
    anything unexpected on, a message stays as it is, for protobuf to judge.
    """
    parts, start = [], file.tell()
    at, end = start, start + length
    while end - at >= _LARGE and depth < _DEEPEST:
        tag, size = _read_varint(file) or 0, _read_varint(file)
        field, content = kind.fields_by_number.get(tag >> 3 & 0xFFFF), file.tell()
        if field is None or size is None or tag not in (field.number << 3, field.number << 3 | 2):
            break
        if (after := content + (size := size if tag & 2 else 0)) > end:
            break
        if size >= _LARGE and (field.message_type or "place" in kind.fields_by_name):
            file.seek(start)
            parts.append(file.read(at - start))
            file.seek(content)
            if field.message_type:
                parts.append(text(field.number, without_arrays(file, size, field.message_type, arrays, depth + 1)))
            else:
                parts.append(number(kind.fields_by_name["place"].number, len(arrays)))
                arrays.append(read_array(file, np.uint8, size))
            start = after
        at = file.seek(after)
    file.seek(start)
    return b"".join([*parts, file.read(end - start)])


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

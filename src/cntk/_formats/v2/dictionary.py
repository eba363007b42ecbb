"""Reading and writing CNTK's typed dictionary. Its values are those of `cntk._base.dictionary`.

A protobuf message ends at 2 GB. Beyond that a file holds a magic number, the message's length, the message without
the data of its large arrays, and then that data in the order in which the message mentions the arrays. Either way, the
checksum comes last.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np

from cntk._base import checksum
from cntk._base.atomic import atomic_write
from cntk._base.axes import ALL, DYNAMIC_INDEX, Axis
from cntk._base.dictionary import Boxed, Float32, NDShape, SizeT
from cntk._base.dtypes import DTYPE_OF_CODE
from cntk._base.protobuf import write_pieces
from cntk._base.source import MAX_RANK, Source, bytes_left, read_array, reading
from cntk._formats.v2.encoder import Encoder, checksum_heading
from cntk._formats.v2.schema import RAW, Kind, dictionary_class

MAGIC = b"ktnc"
MAX_MESSAGE = 2**31 - 1
MESSAGE_LIMIT = MAX_MESSAGE
"""The size from which array data goes behind the message."""


def read_dictionary(source: Source) -> dict[str, Any]:
    """The dictionary in a file or in bytes. Arrays come as NumPy arrays."""
    with reading(source) as file:
        return parse_dictionary(file)


def parse_dictionary(file: BinaryIO) -> dict[str, Any]:
    """`read_dictionary` for a caller that has opened the file and names it in errors."""
    checksum.verify(file)
    start, length = file.tell(), bytes_left(file)
    head = file.read(8)
    has_tail = len(head) == 8 and head.startswith(MAGIC)
    if has_tail:
        (length,) = struct.unpack("<I", head[4:])
    else:
        file.seek(start)
    if not length:
        raise ValueError("it is empty")
    if length > min(bytes_left(file), 2**31):
        raise ValueError(f"it is cut short or damaged: its dictionary cannot be {length} bytes long")
    _parse_into(message := dictionary_class()(), file.read(length), "CNTK dictionary")
    if not message.HasField("version"):
        raise ValueError("it does not hold a CNTK dictionary")
    content = _Decoder(file if has_tail else None).dictionary(message)
    content.pop(checksum.KEY, None)
    return content


def _parse_into(message: Any, data: bytes, what: str) -> None:
    from google.protobuf.message import DecodeError

    try:
        message.ParseFromString(data)
    except DecodeError:
        raise ValueError(f"it is cut short or damaged: it does not hold a whole {what}") from None


def _text(data: bytes) -> str:
    """Bytes that are not UTF-8, as old files have in names, become escapes, so that uids stay distinct."""
    return data.decode(errors="backslashreplace")


def _shape(message: Any) -> NDShape:
    if len(message.sizes) > MAX_RANK:
        raise ValueError(f"a shape has {len(message.sizes)} axes, and the limit is {MAX_RANK}")
    return NDShape(reversed(message.sizes))


def _axis(message: Any) -> Axis:
    if message.index == DYNAMIC_INDEX:
        return Axis(_text(message.name), message.ordered)
    if abs(message.index) > MAX_RANK and message.index < ALL.static_axis_index(checked=False):
        raise ValueError(f"an axis has the index {message.index}, and the limit is {MAX_RANK}")
    return Axis(message.index)


class _Decoder:
    """Turns messages into values. `tail` is the file that has the data which arrays lack."""

    def __init__(self, tail: BinaryIO | None) -> None:
        self._tail = tail
        self._readers: dict[int, Callable[[Any], Any]] = {
            Kind.NONE: lambda value: None,
            Kind.BOOL: lambda value: value.flag,
            Kind.INT: lambda value: value.integer,
            Kind.SIZE: lambda value: SizeT(value.size),
            Kind.SINGLE: lambda value: Float32(value.single),
            Kind.DOUBLE: lambda value: value.double,
            Kind.TEXT: lambda value: _text(value.text),
            Kind.SHAPE: lambda value: _shape(value.shape),
            Kind.AXIS: lambda value: _axis(value.axis),
        }

    def dictionary(self, message: Any) -> dict[str, Any]:
        return {_text(entry.key): self._value(entry.value) for entry in message.entries}

    def _value(self, message: Any) -> Any:
        kind = message.kind
        if kind in self._readers:
            return self._readers[kind](message)
        if kind == Kind.VECTOR:
            return [self._value(item) for item in message.vector.items]
        if kind == Kind.DICTIONARY:
            return self.dictionary(message.dictionary)
        if kind == Kind.ARRAY:
            return self._array(message.array)
        raise ValueError(f"it is damaged: a value has the unknown type {kind}")

    def _array(self, message: Any) -> np.ndarray:
        shape, dtype = _shape(message.shape), DTYPE_OF_CODE.get(message.dtype)
        if dtype is None or message.storage or min(shape, default=0) < 0:
            raise ValueError(f"an array has shape {shape}, data type {message.dtype} and storage {message.storage}")
        count = math.prod(shape)
        if dtype in RAW:
            field, stored = RAW[dtype]
            data = getattr(message, field).data
            if not data and self._tail is not None:
                return read_array(self._tail, stored, count).astype(dtype, copy=False).reshape(shape)
            values = np.frombuffer(data, stored, len(data) // stored.itemsize)
        else:
            values = np.array(message.integers.data)
        if len(values) != count:
            raise ValueError(f"it is damaged: an array of shape {shape} has {len(values)} values")
        return values.astype(dtype).reshape(shape)


def write_dictionary(file: BinaryIO, content: Mapping[str, Any], limit: int | None = None) -> None:
    """Write a dictionary to a binary file. `limit` stands in for `MESSAGE_LIMIT`."""
    limit = MESSAGE_LIMIT if limit is None else limit
    pieces, ending = Encoder().dictionary(content), checksum_heading()
    if sum(map(len, pieces)) + len(ending) + checksum.LENGTH >= limit:
        # CNTK reads the tail in the order of a hash table, so strays such as attributes are safer in the message.
        encoder = Encoder(lambda elements: len(elements) > limit >> 20)
        pieces = encoder.dictionary(content)
        if (length := sum(map(len, pieces))) >= MAX_MESSAGE:
            raise ValueError(f"Besides its large arrays, a file can hold {MAX_MESSAGE} bytes, and this needs {length}.")
        pieces = [MAGIC + struct.pack("<I", length), *pieces, *encoder.tail]
    summing = checksum.Summing(file)
    write_pieces(summing, [*pieces, ending])
    summing.seal()


def write_value(file: BinaryIO, value: Any) -> None:
    """Write one value as a message of its own."""
    write_pieces(checksum.Summing(file), Encoder().value(value))


def read_value(source: Source) -> Any:
    """The value that `write_value` wrote."""
    with reading(source) as file:
        holder = dictionary_class()(version=1)
        _parse_into(holder.entries.add(key=b"").value, file.read(), "value")
        return _Decoder(None).dictionary(holder)[""]


class Dictionary(dict[str, Any]):
    """A dictionary that can be kept in CNTK's file format, as checkpoints are."""

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, Boxed(value).content)

    def save(self, filename: Any) -> None:
        """Write the dictionary to a file."""
        with atomic_write(filename) as file:
            write_dictionary(file, self)

    @staticmethod
    def load(filename: Any) -> Dictionary:
        """The dictionary in a checkpoint, a model or any other such file."""
        return Dictionary(read_dictionary(filename))

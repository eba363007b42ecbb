"""Reading and writing CNTK's typed dictionary. Its values are those of `cntk._base.dictionary`.

A protobuf message ends at 2 GB. Beyond that a file holds a magic number, the message's length, the message without
the data of its large arrays, and then that data in the order in which the message mentions the arrays. Either way, the
checksum comes last.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from cntk._base import source
from cntk._base.atomic import atomic_write
from cntk._base.axes import ALL, DYNAMIC_INDEX, Axis
from cntk._base.dictionary import Boxed, Float32, NDShape, SizeT
from cntk._base.protobuf import Elements, Pieces, heading, nested, number, text, varint, without_arrays, write_pieces
from cntk._base.shapes import CODE_OF_DTYPE, DTYPE_OF_CODE, as_dtype
from cntk._base.source import MAX_RANK, Source, bytes_left, read_array, reading
from cntk._formats.v2.schema import FIELDS, RAW, Kind, dictionary_class
from cntk._values.arrays import NDArrayView

MAX_NESTING = 30
"""How deep lists and dictionaries may lie in each other; protobuf reads 100 levels and a dictionary takes three."""

_VALUE, _ARRAY, _ENTRY = FIELDS["Value"], FIELDS["Array"], FIELDS["Entry"]
_START = {kind: number(_VALUE["version"], 1) + number(_VALUE["kind"], kind) for kind in Kind}
_ENTRIES = FIELDS["Dictionary"]["entries"]


def checksum_heading() -> bytes:
    """The start of a dictionary's entry that the checksum ends."""
    value = _START[Kind.TEXT] + heading(_VALUE["text"], source.DIGITS)
    entry = heading(_ENTRY["value"], len(value) + source.DIGITS) + value
    return heading(_ENTRIES, len(entry) + source.LENGTH) + entry


class Encoder:
    """Encodes values. The data of an array for which `goes_behind` is true is left out, and listed in `tail`."""

    def __init__(self, goes_behind: Callable[[Elements], bool] = lambda elements: False) -> None:
        self._goes_behind = goes_behind
        self.tail: Pieces = []

    def dictionary(self, content: Mapping[str, Any], depth: int = 1) -> Pieces:
        """The message of a dictionary."""
        pieces: Pieces = [number(FIELDS["Dictionary"]["version"], 2)]
        for key, value in content.items():
            if not isinstance(key, str):
                raise TypeError(f"The keys of a saved dictionary must be strings, got {key!r}.")
            if type(value) in (str, bool, int, SizeT):
                pieces.append(_plain_entry(key, value))
            else:
                pieces += nested(_ENTRIES, [_key(key), *nested(_ENTRY["value"], self.value(value, depth))])
        return pieces

    def value(self, value: Any, depth: int = 1) -> Pieces:
        """The message of one value."""
        if isinstance(value, Boxed):
            value = value.content
        if isinstance(value, np.generic):
            value = Float32(value) if isinstance(value, np.float32) else value.item()
        if type(value) not in (dict, list) and (plain := _plain(value)) is not None:
            return [plain]
        if isinstance(value, np.ndarray | NDArrayView):
            return [_START[Kind.ARRAY], *nested(_VALUE["array"], self._array(value))]
        if not isinstance(value, list | tuple | Mapping):
            advice = "use numbers, text, arrays, lists and dictionaries"
            raise TypeError(f"A {type(value).__name__} cannot be saved; {advice}.")
        if depth >= MAX_NESTING:
            raise ValueError(f"Lists and dictionaries can be saved to a depth of {MAX_NESTING} at most.")
        if isinstance(value, Mapping):
            return [_START[Kind.DICTIONARY], *nested(_VALUE["dictionary"], self.dictionary(value, depth + 1))]
        items = [piece for item in value for piece in nested(1, self.value(item, depth + 1))]
        return [_START[Kind.VECTOR], *nested(_VALUE["vector"], items)]

    def _array(self, value: np.ndarray | NDArrayView) -> Pieces:
        data = value.host() if isinstance(value, NDArrayView) else value
        array = data if isinstance(data, np.ndarray) else data.toarray()
        is_wide_integer = array.dtype.kind in "iu" and array.dtype.itemsize > 2
        if is_wide_integer and array.size:
            _check_exact(max(int(array.max()), -int(array.min())))
        array = array.astype(np.float64 if is_wide_integer else as_dtype(array.dtype), copy=False)
        start = number(_ARRAY["dtype"], CODE_OF_DTYPE[array.dtype.type]) + text(
            _ARRAY["shape"], _shape_message(array.shape)
        )
        if array.dtype.type not in RAW:
            return [start, text(_ARRAY["integers"], text(1, _signed_varints(array)))]
        field, stored = RAW[array.dtype.type]
        elements = Elements(array, stored)
        if field != "octets" and self._goes_behind(elements):
            self.tail.append(elements)
            return [start]
        return [start, *nested(_ARRAY[field], nested(1, [elements]))]


@functools.lru_cache(256)
def _key(key: str) -> bytes:
    return text(_ENTRY["key"], key.encode())


@functools.lru_cache(256, typed=True)
def _plain_entry(key: str, value: str | int) -> bytes:
    return text(_ENTRIES, _key(key) + text(_ENTRY["value"], _plain(value) or b""))


def _check_exact(magnitude: int) -> None:
    if magnitude > 2**53:
        raise ValueError(f"A whole number of size {magnitude} cannot be saved as a float64 without losing digits.")


def _plain(value: Any) -> bytes | None:
    """The message of a value that holds no other."""
    if isinstance(value, str):
        return _START[Kind.TEXT] + text(_VALUE["text"], value.encode())
    if isinstance(value, bool):
        return _START[Kind.BOOL] + number(_VALUE["flag"], value)
    if isinstance(value, int):
        if isinstance(value, SizeT) or value >= 2**31:
            if not 0 <= value < 2**64:
                raise ValueError(f"The whole number {value} cannot be saved: it does not fit into 64 bits.")
            return _START[Kind.SIZE] + number(_VALUE["size"], value)
        if value < -(2**31):
            _check_exact(-value)
            return _plain(float(value))
        return _START[Kind.INT] + number(_VALUE["integer"], value)
    if isinstance(value, Float32):
        return _START[Kind.SINGLE] + struct.pack("<Bf", _VALUE["single"] << 3 | 5, value)
    if isinstance(value, float):
        return _START[Kind.DOUBLE] + struct.pack("<Bd", _VALUE["double"] << 3 | 1, value)
    if isinstance(value, NDShape):
        return _START[Kind.SHAPE] + text(_VALUE["shape"], _shape_message(value))
    if isinstance(value, Axis):
        axis = number(1, value.static_axis_index(False)) + text(2, value.name.encode()) + number(3, value.is_ordered)
        return _START[Kind.AXIS] + text(_VALUE["axis"], axis)
    return number(_VALUE["version"], 1) if value is None else None


def _shape_message(shape: tuple[int, ...]) -> bytes:
    if len(shape) > MAX_RANK:
        raise ValueError(f"A shape of {len(shape)} axes cannot be saved; the limit is {MAX_RANK}.")
    return text(1, b"".join(varint(int(size)) for size in reversed(shape))) if shape else b""


def _signed_varints(array: np.ndarray) -> bytes:
    return b"".join(varint(2 * value if value >= 0 else -2 * value - 1) for value in array.ravel().tolist())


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
    source.verify(file)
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
    message, arrays = dictionary_class()(), list[np.ndarray]()
    _parse_into(message, without_arrays(file, length, message.DESCRIPTOR, arrays), "CNTK dictionary")
    if not message.HasField("version"):
        raise ValueError("it does not hold a CNTK dictionary")
    content = _Decoder(file if has_tail else None, arrays).dictionary(message)
    content.pop(source.KEY, None)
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
    """Turns messages into values. `tail` is the file that has the data which arrays lack, unless `taken` has it."""

    def __init__(self, tail: BinaryIO | None = None, taken: Sequence[np.ndarray] = ()) -> None:
        self._tail, self._taken = tail, dict(enumerate(taken))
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
            raw = getattr(message, field)
            data = self._taken.pop(raw.place, b"") if raw.HasField("place") else raw.data
            if not len(data) and self._tail is not None:
                return read_array(self._tail, stored, count).astype(dtype, copy=False).reshape(shape)
            values = np.frombuffer(data, stored, len(data) // stored.itemsize)
        else:
            values = np.array(message.integers.data)
        if len(values) != count:
            raise ValueError(f"it is damaged: an array of shape {shape} has {len(values)} values")
        return values.astype(dtype, copy=not values.flags.writeable).reshape(shape)


def write_dictionary(file: BinaryIO, content: Mapping[str, Any], limit: int | None = None) -> None:
    """Write a dictionary to a binary file. `limit` stands in for `MESSAGE_LIMIT`."""
    limit = MESSAGE_LIMIT if limit is None else limit
    pieces, ending = Encoder().dictionary(content), checksum_heading()
    if sum(map(len, pieces)) + len(ending) + source.LENGTH >= limit:
        # CNTK reads the tail in the order of a hash table, so strays such as attributes are safer in the message.
        encoder = Encoder(lambda elements: len(elements) > limit >> 20)
        pieces = encoder.dictionary(content)
        if (length := sum(map(len, pieces))) >= MAX_MESSAGE:
            raise ValueError(f"Besides its large arrays, a file can hold {MAX_MESSAGE} bytes, and this needs {length}.")
        pieces = [MAGIC + struct.pack("<I", length), *pieces, *encoder.tail]
    summing = source.Summing(file)
    write_pieces(summing, [*pieces, ending])
    summing.seal()


def write_value(file: BinaryIO, value: Any) -> None:
    """Write one value as a message of its own."""
    write_pieces(source.Summing(file), Encoder().value(value))


def read_value(source: Source) -> Any:
    """The value that `write_value` wrote."""
    with reading(source) as file:
        holder = dictionary_class()(version=1)
        _parse_into(holder.entries.add(key=b"").value, file.read(), "value")
        return _Decoder().dictionary(holder)[""]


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

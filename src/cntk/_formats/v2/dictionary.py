"""Reading and writing CNTK's typed dictionary. Its values are those of `cntk._base.dictionary`.

A protobuf message ends at 2 GB. Beyond that a file holds a magic number, the message's length, the message without
the data of its large arrays, and then that data in the order in which the message mentions the arrays.
"""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from cntk._base.axes import ALL, DYNAMIC_INDEX, Axis
from cntk._base.dictionary import Boxed, Float32, NDShape, SizeT
from cntk._base.dtypes import CODE_OF_DTYPE, DTYPE_OF_CODE, as_dtype
from cntk._formats.source import MAX_RANK, Source, bytes_left, read_array, reading
from cntk._formats.v2.schema import DictionaryMessage
from cntk._values.arrays import NDArrayView

MAGIC = b"ktnc"
MESSAGE_LIMIT = 2**31 - 1
"""The size from which array data goes behind the message."""
MAX_NESTING = 30
"""How deep lists and dictionaries may lie in each other; protobuf reads 100 levels and a dictionary takes three."""

_NONE, _BOOL, _INT, _SIZE, _SINGLE, _DOUBLE, _TEXT, _SHAPE, _AXIS, _VECTOR, _DICTIONARY, _ARRAY = range(12)
_RAW: dict[Any, tuple[str, np.dtype]] = {
    np.float32: ("floats", np.dtype("<f4")),
    np.float16: ("floats", np.dtype("<f4")),
    np.float64: ("doubles", np.dtype("<f8")),
    np.int8: ("octets", np.dtype("i1")),
}
"""The field and the stored type of each element type that is kept as plain bytes."""


def read_dictionary(source: Source) -> dict[str, Any]:
    """The dictionary in a file or in bytes. Arrays come as NumPy arrays."""
    with reading(source) as file:
        return parse_dictionary(file)


def parse_dictionary(file: BinaryIO) -> dict[str, Any]:
    """`read_dictionary` for a caller that has opened the file and names it in errors."""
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
    try:
        message = DictionaryMessage.FromString(file.read(length))
    except DecodeError:
        raise ValueError("it is cut short or damaged: it does not hold a whole CNTK dictionary") from None
    if not message.HasField("version"):
        raise ValueError("it does not hold a CNTK dictionary")
    return _Decoder(file if has_tail else None).dictionary(message)


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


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
            _NONE: lambda value: None,
            _BOOL: lambda value: value.flag,
            _INT: lambda value: value.integer,
            _SIZE: lambda value: SizeT(value.size),
            _SINGLE: lambda value: Float32(value.single),
            _DOUBLE: lambda value: value.double,
            _TEXT: lambda value: _text(value.text),
            _SHAPE: lambda value: _shape(value.shape),
            _AXIS: lambda value: _axis(value.axis),
        }

    def dictionary(self, message: Any) -> dict[str, Any]:
        return {_text(entry.key): self._value(entry.value) for entry in message.entries}

    def _value(self, message: Any) -> Any:
        kind = message.kind
        if kind in self._readers:
            return self._readers[kind](message)
        if kind == _VECTOR:
            return [self._value(item) for item in message.vector.items]
        if kind == _DICTIONARY:
            return self.dictionary(message.dictionary)
        if kind == _ARRAY:
            return self._array(message.array)
        raise ValueError(f"it is damaged: a value has the unknown type {kind}")

    def _array(self, message: Any) -> np.ndarray:
        shape, dtype = _shape(message.shape), DTYPE_OF_CODE.get(message.dtype)
        if dtype is None or message.storage or min(shape, default=0) < 0:
            raise ValueError(f"an array has shape {shape}, data type {message.dtype} and storage {message.storage}")
        count = math.prod(shape)
        if dtype in _RAW:
            field, stored = _RAW[dtype]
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
    message = DictionaryMessage()
    arrays: list[tuple[Any, np.ndarray]] = []
    _encode_dictionary(message, content, arrays, 1)
    sizes = [array.size * _RAW[array.dtype.type][1].itemsize for _, array in arrays]
    # Each array lengthens the size fields of the messages around it.
    is_large = message.ByteSize() + sum(sizes) + 64 * len(arrays) >= limit
    tail = []
    for (target, array), size in zip(arrays, sizes, strict=True):
        field, stored = _RAW[array.dtype.type]
        # CNTK reads the tail in the order of a hash table, so strays such as attributes are safer in the message.
        if is_large and size > limit >> 20 and field != "octets":
            tail.append((array, stored))
        else:
            getattr(target, field).data = array.astype(stored, copy=False).tobytes()
    data = message.SerializeToString()
    if tail:
        file.write(MAGIC + struct.pack("<I", len(data)))
    file.write(data)
    for array, stored in tail:
        file.write(np.ascontiguousarray(array, stored).reshape(-1).view(np.uint8).data)


def write_value(file: BinaryIO, value: Any) -> None:
    """Write one value as a message of its own."""
    holder = io.BytesIO()
    write_dictionary(holder, {"": value})
    file.write(DictionaryMessage.FromString(holder.getvalue()).entries[0].value.SerializeToString())


def read_value(source: Source) -> Any:
    """The value that `write_value` wrote."""
    with reading(source) as file:
        holder = DictionaryMessage(version=1)
        try:
            holder.entries.add(key=b"").value.ParseFromString(file.read())
        except DecodeError:
            raise ValueError("it is cut short or damaged: it does not hold a whole value") from None
        return _Decoder(None).dictionary(holder)[""]


def _encode_dictionary(message: Any, content: Mapping[str, Any], arrays: list[Any], depth: int) -> None:
    message.version = 2
    for key, value in content.items():
        if not isinstance(key, str):
            raise TypeError(f"The keys of a saved dictionary must be strings, got {key!r}.")
        _encode(message.entries.add(key=key.encode()).value, value, arrays, depth)


def _encode(message: Any, value: Any, arrays: list[Any], depth: int) -> None:
    message.version = 1
    if isinstance(value, Boxed):
        value = value.content
    if isinstance(value, np.generic):
        value = Float32(value) if isinstance(value, np.float32) else value.item()
    if isinstance(value, str):
        message.kind, message.text = _TEXT, value.encode()
    elif isinstance(value, bool):
        message.kind, message.flag = _BOOL, value
    elif isinstance(value, int):
        if isinstance(value, SizeT) or value >= 2**31:
            message.kind, message.size = _SIZE, SizeT(value)
        elif value < -(2**31):
            message.kind, message.double = _DOUBLE, value
        else:
            message.kind, message.integer = _INT, value
    elif isinstance(value, Float32):
        message.kind, message.single = _SINGLE, value
    elif isinstance(value, float):
        message.kind, message.double = _DOUBLE, value
    elif isinstance(value, NDShape):
        message.kind = _SHAPE
        _encode_shape(message.shape, value)
    elif isinstance(value, Axis):
        message.kind, axis = _AXIS, message.axis
        axis.index, axis.name, axis.ordered = value.static_axis_index(False), value.name.encode(), value.is_ordered
    elif isinstance(value, np.ndarray | NDArrayView):
        message.kind = _ARRAY
        _encode_array(message.array, value, arrays)
    elif isinstance(value, list | tuple | Mapping):
        _encode_container(message, value, arrays, depth + 1)
    elif value is not None:
        raise TypeError(f"A {type(value).__name__} cannot be saved; use numbers, text, arrays, lists and dictionaries.")


def _encode_container(message: Any, value: Any, arrays: list[Any], depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"Lists and dictionaries can be saved to a depth of {MAX_NESTING} at most.")
    if isinstance(value, Mapping):
        message.kind = _DICTIONARY
        _encode_dictionary(message.dictionary, value, arrays, depth)
    else:
        message.kind = _VECTOR
        message.vector.SetInParent()
        for item in value:
            _encode(message.vector.items.add(), item, arrays, depth)


def _encode_shape(message: Any, shape: tuple[int, ...]) -> None:
    if len(shape) > MAX_RANK:
        raise ValueError(f"A shape of {len(shape)} axes cannot be saved; the limit is {MAX_RANK}.")
    message.SetInParent()
    message.sizes.extend(shape[::-1])


def _encode_array(message: Any, value: np.ndarray | NDArrayView, arrays: list[Any]) -> None:
    data = value.host() if isinstance(value, NDArrayView) else value
    array = data if isinstance(data, np.ndarray) else data.toarray()
    is_wide_integer = array.dtype.kind in "iu" and array.dtype.itemsize > 2
    array = array.astype(np.float64 if is_wide_integer else as_dtype(array.dtype), copy=False)
    message.dtype = CODE_OF_DTYPE[array.dtype.type]
    _encode_shape(message.shape, array.shape)
    if array.dtype.type in _RAW:
        arrays.append((message, array))
    else:
        message.integers.data.extend(array.ravel().tolist())

"""From the values of a typed dictionary to the pieces of its message. The fields' numbers are those of `schema`."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cntk._base import checksum
from cntk._base.axes import Axis
from cntk._base.dictionary import Boxed, Float32, NDShape, SizeT
from cntk._base.dtypes import CODE_OF_DTYPE, as_dtype
from cntk._base.protobuf import Elements, Pieces, heading, nested, number, text, varint
from cntk._base.source import MAX_RANK
from cntk._formats.v2.schema import FIELDS, RAW, Kind
from cntk._values.arrays import NDArrayView

MAX_NESTING = 30
"""How deep lists and dictionaries may lie in each other; protobuf reads 100 levels and a dictionary takes three."""

_VALUE, _ARRAY, _ENTRY = FIELDS["Value"], FIELDS["Array"], FIELDS["Entry"]
_START = {kind: number(_VALUE["version"], 1) + number(_VALUE["kind"], kind) for kind in Kind}
_ENTRIES = FIELDS["Dictionary"]["entries"]


def checksum_heading() -> bytes:
    """The start of a dictionary's entry that the checksum ends."""
    value = _START[Kind.TEXT] + heading(_VALUE["text"], checksum.DIGITS)
    entry = heading(_ENTRY["value"], len(value) + checksum.DIGITS) + value
    return heading(_ENTRIES, len(entry) + checksum.LENGTH) + entry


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
            if (plain := _plain(value)) is None:
                pieces += nested(_ENTRIES, [_key(key), *nested(_ENTRY["value"], self.value(value, depth))])
            else:
                pieces.append(text(_ENTRIES, _key(key) + text(_ENTRY["value"], plain)))
        return pieces

    def value(self, value: Any, depth: int = 1) -> Pieces:
        """The message of one value."""
        if isinstance(value, Boxed):
            value = value.content
        if isinstance(value, np.generic):
            value = Float32(value) if isinstance(value, np.float32) else value.item()
        if (plain := _plain(value)) is not None:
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
        start = number(_ARRAY["dtype"], CODE_OF_DTYPE[array.dtype.type]) + text(_ARRAY["shape"], _shape(array.shape))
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
        return _START[Kind.SHAPE] + text(_VALUE["shape"], _shape(value))
    if isinstance(value, Axis):
        axis = number(1, value.static_axis_index(False)) + text(2, value.name.encode()) + number(3, value.is_ordered)
        return _START[Kind.AXIS] + text(_VALUE["axis"], axis)
    return number(_VALUE["version"], 1) if value is None else None


def _shape(shape: tuple[int, ...]) -> bytes:
    if len(shape) > MAX_RANK:
        raise ValueError(f"A shape of {len(shape)} axes cannot be saved; the limit is {MAX_RANK}.")
    return text(1, b"".join(varint(int(size)) for size in reversed(shape))) if shape else b""


def _signed_varints(array: np.ndarray) -> bytes:
    return b"".join(varint(2 * value if value >= 0 else -2 * value - 1) for value in array.ravel().tolist())

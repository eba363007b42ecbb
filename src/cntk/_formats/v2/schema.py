"""What the reader and the writer of v2 files agree on: keys, versions, limits, and the protobuf messages.

Three declarations differ from CNTK's and give the same bytes. Packed floats are `bytes`, so that NumPy can take them
whole. Text is `bytes`, since old files hold names that are not UTF-8. The map is a list of entries, which keeps order.
A `place` is never in a file: the reader puts it for data that it has taken out of the message.
"""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

from cntk._base.protobuf import message_classes

GRAPH_VERSION = 3
OP_VERSION = 24
VARIABLE_VERSION = 1
MAX_BLOCK_DEPTH = 64

OUTPUT_MARK = "_Output_"
USER_FUNCTION = "UserDefinedFunction"
BLOCK_BODY = "block_function_composite"
BLOCK_OP_NAME = "block_function_op_name"
BLOCK_FORMALS = "block_function_composite_arguments_map_keys"
BLOCK_ACTUALS = "block_function_composite_arguments_map_values"

_MESSAGES = {
    "Shape": "1 sizes *int64",
    "Axis": "1 index int32, 2 name bytes, 3 ordered bool",
    "Raw": "1 data bytes, 2 place uint32",
    "Integers": "1 data *sint32",
    "Array": "1 dtype int32, 2 storage int32, 3 shape Shape, 4 floats Raw, 5 doubles Raw, 6 octets Raw,"
    "7 integers Integers",
    "Vector": "1 items *Value",
    "Entry": "1 key bytes, 2 value Value",
    "Dictionary": "1 version uint64, 2 entries *Entry",
    "Value": "1 version uint64, 2 kind int32, 3 flag bool, 4 integer int32, 5 size uint64, 6 single float,"
    "7 double double, 8 text bytes, 9 shape Shape, 10 axis Axis, 11 vector Vector, 12 dictionary Dictionary,"
    "13 array Array",
}
FIELDS = {
    name: {key: int(number) for number, key, _ in map(str.split, fields.split(","))}
    for name, fields in _MESSAGES.items()
}

RAW: dict[Any, tuple[str, np.dtype]] = {
    np.float32: ("floats", np.dtype("<f4")),
    np.float16: ("floats", np.dtype("<f4")),
    np.float64: ("doubles", np.dtype("<f8")),
    np.int8: ("octets", np.dtype("i1")),
}
"""The field and the stored type of each element type that is kept as plain bytes."""


class Kind(enum.IntEnum):
    """What a value holds."""

    NONE, BOOL, INT, SIZE, SINGLE, DOUBLE, TEXT, SHAPE, AXIS, VECTOR, DICTIONARY, ARRAY = range(12)


@functools.cache
def dictionary_class() -> Any:
    """The class of the outermost message. Only reading needs it, and with it protobuf."""
    return message_classes(_MESSAGES)["Dictionary"]

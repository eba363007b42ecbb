"""What the reader and the writer of v2 files agree on: keys, versions, limits, and the protobuf messages.

Three declarations differ from CNTK's and give the same bytes. Packed floats are `bytes`, so that NumPy can take them
whole. Text is `bytes`, since old files hold names that are not UTF-8. The map is a list of entries, which keeps order.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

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


_Field = descriptor_pb2.FieldDescriptorProto

# Fields are numbered from 1 in the order given. A star marks a repeated one.
_MESSAGES = {
    "Shape": {"sizes": "*int64"},
    "Axis": {"index": "int32", "name": "bytes", "ordered": "bool"},
    "Raw": {"data": "bytes"},
    "Integers": {"data": "*sint32"},
    "Array": {
        "dtype": "int32", "storage": "int32", "shape": "Shape",
        "floats": "Raw", "doubles": "Raw", "octets": "Raw", "integers": "Integers",
    },
    "Vector": {"items": "*Value"},
    "Entry": {"key": "bytes", "value": "Value"},
    "Dictionary": {"version": "uint64", "entries": "*Entry"},
    "Value": {
        "version": "uint64", "kind": "int32", "flag": "bool", "integer": "int32", "size": "uint64", "single": "float",
        "double": "double", "text": "bytes", "shape": "Shape", "axis": "Axis", "vector": "Vector",
        "dictionary": "Dictionary", "array": "Array",
    },
}  # fmt: skip
FIELDS = {name: {key: number for number, key in enumerate(fields, 1)} for name, fields in _MESSAGES.items()}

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


def _dictionary_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="dictionary.proto", package="recntk", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, declared in fields.items():
            kind = declared.lstrip("*")
            label = _Field.LABEL_OPTIONAL if kind == declared else _Field.LABEL_REPEATED
            field = message.field.add(name=key, number=FIELDS[name][key], label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".recntk.{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
                if kind != declared:
                    field.options.packed = True
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("recntk.Dictionary"))


DictionaryMessage = _dictionary_class()

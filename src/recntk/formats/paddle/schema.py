"""The fields of Paddle's protobuf messages that inference needs, described at run time."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# Each field is "number name type". A star marks a repeated one.
_MESSAGES = {
    "Program": "1 blocks *Block, 4 version Version, 5 op_versions bytes",
    "Version": "1 release int64",
    "Block": "1 index int32, 2 parent int32, 3 variables *Variable, 4 ops *Op",
    "Variable": "1 name bytes, 2 type Type, 3 persistable bool",
    "Type": "1 kind int32, 3 dense Dense",
    "Dense": "1 tensor Tensor, 2 lod_level int32",
    "Tensor": "1 dtype int32, 2 dims *int64",
    "Op": "1 inputs *Slot, 2 outputs *Slot, 3 type bytes, 4 attributes *Attribute",
    "Slot": "1 name bytes, 2 variables *bytes",
    "Attribute": "1 name bytes, 2 kind int32, 3 int int32, 4 float float, 5 string bytes, 6 ints *int32,"
    "7 floats *float, 8 strings *bytes, 10 bool bool, 11 bools *bool, 12 block int32, 13 long int64, 14 blocks *int32,"
    "15 longs *int64, 16 doubles *double, 17 variable bytes, 18 variables *bytes, 19 double double, 20 scalar Scalar,"
    "21 scalars *Scalar",
    "Scalar": "1 kind int32, 2 bool bool, 3 long int64, 4 double double",
}


def _classes(*names: str) -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto", package="recntk", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, key, declared in map(str.split, fields.split(",")):
            kind = declared.lstrip("*")
            label = _Field.LABEL_OPTIONAL if kind == declared else _Field.LABEL_REPEATED
            field = message.field.add(name=key, number=int(number), label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".recntk.{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(f"recntk.{name}")) for name in names]


ProgramMessage, TensorMessage = _classes("Program", "Tensor")

"""Reading a ProgramDesc: the protobuf in Fluid's `__model__` and in `.pdmodel` files."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import DecodeError

from cntk._base.protobuf import message_classes
from cntk._base.text import decode
from recntk.formats.paddle.program import DTYPE_CODES, Declared, Op, Program, dtype_of

# The fields that inference needs.
_MESSAGES = message_classes({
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
})  # fmt: skip
ProgramMessage, TensorMessage = _MESSAGES["Program"], _MESSAGES["Tensor"]

_DENSE = 7
# The field that holds an attribute, in the order of the kinds' numbers.
_FIELDS = (
    "int", "float", "string", "ints", "floats", "strings", "bool", "bools", "block", "long", "blocks", "longs",
    "doubles", "variable", "variables", "double", "scalar", "scalars",
)  # fmt: skip
_SCALAR_FIELDS = {1: "bool", 2: "long", 3: "double"}


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return decode(value)
    if isinstance(value, int | float):
        return value
    if hasattr(value, "kind"):
        return getattr(value, _SCALAR_FIELDS[value.kind]) if value.kind in _SCALAR_FIELDS else None
    return [_plain(item) for item in value]


def _read_op(message: Any) -> Op:
    inputs, outputs = (
        {decode(slot.name): _plain(slot.variables) for slot in slots} for slots in (message.inputs, message.outputs)
    )
    op = Op(decode(message.type), inputs, outputs, {})
    for attribute in message.attributes:
        name = decode(attribute.name)
        if name.startswith("op_") or not 0 <= attribute.kind < len(_FIELDS):
            continue
        field = _FIELDS[attribute.kind]
        value = _plain(getattr(attribute, field))
        if field in ("variable", "variables"):
            op.inputs[name] = value if field == "variables" else [value]
        else:
            op.attributes[name] = value
    return op


def _declared(variable: Any) -> Declared:
    dense = variable.type.dense
    return Declared(dtype_of(dense.tensor.dtype), tuple(dense.tensor.dims), dense.lod_level > 0)


def read_desc(data: bytes) -> Program:
    """The program in the bytes of a ProgramDesc."""
    try:
        saved = ProgramMessage.FromString(data)
    except DecodeError:
        saved = ProgramMessage()
    if not (blocks := saved.blocks):
        raise ValueError("it is damaged, or is not a Paddle graph")
    # Early releases and development builds give no number. Only Paddle 2 lists versions of ops.
    program = Program(False, saved.version.release or (2_000_000 if saved.HasField("op_versions") else 1_000_000))
    variables = {decode(item.name): item for block in reversed(blocks) for item in block.variables}
    program.parameters = {
        name: _declared(item) for name, item in variables.items() if item.persistable and item.type.kind == _DENSE
    }
    for name, item in variables.items():
        if item.type.kind == _DENSE and item.type.dense.tensor.dtype in DTYPE_CODES:
            program.declared[name] = _declared(item)
    bodies = [[_read_op(message) for message in block.ops] for block in blocks]
    unclaimed = set(range(len(bodies)))
    for index, body in enumerate(bodies):
        unclaimed.discard(index)
        for op in body:
            if (inner := op.attributes.get("sub_block")) is not None:
                if inner not in unclaimed:
                    raise ValueError(f"its {op.type} op has no body of its own")
                unclaimed.remove(inner)
                op.blocks.append(bodies[inner])
    program.ops = [op for op in bodies[0] if op.type not in ("feed", "fetch")]
    for op in sorted(bodies[0], key=lambda op: op.attributes.get("col", 0)):
        if op.type == "feed":
            name = op.outputs["Out"][0]
            program.inputs[name] = _declared(variables[name])
        elif op.type == "fetch":
            program.outputs.append((op.inputs["X"][0],) * 2)
    return program

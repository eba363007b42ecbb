"""Reading a ProgramDesc: the protobuf in Fluid's `__model__` and in `.pdmodel` files."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import DecodeError

from recntk.formats.paddle.program import DTYPE_CODES, Declared, Op, Program, dtype_of
from recntk.formats.paddle.schema import ProgramMessage

_DENSE = 7
# The field that holds an attribute, in the order of the kinds' numbers.
_FIELDS = (
    "int", "float", "string", "ints", "floats", "strings", "bool", "bools", "block", "long", "blocks", "longs",
    "doubles", "variable", "variables", "double", "scalar", "scalars",
)  # fmt: skip
_SCALAR_FIELDS = {1: "bool", 2: "long", 3: "double"}


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return _text(value)
    if isinstance(value, int | float):
        return value
    if hasattr(value, "kind"):
        return getattr(value, _SCALAR_FIELDS[value.kind]) if value.kind in _SCALAR_FIELDS else None
    return [_plain(item) for item in value]


def _read_op(message: Any) -> Op:
    inputs, outputs = (
        {_text(slot.name): _plain(slot.variables) for slot in slots} for slots in (message.inputs, message.outputs)
    )
    op = Op(_text(message.type), inputs, outputs, {})
    for attribute in message.attributes:
        name = _text(attribute.name)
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
    variables = {_text(item.name): item for block in reversed(blocks) for item in block.variables}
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

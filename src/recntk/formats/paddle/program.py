"""A Paddle graph as plain data, read from a ProgramDesc (Fluid and Paddle 2) or from PIR (Paddle 3)."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from cntk._base.protobuf import message_classes
from cntk._base.text import decode

MAX_GRAPH_BYTES = 1 << 29
"""The largest graph file that is read. Weights are in other files."""
MAX_NESTING = 12
"""How deep branches and loops may lie within each other."""
MALFORMED = (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What a graph raises whose parts are missing or of the wrong kind."""

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
DTYPE_CODES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64", 20: "uint8", 21: "int8",
    22: "bfloat16",
}  # fmt: skip


def dtype_of(given: int | str) -> np.dtype:
    """The element type that a ProgramDesc gives by number, and PIR by name."""
    name = DTYPE_CODES.get(given) if isinstance(given, int) else given
    if name not in DTYPE_CODES.values():
        raise ValueError(f"the element type {given!r} is not supported")
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


@dataclass(frozen=True)
class Declared:
    """The type of an input or a parameter."""

    dtype: np.dtype
    shape: tuple[int, ...]
    """Negative sizes are free."""
    is_sequence: bool = False
    """Whether the rows are the steps of sequences (Fluid's LoD)."""


@dataclass
class Op:
    """One operation. A slot holds the names of variables; PIR's slots are named "0", "1" and so on."""

    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attributes: dict[str, Any]
    blocks: list[list[Op]] = field(default_factory=list)
    """The bodies of control flow."""


def names_in(slots: Mapping[str, list[str]]) -> list[str]:
    """The variables in all of an op's inputs or outputs."""
    return [name for names in slots.values() for name in names]


def with_bodies(ops: Iterable[Op]) -> list[Op]:
    """The ops, and those within them."""
    found = list(ops)
    for op in found:
        found.extend(inner for body in op.blocks for inner in body)
    return found


def read_by(op: Op) -> list[str]:
    """The variables whose earlier values an op may use. Those that it assigns only in part or at times are such."""
    kept = op.blocks or op.type == "write_to_array"
    return [name for inner in with_bodies([op]) for name in names_in(inner.inputs)] + names_in(op.outputs) * bool(kept)


def read_first(ops: Sequence[Op]) -> set[str]:
    """The variables that ops read before they assign them."""
    read: set[str] = set()
    for op in reversed(ops):
        read.difference_update(names_in(op.outputs))
        read.update(read_by(op))
    return read


@dataclass
class Program:
    """The ops in order. A variable may be assigned more than once."""

    is_pir: bool
    release: int = 3_000_000
    """The Paddle that saved it, such as 2_006_002 for 2.6.2. Some ops changed their results between releases."""
    ops: list[Op] = field(default_factory=list)
    inputs: dict[str, Declared] = field(default_factory=dict)
    outputs: list[tuple[str, str]] = field(default_factory=list)
    """For each output, its name and the variable that holds it."""
    parameters: dict[str, Declared] = field(default_factory=dict)
    """Those that the weight files hold."""
    declared: dict[str, Declared] = field(default_factory=dict)
    """The tensors. Their types tell apart ops whose results changed between releases."""
    arrays: list[str] = field(default_factory=list)
    """A ProgramDesc's tensor arrays, which no op makes."""


_DTYPES = {
    "bool": "bool", "i8": "int8", "ui8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64", "f16": "float16",
    "bf16": "bfloat16", "f32": "float32", "f64": "float64",
}  # fmt: skip
# An underscore ends the name of an op that overwrites an operand: the first, except in these.
_OVERWRITTEN = {"batch_norm_": None, "sync_batch_norm_": None, "rnn_": None, "assign_out_": 1}
_OVERWRITTEN |= dict.fromkeys([
    "quantize_linear_", "dequantize_linear_", "fake_quantize_range_abs_max_", "fake_quantize_moving_average_abs_max_",
    "fake_quantize_dequantize_moving_average_abs_max_", "moving_average_abs_max_scale_",
])  # fmt: skip


def _attribute(entry: dict[str, Any]) -> Any:
    if "VD" in entry:
        return float(entry["VD"])
    if entry["#"] == "0.a_array":
        return [_attribute(item) for item in entry["D"]]
    return entry["D"][-1] if entry["#"] == "1.a_scalar" else entry.get("D")


def _declared_result(result: dict[str, Any]) -> Declared:
    element, dims = result["TT"]["D"][:2]
    name = element["#"].removeprefix("0.t_")
    return Declared(dtype_of(_DTYPES.get(name, name)), tuple(map(int, dims)))


class _Reader:
    """Gives each value a name. A list of tensors has one for each member, so that building lists takes no ops."""

    def __init__(self) -> None:
        self.program = Program(is_pir=True)
        self.names: dict[int, list[str]] = {0: []}
        self.numbers = itertools.count()
        self.fetches: list[tuple[int, str, str]] = []

    def block(self, block: dict[str, Any], owner: Op | None = None) -> tuple[list[Op], dict[int, list[str]]]:
        """The ops, and the new names of the values from outside that they overwrite."""
        outer = dict(self.names)
        for argument in block.get("args", []):
            self.names[argument["#"]] = [f"argument.{argument['#']}"]
        if owner:
            owner.attributes["arguments"] = [self.names[argument["#"]][0] for argument in block.get("args", [])]
        ops = [op for entry in block["ops"] if (op := self.op(entry))]
        changes = {value: self.names[value] for value, names in outer.items() if self.names[value] != names}
        self.names = outer
        return ops, changes

    def parameter(self, name: str, result: dict[str, Any], saved: bool) -> None:
        if saved:
            self.program.parameters[name] = _declared_result(result)
        self.names[result["%"]] = [name]

    def op(self, entry: dict[str, Any]) -> Op | None:
        kind = entry["#"]
        if kind == "p":
            self.parameter(str(entry["A"][3]), entry["O"], bool(entry.get("OA", [1])[0]))
            return None
        attributes = {item["N"]: _attribute(item["AT"]) for item in entry.get("A", [])}
        operands, results = [self.names[item["%"]] for item in entry.get("I", [])], entry.get("O", [])
        if kind == "0.parameter":
            self.parameter(attributes["parameter_name"], results[0], True)
        elif kind in ("1.data", "1.feed"):
            self.program.inputs[attributes["name"]] = _declared_result(results[0])
            self.names[results[0]["%"]] = [attributes["name"]]
        elif kind == "1.fetch":
            self.fetches.append((attributes["col"], attributes["name"], operands[0][0]))
        elif kind == "0.combine":
            self.names[results[0]["%"]] = [name for names in operands for name in names]
        elif kind == "0.split":
            self.names.update((result["%"], [name]) for result, name in zip(results, operands[0], strict=True))
        elif kind == "0.slice":
            self.names[results[0]["%"]] = [operands[0][attributes["index"]]]
        elif kind != "0.shadow_output":
            return self.computation(entry, operands, attributes)
        return None

    def computation(self, entry: dict[str, Any], operands: list[list[str]], attributes: dict[str, Any]) -> Op:
        kind = entry["#"].split(".", 1)[-1]
        op = Op(kind.removesuffix("_"), {str(index): names for index, names in enumerate(operands)}, {}, attributes)
        blocks = [self.block(block, op) for region in entry.get("regions", []) for block in region["blocks"]]
        op.blocks = [body for body, _ in blocks]
        for index, result in enumerate(entry.get("O", [])):
            name, declared = f"{op.type}.{result['%']}", result["TT"]
            names = [f"{name}.{k}" for k in range(len(declared["D"]))] if declared["#"] == "0.t_vec" else [name]
            op.outputs[str(index)] = self.names[result["%"]] = names
            with contextlib.suppress(ValueError):
                if declared["#"] == "0.t_dtensor":
                    self.program.declared[name] = _declared_result(result)
        if (
            (kind.endswith("_") or kind == "array_pop")
            and (place := _OVERWRITTEN.get(kind, 0)) is not None
            and op.outputs
        ):
            self.names[entry["I"][place]["%"]] = op.outputs["0"]
        self.carry(op, [changes for _, changes in blocks])
        return op

    def carry(self, op: Op, changes: list[dict[int, list[str]]]) -> None:
        """Make what a branch or a loop overwrites outside itself one more of its results."""
        for target in sorted({target for own in changes for target in own}):
            before, slot = self.names[target], f"changed.{target}"
            for body, own in zip(op.blocks, changes, strict=True):
                if not body or body[-1].type != "yield":
                    body.append(Op("yield", {}, {}, {}))
                body[-1].inputs[slot] = own.get(target, before)
            if op.type == "while":
                op.inputs[slot] = before
                op.attributes["arguments"] += before
            op.outputs[slot] = self.names[target] = [f"{op.type}.{next(self.numbers)}.changed"]


def read_pir(data: bytes) -> Program:
    """The program in the bytes of a PIR file."""
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is damaged at line {error.lineno}, column {error.colno}") from None
    if document.get("base_code", {}).get("magic") != "pir":
        raise ValueError("it is JSON, but not a Paddle graph")
    reader = _Reader()
    reader.program.ops = reader.block(document["program"]["regions"][0]["blocks"][0])[0]
    reader.program.outputs = [(name, variable) for _, name, variable in sorted(reader.fetches)]
    return reader.program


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

_DENSE, _ARRAY = 7, 13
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
    program.arrays = [name for name, item in variables.items() if item.type.kind == _ARRAY]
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

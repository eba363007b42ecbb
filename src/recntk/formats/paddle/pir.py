"""Reading PIR: the JSON graphs of Paddle 3."""

from __future__ import annotations

import json
from typing import Any

from recntk.formats.paddle.program import Declared, Op, Program, dtype_of

_DTYPES = {
    "bool": "bool", "i8": "int8", "ui8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64", "f16": "float16",
    "bf16": "bfloat16", "f32": "float32", "f64": "float64",
}  # fmt: skip
# An underscore ends the name of an op that overwrites an operand: the first, except in these.
_OVERWRITTEN = {"batch_norm_": None, "sync_batch_norm_": None, "rnn_": None, "assign_out_": 1}


def _attribute(entry: dict[str, Any]) -> Any:
    if "VD" in entry:
        return float(entry["VD"])
    if entry["#"] == "0.a_array":
        return [_attribute(item) for item in entry["D"]]
    return entry["D"][-1] if entry["#"] == "1.a_scalar" else entry.get("D")


def _declared(result: dict[str, Any]) -> Declared:
    element, dims = result["TT"]["D"][:2]
    name = element["#"].removeprefix("0.t_")
    return Declared(dtype_of(_DTYPES.get(name, name)), tuple(map(int, dims)))


class _Reader:
    """Gives each value a name. A list of tensors has one for each member, so that building lists takes no ops."""

    def __init__(self) -> None:
        self.program = Program(is_pir=True)
        self.names: dict[int, list[str]] = {0: []}
        self.outer: set[int] = set()
        """The values from outside the branch or loop that is being read."""
        self.fetches: list[tuple[int, str, str]] = []

    def block(self, block: dict[str, Any], owner: Op | None = None) -> list[Op]:
        outer, self.outer = self.outer, set(self.names) if owner else set()
        for argument in block.get("args", []):
            self.names[argument["#"]] = [f"argument.{argument['#']}"]
        if owner:
            owner.attributes["arguments"] = [self.names[argument["#"]][0] for argument in block.get("args", [])]
        ops = [op for entry in block["ops"] if (op := self.op(entry))]
        self.outer = outer
        return ops

    def parameter(self, name: str, result: dict[str, Any], saved: bool) -> None:
        if saved:
            self.program.parameters[name] = _declared(result)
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
            self.program.inputs[attributes["name"]] = _declared(results[0])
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
        op.blocks = [self.block(block, op) for region in entry.get("regions", []) for block in region["blocks"]]
        for index, result in enumerate(entry.get("O", [])):
            name, declared = f"{op.type}.{result['%']}", result["TT"]
            names = [f"{name}.{k}" for k in range(len(declared["D"]))] if declared["#"] == "0.t_vec" else [name]
            op.outputs[str(index)] = self.names[result["%"]] = names
        if kind.endswith("_") and (place := _OVERWRITTEN.get(kind, 0)) is not None and op.outputs:
            if (target := entry["I"][place]["%"]) in self.outer:
                op.type = kind  # No rule has this name: a branch or a loop cannot change what lies outside it.
            self.names[target] = op.outputs["0"]
        return op


def read_pir(data: bytes) -> Program:
    """The program in the bytes of a PIR file."""
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is damaged at line {error.lineno}, column {error.colno}") from None
    if document.get("base_code", {}).get("magic") != "pir":
        raise ValueError("it is JSON, but not a Paddle graph")
    reader = _Reader()
    reader.program.ops = reader.block(document["program"]["regions"][0]["blocks"][0])
    reader.program.outputs = [(name, variable) for _, name, variable in sorted(reader.fetches)]
    return reader.program

"""Writes a program as C: a struct or a plain loop for each layer, and the lines of `predict` that call them."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recntk.c.codegen.arrays import Arrays
from recntk.c.codegen.loops import c_type, loop_body
from recntk.c.codegen.text import c_comment, c_float, c_string, indented
from recntk.c.ir import (
    FLOAT32,
    Argument,
    Buffer,
    Filter,
    IntegerCall,
    KernelCall,
    Loop,
    Program,
    Step,
    View,
    substitute,
)
from recntk.c.passes.memory import Weights, plan_arena

STRUCTS = {"depthwise": "window", "max_pool": "window", "average_pool": "window"}
STRUCTS |= {"int8_conv": "int8_filter", "int8_depthwise": "int8_filter"}
"""Kernels whose struct and header have another name than their own."""


_ROOM_BYTES = {"GATHERED_BYTES": 1, "PATCH_QUADS": 8, "DEPTHWISE_TAPS": 8}
"""The most that an element of the integer kernels' working arrays takes."""


@dataclass
class Code:
    """The parts of a model's C file."""

    definitions: list[str]
    predict: list[str]
    reset: list[str]
    labels: list[str]
    kernels: list[str]
    weights: bytes
    arena_bytes: int
    state_bytes: int
    arrays: Arrays
    room: dict[str, int]
    predict_int8: list[str]
    """Empty unless all inputs may be bytes."""
    constant_bytes: list[int]
    """What each layer adds to the weights and the arrays."""

    @property
    def ram_bytes(self) -> int:
        """The size of all that is not constant."""
        working = sum(count * _ROOM_BYTES.get(key, 0) for key, count in self.room.items())
        return self.arena_bytes + self.state_bytes + working


def floats(count: int) -> int:
    """A number of bytes in the unit of the arena, the state and the weights, which C declares as arrays of floats."""
    return count // FLOAT32.itemsize


def parameter_names(ports: list[Argument], role: str) -> list[str]:
    """What `predict` calls its inputs or its outputs."""
    return [role] if len(ports) == 1 else [f"{role}{index}" for index in range(len(ports))]


def _initialiser(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "{" + ", ".join(map(_initialiser, value)) + "}"
    return c_float(value) if isinstance(value, float) else str(value)


def _function(signature: str, body: list[str]) -> str:
    return "\n".join([f"static void {signature}", "{", *indented(body), "}"])


class _Emitter:
    def __init__(self, program: Program, panel: int) -> None:
        self.weights, self.arrays = Weights(panel), Arrays()
        self.room: dict[str, int] = {}
        self.definitions: list[str] = []
        self.functions: dict[str, str] = {}
        offsets, self.arena_bytes = plan_arena(program.steps, panel)
        self.places: dict[Buffer, tuple[str, int]] = {buffer: ("arena", at) for buffer, at in offsets.items()}
        self.state_bytes = 0
        for state in program.states:
            self.places[state] = ("state", self.state_bytes)
            self.state_bytes += state.nbytes
        for ports, role in (program.inputs, "input"), (program.outputs, "output"):
            self.places |= {p.buffer: (name, 0) for p, name in zip(ports, parameter_names(ports, role), strict=True)}

    def pointer(self, view: View) -> str:
        if view.buffer not in self.places:
            assert view.buffer.data is not None
            data = view.buffer.data
            place = (self.arrays.add(data, "table"), 0) if view.grid else ("WEIGHTS", self.weights.add(data))
            self.places[view.buffer] = place
        base, offset = self.places[view.buffer]
        base = "(int8_t *)arena" if view.grid and base == "arena" else base
        return f"{base} + {(offset if view.grid else floats(offset)) + view.offset}".removesuffix(" + 0")

    def loop(self, step: Loop, name: str, comment: str) -> str:
        pointers, arguments = {step.output: "out"}, []
        parameters: list[str] = []
        for view in step.inputs:
            if self.pointer(view) == self.pointer(step.output):  # The arena's plan has it overwritten in place.
                pointers[view] = "out"
            else:
                pointers[view] = f"in{len(parameters)}"
                parameters.append(f"const {c_type(view)} *restrict {pointers[view]}")
                arguments.append(self.pointer(view))
        parameters.append(f"{c_type(step.output)} *restrict out")
        signature, body = f"({', '.join(parameters)})", loop_body(step, pointers)
        key = _function(signature, body)
        if key not in self.functions:
            self.functions[key] = name
            self.definitions.append(f"{comment}\n{_function(name + signature, body)}")
        return f"{self.functions[key]}({', '.join([*arguments, self.pointer(step.output)])})"

    def activation(self, step: Filter, name: str) -> str:
        assert step.activation is not None
        values = View.dense(step.output.buffer, (step.output.size // len(step.bias), len(step.bias)))
        loop = Loop(step.label, values, step.activation)
        pointers = {view: f"({self.pointer(view)})" for view in loop.inputs} | {values: "values"}
        return _function(f"{name}(float *restrict values, int pixels)", loop_body(loop, pointers, "pixels"))

    def call(self, step: KernelCall, name: str, comment: str) -> str:
        fields: dict[str, Any] = {key: c_string(x) if isinstance(x, str) else x for key, x in step.fields.items()}
        parts, arguments = [comment], [self.pointer(view) for view in step.inputs]
        if isinstance(step, IntegerCall):
            fields |= {key: self.arrays.add(x, key) for key, x in fields.items() if isinstance(x, np.ndarray)}
            self.room |= {key: max(count, self.room.get(key, 0)) for key, count in step.room.items()}
        if step.kernel == "conv":
            parts.append(textwrap.fill(f"static const int {name}_taps[] = {_initialiser(fields['taps'])};", 116))
            fields |= {"tap_count": len(fields["taps"]), "taps": f"{name}_taps"}
            arguments = [*arguments, "0"][:2]
        if isinstance(step, Filter):
            weights, bias = self.weights.add_filter(step)
            fields |= {"weights": f"WEIGHTS + {floats(weights)}", "bias": f"WEIGHTS + {floats(bias)}"}
            fields |= {"low": step.low, "high": step.high}
            if step.activation is not None:
                fields["activate"] = f"{name}_activate"
                parts.append(self.activation(step, fields["activate"]))
        lines = [""]
        for key, value in fields.items():
            entry = f".{key} = {_initialiser(value)},"
            lines[-1:] = [f"{lines[-1]} {entry}".strip()] if len(lines[-1] + entry) < 110 else [lines[-1], entry]
        parts += [f"static const struct {STRUCTS.get(step.kernel, step.kernel)} {name} = {{", *indented(lines), "};"]
        self.definitions.append("\n".join(parts))
        return f"{step.kernel}(&{name}, {', '.join([*arguments, self.pointer(step.output)])})"

    def reset(self, state: Buffer) -> str:
        assert state.data is not None
        value = f"WEIGHTS[{floats(self.weights.add(state.data))} + i]" if state.data.any() else "0"
        return f"for (int i = 0; i < {state.size}; i++) state[{floats(self.places[state][1])} + i] = {value};"


def _with_byte_ends(step: Step, ports: Sequence[Argument]) -> Loop | None:
    """A loop that reads an input or writes an output, for a caller that holds that in bytes."""
    grids = {port.buffer: port.grid for port in ports if port.grid}

    def changed(view: View) -> View:
        return replace(view, grid=grids.get(view.buffer, view.grid))

    if not isinstance(step, Loop) or grids.keys().isdisjoint(view.buffer for view in (step.output, *step.inputs)):
        return None
    return Loop(step.label, changed(step.output), substitute(step.expression, changed))


def emit(program: Program, panel: int) -> Code:
    """Write `program` for weights packed `panel` output channels at a time."""
    emitter, calls, labels = _Emitter(program, panel), [], []
    int8_calls, totals = [], [0]
    kernels = sorted({step.kernel for step in program.steps if isinstance(step, KernelCall)})
    has_byte_ends = all(port.grid for port in program.inputs) and "whole" not in kernels  # A refusal needs NaN.
    for index, step in enumerate(program.steps):
        labels.append(f"pad for {step.label}" if isinstance(step, KernelCall) and step.kernel == "pad" else step.label)
        name, comment = f"layer{index}", f"/* {c_comment(labels[-1])} */"
        call = emitter.loop(step, name, comment) if isinstance(step, Loop) else emitter.call(step, name, comment)
        calls.append(f"LAYER({index}, {call}); {comment}")
        if has_byte_ends:
            twin = _with_byte_ends(step, program.inputs + program.outputs)
            int8_calls.append(f"LAYER({index}, {emitter.loop(twin, f'{name}_int8', comment) if twin else call});")
        totals.append(emitter.weights.size + emitter.arrays.size)
    read = {view.buffer for step in program.steps for view in step.inputs}
    unread = [f"(void){emitter.places[port.buffer][0]};" for port in program.inputs if port.buffer not in read]
    reset = [emitter.reset(state) for state in program.states]
    return Code(
        definitions=emitter.definitions,
        predict=unread + calls,
        reset=reset,
        labels=labels,
        kernels=kernels,
        weights=emitter.weights.content(),
        arena_bytes=emitter.arena_bytes,
        state_bytes=emitter.state_bytes,
        arrays=emitter.arrays,
        room=emitter.room,
        predict_int8=int8_calls,
        constant_bytes=np.diff(totals).tolist(),
    )

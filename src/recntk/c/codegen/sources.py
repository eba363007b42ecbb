"""Fills in the files of a compiled model's folder, all but the library."""

from __future__ import annotations

import hashlib
import inspect
import itertools
import pprint
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from recntk.c.codegen import templating
from recntk.c.codegen.emitter import STRUCTS, Code, floats, parameter_names
from recntk.c.codegen.loops import c_type
from recntk.c.codegen.pictures import image_macros, prepare_functions
from recntk.c.codegen.text import c_float, c_string, indented
from recntk.c.ir import Argument, Program
from recntk.formats.compiled import RUNTIME

TEXT_WEIGHTS_LIMIT = 2**16
"""Up to this many weights are written as C, which any compiler takes. More go into a binary file."""


def _macros(program: Program, description: dict[str, Any], code: Code) -> str:
    groups: list[dict[str, object]] = []
    for ports, role in (program.inputs, "INPUT"), (program.outputs, "OUTPUT"):
        for port, key in zip(ports, parameter_names(ports, role), strict=True):
            shape = f"{{{', '.join(map(str, port.shape or (1,)))}}}"
            groups.append({f"{key}_NAME": c_string(port.name), f"{key}_SHAPE": shape, f"{key}_SIZE": port.buffer.size})
            if port.grid and code.predict_int8:
                groups[-1] |= {f"{key}_SCALE": c_float(port.grid.scale), f"{key}_ZERO": f"({port.grid.zero})"}
    groups.append({"ARENA_BYTES": code.arena_bytes, "STATE_BYTES": code.state_bytes})
    if labels := description["labels"]:
        listed = "".join(f"    {c_string(label)}, \\\n" for label in labels)
        groups.append({"LABEL_COUNT": len(labels), "LABELS": f"{{ /* UTF-8 */ \\\n{listed}}}"})
    if steps := description["preprocessing"]:
        groups.append(image_macros(steps))
    if sound := description["sound"]:
        groups.append({"SAMPLE_RATE": f"{sound['rate']} /* input = a 16-bit sample / 32768 */"})
    prefix = description["name"].upper()
    return "\n\n".join("\n".join(f"#define {prefix}_{key} {value}" for key, value in g.items()) for g in groups)


def _weights_as_text(weights: bytes) -> str:
    literals = [c_float(value) for value in np.frombuffer(weights, "<f4")]
    rows = "".join(f"    {', '.join(literals[at : at + 6])},\n" for at in range(0, len(literals), 6))
    return f"static _Alignas(64) const float WEIGHTS[{len(literals)}] = {{\n{rows}}};\n"


def _slices(array: str, ports: list[Argument]) -> list[str]:
    starts = itertools.accumulate((port.buffer.size for port in ports[:-1]), initial=0)
    return [f"{array} + {start}".removesuffix(" + 0") for start in starts]


def _kernel_headers(program: Program, code: Code) -> Iterable[str]:
    integers = ["int8"] * program.has_bytes + ["int8_vector"] * bool(code.room)
    return dict.fromkeys(["vector", "squash", *integers, *(STRUCTS.get(kernel, kernel) for kernel in code.kernels)])


def _prediction(name: str, program: Program, code: Code, calls: list[str]) -> str:
    """The body of `predict`, or of `predict_int8`."""
    lines = [f"if (!started) {name}_reset();"] * bool(code.reset) + calls
    if "whole" in code.kernels:
        sizes = zip(parameter_names(program.outputs, "output"), program.outputs, strict=True)
        spoiled = [f"for (int i = 0; refusal && i < {port.buffer.size}; i++) {key}[i] = NAN;" for key, port in sizes]
        lines = ["refusal = 0;", *lines, *spoiled]
    return "\n".join(indented(lines))


def _parameters(program: Program, type_of: Callable[[Argument], str]) -> str:
    return ", ".join(
        f"{'const ' * (role == 'input')}{type_of(port)} *{key}"
        for ports, role in ((program.inputs, "input"), (program.outputs, "output"))
        for port, key in zip(ports, parameter_names(ports, role), strict=True)
    )


def _predict_int8(name: str, program: Program, code: Code) -> tuple[str, str]:
    """The declaration and the definition, if the model has one."""
    if not code.predict_int8:
        return "", ""
    signature = f"void {name}_predict_int8({_parameters(program, c_type)})"
    remark = "/* The same for bytes, each of which stands for its tensor's SCALE * (byte - ZERO). */"
    return (
        f"{remark}\n{signature};\n\n",
        f"\n{signature}\n{{\n{_prediction(name, program, code, code.predict_int8)}\n}}\n",
    )


def source_files(program: Program, code: Code, description: dict[str, Any], panel: int) -> dict[str, bytes]:
    """The content of each file, by name."""
    name = description["name"]

    def filled(template: str, **values: object) -> bytes:
        return templating.filled(template, name, **values).encode()

    steps = description["preprocessing"]
    declared, preparing, defined = prepare_functions(name, steps, program, code) if steps else ("", "", "")
    kernels = "\n".join(templating.resource(f"kernels/{header}.h") for header in _kernel_headers(program, code))
    files = {f"{name}_kernels.h": (kernels + preparing).encode()}
    includes = [f"#define USES_{kernel.upper()}" for kernel in code.kernels if kernel in STRUCTS]
    includes += [f"#define {key} {count}" for key, count in code.room.items()]
    includes.append(f'#include "{name}_kernels.h"')
    if code.arrays.size:
        includes.append(f'#include "{name}_int8.h"')
        files[f"{name}_int8.h"] = code.arrays.header()
    if count := floats(len(code.weights)):
        includes.append(f'#include "{name}_weights.h"')
        if count <= TEXT_WEIGHTS_LIMIT or description["arduino"]:
            files[f"{name}_weights.h"] = _weights_as_text(code.weights).encode()
        else:
            files[f"{name}_weights.h"] = filled(
                "weights.h", count=count, digest=hashlib.sha256(code.weights).hexdigest()
            )
            files[f"{name}_weights.bin"] = code.weights

    memory = [f"static _Alignas(64) float arena[{floats(code.arena_bytes)}];"] if code.arena_bytes else []
    if code.reset:
        memory.append(f"static float state[{floats(code.state_bytes)}];\nstatic int started;")
    reset = [*code.reset, "started = 1;"] if code.reset else ["/* There is no state. */"]
    parameters = _parameters(program, lambda port: "float")
    int8_declared, int8_defined = _predict_int8(name, program, code)
    files[f"{name}.h"] = filled(
        "model.h",
        macros=_macros(program, description, code),
        parameters=parameters,
        layers=len(code.labels),
        predict_int8=int8_declared,
        prepare=declared,
    )
    files[f"{name}.c"] = filled(
        "model.c",
        panel=panel,
        includes="\n".join(includes),
        definitions="\n\n".join(memory + code.definitions),
        names="\n".join(f"    {c_string(label)}," for label in code.labels),
        parameters=parameters,
        reset="\n".join(indented(reset)),
        predict=_prediction(name, program, code, code.predict),
        predict_int8=int8_defined,
        refusal="refusal" if "whole" in code.kernels else 0,
        prepare=defined,
    )
    files["main.c"] = filled(
        "main.c",
        input_size=sum(port.buffer.size for port in program.inputs),
        output_size=sum(port.buffer.size for port in program.outputs),
        arguments=", ".join(_slices("in", program.inputs) + _slices("out", program.outputs)),
    )
    linkage, profile = "SHARED" if description["shared"] else "STATIC", "ON" if description["profile"] else "OFF"
    files["CMakeLists.txt"] = filled("CMakeLists.txt", linkage=linkage, profile=profile)
    literal = pprint.pformat(description, width=100, compact=True, sort_dicts=False)
    runtime = "\n\n".join(map(inspect.getsource, RUNTIME))
    files[f"{name}.py"] = filled("module.py", runtime=runtime, description=literal)
    return files

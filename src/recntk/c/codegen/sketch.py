"""The example sketch of an Arduino library."""

from __future__ import annotations

from typing import Any

from recntk.c.codegen.emitter import parameter_names
from recntk.c.codegen.loops import c_type
from recntk.c.codegen.templating import filled
from recntk.c.codegen.text import indented
from recntk.c.ir import Program


def _report(values: dict[str, str], prefix: str, has_labels: bool) -> list[str]:
    """`values` has, for each output, the number at an index that is left to fill in."""
    if not has_labels:
        each = 'for (long i = 0; i < {}_{}_SIZE; i++) Serial.print({}, 6), Serial.print(" ");'
        lines = [each.format(prefix, key.upper(), value.format("i")) for key, value in values.items()]
        return [*lines, "Serial.println();"]
    key, value = next(iter(values.items()))
    return [
        f"static const char *const labels[] = {prefix}_LABELS;",
        "int best = 0;",
        f"for (int i = 1; i < {prefix}_LABEL_COUNT; i++)",
        f"    if ({key}[i] > {key}[best]) best = i;",
        "Serial.print(labels[best]);",
        'Serial.print(" ");',
        f"Serial.println({value.format('best')}, 4);",
    ]


def sketch(program: Program, description: dict[str, Any], has_int8: bool) -> str:
    """A sketch that reads pictures, sound or the model's own inputs, and prints the best label or else all outputs.

    Where `prepare_int8` can make them, it uses bytes, which take a quarter of the memory.
    """
    name, prefix, steps = description["name"], description["name"].upper(), description["preprocessing"]
    inputs, outputs = parameter_names(program.inputs, "input"), parameter_names(program.outputs, "output")
    takes_pictures = steps and len(inputs) == 1
    suffix = "_int8" if has_int8 and takes_pictures else ""
    ports = zip([*inputs, *outputs], program.inputs + program.outputs, strict=True)
    types = {key: c_type(port) if suffix else "float" for key, port in ports}
    arrays = [f"static {kind} {key}[{prefix}_{key.upper()}_SIZE];" for key, kind in types.items()]
    predict = f"{name}_predict{suffix}({', '.join(types)});"
    if takes_pictures:
        pixels = {1: "GRAY", 3: "RGB", 4: "RGBA"}[len(steps["mean"])]
        what = f"pictures of {steps['height']} rows and {steps['width']} columns, as {pixels} bytes,"
        arrays[:0] = [
            f"const int ROWS = {prefix}_IMAGE_HEIGHT, COLUMNS = {prefix}_IMAGE_WIDTH;  // Any size will do.",
            f"static unsigned char picture[ROWS][COLUMNS][{len(steps['mean'])}];",
        ]
        prepare = f"{name}_prepare{suffix}(picture, ROWS, COLUMNS, {prefix}_{pixels}, input)"
        run = ["receive(picture, sizeof picture);", f"if (failed({prepare})) return;"]
    elif (sound := description["sound"]) and len(inputs) == 1:
        what = f"frames of 16-bit samples at {sound['rate']} Hz"
        arrays.insert(0, f"static short samples[{prefix}_INPUT_SIZE];")
        scaled = f"for (long i = 0; i < {prefix}_INPUT_SIZE; i++) input[i] = samples[i] / 32768.0f;"
        run = ["receive(samples, sizeof samples);", scaled]
    else:
        what, run = "raw floats", [f"receive({key}, sizeof {key});" for key in inputs]
    run += [predict, *[f"if (failed({name}_refusal())) return;"] * description["may_refuse"]]
    values = {key: f"{key}[{{}}]" for key in outputs}
    for key in outputs:
        if types[key] != "float":
            values[key] = f"{prefix}_{key.upper()}_SCALE * ({values[key]} - {prefix}_{key.upper()}_ZERO)"
    run += _report(values, prefix, len(description["labels"] or ()) == program.outputs[0].buffer.size)
    return filled("sketch.ino", name, what=what, arrays="\n".join(arrays), loop="\n".join(indented(run)))

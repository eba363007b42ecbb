"""The example sketch of an Arduino library."""

from __future__ import annotations

from typing import Any

from recntk.c.codegen.emitter import indented, parameter_names
from recntk.c.codegen.templating import filled
from recntk.c.ir import Program


def _report(outputs: list[str], prefix: str, has_labels: bool) -> list[str]:
    if not has_labels:
        each = 'for (long i = 0; i < {0}_{1}_SIZE; i++) Serial.print({2}[i], 6), Serial.print(" ");'
        return [*(each.format(prefix, key.upper(), key) for key in outputs), "Serial.println();"]
    return [
        f"static const char *const labels[] = {prefix}_LABELS;",
        "int best = 0;",
        f"for (int i = 1; i < {prefix}_LABEL_COUNT; i++)",
        f"    if ({outputs[0]}[i] > {outputs[0]}[best]) best = i;",
        "Serial.print(labels[best]);",
        'Serial.print(" ");',
        f"Serial.println({outputs[0]}[best], 4);",
    ]


def sketch(program: Program, description: dict[str, Any]) -> str:
    """A sketch that reads pictures, or else the model's own inputs, and prints the best label or else all outputs."""
    name, prefix, steps = description["name"], description["name"].upper(), description["preprocessing"]
    inputs, outputs = parameter_names(program.inputs, "input"), parameter_names(program.outputs, "output")
    arrays = [f"static float {key}[{prefix}_{key.upper()}_SIZE];" for key in (*inputs, *outputs)]
    predict = f"{name}_predict({', '.join([*inputs, *outputs])})"
    if steps and len(inputs) == 1:
        pixels = {1: "GRAY", 3: "RGB", 4: "RGBA"}[len(steps["mean"])]
        what = f"pictures of {steps['height']} rows and {steps['width']} columns, as {pixels} bytes"
        arrays[:0] = [
            f"const int ROWS = {prefix}_IMAGE_HEIGHT, COLUMNS = {prefix}_IMAGE_WIDTH;  // Any size will do.",
            f"static unsigned char picture[ROWS][COLUMNS][{len(steps['mean'])}];",
        ]
        run = [
            "receive(picture, sizeof picture);",
            f"const char *problem = {name}_prepare(picture, ROWS, COLUMNS, {prefix}_{pixels}, input);",
            f"if (!problem) {predict}, problem = {name}_refusal();",
        ]
    else:
        what = "raw inputs"
        run = [*(f"receive({key}, sizeof {key});" for key in inputs), f"{predict};"]
        run.append(f"const char *problem = {name}_refusal();")
    report = _report(outputs, prefix, len(description["labels"] or ()) == program.outputs[0].buffer.size)
    parts = {"arrays": arrays, "run": indented(run), "report": indented(report)}
    return filled("sketch.ino", name, what=what, **{key: "\n".join(lines) for key, lines in parts.items()})

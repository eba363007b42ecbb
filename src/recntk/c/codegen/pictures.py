"""A model's preprocessing in C: its macros, and the function that makes a camera's picture the input."""

from __future__ import annotations

from typing import Any

import numpy as np

from recntk.c.codegen.emitter import Code
from recntk.c.codegen.templating import filled, resource
from recntk.c.codegen.text import c_float, c_string
from recntk.c.ir import Argument, Program
from recntk.spec import Port

_REMARKS = {
    "resize": "the height and width from which the centre is cropped",
    "fill": "the pixel that pads; without it, the input is padded with zeros",
    "mean_image": "subtracted from the pixels first: by row, column and channel, blue first",
}


def image_macros(steps: dict[str, Any]) -> dict[str, object]:
    """The header's description of the stored preprocessing, without the model's prefix."""
    macros = {
        "IMAGE_HEIGHT": steps["height"],
        "IMAGE_WIDTH": steps["width"],
        "IMAGE_FIT": c_string(steps.get("fit", "crop")),
        "IMAGE_RESAMPLE": c_string(steps.get("resample", "linear")),
        "IMAGE_CHANNELS": c_string(steps["channels"]),
        "IMAGE_SCALE": f"{c_float(steps['scale'])} /* input = (pixel * scale - mean) / std */",
        "IMAGE_MEAN": f"{{{', '.join(map(c_float, steps['mean']))}}}",
        "IMAGE_STD": f"{{{', '.join(map(c_float, steps['std']))}}}",
    }
    for key in sorted(_REMARKS.keys() & steps.keys()):
        values = list(map(str if key == "resize" else c_float, np.ravel(steps[key]).tolist()))
        rows = ", \\\n    ".join(", ".join(values[at : at + 8]) for at in range(0, len(values), 8))
        macros[f"IMAGE_{key.upper()}"] = f"{{{rows}}} /* {_REMARKS[key]} */"
    return macros


def _constants(steps: dict[str, Any], port: Argument, prefix: str) -> str:
    shape = len(steps["mean"]), steps["height"], steps["width"]
    smoothing, _, curve = steps.get("resample", "linear").rpartition("-")
    fit = steps.get("fit", "crop")
    resize = steps.get("resize", shape[1:]) if fit in ("crop", "stretch", "cover") else shape[1:]
    fields = {
        **dict(zip(("planes", "height", "width"), shape, strict=True)),
        "red_first": int(steps["channels"].startswith("RGB")),
        "interleaved": int(Port("", (1, 1, *port.shape)[-3:]).item_of(np.empty(shape, bool)).shape != shape),
        "fit": f"FIT_{fit.upper()}",
        "resize": f"{{{resize[0]}, {resize[1]}}}",
        "curve": f"CURVE_{curve.upper()}",
        "antialiased": int(bool(smoothing)),
        "has_fill": int("fill" in steps),
        "fill": c_float(steps.get("fill", 0)),
        **{key: f"{prefix}_IMAGE_{key.upper()}" for key in ("scale", "mean", "std")},
        "mean_image": "mean_image" if "mean_image" in steps else 0,
    }
    lines = "".join(f"    .{key} = {value},\n" for key, value in fields.items())
    mean_image = f"static const float mean_image[] = {prefix}_IMAGE_MEAN_IMAGE;\n" * ("mean_image" in steps)
    return f"{mean_image}static const struct preparation preparation = {{\n{lines}}};"


def prepare_functions(name: str, steps: dict[str, Any], program: Program, code: Code) -> tuple[str, str, str]:
    """What the header, the kernels and the C file get for `prepare`, and with `predict_int8` for `prepare_int8`."""
    port = max(program.inputs, key=lambda port: port.buffer.size)
    signature = (
        f"const char *{name}_prepare{{}}(const void *pixels, int rows, int columns, enum {name}_format format, {{}})"
    )
    signatures, quantizing = [signature.format("", "float *input")], ""
    if port.grid and code.predict_int8:
        signatures.append(signature.format("_int8", "int8_t *input"))
        quantizing = f"\n#define PREPARED_BYTE(value) quantize(value, {c_float(port.grid.scale)}, {port.grid.zero})\n"
    definitions = (filled("prepare.c", name, signature=text, as_bytes=at) for at, text in enumerate(signatures))
    return (
        filled("prepare.h", name, signatures=";\n".join(signatures)),
        f"{quantizing}\n{resource('kernels/prepare.h')}",
        "\n".join(["", _constants(steps, port, name.upper()) + "\n", *definitions]),
    )

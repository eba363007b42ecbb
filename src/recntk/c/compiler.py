"""`compile_model`, which has a folder built as a draft, and `footprint`. ONNX is imported only when they run."""

from __future__ import annotations

import keyword
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cntk
from cntk._base.extras import require
from recntk.c.build.budget import Footprint, estimate
from recntk.c.build.folder import Compilation, replacing
from recntk.c.build.toolchain import TARGETS, Target, default_target
from recntk.check import CheckFailed
from recntk.convert import checked_onnx
from recntk.formats.compiled import NAME_PATTERN
from recntk.models import Model, open_model

if TYPE_CHECKING:
    from onnx import ModelProto

    from recntk.c.build.calibration import Samples

_TAKEN_NAMES = {"c", "m", "main", "numpy", "stdio", "stdlib", "stddef", "stdint", "features", "limits", "float"}
_TAKEN_NAMES |= {"all", "clean", "help", "install", "package", "alloca", "endian", "malloc", "strings"}


def _is_usable(name: str) -> bool:
    """Whether `name` is an identifier that hides no Python module, C header, library or build target."""
    taken = name.lower() in _TAKEN_NAMES or name in sys.stdlib_module_names or keyword.iskeyword(name)
    return bool(re.fullmatch(NAME_PATTERN, name)) and not taken


def _default_name(path: str | None) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "_", Path(path or "").stem)[:56].strip("_")
    return stem if _is_usable(stem) else f"model_{stem}".strip("_")


def _checked_target(name: str) -> Target:
    if name not in TARGETS:
        raise ValueError(f"there is no target {name!r}; the targets are {', '.join(TARGETS)}")
    for package in "onnx", "onnxruntime", "elftools":
        require(package, "onnx", "Compiling")
    return TARGETS[name]


def footprint(
    model: str | os.PathLike[str] | cntk.Function | ModelProto | Model[Any],
    *,
    target: str = "cortex-m4",
    int8: bool = False,
    input_shapes: Mapping[str, Sequence[int]] | Sequence[int] | None = None,
    nodes: Sequence[str] = (),
) -> Footprint:
    """The flash and RAM that a model would take, without a C compiler or data. The code's share of flash is estimated.

    Args:
        model: As for `compile_model`.
        target: The processor.
        int8: Whether a float model would be quantized.
        input_shapes: The sizes of an input's last axes, where the model leaves them free.
        nodes: The names or uids of the layers to compute.

    Examples:
        >>> net = C.layers.Dense(500)(C.input_variable(400))
        >>> footprint(net).fits(flash=256 * 1024), footprint(net, int8=True).fits(flash=256 * 1024)
        (False, True)
    """
    panel = _checked_target(target).panel
    from cntk._onnx.graphs import inlined
    from recntk.c.build.pipeline import finished
    from recntk.c.codegen.emitter import emit
    from recntk.c.frontend.input_shapes import import_model
    from recntk.c.int8.quantizing import assumed_ranges

    program = import_model(inlined(open_model(model).select(nodes).as_onnx()), input_shapes)
    return estimate(emit(finished(program, panel, assumed_ranges if int8 else None), panel))


def compile_model(
    model: str | os.PathLike[str] | cntk.Function | ModelProto | Model[Any],
    output: str | os.PathLike[str],
    *,
    target: str | None = None,
    arduino: bool = False,
    name: str | None = None,
    input_shapes: Mapping[str, Sequence[int]] | Sequence[int] | None = None,
    nodes: Sequence[str] = (),
    int8: bool = False,
    calibrate: Samples | None = None,
    flash: int | None = None,
    ram: int | None = None,
    profile: bool = False,
    check: bool = True,
    progress: Callable[[str], None] = lambda stage: None,
) -> Compilation:
    """Compile a model to C that needs only libm, and build it as a library. This needs the `onnx` extra.

    The folder gets the C files, the library, an example program, a CMake file and a Python module that needs only
    NumPy. A call of the library takes one sample or, if the model has recurrences or delays along time, one frame.

    Args:
        model: The path of a model of any kind, a CNTK function, an ONNX model, or what `open_model` gave.
        output: A new or empty folder, or an earlier compile, whose generated files are replaced. After an error it
            is as it was.
        target: The processor: "host" for this computer's, or "aarch64", "pi3_64", "pi3", "orangepi0", "pi0",
            "cortex-m4", "cortex-m7", "cortex-m0" or "riscv32", which need the `cross` extra. By default "host", or
            "cortex-m4" with `arduino`.
        arduino: Lay the folder out as a library for the Arduino IDE and PlatformIO, with an example sketch.
        name: The prefix of the files and the C names. By default the file's stem, with `model_` before one that is
            no free identifier, or `model` if there is no file.
        input_shapes: The sizes of an input's last axes, where the model leaves them free; for several inputs, a
            dictionary of them by name. Free axes among the first two are time and batch, and by default become 1.
        nodes: The names or uids of the layers to compute. By default a CNTK model's predictions, without its losses
            and metrics, and all outputs of any other model.
        int8: Quantize a float model. One that is quantized already compiles to integers without this.
        calibrate: For `int8`, a hundred or so typical inputs, stacked or in a list; for several inputs, a dictionary
            of those by name.
        flash: Raise ValueError, which names the largest layers, if the code and the weights take more bytes.
        ram: Likewise for the static arrays and 1 KiB of stack.
        profile: Build timers into the library, and report each layer's time on this computer.
        check: Run the build on random samples, also under qemu-user where that is installed, and raise RuntimeError
            if it disagrees with the source.
        progress: Called with a line of text as each stage begins.

    Returns:
        The shapes, the flash and RAM that the model takes, and its error against the source.

    Examples:
        >>> from recntk.c import load
        >>> C.layers.Dense(2, init=1, name="y")(C.input_variable(3, name="x")).save("sums.model")
        >>> result = compile_model("sums.model", "sums", check=False)
        >>> result.name, result.inputs, result.outputs
        ('sums', {'x': (1, 3)}, {'y': (1, 2)})
        >>> load("sums").predict([1, 2, 3]).tolist()
        [[6.0, 6.0]]
    """
    processor = _checked_target(target or default_target(arduino))
    if int8 != (calibrate is not None):
        raise ValueError("--int8 and --calibrate go together: quantizing needs samples of the model's input")
    if name is not None and not _is_usable(name):
        raise ValueError(f"the name {name!r} must be letters, digits and underscores, and not a C or Python library's")
    from cntk._onnx.graphs import inlined
    from recntk.c.build.pipeline import Build

    first = next(iter(model.files), None) if isinstance(model, Model) else model
    path = os.fspath(first) if isinstance(first, str | os.PathLike) else None
    progress("Reading the model")
    opened = open_model(model).select(nodes)
    try:
        source = inlined(checked_onnx(opened) if check else opened.as_onnx())
    except CheckFailed as error:
        advice = "To go on anyway, use --no-check"
        raise CheckFailed(f"{opened.title}: on its way through ONNX, {error}. {advice}.") from error
    with replacing(Path(output)) as draft, tempfile.TemporaryDirectory(prefix="recntk-") as work:
        try:
            name = name or _default_name(path)
            build = Build(source, name, processor, input_shapes, profile, arduino, calibrate, (flash, ram))
            return build.run(draft, Path(work), Path(output), check, progress)
        except (ValueError, RuntimeError) as error:
            kind = ValueError if isinstance(error, ValueError) else RuntimeError
            raise kind(f"{opened.title}: {error}") from error

"""From an ONNX model to the files of a folder: import, fuse, write C, build, compare."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from cntk._onnx.graphs import metadata_of
from recntk.c.build.arduino import arrange_library, check_library
from recntk.c.build.budget import Footprint, check_budget
from recntk.c.build.calibration import Calibration, Samples
from recntk.c.build.comparison import Comparison, random_frames, run_frames
from recntk.c.build.folder import Compilation, files_in
from recntk.c.build.toolchain import TARGETS, Target, Toolchain, find_emulator, flash_size
from recntk.c.codegen.emitter import emit
from recntk.c.codegen.sketch import sketch
from recntk.c.codegen.sources import source_files
from recntk.c.frontend.input_shapes import import_model
from recntk.c.int8.balancing import balance
from recntk.c.int8.lowering import float_layers, lower
from recntk.c.int8.quantizing import Extremes, quantize
from recntk.c.ir import Argument, Program
from recntk.c.passes.fusion import optimise, simplify
from recntk.c.passes.winograd import with_fewer_products
from recntk.formats.compiled import FORMAT, MANIFEST
from recntk.spec import ModelSpec, Port

_PROFILED_RUNS = 20
_FLIPS = 0.02
"""Float layers between bytes may round another way on each target."""


def _described(port: Argument) -> dict[str, Any]:
    return {"name": port.name, "shape": port.shape, "time_axis": port.time_axis, "free_axes": port.free_axes}


def finished(program: Program, panel: int, ranges: Callable[[Program], Extremes] | None) -> Program:
    """An imported program in its last form. With `ranges`, which tells the extremes of its buffers, it is quantized."""
    if ranges and program.has_bytes:
        raise ValueError("it is quantized already, and compiles to integers without --int8")
    if not (ranges or program.has_bytes):
        return optimise(program)
    program = simplify(program)
    return lower(quantize(program, ranges(program)) if ranges else program, panel)


class Build:
    """A model written as C for one target. With `samples` it is quantized. `budget` has the most flash and RAM."""

    def __init__(
        self,
        model: onnx.ModelProto,
        name: str,
        target: Target,
        input_shapes: Mapping[str, Sequence[int]] | Sequence[int] | None,
        profile: bool,
        arduino: bool = False,
        samples: Samples | None = None,
        budget: tuple[int | None, int | None] = (None, None),
    ) -> None:
        self.model, self.name, self.target, self.profile = model, name, target, profile
        self.budget = budget
        self.calibration: Calibration | None = None

        def ranges(program: Program) -> Extremes:
            assert samples is not None
            self.calibration = Calibration(model, program, samples)
            return balance(program, self.calibration.extremes)

        self.program = finished(import_model(model, input_shapes), target.panel, None if samples is None else ranges)
        if target.name == "host" and not (arduino or any(budget) or self.program.has_bytes):
            self.program = with_fewer_products(self.program)
        spec = ModelSpec([Port(x.name, x.shape) for x in self.program.inputs], metadata=metadata_of(model))
        self.preprocessing = spec.fixed_preprocessing()
        self.code = emit(self.program, target.panel)
        constants = sum(self.code.constant_bytes)
        check_budget(Footprint(constants, self.code.ram_bytes), self.program, self.code, *budget)
        if arduino:
            check_library(name, constants)
        self.defines = [f"-D{name.upper()}_PROFILE"] if profile else []
        self.description: dict[str, Any] = {
            "format": FORMAT,
            "name": name,
            "target": target.name,
            "shared": not target.is_bare_metal,
            "profile": profile,
            "arduino": arduino,
            "recurrent": bool(self.program.states),
            "may_refuse": "whole" in self.code.kernels,
            "layers": len(self.code.labels),
            "inputs": list(map(_described, self.program.inputs)),
            "outputs": list(map(_described, self.program.outputs)),
            "preprocessing": self.preprocessing and self.preprocessing.as_dict(),
            "labels": spec.labels,
            "sound": spec.rate and {"rate": spec.rate},
        }

    def run(self, draft: Path, work: Path, output: Path, check: bool, progress: Callable[[str], None]) -> Compilation:
        """Fill `draft`, which will become `output`. Objects and test programs go into `work`."""
        toolchain, compiled = Toolchain(self.target), work / "target.o"
        for file_name, content in source_files(self.program, self.code, self.description, self.target.panel).items():
            (draft / file_name).write_bytes(content)
        progress(f"Compiling for {self.target.name}")
        toolchain.compile(draft, f"{self.name}.c", compiled, self.defines)
        size = Footprint(flash_size(compiled), self.code.ram_bytes)
        check_budget(size, self.program, self.code, *self.budget)
        library = toolchain.library(draft, self.name, compiled)

        errors, layer_seconds, calibrated = {}, [], None
        if check or self.profile or self.calibration:
            progress("Running on the host")
            frames = random_frames(self.model, self.program, self.preprocessing)
            on_host = self._runner(TARGETS["host"], draft, compiled)
            if self.calibration:
                frames = self.calibration.first_frames(len(frames[0]))
                calibrated = self.calibration.before, self.calibration.after(on_host)
            errors = self._errors(frames, on_host, draft, compiled, progress) if check else {}
            layer_seconds = self._layer_seconds(frames, on_host) if self.profile else []
        if self.description["arduino"]:
            arrange_library(draft, self.name, sketch(self.program, self.description, bool(self.code.predict_int8)))
        manifest = {**self.description, "files": files_in(draft)}
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="ascii")
        return Compilation(
            folder=output,
            name=self.name,
            library=output / library,
            inputs={port.name: port.shape for port in self.program.inputs},
            outputs={port.name: port.shape for port in self.program.outputs},
            is_recurrent=bool(self.program.states),
            flash_bytes=size.flash_bytes,
            ram_bytes=size.ram_bytes,
            errors=errors,
            layer_seconds=layer_seconds,
            float_layers=float_layers(self.program) if self.program.has_bytes else None,
            calibrated=calibrated,
        )

    def _runner(self, target: Target, draft: Path, compiled: Path) -> list[str]:
        """Build the example for `target`, from the delivered object if that can run there, and give its command."""
        toolchain = Toolchain(target)
        defines = [] if target.is_bare_metal else self.defines  # Only the firmware has a clock for it.
        if (target, defines) != (self.target, self.defines):
            compiled = compiled.with_name(f"{target.name}.o")
            toolchain.compile(draft, f"{self.name}.c", compiled, defines)
        return toolchain.runner(draft, compiled, defines)

    def _errors(
        self, frames: list[np.ndarray], on_host: list[str], draft: Path, compiled: Path, progress: Callable[[str], None]
    ) -> dict[str, float]:
        try:
            comparison = Comparison(self.model, self.program, frames)
        except RuntimeError as error:
            raise RuntimeError(f"it cannot be compared with its source (--no-check skips this): {error}") from error
        # What quantizing costs is for the user to judge. But no target may then be much further off than the host.
        errors = {"host": comparison.error(on_host, "on the host", math.inf if self.calibration else None)}
        allowed = 2 * errors["host"] + _FLIPS if self.program.has_bytes else None
        comparison.check_second_axis()
        if find_emulator(self.target):
            emulator = self.target.emulator[0]
            progress(f"Running under {emulator}; the first time, Zig builds a C library, which can take minutes")
            emulated = self._runner(self.target, draft, compiled)
            errors[emulator] = comparison.error(emulated, f"under {emulator}", allowed)
        return errors

    def _layer_seconds(self, frames: list[np.ndarray], on_host: list[str]) -> list[tuple[str, float]]:
        report = run_frames(on_host, [values[[0] * _PROFILED_RUNS] for values in frames])[1]
        seconds = [float(text) / _PROFILED_RUNS for text in re.findall(r"^(-?\d+\.\d{9}) ", report, re.MULTILINE)]
        return list(zip(self.code.labels, seconds, strict=True))

"""Compares a compiled model with ONNX Runtime on a few random samples, which for a sequence model are its frames."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from recntk.c.importer import model_inputs
from recntk.c.program import Port, Program
from recntk.c.reference import Reference

FRAMES = 3
TOLERANCE = 1e-3
"""The largest error that passes, as a share of an output's largest magnitude."""
_HALF_TOLERANCE = 3e-2
_SMALLEST_SCALE = 1e-3


def random_frames(model: onnx.ModelProto, program: Program, steps: dict[str, Any] | None) -> list[np.ndarray]:
    """For each input, `FRAMES` samples of its type: pictures if the model says how, and 0 or 1 for integers."""
    random, frames = np.random.default_rng(0), []
    types = {value.name: value.type.tensor_type.elem_type for value in model_inputs(model)}
    for port in program.inputs:
        dtype, values = onnx.helper.tensor_dtype_to_np_dtype(types[port.name]), random.random((FRAMES, *port.shape))
        if dtype.kind != "f":
            values = values.round()
        elif steps and port.shape[-3:] == (len(steps["mean"]), steps["height"], steps["width"]):
            mean, std = (np.reshape(steps[key], (-1, 1, 1)) for key in ("mean", "std"))
            values = (values * 255 * steps["scale"] - mean) / std
        else:
            values[1] = values[1] * 2 - 1
        frames.append(values.astype(dtype))
    return frames


def run_frames(command: Sequence[str], frames: Sequence[np.ndarray]) -> tuple[np.ndarray, str]:
    """Feed samples to the example program. Gives a row of outputs for each, and what it wrote to stderr."""
    count = len(frames[0])
    data = np.concatenate([values.reshape(count, -1) for values in frames], axis=1).astype("<f4")
    done = subprocess.run(command, input=data.tobytes(), capture_output=True, check=False)
    messages = done.stderr.decode(errors="replace")
    if done.returncode:
        raise RuntimeError(f"the compiled model stopped with status {done.returncode}: {messages.strip()}")
    return np.frombuffer(done.stdout, "<f4").reshape(count, -1), messages


def _as_frames(port: Port, whole: np.ndarray) -> np.ndarray:
    """A row for each frame of a sequence output. An output without a time axis has one row, that of the last frame."""
    if whole.shape == port.shape:
        return whole.reshape(1, -1)
    for axis, size in enumerate(port.shape):
        if whole.shape == (*port.shape[:axis], size * FRAMES, *port.shape[axis + 1 :]):
            return np.stack(np.split(whole, FRAMES, axis)).reshape(FRAMES, -1)
    raise RuntimeError(f"output {port.name!r} has shape {port.shape} for one frame, but {whole.shape} for {FRAMES}")


class Comparison:
    """The source model's results on `frames`, to hold each build against."""

    def __init__(self, model: onnx.ModelProto, program: Program, frames: list[np.ndarray]) -> None:
        self.program, self.frames = program, list(frames)
        self.is_sequence = any(port.time_axis is not None for port in program.inputs)
        reference, used = Reference(model), {port.name for port in program.inputs}
        feeds = {
            value.name: np.zeros(
                [max(axis.dim_value, 1) for axis in value.type.tensor_type.shape.dim],
                onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
            )
            for value in model_inputs(model)
            if value.name not in used
        }
        if self.is_sequence:
            for index, (port, values) in enumerate(zip(program.inputs, frames, strict=True)):
                if port.time_axis is None:
                    feeds[port.name], self.frames[index] = values[0], values[[0] * FRAMES]
                else:
                    feeds[port.name] = np.concatenate(list(values), port.time_axis)
            self.expected = [_as_frames(*pair) for pair in zip(program.outputs, reference.run(feeds), strict=True)]
        else:
            pairs = list(zip(program.inputs, frames, strict=True))
            runs = [reference.run(feeds | {p.name: x[index, ...] for p, x in pairs}) for index in range(FRAMES)]
            self.expected = [np.stack(results).reshape(FRAMES, -1) for results in zip(*runs, strict=True)]

    def error(self, command: Sequence[str], where: str) -> float:
        """Run a build and give its largest relative error. Raises if that is above the tolerance."""
        rows, worst, start = run_frames(command, self.frames)[0], 0.0, 0
        for port, expected in zip(self.program.outputs, self.expected, strict=True):
            if expected.shape[1] != port.buffer.size:
                raise RuntimeError(
                    f"output {port.name!r} has shape {port.shape}, but {expected.shape[1]} source values"
                )
            finite = np.isfinite(expected)
            wanted, actual = expected[finite].astype(float), rows[-len(expected) :, start : start + port.buffer.size]
            error = float(abs(actual[finite] - wanted).max(initial=0) / abs(wanted).max(initial=_SMALLEST_SCALE))
            if not error <= (_HALF_TOLERANCE if expected.dtype == np.float16 else TOLERANCE):
                raise RuntimeError(
                    f"{where}, output {port.name!r} differs from the source by {error:.2g} of its largest value."
                    + self.is_sequence * " If the model looks across frames, fix their number with --input-shape."
                )
            worst, start = max(worst, error), start + port.buffer.size
        return worst

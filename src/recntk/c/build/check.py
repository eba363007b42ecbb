"""Compares a compiled model with ONNX Runtime on a few random samples, which for a sequence model are its frames."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from cntk._onnx.ports import input_ports
from cntk._onnx.runtime import Session
from recntk.c.ir import Argument, Program

_FEWEST_FRAMES, _MOST_FRAMES = 3, 256
TOLERANCE = 1e-3
"""The largest error that passes, as a share of an output's largest magnitude."""
_HALF_TOLERANCE = 3e-2
_SMALLEST_SCALE = 1e-3
_NUDGE = 1e-5
"""An error also passes if the source moves as far when its inputs change by this share: it then magnifies rounding."""


def random_frames(model: onnx.ModelProto, program: Program, steps: dict[str, Any] | None) -> list[np.ndarray]:
    """For each input, samples of its type: pictures if the model says how, and 0 or 1 for integers.

    There are enough for the first frame to pass through every delay and state.
    """
    random, frames = np.random.default_rng(0), []
    count = min(_FEWEST_FRAMES + program.reach + len(program.states), _MOST_FRAMES)
    types = {port.name: port.dtype for port in input_ports(model.graph)}
    for port in program.inputs:
        dtype, values = types[port.name], random.random((count, *port.shape))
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


def _as_frames(port: Argument, whole: np.ndarray, count: int) -> np.ndarray:
    """A row for each frame of a sequence output. An output without a time axis has one row, that of the last frame."""
    if whole.shape == port.shape:
        return whole.reshape(1, -1)
    for axis, size in enumerate(port.shape):
        if whole.shape == (*port.shape[:axis], size * count, *port.shape[axis + 1 :]):
            return np.stack(np.split(whole, count, axis)).reshape(count, -1)
    raise RuntimeError(f"output {port.name!r} has shape {port.shape} for one frame, but {whole.shape} for {count}")


def _difference(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest error where `expected` is finite, as a share of its largest magnitude."""
    finite = np.isfinite(expected)
    wanted = expected[finite].astype(float)
    return float(abs(actual[finite] - wanted).max(initial=0) / abs(wanted).max(initial=_SMALLEST_SCALE))


class Comparison:
    """The source model's results on `frames`, to hold each build against."""

    def __init__(self, model: onnx.ModelProto, program: Program, frames: list[np.ndarray]) -> None:
        self.program, self._reference = program, Session(model, threads=1, optimize=False)
        self.is_sequence = any(port.time_axis is not None for port in program.inputs)
        self.frames = [
            values[[0] * len(values)] if self.is_sequence and port.time_axis is None else values
            for port, values in zip(program.inputs, frames, strict=True)
        ]
        used = {port.name for port in program.inputs}
        self._unused = {
            port.name: np.zeros([size if isinstance(size, int) else 1 for size in port.sizes or ()], port.dtype)
            for port in input_ports(model.graph)
            if port.name not in used
        }
        try:
            self.expected = self._results(self.frames)
        except RuntimeError:
            if not self.is_sequence or program.states:
                raise
            # The first free axis is a batch that other inputs share, so time can only be the second.
            inputs = [port if port.time_axis is None else replace(port, time_axis=1) for port in program.inputs]
            self.program = replace(program, inputs=inputs)
            self.expected = self._results(self.frames)
        random = np.random.default_rng(1)
        nudged = [
            (x * random.normal(1, _NUDGE, x.shape)).astype(x.dtype) if x.dtype.kind == "f" else x for x in self.frames
        ]
        self._tolerances = [
            max(_HALF_TOLERANCE if expected.dtype == np.float16 else TOLERANCE, _difference(moved, expected))
            for moved, expected in zip(self._results(nudged), self.expected, strict=True)
        ]

    def _results(self, frames: list[np.ndarray], time_axis: int | None = None) -> list[np.ndarray]:
        """For each output, a row for each frame. `time_axis` overrides that of the inputs which have one."""
        pairs, count = list(zip(self.program.inputs, frames, strict=True)), len(frames[0])
        if not self.is_sequence:
            feeds = ({port.name: x[index, ...] for port, x in pairs} for index in range(count))
            runs = [self._reference.run(self._unused | feed) for feed in feeds]
            return [np.stack(results).reshape(count, -1) for results in zip(*runs, strict=True)]
        whole = {
            port.name: x[0, ...] if port.time_axis is None else np.concatenate(list(x), time_axis or port.time_axis)
            for port, x in pairs
        }
        results = self._reference.run(self._unused | whole)
        return [_as_frames(port, x, count) for port, x in zip(self.program.outputs, results, strict=True)]

    def check_second_axis(self) -> None:
        """Without a recurrent node to tell time from batch, neither free axis may mix frames. Try the second."""
        if not self.is_sequence or self.program.states:
            return
        try:
            others = self._results(self.frames, time_axis=1)
        except RuntimeError:
            return  # The source takes only one sample.
        for port, other, expected, limit in zip(
            self.program.outputs, others, self.expected, self._tolerances, strict=True
        ):
            if not _difference(other[-1:], expected[-1:]) <= limit:
                raise RuntimeError(
                    f"output {port.name!r} mixes the frames along axis 1; fix their number with --input-shape"
                )

    def error(self, command: Sequence[str], where: str) -> float:
        """Run a build and give its largest relative error. Raises if that is above the tolerance."""
        rows, worst, start = run_frames(command, self.frames)[0], 0.0, 0
        for port, expected, limit in zip(self.program.outputs, self.expected, self._tolerances, strict=True):
            if expected.shape[1] != port.buffer.size:
                raise RuntimeError(
                    f"output {port.name!r} has shape {port.shape}, but the source gives {expected.shape[1]} values"
                )
            error = _difference(rows[-len(expected) :, start : start + port.buffer.size], expected)
            if not error <= limit:
                raise RuntimeError(
                    f"{where}, output {port.name!r} differs from the source by {error:.2g} of its largest value."
                    + self.is_sequence * " If the model looks across frames, fix their number with --input-shape."
                    + " To keep the build anyway, use --no-check."
                )
            worst, start = max(worst, error), start + port.buffer.size
        return worst

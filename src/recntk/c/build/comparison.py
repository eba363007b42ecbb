"""Runs a build and its source on a few random samples, which for a sequence model are its frames.

A build is run as its example program, which an emulator can run too. `recntk.check` judges the results.
"""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from cntk._onnx.ports import input_ports
from cntk._onnx.runtime import Session
from recntk.c.ir import Argument, Program
from recntk.check import TOLERANCES, CheckFailed, check_result, largest_error, magnitude, random_values
from recntk.spec import Preprocessing

_FEWEST_FRAMES, _MOST_FRAMES, _MOST_VALUES = 3, 256, 2**20
"""There may be more than the most frames, as long as together they have no more than these values."""
_NUDGE = 1e-5
"""An error also passes if the source moves as far when its inputs change by this share: it then magnifies rounding."""
_BYTE_NUDGE, _BYTE_TOLERANCE, _BYTE_MARGIN = 0.02, 0.3, 3
"""ONNX Runtime rounds bytes in its own way. A deep model may differ by 30%, or thrice as much as under this nudge."""


def random_frames(model: onnx.ModelProto, program: Program, preprocessing: Preprocessing | None) -> list[np.ndarray]:
    """For each input, enough samples for the first frame to pass through every delay and state."""
    most = max(_MOST_FRAMES, _MOST_VALUES // sum(port.buffer.size for port in (*program.inputs, *program.outputs)))
    random, count = np.random.default_rng(0), min(_FEWEST_FRAMES + program.reach + len(program.states), most)
    types = {port.name: port.dtype for port in input_ports(model.graph)}
    return [random_values(random, (count, *port.shape), types[port.name], preprocessing) for port in program.inputs]


def run_frames(command: Sequence[str], frames: Sequence[np.ndarray]) -> tuple[np.ndarray, str]:
    """Feed samples to the example program. Gives a row of outputs for each, and what it wrote to stderr."""
    count = len(frames[0])
    data = np.concatenate([values.reshape(count, -1) for values in frames], axis=1).astype("<f4")
    done = subprocess.run(command, input=data.tobytes(), capture_output=True, check=False)
    messages = done.stderr.decode(errors="replace")
    if done.returncode:
        raise RuntimeError(f"the compiled model stopped with status {done.returncode}: {messages.strip()}")
    return np.frombuffer(done.stdout, "<f4").reshape(count, -1), messages


def as_frames(port: Argument, whole: np.ndarray, count: int) -> np.ndarray:
    """A row for each frame of a sequence output. An output without a time axis has one row, that of the last frame."""
    if whole.shape == port.shape:
        return whole.reshape(1, -1)
    for axis, size in enumerate(port.shape):
        if whole.shape == (*port.shape[:axis], size * count, *port.shape[axis + 1 :]):
            return np.stack(np.split(whole, count, axis)).reshape(count, -1)
    raise RuntimeError(f"output {port.name!r} has shape {port.shape} for one frame, but {whole.shape} for {count}")


def _with_signs(values: np.ndarray) -> np.ndarray:
    """Frames of floats from 0 to 1, with the second stretched to reach -1."""
    if values.dtype.kind != "f" or values.min() < 0 or values.max() > 1:
        return values
    return np.concatenate([values[:1], values[1:2] * 2 - 1, values[2:]])


def _relative_error(got: np.ndarray, want: np.ndarray) -> float:
    return largest_error(got, want) / magnitude(want)


class Comparison:
    """The source model's results on `frames`, to hold each build against."""

    def __init__(self, model: onnx.ModelProto, program: Program, frames: list[np.ndarray]) -> None:
        self.program, self._reference = program, Session(model, threads=1, optimize=False)
        self.is_sequence = any(port.time_axis is not None for port in program.inputs)
        self.frames = self._held(frames)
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
        signed = self._results(frames := self._held(list(map(_with_signs, frames))))
        if all(np.isfinite(result).all() for result in signed):  # Otherwise the model is not meant for negative data.
            self.frames, self.expected = frames, signed
        random = np.random.default_rng(1)
        nudge, least, margin = (_BYTE_NUDGE, _BYTE_TOLERANCE, _BYTE_MARGIN) if program.has_bytes else (_NUDGE, 0, 1)
        nudged = [
            (x * random.normal(1, nudge, x.shape)).astype(x.dtype) if x.dtype.kind == "f" else x for x in self.frames
        ]
        self._tolerances = [
            max(TOLERANCES.get(expected.dtype.name, 0), least, margin * _relative_error(moved, expected))
            for moved, expected in zip(self._results(nudged), self.expected, strict=True)
        ]

    def _held(self, frames: list[np.ndarray]) -> list[np.ndarray]:
        """The frames, where an input without time keeps its first value throughout a sequence."""
        pairs = zip(self.program.inputs, frames, strict=True)
        return [x[[0] * len(x)] if self.is_sequence and port.time_axis is None else x for port, x in pairs]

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
        return [as_frames(port, x, count) for port, x in zip(self.program.outputs, results, strict=True)]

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
            if not _relative_error(other[-1:], expected[-1:]) <= limit:
                raise RuntimeError(
                    f"output {port.name!r} mixes the frames along axis 1; fix their number with --input-shape"
                )

    def error(self, command: Sequence[str], where: str, allowed: float | None = None) -> float:
        """Run a build and give its largest relative error. Raises if that is above the tolerance, or else `allowed`."""
        rows, worst, start = run_frames(command, self.frames)[0], 0.0, 0
        for port, expected, limit in zip(self.program.outputs, self.expected, self._tolerances, strict=True):
            if expected.shape[1] != port.buffer.size:
                raise RuntimeError(
                    f"output {port.name!r} has shape {port.shape}, but the source gives {expected.shape[1]} values"
                )
            got, start = rows[-len(expected) :, start : start + port.buffer.size], start + port.buffer.size
            try:
                worst = max(
                    worst, check_result(port.name, got, expected, where, allowed or limit) / magnitude(expected)
                )
            except CheckFailed as error:
                advice = self.is_sequence * " If the model looks across frames, fix their number with --input-shape."
                raise CheckFailed(f"{error}.{advice} To keep the build anyway, use --no-check.") from error
        return worst

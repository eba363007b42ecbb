"""Runs a float model on typical samples to find the range of its tensors, and its int8 build on the same."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from cntk._onnx.ports import input_ports
from cntk._onnx.runtime import Session
from recntk.c.build.comparison import as_frames, run_frames
from recntk.c.int8.quantizing import measured_tensors
from recntk.c.ir import Argument, Buffer, Program

Samples = Sequence[Any] | np.ndarray | Mapping[str, Sequence[Any] | np.ndarray]


def _frames(port: Argument, item: Any, number: int) -> np.ndarray:
    """A sample as frames. It has several if it is a sequence."""
    values, wanted = np.asarray(item, np.float32), [size for size in port.shape if size != 1]
    given = [size for size in values.shape if size != 1]
    if given not in (wanted, [port.buffer.size]) and (port.time_axis is None or given[1:] != wanted or not values.size):
        raise ValueError(
            f"input {port.name!r} has shape {port.shape}, but calibration sample {number} has {values.shape}"
        )
    if not np.isfinite(values).all():
        raise ValueError(f"calibration sample {number} has a value that is not a finite number")
    return values.reshape(-1, *port.shape)


def _extremes(values: np.ndarray, axis: int | None) -> np.ndarray:
    """Rows of the lowest, highest and mean values, with a column for each place along `axis`, or a single one."""
    others = tuple(other for other in range(values.ndim) if other != axis)
    return np.array([values.min(others), values.max(others), values.mean(others)], float).reshape(3, -1)


def _joined(known: np.ndarray, found: np.ndarray, count: int) -> np.ndarray:
    """The extremes of `count` samples, of which `found` has the last one's."""
    if known.shape != found.shape:  # The last axis is time.
        known, found = _extremes(known, None), _extremes(found, None)
    mean = known[2] + (found[2] - known[2]) / count
    return np.array([np.minimum(known[0], found[0]), np.maximum(known[1], found[1]), mean])


class Calibration:
    """`extremes` has, as `balance` takes them, those of each buffer that the source names. `before` is its answer."""

    def __init__(self, model: onnx.ModelProto, program: Program, samples: Samples) -> None:
        self.program, names = program, [port.name for port in program.inputs]
        columns = samples if isinstance(samples, Mapping) else {names[0]: samples}
        if not set(names) <= set(columns):
            raise ValueError(f"it has the inputs {names}, and each needs calibration samples by its name")
        counts = {len(columns[name]) for name in names}
        if len(counts) > 1 or 0 in counts:
            raise ValueError(f"each input needs equally many calibration samples, at least one, not {sorted(counts)}")
        self.samples = [
            [_frames(port, columns[port.name][at], at + 1) for port in program.inputs] for at in range(counts.pop())
        ]
        self.extremes, self.before = self._measured(model)

    def _measured(self, source: onnx.ModelProto) -> tuple[dict[Buffer, np.ndarray], np.ndarray]:
        model, tensors, answer = copy.copy(source), measured_tensors(self.program), self.program.outputs[0]
        ports = {port.name: port for port in input_ports(model.graph)}
        wanted = list(dict.fromkeys([answer.name, *(name for name in tensors.values() if name not in ports)]))
        given = {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(x) for x in wanted if x not in given)
        session, rows = Session(model, optimize=False), list[np.ndarray]()
        feeds = {
            x.name: np.zeros([n if isinstance(n, int) else 1 for n in x.sizes or ()], x.dtype) for x in ports.values()
        }
        extremes: dict[Buffer, np.ndarray] = {}
        for sample in self.samples:
            for port, frames in zip(self.program.inputs, sample, strict=True):
                whole = frames[0, ...] if port.time_axis is None else np.concatenate(list(frames), port.time_axis)
                feeds[port.name] = whole.astype(ports[port.name].dtype)
            values = feeds | dict(zip(wanted, session.run(feeds, wanted), strict=True))
            for buffer, name in tensors.items():
                found = _extremes(values[name], self.program.last_axes.get(buffer))
                extremes[buffer] = _joined(extremes.get(buffer, found), found, len(rows) + 1)
            rows.append(as_frames(answer, values[answer.name], max(map(len, sample))))
        self._counts = list(map(len, rows))
        return {buffer: found for buffer, found in extremes.items() if np.isfinite(found).all()}, np.concatenate(rows)

    def first_frames(self, count: int) -> list[np.ndarray]:
        """For each input, the frames of the first samples, repeated to `count` if there are fewer."""
        columns = zip(*map(self._in_step, self.samples[:count]), strict=True)
        return [np.resize(np.concatenate(x), (count, *x[0].shape[1:])) for x in columns]

    def _in_step(self, sample: list[np.ndarray]) -> list[np.ndarray]:
        return [np.broadcast_to(frames, (max(map(len, sample)), *frames.shape[1:])) for frames in sample]

    def after(self, command: Sequence[str]) -> np.ndarray:
        """A build's first output for each sample, or for those frames of a sequence for which the source has one."""
        samples = list(map(self._in_step, self.samples))
        if self.program.states:
            runs = [run_frames(command, sample)[0] for sample in samples]
        else:
            together = run_frames(command, list(map(np.concatenate, zip(*samples, strict=True))))[0]
            runs = np.split(together, np.cumsum([len(sample[0]) for sample in samples[:-1]], dtype=int))
        size = self.program.outputs[0].buffer.size
        return np.concatenate([rows[-count:, :size] for rows, count in zip(runs, self._counts, strict=True)])

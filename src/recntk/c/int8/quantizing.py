"""Chooses the grids of a float program: for its filters' weights, inputs and results, and what lies between."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from recntk.c.int8.elementwise import function_values
from recntk.c.int8.grids import Flow, kept_grid
from recntk.c.int8.lowering import is_padded
from recntk.c.ir import (
    INT8,
    Apply,
    Buffer,
    Expression,
    Filter,
    Grid,
    KernelCall,
    Loop,
    Program,
    Step,
    StoredWeights,
    View,
)

Range = tuple[float, float]
Extremes = Mapping[Buffer, np.ndarray]
"""For each buffer rows of lowest, highest and mean values, with a column for each channel where those are known."""
_CLIPS = 0.5 ** np.arange(8)
_FEW_WEIGHTS = 256
"""A filter with no more of them that gives a single number, such as a level to compare, is not worth rounding."""


def measured_tensors(program: Program) -> dict[Buffer, str]:
    """For each buffer that is still in use, the source model's tensor whose range it has."""
    used = {view.buffer for step in program.steps for view in (step.output, *step.inputs)}
    return {buffer: name for buffer, name in program.tensors.items() if buffer in used}


def assumed_ranges(program: Program) -> Extremes:
    """Any ranges give a program of the right size."""
    return dict.fromkeys(measured_tensors(program), np.array([[-8.0], [8.0], [0.0]]))


def range_of(extremes: np.ndarray) -> Range:
    """That of all channels together."""
    return float(extremes.min()), float(extremes.max())


def _grid(low: float, high: float) -> Grid:
    """Zero lies on every grid, so that padding is exact."""
    low, high = min(low, 0), max(high, 0)
    scale = float(np.float32(max((high - low) / 255, 1e-20) if high > low else 1))
    return Grid(scale, round(-128 - low / scale))


def telling_range(flow: Flow, buffer: Buffer, whole: Range) -> Range:
    """A range without the ends where the only reader gives one result for all values, as hard swish does below -3."""
    values = np.linspace(*whole, 1024)
    match flow.readers[buffer]:
        case [Loop(combine=None, inputs=[_]) as loop] if (y := function_values(loop.expression, values)) is not None:
            if (changes := np.flatnonzero(y[1:] != y[:-1])).size:
                values = values[changes[0] : changes[-1] + 2]
    return float(values[0]), float(values[-1])


def _uses(expression: Expression, operation: str) -> bool:
    return isinstance(expression, Apply) and (
        expression.operation == operation or any(_uses(argument, operation) for argument in expression.arguments)
    )


def _on_steps(rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.rint(rows / scales[:, None]).clip(-127, 127) * scales[:, None]


def _round_weights(step: Filter, source: Grid, extremes: np.ndarray) -> None:
    """Each output channel gets a scale of its own, which is large enough for its bias to fit as well.

    Its largest weights may belong to inputs that are almost 0. They are then clipped, as far as that lessens the error.
    Without a window, which may reach into padding, the bias makes up for the error at the mean input.
    """
    rows, sizes = step.weights.reshape(len(step.weights), -1), abs(extremes).max(0).clip(source.scale)
    least = (abs(step.bias) / (source.scale * 2**30)).clip(1e-20)
    choices = np.maximum(_CLIPS[:, None] * abs(rows).max(1) / 127, least).astype(np.float32)
    scales, is_plain = choices[0], step.kernel == "conv" and step.fields["groups"] == 1 and step.inputs[0].is_whole
    if is_plain and len(sizes) > 1 and step.weights.shape[-1] % len(sizes) == 0:
        shares = np.resize((sizes / sizes.max()) ** 2, rows.shape[1]).astype(np.float32)
        errors = [(_on_steps(rows, choice) - rows) ** 2 @ shares for choice in choices]
        scales = np.choose(np.argmin(errors, 0), choices)
        if rows.shape[1] == step.weights.shape[-1]:
            step.bias = step.bias + (rows - _on_steps(rows, scales)) @ np.resize(extremes[2], rows.shape[1])
    step.weights, step.stored = _on_steps(rows, scales).reshape(step.weights.shape), StoredWeights(scales)


class _Quantizer:
    def __init__(self, program: Program, ranges: Extremes) -> None:
        self.flow, self.ranges = Flow(program.steps), dict(ranges)
        self.steps: list[Step] = []
        self.copies: dict[Buffer, View] = {}
        for step in program.steps:
            if self.pads(step) and step.inputs[0].buffer in self.ranges:
                self.ranges.setdefault(step.output.buffer, self.ranges[step.inputs[0].buffer])
        self.filters = {step for step in program.steps if isinstance(step, Filter) and self.suits(step)}
        self.upstream: set[Buffer] = set()
        """What one of those filters depends on."""
        for step in reversed(program.steps):
            if step in self.filters or step.output.buffer in self.upstream:
                self.upstream.update(view.buffer for view in step.inputs)

    def pads(self, step: Step) -> bool:
        return isinstance(step, KernelCall) and step.kernel == "pad" and step.fields["value"] == 0

    def suits(self, step: Filter) -> bool:
        """Before a logarithm, as in a sound's features, the small values count, and bytes would lose them."""
        readers = self.flow.readers[step.output.buffer]
        if any(isinstance(reader, Loop) and _uses(reader.expression, "Log") for reader in readers):
            return False
        if step.output.size == 1 and step.weights.size <= _FEW_WEIGHTS:
            return False
        is_finite = np.isfinite(step.weights).all() and np.isfinite(step.bias).all()
        return bool(is_finite) and step.inputs[0].buffer in self.ranges and step.output.buffer in self.ranges

    def grid_of(self, buffer: Buffer) -> Grid:
        return _grid(*telling_range(self.flow, buffer, range_of(self.ranges[buffer])))

    def read_bytes(self, step: Step) -> None:
        """Have a step read a rounded copy of its input, so that other readers keep the floats."""
        old = step.inputs[0].buffer
        if step.inputs[0].grid:
            return
        if old not in self.copies:
            new = View.dense(Buffer(old.size, dtype=INT8), (old.size,))
            self.copies[old] = replace(new, grid=_grid(*range_of(self.ranges[old])))
            self.steps.append(Loop(f"input of {step.label}", self.copies[old], View.dense(old, (old.size,))))
        self.flow.move(old, self.copies[old].buffer, self.copies[old].grid, [step])

    def result_grid(self, step: Step) -> Grid | None:
        buffer = step.output.buffer
        if step in self.filters:
            return self.grid_of(buffer)
        if buffer not in self.upstream or not self.flow.source(step.output):
            return None
        if grid := kept_grid(step):
            return grid
        if isinstance(step, Loop):
            if any(x.buffer.kind == "state" for x in step.inputs):  # A running mean moves by less than a step.
                return None
            follows = not step.combine and any(x.grid and x.buffer.size >= buffer.size for x in step.inputs)
        else:
            follows = step.kernel == "average_pool" and step.inputs[0].grid is not None
            if follows and is_padded(step):
                return step.inputs[0].grid
        return self.grid_of(buffer) if follows and buffer in self.ranges else None

    def add(self, step: Step) -> None:
        floats = step.inputs[0].buffer if step.inputs else step.output.buffer
        pads_a_filter = self.pads(step) and not self.filters.isdisjoint(self.flow.readers[step.output.buffer])
        if step in self.filters or (pads_a_filter and step.inputs[0].buffer in self.ranges):
            self.read_bytes(step)
        if isinstance(step, Filter) and step in self.filters and step.inputs[0].grid:
            _round_weights(step, step.inputs[0].grid, self.ranges[floats])
        if grid := self.result_grid(step):
            self.flow.put_on(step.output.buffer, grid)
        self.steps.append(step)


def quantize(program: Program, ranges: Extremes) -> Program:
    """Give a simplified program grids, from the lowest and highest value in its buffers. The steps are changed."""
    quantizer = _Quantizer(program, ranges)
    if not quantizer.filters:
        raise ValueError("it has no convolution or dense layer that could be quantized; compile it without --int8")
    for step in program.steps:
        quantizer.add(step)
    return replace(program, steps=quantizer.steps)

"""Moves the borders between floats and bytes, wherever that changes no result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from recntk.c.int8.fixed_point import quantized
from recntk.c.ir import INT8, Buffer, Grid, KernelCall, Loop, Step, View, substitute


def is_copy(step: Step) -> bool:
    """Whether a step only moves values, which it may round to its output's grid."""
    return isinstance(step, Loop) and not step.combine and isinstance(step.expression, View)


def kept_grid(step: Step) -> Grid | None:
    """The grid of a step's input, if every result lies on it too."""
    grid = step.inputs[0].grid if step.inputs else None
    if grid and isinstance(step, KernelCall) and step.kernel == "pad":
        value = step.fields["value"]
        return grid if (quantized(value, grid) - grid.zero) * grid.scale == value else None
    return grid if is_copy(step) or (isinstance(step, KernelCall) and step.kernel == "max_pool") else None


class Flow:
    """Steps, with those that write and those that read each buffer."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.writers: dict[Buffer, list[Step]] = defaultdict(list)
        self.readers: dict[Buffer, list[Step]] = defaultdict(list)
        for step in steps:
            self.writers[step.output.buffer].append(step)
            for buffer in dict.fromkeys(view.buffer for view in step.inputs):
                self.readers[buffer].append(step)

    def source(self, view: View) -> Step | None:
        """The only step that writes a view's buffer in this prediction."""
        writers = self.writers[view.buffer]
        return writers[0] if len(writers) == 1 and view.buffer.kind == "scratch" else None

    def move(self, old: Buffer, new: Buffer, grid: Grid | None, steps: Iterable[Step]) -> None:
        """Have some steps use `new` in place of `old`, and with `grid` if there is one."""

        def moved(view: View) -> View:
            return replace(view, buffer=new, grid=grid or view.grid) if view.buffer is old else view

        for step in steps:
            step.output = moved(step.output)
            if isinstance(step, Loop):
                step.expression = substitute(step.expression, moved)
            else:
                step.inputs = list(map(moved, step.inputs))

    def put_on(self, buffer: Buffer, grid: Grid) -> None:
        """Make a buffer of floats one of bytes."""
        buffer.dtype = INT8
        self.move(buffer, buffer, grid, self.writers[buffer] + self.readers[buffer])


def _settle(flow: Flow, buffer: Buffer, grids: set[Grid | None]) -> None:
    grid = grids.pop() if len(grids) == 1 else None
    is_summed = any(isinstance(step, Loop) and step.combine for step in flow.writers[buffer])
    if buffer.kind == "scratch" and buffer.dtype != INT8 and not is_summed and grid:
        flow.put_on(buffer, grid)


def spread_grids(steps: list[Step]) -> list[Step]:
    """Hold in bytes what is only picked from bytes, or only rounded to them. Drop the copies that then do nothing."""
    flow = Flow(steps)
    for buffer in (step.output.buffer for step in steps):
        _settle(flow, buffer, set(map(kept_grid, flow.writers[buffer])))
    for buffer in (step.output.buffer for step in reversed(steps)):
        _settle(flow, buffer, {step.output.grid if is_copy(step) else None for step in flow.readers[buffer]})
    kept = []
    for step in steps:
        x, y = step.inputs[0] if is_copy(step) else None, step.output
        if x and y.grid and y.is_whole and x == replace(y, buffer=x.buffer) and x.is_whole:
            flow.move(y.buffer, x.buffer, None, flow.readers[y.buffer])
        else:
            kept.append(step)
    return kept

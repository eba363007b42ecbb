"""Gives each step between bytes its integer form. One that has none runs in floats, which its input becomes first."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from recntk.c.int8.elementwise import integer_loop
from recntk.c.int8.filters import integer_filter
from recntk.c.int8.fixed_point import multiplier, quantized, softmax_powers
from recntk.c.int8.grids import Flow, is_copy, kept_grid, spread_grids
from recntk.c.ir import (
    Apply,
    Argument,
    Filter,
    Grid,
    IntegerCall,
    IntegerLoop,
    KernelCall,
    Loop,
    Program,
    Step,
    View,
    scratch,
)
from recntk.c.passes.fusion import optimise

_SHARES = Grid(1 / 256, -128)
_MOST_CLASSES = 4095
_MOST_TAPS = 2**23


def _mean_fields(source: Grid, result: Grid, count: int) -> dict[str, Any]:
    """The division by `count` goes into the multiplier."""
    fraction, shift = map(int, multiplier(source.scale / result.scale))
    spare = min(count.bit_length() - 1, 31 + shift)
    factor = max((fraction << spare) // count, 1)
    return {"multiplier": factor, "shift": shift - spare, "input_zero": source.zero, "zero": result.zero}


def is_padded(pool: KernelCall) -> bool:
    """Whether any window of a pooling reaches past its input."""
    axes = pool.fields["y"], pool.fields["x"]
    return any(a.before or (a.outputs - 1) * a.stride + (a.kernel - 1) * a.dilation >= a.size for a in axes)


def _pool(step: KernelCall, source: Grid, result: Grid) -> IntegerCall | None:
    fields, (y, x) = dict(step.fields), (step.fields["y"], step.fields["x"])
    counts_padding, padded = fields.pop("counts_padding"), is_padded(step)
    overhangs = any(
        (a.outputs - 1) * a.stride + (a.kernel - 1) * a.dilation >= a.before + a.size + a.after for a in (y, x)
    )
    if source == result and (step.kernel == "max_pool" or not (padded and counts_padding)):
        fields |= {"takes_largest": int(step.kernel == "max_pool"), "zero": result.zero}
    elif step.kernel == "average_pool" and (not padded or (counts_padding and not overhangs)):
        fields |= _mean_fields(source, result, y.kernel * x.kernel)
    else:
        return None
    return IntegerCall(step.label, step.output, "int8_pool", step.inputs, fields)


def _reduced(flow: Flow, result: View, operation: str) -> tuple[View, int, int, int] | None:
    """If `result` combines bytes along one run of axes: those bytes, and the sizes before, of and after the run."""
    match flow.source(result):
        case Loop(expression=View(grid=Grid()) as x, combine=combine, output=output) if combine == operation:
            axes = [axis for axis, stride in enumerate(output.strides) if stride == 0]
            if x.is_contiguous and axes and axes[-1] - axes[0] == len(axes) - 1:
                outer, count, inner = map(math.prod, np.split(x.shape, [axes[0], axes[-1] + 1]))
                return x, int(outer), int(count), int(inner)
    return None


def _mean(flow: Flow, loop: Loop, result: Grid) -> IntegerCall | None:
    match loop.expression:
        case Apply("Div", (View() as total, divisor)) if found := _reduced(flow, total, "Add"):
            x, outer, count, inner = found
            is_aligned = total.is_whole and total.is_contiguous and loop.output.is_contiguous
            if x.grid and divisor == count < _MOST_TAPS and is_aligned:
                fields = {"images": outer, "channels": inner, "y": (1, 1, 1, 1, 1, 0, 0)}
                fields |= {"x": (count, 1, count, 1, 1, 0, 0), **_mean_fields(x.grid, result, count)}
                return IntegerCall(loop.label, loop.output, "int8_pool", [x], fields)
    return None


def _softmax(flow: Flow, loop: Loop, result: Grid) -> IntegerCall | None:
    """The last of softmax's loops, along the last axis, stands for all of them."""
    match loop.expression:
        case Apply("Div", (View() as powers, View() as total)) if result == _SHARES:
            sources = flow.source(powers), flow.source(total)
        case _:
            return None
    match sources:
        case (
            Loop(expression=Apply("Exp", (Apply("Sub", (View(grid=Grid() as grid) as x, View() as largest)),))),
            Loop(expression=summed, combine="Add"),
        ) if summed == powers and largest.strides == total.strides and loop.output.is_contiguous:
            match _reduced(flow, largest, "Max"):
                case (whole, rows, classes, 1) if whole == x and classes <= _MOST_CLASSES:
                    fields = {"rows": rows, "classes": classes, "powers": softmax_powers(grid.scale).astype(np.int32)}
                    return IntegerCall(loop.label, loop.output, "int8_softmax", [x], fields)
    return None


def _pad(step: KernelCall, grid: Grid) -> Iterator[Step]:
    images, height, width, top, left = (step.fields[key] for key in ("images", "height", "width", "top", "left"))
    x = step.inputs[0].reshaped((images, height, width))
    y = step.output.reshaped((images, top + height + step.fields["bottom"], left + width + step.fields["right"]))
    assert x and y
    yield IntegerLoop(step.label, y, int(quantized(step.fields["value"], grid)))
    yield Loop(step.label, y.narrow(1, range(top, top + height)).narrow(2, range(left, left + width)), x)


def _in_floats(step: KernelCall) -> Iterator[Step]:
    inputs = [scratch(x.shape) if x.grid else x for x in step.inputs]
    yield from (Loop(step.label, new, old) for new, old in zip(inputs, step.inputs, strict=True) if old.grid)
    output = scratch(step.output.shape) if step.output.grid else step.output
    yield replace(step, inputs=inputs, output=output)
    if step.output.grid:
        yield Loop(step.label, step.output, output)


def _lowered(flow: Flow, step: Step, panel: int) -> Iterator[Step]:
    source, result = step.inputs[0].grid if step.inputs else None, step.output.grid
    found: Step | None = None
    if isinstance(step, Loop):
        if result and not (is_copy(step) and source == result):
            found = _mean(flow, step, result) or _softmax(flow, step, result) or integer_loop(step, result)
        yield found or step
        return
    if isinstance(step, Filter):
        found = integer_filter(step, flow.source(step.inputs[0]), panel)
    elif source and result and step.kernel in ("max_pool", "average_pool"):
        found = _pool(step, source, result)
    if result and step.kernel == "pad" and kept_grid(step) == result:
        yield from _pad(step, result)
    else:
        yield from [found] if found else _in_floats(step)


def _with_grid(port: Argument, flow: Flow) -> Argument:
    """An input that is only rounded to bytes, or an output that is only read from them, could be bytes itself."""
    grids = {step.output.grid if is_copy(step) else None for step in flow.readers[port.buffer]}
    grids |= {step.inputs[0].grid if is_copy(step) else None for step in flow.writers[port.buffer]}
    return replace(port, grid=grids.pop() if len(grids) == 1 else None)


def lower(program: Program, panel: int) -> Program:
    """The optimised form of a simplified program that has grids. The steps themselves are changed."""
    flow = Flow(spread_grids(program.steps))
    program = optimise(replace(program, steps=[new for step in flow.steps for new in _lowered(flow, step, panel)]))
    flow = Flow(program.steps)
    inputs, outputs = ([_with_grid(port, flow) for port in ports] for ports in (program.inputs, program.outputs))
    return replace(program, inputs=inputs, outputs=outputs)


def float_layers(program: Program) -> list[str]:
    """The names of the steps that compute in floats."""
    steps = (step for step in program.steps if not (isinstance(step, IntegerCall | IntegerLoop) or is_copy(step)))
    return list(dict.fromkeys(step.label for step in steps))

"""Joins steps: scales and shifts go into weights, activations into kernels, and element-wise chains into one loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from recntk.c.ir import (
    Apply,
    Buffer,
    Expression,
    Filter,
    IntegerLoop,
    Loop,
    Program,
    Step,
    View,
    constant,
    leaves,
    substitute,
)

_MOST_OPERANDS = 64
"""Where merging stops, to keep expressions readable and their trees small."""
_Take = Callable[[Filter, Loop, View], bool]


def simplify(program: Program) -> Program:
    """Fuse only what a filter of bytes can take over. The steps themselves are changed."""
    return replace(program, steps=_merge_loops(_absorb(_live(program.steps), _take_constant)))


def optimise(program: Program) -> Program:
    """Fuse the program's steps. The steps themselves are changed."""
    steps = _absorb(_live(program.steps), _take_operation)
    return replace(program, steps=_absorb(_merge_loops(steps), _take_activation))


def _live(steps: list[Step]) -> list[Step]:
    read: set[Buffer] = set()
    kept = []
    for step in reversed(steps):
        if step.output.buffer.kind != "scratch" or step.output.buffer in read:
            kept.append(step)
            read.update(view.buffer for view in step.inputs)
    return kept[::-1]


def _readers(steps: list[Step]) -> dict[Buffer, set[Step]]:
    readers = defaultdict(set)
    for step in steps:
        for view in step.inputs:
            readers[view.buffer].add(step)
    return readers


def _joined(first: str, second: str) -> str:
    """The first step's label, followed by the op types of the steps that joined it."""
    known = {part.split(" ")[0] for part in first.split(" + ")}
    added = dict.fromkeys(part.split(" ")[0] for part in second.split(" + "))
    return " + ".join([first, *(op for op in added if op not in known)])


def _absorb(steps: list[Step], take: _Take) -> list[Step]:
    """Let each filter take over the loop that alone reads its result, in that loop's place."""
    readers = _readers(steps)
    result: dict[Step, None] = {}
    filters = {step.output.buffer: step for step in steps if isinstance(step, Filter)}
    for step in steps:
        result[step] = None
        if not isinstance(step, Loop) or step.combine or step.output.buffer.kind != "scratch":
            continue
        if any(view.grid for view in (step.output, *step.inputs)):
            continue
        for view in step.inputs:
            source = filters.get(view.buffer)
            if source is None or readers[view.buffer] != {step} or source.activation is not None:
                continue
            if not (view.is_whole and step.output.is_whole and view.strides == step.output.strides):
                continue
            output = replace(source.output, buffer=step.output.buffer)
            if take(source, step, view):
                source.output, source.label = output, _joined(source.label, step.label)
                del result[step], result[source]
                result[source], filters[output.buffer] = None, source
                break
    return list(result)


def _by_channel(operand: Expression, channels: int) -> np.ndarray | None:
    """The value of a constant operand for each channel, if it is the same at every pixel."""
    if isinstance(operand, float):
        return np.full(channels, operand, np.float32)
    if isinstance(operand, View) and operand.buffer.kind == "constant":
        rows = operand.values().reshape(-1, channels)
        return rows[0] if (rows == rows[0]).all() else None
    return None


def _take_operation(source: Filter, loop: Loop, result: View) -> bool:
    """Fold one operation on `result` into the weights, the bias, the residual or the clamp."""
    if not isinstance(loop.expression, Apply) or len(loop.expression.arguments) != 2:
        return False
    operation, (left, other) = loop.expression
    if other == result and operation in ("Add", "Mul", "Max", "Min"):
        left, other = other, left
    if left != result or (isinstance(other, View) and other.buffer is result.buffer):
        return False
    if operation in ("Max", "Min") and isinstance(other, float) and not np.isnan(other):
        bound = max if operation == "Max" else min
        source.low, source.high = bound(source.low, other), bound(source.high, other)
        return True
    if (source.low, source.high) != (-np.inf, np.inf):
        return False
    values, has_residual = _by_channel(other, len(source.bias)), len(source.inputs) > 1
    if values is None:
        same_layout = isinstance(other, View) and other.strides == result.strides
        if operation != "Add" or source.kernel != "conv" or has_residual or not same_layout:
            return False
        assert isinstance(other, View)
        source.inputs.append(other)
    elif operation in ("Add", "Sub"):
        source.bias = source.bias + (values if operation == "Add" else -values)
    elif operation in ("Mul", "Div") and not has_residual:
        with np.errstate(all="ignore"):
            factors = values if operation == "Mul" else 1 / values
        if not np.isfinite(factors).all():
            return False
        source.weights = source.weights * factors.reshape(-1, *[1] * (source.weights.ndim - 1))
        source.bias = source.bias * factors
    else:
        return False
    return True


def _take_constant(source: Filter, loop: Loop, result: View) -> bool:
    """The same without a residual."""
    operands = (_by_channel(view, len(source.bias)) for view in loop.inputs if view != result)
    return all(values is not None for values in operands) and _take_operation(source, loop, result)


def _take_activation(source: Filter, loop: Loop, result: View) -> bool:
    """Make a loop the filter's activation, if besides `result` it reads only constants for each channel."""
    channels = len(source.bias)
    shape = (result.size // channels, channels)
    operands = {result: View.dense(loop.output.buffer, shape)}
    for view in loop.inputs:
        if view != result:
            if (values := _by_channel(view, channels)) is None:
                return False
            operands[view] = constant(values).broadcast(shape)
    source.activation = substitute(loop.expression, operands.__getitem__)
    return True


def _inlined(source: Loop, view: View) -> Expression | None:
    """The source's expression over the axes of `view`, if that is the source's whole result in some order."""
    axes = list(zip(source.output.shape, source.output.strides, strict=True))
    seen = list(zip(view.shape, view.strides, strict=True))
    if sorted(axes) != sorted(seen):
        return None
    order = [axes.index(axis) for axis in seen]
    return substitute(source.expression, lambda operand: operand.transpose(order))


def _keeps_rounding(source: Loop, reader: Loop) -> bool:
    """A result in bytes can only be computed by a reader that copies those bytes."""
    grid = source.output.grid
    is_copy = isinstance(reader.expression, View) and grid == reader.expression.grid == reader.output.grid
    return grid is None or (is_copy and not isinstance(source, IntegerLoop))


def _merge_loops(steps: list[Step]) -> list[Step]:
    """Compute a loop's result inside the one loop that reads it. Going backwards lets diamonds close."""
    readers, kept = _readers(steps), []
    for step in reversed(steps):
        buffer = step.output.buffer
        if isinstance(step, Loop) and not step.combine and buffer.kind == "scratch" and step.output.is_whole:
            reader, *others = readers[buffer]
            if not others and isinstance(reader, Loop) and reader.output.buffer.kind != "state":
                views = [view for view in reader.inputs if view.buffer is buffer]
                is_free = len(views) == 1 and _keeps_rounding(step, reader)
                if is_free and (inner := _inlined(step, views[0])) is not None:
                    changes = {view: view for view in reader.inputs} | {views[0]: inner}
                    merged = substitute(reader.expression, changes.__getitem__)
                    if sum(1 for _ in leaves(merged)) <= _MOST_OPERANDS:
                        reader.expression, reader.label = merged, _joined(step.label, reader.label)
                        for view in step.inputs:
                            readers[view.buffer] = readers[view.buffer] - {step} | {reader}
                        continue
        kept.append(step)
    return kept[::-1]

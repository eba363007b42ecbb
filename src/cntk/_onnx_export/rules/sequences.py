"""Rules for ops that pick the frames of sequences, or trade a dynamic axis for a static one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.primitives.sequences import NO_MASK, PADDING
from cntk._lower.program import Instruction, Slot
from cntk._onnx.arrays import (
    END,
    Dim,
    cast,
    cut,
    dim,
    expand,
    insert_axes,
    reduce,
    reshape,
    transpose,
    unsqueeze,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Extent, Scope, Unsupported, dtype_of

_SCATTER_ADD_SINCE = 16


def _swapped(x: Value) -> Value:
    return transpose(x, [1, 0, *range(2, x.rank)])


def _steps_of(lengths: Value, batch: Dim) -> Extent:
    graph = lengths.graph
    return Extent(graph, graph.as_dim(reduce("Max", lengths, [0], keep=True)), batch, None if batch == 1 else lengths)


class _Range(NamedTuple):
    """The frames `[begin:end]` of each sequence, where an end of 0 is its end."""

    begin: int
    end: int


def _range(scope: Scope, flags: Slot, depth: int = 3) -> _Range | None:
    """The frames on which a condition is 1, if it is made of delays of constants as `sequence.slice` makes it."""
    maker = scope.makers.get(flags)
    if maker is None or not depth:
        return None
    if maker.op in DELAYS and scope[maker.inputs[1]].number() == 1:
        zeros, offset = scope.makers.get(maker.inputs[0]), int(maker.attrs["offset"])
        if zeros and zeros.op == "ReconcileDynamicAxis" and scope[zeros.inputs[0]].number() == 0:
            return _Range(0, offset) if maker.op == "PastValue" else _Range(-offset, 0)
    if maker.op == "Minus" and scope[maker.inputs[0]].number() == 1:
        if (rest := _range(scope, maker.inputs[1], depth - 1)) and not (rest.begin and rest.end):
            return _Range(rest.end, rest.begin)
    elif maker.op == "ElementTimes":
        a, b = (_range(scope, slot, depth - 1) for slot in maker.inputs)
        if a and b and not (a.begin and b.begin) and not (a.end and b.end):
            return _Range(a.begin + b.begin, a.end + b.end)
    return None


def _times_taken(scope: Scope, condition: Slot) -> Value:
    """How many frames a condition has selected up to each step, as `[time, batch]`. Fractions add up."""
    steps = scope.steps(condition)
    wanted = reshape(scope.over_time(condition, 0), [steps.time, steps.batch])
    owed = apply("CumSum", cast(wanted, np.float64), np.int64(0))
    # The slack keeps three thirds that were rounded up from counting as more than one frame.
    owed = apply("Max", owed * (1 - float(np.finfo(wanted.dtype).eps)), owed - 0.5)
    return cast(apply("Ceil", owed), np.int64)


@rule("Where")
def _where(scope: Scope, instruction: Instruction, condition: Slot) -> Value:
    given, span = scope.steps(condition), _range(scope, condition)
    if instruction.new_layout is None and span in ((0, 1), (-1, 0)):
        at = given.each_length() - 1 if span == (-1, 0) else expand(scope.graph.constant(0), [given.batch])
    elif instruction.new_layout is None:
        at = apply("ArgMax", cast(apply("Greater", _times_taken(scope, condition), 0), np.int32), axis=0, keepdims=0)
    else:
        taken = _times_taken(scope, condition)
        steps = _steps_of(reduce("Max", taken, [0]), given.batch)
        if span is not None and given.lengths is None:
            steps = Extent(scope.graph, dim(cut(given.clock, 0, span.begin, span.end or END), 0), given.batch)
        reached = apply("Greater", taken, unsqueeze(steps.clock, [2]))
        at = scope.as_rows(apply("ArgMax", cast(reached, np.int32), axis=1, keepdims=0), steps, [])
        scope.layouts[instruction.new_layout] = steps
    scope.indices[instruction.output] = at
    return cast(at, dtype_of(instruction.output))


@rule("PackedIndex")
def _packed_index(scope: Scope, instruction: Instruction, source: Slot, places: Slot) -> Value:
    own = scope.steps(places)
    at = scope.indices.get(places) or cast(scope.cleared(places), np.int64)
    rows = scope.as_rows(scope.steps(source).row_numbers(reshape(at, [own.time, own.batch])), own, [])
    scope.indices[instruction.output] = rows
    return insert_axes(cast(rows, dtype_of(instruction.output)), 1, places.rank)


def _rows(scope: Scope, index: Slot) -> Value:
    if index not in scope.indices or scope.makers[index].op != "PackedIndex":
        raise Unsupported("by the numbers of rows in a minibatch")
    return scope.indices[index]


def _fixed_range(scope: Scope, source: Slot, index: Slot) -> _Range | None:
    """The range of each sequence that an index picks, if that does not depend on the data."""
    picker = scope.makers.get(scope.makers[index].inputs[1])
    span = _range(scope, picker.inputs[0]) if picker and picker.op == "Where" else None
    if span is None or picker is None or picker.inputs[0].layout is not source.layout:
        return None
    return span


@rule("GatherPacked")
def _gather(scope: Scope, instruction: Instruction, source: Slot, index: Slot) -> Value:
    if not source.is_dynamic:
        return apply("Gather", scope[source], reshape(cast(scope.cleared(index), np.int64), scope.lead(index)))
    rows, span = _rows(scope, index), _fixed_range(scope, source, index)
    if span is not None and span in ((0, 1), (-1, 0)) and (source, span.begin) in scope.ends:
        return scope.ends[source, span.begin]
    if span is None or (scope.steps(source).lengths is not None and span != (0, 1)):
        return apply("Gather", scope[source], rows)
    frames = cut(scope.over_time(source), 0, span.begin, span.end or END)
    return scope.as_rows(frames, scope.steps(index), scope.sizes(source))


@rule("ScatterPacked")
def _scatter(scope: Scope, instruction: Instruction, x: Slot, index: Slot, like: Slot) -> Value:
    if scope.graph.opset < _SCATTER_ADD_SINCE:
        raise Unsupported(f"before opset {_SCATTER_ADD_SINCE}")
    dtype = np.promote_types(dtype_of(x), np.float32).type
    zeros = expand(scope.graph.constant(0, dtype), [*scope.lead(like), *scope.sizes(x)])
    spread = apply(
        "ScatterND", zeros, unsqueeze(_rows(scope, index), [1]), cast(scope.cleared(x), dtype), reduction="add"
    )
    return cast(spread, dtype_of(x))


@rule("UnpackSequenceOp")
def _unpack(scope: Scope, instruction: Instruction, x: Slot) -> list[Value]:
    padded, steps = _swapped(scope.over_time(x, instruction.attrs[PADDING])), scope.steps(x)
    if instruction.attrs[NO_MASK]:
        return [padded]
    if steps.mask is None:
        return [padded, expand(scope.graph.constant(1, padded.dtype), [steps.batch, steps.time])]
    return [padded, cast(_swapped(steps.mask), padded.dtype)]


@rule("ToSequenceOp", "ToSequenceLikeOp")
def _to_sequence(scope: Scope, instruction: Instruction, x: Slot, other: Slot | None = None) -> Value:
    (batch,), (time, *sample) = scope.lead(x), scope.sizes(x)
    frames, steps = _swapped(scope[x]), Extent(scope.graph, time, batch)
    if other is not None and instruction.new_layout is None:
        steps = scope.steps(other)
    elif other is not None:
        steps = _steps_of(reshape(cast(scope[other], np.int64), [batch]), batch)
        maker = scope.makers.get(other)
        if maker and maker.op == "ConvolutionSequenceShape" and scope.steps(maker.inputs[1]).lengths is None:
            steps.lengths = None
        frames = cut(frames, 0, 0, steps.time)
    scope.layouts[instruction.output.layout] = steps
    return scope.as_rows(frames, steps, sample)


@rule("ToBatchAxis", "UnpackBatchAxis")
def _rows_as_they_are(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    return insert_axes(scope[x], 0, instruction.op == "UnpackBatchAxis" and not x.is_dynamic)

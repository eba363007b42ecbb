"""Translating the ops that work on each sample's tensors, and reductions over all rows."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cntk._base.axes import position
from cntk._base.shapes import Shape
from cntk._graph.crop_offsets import crop_offsets
from cntk._graph.primitives.reductions import reduced_positions
from cntk._graph.primitives.shaping import CONSTANT_PAD, REFLECT_PAD, pad_widths, permutation, slice_ranges
from cntk._graph.variables import Parameter, Stored
from cntk._lower.program import Instruction
from cntk._lower.semantics import product_sizes
from cntk._native.formulas import FORMULAS
from cntk._native.statements import (
    Buffer,
    Origin,
    Unsupported,
    View,
    widest,
)
from cntk._native.translation import Draw, Mask, Translator, new_lines, space_of


def _elementwise(t: Translator, instruction: Instruction, *operands: View) -> View:
    return t.compute(instruction.op, widest(*(x.shape for x in operands)), *operands)


def _reshape(t: Translator, instruction: Instruction, x: View) -> View:
    return t.shaped(x, instruction.output.shape)


def _transpose(t: Translator, instruction: Instruction, x: View) -> View:
    order = permutation(instruction.attrs, len(x.shape))
    x = x.with_rank(len(order))
    return replace(x, shape=tuple(x.shape[axis] for axis in order), strides=tuple(x.strides[axis] for axis in order))


def _slice(t: Translator, instruction: Instruction, x: View) -> View:
    for axis, begin, end, stride in slice_ranges(instruction.attrs, len(x.shape)):
        x = x.cut(axis, range(x.shape[axis])[begin : end or None][::stride])
    return x


def _joined(t: Translator, parts: Sequence[View], axis: int) -> View:
    """The parts have one rank, and are broadcast along the other axes."""
    shape, ends = widest(*(x.shape for x in parts)), [0, *itertools.accumulate(x.shape[axis] for x in parts)]
    joined = t.new((*shape[:axis], ends[-1], *shape[axis + 1 :]), any(x.is_channels_last for x in parts))
    for part, bounds in zip(parts, itertools.pairwise(ends), strict=True):
        t.write("Copy", joined.cut(axis, range(*bounds)), [part])
    return joined


def _splice(t: Translator, instruction: Instruction, *parts: View) -> View:
    rank = instruction.output.rank
    return _joined(t, [part.with_rank(rank) for part in parts], position(instruction.attrs["axis"], rank))


def _pad(t: Translator, instruction: Instruction, x: View) -> View:
    attrs, widths = instruction.attrs, pad_widths(instruction.attrs)
    if attrs["paddingMode"] == CONSTANT_PAD:
        inner = whole = t.new(instruction.output.shape, x.is_channels_last)
        for axis, (before, _) in enumerate(widths):
            inner = inner.cut(axis, range(before, before + x.shape[axis]))
        t.write("Copy", whole, [t.constant(attrs["paddingConstantValue"])])
        t.write("Copy", inner, [x])
        return whole
    edge = int(attrs["paddingMode"] == REFLECT_PAD)
    for axis, (before, after) in enumerate(widths):
        cells = range(x.shape[axis])
        if max(before, after) > len(cells) - edge:
            raise Unsupported("padding is mirrored more than once")
        runs = [run for run in (cells[edge:][:before][::-1], cells, cells[::-1][edge:][:after]) if run]
        x = _joined(t, [x.cut(axis, run) for run in runs], axis) if before or after else x
    return x


def _crop(t: Translator, instruction: Instruction, x: View, *referents: View) -> View:
    assert instruction.node is not None
    for axis, first in enumerate(crop_offsets(instruction.node), len(x.shape) - 2):
        if (last := first + instruction.output.shape[axis]) > x.shape[axis]:
            raise Unsupported("a crop leaves its operand")
        x = x.cut(axis, range(first, last))
    return x


def _sparse_times(t: Translator, instruction: Instruction, weight: View, x: View) -> View:
    """Only the weight's rows that the data names are read."""
    (weight_slot, x_slot), (_, inner, outputs) = instruction.inputs, product_sizes(instruction)
    if instruction.op == "TransposeTimes":
        # A small fixed table, such as BrainScript's pretrained embedding, is turned round in each call.
        if weight.buffer.needs_gradient or inner * outputs > 1 << 18:
            raise Unsupported("a transposed weight multiplies sparse data")
        weight = t.reshaped(weight, (outputs, inner)).transposed
    lines = new_lines()
    t.sparse_lines[lines] = t.places[x.buffer], inner
    if isinstance(weight_slot.origin, Parameter) and weight.shape[:1] == (inner,) and not x_slot.is_dense_input:
        t.lookups.add(lines)
    return t.gather(lines, weight, (outputs,), t.new(instruction.output.shape))


def _gather(t: Translator, instruction: Instruction, indices: View, table: View) -> View:
    if t.steps or indices.buffer not in t.places or not indices.is_whole or instruction.inputs[1].is_dynamic:
        raise Unsupported("a gather is in a loop, or has computed indices or a table for each sample")
    lines = new_lines()
    t.index_lines[lines] = t.places[indices.buffer], table.shape[0]
    return t.gather(lines, table, table.shape[1:], t.new(instruction.output.shape))


def _times(t: Translator, instruction: Instruction, weight: View, x: View) -> View:
    (mapped, inner, outputs), shape = product_sizes(instruction), instruction.output.shape
    transposed, (weight_slot, x_slot) = instruction.op == "TransposeTimes", instruction.inputs
    is_sparse = x.buffer in t.sparse and x_slot.origin is not None and x_slot.origin.is_input
    if is_sparse and not weight_slot.is_dynamic and not (transposed and x_slot.is_dense_input):
        return _sparse_times(t, instruction, weight, x)
    if outputs == 1:
        factors = t.reshaped(x, (mapped, inner)), t.reshaped(weight, (inner,))
        formula = "TimesSparse" if weight.buffer.is_sparse and transposed else "ElementTimes"
        return t.reshaped(t.compute(formula, (mapped, 1), *factors, merge="add"), shape)
    sizes = (outputs, inner) if transposed else (inner, outputs)
    if weight.shape != sizes or weight.strides != (1, sizes[0]):
        weight = t.reshaped(weight, sizes)
    return t.reshaped(t.product(x, weight.transposed if transposed else weight, space_of(instruction.output)), shape)


def _log_sum(t: Translator, x: View, kept: Shape, reduce: Callable[..., View]) -> View:
    top = reduce("StopGradient", kept, x, merge="maximum")
    top = t.compute("Clip", kept, top, t.constant(-3e38), t.constant(3e38))
    return t.compute("LogOfSum", kept, reduce("ExpBelow", kept, x, top, merge="add"), top)


def first_extreme(t: Translator, x: View, kept: Shape, merge: str) -> tuple[View, View]:
    """Where the first extreme lies, and the number of every place."""
    along = [1 if size == rest else size for size, rest in zip(x.shape, kept, strict=True)]
    places = t.constant(np.arange(math.prod(along)).reshape(along))
    extreme = t.compute("StopGradient", kept, x, merge=merge)
    return t.compute("PlaceIfEqual", kept, x, extreme, places, merge="minimum"), places


def _reduce(t: Translator, instruction: Instruction, x: View) -> View:
    name, reduced = instruction.attrs["reductionOpName"], reduced_positions(instruction.attrs, len(x.shape))
    kept = tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))
    merge, each = "maximum" if name.lower().endswith("max") else "minimum", math.prod(x.shape) // math.prod(kept)
    space, reduce = space_of(instruction.inputs[0]), t.compute
    over_rows = space is not space_of(instruction.output) and not t.steps
    if over_rows and (instruction.output.is_dynamic or name.startswith("Arg")):
        raise Unsupported(f"the reduction {name} over a dynamic axis has no native rule")
    if over_rows:
        reduce = functools.partial(t.total, space)
    if name == "Sum":
        result = reduce("Copy", kept, x, merge="add")
    elif name == "Mean":
        share = t.number(space, lambda rows: 1 / (rows * each)) if over_rows else t.constant(1 / each)
        result = t.compute("ElementTimes", kept, reduce("Copy", kept, x, merge="add"), share)
    elif name in ("Max", "Min"):
        result = reduce("Extreme", kept, x, merge=merge)
    elif name in ("Argmax", "Argmin"):
        result = first_extreme(t, x, kept, merge)[0]
    elif name == "LogSum":
        result = _log_sum(t, x, kept, reduce)
    else:
        raise Unsupported(f"the reduction {name} has no native rule")
    return t.reshaped(result, instruction.output.shape)


def sum_all(t: Translator, instruction: Instruction, x: View) -> View:
    """The sum of all elements of all rows."""
    if x.buffer.origin is Origin.SHARED:
        return t.compute("Copy", (), x, merge="add")
    return t.total(x.buffer.space, "Copy", (), x)


def _fill(t: Translator, instruction: Instruction, x: View) -> View:
    return t.compute("Copy", x.shape, t.constant(instruction.attrs["fillValue"]))


def _one_hot(t: Translator, instruction: Instruction, x: View) -> View:
    shape = instruction.output.shape
    if instruction.attrs["oneHotOutputSparse"]:
        raise Unsupported("OneHotOp gives sparse data")
    axis = position(instruction.attrs["onehotAxis"], len(shape))
    classes = t.constant(np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis)))
    indices = t.reshaped(t.compute("Floor", x.shape, x), (*shape[:axis], 1, *shape[axis + 1 :]))
    return t.compute("Equal", shape, indices, classes)


def _distribution(t: Translator, instruction: Instruction, like: View | None = None) -> View:
    if t.steps:
        raise Unsupported("random numbers are drawn in a loop")
    shape = like.shape if like else instruction.output.shape
    buffer = Buffer.over(space_of(instruction.output), math.prod(shape), is_input=True)
    t.draws.append(Draw(instruction, View.whole(buffer, shape)))
    return t.draws[-1].view


def _dropout(t: Translator, instruction: Instruction, x: View) -> View:
    if not t.training:
        return x
    buffer = Buffer.over(space_of(instruction.output), math.prod(x.shape), is_input=True)
    mask = (View.channels_last if x.is_channels_last else View.whole)(buffer, x.shape)
    t.masks.append(Mask(instruction, mask, t.steps))
    return t.compute("ElementTimes", x.shape, x, mask)


def _batch_statistics(t: Translator, instruction: Instruction, x: View, running: Sequence[View]) -> tuple[View, View]:
    """The centred data and its variance. The running mean, variance and count take the minibatch in."""
    space, time = space_of(instruction.output), instruction.attrs["normalizationTimeConstant"]
    kept, each = running[0].shape, math.prod(x.shape[1:])
    statistics = [slot.origin for slot in instruction.inputs[3:] if isinstance(slot.origin, Stored)]
    if t.steps or instruction.attrs["blendTimeConstant"] or len(statistics) < 3 or space is Origin.SHARED:
        raise Unsupported("batch normalization is in a loop, blends, or lacks a batch or stored statistics")
    values, count = t.number(space, lambda rows: rows * each), t.reshaped(running[2], ())

    def average(formula: str, source: View) -> View:
        with t.over(Origin.SHARED):
            return t.compute("Divide", kept, t.total(space, formula, kept, source), values)

    mean = average("Copy", x)
    centred = t.compute("Minus", x.shape, x, mean)
    variance = average("Square", centred)
    with t.over(Origin.SHARED):
        samples = t.number(space, float)
        if time < 0:
            share = t.compute("Divide", (), samples, t.compute("Plus", (), samples, count))
        else:
            usual = t.number(space, lambda rows: -math.expm1(-rows / time) if time else 1)
            share = t.compute("Select", (), count, usual, t.constant(1))
        correction = t.number(space, lambda rows: rows * each / max(rows * each - 1, 1))
        for old, new in zip(running, (mean, t.compute("ElementTimes", kept, variance, correction)), strict=False):
            t.write("Blend", old, (old, new, share))
        t.write("StopGradient", count, [samples], "add")
    for view in running:
        view.buffer.is_updated = True
    return centred, variance


def _batch_normalization(t: Translator, instruction: Instruction, x: View, scale: View, *others: View) -> View:
    (bias, *running), units = others, math.prod(scale.shape)
    sizes = [math.prod(view.shape) for view in others]
    is_shared = all(view.buffer.origin is Origin.SHARED for view in (scale, *others))
    if sizes[:3] != [units] * 3 or math.prod(x.shape) % units or not is_shared:
        raise Unsupported("the operands of batch normalization are not one number for each unit")
    x = x if x.shape[:1] == (units,) and x.is_channels_last else t.reshaped(x, (units, math.prod(x.shape) // units))
    kept = (units, *[1] * (len(x.shape) - 1))
    running[:2] = (t.reshaped(view, kept) for view in running[:2])
    if t.training:
        centred, variance = _batch_statistics(t, instruction, x, running)
    else:
        centred, variance = t.compute("Minus", x.shape, x, running[0]), running[1]
    with t.over(t.steps or Origin.SHARED):
        root = t.compute("InverseRoot", kept, variance, t.constant(instruction.attrs["epsilon"]))
        gain = t.compute("ElementTimes", kept, root, t.reshaped(scale, kept))
    return t.shaped(t.compute("TimesPlus", x.shape, centred, gain, t.reshaped(bias, kept)), instruction.output.shape)


def _normalized(instruction: Instruction, x: View) -> Shape:
    """The shape of the sums of a softmax: one for a sample, or without dynamic axes one for each line."""
    return (1,) * len(x.shape) if instruction.output.is_dynamic or not x.shape else (*x.shape[:-1], 1)


def _softmax(t: Translator, instruction: Instruction, x: View) -> View:
    kept = _normalized(instruction, x)
    powers = t.compute("ExpBelow", x.shape, x, t.compute("StopGradient", kept, x, merge="maximum"))
    return t.compute("Divide", x.shape, powers, t.compute("Copy", kept, powers, merge="add"))


def _log_softmax(t: Translator, instruction: Instruction, x: View) -> View:
    kept = _normalized(instruction, x)
    top = t.compute("StopGradient", kept, x, merge="maximum")
    log_of_sum = t.compute("Log", kept, t.compute("ExpBelow", kept, x, top, merge="add"))
    return t.compute("Minus", x.shape, t.compute("Minus", x.shape, x, top), log_of_sum)


def _hardmax(t: Translator, instruction: Instruction, x: View) -> View:
    return t.compute("Equal", x.shape, *first_extreme(t, x, _normalized(instruction, x), "maximum"))


RULES: dict[str, Callable[..., View]] = {
    **dict.fromkeys(FORMULAS, _elementwise),
    "Reshape": _reshape,
    "Squeeze": _reshape,
    "TransposeAxes": _transpose,
    "Slice": _slice,
    "Splice": _splice,
    "Pad": _pad,
    "Crop": _crop,
    "Gather": _gather,
    "Times": _times,
    "TransposeTimes": _times,
    "ReduceElements": _reduce,
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "Hardmax": _hardmax,
    "SumAll": sum_all,
    "ConstantOp": _fill,
    "OneHotOp": _one_hot,
    "RandomDistribution": _distribution,
    "Dropout": _dropout,
    "BatchNormalization": _batch_normalization,
}
"""By op. Each is called with the span of the output's rows. `sequences.RULES` has those that move rows."""

"""Translating loops, and the ops that move rows between frames and sequences. Each move is a sparse matrix of ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from cntk._base.shapes import Shape
from cntk._graph.primitives.sequences import NO_MASK, PADDING
from cntk._lower.program import Instruction, LayoutSlot, Loop, Slot
from cntk._lower.schedule import StepOrder, shifted_rows, tail_rows
from cntk._lower.semantics import state_shapes
from cntk._native.statements import Buffer, Origin, Steps, Unsupported, View
from cntk._native.translation import Carry, Derived, Minibatch, Translator
from cntk._values.layout import Layout

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


def taking(rows: np.ndarray, present: np.ndarray | None = None) -> Arrays:
    """The matrix that takes these rows, or where one is not `present` none."""
    starts = np.arange(len(rows) + 1, dtype=np.int64)
    if present is not None:
        rows, starts[1:] = rows[present], present.cumsum()
    return starts, rows.astype(np.int64), np.ones(len(rows), np.float32)


def _in_order(layout: Layout, backwards: bool, name: str) -> Arrays:
    return taking(getattr(StepOrder.of(layout, backwards), name))


def _owners(layout: Layout) -> Arrays:
    return taking(layout.sequence_of_row)


def _members(layout: Layout) -> Arrays:
    return layout.offsets.astype(np.int64), *taking(np.arange(layout.rows))[1:]


def _ends(layout: Layout, is_last: bool) -> Arrays:
    return taking(layout.offsets[1:] - 1 if is_last else layout.offsets[:-1])


def _padded(layout: Layout, value: int | None = None) -> Arrays:
    """Frames in their padded places, or with a `value` that one row in the place of each."""
    steps = np.arange(layout.longest)
    rows = (layout.offsets[:-1, None] + steps).ravel()
    return taking(rows if value is None else np.full_like(rows, value), (steps < layout.lengths[:, None]).ravel())


def _delayed(layout: Layout, offset: int, backwards: bool | None, of_history: bool) -> Arrays:
    """The part of a delay's output, or with no direction of its tail, that comes from its operand or its history."""
    if backwards is None:
        rows = tail_rows(layout, offset).reshape(offset, -1).T.ravel()
    else:
        rows = shifted_rows(layout, offset, backwards)
    step, sequence = np.divmod(rows - layout.rows, layout.count)
    return taking(sequence * offset + step, step >= 0) if of_history else taking(rows, step < 0)


def _layout(slot: Slot) -> LayoutSlot:
    assert slot.layout is not None
    return slot.layout


def aligned(t: Translator, x: View, layout: LayoutSlot) -> View:
    """A value with a row for each frame of a layout. A layout of its own must have the same lengths."""
    own = x.buffer.space
    if own is layout:
        return x
    with t.over(layout):
        if not isinstance(own, LayoutSlot):
            return (
                t.compute("Copy", x.shape, x)
                if own is Origin.SHARED
                else t.gather(t.lines(_owners, layout), x, x.shape)
            )

        def check(given: Minibatch) -> list[np.ndarray]:
            if not given.layouts[own].same_lengths(given.layouts[layout]):
                raise Unsupported("sequences are matched to others of different lengths")
            return []

        t.derived[own, layout] = Derived([], check)
        return t.gather(t.lines(_same, layout), x, x.shape)


def _same(layout: Layout) -> Arrays:
    return taking(np.arange(layout.rows))


def _reconcile(t: Translator, instruction: Instruction, x: View, like: View) -> View:
    if t.steps or x.buffer.space is t.span:
        return x
    if instruction.output.layout:
        return aligned(t, x, instruction.output.layout)
    if x.buffer.space is not Origin.SHARED:
        raise Unsupported("a sequence is matched to a batch")
    return t.compute("Copy", x.shape, x)


def _end_frame(t: Translator, instruction: Instruction, x: View) -> View:
    frames = t.gather(t.lines(_ends, _layout(instruction.inputs[0]), instruction.op == "LastFrame"), x, x.shape)
    frames.buffer.is_sparse = x.buffer.is_sparse
    return frames


def _reduce(t: Translator, instruction: Instruction, x: View) -> View:
    layout, name = _layout(instruction.inputs[0]), instruction.attrs["reductionOpName"]
    members = t.lines(_members, layout)
    result = t.gather(members, x, x.shape, reduction={"Sum": "add", "Max": "maximum", "Min": "minimum"}[name])
    if name != "Sum" and x.buffer.needs_gradient:
        # Every frame that ties for the extreme gets the whole gradient.
        with t.over(layout):
            ties = t.compute(
                "Select", x.shape, t.compute("Equal", x.shape, x, aligned(t, result, layout)), x, t.constant(0)
            )
        result = t.compute("Surrogate", x.shape, result, t.gather(members, ties, x.shape))
    return t.reshaped(result, (1,) * bool(instruction.attrs["reductionKeepDimensions"]) + x.shape)


def _unpack(t: Translator, instruction: Instruction, x: View) -> View | tuple[View, View]:
    layout, filler = _layout(instruction.inputs[0]), instruction.attrs[PADDING]
    longest = t.longest[layout]
    padded = t.gather(t.lines(_padded, layout), x, x.shape, t.new((longest, *x.shape)))
    mask = t.gather(t.lines(_padded, layout, 0), t.constant(1), (), t.new((longest,)))
    if filler:
        flags = t.reshaped(mask, (longest, *[1] * len(x.shape)))
        padded = t.compute("Select", padded.shape, flags, padded, t.constant(filler))
    return padded if instruction.attrs[NO_MASK] else (padded, mask)


def _history(t: Translator, delay: Instruction, initial: View, shape: Shape) -> tuple[View, View | None]:
    """What each sequence sees before it begins, and the buffer for what it leaves to the next call, if anything."""
    whole, adjoining = (delay.attrs["offset"], *shape), delay.inputs[1].layout
    if adjoining and whole[0] > 1:
        raise Unsupported("a delay of several steps begins from a sequence")
    with t.over(Origin.LANE):
        if adjoining:
            initial = t.gather(t.lines(_ends, adjoining, delay.op == "PastValue"), initial, initial.shape)
        if delay.op == "FutureValue":
            return t.compute("Copy", whole, initial), None
        flags, carried = (Buffer(size, is_input=True) for size in (1, math.prod(whole)))
        t.carries.append(Carry(delay, flags, carried, t.new(whole)))
        history = t.compute("Select", whole, View.whole(flags, ()), View.whole(carried, whole), initial)
        return history, t.carries[-1].tail


def _delay(t: Translator, instruction: Instruction, x: View, initial: View) -> View:
    layout, shape, offset = _layout(instruction.output), instruction.output.shape, instruction.attrs["offset"]
    x = x if x.shape == shape and x.is_whole else t.compute("Copy", shape, x)
    history, tail = _history(t, instruction, initial, shape)

    def fill(target: View, backwards: bool | None) -> View:
        with t.over(target.buffer.space):
            t.gather(t.lines(_delayed, layout, offset, backwards, False), x, shape, target)
            return t.gather(t.lines(_delayed, layout, offset, backwards, True), history, shape, target, merge="add")

    if tail:
        fill(tail, None)
    return fill(t.new(shape), tail is None)


def translate_loop(
    t: Translator, loop: Loop, views: Mapping[Slot, View], add: Callable[[Instruction, dict[Slot, View]], None]
) -> dict[Slot, View]:
    """Add a loop, whose instructions `add` translates, and return its outputs. It works on rows in step order."""
    layout, inside = loop.layout, dict[Slot, View]()

    def moved(x: View, space: Origin | LayoutSlot, name: str, onto: View | None = None) -> View:
        with t.over(space):
            return t.gather(t.lines(_in_order, layout, loop.backwards, name), x, x.shape, onto)

    for slot in loop.captured:
        x = views[slot]
        if slot.layout:
            inside[slot] = moved(aligned(t, x, layout), layout, "by_step")
        elif slot.is_dynamic:
            inside[slot] = moved(x, Origin.LANE, "order")
        else:
            inside[slot] = x if x.transposed.is_contiguous and len(x.shape) == 2 else t.reshaped(x, x.shape)
    states, tails = [], []
    for delay, shape in zip(loop.delays, state_shapes(loop, [inside[x].shape for x in loop.captured]), strict=True):
        history, tail = _history(t, delay, views[delay.inputs[1]], shape)
        states.append(View.whole(Buffer.over(layout, math.prod(shape), t.training, is_state=True), shape))
        first, inside[delay.output] = moved(history, Origin.LANE, "order"), replace(states[-1], previous=True)
        with t.over(Origin.LANE):
            t.write("Copy", inside[delay.output], [t.reshaped(first, shape)])
        tails.append(tail)
    with t.over(Steps(layout, loop.backwards)):
        for instruction in loop.body:
            add(instruction, inside)
        for delay, state in zip(loop.delays, states, strict=True):
            t.write("Copy", state, [inside[delay.inputs[0]]])
        frames = {
            slot: View.whole(Buffer.over(layout, math.prod(inside[slot].shape)), inside[slot].shape)
            for slot in loop.outputs
        }
        for slot, view in frames.items():
            t.write("Copy", view, [inside[slot]])
    for state, tail in zip(states, tails, strict=True):
        if tail:
            moved(state, Origin.LANE, "lasts", tail)
    return {slot: moved(view, layout, "by_sequence") for slot, view in frames.items()}


RULES: dict[str, Callable[..., View | tuple[View, View]]] = {
    "ReconcileDynamicAxis": _reconcile,
    "FirstFrame": _end_frame,
    "LastFrame": _end_frame,
    "ReduceSequences": _reduce,
    "UnpackSequenceOp": _unpack,
    "PastValue": _delay,
    "FutureValue": _delay,
}

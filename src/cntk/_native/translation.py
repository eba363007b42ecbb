"""Translating instructions with known sizes into array statements."""

from __future__ import annotations

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cntk._base.axes import position
from cntk._base.shapes import Shape
from cntk._graph.primitives.reductions import reduced_positions
from cntk._graph.primitives.shaping import permutation, slice_ranges
from cntk._graph.variables import Parameter, Stored
from cntk._lower.program import Instruction, LayoutSlot, Slot
from cntk._lower.semantics import product_sizes
from cntk._native.formulas import FORMULAS
from cntk._native.statements import (
    CACHE_LINE,
    Buffer,
    Gather,
    Lines,
    Map,
    Origin,
    Placed,
    Product,
    Space,
    Span,
    Statement,
    Steps,
    Unsupported,
    View,
    widest,
)
from cntk._values.layout import Layout


class Minibatch(NamedTuple):
    """How many rows each space has, and the layout of each sequence axis."""

    rows: Mapping[Space, int]
    layouts: Mapping[LayoutSlot, Layout]


class Derived(NamedTuple):
    """Inputs that depend only on a minibatch's layouts."""

    buffers: Sequence[Buffer]
    make: Callable[[Minibatch], Sequence[np.ndarray]]


class Carry(NamedTuple):
    """For a delay and each sequence: whether it goes on, what it then sees first, and what it leaves behind."""

    delay: Instruction
    flags: Buffer
    history: Buffer
    tail: View


class Mask(NamedTuple):
    """The input that a dropout multiplies by, and the loop that it is in."""

    dropout: Instruction
    view: View
    steps: Steps | None


def space_of(slot: Slot) -> Space:
    """Which rows a slot has outside loops."""
    return slot.layout or (Origin.LANE if slot.is_dynamic else Origin.SHARED)


def new_input(size: int = 1) -> Buffer:
    """An input without rows. Integers, and whatever has a length of its own in each call, have the size 1."""
    return Buffer(size, Origin.SHARED, is_input=True)


class Translator:
    """Collects statements, each over the current `span`. Slicing, reshaping and transposing only make views."""

    def __init__(self, training: bool, threads: int, longest: Mapping[LayoutSlot, int]) -> None:
        self.training, self.threads, self.longest = training, threads, longest
        self.span: Span = Origin.SHARED
        self.statements: list[Placed] = []
        self.adjoints: dict[Statement, Callable[[Any], None]] = {}
        """For the statements of windows, what adds their gradients to a `gradients.Backward`."""
        self.tileable = Counter[Space]()
        """For a row of each space, the multiply-adds of the convolutions that suit Winograd's method."""
        self.constants: dict[Buffer, np.ndarray] = {}
        self.derived: dict[Any, Derived] = {}
        self.row_counts: dict[Space, Buffer] = {}
        self.carries: list[Carry] = []
        self.masks: list[Mask] = []
        self.sparse: dict[Buffer, int] = {}
        """The inputs that are fed sparse data, each with its place among all."""
        self.sparse_lines: dict[Lines, tuple[int, int]] = {}
        """For those that multiply a weight: that place, and the weight's number of rows."""
        self.lookups: set[Lines] = set()
        """Those of these whose weight gets a gradient for the rows that are read."""

    @contextlib.contextmanager
    def over(self, span: Span) -> Iterator[None]:
        """Within the `with` block, statements have these lanes."""
        before, self.span = self.span, span
        yield
        self.span = before

    @property
    def steps(self) -> Steps | None:
        """The loop that is being translated, if any."""
        return self.span if isinstance(self.span, Steps) else None

    def new(self, shape: Shape, channels_last: bool = False) -> View:
        """A buffer with a row for each lane."""
        size, view = math.prod(shape), View.channels_last if channels_last else View.whole
        if isinstance(self.span, Origin | LayoutSlot):
            return view(Buffer.over(self.span, size), shape)
        return view(Buffer(size, is_stepwise=True), shape)

    def for_threads(self, size: int) -> Buffer:
        """A buffer with a row for each thread, on cache lines of its own."""
        return Buffer(-(-size // CACHE_LINE) * CACHE_LINE, Origin.SHARE, shares=self.threads)

    def write(self, formula: str, target: View, sources: Sequence[View], merge: str = "set") -> View:
        """Add one element-wise statement."""
        derivatives = FORMULAS[formula][1:]
        if any(rule and source.buffer.needs_gradient for rule, source in zip(derivatives, sources, strict=False)):
            target.buffer.needs_gradient = True
        self.statements.append((self.span, Map(formula, target, tuple(sources), merge)))
        return target

    def compute(self, formula: str, shape: Shape, *sources: View, merge: str = "set") -> View:
        """A new value; with a `merge` other than "set", the sources are reduced to its shape.

        A "Copy" is in C order. Any other value is channels last if a source of its shape is.
        """
        target = self.new(shape, formula != "Copy" and any(x.shape == shape and x.is_channels_last for x in sources))
        if merge != "set":
            self.write(f"Before {merge}", target, ())
        return self.write(formula, target, sources, merge)

    def total(self, space: Space, formula: str, shape: Shape, *sources: View, merge: str = "add") -> View:
        """A shared value, to which the sources are reduced over all rows: by each thread, and then over the threads."""
        part = View.whole(self.for_threads(math.prod(shape)), shape)
        with self.over(Origin.SHARED):
            self.write(f"Before {merge}", View.whole(part.buffer, (self.threads * part.buffer.size,)), ())
        with self.over(space):
            self.write(formula, part, sources, merge)
        with self.over(Origin.SHARED):
            parts = View(part.buffer, (self.threads, *shape), (part.buffer.size, *part.strides))
            return self.compute("Copy" if merge == "add" else "Extreme", shape, parts, merge=merge)

    def constant(self, values: np.ndarray | float) -> View:
        """A value that is the same for all lanes."""
        data = np.array(values, np.float32)
        self.constants[buffer := new_input(data.size)] = data
        return View.whole(buffer, data.shape)

    def number(self, space: Space, of_rows: Callable[[int], float]) -> View:
        """A number that depends on how many rows a space has."""
        buffer = new_input()
        self.derived[buffer] = Derived([buffer], lambda given: [np.array([of_rows(given.rows[space])], np.float32)])
        return View.whole(buffer, ())

    def lines(self, make: Callable[..., Sequence[np.ndarray]], layout: LayoutSlot, *details: Any) -> Lines:
        """The sparse matrix that `make(layout, *details)` gives. It is made once for a layout."""
        key = make, *details

        def arrays(given: Minibatch) -> Sequence[np.ndarray]:
            memo = given.layouts[layout].memo
            if key not in memo:
                memo[key] = make(given.layouts[layout], *details)
            return memo[key]

        lines = Lines(new_input(), new_input(), new_input())
        return Lines(*self.derived.setdefault((layout, key), Derived(lines, arrays)).buffers)

    def gather(
        self, lines: Lines, x: View, shape: Shape, onto: View | None = None, reduction: str = "add", merge: str = "set"
    ) -> View:
        """Lines of `x`, each as long as a `shape`: as a new value of that shape, or merged `onto` a value."""
        with self.over(x.buffer.space):
            x = x if x.is_whole else self.compute("Copy", x.shape, x)
        target, length = onto or self.new(shape), math.prod(shape)
        near, far = (View.whole(view.buffer, (view.buffer.size // length, length)) for view in (target, x))
        target.buffer.needs_gradient |= x.buffer.needs_gradient and reduction == "add"
        self.statements.append((self.span, Gather(near, (far,), lines, merge, reduction)))
        return target

    def reshaped(self, x: View, shape: Shape) -> View:
        """The same elements under another shape."""
        if not x.is_contiguous:
            with self.over(self.steps or x.buffer.space):
                x = self.compute("Copy", x.shape, x)
        return View.whole(x.buffer, shape, x.offset, x.previous)

    def shaped(self, x: View, shape: Shape) -> View:
        """As `reshaped`, but a view that has the shape keeps its strides."""
        return x if x.shape == shape else self.reshaped(x, shape)

    def count_rows(self, space: Space) -> None:
        """Have an input with the number of a space's rows."""
        if space not in self.row_counts:
            buffer = self.row_counts[space] = new_input()
            self.derived[buffer] = Derived([buffer], lambda given: [np.array([given.rows[space]], np.int64)])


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


def _splice(t: Translator, instruction: Instruction, *parts: View) -> View:
    shape, done = instruction.output.shape, 0
    axis, joined = position(instruction.attrs["axis"], len(shape)), t.new(shape, any(x.is_channels_last for x in parts))
    for part in parts:
        size = part.with_rank(len(shape)).shape[axis]
        t.write("Copy", joined.cut(axis, range(done, done + size)), [part])
        done += size
    return joined


def _sparse_times(t: Translator, instruction: Instruction, weight: View, x: View) -> View:
    """Only the weight's rows that the data names are read."""
    (weight_slot, x_slot), (_, inner, outputs) = instruction.inputs, product_sizes(instruction)
    if instruction.op == "TransposeTimes":
        raise Unsupported("a transposed weight multiplies sparse data")
    lines = Lines(new_input(), new_input(), new_input())
    t.sparse_lines[lines] = t.sparse[x.buffer], inner
    if isinstance(weight_slot.origin, Parameter) and weight.shape[:1] == (inner,) and not x_slot.is_dense_input:
        t.lookups.add(lines)
    return t.gather(lines, weight, (outputs,), t.new(instruction.output.shape))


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
    # The weight's gradient is one product over all rows, so `x` must have a row for each lane at each step.
    space = t.steps.layout if t.steps else space_of(instruction.output)
    if not x.is_whole or not (x.buffer.space is space or x.buffer.is_stepwise):
        x = t.compute("Copy", x.shape, x)
    target = t.new((mapped, outputs))
    target.buffer.needs_gradient = x.buffer.needs_gradient or weight.buffer.needs_gradient
    t.statements.append(
        (t.span, Product(target, t.reshaped(x, (mapped, inner)), weight.transposed if transposed else weight))
    )
    if weight.buffer.needs_gradient:
        t.count_rows(space)
    return t.reshaped(target, shape)


def _log_sum(t: Translator, x: View, kept: Shape, reduce: Callable[..., View]) -> View:
    top = reduce("StopGradient", kept, x, merge="maximum")
    top = t.compute("Clip", kept, top, t.constant(-3e38), t.constant(3e38))
    return t.compute("LogOfSum", kept, reduce("ExpBelow", kept, x, top, merge="add"), top)


def _first_extreme(t: Translator, x: View, kept: Shape, merge: str) -> tuple[View, View]:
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
        result = _first_extreme(t, x, kept, merge)[0]
    elif name == "LogSum":
        result = _log_sum(t, x, kept, reduce)
    else:
        raise Unsupported(f"the reduction {name} has no native rule")
    return t.reshaped(result, instruction.output.shape)


def _sum_all(t: Translator, instruction: Instruction, x: View) -> View:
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
    return t.compute("Equal", x.shape, *_first_extreme(t, x, _normalized(instruction, x), "maximum"))


RULES: dict[str, Callable[..., View]] = {
    **dict.fromkeys(FORMULAS, _elementwise),
    "Reshape": _reshape,
    "Squeeze": _reshape,
    "TransposeAxes": _transpose,
    "Slice": _slice,
    "Splice": _splice,
    "Times": _times,
    "TransposeTimes": _times,
    "ReduceElements": _reduce,
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "Hardmax": _hardmax,
    "SumAll": _sum_all,
    "ConstantOp": _fill,
    "OneHotOp": _one_hot,
    "Dropout": _dropout,
    "BatchNormalization": _batch_normalization,
}
"""By op. Each is called with the span of the output's rows. `sequences.RULES` has those that move rows."""

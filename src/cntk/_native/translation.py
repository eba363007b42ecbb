"""What the rules that translate instructions of known sizes write their array statements with."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk._base.shapes import Shape
from cntk._lower.program import Instruction, LayoutSlot, Slot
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
    View,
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


class Draw(NamedTuple):
    """The input that takes the random numbers of an instruction."""

    instruction: Instruction
    view: View


def space_of(slot: Slot) -> Space:
    """Which rows a slot has outside loops."""
    return slot.layout or (Origin.LANE if slot.is_dynamic else Origin.SHARED)


def new_input(size: int = 1) -> Buffer:
    """An input without rows. Integers, and whatever has a length of its own in each call, have the size 1."""
    return Buffer(size, Origin.SHARED, is_input=True)


def new_lines() -> Lines:
    """The inputs that take a sparse matrix."""
    return Lines(new_input(), new_input(), new_input())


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
        self.draws: list[Draw] = []
        self.places: dict[Buffer, int] = {}
        """Each input's place among all."""
        self.sparse: set[Buffer] = set()
        """The inputs that are fed sparse data."""
        self.sparse_lines: dict[Lines, tuple[int, int]] = {}
        """For those that multiply a weight: their place, and the weight's number of rows."""
        self.lookups: set[Lines] = set()
        """Those of these whose weight gets a gradient for the rows that are read."""
        self.index_lines: dict[Lines, tuple[int, int]] = {}
        """For the lines that an input's numbers choose from a table: its place, and the table's number of rows."""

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

    def product(self, x: View, weight: View, space: Space) -> View:
        """`x`, as a matrix, times a matrix. Outside loops the result has the rows of `space`."""
        (inner, outputs), space = weight.shape, self.steps.layout if self.steps else space
        # The weight's gradient is one product over all rows, so `x` must have a row for each lane at each step.
        if not x.is_whole or not (x.buffer.space is space or x.buffer.is_stepwise):
            x = self.compute("Copy", x.shape, x)
        x = self.reshaped(x, (math.prod(x.shape) // inner, inner))
        target = self.new((x.shape[0], outputs))
        target.buffer.needs_gradient = x.buffer.needs_gradient or weight.buffer.needs_gradient
        self.statements.append((self.span, Product(target, x, weight)))
        if weight.buffer.needs_gradient:
            self.count_rows(space)
        return target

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

        return Lines(*self.derived.setdefault((layout, key), Derived(new_lines(), arrays)).buffers)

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

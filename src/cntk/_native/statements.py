"""Array statements, which are all that a tape holds. Each works on every *lane*: a row, or a sequence at a step."""

from __future__ import annotations

import enum
import itertools
import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from cntk._base.shapes import Shape
from cntk._lower.program import LayoutSlot

CACHE_LINE = 16
ROWS_AT_A_TIME = 48
"""Of a `TableProduct`."""


class Unsupported(Exception):
    """The work is not put on a tape. The message says why."""


def widest(*shapes: Shape) -> Shape:
    """The shape that these are broadcast to."""
    return tuple(map(max, itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)))[::-1]


class Origin(enum.IntEnum):
    """Which row of a buffer belongs to a statement's first lane."""

    SHARED = 0
    """There is one row, for all lanes and steps."""
    FRAME = 1
    """There is a row for each lane at each step, in step order."""
    PREVIOUS = 2
    """The same, but the step before is meant. Rows before the first step hold the initial states."""
    LANE = 3
    """There is a row for each lane, for all steps."""
    SHARE = 4
    """There is a row for each thread's share of the lanes."""


Space = Origin | LayoutSlot
"""Which rows a value has: `SHARED` is one, `LANE` one for each item of the batch, and a layout one for each frame."""


@dataclass(frozen=True, eq=False)
class Steps:
    """The steps of one loop."""

    layout: LayoutSlot
    backwards: bool


@dataclass(frozen=True, eq=False)
class Parts:
    """The parts of each row of one statement's target, among which the threads divide it."""

    count: int
    of: Space = Origin.SHARED


Span = Space | Steps | Parts
"""What a statement's lanes are."""


@dataclass(eq=False)
class Buffer:
    """Rows of `size` floats."""

    size: int
    origin: Origin = Origin.LANE
    needs_gradient: bool = False
    is_input: bool = False
    """Whether it is filled before a run, and only read."""
    is_stored: bool = False
    """Whether it is a parameter or a constant, whose changes `NDArrayView.writes` counts."""
    is_updated: bool = False
    """Whether it is an input that may be written after all, as running statistics are."""
    is_cleared: bool = False
    """Whether it begins a run as zeros, so that it can add up over the steps."""
    is_state: bool = False
    is_stepwise: bool = False
    """Whether a loop writes it anew in each step."""
    is_sparse: bool = False
    """Whether it holds sparse data made dense."""
    layout: LayoutSlot | None = None
    """Whose frames its rows are."""
    shares: int = 1
    """For a row for each thread, how many there are. A statement with a single lane may reach them all."""

    @staticmethod
    def over(space: Space, size: int, needs_gradient: bool = False, **facts: bool) -> Buffer:
        """A buffer with these rows."""
        origin, layout = (space, None) if isinstance(space, Origin) else (Origin.FRAME, space)
        return Buffer(size, origin, needs_gradient, layout=layout, **facts)

    @property
    def space(self) -> Space:
        """Which rows it has."""
        return self.layout or self.origin


@dataclass(frozen=True)
class View:
    """A strided part of each row of a buffer."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    previous: bool = False

    @staticmethod
    def whole(buffer: Buffer, shape: Shape, offset: int = 0, previous: bool = False) -> View:
        """A contiguous view."""
        return View(buffer, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))), offset, previous)

    @staticmethod
    def row(buffer: Buffer) -> View:
        """All of a row, as a vector."""
        return View(buffer, (buffer.size,), (1,))

    @staticmethod
    def channels_last(buffer: Buffer, shape: Shape, pitch: int = 0) -> View:
        """A view whose first axis is the last in memory, where it may take a `pitch` above its size."""
        strides = View.whole(buffer, (*shape[1:], pitch or shape[0])).strides
        return View(buffer, shape, (1, *strides[:-1]))

    @property
    def is_channels_last(self) -> bool:
        """Whether the first of several long axes is the one whose elements follow each other."""
        return self.strides[:1] == (1,) and 1 < self.shape[0] < math.prod(self.shape)

    @property
    def fills_row(self) -> bool:
        """Whether it is all of the current row, in either order."""
        return self.is_whole or (
            self.is_channels_last
            and replace(self, shape=self.shape[1:] + self.shape[:1], strides=(*self.strides[1:], 1)).is_whole
        )

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements follow each other in C order."""
        usual = View.whole(self.buffer, self.shape).strides
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, usual, strict=True))

    @property
    def is_whole(self) -> bool:
        """Whether it is all of the current row, in order."""
        return self.is_contiguous and math.prod(self.shape) == self.buffer.size and not self.previous

    @property
    def transposed(self) -> View:
        """The view with its axes reversed."""
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def cut(self, axis: int, taken: range) -> View:
        """The elements at these indices of one axis."""
        shape = (*self.shape[:axis], len(taken), *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], self.strides[axis] * taken.step, *self.strides[axis + 1 :])
        return replace(self, shape=shape, strides=strides, offset=self.offset + taken.start * self.strides[axis])

    def with_rank(self, rank: int) -> View:
        """The view with leading axes of size 1 added."""
        added = rank - len(self.shape)
        return replace(self, shape=(1,) * added + self.shape, strides=(0,) * added + self.strides)


@dataclass(frozen=True)
class Map:
    """`target = formula(*sources)` with broadcasting, or merged into the target, which may then be the smaller."""

    formula: str
    target: View
    sources: tuple[View, ...] = ()
    merge: str = "set"
    which: int = 0
    """The entry of the formula: 0 for its value, else an operand's gradient."""
    extent: Shape = ()
    """A shape to run over besides the operands', as a gradient runs over all that its value ran over."""


@dataclass(frozen=True)
class Matrix:
    """An input that is the same for all lanes, seen as `[rows, columns]` or as the transpose of that."""

    source: Buffer
    rows: int
    columns: int
    transposed: bool

    @property
    def shape(self) -> tuple[int, int]:
        """The shape after transposing."""
        return (self.columns, self.rows) if self.transposed else (self.rows, self.columns)


@dataclass(frozen=True)
class Product:
    """`target = left @ right`, or `+=`. Where all lanes have one `right`, the other views are whole, or one row.

    A `right` that is a view is a matrix in row or column order, or the panels that a `Pack` has made.
    """

    target: View
    left: View
    right: Matrix | View
    merge: str = "set"

    @property
    def sources(self) -> tuple[View, ...]:
        """The views that it reads."""
        return (self.left, self.right) if isinstance(self.right, View) else (self.left,)


@dataclass(frozen=True)
class Pack:
    """Copies a shared matrix into `[panels, rows, columns of a panel]`, the order in which a product reads it."""

    target: View
    sources: tuple[View]
    merge: ClassVar[str] = "set"


@dataclass(frozen=True)
class RowProduct:
    """`target = x.T @ y`, or `+=`, over all rows of two sources. Its lanes are the rows of the shared target."""

    target: View
    sources: tuple[View, View]
    rows: Buffer
    """An input that holds the number of rows, as a 64-bit integer."""
    merge: str = "set"


class Lines(NamedTuple):
    """The inputs that hold a sparse matrix in compressed rows. The first two are 64-bit integers."""

    starts: Buffer
    places: Buffer
    scales: Buffer


@dataclass(frozen=True)
class Gather:
    """`target = lines @ source`, with all rows of either cut into lines as long as its last axis.

    A `reduction` other than "add" takes the place of the sum. To `scatter` is to multiply by the transpose of `lines`.
    """

    target: View
    sources: tuple[View]
    lines: Lines
    merge: str = "set"
    reduction: str = "add"
    scatter: bool = False


@dataclass(frozen=True)
class OuterSum:
    """Adds the outer product of two vectors to the matrix `target`, for all lanes."""

    target: View
    sources: tuple[View, View]
    merge: ClassVar[str] = "add"


@dataclass(frozen=True)
class TileTransform:
    """One of `tiles.TRANSFORMS`, between images and the planes of a lane's tile. The second source is a vector."""

    name: str
    target: View
    sources: tuple[View, View]
    padding: tuple[int, int]
    tiling: tuple[int, int]
    """How many tiles an image has, down and across."""
    merge: ClassVar[str] = "set"


class Tables(NamedTuple):
    """Offsets, as 64-bit integers. `columns` has `(a, b, count)` for each vector of a row."""

    places: np.ndarray
    rows: np.ndarray
    terms: np.ndarray
    columns: np.ndarray
    pitch: int


@dataclass(frozen=True, eq=False)
class TableProduct:
    """`target[places[i] + a] = sum(left[rows[i] + terms[k]] * right[k * pitch + b] for k)`, for whole vectors.

    It either adds the first `count` floats of each, or sets all, plus the bias that is its third source.
    """

    target: View
    sources: tuple[View, ...]
    tables: Tables
    merge: str
    parts: int = 1
    """How many lanes take turns at the rows of one target."""


@dataclass(frozen=True, eq=False)
class Maxima:
    """Max pooling of a channels-last image, which also writes the place of each maximum to its second source.

    To "add" is to go backward, from the gradient of the maxima and these places.
    """

    target: View
    sources: tuple[View, View]
    cells: np.ndarray
    """For each window, the offset of each of its cells."""
    merge: str = "set"


Statement = Map | Product | Pack | RowProduct | Gather | OuterSum | TileTransform | TableProduct | Maxima
Placed = tuple[Span, Statement]
"""A statement with its lanes."""

"""Array statements, which are all that a tape holds. Each works on every *lane*: a sequence at its current step."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, replace
from typing import ClassVar

from cntk._base.shapes import Shape


class Unsupported(Exception):
    """The work is not put on a tape. The message says why."""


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
    is_cleared: bool = False
    """Whether it begins a run as zeros, so that it can add up over the steps."""
    is_state: bool = False
    is_sparse: bool = False
    """Whether it holds sparse data made dense."""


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

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements follow each other in C order."""
        usual = View.whole(self.buffer, self.shape).strides
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, usual, strict=True))

    @property
    def is_whole(self) -> bool:
        """Whether it is all of the current row, in order."""
        return self.is_contiguous and math.prod(self.shape) == self.buffer.size and not self.previous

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
    """`target = left @ right`, or `+=`. Both views are whole, or one row."""

    target: View
    left: View
    right: Matrix
    merge: str = "set"

    @property
    def sources(self) -> tuple[View]:
        """The view that it reads."""
        return (self.left,)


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


Statement = Map | Product | OuterSum | TileTransform

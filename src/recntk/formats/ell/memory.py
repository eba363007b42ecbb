"""What flows along ELL's edges: flat memory, to which each node gives a layout of its own.

Here the active part of the memory is an ONNX value, and is laid out flat only where two nodes disagree. A value's first
axis is the batch or time, and is 1 for a constant.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cntk._onnx.arrays import cut, dim, reshape, sliced, transpose
from cntk._onnx.builder import Value, apply, bounded
from recntk.formats.ell.archive import MOST_ELEMENTS, Record

Sizes = tuple[int, ...]


def each_as(x: Value, shape: Sequence[int]) -> Value:
    """`x` with another shape for each sample."""
    return x if x.shape[1:] == tuple(shape) else reshape(x, [dim(x, 0), *shape])


@dataclass(frozen=True)
class Layout:
    """For each axis in memory: its active size, its size with padding, its active start, and which axis it is."""

    size: Sizes
    extent: Sizes
    offset: Sizes
    order: Sizes

    def __post_init__(self) -> None:
        bounded(math.prod(self.extent), "the size of a port", MOST_ELEMENTS)
        axes = zip(self.size, self.extent, self.offset, strict=False)
        fits = all(size > 0 and start + size <= extent for size, extent, start in axes)
        ranks = {len(self.size), len(self.extent), len(self.offset), len(self.order)}
        if not fits or len(ranks) > 1 or sorted(self.order) != [*range(len(self.order))]:
            raise ValueError(f"its {self} is impossible")

    @classmethod
    def plain(cls, extent: Sizes, edge: int = 0) -> Layout:
        """Axes in their logical order. A picture's `extent` includes an `edge` on each side of its rows and columns."""
        offset = (edge, edge, *[0] * len(extent))[: len(extent)]
        size = tuple(whole - 2 * start for whole, start in zip(extent, offset, strict=True))
        return cls(size, extent, offset, tuple(range(len(extent))))

    @classmethod
    def of(cls, record: Record) -> Layout:
        """A `MemoryLayout`. In 2018 it had no order, and its extent was called `stride`."""
        size, extent = record.counts("size"), record.counts("extent" if "extent" in record else "stride")
        order = record.counts("order", 0) if "order" in record else tuple(range(len(size)))
        return cls(size, extent, record.counts("offset", 0), order)

    @property
    def logical(self) -> Sizes:
        """The active sizes in logical order, which for a picture is row, column, channel."""
        return tuple(self.size[place] for place in np.argsort(self.order))

    @property
    def places(self) -> list[int]:
        """For each axis in ONNX, its place in memory. A picture has its channels first there."""
        return np.roll(np.argsort(self.order), len(self.order) == 3).tolist()

    @property
    def shape(self) -> Sizes:
        """That of a sample in ONNX. What has only one axis longer than 1 is a vector."""
        count = math.prod(self.size)
        return (count,) if max(self.size, default=1) == count else tuple(self.size[place] for place in self.places)


@dataclass(frozen=True)
class Memory:
    """The active part of a port in the `shape` of its layout, and the number that is in its padding."""

    value: Value
    layout: Layout
    fill: float = 0.0

    @classmethod
    def of(cls, x: Value, layout: Layout | None = None, fill: float = 0.0) -> Memory:
        """A result, whose axes may differ from the layout's by those of size 1. Without a layout it is a vector."""
        sizes = [int(size) for size in x.shape[1:]]
        layout = layout or Layout.plain((math.prod(sizes),))
        if [size for size in sizes if size != 1] != [size for size in layout.shape if size != 1]:
            raise ValueError(f"it gives the shape {sizes}, but declares {list(layout.shape)}")
        return cls(each_as(x, layout.shape), layout, fill)

    @property
    def count(self) -> int:
        """How many numbers a sample has, with the padding."""
        return math.prod(self.layout.extent)

    def flat(self) -> Value:
        """All of the memory, as a vector for each sample."""
        x, layout = self.value, self.layout
        if x.rank > 2:
            x = transpose(x, [0, *(np.argsort(layout.places) + 1).tolist()])
        if layout.size != layout.extent:
            after = np.subtract(layout.extent, layout.size) - layout.offset
            x = apply("Pad", each_as(x, layout.size), [0, *layout.offset, 0, *after.tolist()], self.fill)
        return each_as(x, [self.count])

    def read(self, layout: Layout) -> Value:
        """The active part under a layout, in its `shape`. The memory may be longer, as an FFT's is for older files."""
        if layout == self.layout:
            return self.value
        if (count := math.prod(layout.extent)) > self.count:
            raise ValueError(f"it reads {count} numbers from a port that has {self.count}")
        x = cut(self.flat(), 1, 0, count)
        if layout.size != layout.extent:
            ends = np.add(layout.offset, layout.size).tolist()
            x = sliced(each_as(x, layout.extent), range(1, len(ends) + 1), layout.offset, ends)
        if len(layout.shape) == 1:
            return each_as(x, layout.shape)
        return transpose(each_as(x, layout.size), [0, *(place + 1 for place in layout.places)])

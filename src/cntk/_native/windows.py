"""Direct convolution and max pooling as statements, forward and backward.

Tables of offsets stand for the geometry. So one product whose rows and inner axis are looked up is a convolution, its
adjoint and its weight's gradient, for any window, stride and dilation, and no patch is ever copied.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from cntk._base.shapes import Shape
from cntk._graph.geometry import Geometry
from cntk._native import jit, routines
from cntk._native.job import pitch
from cntk._native.statements import (
    CACHE_LINE,
    ROWS_AT_A_TIME,
    Buffer,
    Map,
    Origin,
    Parts,
    Placed,
    TableProduct,
    Tables,
    View,
)


def _grid(counts: Sequence[int], steps: Sequence[int]) -> np.ndarray:
    lines = [np.arange(count, dtype=np.int64) * step for count, step in zip(counts, steps, strict=True)]
    return functools.reduce(np.add.outer, lines).ravel()


def _columns(places: np.ndarray, starts: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
    return np.stack(np.broadcast_arrays(places, starts, counts), 1).astype(np.int64)


def padded_shape(form: Geometry) -> Shape:
    """That of an image with its padding, and without the cells that no window reads."""
    return form.source[0], *map(sum, zip(form.source[1:], form.left, form.right, strict=True))


class Convolver:
    """The three products of a convolution without groups, between padded images, a weight and results.

    Results are channels last, with `pitch` floats for a pixel. So are the images, unless nothing is spread onto them.
    """

    def __init__(self, form: Geometry, is_channels_last: bool = True) -> None:
        self.form, self.padded, width = form, padded_shape(form), jit.vector_width()
        self.filters, channels, *window = form.weight
        self.pitch, self.terms = self.filters + -self.filters % width, math.prod(form.weight[1:])
        self.image_size, self.result_size = math.prod(self.padded), math.prod(form.target[1:]) * self.pitch
        self.room = self.image_size + width
        """What an image takes that is spread onto, as vectors reach past its end."""
        self._view = View.channels_last if is_channels_last else View.whole
        across, *strides = self.images(Buffer(self.image_size)).strides
        steps = np.multiply(strides, form.dilation).tolist()
        self._corners = _grid(form.target[1:], np.multiply(strides, form.strides).tolist())
        self._taps = _grid((channels, *window), (across, *steps))
        self._pixels, self._vectors = np.arange(0, self.result_size, self.pitch), np.arange(0, self.pitch, width)
        run = channels * (window[-1] if form.dilation[-1] == 1 else 1)
        along, starts = np.arange(0, run, width), _grid((*window, channels), (*steps, 1))[::run]
        cells, taps = (np.add.outer(first, along).ravel() for first in (starts, np.arange(0, self.terms, run)))
        self._runs = _columns(cells, taps, np.tile(run - along, len(starts)))

    def images(self, buffer: Buffer) -> View:
        """A buffer as a padded image."""
        return self._view(buffer, self.padded)

    def results(self, buffer: Buffer) -> View:
        """A buffer as a result."""
        return View.channels_last(buffer, self.form.target, self.pitch)

    def convolve(self, results: Buffer, images: Buffer, weight: View, bias: Buffer) -> list[Placed]:
        """Set the results. The weight is contiguous, and the bias has `pitch` floats."""
        packing = routines.packing(View.whole(weight.buffer, (self.filters, self.terms), weight.offset).transposed)
        panels = packing[1].target
        (panel, place), width = np.divmod(self._vectors, panels.shape[2]), panels.shape[2]
        columns = _columns(self._vectors, panel * panels.strides[0] + place, jit.vector_width())
        tables = Tables(self._pixels, self._corners, self._taps, columns, width)
        parts = -(-len(self._pixels) // ROWS_AT_A_TIME)
        product = TableProduct(View.row(results), (View.row(images), panels, View.row(bias)), tables, "set", parts)
        return [packing, (Parts(parts, results.space), product)]

    def spread(self, images: Buffer, results: Buffer, weight: View) -> list[Placed]:
        """Add the adjoint of the convolution to images that have the `room`."""
        (filters, channels), row = self.form.weight[:2], pitch(self.terms)
        shape, taps = (filters, channels, self.terms // channels), Buffer(filters * row + CACHE_LINE, Origin.SHARED)
        # Down the columns, since a pixel would wait for the sums that the one to its left has just stored.
        places, rows = (x.reshape(self.form.target[1:]).T.ravel() for x in (self._corners, self._pixels))
        tables = Tables(places, rows, np.arange(filters), self._runs, row)
        own = View.whole(weight.buffer, shape, weight.offset)
        return [
            (Origin.SHARED, Map("Before add", View.row(taps))),
            (Origin.SHARED, Map("Copy", View(taps, shape, (row, 1, channels)), (own,))),
            (images.space, TableProduct(View.row(images), (View.row(results), View.row(taps)), tables, "add")),
        ]

    def weigh(self, sums: Buffer, images: Buffer, results: Buffer) -> Placed:
        """Add the weight's gradient to `[terms, pitch]`, given that of the results."""
        columns = _columns(self._vectors, self._vectors, jit.vector_width())
        tables = Tables(np.arange(self.terms) * self.pitch, self._taps, self._corners, columns, self.pitch)
        return images.space, TableProduct(View.row(sums), (View.row(images), View.row(results)), tables, "add")


def pooled_cells(form: Geometry, strides: Sequence[int]) -> np.ndarray:
    """`[windows, cells]` of an image whose pixels have these strides. The nearest cell stands in for padding."""
    lines = []
    for axis, stride in enumerate(strides):
        line = _grid((form.target[axis + 1], form.window[axis]), (form.strides[axis], 1)) - form.left[axis]
        shape = [1] * 2 * form.rank
        shape[axis], shape[axis + form.rank] = -1, form.window[axis]
        lines.append(line.clip(0, form.source[axis + 1] - 1).reshape(shape) * stride)
    return functools.reduce(np.add, lines).reshape(-1, math.prod(form.window))

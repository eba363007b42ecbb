"""Direct convolution and max pooling of channels-last images, forward and backward.

Tables of offsets stand for the geometry. So one product whose rows and inner axis are looked up is a convolution, its
adjoint and its weight's gradient, for any window, stride and dilation, and no patch is ever copied.

A routine's argument is `(next share, shares)`, and then `_WORDS` integers for each share.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from cntk._graph.geometry import Geometry
from cntk._native import jit
from cntk._native.ir import Int, Mask, Vec, Writer
from cntk._native.job import Backend, address
from cntk._native.statements import Unsupported

_WORDS = 12
_ROWS_AT_A_TIME, _TERMS_AT_A_TIME = 48, 128
_WORK_FOR_A_THREAD = 1_000_000
_Routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@contextlib.contextmanager
def _each_share(w: Writer, pointers: int) -> Iterator[list[str]]:
    """The block runs for each share that this thread gets, with its words. So many of them are pointers."""
    shares = w.word("%job", 1)
    with w.loop(0, shares):
        share = w.let("atomicrmw add ptr %job, i64 1 monotonic")
        with w.when(w.integer("icmp slt", share, shares)):
            first = w.integer("mul", share, _WORDS)
            yield [
                w.word("%job", w.integer("add", first, 2 + i), "ptr" if i < pointers else "i64") for i in range(_WORDS)
            ]


def _run(routine: int, shares: Sequence[Sequence[np.ndarray | int]], backend: Backend) -> None:
    job = array.array("q", [0, len(shares)])
    for share in shares:
        job.extend([address(x) if isinstance(x, np.ndarray) else x for x in share] + [0] * (_WORDS - len(share)))
    if backend.parallel and len(shares) > 1:
        backend.parallel(routine, job.buffer_info()[0], backend.threads, 0)
    else:
        _Routine(routine)(job.buffer_info()[0])


def _shares(count: int, work: int, backend: Backend) -> list[slice]:
    shares = max(1, min(backend.threads if backend.parallel else 1, count, work // _WORK_FOR_A_THREAD))
    return [slice(*ends) for ends in itertools.pairwise(count * at // shares for at in range(shares + 1))]


def _least(w: Writer, left: Int, right: Int) -> str:
    return w.call("i64", "llvm.smin.i64", ("i64", left), ("i64", right))


@functools.cache
def _product(adds: bool) -> int:
    """`target[places[i] + a] = sum(left[rows[i] + terms[k]] * right[k * pitch + b] for k)`, for whole vectors.

    `columns` has `(a, b, count)` for each vector. It either `adds` the first `count` floats, or sets all plus a bias.
    """
    w = Writer(jit.vector_width())
    with _each_share(w, 8) as words:
        target, left, right, bias, places, rows, terms, columns, row_count, term_count, vectors, pitch = words

        def tiles(first_vector: str, count: int, height: int) -> None:
            entries = [w.integer("mul", w.integer("add", first_vector, j), 3) for j in range(count)]
            ats, starts, sizes = ([w.word(columns, w.integer("add", e, i)) for e in entries] for i in range(3))
            with w.loop(first_row, last_row, height) as row:
                indices = [w.integer("add", row, i) for i in range(height)]
                lines = [w.moved(left, w.word(rows, _least(w, i, w.integer("sub", last_row, 1)))) for i in indices]
                firsts = ["zeroinitializer" if adds else w.load(w.moved(bias, at), None).name for at in ats]
                sums = [[w.cell(w.floats, first) for first in firsts] for _ in lines]
                with w.loop(first_term, last_term) as k:
                    offset = w.word(terms, k)
                    across = [w.load(w.moved(w.moved(right, start), k, pitch), None) for start in starts]
                    for line, cells in zip(lines, sums, strict=True):
                        factor = w.load_one(w.moved(line, offset))
                        for cell, values in zip(cells, across, strict=True):
                            w.store(w.load(cell, None) + factor * values, cell, None)
                for index, cells in zip(indices, sums, strict=True):
                    with w.when(w.integer("icmp slt", index, last_row)):
                        start = w.moved(target, w.word(places, index))
                        for at, size, cell in zip(ats, sizes, cells, strict=True):
                            place, total = w.moved(start, at), w.load(cell, None)
                            if adds:
                                total = w.load(place, None) + Mask(w, w.first_places(size)).pick(total, 0)
                            w.store(total, place, None)

        pairs, step = w.integer("and", vectors, -2), _TERMS_AT_A_TIME if adds else 2**62
        with w.loop(0, term_count, step) as first_term, w.loop(0, row_count, _ROWS_AT_A_TIME) as first_row:
            last_term = _least(w, w.integer("add", first_term, step), term_count)
            last_row = _least(w, w.integer("add", first_row, _ROWS_AT_A_TIME), row_count)
            with w.loop(0, pairs, 2) as vector:
                tiles(vector, 2, 6)
            with w.when(w.integer("icmp slt", pairs, vectors)):
                tiles(pairs, 1, 8)
    return jit.load(w, "ptr %job")


def _grid(counts: Sequence[int], steps: Sequence[int]) -> np.ndarray:
    lines = [np.arange(count, dtype=np.int64) * step for count, step in zip(counts, steps, strict=True)]
    return functools.reduce(np.add.outer, lines).ravel()


def _strides(sizes: Sequence[int], channels: int) -> np.ndarray:
    return np.array([math.prod(sizes[axis + 1 :]) * channels for axis in range(len(sizes))])


def _columns(places: np.ndarray, starts: np.ndarray | int, counts: np.ndarray | int) -> np.ndarray:
    return np.stack(np.broadcast_arrays(places, starts, counts), 1).astype(np.int64)


class Convolver:
    """A convolution without groups. Its images come with their padding, and its results with `pitch` filters."""

    def __init__(self, form: Geometry) -> None:
        self._width = width = jit.vector_width()
        self._filters, self._channels, *self._window = form.weight
        self.padded = tuple(map(sum, zip(form.source[1:], form.left, form.right, strict=True)))
        self.pitch = self._filters + -self._filters % width
        strides = _strides(self.padded, self._channels)
        self._size, self._pixels = math.prod(self.padded) * self._channels, form.target[1:]
        self._corners = _grid(self._pixels, strides * form.strides)
        self._taps = _grid((*self._window, self._channels), (*strides * form.dilation, 1))
        self._run = self._channels * (self._window[-1] if form.dilation[-1] == 1 else 1)
        taps, filters, along = len(self._taps), np.arange(0, self.pitch, width), np.arange(0, self._run, width)
        runs = np.add.outer(self._taps[:: self._run], along).ravel()
        self._of_results, self._of_weight = _columns(filters, filters * taps, width), _columns(filters, filters, width)
        self._tables = np.empty((3, 0), np.int64)
        counts = np.resize(self._run - along, len(runs))
        self._of_images = _columns(runs, np.arange(len(runs)) * self._filters * width, counts)

    def _rows(self, images: int) -> np.ndarray:
        """For each result: where its window begins, the same in the memory of `spread`, and where it lies itself."""
        if (tables := self._tables).shape[1] != (count := images * len(self._corners)):
            corners = [
                np.add.outer(np.arange(images) * size, self._corners).ravel() for size in (self._size, self.room(1))
            ]
            tables = self._tables = np.stack([*corners, np.arange(count) * self.pitch])
        return tables

    def _work(self, rows: np.ndarray) -> int:
        return len(rows) * len(self._taps) * self.pitch

    def _vectors(self, matrix: np.ndarray) -> np.ndarray:
        """`[terms, runs, columns]` as `[vectors, terms, width]`, with each run filled up with zeros."""
        if spare := -matrix.shape[2] % self._width:
            matrix = np.concatenate([matrix, np.zeros((*matrix.shape[:2], spare), np.float32)], 2)
        return matrix.reshape(len(matrix), -1, self._width).transpose(1, 0, 2).copy()

    def by_taps(self, weight: np.ndarray) -> np.ndarray:
        """A weight in the order for `convolve`."""
        return self._vectors(np.moveaxis(weight, (0, 1), (-1, -2)).reshape(-1, 1, self._filters))

    def convolve(
        self, images: np.ndarray, weight: np.ndarray, bias: np.ndarray, to: np.ndarray, backend: Backend
    ) -> None:
        """Write the convolution plus a bias of `pitch` floats `to` an array."""
        (rows, _, places), columns, taps = self._rows(len(images)), self._of_results, self._taps
        sizes = len(taps), len(columns), self._width
        shares = [
            (to, images, weight, bias, places[own], rows[own], taps, columns, own.stop - own.start, *sizes)
            for own in _shares(len(rows), self._work(rows), backend)
        ]
        _run(_product(False), shares, backend)

    def room(self, images: int) -> int:
        """How many floats `spread` needs. Vectors reach past an image's end, which another thread must not own."""
        return images * (self._size + self._width)

    def spread(self, results: np.ndarray, weight: np.ndarray, zeros: np.ndarray, backend: Backend) -> np.ndarray:
        """The adjoint of the convolution, as a view of `zeros`, which has `room` for it."""
        count, columns, terms = len(results), self._of_images, np.arange(self._filters)
        weight = self._vectors(np.moveaxis(weight, 1, -1).reshape(self._filters, -1, self._run))
        _, places, rows = self._rows(count).reshape(3, count, -1)
        sizes = len(terms), len(columns), self._width
        shares = [
            (zeros, results, weight, 0, places[own], rows[own], terms, columns, rows[own].size, *sizes)
            for own in _shares(count, self._work(rows.ravel()), backend)
        ]
        _run(_product(True), shares, backend)
        return zeros.reshape(count, -1)[:, : self._size].reshape(count, *self.padded, self._channels)

    def weight_gradient(self, images: np.ndarray, results: np.ndarray, backend: Backend) -> np.ndarray:
        """That of the weight, given that of the results."""
        rows, columns, taps = self._rows(len(images))[0], self._of_weight, self._taps
        parts, results = _shares(len(rows), self._work(rows), backend), results.reshape(len(rows), -1)
        sums = np.zeros((len(parts), *self._window, self._channels, self.pitch), np.float32)
        places, sizes = np.arange(0, len(taps) * self.pitch, self.pitch), (len(columns), self.pitch)
        shares = [
            (to, images, results[own], 0, places, taps, rows[own], columns, len(taps), own.stop - own.start, *sizes)
            for to, own in zip(sums, parts, strict=True)
        ]
        _run(_product(True), shares, backend)
        return np.moveaxis(sums.sum(0)[..., : self._filters], (-1, -2), (0, 1)).copy()


@functools.cache
def _pooling(backwards: bool) -> int:
    """The maxima and the place of each in its window, or `backwards` the images' gradient from that of the maxima."""
    w = Writer(jit.vector_width())
    with _each_share(w, 4) as words:
        images, maxima, winners, cells, count, size, pixels, window, channels = words[:9]
        whole = w.integer("and", channels, -w.width)

        def pool(at: str, mask: str | None) -> None:
            place = w.integer("add", w.integer("mul", w.integer("add", before, pixel), channels), at)
            ends = w.moved(maxima, place), w.moved(winners, place)
            firsts = [w.load(end, mask) for end in ends] if backwards else [w.vector(-math.inf), w.vector(0)]
            best, winner = (w.cell(w.floats, first.name) for first in firsts)
            with w.loop(0, window) as k:
                cell = w.moved(w.moved(image, at), w.word(cells, w.integer("add", w.integer("mul", pixel, window), k)))
                value, own = w.load(cell, mask), Vec(w, w.spread(w.let(f"sitofp i64 {k} to float")))
                so_far, whose = w.load(best, None), w.load(winner, None)
                if backwards:
                    w.store(value + whose.equals(own).pick(so_far, 0), cell, mask)
                else:
                    is_nan = w.let(f"fcmp uno {w.floats} {value.name}, zeroinitializer")
                    wins = Mask(w, w.let(f"or {w.flags} {(value > so_far).name}, {is_nan}"))
                    w.store(wins.pick(value, so_far), best, None)
                    w.store(wins.pick(own, whose), winner, None)
            if not backwards:
                for found, end in zip((best, winner), ends, strict=True):
                    w.store(w.load(found, None), end, mask)

        with w.loop(0, count) as index:
            image, before = w.moved(images, index, size), w.integer("mul", index, pixels)
            with w.loop(0, pixels) as pixel:
                with w.loop(0, whole, w.width) as at:
                    pool(at, None)
                with w.when(w.integer("icmp slt", whole, channels)):
                    pool(whole, w.first_places(w.integer("sub", channels, whole)))
    return jit.load(w, "ptr %job")


class Pooler:
    """Max pooling with windows that each have a cell in the image. The nearest such cell stands in for padding."""

    def __init__(self, form: Geometry) -> None:
        (self._channels, *sizes), lines = form.source, []
        for axis, stride in enumerate(_strides(sizes, self._channels)):
            line = _grid((form.target[axis + 1], form.window[axis]), (form.strides[axis], 1)) - form.left[axis]
            shape = [1] * 2 * form.rank
            shape[axis], shape[axis + form.rank] = -1, form.window[axis]
            lines.append(line.clip(0, sizes[axis] - 1).reshape(shape) * stride)
        self._cells = functools.reduce(np.add, lines).reshape(-1, math.prod(form.window))

    def run(
        self, backwards: bool, images: np.ndarray, maxima: np.ndarray, winners: np.ndarray, backend: Backend
    ) -> None:
        """Write the maxima and their winners, or `backwards` add the gradient in `maxima` to `images`."""
        sizes = images[0].size, *self._cells.shape, self._channels
        shares = [
            (images[own], maxima[own], winners[own], self._cells, own.stop - own.start, *sizes)
            for own in _shares(len(images), 4 * maxima.size * self._cells.shape[1], backend)
        ]
        _run(_pooling(backwards), shares, backend)


@functools.cache
def why_unavailable(pools: bool) -> str | None:
    """Compile the routines for pooling or for convolution, and give the reason if this system cannot run them."""
    try:
        for which in False, True:
            (_pooling if pools else _product)(which)
    except Unsupported as reason:
        return str(reason)
    return None

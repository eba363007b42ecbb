"""Encoding a tape for the driver, finding memory for its buffers, and running it on a backend's threads."""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cntk._native import routines, tiles
from cntk._native.statements import Buffer, Map, Origin, OuterSum, Product, Statement, Unsupported, View
from cntk._native.tape import Tape

_FLOAT = np.dtype(np.float32)
_ALIGNMENT = 16
_ALIGNED_FROM = 4096
"""A smaller array does not win back the time that it takes to align it."""
_WORK_FOR_A_THREAD = 1_000_000
"""Multiply-adds, or their equivalent, below which waking another thread does not pay."""
_PANEL_IN_CACHE = 2**18
"""Our product does not copy its operands into blocks, so it is for those that stay in the cache as they are."""

_Routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_start_of: Callable[..., ctypes.Array[ctypes.c_char]] = (ctypes.c_char * 0).from_buffer


@dataclass(frozen=True, eq=False)
class Backend:
    """What native code borrows from its caller. The default is NumPy on one thread."""

    threads: int = 1
    parallel: Callable[[int, int, int, int], None] | None = None
    """OpenMP's `GOMP_parallel`, which has so many threads call a routine with an argument."""
    transposed_product: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda x, y: x.T @ y
    """For large matrices."""
    copy: Callable[[np.ndarray, np.ndarray], object] = np.copyto
    """Fills a strided matrix from a weight."""


def address(data: np.ndarray) -> int:
    """Where a contiguous, writable array begins. This takes a third of the time of `data.ctypes.data`."""
    return ctypes.addressof(_start_of(data))


def empty(*shape: int) -> np.ndarray:
    """Memory for native code. A large array begins on a cache line."""
    size = math.prod(shape)
    if size < _ALIGNED_FROM:
        return np.empty(shape, _FLOAT)
    block = np.empty(size + _ALIGNMENT, _FLOAT)
    return np.ndarray(shape, _FLOAT, block, -address(block) % (4 * _ALIGNMENT))


def pitch(columns: int) -> int:
    """The row stride of a right-hand matrix. Rows a multiple of 1 KiB apart would evict each other from the cache."""
    return columns + _ALIGNMENT if columns % 256 == 0 else columns


class LaneCounts:
    """How many lanes run at each step, never more than at the one before, and how threads share them."""

    def __init__(self, counts: Sequence[int], work_of_a_row: int, backend: Backend) -> None:
        self.lanes, self.rows, self.count = counts[0], sum(counts), len(counts)
        self.backend, most = backend, backend.threads if backend.parallel else 1
        self.shares = max(1, min(most, self.lanes, self.rows * work_of_a_row // _WORK_FOR_A_THREAD))
        inner = [self.lanes * k // self.shares for k in range(1, self.shares)]
        if inner and counts[-1] != self.lanes:
            lengths = self.count - np.bincount(counts).cumsum()[:-1]
            rows_before = np.concatenate([[0], lengths.cumsum()])
            inner = [int(np.abs(rows_before - self.rows * k / self.shares).argmin()) for k in range(1, self.shares)]
        self.words = [0, *inner, self.lanes, -self.lanes, 0, *itertools.accumulate(counts)]

    def rows_of(self, buffer: Buffer) -> int:
        """How many rows a buffer has."""
        if buffer.origin is Origin.FRAME:
            return self.rows + self.lanes * buffer.is_state
        return self.lanes if buffer.origin is Origin.LANE else self.shares if buffer.origin is Origin.SHARE else 1


class Job:
    """Encoded statements with their steps. Fill in `addresses`, by the tape's `index`, and call it at will."""

    arena: np.ndarray

    def __init__(self, entries: array.array[int], buffers: int, counts: LaneCounts, backwards: bool) -> None:
        self.addresses, self._entries = array.array("q", [0]) * buffers, entries
        (start, words), table = entries.buffer_info(), self.addresses.buffer_info()[0]
        head = [0, counts.shares, start, words // routines.ENTRY_WORDS, table, counts.count, backwards]
        self._words = array.array("q", head + counts.words)
        driver, argument, backend = routines.driver(), self._words.buffer_info()[0], counts.backend
        if backend.parallel and counts.shares > 1:
            self._run = functools.partial(backend.parallel, driver, argument, backend.threads, 0)
        else:
            self._run = functools.partial(_Routine(driver), argument)

    def __call__(self) -> None:
        """Run all steps."""
        self._words[0] = 0
        self._run()


class Code:
    """A tape as the entries that `routines` describes. Making it compiles the routines that it needs."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self._entries = array.array("q", [word for step in tape.statements for word in _entry(self._encode(step))])
        routines.driver()

    def job(self, counts: LaneCounts, backwards: bool) -> Job:
        """The tape ready to run for these steps, with its hidden buffers in an arena of its own."""
        sizes = [-(-buffer.size * counts.rows_of(buffer) // _ALIGNMENT) * _ALIGNMENT for buffer in self.tape.hidden]
        job = Job(self._entries, len(self.tape.index), counts, backwards)
        job.arena = empty(sum(sizes))
        start = address(job.arena)
        for place, size in enumerate(sizes, len(self.tape.index) - len(sizes)):
            job.addresses[place], start = start, start + 4 * size
        return job

    def _operand(self, view: View, lane_stride: int = 0, middle_stride: int = 0) -> list[int]:
        origin = Origin.PREVIOUS if view.previous else view.buffer.origin
        return [self.tape.index[view.buffer], view.offset, origin, view.buffer.size, lane_stride, middle_stride]

    def _encode(self, step: Statement) -> list[int]:
        if isinstance(step, Map):
            return self._encode_map(step)
        if isinstance(step, Product):
            inner, columns = step.right.shape
            rows = math.prod(step.left.shape) // inner
            target, left = (self._operand(view, view.buffer.size // rows, 1) for view in (step.target, step.left))
            right = [self.tape.index[step.right], 0, Origin.SHARED, 0, pitch(columns), 0]
            return [routines.product(step.merge), rows, inner, columns, *target, *left, *right]
        if isinstance(step, OuterSum):
            (rows, columns), (x, y) = step.target.shape, step.sources
            target, left = self._operand(step.target, step.target.strides[0]), self._operand(x, 1, x.buffer.size)
            return [routines.product("add", True), rows, 1, columns, *target, *left, *self._operand(y, y.buffer.size)]
        images, planes = sorted((step.target, step.sources[0]), key=lambda view: view.buffer.origin)
        _, height, width, channels = images.shape
        operands = *self._operand(images), *self._operand(planes, planes.buffer.size), *self._operand(step.sources[1])
        return [tiles.transform(step.name), channels, height, width, *operands, *step.padding, *step.tiling]

    def _encode_map(self, statement: Map) -> list[int]:
        views = (statement.target, *statement.sources)
        lane_strides = [
            0 if view.buffer.origin in (Origin.SHARED, Origin.SHARE) else view.buffer.size for view in views
        ]
        axes = _merged_axes(views, statement.extent)
        if not axes:
            axes = [(1, [int(stride > 0) for stride in lane_strides])]
        elif not set(axes[-1][1]) <= {0, 1}:
            axes.append((1, [1] * len(views)))
        if len(axes) > 2:
            raise Unsupported("an op strides, broadcasts or reduces over more than two groups of axes")
        (middle, middle_strides), (inner, steps) = [(1, [0] * len(views)), *axes][-2:]
        flat = middle == 1 and lane_strides == [inner * step for step in steps]
        head = [
            routines.elementwise(statement.formula, statement.which, statement.merge, tuple(steps)),
            flat,
            middle,
            inner,
        ]
        return head + [
            word for parts in zip(views, lane_strides, middle_strides, strict=True) for word in self._operand(*parts)
        ]


def _entry(words: list[int]) -> list[int]:
    return words + [0] * (routines.ENTRY_WORDS - len(words))


def _merged_axes(views: Sequence[View], extent: tuple[int, ...]) -> list[tuple[int, list[int]]]:
    """The size of each axis to loop over and every view's stride along it, with neighbours joined where possible."""
    shape = np.broadcast_shapes(extent, *(view.shape for view in views))
    ranked = [view.with_rank(len(shape)) for view in views]
    axes: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(shape):
        strides = [view.strides[axis] if view.shape[axis] > 1 else 0 for view in ranked]
        if axes and axes[-1][1] == [stride * size for stride in strides] and size > 1:
            axes[-1] = (axes[-1][0] * size, strides)
        elif size > 1:
            axes.append((size, strides))
    return axes


def product_job(rows: int, inner: int, columns: int, backend: Backend) -> Job | None:
    """A job for `result = x.T @ y`, with `x` of `[rows, inner]` and `y` of `[rows, columns]`, unless those are large.

    It is one call of the product routine, whose lanes are the columns of `x`. Its addresses are those of the three.
    """
    if rows * columns > _PANEL_IN_CACHE or (pitch(columns) != columns and rows > _ALIGNMENT):
        return None
    target, left = [0, 0, Origin.LANE, columns, columns, 0], [1, 0, Origin.LANE, 1, 1, inner]
    words = [routines.product("set"), 1, rows, columns, *target, *left, 2, 0, Origin.SHARED, 0, columns, 0]
    return Job(array.array("q", _entry(words)), 3, LaneCounts([inner], rows * columns, backend), False)

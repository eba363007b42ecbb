"""Encoding a tape for the driver, finding memory for its buffers, and running it on a backend's threads."""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cntk._native import jit, routines, tiles, window_routines
from cntk._native.routines import Lanes
from cntk._native.statements import (
    Buffer,
    Gather,
    Map,
    Matrix,
    Maxima,
    Origin,
    OuterSum,
    Pack,
    Product,
    RowProduct,
    Statement,
    TableProduct,
    TileTransform,
    Unsupported,
    View,
    widest,
)
from cntk._native.tape import Tape

_FLOAT = np.dtype(np.float32)
_ALIGNMENT = 16
_ALIGNED_FROM = 4096
"""A smaller array does not win back the time that it takes to align it."""
_WORK_FOR_A_THREAD = 1_000_000
"""Multiply-adds, or their equivalent, below which waking another thread does not pay."""
_MOST_SHARES = 64
_ROWS_TO_COPY_A_PANEL = 24
_NEVER = 2**62
_MOST_ENTRIES = 1024
"""The routine for a map has two loops. For each place along further axes it takes an entry of its own."""

_Routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_start_of: Callable[..., ctypes.Array[ctypes.c_char]] = (ctypes.c_char * 0).from_buffer


@dataclass(frozen=True, eq=False)
class Backend:
    """What native code borrows from its caller. The default is one thread."""

    threads: int = 1
    parallel: Callable[[int, int, int, int], None] | None = None
    """Like OpenMP's `GOMP_parallel`, which has so many threads call a routine with an argument."""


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


def shares_of(lanes: int, work: int, backend: Backend) -> int:
    """Among how many threads some work is divided."""
    return min(backend.threads, lanes, work // _WORK_FOR_A_THREAD, _MOST_SHARES) or 1 if backend.parallel else 1


class LaneCounts:
    """How many lanes run at each step, never more than at the one before, and how threads share them."""

    def __init__(self, counts: Sequence[int], work_of_a_row: int, backend: Backend) -> None:
        self.lanes, self.rows, self.count = counts[0], sum(counts), len(counts)
        self.backend, self.shares = backend, shares_of(self.lanes, self.rows * work_of_a_row, backend)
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


@functools.cache
def _yield_address() -> int:
    give_way = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
    return ctypes.cast(give_way, ctypes.c_void_p).value or 0


class Job:
    """Stages, each some of a code's entries with lanes. Fill in `addresses`, by the tape's `index`, and call it."""

    arena: np.ndarray

    def __init__(
        self, code: Code, stages: Sequence[tuple[range, LaneCounts]], addresses: array.array[int], backwards: bool
    ) -> None:
        self.addresses, self._entries, start = addresses, code.entries, code.entries.buffer_info()[0]
        words, shared = [0, 0, addresses.buffer_info()[0], backwards, len(stages)], None
        for entries, counts in stages:
            first = start + 8 * routines.ENTRY_WORDS * entries.start
            words += (7 + len(counts.words), 0, 0, counts.shares, first, len(entries), counts.count, *counts.words)
            shared = counts.backend if counts.shares > 1 else shared
        words[1] = _yield_address() if shared else 0
        self._fresh = array.array("q", words)
        self._words = self._fresh[:]
        driver, argument = routines.driver(), self._words.buffer_info()[0]
        if shared and shared.parallel:
            self._run = functools.partial(shared.parallel, driver, argument, shared.threads, 0)
        else:
            self._run = functools.partial(_Routine(driver), argument)

    def __call__(self) -> None:
        """Run all stages."""
        self._words[:] = self._fresh
        self._run()


class Code:
    """A tape as the entries that `routines` describes. Making it compiles the routines that it needs."""

    def __init__(self, tape: Tape, room: Buffer | None = None) -> None:
        """`room` has a panel for each thread, which products of views need."""
        self.tape, self.entries, self._room = tape, array.array("q"), room
        self.firsts = [0]
        """The first entry of each statement, then the number of all."""
        for step in tape.statements:
            for words in self._encode_map(step) if isinstance(step, Map) else [self._encode(step)]:
                self.entries.extend(words + [0] * (routines.ENTRY_WORDS - len(words)))
            self.firsts.append(len(self.entries) // routines.ENTRY_WORDS)
        routines.driver()

    def job(self, counts: LaneCounts, backwards: bool) -> Job:
        """The tape ready to run for these steps, with its hidden buffers in an arena of its own."""
        sizes = [-(-buffer.size * counts.rows_of(buffer) // _ALIGNMENT) * _ALIGNMENT for buffer in self.tape.hidden]
        job = Job(self, [(range(self.firsts[-1]), counts)], array.array("q", [0]) * len(self.tape.index), backwards)
        job.arena = empty(sum(sizes))
        start = address(job.arena)
        for place, size in enumerate(sizes, len(self.tape.index) - len(sizes)):
            job.addresses[place], start = start, start + 4 * size
        return job

    def _operand(self, view: View, lane_stride: int = 0, middle_stride: int = 0) -> list[int]:
        origin = Origin.PREVIOUS if view.previous else view.buffer.origin
        return [self.tape.index[view.buffer], view.offset, origin, view.buffer.size, lane_stride, middle_stride]

    def _plain(self, buffer: Buffer | None, origin: Origin = Origin.SHARED, row: int = 0) -> list[int]:
        return [0 if buffer is None else self.tape.index[buffer], 0, origin, row, 0, 0]

    def _product(self, step: Product | RowProduct | OuterSum) -> list[int]:
        (x, *_), y, target = step.sources, step.sources[-1], step.target
        sizes: tuple[int, ...]
        if isinstance(step, OuterSum):
            sizes, lanes = (target.shape[0], 1, target.shape[1]), Lanes.INNER
            operands = self._operand(target, target.strides[0]) + self._operand(x, 1, x.buffer.size)
            right, panel_stride, copied_from = self._operand(y, y.buffer.size, 1), routines.panel_width(), _NEVER
        elif isinstance(step, RowProduct):
            sizes, lanes, index = (1, *y.shape), Lanes.COUNTED, self.tape.index
            operands = [index[target.buffer], target.offset, Origin.LANE, target.strides[0], *target.strides]
            operands += [index[x.buffer], 0, Origin.LANE, 1, 1, x.shape[1]]
            right = [index[y.buffer], 0, Origin.SHARED, 0, *y.strides]
            panel_stride, copied_from = routines.panel_width(), _ROWS_TO_COPY_A_PANEL
        elif isinstance(step.right, Matrix):
            inner, columns = step.right.shape
            sizes, lanes = (math.prod(x.shape) // inner, inner, columns), Lanes.ROWS
            operands = [word for view in (target, x) for word in self._operand(view, view.buffer.size // sizes[0], 1)]
            right = [self.tape.index[step.right], 0, Origin.SHARED, 0, pitch(columns), 1]
            panel_stride, copied_from = routines.panel_width(), _NEVER
        else:
            sizes, lanes = (
                (*x.shape, target.shape[1]),
                Lanes.ROWS if y.buffer.origin is Origin.SHARED else Lanes.PRODUCTS,
            )
            operands = self._operand(target, *target.strides) + self._operand(x, *x.strides)
            right, panel_stride = self._operand(y, *y.strides[-2:]), y.strides[-1] * routines.panel_width()
            copied_from = _ROWS_TO_COPY_A_PANEL if y.strides[-1] == 1 else 0
            if len(y.shape) == 3:
                panel_stride, copied_from = y.strides[0], _NEVER
        assert self._room or copied_from == _NEVER
        room = self._plain(self._room, Origin.SHARE, self._room.size if self._room else 0)
        count = self._plain(step.rows if isinstance(step, RowProduct) else None)
        manner = lanes, step.merge == "add", panel_stride, copied_from
        return [routines.product(), *sizes, *operands, *right, *room, *count, *manner]

    def _images(self, *views: View) -> list[int]:
        """Operands that a routine moves through by itself, from the first row on."""
        words: list[int] = []
        for view in views:
            is_shared = view.buffer.origin in (Origin.SHARED, Origin.SHARE)
            origin, size = view.buffer.origin if is_shared else Origin.SHARED, view.buffer.size
            words += self.tape.index[view.buffer], view.offset, origin, size, 0 if is_shared else size, 0
        return words

    def _encode(self, step: Statement) -> list[int]:
        if isinstance(step, TableProduct):
            tables, operands = step.tables[:4], self._images(*(step.target, *step.sources, step.target)[:4])
            head = [window_routines.table_product(step.merge == "add"), *map(len, tables[1:])]
            return [*head, *operands, *map(address, tables), step.tables.pitch, step.parts]
        if isinstance(step, Maxima):
            (source, winners), is_back = step.sources, step.merge == "add"
            operands = self._images(*((step.target, source) if is_back else (source, step.target)), winners)
            routine = window_routines.maxima(is_back, _width_for(source.shape[0]))
            return [routine, *step.cells.shape, source.shape[0], *operands, address(step.cells)]
        if isinstance(step, Product | RowProduct | OuterSum):
            return self._product(step)
        if isinstance(step, Pack):
            (source,), panel = step.sources, step.target.strides[0]
            target = [self.tape.index[step.target.buffer], 0, Origin.LANE, panel, panel, 0]
            return [routines.pack(), *source.shape, 0, *target, *self._operand(source, *source.strides)]
        if isinstance(step, Gather):
            near, far = (step.sources[0], step.target) if step.scatter else (step.target, step.sources[0])
            each, (starts, places, scales) = near.buffer.size // near.shape[-1], step.lines
            operands = self._operand(near) + self._plain(far.buffer) + self._plain(starts, Origin.LANE, 2 * each)
            head = [routines.gather(step.reduction, step.scatter), each, near.shape[-1], step.merge == "set"]
            return head + operands + self._plain(places) + self._plain(scales)
        assert isinstance(step, TileTransform)
        images, planes = sorted((step.target, step.sources[0]), key=lambda view: view.buffer.origin)
        _, height, width, channels = images.shape
        operands = self._operand(images) + self._operand(planes, planes.buffer.size) + self._operand(step.sources[1])
        return [tiles.transform(step.name), channels, height, width, *operands, *step.padding, *step.tiling]

    def _encode_map(self, statement: Map) -> list[list[int]]:
        views = (statement.target, *statement.sources)
        lane_strides = [0 if x.buffer.origin in (Origin.SHARED, Origin.SHARE) else x.buffer.size for x in views]
        axes = _merged_axes(views, statement.extent)
        if not axes:
            is_set = statement.merge == "set" and not lane_strides[0]
            axes = [(1, [int(is_set or stride > 0) for stride in lane_strides])]
        elif not set(axes[-1][1]) <= {0, 1}:
            axes.append((1, [1] * len(views)))
        *outer, (inner, steps) = axes
        outer.sort(key=lambda axis: axis[0])
        middle, middle_strides = outer.pop() if outer else (1, [0] * len(views))
        if math.prod(size for size, _ in outer) > _MOST_ENTRIES:
            raise Unsupported("an op strides, broadcasts or reduces over more than two long groups of axes")
        flat = middle == 1 and lane_strides == [inner * step for step in steps]
        width = jit.vector_width() if flat or middle == 1 else _width_for(inner)
        words = [routines.elementwise(statement.formula, statement.which, statement.merge, tuple(steps), width)]
        words += flat, middle, inner
        for parts in zip(views, lane_strides, middle_strides, strict=True):
            words += self._operand(*parts)
        entries = [words]
        for size, strides in outer:
            entries = [_shifted(words, [at * stride for stride in strides]) for at in range(size) for words in entries]
        return entries


def _width_for(length: int) -> int:
    """The vectors for many lines of this length. A load has to wait for a masked store near it."""
    return 1 if length < 4 else min(2 ** (length.bit_length() - 1), jit.vector_width())


def _shifted(words: list[int], distances: Sequence[int]) -> list[int]:
    """An entry with each operand's offset moved."""
    words = words.copy()
    for operand, distance in enumerate(distances):
        words[5 + operand * routines.OPERAND_WORDS] += distance
    return words


def _merged_axes(views: Sequence[View], extent: tuple[int, ...]) -> list[tuple[int, list[int]]]:
    """The size of each axis to loop over and every view's stride along it, with neighbours joined where possible.

    The last is one along which elements follow each other, if there is any.
    """
    shape = widest(extent, *(view.shape for view in views))
    ranked = [view.with_rank(len(shape)) for view in views]
    long = [
        (size, [view.strides[axis] if view.shape[axis] > 1 else 0 for view in ranked])
        for axis, size in enumerate(shape)
        if size > 1
    ]
    units = [at for at, (_, strides) in enumerate(long) if set(strides) <= {0, 1}]
    long += [long.pop(units[-1])] if units else []
    axes: list[tuple[int, list[int]]] = []
    for size, strides in long:
        if axes and axes[-1][1] == [stride * size for stride in strides]:
            size *= axes.pop()[0]
        axes.append((size, strides))
    return axes

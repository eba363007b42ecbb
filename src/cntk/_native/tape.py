"""Encoding statements as a tape, finding memory for their buffers, and running the tape."""

from __future__ import annotations

import array
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from cntk._base.shapes import Shape
from cntk._native import routines, threads
from cntk._native.statements import Buffer, Map, Matrix, Origin, Product, Statement, Unsupported, View
from cntk._runtime import matmul

Storage = Buffer | Matrix
_CPU = torch.device("cpu")
_ALIGNMENT = 16
_WORK_FOR_A_THREAD = 1_000_000
"""Multiply-adds, or their equivalent, below which waking another thread does not pay."""
_COST_OF_AN_ELEMENT = 8
_PANEL_IN_CACHE = 2**18
"""Our product does not copy its operands into blocks, so it is for those that stay in the cache as they are."""


def pitch(columns: int) -> int:
    """The row stride of a right-hand matrix. Rows a multiple of 1 KiB apart would evict each other from the cache."""
    return columns + _ALIGNMENT if columns % 256 == 0 else columns


class Steps:
    """How many lanes run at each step, never more than at the one before, and how threads share them."""

    def __init__(self, counts: Sequence[int], work_of_a_row: int, most_threads: int) -> None:
        self.lanes, self.rows, self.count = counts[0], sum(counts), len(counts)
        most = most_threads if threads.team() else 1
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
        return {Origin.SHARED: 1, Origin.LANE: self.lanes, Origin.SHARE: self.shares}[buffer.origin]


def work_of_a_row(statements: Iterable[Statement]) -> int:
    """Roughly what one lane costs at one step."""
    return sum(
        step.target.buffer.size * (step.right.shape[0] if isinstance(step, Product) else _COST_OF_AN_ELEMENT)
        for step in statements
    )


class Tape:
    """Statements ready to run. `index` numbers their buffers, going on from those of an earlier tape.

    The `exposed` buffers come first, then the `matrices`. The caller has the memory of both.
    """

    def __init__(self, statements: Sequence[Statement], exposed: Iterable[Buffer], earlier: Tape | None = None) -> None:
        self.index: dict[Storage, int] = dict(earlier.index) if earlier else {}
        used = dict.fromkeys(step.right for step in statements if isinstance(step, Product))
        self.matrices = [matrix for matrix in used if matrix not in self.index]
        given: list[Storage] = [*exposed, *self.matrices]
        for storage in given:
            self.index.setdefault(storage, len(self.index))
        first_hidden = len(self.index)
        self._entries = array.array("q")
        for step in statements:
            self._entries.extend(entry(self._encode_map(step) if isinstance(step, Map) else self._encode_product(step)))
        self._hidden = [storage for storage in list(self.index)[first_hidden:] if isinstance(storage, Buffer)]

    def _operand(self, view: View, lane_stride: int, middle_stride: int = 0) -> list[int]:
        buffer = view.buffer
        origin = Origin.PREVIOUS if view.previous else buffer.origin
        return [
            self.index.setdefault(buffer, len(self.index)),
            view.offset,
            origin,
            buffer.size,
            lane_stride,
            middle_stride,
        ]

    def _encode_product(self, product: Product) -> list[int]:
        inner, columns = product.right.shape
        head = [routines.product(product.merge), product.left.buffer.size // inner, inner, columns]
        right = [self.index[product.right], 0, Origin.SHARED, 0, pitch(columns), 0]
        return [*head, *self._operand(product.target, columns), *self._operand(product.left, inner, 1), *right]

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
            raise Unsupported("broadcasting over more than two groups of axes")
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

    def job(self, steps: Steps, backwards: bool) -> Job:
        """The tape ready to run for these steps, with its hidden buffers in an arena of its own."""
        sizes = [-(-buffer.size * steps.rows_of(buffer) // _ALIGNMENT) * _ALIGNMENT for buffer in self._hidden]
        job = Job(self._entries, len(self.index), steps, backwards)
        job.arena = empty(sum(sizes))
        starts = itertools.accumulate(sizes, lambda start, size: start + 4 * size, initial=job.arena.data_ptr())
        job.addresses[len(self.index) - len(sizes) :] = array.array("q", starts)[:-1]
        return job


class Job:
    """A tape with its steps. Fill in `addresses`, by the tape's `index`, and call it as often as needed."""

    arena: Tensor

    def __init__(self, entries: array.array[int], buffers: int, steps: Steps, backwards: bool) -> None:
        self.addresses, self._entries = array.array("q", [0]) * buffers, entries
        (start, words), table = entries.buffer_info(), self.addresses.buffer_info()[0]
        head = [0, steps.shares, start, words // routines.ENTRY_WORDS, table, steps.count, backwards]
        self._words = array.array("q", head + steps.words)
        self._run = threads.starter(routines.driver(), self._words.buffer_info()[0], steps.shares)

    def __call__(self) -> None:
        """Run all steps."""
        self._words[0] = 0
        self._run()


def empty(*shape: int) -> Tensor:
    """Memory for native code, whatever PyTorch's defaults are."""
    return torch.empty(size=shape, dtype=torch.float32, device=_CPU)


def entry(words: list[int]) -> list[int]:
    """The words of a statement, filled up to a whole entry."""
    return words + [0] * (routines.ENTRY_WORDS - len(words))


def weight_gradient(rows: int, inner: int, columns: int, shape: Shape) -> Callable[[Tensor, Tensor], Tensor]:
    """The function for `x.T @ y` in `shape`, given contiguous tensors of `[rows, inner]` and of `[rows, columns]`."""
    if rows * columns > _PANEL_IN_CACHE or (pitch(columns) != columns and rows > _ALIGNMENT):
        return lambda x, y: matmul.transposed_product(x.view(rows, inner), y.view(rows, columns)).view(shape)
    target, left = [0, 0, Origin.LANE, columns, columns, 0], [1, 0, Origin.LANE, 1, 1, inner]
    words = [routines.product("set"), 1, rows, columns, *target, *left, 2, 0, Origin.SHARED, 0, columns, 0]
    job = Job(array.array("q", entry(words)), 3, Steps([inner], rows * columns, torch.get_num_threads()), False)

    def run(x: Tensor, y: Tensor) -> Tensor:
        result, at = empty(*shape), job.addresses
        at[0], at[1], at[2] = result.data_ptr(), x.data_ptr(), y.data_ptr()
        job()
        return result

    return run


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

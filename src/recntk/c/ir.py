"""What a model becomes before it is C: a list of steps that read and write views of buffers.

Views are strided, so that slices, transposes and most reshapes cost nothing at run time.

Every buffer is finished before its first reader and never changes afterwards, so a step may move to any later place
before its own readers. The exception is state, which only the last steps write, or the one `delay` that reads it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

Shape = tuple[int, ...]
FLOAT32, INT8 = np.dtype(np.float32), np.dtype(np.int8)
BYTE_LIMIT = 2**31 - 1
"""The most bytes in a tensor, in the arena or in the weights: their count must fit a 32-bit int."""


@dataclass(eq=False)
class Buffer:
    """A run of `size` elements. `data` is a constant's content, or the value that a state starts from."""

    size: int
    kind: Literal["scratch", "constant", "state", "input", "output"] = "scratch"
    data: np.ndarray | None = None
    dtype: np.dtype = FLOAT32

    @property
    def nbytes(self) -> int:
        """Its size in bytes."""
        return self.size * self.dtype.itemsize


class Grid(NamedTuple):
    """The numbers that bytes stand for: `scale * (byte - zero)`."""

    scale: float
    zero: int


@dataclass(frozen=True)
class View:
    """A tensor inside a buffer. Strides and the offset count the buffer's elements.

    With a `grid` the elements are bytes. A loop then reads the numbers that they stand for, and writes the nearest.
    """

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    grid: Grid | None = None

    @staticmethod
    def dense(buffer: Buffer, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
        """Lay `shape` out without gaps. `order` lists the axes from the slowest to the fastest."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= shape[axis]
        return View(buffer, tuple(shape), tuple(strides))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def order(self) -> Shape:
        """The axes from the slowest in memory to the fastest. Broadcast axes come first."""
        return tuple(sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]) or -math.inf))

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements follow each other in row-major order."""
        return [stride for _, stride in self._runs()] in ([], [1])

    @property
    def is_whole(self) -> bool:
        """Whether this is every element of the buffer, once, in some order of axes."""
        return self.size == self.buffer.size and self.transpose(self.order).is_contiguous

    def transpose(self, axes: Sequence[int]) -> View:
        """Keep `axes`, in that order. Only axes of size 1 may be left out."""
        return replace(self, shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def broadcast(self, shape: Sequence[int]) -> View:
        """Repeat the view to `shape`, by NumPy's rule."""
        strides = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=(0,) * (len(shape) - self.ndim) + tuple(strides))

    def narrow(self, axis: int, positions: range) -> View:
        """Keep `positions` along `axis`."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(positions), strides[axis] * positions.step
        offset = self.offset + positions.start * self.strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """The same elements under `shape`, or None if that takes a copy."""
        if self.size == 0:
            return View.dense(self.buffer, shape)
        runs = self._runs()
        strides: list[int] = []
        left = stride = 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.insert(0, stride)
            left, stride = left // size, stride * size
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def values(self) -> np.ndarray:
        """The elements of a view of a constant."""
        assert self.buffer.data is not None
        dtype = self.buffer.dtype
        strides = [dtype.itemsize * stride for stride in self.strides]
        return np.ndarray(self.shape, dtype, self.buffer.data, dtype.itemsize * self.offset, strides)

    def _runs(self) -> list[tuple[int, int]]:
        """Sizes and strides, with neighbouring axes joined wherever one stride walks both."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size != 1:
                outer = runs.pop()[0] if runs and runs[-1][1] == size * stride else 1
                runs.append((outer * size, stride))
        return runs


Tensor = View | np.ndarray
"""A value computed at run time, or one known while compiling."""


def constant(values: np.ndarray, order: Sequence[int] | None = None, dtype: np.dtype = FLOAT32) -> View:
    """Store `values` among the weights, with their axes in `order`."""
    data = np.ascontiguousarray(values if order is None else values.transpose(order), dtype).ravel()
    return View.dense(Buffer(data.size, "constant", data, dtype), values.shape, order)


def scratch(shape: Sequence[int], order: Sequence[int] | None = None, dtype: np.dtype = FLOAT32) -> View:
    """A new tensor in the arena."""
    return View.dense(Buffer(math.prod(shape), dtype=dtype), shape, order)


def inverse(order: Sequence[int]) -> Shape:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


class Apply(NamedTuple):
    """An element-wise operation, named as in `codegen.loops.OPERATIONS`."""

    operation: str
    arguments: tuple[Expression, ...]


Expression = Apply | View | float


def leaves(expression: Expression) -> Iterator[View | float]:
    """Every operand of an expression, with repeats."""
    if isinstance(expression, Apply):
        for argument in expression.arguments:
            yield from leaves(argument)
    else:
        yield expression


def substitute(expression: Expression, change: Callable[[View], Expression]) -> Expression:
    """Replace each view in an expression."""
    if isinstance(expression, Apply):
        return Apply(expression.operation, tuple(substitute(argument, change) for argument in expression.arguments))
    return change(expression) if isinstance(expression, View) else expression


@dataclass(eq=False)
class Loop:
    """Nested loops, one for each axis of `output`, around an expression whose views have the same shape.

    With `combine` it is a reduction: the output has stride 0 along the reduced axes.
    """

    label: str
    output: View
    expression: Expression
    combine: str | None = None

    @property
    def inputs(self) -> list[View]:
        """The distinct views that the step reads."""
        return list(dict.fromkeys(leaf for leaf in leaves(self.expression) if isinstance(leaf, View)))


class IntegerLoop(Loop):
    """A loop that computes in int32 with the bytes themselves."""


@dataclass(eq=False)
class KernelCall:
    """A call of a hand-written kernel on contiguous inputs. `fields` fill the kernel's struct."""

    label: str
    output: View
    kernel: str
    inputs: list[View]
    fields: dict[str, Any]


@dataclass(eq=False)
class IntegerCall(KernelCall):
    """A call of a kernel for bytes. Fields may be arrays. `room` has the least size of each of its working arrays."""

    room: dict[str, int] = field(default_factory=dict)


class StoredWeights(NamedTuple):
    """A filter's weights are bytes times `scales`: one, or one for each channel. `bias` has the source's integers."""

    scales: np.ndarray
    bias: np.ndarray | None = None
    is_dense: bool = False


@dataclass(eq=False)
class Filter(KernelCall):
    """A call of `conv` or `depthwise`, which can take over the element-wise steps that follow it.

    `weights` has the output channels on its first axis. A second input is a residual to add. `activation` reads the
    output and constants, all as views of shape (pixels, channels).
    """

    weights: np.ndarray
    bias: np.ndarray
    low: float = -math.inf
    high: float = math.inf
    activation: Expression | None = None
    stored: StoredWeights | None = None


Step = Loop | KernelCall


@dataclass(frozen=True)
class Argument:
    """An input or output of the compiled model.

    `time_axis` is where the source model lays frames side by side. `free_axes` are an input's time and batch.
    With a `grid`, the caller may hold it in bytes.
    """

    name: str
    shape: Shape
    buffer: Buffer
    time_axis: int | None = None
    free_axes: Shape = ()
    grid: Grid | None = None


@dataclass
class Program:
    """The steps of one prediction, and the buffers that outlive it."""

    inputs: list[Argument]
    outputs: list[Argument]
    steps: list[Step]
    states: list[Buffer] = field(default_factory=list)
    reach: int = 0
    """The frames of all its delays together."""
    tensors: dict[Buffer, str] = field(default_factory=dict)
    """The name of a float tensor of the source model that has all of a buffer's values, where there is one."""
    last_axes: dict[Buffer, int] = field(default_factory=dict)
    """Of that tensor, the axis along which the buffer's neighbours lie, where that is known."""

    @property
    def has_bytes(self) -> bool:
        """Whether any of it is quantized."""
        return any(step.output.grid for step in self.steps)

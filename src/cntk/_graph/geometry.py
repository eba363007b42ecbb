"""The geometry of convolution and pooling, worked out once for type inference, kernels and exporters.

CNTK slides a window along every static axis, channels included, and its attributes may be shorter than the operand.
A `WindowAxis` spells them out for one axis. `geometry` brings them into the form that other frameworks use: a channel
axis, then spatial axes with explicit padding.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cntk._base.shapes import FREE, INFERRED, UNKNOWN_SHAPE, Shape

MAX_POOLING, AVG_POOLING = 0, 1
"""The values of the attribute `poolingType`."""


class WindowAxis(NamedTuple):
    """How the window moves along one axis."""

    window: int
    stride: int = 1
    dilation: int = 1
    auto_pad: bool = False
    lower: int = 0
    upper: int = 0
    ceil: bool = False

    @property
    def span(self) -> int:
        """The number of cells from the window's first to its last."""
        return (self.window - 1) * self.dilation + 1

    def positions(self, size: int) -> int:
        """How many places the window takes on an axis of this size. An unknown size is passed on."""
        if size < 0:
            return size
        room = size - 1 if self.auto_pad else size + self.lower + self.upper - self.span
        if room < 0:
            raise ValueError(f"a window that spans {self.span} cells does not fit in an axis of size {size}")
        return (room + (self.stride - 1) * self.ceil) // self.stride + 1

    def size_for(self, positions: int) -> int:
        """The smallest size of axis on which the window takes this many places."""
        if positions < 0:
            return positions
        size = (positions - 1) * self.stride + (1 if self.auto_pad else self.span - self.lower - self.upper)
        if size < 1:
            raise ValueError(f"padding by {self.lower} and {self.upper} leaves nothing of the result")
        return size

    def padding(self, size: int) -> tuple[int, int]:
        """The cells that the first and last windows reach beyond the axis. Negative for cells that none reads."""
        travel = (self.positions(size) - 1) * self.stride
        left = (self.span - 1) // 2 - int((size - 1 - travel) / 2) if self.auto_pad else self.lower
        return left, travel + self.span - size - left


def for_every_axis(values: Sequence[Any], window_rank: int, rest: Sequence[Any]) -> tuple[Any, ...]:
    """An attribute in full: its first value repeats over the window's axes, and `rest` supplies the others."""
    given = (*tuple(values[:1]) * (window_rank - len(values)), *values)
    return (*rest[: max(len(rest) - len(given), 0)], *given)


def _spread(values: Sequence[Any], window_rank: int, rest: Sequence[Any], what: str) -> tuple[Any, ...]:
    if len(values) > len(rest):
        raise ValueError(f"{what} {tuple(values)} has more axes than the operand, which has {len(rest)}")
    return for_every_axis(values, window_rank, rest)


def _slides(attrs: Mapping[str, Any], window: Shape, window_rank: int, other_strides: Shape) -> list[WindowAxis]:
    rank = len(window)
    columns = [
        window,
        _spread(attrs["strides"], window_rank, other_strides, "strides"),
        _spread(attrs.get("dilation", ()), window_rank, [1] * rank, "dilation"),
        _spread(attrs["autoPadding"][::-1], window_rank, [False] * rank, "auto_padding"),
        _spread(attrs.get("lowerPad", ()), window_rank, [0] * rank, "lowerPad"),
        _spread(attrs.get("upperPad", ()), window_rank, [0] * rank, "upperPad"),
        [attrs.get("ceilOutDim", False)] * rank,
    ]
    for what, sizes in zip(("the window", "strides", "dilation"), columns, strict=False):
        if min(sizes, default=1) < 1:
            raise ValueError(f"{what} must be positive on every axis, got {tuple(sizes)}")
    return [WindowAxis(*row) for row in zip(*columns, strict=True)]


def pooling_slides(attrs: Mapping[str, Any], operand: Shape) -> list[WindowAxis]:
    """The slide along each axis of what is pooled. A window of unknown shape covers all axes but the first."""
    window = tuple(attrs["unpoolingWindowShape" if "unpoolingWindowShape" in attrs else "poolingWindowShape"])
    if window == UNKNOWN_SHAPE:
        if any(attrs["autoPadding"]) or any(attrs.get("lowerPad", ())) or any(attrs.get("upperPad", ())):
            raise RuntimeError("pooling over whole images cannot be padded")
        window = tuple(size if size > 0 else 1 for size in operand[1:])
    window = window[window[:1] == (INFERRED,) :]
    if len(window) > len(operand):
        raise ValueError(f"the window {window} has more axes than the operand, of shape {operand}")
    ones = (1,) * len(operand)
    return _slides(attrs, ones[len(window) :] + window, len(window), ones)


class Filters(NamedTuple):
    """A convolution, seen in the forward direction even if it is transposed."""

    weight: Shape
    """The kernel's shape with its inferred size filled in."""
    maps: Shape
    """For each axis, how many filters lie side by side along it in the result. Nearly always `(M, 1, ...)`."""
    slides: list[WindowAxis]
    """With groups, the window on the first axis is that of all groups together."""


def filters(attrs: Mapping[str, Any], weight: Shape, operand: Shape) -> Filters:
    """The kernel's last axes are a window on all of the operand's axes; those before them count the filters."""
    rank, groups, transposed = len(operand), attrs.get("groups", 1), attrs.get("transpose", False)
    if not 0 < rank <= len(weight) <= 2 * rank:
        raise ValueError(f"a kernel of shape {weight} does not suit an operand of shape {operand}")
    window_rank, first = rank - transposed, len(weight) - rank
    channels = 0 if transposed else first
    if weight[channels] == INFERRED and (first or not transposed):
        if operand[0] < 1 or operand[0] % groups:
            raise ValueError(f"the kernel's channels cannot be inferred from shape {operand} with {groups} group(s)")
        weight, window_rank = (*weight[:channels], operand[0] // groups, *weight[channels + 1 :]), rank - 1
    if min(weight) < 1:
        raise ValueError(
            f"a kernel of shape {weight} does not suit an operand of shape {operand}, which needs a channel axis and "
            "one axis for each of the filter's; without a channel axis, pass reduction_rank=0"
        )
    maps, window = weight[:first] + (1,) * (rank - first), weight[first:]
    if groups < 1 or maps[0] % groups or (groups > 1 and not transposed and 0 < operand[0] != window[0] * groups):
        raise RuntimeError(f"a kernel of shape {weight} does not split an operand of {operand} into {groups} groups")
    window = (window[0] * groups, *window[1:])
    slides = _slides(attrs, window, window_rank, (max(operand[0], 1), *[1] * (rank - 1)))
    if not transposed and window[0] == operand[0] and not slides[0].auto_pad:
        # A window that takes in all channels has no room for a dilation meant for the other axes.
        slides[0] = slides[0]._replace(dilation=1)
    return Filters(weight, maps, slides)


def convolved_shape(attrs: Mapping[str, Any], found: Filters, operand: Shape) -> Shape:
    """The shape of a convolution's result."""

    def forward(shape: Shape) -> Shape:
        counts = [slide.positions(size) for slide, size in zip(found.slides, shape, strict=True)]
        sharing = _spread(attrs.get("sharing", ())[::-1], len(shape), [True] * len(shape), "sharing")
        if any(count > 1 and not shared for count, shared in zip(counts, sharing, strict=True)):
            raise ValueError("the kernel must be shared along each axis on which it moves")
        return tuple(count * maps if count > 0 else count for count, maps in zip(counts, found.maps, strict=True))

    if not attrs.get("transpose"):
        return forward(operand)
    wanted = tuple(attrs.get("outputShape", ()))
    if wanted in ((), UNKNOWN_SHAPE) or wanted[-1] == 0:
        if any(size > 0 and size % maps for size, maps in zip(operand, found.maps, strict=True)):
            raise ValueError(f"a kernel of shape {found.weight} does not suit the channels of shape {operand}")
        counts = [size // maps if size > 0 else size for size, maps in zip(operand, found.maps, strict=True)]
        wanted = tuple(slide.size_for(count) for slide, count in zip(found.slides, counts, strict=True))
    if len(wanted) != len(operand):
        raise ValueError(f"the output shape {wanted} must have as many axes as the operand, of shape {operand}")
    if any(own != size and size not in (FREE, INFERRED) for own, size in zip(forward(wanted), operand, strict=True)):
        raise RuntimeError(f"convolving the output shape {wanted} gives {forward(wanted)}, not the operand's {operand}")
    return wanted


@dataclass(frozen=True)
class Geometry:
    """A convolution or pooling as other frameworks see it. Shapes are those of one sample.

    Reshape the operand to `source` and the kernel to `weight`, apply the op to get `target`, and reshape that to
    `result`. For an ordinary image none of the reshapes does anything. A transposed convolution or an unpooling is
    described by the op that it reverses: it reshapes its operand to `target` and makes a `source`.
    """

    source: Shape
    """`(channels, *spatial)`, with at least one spatial axis."""
    target: Shape
    weight: Shape
    """`(target channels, source channels / groups, *window)`, or `()` for pooling."""
    result: Shape
    window: Shape
    strides: Shape
    dilation: Shape
    left: Shape
    """The padding before each spatial axis of `source`, and `right` after it. Negative for cells that are not read."""
    right: Shape
    groups: int = 1
    transposed: bool = False

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.window)

    @property
    def is_symmetric(self) -> bool:
        """Whether padding both ends by `left`, and dropping what is too short for a window, gives the same windows."""
        return all(a >= 0 and 0 <= a - b < s for a, b, s in zip(self.left, self.right, self.strides, strict=True))

    def cells_inside(self) -> np.ndarray:
        """For each window, how many of its cells are not padding."""
        counts = []
        for size, count, window, stride, left in zip(
            self.source[1:], self.target[1:], self.window, self.strides, self.left, strict=True
        ):
            starts = np.arange(count) * stride - left
            counts.append((starts + window).clip(0, size) - starts.clip(0, size))
        return functools.reduce(np.multiply.outer, counts)


def geometry(op: str, attrs: Mapping[str, Any], shapes: Sequence[Shape]) -> Geometry:
    """The geometry of a Convolution, Pooling or Unpooling, given its operands' concrete shapes in the stored order."""
    groups, transposed = attrs.get("groups", 1), op == "Unpooling" or attrs.get("transpose", False)
    weight: Shape = ()
    if op == "Convolution":
        found = filters(attrs, shapes[0], shapes[1])
        result, slides = convolved_shape(attrs, found, shapes[1]), found.slides
        source = result if transposed else shapes[1]
        leading = int(
            slides[0].dilation == 1 and slides[0].window == source[0] and not any(slides[0].padding(source[0]))
        )
        if groups > 1 and not leading:
            raise ValueError("A convolution with groups cannot pad its channels; begin auto_padding with False.")
        weight = (math.prod(found.maps), math.prod(source[:leading]) // groups)
    else:
        source = shapes[-1]
        slides = pooling_slides(attrs, source)
        result = source if transposed else tuple(map(WindowAxis.positions, slides, source))
        idle = [slide.window == slide.stride == 1 and not slide.lower + slide.upper for slide in slides] + [False]
        leading = min(idle.index(False), max(1, len(source) - 3))
    channels, sizes, slides = math.prod(source[:leading]), source[leading:] or (1,), slides[leading:] or [WindowAxis(1)]
    left, right = zip(*map(WindowAxis.padding, slides, sizes), strict=True)
    window, strides, dilation = list(zip(*slides, strict=True))[:3]
    counts = tuple(map(WindowAxis.positions, slides, sizes))
    if weight:
        # A window that never moves needs no stride, and oneDNN miscomputes one on a single channel held last.
        strides = tuple(stride if count > 1 else 1 for stride, count in zip(strides, counts, strict=True))
    return Geometry(
        source=(channels, *sizes),
        target=(weight[0] if weight else channels, *counts),
        weight=weight and weight + window,
        result=result,
        window=window,
        strides=strides,
        dilation=dilation,
        left=left,
        right=right,
        groups=groups,
        transposed=transposed,
    )

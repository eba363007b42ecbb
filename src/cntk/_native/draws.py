"""The random stream of each node, its distributions and dropout's masks, which all paths share.

A node's `rngOffset` counts the words that it has used of CNTK 2.7's stream, so a saved model goes on where it was.
With a seed of the user's, masks are those of CNTK 2.7. With an automatic one they come from a faster generator.
"""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterator

import numpy as np

from cntk._base.dictionary import SizeT
from cntk._base.seeds import Twister, normals
from cntk._base.shapes import Shape
from cntk._graph.hooks import hooks
from cntk._graph.nodes import Node
from cntk._graph.primitives.sampling import LIKE_CNTK
from cntk._lower.program import Instruction
from cntk._lower.schedule import StepOrder
from cntk._values.layout import Layout

_LEVELS = 2**16
_PIECE = 2**16
_WORDS_AHEAD = 2**13

_DISTRIBUTIONS: dict[str, Callable[..., np.ndarray]] = {
    "uniform": lambda stream, count, low, high: stream.uniform(count) * (high - low) + low,
    "normal": lambda stream, count, mean, scale: normals(stream, count + count % 2)[:count] * scale + mean,
    "gumbel": lambda stream, count, loc, scale: loc - scale * np.log(-np.log1p(-stream.uniform(count))),
    "bernoulli": lambda stream, count, mean: stream.uniform(count) > 1 - mean,
}

_streams = weakref.WeakKeyDictionary[Node, tuple[int, Twister]]()


@contextlib.contextmanager
def stream_of(instruction: Instruction) -> Iterator[Twister]:
    """The node's stream at its offset, which then moves on by what was drawn."""
    node = instruction.node
    assert node is not None
    seed, position = node.attrs["rngSeed"], node.attrs["rngOffset"]
    kept = _streams.get(node)
    if kept is None or kept[0] != seed or kept[1].position > position:
        kept = _streams[node] = seed, hooks.twister(seed)
    stream = kept[1]
    stream.skip(position - stream.position)
    yield stream
    node.attrs["rngOffset"] = SizeT(stream.position % 2**64)


def distributed(instruction: Instruction, shape: Shape) -> np.ndarray:
    """The next numbers of a RandomDistribution."""
    attrs, dtype = instruction.attrs, instruction.output.spec.dtype or np.float32
    draw, arguments = _DISTRIBUTIONS[attrs["randomDistributionType"]], np.array(attrs["randomDistributionArgs"], dtype)
    with stream_of(instruction) as stream:
        return draw(stream, math.prod(shape), *arguments.tolist()).astype(dtype).reshape(shape)


@functools.lru_cache(64)
def _first_kept(rate: float, dtype: type) -> np.uint64:
    """The smallest word that, as a fraction in this type, is above the rate."""
    dropped, kept = 0, 2**64 - 1
    while kept - dropped > 1:
        middle = (dropped + kept) // 2
        dropped, kept = (dropped, middle) if dtype(middle * 2.0**-64) > dtype(rate) else (middle, kept)
    return np.uint64(kept)


def _places(layout: Layout, backwards: bool) -> tuple[np.ndarray, int]:
    """The turn in which CNTK draws for each frame, and how many turns it takes, gaps included.

    It lays sequences side by side in lanes and goes through them step by step. A sequence goes to the first lane that
    has room for it, unless any is continued; then each has its own.
    """
    lanes, begins = np.arange(layout.count), np.zeros(layout.count, np.int64)
    if layout.is_ragged and layout.starts is None:
        filled = np.zeros(layout.count, np.int64)
        for index, length in enumerate(layout.lengths):
            lanes[index] = lane = np.argmax(filled <= layout.longest - length)
            begins[index] = filled[lane]
            filled[lane] += length
    width, sequence = int(lanes.max(initial=0)) + 1, layout.sequence_of_row
    steps = begins[sequence] + layout.step_of_row
    return (layout.longest - 1 - steps if backwards else steps) * width + lanes[sequence], width * layout.longest


class Masks:
    """Draws which elements one dropout keeps. The fast generator is PCG64, which can jump to any offset."""

    def __init__(self, instruction: Instruction) -> None:
        self._instruction, self._attrs = instruction, instruction.attrs
        self._request, self._position, self._bits = (0, 0.0, 0), 0, np.random.PCG64(0)
        self._first, self._drawn = 0, np.empty((0, 0), bool)

    def rate(self) -> float:
        """The probability of dropping an element, as it is set now."""
        rate = self._attrs["dropoutRate"]
        if not 0 <= rate < 1:
            raise RuntimeError(f"The dropout rate must be at least 0 and below 1, and has been set to {rate}.")
        return rate

    def advance(self, count: int) -> int:
        """The stream's offset, which then moves on."""
        offset = self._attrs["rngOffset"]
        self._attrs["rngOffset"] = SizeT((offset + count) % 2**64)
        return offset

    def keep(
        self, rate: float, shape: Shape, layout: Layout | None, dtype: type, backwards: bool = False
    ) -> np.ndarray:
        """An array that is false with probability `rate`, for data of a shape and type."""
        if not self._attrs.setdefault(LIKE_CNTK, True):
            return self._fast(rate, shape)
        node = self._instruction.node
        assert node is not None
        node.attrs_of_copies = node.attrs_of_copies or {"rngOffset": self._attrs["rngOffset"]}
        places, count = (None, 0) if layout is None else _places(layout, backwards)
        kept = np.empty(shape if places is None else (count, *shape[1:]), bool)
        with stream_of(self._instruction) as stream:
            for start in range(0, kept.size, _PIECE):
                piece = kept.reshape(-1)[start : start + _PIECE]
                np.greater_equal(stream.draw(len(piece)), _first_kept(rate, dtype), piece)
        return kept if places is None else kept[places]

    def keep_by_step(
        self, rate: float, sample: Shape, layout: Layout, backwards: bool, dtype: type
    ) -> list[np.ndarray]:
        """The same for each step of a loop."""
        order = StepOrder.of(layout, backwards)
        if not self._attrs.setdefault(LIKE_CNTK, True):
            return [self._fast(rate, (count, *sample)) for count in order.counts]
        kept = self.keep(rate, (layout.rows, *sample), layout, dtype, backwards)
        return np.split(kept[order.by_step], np.cumsum(order.counts[:-1], dtype=np.int64))

    def factors(self, shape: Shape, layout: Layout | None, backwards: bool | None) -> np.ndarray:
        """What float32 data is multiplied by. If a loop's direction is given, its rows are in step order."""
        if not (rate := self.rate()):
            return np.ones(shape, np.float32)
        if layout is None or backwards is None:
            kept = self.keep(rate, shape, layout, np.float32)
        else:
            kept = np.concatenate(self.keep_by_step(rate, shape[1:], layout, backwards, np.float32))
        return np.multiply(kept, np.float32(1 / (1 - rate)))

    def _fast(self, rate: float, shape: Shape) -> np.ndarray:
        """Sixteen random bits decide on each element. A small mask that is asked for again is drawn calls ahead."""
        seed, count = self._attrs["rngSeed"], math.prod(shape)
        offset, request = self.advance(count), (seed, rate, count)
        turn, rest = divmod(offset - self._first, count)
        if request != self._request or rest or not 0 <= turn < len(self._drawn):
            if seed != self._request[0]:
                self._position, self._bits = 0, np.random.PCG64(seed)
            turn, turns = 0, max(_WORDS_AHEAD // count, 1) if request == self._request else 1
            words = turns * count if turns > 1 else -(-count // 4)
            self._bits.advance((offset - self._position) % 2**128)
            self._request, self._first, self._position = request, offset, offset + words
            levels = self._bits.random_raw(words).view(np.uint16).reshape(turns, -1)[:, :count]
            self._drawn = levels >= min(round(rate * _LEVELS), _LEVELS - 1)
        kept = self._drawn[turn]
        # Images are mostly held channels last, and a product is quickest when both factors have one layout.
        return kept.reshape(shape[0], *shape[2:], -1).transpose(0, 3, 1, 2) if len(shape) == 4 else kept.reshape(shape)

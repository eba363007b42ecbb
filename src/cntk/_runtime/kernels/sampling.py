"""Kernels that draw random numbers. These depend only on a node's seed and offset, so training resumes exactly.

A node's `rngOffset` counts the words that it has used of CNTK 2.7's stream, so a saved model goes on where it was.
With a seed of the user's, masks are those of CNTK 2.7. With an automatic one they come from a faster generator.
"""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._base.dictionary import SizeT
from cntk._base.seeds import Twister, normals
from cntk._graph.nodes import Node
from cntk._graph.primitives.sampling import LIKE_CNTK
from cntk._lower.program import Instruction
from cntk._runtime.kernel import Context, Run, kernel
from cntk._runtime.twister import NativeTwister
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

_streams = weakref.WeakKeyDictionary[Node, tuple[int, Twister]]()


@contextlib.contextmanager
def _stream_of(instruction: Instruction) -> Iterator[Twister]:
    """The node's stream at its offset, which then moves on by what was drawn."""
    node = instruction.node
    assert node is not None
    seed, position = node.attrs["rngSeed"], node.attrs["rngOffset"]
    kept = _streams.get(node)
    if kept is None or kept[0] != seed or kept[1].position > position:
        kept = _streams[node] = seed, NativeTwister(seed)
    stream = kept[1]
    stream.skip(position - stream.position)
    yield stream
    node.attrs["rngOffset"] = SizeT(stream.position % 2**64)


_TRIALS = 10
"""How many samplings estimate the number of draws that one without duplicates needs."""
_MOST_DRAWS = 2**26

_DISTRIBUTIONS: dict[str, Callable[..., np.ndarray]] = {
    "uniform": lambda stream, count, low, high: stream.uniform(count) * (high - low) + low,
    "normal": lambda stream, count, mean, scale: normals(stream, count + count % 2)[:count] * scale + mean,
    "gumbel": lambda stream, count, loc, scale: loc - scale * np.log(-np.log1p(-stream.uniform(count))),
    "bernoulli": lambda stream, count, mean: stream.uniform(count) > 1 - mean,
}


@kernel("RandomDistribution", any_size=True, sparse=True)
def _distribution(instruction: Instruction, context: Context) -> Run:
    attrs, dtype = instruction.attrs, instruction.output.spec.dtype or np.float32
    draw = _DISTRIBUTIONS[attrs["randomDistributionType"]]
    arguments = np.array(attrs["randomDistributionArgs"], dtype).tolist()

    def run(like: Tensor | Sparse | None = None) -> Tensor:
        shape = instruction.output.shape if like is None else tuple(like.shape)
        with _stream_of(instruction) as stream:
            return context.tensor(draw(stream, math.prod(shape), *arguments).astype(dtype).reshape(shape))

    return run


def _checked(instruction: Instruction, weights: Tensor) -> np.ndarray:
    """The weights as doubles. Of a minibatch of them, the first count."""
    values = weights.numpy(force=True).reshape(-1, instruction.output.shape[-1])[0].astype(np.float64)
    if not (np.isfinite(values).all() and values.min() >= 0):
        raise ValueError(
            f"{instruction.op}: weights must be finite and not negative, got {values.min()} to {values.max()}."
        )
    needed = 1 if instruction.attrs["allowDuplicates"] else instruction.attrs["numSamples"]
    if (positive := np.count_nonzero(values)) < needed:
        raise ValueError(f"{instruction.op}: at least {needed} weights must be positive, but {positive} are.")
    return values


def _sample(stream: Twister, totals: np.ndarray, count: int, duplicates: bool) -> np.ndarray:
    """Classes drawn by their running totals of weight. Without duplicates, draws go on until enough are new."""
    classes, seen, tries = [np.empty(0, np.int64)], np.zeros(0 if duplicates else len(totals), bool), 0
    while count:
        drawn = totals.searchsorted(
            stream.peek(count if duplicates else max(2 * count, min(tries, 2**20))) * 2.0**-64 * totals[-1]
        )
        if duplicates:
            stream.draw(count)
            return drawn
        found, first = np.unique(drawn, return_index=True)
        new = np.sort(first[~seen[found]])[:count]
        classes.append(drawn[new])
        seen[classes[-1]], count = True, count - len(new)
        tries += len(stream.draw(len(drawn) if count else int(new[-1]) + 1))
        if count and tries > _MOST_DRAWS:
            raise ValueError(f"The weights are too uneven: {tries} draws left {count} samples still to be found.")
    return np.concatenate(classes)


@kernel("RandomSample", makes_sparse=True)
def _random_sample(instruction: Instruction, context: Context) -> Run:
    attrs, output = instruction.attrs, instruction.output

    def run(weights: Tensor) -> Sparse:
        totals = _checked(instruction, weights).cumsum()
        with _stream_of(instruction) as stream:
            classes = _sample(stream, totals, attrs["numSamples"], attrs["allowDuplicates"])
        return Sparse.one_hot(output.shape, classes, output.spec.dtype)

    return run


@kernel("RandomSampleInclusionFrequency")
def _inclusion_frequency(instruction: Instruction, context: Context) -> Run:
    """The estimate leaves the stream where it is, so the same weights always give the same frequencies."""
    attrs, output = instruction.attrs, instruction.output

    @functools.lru_cache(1)
    def draws_needed(seed: int, totals: bytes) -> float:
        stream = Twister(seed)
        for _ in range(_TRIALS):
            _sample(stream, np.frombuffer(totals), attrs["numSamples"], duplicates=False)
        return stream.position / _TRIALS

    def run(weights: Tensor) -> Tensor:
        values = _checked(instruction, weights)
        totals = values.cumsum()
        shares = values / totals[-1]
        if attrs["allowDuplicates"]:
            frequencies = shares * attrs["numSamples"]
        else:
            frequencies = 1 - (1 - shares) ** draws_needed(attrs["rngSeed"], totals.tobytes())
        return context.tensor(frequencies.astype(output.spec.dtype).reshape(output.shape))

    return run


_LEVELS = 2**16
_PIECE = 2**16


class _HostDraws:
    """Sixteen random bits per element from PCG64, which can jump to any offset, forwards or back."""

    def __init__(self) -> None:
        self._seed, self._position, self._bits = 0, 0, np.random.PCG64(0)

    def keep(self, seed: int, offset: int, count: int, rate: float) -> Tensor:
        """One byte per element: 0 with probability `rate`, else 1."""
        if seed != self._seed:
            self._seed, self._position, self._bits = seed, 0, np.random.PCG64(seed)
        words = -(-count // 4)
        self._bits.advance((offset - self._position) % 2**128)
        self._position = offset + words
        levels = self._bits.random_raw(words).view(np.uint16)[:count]
        return torch.from_numpy((levels >= min(round(rate * _LEVELS), _LEVELS - 1)).view(np.uint8))


def _keep_on_device(seed: int, offset: int, x: Tensor, rate: float) -> Tensor:
    generator = torch.Generator(x.device).manual_seed((seed * 0x9E3779B97F4A7C15 + offset) % 2**64)
    return torch.rand(x.numel(), generator=generator, device=x.device) >= rate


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


class _DrawsLikeCntk:
    """The masks that CNTK 2.7 draws on a CPU."""

    def __init__(self, instruction: Instruction, context: Context) -> None:
        self._instruction, self._context = instruction, context
        self._loop: Any = None
        self._steps: Iterator[Tensor] = iter(())

    def keep(self, x: Tensor, rate: float, layout: Layout | None) -> Tensor:
        """One byte per element of `x`: 0 with probability `rate`, else 1."""
        if layout is not None:
            return self._for_frames(x, rate, layout, False)
        if not self._instruction.output.spec.is_sequence:
            return self._draw(x, rate, x.numel()).view(x.shape)
        # This is a step of a loop. The first one draws for all.
        if self._loop is not self._context.running_loop:
            layout, backwards, schedule = self._loop = self._context.running_loop
            self._steps = iter(self._for_frames(x, rate, layout, backwards)[schedule.by_step].split(schedule.counts))
        return next(self._steps)

    def _for_frames(self, x: Tensor, rate: float, layout: Layout, backwards: bool) -> Tensor:
        places, count = _places(layout, backwards)
        return self._draw(x, rate, count * x[0].numel()).view(count, *x.shape[1:])[places]

    def _draw(self, x: Tensor, rate: float, count: int) -> Tensor:
        first, keep = _first_kept(rate, np.float64 if x.dtype == torch.float64 else np.float32), np.empty(count, bool)
        with _stream_of(self._instruction) as stream:
            for start in range(0, count, _PIECE):
                piece = keep[start : start + _PIECE]
                np.greater_equal(stream.draw(len(piece)), first, piece)
        return torch.from_numpy(keep.view(np.uint8))


@kernel("Dropout", layouts=True, any_size=True)
def _dropout(instruction: Instruction, context: Context) -> Run:
    if not context.training:
        return lambda x, layout: x
    node, attrs = instruction.node, instruction.attrs
    host, like_cntk = _HostDraws(), _DrawsLikeCntk(instruction, context)
    assert node is not None

    def run(x: Tensor, layout: Layout | None) -> Tensor:
        rate, seed, offset = attrs["dropoutRate"], attrs["rngSeed"], attrs["rngOffset"]
        if not rate or not x.numel():
            return x
        if not 0 < rate < 1:
            raise RuntimeError(f"The dropout rate must be at least 0 and below 1, and has been set to {rate}.")
        if attrs.setdefault(LIKE_CNTK, True) and x.is_cpu:
            node.attrs_of_copies = node.attrs_of_copies or {"rngOffset": offset}
            return x * like_cntk.keep(x, rate, layout).to(x.dtype).mul_(1 / (1 - rate))
        attrs["rngOffset"] = SizeT((offset + x.numel()) % 2**64)
        keep = host.keep(seed, offset, x.numel(), rate) if x.is_cpu else _keep_on_device(seed, offset, x, rate)
        mask = keep.to(x.dtype).mul_(1 / (1 - rate))
        if x.dim() == 4:
            # Images are mostly held channels last, and a product is quickest when both factors have one layout.
            return x * mask.view(x.shape[0], *x.shape[2:], x.shape[1]).permute(0, 3, 1, 2)
        return x * mask.view(x.shape)

    return run

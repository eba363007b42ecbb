"""The order of a sweep: the file's own, or 2.7's shuffle within a window that slides over shuffled chunks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cntk._base.seeds import Twister
from cntk._native.scalar_loops import Loop
from cntk._readers.deserializer import Deserializer, running_total

_DRAWS_AT_ONCE = 1 << 16
_STEPS_PER_SWAP = 4


class Randomization(NamedTuple):
    """How to shuffle. The window is counted in samples or in chunks."""

    window: int
    is_in_samples: bool
    seed: int


class Block(NamedTuple):
    """The next sequences of a sweep."""

    sequences: np.ndarray
    owners: np.ndarray
    """For each sequence a number that, modulo the number of workers, says who reads it."""
    chunks: np.ndarray
    """The chunks that these sequences lie in, and the one that is needed next."""
    chunk_owners: np.ndarray | None
    """The same as `owners` for `chunks`, or None if every worker reads from all of them."""


@Loop
def _swap_within_windows(
    order: Any, base: int, at: int, stop: int, starts: Any, lows: Any, highs: Any, draws: Any
) -> Any:
    """Swap each place from `at` to `stop` with a random one of its window, drawing again until both stay in theirs.

    Places in chunk `c`, from `starts[c]` on, may hold what began from `lows[c]` up to `highs[c]`; `order[0]` is the
    place `base`. The result is the place reached and the draws used.
    """
    used, chunk, last = 0, 0, len(lows) - 1
    while chunk < last:
        middle = (chunk + last + 1) // 2
        chunk, last = (middle, last) if starts[middle] <= at else (chunk, middle - 1)
    while at < stop and 2 * used < len(draws):
        while at >= starts[chunk + 1]:
            chunk += 1
        low, high = lows[chunk], highs[chunk]
        # The draw has 64 bits, in two halves so that the arithmetic stays within signed integers.
        other = low + (draws[2 * used] % (high - low) * (2**32 % (high - low)) + draws[2 * used + 1]) % (high - low)
        used += 1
        mine, theirs = order[at - base], order[other - base]
        if not low <= theirs < high:
            continue
        if not lows[-1] <= mine < highs[0]:
            host, last = 0, len(lows) - 1
            while host < last:
                middle = (host + last + 1) // 2
                host, last = (middle, last) if starts[middle] <= other else (host, middle - 1)
            if not lows[host] <= mine < highs[host]:
                continue
        order[at - base], order[other - base] = theirs, mine
        at += 1
    return at, used


@Loop
def swap_in_turn(order: Any, partners: Any) -> None:
    """Swap each place with its partner, from the first to the last."""
    for at in range(len(order)):
        order[at], order[partners[at]] = order[partners[at]], order[at]


def permutation(count: int, seed: int, only_forwards: bool = False) -> np.ndarray:
    """2.7's shuffle of `count` things: each is swapped with any, or with one that is not before it."""
    order = np.arange(count)
    if count > 1:
        lows = order.astype(np.uint64) * only_forwards
        partners = lows + Twister(seed).draw(count) % (np.uint64(count) - lows)
        swap_in_turn.suited_to(count)(order, partners.astype(np.int64))
    return order


def _windows(samples: np.ndarray, randomization: Randomization) -> tuple[np.ndarray, np.ndarray]:
    """For each place in the order of chunks, the first place of its window and the one after the last."""
    places, window = np.arange(len(samples)), min(randomization.window, 2**62)
    if randomization.is_in_samples:
        before = running_total(samples)
        firsts = before.searchsorted(before[:-1] - window // 2)
        return firsts, np.maximum(before[1:].searchsorted(before[:-1] + window // 2), places + 1)
    firsts = np.clip(places - window // 2, 0, max(len(samples) - window, 0))
    return firsts, np.minimum(firsts + window, len(samples))


def in_file_order(data: Deserializer, sweep: int) -> Iterator[Block]:
    """A sweep without shuffling, in which workers take turns sequence by sequence."""
    count, step = len(data.chunk_sizes), data.chunks_per_block
    for first in range(0, count, step):
        last = min(first + step, count)
        sequences = np.arange(data.chunk_starts[first], data.chunk_starts[last])
        yield Block(sequences, sequences + sweep * len(data.lengths), np.arange(first, last + 1) % count, None)


def shuffled(data: Deserializer, sweep: int, randomization: Randomization) -> Iterator[Block]:
    """A shuffled sweep, in which workers take turns chunk by chunk. Only the window's order is held in memory."""
    seed, count = randomization.seed + sweep, len(data.chunk_sizes)
    chunks = permutation(count, seed)
    starts = running_total(data.chunk_sizes[chunks])
    firsts, lasts = _windows(data.chunk_samples[chunks], randomization)
    lows, highs = starts[firsts], starts[lasts]
    twister, draws = None, np.empty(0, np.int64)
    order, base, at = np.empty(0, np.int64), 0, 0
    if lows[-1] == 0 and highs[0] == starts[-1]:
        # Every window is all the data, so no draw is refused.
        at = int(starts[-1])
        order = permutation(at, seed)
    for first in range(0, count, data.chunks_per_block):
        last = min(first + data.chunks_per_block, count)
        # These places are settled once every place whose window reaches them has had its swap.
        reach = int(firsts.searchsorted(last))
        stop, end = int(starts[reach]), int(highs[reach - 1])
        if end > base + len(order):
            order = np.concatenate([order, np.arange(base + len(order), end)])
        while at < stop:
            if not len(draws):
                twister = twister or Twister(seed)
                words = twister.draw(min(stop - at + 100, _DRAWS_AT_ONCE))
                draws = np.stack([words >> 32, words & 0xFFFFFFFF], axis=1).ravel().astype(np.int64)
            swap = _swap_within_windows.suited_to(_STEPS_PER_SWAP * min(stop - at, len(draws) // 2))
            at, used = swap(order, base, at, stop, starts, lows, highs, draws)
            draws = draws[2 * used :]
        settled = int(starts[last]) - base
        origins, order, base = order[:settled], order[settled:], base + settled
        owners = starts.searchsorted(origins, "right") - 1
        needed = np.arange(firsts[first], min(lasts[last - 1] + 1, count))
        yield Block(origins - starts[owners] + data.chunk_starts[chunks[owners]], owners, chunks[needed], needed)

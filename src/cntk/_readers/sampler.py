"""Which sequences go into each minibatch: one position that all workers share, and its form in checkpoints."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk._readers.deserializer import Deserializer, running_total
from cntk._readers.randomizer import Block, Randomization, in_file_order, shuffled

UNLIMITED = 2**64 - 1
ONE_SWEEP = 2**64 - 2
NEVER = 2**62


class Partition(NamedTuple):
    """One worker among several."""

    workers: int = 1
    rank: int = 0

    def share_of(self, total: int) -> int:
        """This worker's part of a number of samples."""
        return total // self.workers + (total % self.workers > self.rank)


ALONE = Partition()


class Limits(NamedTuple):
    """When a source ends."""

    samples: int = UNLIMITED
    sweeps: int = UNLIMITED


class Shard:
    """The sequences of a block that one worker reads."""

    def __init__(self, block: Block, lengths: np.ndarray, partition: Partition) -> None:
        self.partition = partition
        places = np.flatnonzero(block.owners % partition.workers == partition.rank)
        self.sequences = block.sequences[places]
        # Memory views give single numbers several times as quickly as arrays do.
        self.places, self.offsets = places.data, running_total(lengths[self.sequences]).data
        self.chunks = block.chunks
        if block.chunk_owners is not None:
            self.chunks = block.chunks[block.chunk_owners % partition.workers == partition.rank]


Run = tuple[Shard, int, int]
"""The sequences of a shard from one index up to another."""


class Sampler:
    """The endless series of sweeps over a deserializer, and a position in it."""

    def __init__(self, data: Deserializer, randomization: Randomization | None, limits: Limits) -> None:
        self._data, self._randomization = data, randomization
        self._sweep_size = int(data.chunk_samples.sum())
        sweeps = 1 if limits.samples == ONE_SWEEP else limits.sweeps
        self._end = self._limit = min(limits.samples if sweeps == UNLIMITED else sweeps * self._sweep_size, NEVER)
        self.position = 0
        self._blocks: Iterator[Block] | None = None
        """The rest of the sweep. It is None while it is advanced, as Ctrl-C would leave it spent."""
        self._block: Block | None = None
        self._shard: Shard | None = None
        self._positions = np.zeros(1, np.int64)
        """The position of each sequence of the block, then that of its end."""
        self._allowed = 0
        """How many of the block's sequences begin before the source's end."""
        self._place: int | None = None
        """The next sequence of the block, or None if that has yet to be found from `position`."""
        self._index = 0
        """The same among the shard's sequences."""

    def seek(self, position: int) -> None:
        """Go to a position, or to the start of the next sequence if it lies within one."""
        self.position, self._place = position, None

    def _find_place(self) -> int:
        sweep, offset = divmod(self.position, self._sweep_size)
        start = self.position - offset
        blocks, self._blocks = self._blocks, None
        if blocks is None or not start <= self._positions[0] <= self.position:
            data, randomization = self._data, self._randomization
            blocks = in_file_order(data, sweep) if randomization is None else shuffled(data, sweep, randomization)
            self._positions = np.array([start])
        while self._positions[-1] <= self.position:
            self._block, self._shard = next(blocks), None
            self._positions = self._positions[-1] + running_total(self._data.lengths[self._block.sequences])
        self._blocks = blocks
        self._allowed = int(self._positions[:-1].searchsorted(self._end))
        return int(self._positions.searchsorted(self.position))

    def take(self, room: int, partition: Partition, until: int) -> tuple[list[Run], bool]:
        """A worker's next sequences, as many as fit in `room` samples but at least one, and whether a sweep ended.

        Only those count that begin before the position `until`.
        """
        if (end := min(self._limit, until)) != self._end:
            self._end, self._place = end, None
        runs: list[Run] = []
        is_sweep_end = False
        if self._randomization is not None and partition.rank >= len(self._data.chunk_sizes):
            return runs, is_sweep_end
        while self.position < self._end:
            shard = self._shard
            if self._place is None or shard is None or shard.partition != partition:
                self._place = self._find_place()
                assert self._block is not None
                if self._shard is None or self._shard.partition != partition:
                    self._shard = Shard(self._block, self._data.lengths, partition)
                shard = self._shard
                self._index = bisect_left(shard.places, self._place)
            first, offsets, places = self._index, shard.offsets, shard.places
            before = offsets[first]
            last = max(bisect_right(offsets, before + room) - 1, first + (not runs))
            if last > len(places) or (last and places[last - 1] >= self._allowed):
                last = max(bisect_left(places, self._allowed), first)
            if last > first:
                runs.append((shard, first, last))
                room -= offsets[last] - before
            # With shuffling, the position also moves past what other workers read next.
            stops_short = room <= 0 and self._randomization is None
            place = places[last - 1] + 1 if stops_short else places[last] if last < len(places) else NEVER
            self._index, self._place = last, min(place, self._allowed)
            self.position = self._positions.item(self._place)
            if self._place < len(self._positions) - 1:
                break
            self._place = None
            ends_sweep = not self.position % self._sweep_size
            is_sweep_end |= ends_sweep
            if stops_short or (ends_sweep and room <= 0):
                break
        return runs, is_sweep_end


State = Mapping[str, int]

POSITION, SWEEPS, SAMPLES = "minibatchSourcePosition", "baseSweepCount", "baseSampleCount"
_WORKER = "worker"
"""The prefix of each worker's position, in the checkpoint of a job that had another number of workers."""
_WORKERS, _RANK = "partition.workers", "partition.rank"


def state_value(state: State, key: str) -> int:
    """An entry of a checkpoint."""
    if key not in state:
        raise ValueError(f"The checkpoint is not of a source like this one: it lacks {key!r} and has {sorted(state)}.")
    return state[key]


def nested(prefix: str, parts: Iterable[State]) -> dict[str, int]:
    """The entries of all parts, under the keys `prefix.number.key`."""
    return {f"{prefix}.{number}.{key}": value for number, part in enumerate(parts) for key, value in part.items()}


def parts_of(prefix: str, state: State) -> list[dict[str, int]]:
    """The reverse of `nested`. A part that had no entries comes back only if a later one has some."""
    parts: list[dict[str, int]] = []
    for key, value in state.items():
        if key.startswith(prefix) and (match := re.fullmatch(r"\.(\d{1,6})\.(.+)", key[len(prefix) :])):
            parts += [{} for _ in range(len(parts), int(match[1]) + 1)]
            parts[int(match[1])][match[2]] = value
    return parts


def partition_entries(partition: Partition) -> dict[str, int]:
    """The entries that say whose position a state is."""
    return {_WORKERS: partition.workers, _RANK: partition.rank}


def partition_in(state: State) -> Partition | None:
    """Whose position a state is, if it says so."""
    if _WORKERS not in state:
        return None
    partition = Partition(state[_WORKERS], state_value(state, _RANK))
    if partition.rank >= partition.workers:
        raise ValueError(f"The checkpoint is that of worker {partition.rank} among {partition.workers}.")
    return partition


def workers_in(state: State) -> dict[Partition, dict[str, int]]:
    """The positions that `with_all_positions` has added. Workers that each read all the data count as one."""
    parts = parts_of(_WORKER, state)
    return {partition_in(part) or Partition(len(parts), rank): part for rank, part in enumerate(parts)}


def with_all_positions(own: Any, everyones: Sequence[Any]) -> Any:
    """A worker's external state, in which each source's position, however deep it lies, has those of all workers."""
    if isinstance(own, list) and all(isinstance(each, list) and len(each) == len(own) for each in everyones):
        return [with_all_positions(item, [each[at] for each in everyones]) for at, item in enumerate(own)]
    if not isinstance(own, dict) or not all(isinstance(each, dict) for each in everyones):
        return own
    if any(all(key in each for each in everyones) for key in (POSITION, SWEEPS)):
        return own | nested(_WORKER, everyones)
    return {key: with_all_positions(item, [each.get(key) for each in everyones]) for key, item in own.items()}

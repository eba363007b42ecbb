"""A source's position is a flat dictionary of numbers. Keys with dots, which CNTK 2.7 skips, hold its parts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cntk._readers.sampler import Partition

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

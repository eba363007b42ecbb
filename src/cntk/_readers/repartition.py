"""Going on with another number of workers, so that no sequence is lost or read twice.

Workers read at their own pace, and which sequences are whose depends on how many they are. So the new workers take up
their own shards only from a point that none of the former ones has passed. What each of those had yet to read up to
there is a backlog, whose sequences the new workers take in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cntk._readers.packer import Minibatch, Packer
from cntk._readers.sampler import (
    ALONE,
    SAMPLES,
    Partition,
    State,
    nested,
    partition_entries,
    partition_in,
    parts_of,
    state_value,
    workers_in,
)

_BACKLOG = "debt"
_BACKLOG_KEYS = ("until", "stride", "skip")


class _Backlog(NamedTuple):
    """After `skip` sequences, every `stride`th of those that a former worker would have read from `state` on."""

    state: State
    partition: Partition
    until: int
    stride: int = 1
    skip: int = 0

    def entries(self) -> dict[str, int]:
        return {**self.state, **partition_entries(self.partition), **dict(zip(_BACKLOG_KEYS, self[2:], strict=True))}


def _position_in(state: State) -> dict[str, int]:
    return {key: value for key, value in state.items() if "." not in key or key.startswith("draws.")}


def _backlogs_in(state: State) -> list[_Backlog]:
    backlogs = []
    for part in parts_of(_BACKLOG, state):
        until, stride, skip = (state_value(part, key) for key in _BACKLOG_KEYS)
        if skip >= stride:
            raise ValueError(f"The checkpoint skips {skip} of every {stride} sequences.")
        position = {key: value for key, value in _position_in(part).items() if key not in _BACKLOG_KEYS}
        backlogs.append(_Backlog(position, partition_in(part) or ALONE, until, stride, skip))
    return backlogs


class Repartitioner:
    """A packer that knows which worker it serves. The position of a worker that is alone is that of all workers."""

    def __init__(self, packer: Packer) -> None:
        self.path, self.streams, self._packer = packer.path, packer.streams, packer
        self._partition: Partition | None = None
        self._backlogs: list[_Backlog] = []
        self._afterwards: dict[str, int] = {}
        """Where the packer goes on once the backlogs are read."""

    def enter(self, partition: Partition) -> None:
        """Become this worker."""
        if partition == self._partition:
            return
        former, position, backlogs = self._partition, self._position(), self._backlogs
        if former == ALONE:
            position, unread = self._pool([(position, ALONE)])
            backlogs = [
                backlog._replace(
                    stride=backlog.stride * partition.workers, skip=backlog.skip + backlog.stride * partition.rank
                )
                for backlog in backlogs + unread
            ]
            if SAMPLES in position:
                position[SAMPLES] = partition.share_of(position[SAMPLES])
        elif former is not None and former.rank != partition.rank:
            backlogs = []  # They are those of the worker whose checkpoint this one was given.
        self._set(position, partition, backlogs)

    def _pool(self, workers: Sequence[tuple[State, Partition]]) -> tuple[dict[str, int], list[_Backlog]]:
        """The point that no worker has passed, and the backlogs up to there. Worker 0's ends sweeps, so it is last."""
        point, key = self._packer.common_position([state for state, _ in workers]), self._packer.progress_key
        return point, [_Backlog(*worker, point[key]) for worker in reversed(workers) if worker[0][key] < point[key]]

    def _set(self, position: dict[str, int], partition: Partition | None, backlogs: list[_Backlog]) -> None:
        self._packer.restore(position)
        self._afterwards, self._partition, self._backlogs = position, partition, backlogs

    def _position(self) -> dict[str, int]:
        return dict(self._afterwards) if self._backlogs else self._packer.state()

    def read(self, size: int, partition: Partition) -> Minibatch | None:
        """A worker's part of the next `size` samples, or None at the end."""
        self.enter(partition)
        if not self._backlogs:
            return self._packer.read(size, partition)
        has_sweep_ended, minibatch = False, None
        while self._backlogs and (minibatch is None or not minibatch.columns[0].layout.count):
            minibatch = self._catch_up(max(partition.share_of(size), 1))
            has_sweep_ended |= minibatch is not None and minibatch.is_sweep_end
        minibatch = minibatch or self._packer.read(size, partition)
        return minibatch and Minibatch(minibatch.columns, has_sweep_ended or minibatch.is_sweep_end)

    def _catch_up(self, room: int) -> Minibatch | None:
        """About `room` samples of the first backlog, perhaps none. Gives None when it is used up."""
        backlog, *others = self._backlogs
        self._packer.restore(backlog.state)
        whole = self._packer.read(
            min(room * backlog.stride, 2**62) * backlog.partition.workers, backlog.partition, backlog.until
        )
        if whole is None:
            self._set(self._afterwards, self._partition, others)
            return None
        count = whole.columns[0].layout.count
        columns = [column.take(np.arange(backlog.skip, count, backlog.stride)) for column in whole.columns]
        self._backlogs = [
            backlog._replace(state=self._packer.state(), skip=(backlog.skip - count) % backlog.stride),
            *others,
        ]
        if SAMPLES in self._afterwards:
            self._afterwards[SAMPLES] += max(column.layout.rows for column in columns)
        return Minibatch(columns, whole.is_sweep_end and not backlog.partition.rank)

    def state(self) -> dict[str, int]:
        """The packer's position, with the backlogs, and whose it is unless that makes no difference."""
        state, partition = self._position(), self._partition
        if partition is not None and (partition.workers > 1 or self._backlogs or SAMPLES in state):
            state |= partition_entries(partition) | nested(_BACKLOG, [backlog.entries() for backlog in self._backlogs])
        return state

    def snapshot(self) -> Callable[[], State]:
        """What gives the present state later on. It is quick, and does not keep the source alive."""
        return self.state().copy

    def restore(self, state: State) -> None:
        """Go to a `state`, which may hold the positions of all workers of a job."""
        if not (workers := workers_in(state)):
            return self._set(_position_in(state), partition_in(state), _backlogs_in(state))
        position, unread = self._pool([(_position_in(part), partition) for partition, part in workers.items()])
        self._set(position, ALONE, [backlog for part in workers.values() for backlog in _backlogs_in(part)] + unread)

"""Going on with another number of workers, so that no sequence is lost or read twice.

Workers read at their own pace, and which sequences are whose depends on how many they are. So the new workers take up
their own shares only from a point that none of the former ones has passed. What each of those had yet to read up to
there is a debt, whose sequences the new workers take in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cntk._readers.feeds import Feed, Minibatch
from cntk._readers.states import (
    SAMPLES,
    State,
    nested,
    partition_entries,
    partition_in,
    parts_of,
    state_value,
    workers_in,
)
from cntk._readers.timeline import ALONE, Partition

_DEBT = "debt"
_TERMS = ("until", "stride", "skip")


class _Debt(NamedTuple):
    """After `skip` sequences, every `stride`th of those that a former worker would have read from `state` on."""

    state: State
    partition: Partition
    until: int
    stride: int = 1
    skip: int = 0

    def entries(self) -> dict[str, int]:
        return {**self.state, **partition_entries(self.partition), **dict(zip(_TERMS, self[2:], strict=True))}


def _position_in(state: State) -> dict[str, int]:
    return {key: value for key, value in state.items() if "." not in key or key.startswith("draws.")}


def _debts_in(state: State) -> list[_Debt]:
    debts = []
    for part in parts_of(_DEBT, state):
        until, stride, skip = (state_value(part, term) for term in _TERMS)
        if skip >= stride:
            raise ValueError(f"The checkpoint skips {skip} of every {stride} sequences.")
        position = {key: value for key, value in _position_in(part).items() if key not in _TERMS}
        debts.append(_Debt(position, partition_in(part) or ALONE, until, stride, skip))
    return debts


class Handover:
    """A feed that knows which worker it serves. The position of a worker that is alone is that of all workers."""

    def __init__(self, feed: Feed) -> None:
        self.path, self.streams, self._feed = feed.path, feed.streams, feed
        self._partition: Partition | None = None
        self._debts: list[_Debt] = []
        self._afterwards: dict[str, int] = {}
        """Where the feed goes on once the debts are paid."""

    def enter(self, partition: Partition) -> None:
        """Become this worker."""
        if partition == self._partition:
            return
        former, position, debts = self._partition, self._position(), self._debts
        if former == ALONE:
            position, owed = self._pool([(position, ALONE)])
            debts = [
                debt._replace(stride=debt.stride * partition.workers, skip=debt.skip + debt.stride * partition.rank)
                for debt in debts + owed
            ]
            if SAMPLES in position:
                position[SAMPLES] = partition.share_of(position[SAMPLES])
        elif former is not None and former.rank != partition.rank:
            debts = []  # They are those of the worker whose checkpoint this one was given.
        self._set(position, partition, debts)

    def _pool(self, workers: Sequence[tuple[State, Partition]]) -> tuple[dict[str, int], list[_Debt]]:
        """The point that no worker has passed, and the debts up to there. Worker 0's ends sweeps, so it is last."""
        point, key = self._feed.meeting_point([state for state, _ in workers]), self._feed.progress_key
        return point, [_Debt(*worker, point[key]) for worker in reversed(workers) if worker[0][key] < point[key]]

    def _set(self, position: dict[str, int], partition: Partition | None, debts: list[_Debt]) -> None:
        self._feed.restore(position)
        self._afterwards, self._partition, self._debts = position, partition, debts

    def _position(self) -> dict[str, int]:
        return dict(self._afterwards) if self._debts else self._feed.state()

    def read(self, size: int, partition: Partition) -> Minibatch | None:
        """A worker's part of the next `size` samples, or None at the end."""
        self.enter(partition)
        if not self._debts:
            return self._feed.read(size, partition)
        has_sweep_ended, minibatch = False, None
        while self._debts and (minibatch is None or not minibatch.columns[0].layout.count):
            minibatch = self._pay(max(partition.share_of(size), 1))
            has_sweep_ended |= minibatch is not None and minibatch.is_sweep_end
        minibatch = minibatch or self._feed.read(size, partition)
        return minibatch and Minibatch(minibatch.columns, has_sweep_ended or minibatch.is_sweep_end)

    def _pay(self, room: int) -> Minibatch | None:
        """About `room` samples of the first debt, perhaps none. Gives None when it is paid."""
        debt, *others = self._debts
        self._feed.restore(debt.state)
        whole = self._feed.read(min(room * debt.stride, 2**62) * debt.partition.workers, debt.partition, debt.until)
        if whole is None:
            self._set(self._afterwards, self._partition, others)
            return None
        count = whole.columns[0].layout.count
        columns = [column.take(np.arange(debt.skip, count, debt.stride)) for column in whole.columns]
        self._debts = [debt._replace(state=self._feed.state(), skip=(debt.skip - count) % debt.stride), *others]
        if SAMPLES in self._afterwards:
            self._afterwards[SAMPLES] += max(column.layout.rows for column in columns)
        return Minibatch(columns, whole.is_sweep_end and not debt.partition.rank)

    def state(self) -> dict[str, int]:
        """The feed's position, with the debts, and whose it is unless that makes no difference."""
        state, partition = self._position(), self._partition
        if partition is not None and (partition.workers > 1 or self._debts or SAMPLES in state):
            state |= partition_entries(partition) | nested(_DEBT, [debt.entries() for debt in self._debts])
        return state

    def snapshot(self) -> Callable[[], State]:
        """What gives the present state later on."""
        return self.state().copy

    def restore(self, state: State) -> None:
        """Go to a `state`, which may hold the positions of all workers of a job."""
        if not (workers := workers_in(state)):
            return self._set(_position_in(state), partition_in(state), _debts_in(state))
        position, owed = self._pool([(_position_in(part), partition) for partition, part in workers.items()])
        self._set(position, ALONE, [debt for part in workers.values() for debt in _debts_in(part)] + owed)

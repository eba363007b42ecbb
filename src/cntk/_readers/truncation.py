"""Truncated backpropagation through time: sequences laid end to end in lanes, and cut across all lanes."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cntk._base.text import DataError
from cntk._readers.columns import Column, slice_rows
from cntk._readers.packer import Minibatch
from cntk._readers.repartition import Repartitioner
from cntk._readers.sampler import ALONE, Partition, State, nested, partition_in, parts_of, state_value, workers_in
from cntk._values.arrays import Host
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

_LANE, _DONE = "lane", "framesDone"


class _Sequence(NamedTuple):
    """The frames of each stream, and the state of the packer before it gave them."""

    rows: list[Host]
    origin: State
    number: int
    is_sweep_end: bool


class _Rest(NamedTuple):
    """A sequence of which `done` frames have been handed out."""

    sequence: _Sequence
    left: int
    done: int = 0
    is_start: bool = True
    is_restored: bool = False


Lane = tuple[_Rest, ...]


def _dense(rows: Host) -> np.ndarray:
    return rows.toarray() if isinstance(rows, Sparse) else rows


def _joined(parts: list[Host]) -> np.ndarray:
    """A dense copy, which a script may write to."""
    sparse = [part for part in parts if isinstance(part, Sparse)]
    return Sparse.concatenate(sparse).toarray() if sparse else np.concatenate(parts)  # type: ignore[arg-type]


def _identity(origin: State, frames: Host) -> int:
    """A sequence's id. It is the same in every run, and differs between sources, as two may feed one model."""
    place = repr([len(frames), *(int(origin[key]) for key in sorted(origin))])
    with np.errstate(over="ignore"):
        first = _dense(slice_rows(frames, 0, 1)).astype(np.float32).tobytes()
    return int.from_bytes(hashlib.blake2b(place.encode() + first, digest_size=7).digest())


def _state(position: State, lanes: Sequence[Lane]) -> dict[str, int]:
    state = dict(position)
    for number, lane in enumerate(lanes):
        state |= nested(f"{_LANE}.{number}", [{**rest.sequence.origin, _DONE: rest.done} for rest in lane])
    return state


def _lanes_in(state: State) -> list[list[dict[str, int]]]:
    """For each lane, the origin of each of its sequences, with the frames that are done."""
    lanes = [{f"{_LANE}.{key}": value for key, value in lane.items()} for lane in parts_of(_LANE, state)]
    return [parts_of(_LANE, lane) for lane in lanes]


class Truncator:
    """Cuts a packer's sequences into pieces of at most `length` frames. As in 2.7, every stream comes out dense."""

    def __init__(self, packer: Repartitioner, length: int) -> None:
        self.streams = [stream._replace(is_sparse=False) for stream in packer.streams]
        self._packer, self._length, self._partition = packer, length, ALONE
        self._lanes: list[Lane] = []
        self._waiting: Lane = ()
        """The sequences of lanes that a smaller minibatch has no room for."""

    def read(self, size: int, partition: Partition) -> Minibatch | None:
        """The next `length` frames of each of `size // length` lanes. Workers divide them, and get at least one."""
        self._packer.enter(partition)
        lanes, waiting = self._lanes, self._waiting
        if self._partition == ALONE != partition:
            lanes, waiting = lanes[partition.rank :: partition.workers], waiting[partition.rank :: partition.workers]
        elif self._partition.rank != partition.rank:
            lanes, waiting = [], ()  # They are those of the worker whose checkpoint this one was given.
        count = max(partition.share_of(size // self._length), 1)
        waiting += tuple(rest._replace(is_start=True) for lane in lanes[count:] for rest in lane)
        lanes = lanes[:count] + [()] * (count - len(lanes))
        pieces: list[tuple[_Rest, int]] = []
        for at, lane in enumerate(lanes):
            while sum(rest.left for rest in lane) <= self._length:
                if waiting:
                    lane, waiting = (*lane, waiting[0]), waiting[1:]
                elif sequence := self._next(partition):
                    lane = (*lane, _Rest(sequence, len(sequence.rows[0])))
                else:
                    break
            lanes[at] = self._advance(lane, pieces)
        self._lanes, self._waiting, self._partition = lanes, waiting, partition
        if not pieces:
            return None
        numbers = [-rest.sequence.number if rest.is_restored else rest.sequence.number for rest, _ in pieces]
        layout = Layout([length for _, length in pieces], [rest.is_start for rest, _ in pieces], numbers)
        columns = [
            Column(
                _joined([slice_rows(rest.sequence.rows[at], rest.done, rest.done + n) for rest, n in pieces]), layout
            )
            for at in range(len(self.streams))
        ]
        return Minibatch(columns, any(rest.sequence.is_sweep_end and n == rest.left for rest, n in pieces))

    def _next(self, partition: Partition, origin: State | None = None) -> _Sequence | None:
        origin, minibatch = origin or self._packer.state(), self._packer.read(1, partition)
        if minibatch is None:
            return None
        rows = [column.rows for column in minibatch.columns]
        if len({len(stream) for stream in rows}) > 1:
            sizes = ", ".join(f"{stream.name!r} has {len(own)}" for stream, own in zip(self.streams, rows, strict=True))
            cause = f"with truncation_length, a sequence needs as many frames in each stream, but {sizes}"
            raise DataError(f"{self._packer.path}: {cause}.")
        return _Sequence(rows, origin, _identity(origin, rows[0]), minibatch.is_sweep_end)

    def _advance(self, lane: Lane, pieces: list[tuple[_Rest, int]]) -> Lane:
        """Add the lane's next frames to `pieces`, and give what is left of it."""
        room = self._length
        for at, rest in enumerate(lane):
            if not room:
                return lane[at:]
            pieces.append((rest, min(rest.left, room)))
            if rest.left > room:
                return (_Rest(rest.sequence, rest.left - room, rest.done + room, False), *lane[at + 1 :])
            room -= rest.left
        return ()

    def snapshot(self) -> Callable[[], State]:
        """What gives the packer's present state, which lies after the sequences in the lanes, and their origins."""
        return functools.partial(_state, self._packer.state(), [*self._lanes, self._waiting])

    def restore(self, state: State) -> None:
        """Go to a `state`. The sequences in the lanes go on, or begin anew in a model that has not seen them."""
        workers: list[State] = list(workers_in(state).values())
        if workers and partition_in(workers[0]) is None:
            workers = workers[:1]  # They had not begun to share the data, so all have the same lanes.
        lanes = [lane for part in workers or [state] for lane in _lanes_in(part)]
        held = [rest.sequence for lane in (*self._lanes, self._waiting) for rest in lane]
        known = {frozenset(sequence.origin.items()): sequence for sequence in held}

        def rest_at(origin: dict[str, int]) -> _Rest | None:
            done = state_value(origin, _DONE)
            del origin[_DONE]
            if (sequence := known.get(frozenset(origin.items()))) is None:
                self._packer.restore(origin)
                sequence = self._next(partition_in(origin) or ALONE, origin)
            if sequence is None or done >= len(sequence.rows[0]):
                return None
            return _Rest(sequence, len(sequence.rows[0]) - done, done, not done, True)

        restored = [tuple(filter(None, map(rest_at, lane))) for lane in lanes]
        self._packer.restore(state)
        self._lanes, self._waiting, self._partition = restored, (), ALONE if workers else partition_in(state) or ALONE

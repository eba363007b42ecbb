"""Truncated backpropagation through time: sequences laid end to end in lanes, and cut across all lanes."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from cntk._readers.columns import Column
from cntk._readers.feeds import Feed, Minibatch, state_value
from cntk._readers.timeline import Partition
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

_LANE_KEY = re.compile(r"lane\.(\d{1,6})\.(\d{1,9})\.(.+)")
_DONE = "framesDone"


@dataclass
class _Rest:
    """What has not been handed out of one sequence."""

    rows: list[np.ndarray]
    number: int
    is_sweep_end: bool
    is_start: bool = True
    origin: Mapping[str, int] = field(default_factory=dict)
    """The state of the feed before it gave this sequence."""
    done: int = 0
    """How many frames have been handed out."""


def _identity(origin: Mapping[str, int], frames: np.ndarray) -> int:
    """A sequence's id. It is the same in every run, and differs between sources, as two may feed one model."""
    place = repr([len(frames), *(int(origin[key]) for key in sorted(origin))])
    return int.from_bytes(hashlib.blake2b(place.encode() + frames[:1].tobytes(), digest_size=7).digest())


class Truncator:
    """Cuts a feed's sequences into pieces of at most `length` frames. As in 2.7, every stream comes out dense."""

    def __init__(self, feed: Feed, length: int) -> None:
        self.streams = [stream._replace(is_sparse=False) for stream in feed.streams]
        self._feed, self._length = feed, length
        self._lanes: list[deque[_Rest]] = []
        self._waiting: deque[_Rest] = deque()
        """The sequences of lanes that a smaller minibatch has no room for."""
        self._is_alone = True

    def read(self, size: int, partition: Partition) -> Minibatch | None:
        """The next `length` frames of each of `size // length` lanes, which the workers divide among them."""
        total = max(size // self._length, 1)
        if total < partition.workers:
            raise ValueError(
                f"A minibatch of {size} samples holds {total} sequences of truncation_length {self._length}, "
                f"too few for {partition.workers} workers."
            )
        if self._is_alone and partition.workers > 1 and partition.rank:
            self._lanes, self._waiting = [], deque()  # Until now all workers read the same; the first finishes that.
        self._is_alone = partition.workers == 1
        self._set_lanes(partition.share_of(total))
        for lane in self._lanes:
            while sum(len(rest.rows[0]) for rest in lane) <= self._length and (
                rest := self._waiting.popleft() if self._waiting else self._next(partition)
            ):
                lane.append(rest)
        pieces = [piece for lane in self._lanes for piece in self._advance(lane)]
        if not pieces:
            return None
        lengths, starts, numbers = zip(*((len(one.rows[0]), one.is_start, one.number) for one in pieces), strict=True)
        layout = Layout(lengths, starts, numbers)
        columns = [Column(np.concatenate(rows), layout) for rows in zip(*(one.rows for one in pieces), strict=True)]
        return Minibatch(columns, any(piece.is_sweep_end for piece in pieces))

    def _set_lanes(self, count: int) -> None:
        for rest in itertools.chain.from_iterable(self._lanes[count:]):
            rest.is_start = True
            self._waiting.append(rest)
        self._lanes = self._lanes[:count] + [deque() for _ in range(count - len(self._lanes))]

    def _next(self, partition: Partition) -> _Rest | None:
        origin, minibatch = self._feed.state(), self._feed.read(1, partition)
        if minibatch is None:
            return None
        rows = [rows.toarray() if isinstance(rows, Sparse) else rows for rows, _ in minibatch.columns]
        if len({len(stream) for stream in rows}) > 1:
            sizes = ", ".join(f"{stream.name!r} has {len(own)}" for stream, own in zip(self.streams, rows, strict=True))
            raise ValueError(f"With truncation_length, a sequence needs as many frames in each stream, but {sizes}.")
        return _Rest(rows, _identity(origin, rows[0]), minibatch.is_sweep_end, origin=origin)

    def _advance(self, lane: deque[_Rest]) -> list[_Rest]:
        pieces, room = [], self._length
        while lane and room:
            rest = lane[0]
            if len(rest.rows[0]) <= room:
                pieces.append(lane.popleft())
            else:
                pieces.append(_Rest([rows[:room] for rows in rest.rows], rest.number, False, rest.is_start))
                rest.rows, rest.is_start = [rows[room:] for rows in rest.rows], False
                rest.done, rest.number = rest.done + room, abs(rest.number)
            room -= len(pieces[-1].rows[0])
        return pieces

    def state(self) -> dict[str, int]:
        """The feed's state, which lies after the sequences in the lanes, and where to find these again.

        With several workers the lanes are left out, since all of them restore the first one's checkpoint.
        """
        state = self._feed.state()
        for lane, rests in enumerate([*self._lanes, self._waiting] if self._is_alone else ()):
            for place, rest in enumerate(rests):
                own = {**rest.origin, _DONE: rest.done}
                state |= {f"lane.{lane}.{place}.{key}": value for key, value in own.items()}
        return state

    def restore(self, state: Mapping[str, int]) -> None:
        """Go to a `state`. The sequences in the lanes go on, or begin anew in a model that has not seen them."""
        origins: dict[tuple[int, int], dict[str, int]] = {}
        for match in filter(None, map(_LANE_KEY.fullmatch, state)):
            origins.setdefault((int(match[1]), int(match[2])), {})[match[3]] = state[match[0]]
        lanes: list[deque[_Rest]] = [deque() for _ in range(max(origins, default=(-1,))[0] + 1)]
        before = self._feed.state()
        try:
            for (lane, _), origin in sorted(origins.items()):
                self._feed.restore(origin)
                rest, done = self._next(Partition()), state_value(origin, _DONE)
                if rest is not None and done < len(rest.rows[0]):
                    rest.rows, rest.done = [rows[done:] for rows in rest.rows], done
                    rest.is_start, rest.number = not done, -rest.number
                    lanes[lane].append(rest)
            self._feed.restore(state)
        except BaseException:
            self._feed.restore(before)
            raise
        self._lanes, self._waiting, self._is_alone = lanes, deque(), True

"""The memory in which a plan runs for one minibatch's layouts. The next run takes it over once the last is gone."""

from __future__ import annotations

import array
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cntk._base.shapes import Shape
from cntk._lower.schedule import StepOrder
from cntk._native.job import Backend, Job, LaneCounts, address, empty, shares_of
from cntk._native.plan import Direction, Plan, Work
from cntk._native.statements import CACHE_LINE, Buffer, Origin, Parts, Steps, View
from cntk._native.translation import Minibatch
from cntk._values.arrays import NDArrayView

_EASE_OF_SHARING = 16
"""Once threads are awake for a job, a stage with this many times less work is worth dividing among them."""
_LARGEST_KEPT = 2**24
"""With more floats than this in its arena, a workspace saves too little time to be worth its memory."""


class _Memory:
    """An arena for a tape's hidden buffers, the shared ones first. It is the `spare` one if that is large enough."""

    def __init__(self, direction: Direction, given: Minibatch, backend: Backend, spare: np.ndarray | None) -> None:
        self.direction, self.index, self.given, self._backend = direction, direction.tape.index, given, backend
        rows, lanes = {Origin.SHARE: backend.threads, **given.rows}, given.rows[Origin.LANE]
        counts = np.array([rows[space] for space in direction.spaces], np.int64)[direction.space_numbers]
        before = direction.initial_sizes * lanes
        sizes = (before + direction.sizes * counts + (CACHE_LINE - 1)) & -CACHE_LINE
        ends = sizes.cumsum()
        self._starts, end = ends - sizes + before, int(ends[-1]) if len(ends) else 0
        self.arena = spare if spare is not None and len(spare) >= end else empty(end + end // 4 + 1)
        self.addresses = array.array("q", [0]) * (len(self.index) - len(ends))
        self.addresses.frombytes((self._starts * 4 + address(self.arena)).tobytes())

    def job(self, stages: Sequence[Work]) -> Job:
        """These stages, ready to run."""
        (rows, layouts), backend, sized = self.given, self._backend, []
        for entries, span, cost, per in stages:
            if isinstance(span, Steps):
                counts, total = StepOrder.of(layouts[span.layout], span.backwards).counts, rows[span.layout]
            else:
                counts = [total := span.count * rows[span.of] if isinstance(span, Parts) else rows[span]]
            sized.append((entries, counts, total, cost * rows[per]))
        is_shared = shares_of(backend.threads, sum([total * cost for _, _, total, cost in sized]), backend) > 1
        counted, known = [], dict[tuple[int, ...], LaneCounts]()
        for entries, counts, total, cost in sized:
            cost *= _EASE_OF_SHARING * is_shared
            key = shares_of(counts[0], total * cost, backend), *counts
            if key not in known:
                known[key] = LaneCounts(counts, cost, backend)
            counted.append((entries, known[key]))
        return Job(self.direction.code, counted, self.addresses, self.direction.tape.earlier is not None)

    def shape_of(self, view: View) -> Shape:
        """A view's shape, with an axis for its rows unless it is shared."""
        return view.shape if view.buffer.origin is Origin.SHARED else (self.given.rows[view.buffer.space], *view.shape)

    def rows_of(self, buffer: Buffer, like: View) -> np.ndarray:
        """A hidden buffer's memory."""
        start = self._starts.item(self.index[buffer] - len(self.index))
        return np.ndarray(self.shape_of(like), np.float32, self.arena, 4 * start)


def run_once(direction: Direction, rows: int, arrays: Sequence[np.ndarray], backend: Backend) -> None:
    """Run a tape for a batch of so many rows, with an array for each exposed buffer."""
    memory = _Memory(direction, Minibatch({Origin.SHARED: 1, Origin.LANE: rows}, {}), backend, None)
    memory.addresses[: len(arrays)] = array.array("q", map(address, arrays))
    memory.job(direction.work)()


class Way(_Memory):
    """One way back. `gradients` are those of the plan's inputs, which the next run this way overwrites."""

    def __init__(self, workspace: Workspace, seeded: tuple[tuple[int, bool], ...], spare: np.ndarray | None) -> None:
        plan = workspace.plan
        direction, step = plan.backward(seeded)
        super().__init__(direction, workspace.given, workspace._backend, spare)
        self._job, found = self.job(direction.work), step.gradients
        self._seeds = [(at, self.index[found[plan.results[at].buffer]]) for at, is_ones in seeded if not is_ones]
        self.gradients = [self.rows_of(found[x.buffer], x) if x.buffer in found else None for x in plan.inputs]
        self.lookups = [
            (at, [(y.lines, self.rows_of(found[y.target.buffer], y.target)) for y in step.lookups[x.buffer]])
            for at, x in enumerate(plan.inputs)
            if x.buffer in step.lookups
        ]
        """For the place of each table, the lines that read it, each with the gradient of what they gave."""

    def run(self, earlier: array.array[int], seeds: Mapping[int, Any]) -> None:
        """Go backward from a forward run with these addresses. Seeds are contiguous and writable."""
        self.addresses[: len(earlier)] = earlier
        for at, place in self._seeds:
            self.addresses[place] = address(seeds[at])
        self._job()


class Workspace(_Memory):
    """`key` tells its minibatches from others. The arenas of a `former` workspace are used again."""

    def __init__(self, plan: Plan, given: Minibatch, backend: Backend, key: object, former: Workspace | None) -> None:
        super().__init__(plan.forward, given, backend, former.arena if former else None)
        self.plan, self.key, self.is_worth_keeping = plan, key, len(self.arena) <= _LARGEST_KEPT
        self.user: Callable[[], object] | weakref.ref[Any] = lambda: None
        """Gives the run that may still go backward in it."""
        self.stored: Sequence[np.ndarray] | None = None
        self._ways: dict[tuple[tuple[int, bool], ...], Way] = {}
        self._spare: list[np.ndarray] = (
            [*former._spare, *(way.arena for way in former._ways.values())] if former else []
        )
        is_packed = former is not None and former.plan is plan and former.arena is self.arena
        self._packed_at: int = former._packed_at if former and is_packed else -1
        packs, t = plan.forward.packs, plan.translator
        self._packs = self.job(plan.forward.work[:packs]) if packs else None
        self._job = self.job(plan.forward.work[packs:])
        self._held = {**t.constants, plan.room: empty(backend.threads, plan.room.size)}
        for buffers, make in t.derived.values():
            self._held.update(zip(buffers, make(given), strict=True))
        for buffer, data in self._held.items():
            self.addresses[self.index[buffer]] = address(data)
        self.results = [
            (self.index[x.buffer], self.shape_of(x)) for x in (*plan.results, *(carry.tail for carry in t.carries))
        ]
        """The place and shape of each result, and then of each carry's tail."""
        self.zeros = np.zeros(
            (given.rows[Origin.LANE], max([x.history.size for x in t.carries], default=0)), np.float32
        )

    def run(self) -> list[np.ndarray]:
        """Run forward, once the inputs have their addresses, and return the results and tails in new arrays."""
        made = []
        for place, shape in self.results:
            made.append(data := empty(*shape))
            self.addresses[place] = address(data)
        if self._packs and self._packed_at != (writes := NDArrayView.writes):
            self._packs()
            self._packed_at = writes
        self._job()
        return made

    def backward(self, seeds: Mapping[int, np.ndarray | None]) -> Way:
        """Go backward from the gradients of some results, by index. None stands for all ones."""
        seeded = tuple([(at, seed is None) for at, seed in seeds.items()])
        way = self._ways.get(seeded)
        if way is None:
            way = self._ways[seeded] = Way(self, seeded, self._spare.pop() if self._spare else None)
        way.run(self.addresses, seeds)
        return way

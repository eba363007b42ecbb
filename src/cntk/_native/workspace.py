"""The memory in which a region runs. A run with the same steps as the last takes over all that it does not return."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cntk._base.shapes import Shape
from cntk._native.gradients import BackwardStep
from cntk._native.job import Code, LaneCounts, address, empty, pitch, product_job
from cntk._native.statements import Buffer, Origin, Product
from cntk._values.arrays import NDArrayView

_LARGEST_KEPT = 2**22
"""With more floats than this in its arena, a workspace saves too little time to be worth its memory."""

Gradients = tuple[list[np.ndarray | None], list[np.ndarray]]
"""Those of a region's inputs, None where none is needed or arrives, and those of its initial states."""


class Plan(NamedTuple):
    """The forward code, and the buffers that it exposes, in that order. `kept` are for the weights' gradients."""

    code: Code
    inputs: Mapping[Buffer, Shape]
    states: Sequence[Buffer]
    outputs: Mapping[Buffer, Shape]
    kept: Sequence[Buffer]
    constants: Mapping[Buffer, np.ndarray]
    backward: Callable[[tuple[int, ...]], tuple[Code, BackwardStep]]
    """For the outputs that are seeded. The backward code exposes their gradients first."""


class _Stage:
    """One tape's job, with the memory that stays from run to run."""

    def __init__(self, code: Code, counts: LaneCounts, backwards: bool) -> None:
        self.job, self.counts, self.index = code.job(counts, backwards), counts, code.tape.index
        self.arrays: dict[Buffer, np.ndarray] = {}
        self._copied, self._shared, self._copied_at = [], [], -1
        for matrix in code.tape.matrices:
            (rows, columns), source = matrix.shape, self.index[matrix.source]
            if matrix.transposed or pitch(columns) != columns:
                copy = empty(rows, pitch(columns))
                self.job.addresses[self.index[matrix]], copy = address(copy), copy[:, :columns]
                self._copied.append((copy.T if matrix.transposed else copy, source, matrix.source.is_stored))
            else:
                self._shared.append((self.index[matrix], source))

    def hold(self, buffer: Buffer, data: np.ndarray | None = None) -> None:
        """Give a buffer this memory, or new memory, for all runs."""
        self.arrays[buffer] = empty(self.counts.rows_of(buffer), buffer.size) if data is None else data
        self.job.addresses[self.index[buffer]] = address(self.arrays[buffer])

    def run(self, inputs: Sequence[np.ndarray]) -> None:
        """Bring the matrices up to date from the region's inputs, and run."""
        addresses, writes = self.job.addresses, NDArrayView.writes
        for at, source in self._shared:
            addresses[at] = addresses[source]
        for copy, source, is_stored in self._copied:
            if not is_stored or self._copied_at != writes:
                self.counts.backend.copy(copy, inputs[source].reshape(copy.shape))
        self._copied_at = writes
        self.job()


@np.errstate(all="ignore")
def _total(parts: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """The sum of two or more arrays, as a new one. Infinities give no warning, as they give none in native code."""
    return np.asarray(sum(parts[1:], parts[0]))


class _BackwardStage(_Stage):
    def __init__(self, plan: Plan, seeded: tuple[int, ...], counts: LaneCounts) -> None:
        code, step = plan.backward(seeded)
        super().__init__(code, counts, True)
        self._seeds, made = code.tape.exposed[: len(seeded)], code.tape.exposed[len(seeded) :]
        self._states = [step.gradients[state] for state in plan.states]
        self._inputs = [step.gradients.get(buffer) for buffer in plan.inputs]
        self._returned: dict[Buffer, Shape] = {x: (counts.rows_of(x), x.size) for x in self._states}
        """The gradients that the caller gets, and that so are new in each run."""
        self._summed = [x for x in made if x.origin is Origin.SHARE and counts.shares > 1]
        for gradient, shape in zip(self._inputs, plan.inputs.values(), strict=True):
            if gradient is not None:
                has_rows = gradient.origin is not Origin.SHARE or counts.shares > 1
                self._returned[gradient] = (counts.rows_of(gradient),) * has_rows + shape
        for buffer in made:
            if buffer not in self._returned:
                self.hold(buffer)
        self._products = [
            (self.index[x.right.source], self._product(x, step.gradients[x.target.buffer], plan.inputs[x.right.source]))
            for x in step.products
        ]

    def _product(self, product: Product, gradient: Buffer, shape: Shape) -> Callable[[RegionRun], np.ndarray]:
        """The function for a product's part of its weight's gradient, which is one product over all steps."""
        right, left, held, backend = product.right, product.left.buffer, self.arrays[gradient], self.counts.backend
        rows, order = self.counts.rows * left.size // right.shape[0], -1 if right.transposed else 1
        job, addresses = product_job(rows, right.rows, right.columns, backend), self.job.addresses
        first, second = (self.index[left], self.index[gradient])[::order]

        def multiply(run: RegionRun) -> np.ndarray:
            if job is None:
                x, y = (run.value_of(left), held)[::order]
                return backend.transposed_product(x.reshape(rows, -1), y.reshape(rows, -1)).reshape(shape)
            result, at = empty(*shape), job.addresses
            at[0], at[1], at[2] = address(result), addresses[first], addresses[second]
            job()
            return result

        return multiply

    def __call__(self, run: RegionRun, seeds: Mapping[int, np.ndarray | None]) -> Gradients:
        addresses, lanes, found = self.job.addresses, self.counts.lanes, dict[Buffer | None, np.ndarray]()
        earlier = run.workspace.job.addresses
        addresses[: len(earlier)] = earlier
        for buffer, seed in zip(self._seeds, seeds.values(), strict=True):
            if seed is None and buffer not in self.arrays:
                self.hold(buffer, np.ones((self.counts.rows, buffer.size), np.float32))
            addresses[self.index[buffer]] = address(self.arrays[buffer] if seed is None else seed)
        for buffer, shape in self._returned.items():
            data = found[buffer] = empty(*shape)
            if buffer.is_cleared:
                data.fill(0)
            addresses[self.index[buffer]] = address(data) + 4 * lanes * buffer.size * buffer.is_state
        self.run(run.inputs)

        for buffer in self._summed:
            found[buffer] = _total(found[buffer])
        gradients = list(map(found.get, self._inputs))
        for source, multiply in self._products:
            part, other = multiply(run), gradients[source]
            gradients[source] = part if other is None else _total([other, part])
        return gradients, [found[state][:lanes] for state in self._states]


class Workspace(_Stage):
    """The forward stage for one schedule, which `key` tells from others, and its backward stages."""

    user: weakref.ref[RegionRun]

    def __init__(self, plan: Plan, counts: LaneCounts, key: Hashable) -> None:
        super().__init__(plan.code, counts, False)
        self.plan, self.key, self.is_worth_keeping = plan, key, len(self.job.arena) <= _LARGEST_KEPT
        self.output_shapes = [(counts.rows, *shape) for shape in plan.outputs.values()]
        self.stages: dict[tuple[int, ...], _BackwardStage] = {}
        for buffer in (*plan.kept, *plan.constants):
            self.hold(buffer, plan.constants.get(buffer))


class RegionRun:
    """One forward run: its `outputs` and `states`, with a row for each frame. It has a workspace while it lives."""

    def __init__(self, workspace: Workspace, inputs: Sequence[np.ndarray], initials: Sequence[np.ndarray]) -> None:
        self.workspace, self.inputs, counts = workspace, inputs, workspace.counts
        workspace.user = weakref.ref(self)
        self.outputs = [empty(*shape) for shape in workspace.output_shapes]
        self.states = []
        for state, initial in zip(workspace.plan.states, initials, strict=True):
            rows = empty(counts.rows_of(state), *initial.shape[1:])
            rows[: counts.lanes] = initial
            self.states.append(rows[counts.lanes :])
        self._given, addresses = (*inputs, *self.states, *self.outputs), workspace.job.addresses
        for place, data in enumerate(self._given):
            addresses[place] = address(data)
        workspace.run(inputs)

    def value_of(self, buffer: Buffer) -> np.ndarray:
        """The rows of an exposed buffer."""
        place = self.workspace.index[buffer]
        return self._given[place] if place < len(self._given) else self.workspace.arrays[buffer]

    def backward(self, seeds: Mapping[int, np.ndarray | None]) -> Gradients:
        """Go backward from the gradients of some outputs, by index. None stands for all ones."""
        workspace, seeded = self.workspace, tuple(seeds)
        if seeded not in workspace.stages:
            workspace.stages[seeded] = _BackwardStage(workspace.plan, seeded, workspace.counts)
        return workspace.stages[seeded](self, seeds)

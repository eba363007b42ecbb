"""The memory in which a region runs. A run with the same steps as the last takes over all that it does not return."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from cntk._base.shapes import Shape
from cntk._native.gradients import Backward
from cntk._native.statements import Buffer, Origin, Product
from cntk._native.tape import Steps, Tape, empty, pitch, weight_gradient
from cntk._values.arrays import NDArrayView

_LARGEST_KEPT = 2**22
"""With more floats than this in its arena, a workspace saves too little time to be worth its memory."""


class BackwardPlan(NamedTuple):
    """The backward tape for some seeded outputs. It exposes their gradients, the `seeds`, and those it `makes`."""

    tape: Tape
    derived: Backward
    seeds: list[Buffer]
    makes: list[Buffer]


class ForwardPlan(NamedTuple):
    """The forward tape, and the buffers that it exposes, in that order. `kept` are for the weights' gradients."""

    tape: Tape
    inputs: Mapping[Buffer, Shape]
    states: Sequence[Buffer]
    outputs: Mapping[Buffer, Shape]
    kept: Sequence[Buffer]
    constants: Mapping[Buffer, Tensor]
    backward: Callable[[tuple[int, ...]], BackwardPlan]


class _Stage:
    """One tape's job, with the memory that stays from run to run."""

    def __init__(self, tape: Tape, steps: Steps, backwards: bool) -> None:
        self.job, self.steps, self._index = tape.job(steps, backwards), steps, tape.index
        self.tensors: dict[Buffer, Tensor] = {}
        self._copied, self._shared = [], []
        self._copied_at, self._originals = -1, dict[int, Tensor]()
        """A copy stays good while it is of the same tensor and no stored value has been written to."""
        for matrix in tape.matrices:
            rows, columns = matrix.shape
            if matrix.transposed or pitch(columns) != columns:
                copy = empty(rows, pitch(columns))[:, :columns]
                self.job.addresses[tape.index[matrix]] = copy.data_ptr()
                self._copied.append((copy.t() if matrix.transposed else copy, matrix.source))
            else:
                self._shared.append((tape.index[matrix], matrix.source))

    def hold(self, buffer: Buffer, tensor: Tensor | None = None) -> Tensor:
        """Give a buffer this memory, or new memory, for all runs."""
        tensor = self.tensors[buffer] = empty(self.steps.rows_of(buffer), buffer.size) if tensor is None else tensor
        self.job.addresses[self._index[buffer]] = tensor.data_ptr()
        return tensor

    def run(self, inputs: Sequence[Tensor]) -> None:
        """Bring the matrices up to date from the region's inputs, and run."""
        addresses = self.job.addresses
        for at, source in self._shared:
            addresses[at] = addresses[source]
        writes = NDArrayView.writes
        is_current = self._copied_at == writes
        for copy, source in self._copied:
            if not is_current or self._originals[id(copy)] is not inputs[source]:
                self._originals[id(copy)] = inputs[source]
                copy.copy_(inputs[source].view_as(copy))
        self._copied_at = writes
        self.job()


class _Returned(NamedTuple):
    """A gradient that the caller gets, and so is new in each run."""

    buffer: Buffer
    place: int
    shape: Shape
    is_cleared: bool


class _BackwardStage(_Stage):
    def __init__(self, forward: ForwardPlan, plan: BackwardPlan, steps: Steps) -> None:
        super().__init__(plan.tape, steps, True)
        self._gradients, self._states = plan.derived.gradients, forward.states
        self._seeds = [(plan.tape.index[buffer], buffer) for buffer in plan.seeds]
        self._inputs = [self._gradients.get(buffer) for buffer in forward.inputs]
        self._summed = [steps.shares > 1 and buffer.origin is Origin.SHARED for buffer in forward.inputs]
        shapes: dict[Buffer, Shape] = {self._gradients[x]: (steps.rows_of(x), x.size) for x in forward.states}
        for (buffer, shape), gradient, summed in zip(forward.inputs.items(), self._inputs, self._summed, strict=True):
            if gradient is not None:
                shapes[gradient] = (steps.rows_of(gradient),) * (summed or buffer.origin is not Origin.SHARED) + shape
        self._returned = [
            _Returned(buffer, plan.tape.index[buffer], shape, buffer in plan.derived.cleared_once)
            for buffer, shape in shapes.items()
        ]
        for buffer in plan.makes:
            if buffer not in shapes:
                self.hold(buffer)
        self._products = [self._product(product, list(forward.inputs.values())) for product in plan.derived.products]

    def _product(self, product: Product, shapes: Sequence[Shape]) -> tuple[int, Buffer, Callable[[Tensor], Tensor]]:
        """Which input is the weight, which buffer it multiplied, and the function from that one to its gradient."""
        right, left = product.right, product.left.buffer
        rows = self.steps.rows * left.size // right.shape[0]
        multiply = weight_gradient(rows, right.rows, right.columns, shapes[right.source])
        y = self.tensors[self._gradients[product.target.buffer]]
        return right.source, left, (lambda x: multiply(y, x)) if right.transposed else (lambda x: multiply(x, y))

    def __call__(self, run: Run, seeds: Sequence[Tensor | None]) -> tuple[list[Tensor | None], list[Tensor]]:
        addresses, lanes, found = self.job.addresses, self.steps.lanes, {}
        earlier = run.workspace.job.addresses
        addresses[: len(earlier)] = earlier
        for (place, buffer), seed in zip(self._seeds, seeds, strict=True):
            if seed is None:
                seed = self.tensors[buffer] if buffer in self.tensors else self.hold(buffer).fill_(1)
            addresses[place] = seed.data_ptr()
        for buffer, place, shape, is_cleared in self._returned:
            tensor = found[buffer] = empty(*shape).zero_() if is_cleared else empty(*shape)
            addresses[place] = tensor.data_ptr() + 4 * lanes * buffer.size * buffer.is_state
        self.run(run.inputs)

        gradients: list[Tensor | None] = [
            None if buffer is None else found[buffer].sum(0) if summed else found[buffer]
            for buffer, summed in zip(self._inputs, self._summed, strict=True)
        ]
        for source, left, multiply in self._products:
            part, other = multiply(run.value_of(left)), gradients[source]
            gradients[source] = part if other is None else other + part
        return gradients, [found[self._gradients[state]][:lanes] for state in self._states]


class Workspace(_Stage):
    """The forward stage for one schedule, which `key` tells from others, and its backward stages."""

    user: weakref.ref[Run]

    def __init__(self, plan: ForwardPlan, steps: Steps, key: Hashable) -> None:
        super().__init__(plan.tape, steps, False)
        self.plan, self.key, self.is_worth_keeping = plan, key, len(self.job.arena) <= _LARGEST_KEPT
        self.output_shapes = [(steps.rows, *shape) for shape in plan.outputs.values()]
        self.stages: dict[tuple[int, ...], _BackwardStage] = {}
        for buffer in (*plan.kept, *plan.constants):
            self.hold(buffer, plan.constants.get(buffer))


class Run:
    """One forward run: its `outputs` and `states`, with a row for each frame. It has a workspace while it lives."""

    def __init__(self, workspace: Workspace, inputs: Sequence[Tensor], initials: Sequence[Tensor]) -> None:
        self.workspace, self.inputs, steps = workspace, inputs, workspace.steps
        workspace.user = weakref.ref(self)
        self.outputs = [empty(*shape) for shape in workspace.output_shapes]
        self.states = []
        for state, initial in zip(workspace.plan.states, initials, strict=True):
            rows = empty(steps.rows_of(state), state.size)
            rows[: steps.lanes].view(initial.shape).copy_(initial)
            self.states.append(rows[steps.lanes :])
        self._given, addresses = (*inputs, *self.states, *self.outputs), workspace.job.addresses
        for place, tensor in enumerate(self._given):
            addresses[place] = tensor.data_ptr()
        workspace.run(inputs)

    def value_of(self, buffer: Buffer) -> Tensor:
        """The rows of an exposed buffer."""
        place = self.workspace.plan.tape.index[buffer]
        return self._given[place] if place < len(self._given) else self.workspace.tensors[buffer]

    def backward(self, seeds: Mapping[int, Tensor | None]) -> tuple[list[Tensor | None], list[Tensor]]:
        """The gradients of the inputs and of the initial states, given contiguous ones, or None for ones, by output."""
        workspace, seeded = self.workspace, tuple(seeds)
        if seeded not in workspace.stages:
            workspace.stages[seeded] = _BackwardStage(workspace.plan, workspace.plan.backward(seeded), workspace.steps)
        return workspace.stages[seeded](self, list(seeds.values()))

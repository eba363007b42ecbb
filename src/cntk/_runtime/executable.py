"""A program made ready to run on one device, in one mode, and one run of it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import cntk._runtime.kernels  # noqa: F401
from cntk._graph.variables import Variable
from cntk._lower.program import LayoutSlot, Loop, Program
from cntk._runtime.calls import Call, Planner, interpret
from cntk._runtime.codegen import generate
from cntk._runtime.context import Context
from cntk._runtime.loops import StepwiseLoop
from cntk._runtime.timing import is_timing_nodes
from cntk._values.arrays import NDArrayView
from cntk._values.batches import Batch
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

_mode = {"tuned": os.environ.get("RECNTK_INTERPRETER", "0") in ("", "0")}


def is_tuned() -> bool:
    """Whether programs take the fast paths. `RECNTK_INTERPRETER=1` in the environment turns them off."""
    return _mode["tuned"] and not is_timing_nodes()


@contextlib.contextmanager
def interpreter() -> Iterator[None]:
    """Within the `with` block, run everything on the plain interpreter."""
    before, _mode["tuned"] = _mode["tuned"], False
    try:
        yield
    finally:
        _mode["tuned"] = before


def to_host(data: Tensor | Sparse) -> np.ndarray | Sparse:
    """A copy of run-time data that nothing else refers to."""
    if isinstance(data, Sparse):
        return data.copy()
    return np.array((data.to_dense() if data.is_sparse else data).numpy(force=True), order="C")


class Pass:
    """One forward run: the value and layout of each result, and the means to go backward."""

    def __init__(self, context: Context, returned: Sequence[Any], leaves: Mapping[Variable, Tensor]) -> None:
        half = len(returned) // 2
        self.values: Sequence[Any] = returned[:half]
        self.layouts: Sequence[Layout | None] = returned[half:]
        self.context, self._leaves = context, leaves
        self._deferred, context.deferred = context.deferred, []

    def batch(self, index: int) -> Batch:
        """A copy of one result in host memory."""
        return Batch(to_host(self.values[index]), self.layouts[index])

    def gradients(
        self, roots: Mapping[int, Tensor | None], wrt: Sequence[Variable], keep: bool = False
    ) -> list[Tensor | None]:
        """The gradient of each of `wrt`, given those of some results, where None stands for all ones.

        A gradient is None where the results do not depend on the variable, and a sparse COO tensor where only some
        rows of a parameter were read. It may share memory with others, so it must not be written to.
        """
        live = [(self.values[i], seed) for i, seed in roots.items() if getattr(self.values[i], "requires_grad", False)]
        reached = [variable for variable in wrt if variable in self._leaves]
        if not live or not (reached or self.context.anchors):
            return [None] * len(wrt)
        found = torch.autograd.grad(
            [value for value, _ in live],
            [self._leaves[variable] for variable in reached] + self.context.anchors,
            [torch.ones_like(value) if seed is None else seed for value, seed in live],
            retain_graph=keep,
            allow_unused=True,
        )
        by_variable = dict(zip(reached, found, strict=False))
        return [by_variable.get(variable) for variable in wrt]

    def finish(self) -> None:
        """Carry out the writes that were put off, such as those of `assign`."""
        while self._deferred:
            self._deferred.pop(0)()


class Executable:
    """Runs a program on batches given in the order of its arguments, of which the same ones are always sparse."""

    def __init__(self, program: Program, context: Context, wrt: Sequence[Variable], sparse: Sequence[bool]) -> None:
        self.program, self.context, self._wrt = program, context, set(wrt)
        self._arguments = list(program.arguments)
        self._layout_sources = {slot.layout: i for i, slot in reversed(list(enumerate(program.arguments.values())))}
        self._layout_sources.pop(None, None)
        self._stored: list[Tensor] = []
        self._leaves: dict[Variable, Tensor] = {}
        self._bound_at = -1

        assemble = generate if context.tuned else interpret
        planner = Planner(
            context, {slot for slot, flag in zip(program.arguments.values(), sparse, strict=True) if flag}
        )
        for step in program.steps:
            if isinstance(step, Loop):
                arguments = (step.layout, *map(planner.dense, step.inputs), *(slot.layout for slot in step.inputs))
                planner.calls.append(Call(StepwiseLoop(step, context, assemble), arguments, step.outputs))
            else:
                planner.add(step)
        layouts: list[LayoutSlot | None] = list(self._layout_sources)
        parameters = [*program.arguments.values(), *layouts, *program.stored.values()]
        self._run = assemble(planner.calls, parameters, [*program.results, *(slot.layout for slot in program.results)])

    def _bind_stored(self) -> None:
        self._stored = [variable.get_value().tensor(self.context.device) for variable in self.program.stored]
        for index, variable in enumerate(self.program.stored):
            if variable in self._wrt:
                # `data` shares the memory but not the version count, so an update does not spoil another's backward.
                self._stored[index] = self._leaves[variable] = self._stored[index].data.requires_grad_()
        self._bound_at = NDArrayView.moves

    def __call__(self, batches: Sequence[Batch]) -> Pass:
        """Run forward."""
        if self._bound_at != NDArrayView.moves:
            self._bind_stored()
        context, leaves = self.context, self._leaves
        inputs: list[Any] = [data if isinstance(data, Sparse) else context.tensor(data) for data, _ in batches]
        layouts = [batches[index].layout for index in self._layout_sources.values()]
        context.deferred = []
        if not context.training:
            return Pass(context, self._run(*inputs, *layouts, *self._stored), leaves)
        for variable, tensor in zip(self._arguments, inputs, strict=True):
            if variable in self._wrt:
                leaves = {**leaves, variable: tensor.requires_grad_()}
        with torch.enable_grad():
            return Pass(context, self._run(*inputs, *layouts, *self._stored), leaves)

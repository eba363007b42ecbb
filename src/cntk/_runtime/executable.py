"""A program as calls of PyTorch's kernels, on one device and in one mode, with gradients by autograd."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import cntk._runtime.kernels  # noqa: F401
from cntk._base.shapes import Shape
from cntk._graph.variables import Variable
from cntk._lower.execution import Pass, Seeds
from cntk._lower.program import Loop, Program, Step
from cntk._native.statements import Unsupported
from cntk._runtime import winograd
from cntk._runtime.fusion import fuse, lstm
from cntk._runtime.fusion.loops import TunedLoop
from cntk._runtime.interpreter import Planner, Ref, generate, interpret
from cntk._runtime.kernel import Context, Run
from cntk._runtime.loops import StepwiseLoop
from cntk._runtime.native import NativeLoop, loop_program
from cntk._values.arrays import NDArrayView
from cntk._values.batches import Batch
from cntk._values.devices import CPU
from cntk._values.sparse import Sparse


class Executable:
    """Runs a program as a `Runner` does. If it `compiles`, loops and convolutions that gain are native code."""

    def __init__(
        self, program: Program, context: Context, wrt: Collection[Variable], sparse: Sequence[bool], compiles: bool
    ) -> None:
        self.program, self.context, self._wrt, self._sparse = program, context, wrt, sparse
        arguments = list(enumerate(program.arguments.items()))
        self._layout_sources = {slot.layout: index for index, (_, slot) in reversed(arguments) if slot.layout}
        self._tracked = [(index, variable) for index, (variable, _) in arguments if variable in self._wrt]
        self._has_loops = any(isinstance(step, Loop) for step in program.steps)
        self._stored: list[Tensor] = []
        self._leaves: dict[Variable, Tensor] = {}
        self._bound_at = -1
        self._shapes: list[Shape] = []
        self._loop_kinds: dict[Loop, type[StepwiseLoop]] = {}
        if compiles:
            context.winograd = winograd
            self._choose_native_loops()
        tuned = fuse(program, context, self._loop_kinds.__contains__) if context.tuned else program
        self._run, self._fewest_steps = self._assemble(tuned), lstm.fewest_steps(tuned) if context.device == CPU else 0
        self._short_run: Run | None = None

    def _run_for(self, steps: int) -> Run:
        """On short sequences, LSTMs run as loops."""
        if not 0 < steps < self._fewest_steps:
            return self._run
        if self._short_run is None:
            self._short_run = self._assemble(fuse(self.program, self.context, lambda loop: True))
        return self._short_run

    def _assemble(self, program: Program, elsewhere: Mapping[Step, Context] = {}) -> Run:
        assemble, stepwise = (generate, TunedLoop) if self.context.tuned else (interpret, StepwiseLoop)
        arguments = list(program.arguments.values())
        planner = Planner(self.context, {slot for slot, flag in zip(arguments, self._sparse, strict=True) if flag})
        for step in program.steps:
            planner.context = elsewhere.get(step, self.context)
            if isinstance(step, Loop):
                planner.add_loop(step, self._loop_kinds.get(step, stepwise)(step, self.context, assemble))
            else:
                planner.add(step)
        parameters: list[Ref] = [*arguments, *self._layout_sources, *program.stored.values()]
        return assemble(planner.calls, parameters, [*program.results, *(slot.layout for slot in program.results)])

    def _choose_native_loops(self) -> None:
        for loop in (step for step in self.program.steps if isinstance(step, Loop)):
            try:
                loop_program(loop, self.context)
                self._loop_kinds[loop] = NativeLoop
            except Unsupported as reason:
                self.context.decline(loop.delays[0].output.origin, reason)

    def _bind_stored(self) -> None:
        plain = [variable.get_value().tensor(self.context.device) for variable in self.program.stored]
        # `data` shares the memory but not the version count, so an update does not spoil another's backward pass.
        pairs = list(zip(self.program.stored, plain, strict=True))
        self._leaves = {variable: tensor.data.requires_grad_() for variable, tensor in pairs if variable in self._wrt}
        self._stored = [self._leaves.get(variable, tensor) for variable, tensor in pairs]
        self._bound_at = NDArrayView.moves

    def __call__(self, batches: Sequence[Batch]) -> Pass:
        """Run forward."""
        if self._bound_at != NDArrayView.moves:
            self._bind_stored()
        steps = max([layout.longest for _, layout in batches if layout], default=0) if self._has_loops else 0
        context, leaves = self.context, self._leaves
        inputs: list[Any] = [data if isinstance(data, Sparse) else context.tensor(data) for data, _ in batches]
        layouts = [batches[index].layout for index in self._layout_sources.values()]
        if self._tracked:
            leaves = {**leaves, **{variable: inputs[index].requires_grad_() for index, variable in self._tracked}}
        context.deferred = []
        if context.is_step and (shapes := [x.shape for x in inputs]) != self._shapes:
            self._shapes = shapes
            context.blocks.clear()
        callers_mode = torch.is_grad_enabled()
        try:
            # Unlike a `with` block, this gives the caller's mode back wherever a Ctrl-C strikes.
            torch._C._set_grad_enabled(context.training)
            returned = self._run_for(steps)(*inputs, *layouts, *self._stored)
            if context.to_carry:
                context.carried.update(context.to_carry)
        finally:
            torch._C._set_grad_enabled(callers_mode)
            context.to_carry.clear()
        if context.is_step:
            context.blocks.fence()
        values = returned[: len(returned) // 2]
        backward = functools.partial(_by_autograd, values, leaves, context)
        deferred, context.deferred = context.deferred, []
        return Pass(values, returned[len(values) :], backward, deferred)


def _by_autograd(
    values: Sequence[Any],
    leaves: Mapping[Variable, Tensor],
    context: Context,
    seeds: Seeds,
    wrt: Sequence[Variable],
    keep: bool,
) -> Mapping[Variable, Tensor | None]:
    """A `Backward` once its first three arguments are bound."""
    live = [(values[index], seed) for index, seed in seeds.items() if getattr(values[index], "requires_grad", False)]
    reached = [variable for variable in wrt if variable in leaves]
    if not live or not (reached or context.anchors):
        return {}
    roots, wanted = [value for value, _ in live], [*[leaves[variable] for variable in reached], *context.anchors]
    given = [torch.ones_like(value) if seed is None else context.tensor(seed) for value, seed in live]
    return dict(zip(reached, gradients_of(roots, given, wanted, keep), strict=False))


def gradients_of(roots: list[Tensor], seeds: list[Tensor], wanted: list[Tensor], keep: bool) -> Sequence[Any]:
    """`torch.autograd.grad`, which would load SymPy to compare shapes. That takes a second and adds warning filters.

    It runs on the caller's thread. A GPU's own autograd thread frees the pass after the caller has gone on, and aborts
    the process if Python is exiting by then.
    """
    with torch.autograd.set_multithreading_enabled(False):
        return torch.autograd.graph._engine_run_backward(
            tuple(roots),
            tuple(seeds),
            keep_graph=keep,
            create_graph=False,
            inputs=tuple(wanted),
            allow_unreachable=True,
            accumulate_grad=False,
        )

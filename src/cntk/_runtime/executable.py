"""A program made ready to run on one device, in one mode."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

import cntk._runtime.kernels  # noqa: F401
from cntk._base.shapes import Shape
from cntk._graph.variables import Variable
from cntk._lower.program import Loop, Program
from cntk._runtime.context import Context
from cntk._runtime.forward_pass import Pass, by_autograd
from cntk._runtime.fusion import fuse, lstm
from cntk._runtime.fusion.loops import TunedLoop
from cntk._runtime.interpreter import Planner, Ref, generate, interpret
from cntk._runtime.kernel import Run
from cntk._runtime.loops import StepwiseLoop
from cntk._runtime.paths import EFFORT_OF_A_STEP, HOT_AFTER_CALLS, HOT_AFTER_STEPS
from cntk._values.arrays import NDArrayView
from cntk._values.batches import Batch
from cntk._values.devices import CPU
from cntk._values.sparse import Sparse

if TYPE_CHECKING:
    from cntk._native.programs import NativeProgram


class Executable:
    """Runs a program on batches given in the order of its arguments, of which the same ones are always sparse."""

    def __init__(
        self, program: Program, context: Context, wrt: Sequence[Variable], sparse: Sequence[bool], path: str
    ) -> None:
        self.program, self.context, self._wrt, self._sparse = program, context, set(wrt), sparse
        arguments = list(enumerate(program.arguments.items()))
        self._layout_sources = {slot.layout: index for index, (_, slot) in reversed(arguments) if slot.layout}
        self._tracked = [(index, variable) for index, (variable, _) in arguments if variable in self._wrt]
        self._has_loops = any(isinstance(step, Loop) for step in program.steps)
        self._plain: list[Tensor] = []
        self._stored: list[Tensor] = []
        self._leaves: dict[Variable, Tensor] = {}
        self._bound_at = -1
        self._shapes: list[Shape] = []
        self._calls = self._steps = 0
        self._warming = path == "auto" and context.device == CPU
        self._native: NativeProgram | None = None
        self._prepare(lambda loop: None)
        if path == "native" and context.device == CPU:
            self._go_native()

    def _prepare(self, native_loop: Callable[[Loop], type[StepwiseLoop] | None]) -> None:
        """Assemble the program, and get ready to do so again with its LSTMs as loops, for short sequences."""
        program, context = self.program, self.context
        tuned = fuse(program, context, lambda loop: native_loop(loop) is not None) if context.tuned else program
        fewest_steps = lstm.fewest_steps(tuned) if context.device == CPU else 0
        self._run, self._fewest_steps, self._native_loop = self._assemble(tuned, native_loop), fewest_steps, native_loop
        self._short_run: Run | None = None

    def _run_for(self, steps: int) -> Run:
        if not 0 < steps < self._fewest_steps:
            return self._run
        if self._short_run is None:
            self._short_run = self._assemble(fuse(self.program, self.context, lambda loop: True), self._native_loop)
        return self._short_run

    def _assemble(self, program: Program, native_loop: Callable[[Loop], type[StepwiseLoop] | None]) -> Run:
        assemble, stepwise = (generate, TunedLoop) if self.context.tuned else (interpret, StepwiseLoop)
        arguments = list(program.arguments.values())
        planner = Planner(self.context, {slot for slot, flag in zip(arguments, self._sparse, strict=True) if flag})
        for step in program.steps:
            if isinstance(step, Loop):
                planner.add_loop(step, (native_loop(step) or stepwise)(step, self.context, assemble))
            else:
                planner.add(step)
        parameters: list[Ref] = [*arguments, *self._layout_sources, *program.stored.values()]
        return assemble(planner.calls, parameters, [*program.results, *(slot.layout for slot in program.results)])

    def _go_native(self) -> None:
        from cntk._native import loops, programs, statements

        self.context.is_native = True
        if self._has_loops:
            self._prepare(lambda loop: loops.NativeLoop if loops.suits(loop) else None)
        else:
            with contextlib.suppress(statements.Unsupported):
                self._native = programs.NativeProgram(self.program, self._wrt, self._sparse, self.context)
        self._warming = False

    @property
    def hot_counts(self) -> list[int]:
        """The calls and the loop steps that have counted towards going native."""
        return [self._calls, self._steps]

    @hot_counts.setter
    def hot_counts(self, counts: Sequence[int]) -> None:
        self._calls, self._steps = counts

    def _warm_up(self, steps: int) -> None:
        self._calls, self._steps = self._calls + 1, self._steps + steps
        if self._calls > HOT_AFTER_CALLS or self._steps > HOT_AFTER_STEPS:
            self._go_native()

    def _bind_stored(self) -> None:
        self._plain = [variable.get_value().tensor(self.context.device) for variable in self.program.stored]
        # `data` shares the memory but not the version count, so an update does not spoil another's backward pass.
        pairs = list(zip(self.program.stored, self._plain, strict=True))
        self._leaves = {variable: tensor.data.requires_grad_() for variable, tensor in pairs if variable in self._wrt}
        self._stored = [self._leaves.get(variable, tensor) for variable, tensor in pairs]
        self._bound_at = NDArrayView.moves

    def __call__(self, batches: Sequence[Batch]) -> Pass:
        """Run forward."""
        if self._bound_at != NDArrayView.moves:
            self._bind_stored()
        steps = max([layout.longest for _, layout in batches if layout], default=0) if self._has_loops else 0
        if self._warming:
            self._warm_up(steps)
        if self._native is not None and self._native.takes(batches):
            return self._native.run(batches, self._plain)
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
            context.to_carry = {}
        if self._warming:
            self._steps, context.effort = self._steps + context.effort // EFFORT_OF_A_STEP, 0
        if context.is_step:
            context.blocks.fence()
        values = returned[: len(returned) // 2]
        return Pass(context, values, returned[len(values) :], functools.partial(by_autograd, values, leaves, context))

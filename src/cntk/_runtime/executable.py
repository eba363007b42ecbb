"""A program made ready to run on one device, in one mode."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

import cntk._runtime.kernels  # noqa: F401
from cntk._graph.variables import Variable
from cntk._lower.program import Loop, Program
from cntk._runtime.calls import Planner, Ref, interpret
from cntk._runtime.codegen import generate
from cntk._runtime.context import Context
from cntk._runtime.fusion import fuse, lstm
from cntk._runtime.fusion.loops import TunedLoop
from cntk._runtime.kernel import Run
from cntk._runtime.loops import StepwiseLoop
from cntk._runtime.memory import collector_paused, keep_freed_memory
from cntk._runtime.passes import Pass, by_autograd
from cntk._runtime.paths import EFFORT_OF_A_STEP, HOT_AFTER_CALLS, HOT_AFTER_STEPS
from cntk._values.arrays import NDArrayView
from cntk._values.batches import Batch
from cntk._values.devices import CPU
from cntk._values.sparse import Sparse

if TYPE_CHECKING:
    from cntk._runtime.native.programs import NativeProgram


class Executable:
    """Runs a program on batches given in the order of its arguments, of which the same ones are always sparse."""

    def __init__(
        self, program: Program, context: Context, wrt: Sequence[Variable], sparse: Sequence[bool], path: str
    ) -> None:
        keep_freed_memory()
        self.program, self.context, self._wrt, self._sparse = program, context, set(wrt), sparse
        arguments = list(enumerate(program.arguments.items()))
        self._layout_sources = {slot.layout: index for index, (_, slot) in reversed(arguments) if slot.layout}
        self._tracked = [(index, variable) for index, (variable, _) in arguments if variable in self._wrt]
        self._has_loops = any(isinstance(step, Loop) for step in program.steps)
        self._plain: list[Tensor] = []
        self._stored: list[Tensor] = []
        self._leaves: dict[Variable, Tensor] = {}
        self._bound_at = -1
        self._calls = self._steps = 0
        self._warming = path == "auto" and context.device == CPU
        self._native: NativeProgram | None = None
        self._prepare(lambda loop: None)
        if path == "native" and context.device == CPU:
            self._go_native()

    def _prepare(self, native_loop: Callable[[Loop], type[StepwiseLoop] | None]) -> None:
        """Assemble the program, and get ready to do so again with its LSTMs as loops, for short sequences."""
        program, context = self.program, self.context
        with collector_paused():
            tuned = fuse(program, context, lambda loop: native_loop(loop) is not None) if context.tuned else program
            self._run = self._assemble(tuned, native_loop)
        self._fewest_steps = lstm.fewest_steps(tuned) if context.device == CPU else 0
        self._short_run: Callable[[], Run] = functools.cache(
            lambda: self._assemble(fuse(program, context, lambda loop: True), native_loop)
        )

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
        from cntk._runtime.native import loops, programs, statements

        self._warming, self.context.is_native = False, True
        if self._has_loops:
            self._prepare(lambda loop: loops.NativeLoop if loops.suits(loop) else None)
        else:
            with contextlib.suppress(statements.Unsupported):
                self._native = programs.NativeProgram(self.program, self._wrt, self._sparse, self.context)

    @property
    def warmth(self) -> list[int]:
        """The calls and the loop steps that have counted towards going native."""
        return [self._calls, self._steps]

    @warmth.setter
    def warmth(self, counts: Sequence[int]) -> None:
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
        run = self._short_run() if 0 < steps < self._fewest_steps else self._run
        with torch.set_grad_enabled(context.training):
            returned = run(*inputs, *layouts, *self._stored)
        if self._warming:
            self._steps, context.effort = self._steps + context.effort // EFFORT_OF_A_STEP, 0
        values = returned[: len(returned) // 2]
        return Pass(context, values, returned[len(values) :], functools.partial(by_autograd, values, leaves, context))

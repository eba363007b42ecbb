"""A program made ready to run on one device, in one mode."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

import cntk._runtime.kernels  # noqa: F401
from cntk._base.shapes import Shape
from cntk._graph.variables import Variable
from cntk._lower.program import Loop, Program
from cntk._lower.text import Remark, program_text
from cntk._native.statements import Unsupported
from cntk._runtime.forward_pass import Pass, by_autograd
from cntk._runtime.fusion import fuse, lstm
from cntk._runtime.fusion.loops import TunedLoop
from cntk._runtime.interpreter import Planner, Ref, generate, interpret
from cntk._runtime.kernel import Context, Run
from cntk._runtime.loops import StepwiseLoop
from cntk._runtime.paths import EFFORT_OF_A_STEP, HOT_AFTER_CALLS, HOT_AFTER_STEPS
from cntk._values.arrays import NDArrayView
from cntk._values.batches import Batch
from cntk._values.devices import CPU
from cntk._values.sparse import Sparse

if TYPE_CHECKING:
    from cntk._runtime.native import NativeProgram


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
        self._arrays: list[np.ndarray] = []
        self._stored: list[Tensor] = []
        self._leaves: dict[Variable, Tensor] = {}
        self._bound_at = -1
        self._shapes: list[Shape] = []
        self.hot_counts = [0, 0]
        """The calls and the loop steps that have counted towards going native."""
        self._warming = path == "auto" and context.device == CPU
        self._native: NativeProgram | None = None
        self._loop_kinds: dict[Loop, type[StepwiseLoop]] = {}
        self._explained: dict[Remark, None] | None = {} if os.environ.get("RECNTK_EXPLAIN") else None
        self._prepare()
        if context.device != CPU:
            context.decline(None, "it runs on a GPU")
        elif path == "native":
            self._go_native()
        else:
            context.decline(None, "it is not hot yet" if self._warming else f"the path is {path!r}")

    def _prepare(self) -> None:
        """Assemble the program, and get ready to do so again with its LSTMs as loops, for short sequences."""
        program, context = self.program, self.context
        tuned = fuse(program, context, self._loop_kinds.__contains__) if context.tuned else program
        self._run, self._fewest_steps = self._assemble(tuned), lstm.fewest_steps(tuned) if context.device == CPU else 0
        self._short_run: Run | None = None

    def _run_for(self, steps: int) -> Run:
        if not 0 < steps < self._fewest_steps:
            return self._run
        if self._short_run is None:
            self._short_run = self._assemble(fuse(self.program, self.context, lambda loop: True))
        return self._short_run

    def _assemble(self, program: Program) -> Run:
        assemble, stepwise = (generate, TunedLoop) if self.context.tuned else (interpret, StepwiseLoop)
        arguments = list(program.arguments.values())
        planner = Planner(self.context, {slot for slot, flag in zip(arguments, self._sparse, strict=True) if flag})
        for step in program.steps:
            if isinstance(step, Loop):
                planner.add_loop(step, self._loop_kinds.get(step, stepwise)(step, self.context, assemble))
            else:
                planner.add(step)
        parameters: list[Ref] = [*arguments, *self._layout_sources, *program.stored.values()]
        return assemble(planner.calls, parameters, [*program.results, *(slot.layout for slot in program.results)])

    def _go_native(self) -> None:
        # These load LLVM.
        from cntk._native.programs import check_loop
        from cntk._runtime import native, winograd

        context = self.context
        context.winograd = winograd
        context.verdicts = {(part, text): None for part, text in context.verdicts if part is not None}
        try:
            self._native = native.NativeProgram(self.program, self._wrt, self._sparse, context)
        except Unsupported as reason:
            context.decline(None, reason)
        for loop in (step for step in self.program.steps if isinstance(step, Loop)):
            try:
                check_loop(loop, torch.get_num_threads())
                self._loop_kinds[loop] = native.NativeLoop
            except Unsupported as reason:
                context.decline(loop.delays[0].output.origin, reason)
        if self._loop_kinds:
            self._prepare()
        self._warming = False

    def _explain(self) -> None:
        """Print the program with what runs as native code and why the rest does not, whenever that is news."""
        if self._explained != self.context.verdicts:
            self._explained = dict(self.context.verdicts)
            print(program_text(self.program, self._explained), end="\n\n", file=sys.stderr)

    def _bind_stored(self) -> None:
        plain = [variable.get_value().tensor(self.context.device) for variable in self.program.stored]
        self._arrays = [tensor.numpy() for tensor in plain if tensor.is_cpu]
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
        if self._warming:
            self.hot_counts = [self.hot_counts[0] + 1, self.hot_counts[1] + steps]
            if self.hot_counts[0] > HOT_AFTER_CALLS or self.hot_counts[1] > HOT_AFTER_STEPS:
                self._go_native()
        done = (self._native and self._native.run(batches, self._arrays)) or self._run_kernels(batches, steps)
        if self._explained is not None:
            self._explain()
        return done

    def _run_kernels(self, batches: Sequence[Batch], steps: int) -> Pass:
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
            self.hot_counts[1], context.effort = self.hot_counts[1] + context.effort // EFFORT_OF_A_STEP, 0
        if context.is_step:
            context.blocks.fence()
        values = returned[: len(returned) // 2]
        return Pass(context, values, returned[len(values) :], functools.partial(by_autograd, values, leaves, context))

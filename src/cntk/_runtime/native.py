"""Native code among PyTorch's kernels: a loop as one node of autograd's graph."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from torch import Tensor, autograd, from_numpy

from cntk._lower.execution import Pass
from cntk._lower.program import Loop, Program, Slot
from cntk._native.programs import NativeProgram
from cntk._runtime.fusion.loops import TunedLoop
from cntk._runtime.kernel import Context
from cntk._runtime.loops import Assembler
from cntk._values.batches import Batch
from cntk._values.layout import Layout


def loop_program(loop: Loop, context: Context, wrt: Sequence[Slot] = ()) -> NativeProgram:
    """A loop as a program whose arguments stand for themselves. Raises `Unsupported` if it does not suit."""
    arguments: dict[Any, Slot] = {slot: slot for slot in loop.inputs}
    program = Program(arguments, {}, (loop,), loop.outputs)
    return NativeProgram(program, wrt, [False] * len(arguments), context, loop.delays[0].output.origin)


class _LoopNode(autograd.Function):
    @staticmethod
    def forward(ctx: Any, done: Pass, slots: Sequence[Any], *given: Tensor) -> Any:
        ctx.backward_of_pass, ctx.slots = done.backward, slots
        ctx.set_materialize_grads(False)
        return tuple(map(from_numpy, done.values))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        seeds = {at: x.contiguous().numpy() for at, x in enumerate(gradients) if x is not None}
        found = ctx.backward_of_pass(seeds, ctx.slots, True)
        return None, None, *[x if x is None else from_numpy(x) for x in map(found.get, ctx.slots)]


class NativeLoop(TunedLoop):
    """Goes step by step after all where a minibatch turns out not to fit on a tape."""

    def __init__(self, loop: Loop, context: Context, assemble: Assembler) -> None:
        super().__init__(loop, context, assemble)
        self._places = {slot: at for at, slot in enumerate(loop.inputs)}
        self._program = functools.cache(functools.partial(loop_program, loop, context))

    def __call__(self, layout: Layout, *operands: Any) -> Any:
        """Run all steps."""
        given = [operands[at] for at in self._places.values()]
        layouts = [operands[len(operands) // 2 + at] for at in self._places.values()]
        wrt = tuple([slot for slot, x in zip(self._places, given, strict=True) if x.requires_grad])
        batches = [Batch(x.detach().numpy(), own) for x, own in zip(given, layouts, strict=True)]
        done = self._program(wrt).run(batches, (), self._context.to_carry)
        if done is None:
            return super().__call__(layout, *operands)
        outputs = _LoopNode.apply(done, [*self._places], *given) if wrt else [*map(from_numpy, done.values)]
        return outputs if len(outputs) > 1 else outputs[0]

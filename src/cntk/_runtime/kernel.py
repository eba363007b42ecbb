"""The table of kernels, and helpers for writing them.

A kernel is built once for an instruction and returns the function that runs it: operands in, tensor out, or a tuple
for several outputs. Gradients come from PyTorch's autograd. A kernel never writes to its operands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cntk._lower.program import Instruction, Slot
from cntk._runtime.context import Context
from cntk._values.sparse import Sparse

Run = Callable[..., Any]
Builder = Callable[[Instruction, Context], Run]


@dataclass(frozen=True)
class Kernel:
    """How an op runs."""

    build: Builder
    layouts: bool = False
    """After its operands it takes the layout of each: None for one that is no sequence, and for all inside a loop.
    If the instruction has a `new_layout`, that is returned after the outputs."""
    sparse: bool = False
    """It takes `Sparse` operands and may return one. Other kernels get such operands made dense."""
    makes_sparse: bool = False
    """It may return `Sparse` data though all its operands are dense."""
    any_size: bool = False
    """It uses only the ranks of its instruction. Other kernels are built anew for each binding of free sizes."""


KERNELS: dict[str, Kernel] = {}
"""Every kernel by the name of its op. Importing `cntk._runtime.kernels` fills it."""


def kernel(*ops: str, **traits: bool) -> Callable[[Builder], Builder]:
    """Register a builder for these ops, with the traits that `Kernel` describes."""

    def register(build: Builder) -> Builder:
        KERNELS.update(dict.fromkeys(ops, Kernel(build, **traits)))
        return build

    return register


def dense(data: Tensor | Sparse, context: Context) -> Tensor:
    """Data that may be sparse, as a dense tensor."""
    return context.tensor(data.toarray()) if isinstance(data, Sparse) else data


def full_shape(slot: Slot) -> tuple[int, ...]:
    """The argument of `reshape` that gives a slot's tensor, with -1 for its rows."""
    return (-1, *slot.shape) if slot.is_dynamic else slot.shape


def broadcasting(run: Run, inputs: Sequence[Slot], rank: int) -> Run:
    """Wrap `run` so that each operand with rows has `rank` static axes, and PyTorch lines the operands up as we do."""
    missing = [rank - slot.rank if slot.is_dynamic else 0 for slot in inputs]
    if not any(missing):
        return run
    keys = [(slice(None), *[None] * count) if count else None for count in missing]
    return lambda *operands: run(*[x if key is None else x[key] for x, key in zip(operands, keys, strict=True)])


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Run, backward: Run, *operands: Tensor) -> Tensor:
        output, ctx.rule = forward(*operands), backward
        ctx.save_for_backward(output, *operands)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        found = ctx.rule(gradients[0], *ctx.saved_tensors)
        return None, None, *(found if isinstance(found, tuple) else (found,))


def with_gradient(forward: Run, backward: Run) -> Run:
    """A function whose gradient is not the one that autograd would find.

    `backward(gradient, output, *operands)` returns the gradient of each operand, or of the only one. Broadcast axes
    are summed away afterwards.
    """

    def run(*operands: Tensor) -> Tensor:
        is_tracked = any(x.requires_grad for x in operands)
        return _WithGradient.apply(forward, backward, *operands) if is_tracked else forward(*operands)

    return run

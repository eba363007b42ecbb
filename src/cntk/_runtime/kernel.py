"""What a kernel is: the context that it is built for, the table that lists it, and helpers for writing one.

A kernel is built once for an instruction and returns the function that runs it: operands in, tensor out, or a tuple
for several outputs. Gradients come from PyTorch's autograd. A kernel never writes to its operands.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._graph.nodes import Node
from cntk._lower.execution import Setting
from cntk._lower.program import Instruction, Slot
from cntk._runtime.memory import Blocks
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse
from cntk._values.transfers import upload

TORCH_DTYPES: dict[Any, torch.dtype] = {
    np.float32: torch.float32,
    np.float64: torch.float64,
    np.float16: torch.float16,
    np.int8: torch.int8,
    np.int16: torch.int16,
    None: torch.float32,
}


def torch_dtype(slot: Slot) -> torch.dtype:
    """PyTorch's element type for a slot."""
    return TORCH_DTYPES[slot.spec.dtype]


class NotReplayable(Exception):
    """A kernel does something on the host that a CUDA graph would not repeat."""


@dataclass(eq=False)
class Context(Setting):
    """A setting with what the kernels of one program share."""

    to_carry: dict[Node | None, Any] = field(default_factory=dict)
    """What is `carried` from this call. It is taken over at the end, so a call that fails leaves all delays alike."""
    deferred: list[Callable[[], None]] = field(default_factory=list)
    """Writes that kernels have put off until the pass is over, backward included."""
    anchors: list[torch.Tensor] = field(default_factory=list)
    """Leaves that each backward pass asks for, so that it reaches every user function that a gradient flows to."""
    watch: Callable[[Any, Instruction], Any] | None = None
    """Wraps the kernel of each instruction."""
    running_loop: Any = None
    """For the kernels in a loop: its layout, and whether it goes backwards. New for each run."""
    winograd: Any = None
    """The module of that name, if kernels may use native code."""
    blocks: Blocks = field(default_factory=Blocks)
    rows_read: dict[Any, list[np.ndarray]] | None = None
    """On a GPU, for each table, the rows of each sparse gradient that the backward pass has given it."""
    is_recording: bool = False
    """Whether kernels are being recorded as a CUDA graph."""
    draw: Callable[[Callable[[], Tensor]], Tensor] = operator.call
    """Calls what makes random numbers. A CUDA graph has that done anew before each replay."""

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        """An array as a tensor on the device. On the CPU it shares the array's memory where it can."""
        flags = array.flags
        # An axis of size 1 may have a negative stride in a contiguous array, and PyTorch takes none.
        can_share = flags.c_contiguous and flags.writeable and (1 not in array.shape or min(array.strides) >= 0)
        tensor = torch.from_numpy(array if can_share else array.copy())
        return self.moved(tensor) if self.device.type() else tensor

    def moved(self, tensor: Tensor) -> Tensor:
        """A tensor from either side, on the device. A copy has its original as `from_host`."""
        if not (self.device.type() and tensor.is_cpu):
            return tensor
        if self.is_recording:
            raise NotReplayable
        copy = upload(tensor, self.device.torch_name)
        vars(copy)["from_host"] = tensor
        return copy

    def index(self, layout: Layout, key: Any, make: Callable[[], np.ndarray]) -> torch.Tensor:
        """An index tensor that depends on the layout alone, made once for each layout and `key`."""
        found = layout.memo.get((key, self.device))
        if found is None:
            found = layout.memo[key, self.device] = self.tensor(make())
        return found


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


def elementwise_kernels(functions: Mapping[str, Run]) -> None:
    """Register, by op, functions that work element by element on operands that are broadcast together."""
    kernel(*functions, any_size=True)(lambda step, _: broadcasting(functions[step.op], step.inputs, step.output.rank))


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

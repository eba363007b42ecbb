"""Tuning a loop that goes step by step: fewer calls in its body, and its weights' gradients taken once, after it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cntk._base.shapes import is_concrete
from cntk._lower.program import Instruction, Loop, Slot, run_start
from cntk._runtime import matmul
from cntk._runtime.fusion.rewrite import either_order
from cntk._runtime.kernel import KERNELS, Context, Run, elementwise_kernels, kernel
from cntk._runtime.loops import StepwiseLoop


class TunedLoop(StepwiseLoop):
    """Each product with a weight gets a function for its step, which stands where the weight stood."""

    def _plan(self) -> tuple[Sequence[Instruction], Sequence[Slot]]:
        body, self._weights = [], dict[Slot, int]()
        # A product with sparse data gives a sparse gradient, which learners treat in their own way.
        is_dense = not any(step.op in KERNELS and KERNELS[step.op].makes_sparse for step in self._loop.body)
        for step in _with_products_added(self._loop, _with_splits(self._loop.body)):
            if is_dense and _is_matrix_product(step):
                weight, multiplier = step.inputs[0], dataclasses.replace(step.inputs[0])
                self._weights[multiplier] = self._captured.index(weight)
                step = Instruction("StepProduct", (multiplier, step.inputs[1]), step.outputs)
            body.append(step)
        return body, list(self._weights)

    def _extra_feeds(self, captured: Sequence[Tensor], counts: Sequence[int]) -> list[Sequence[Any]]:
        return [_multipliers(captured[index], counts) for index in self._weights.values()]


def _is_matrix_product(step: Instruction) -> bool:
    if step.op != "Times" or step.inputs[0].is_dynamic:
        return False
    weight, x = step.inputs
    return x.rank == step.output.rank == 1 and is_concrete(x.shape) and weight.shape == (*x.shape, *step.output.shape)


@kernel("StepProduct", any_size=True)
def _step_product(instruction: Instruction, context: Context) -> Run:
    return lambda multiply, x: multiply(x)


class _Tap(torch.autograd.Function):
    """Zeros to add to all steps' products. Their gradient, with the `factors` of those steps, gives the weight's."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: int, factors: list[Tensor]) -> Tensor:
        ctx.factors = factors
        return weight.new_zeros(()).expand(rows, weight.shape[1])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return matmul.transposed_product(torch.cat(ctx.factors), gradients[0]), None, None


def _multipliers(weight: Tensor, counts: Sequence[int]) -> list[Callable[[Tensor], Tensor]]:
    multiply, factors = matmul.repeated(weight.detach(), len(counts)), list[Tensor]()
    if not weight.requires_grad:
        return [multiply] * len(counts)

    def tapped(zeros: Tensor, x: Tensor) -> Tensor:
        factors.append(x.detach())
        return multiply(x, zeros)

    return [functools.partial(tapped, zeros) for zeros in _Tap.apply(weight, sum(counts), factors).split(counts)]


def _with_splits(body: Sequence[Instruction]) -> list[Instruction]:
    """Slices that cut a vector up become one instruction, whose gradient is then one concatenation."""
    cuts: dict[Slot, list[tuple[int, Instruction]]] = {}
    for step in body:
        if (start := run_start(step)) is not None:
            cuts.setdefault(step.inputs[0], []).append((start, step))
    replaced: dict[Instruction, Instruction] = {}
    for whole, found in cuts.items():
        starts, steps = zip(*sorted(found, key=lambda pair: pair[0]), strict=True)
        bounds = list(itertools.accumulate((step.output.shape[0] for step in steps), initial=0))
        if len(steps) > 1 and bounds == [*starts, *whole.shape]:
            replaced |= dict.fromkeys(steps, Instruction("Split", (whole,), tuple(step.output for step in steps)))
    return list(dict.fromkeys(replaced.get(step, step) for step in body))


@kernel("Split")
def _split(instruction: Instruction, context: Context) -> Run:
    sizes = [slot.shape[0] for slot in instruction.outputs]
    return lambda x: x.split_with_sizes(sizes, -1)


def _with_products_added(loop: Loop, body: Sequence[Instruction]) -> list[Instruction]:
    """`a + b * c` becomes one instruction where nothing else reads the product."""
    uses = Counter([*loop.outputs, *(slot for step in (*loop.delays, *body) for slot in step.inputs)])
    products = {step.output: step for step in body if step.op == "ElementTimes" and uses[step.output] == 1}
    merged: dict[Instruction, Instruction | None] = {}
    for step in body:
        for product, other in either_order(step) if step.op == "Plus" else ():
            if product in products and step not in merged:
                merged[step] = Instruction("AddProduct", (other, *products[product].inputs), step.outputs)
                merged[products[product]] = None
    return [new for step in body if (new := merged.get(step, step))]


elementwise_kernels({"AddProduct": torch.addcmul})

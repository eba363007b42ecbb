"""Kernels of the exact blocks. They give IEEE's results, or an error, where CNTK's own ops have guards."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._graph.blocks import PREFIX
from cntk._lower.program import Instruction
from cntk._runtime.kernel import Context, Run, elementwise_kernels, kernel, with_gradient


def _quiet(forward: Run, slopes: Callable[..., list[Tensor]]) -> Run:
    """Where no gradient arrives none leaves, so a branch that `Where` did not choose may be infinite or NaN."""

    def backward(gradient: Tensor, *values: Tensor) -> Any:
        return tuple(torch.where(gradient == 0, 0, gradient * slope) for slope in slopes(*values))

    return with_gradient(forward, backward)


def _power_slopes(y: Tensor, base: Tensor, exponent: Tensor) -> list[Tensor]:
    return [torch.where(exponent == 0, 0, exponent * base.pow(exponent - 1)), torch.where(base > 0, y * base.log(), 0)]


def _fmod(a: Tensor, b: Tensor) -> Tensor:
    """PyTorch's own gives NaN where the quotient overflows."""
    with np.errstate(all="ignore"):
        return torch.as_tensor(np.fmod(a.numpy(force=True), b.numpy(force=True)), device=a.device)


def _index(indices: Tensor, size: Tensor) -> Tensor:
    indices, size = torch.broadcast_tensors(indices.detach(), size.detach())
    outside = ~((indices >= -size) & (indices < size))
    if outside.any():
        raise ValueError(f"The index {indices[outside][0]:.10g} is outside an axis of size {size[outside][0]:.10g}.")
    return torch.where(indices < 0, indices + size, indices)


_ELEMENTWISE: dict[str, Run] = {
    "Acosh": _quiet(torch.acosh, lambda y, x: [1 / y.sinh()]),
    "Bfloat16": lambda x: x.bfloat16().to(x.dtype),
    "Divide": _quiet(torch.div, lambda y, a, b: [1 / b, -y / b]),
    "Erf": torch.erf,
    "Fmod": _quiet(_fmod, lambda y, a, b: [torch.ones_like(y), (y - a) / b]),
    "Index": _index,
    "Log": _quiet(torch.log, lambda y, x: [1 / x]),
    "Pow": _quiet(torch.pow, _power_slopes),
    "Quotient": lambda a, b: (a.detach() / b.detach()).trunc_(),
    "Round": lambda x: x.detach().round(),
    "Sqrt": _quiet(torch.sqrt, lambda y, x: [0.5 / y]),
}
elementwise_kernels({PREFIX + name: run for name, run in _ELEMENTWISE.items()})


@kernel(PREFIX + "Integer", any_size=True)
def _integer(instruction: Instruction, context: Context) -> Run:
    """Cuts off fractions, and wraps round as the integer type in the attribute `type` does."""
    name, source = instruction.attrs["type"], instruction.attrs["source"]
    limits = np.iinfo(name)

    def run(x: Tensor) -> Tensor:
        x = x.detach().trunc() + 0.0
        low, high = (bound.item() for bound in torch.aminmax(x))
        if not (math.isfinite(low) and math.isfinite(high)):
            raise ValueError(f"ONNX's {source} gives an infinity or NaN, as dividing by 0 does, which is no {name}.")
        if max(-low, high) >= 2**53 or (name == "uint64" and low < 0):
            raise ValueError(f"ONNX's {source} gives an {name} of 2^53 or more, and CNTK holds no integer that large.")
        if limits.min <= low and high <= limits.max:
            return x
        return ((x.long() - limits.min) % 2**limits.bits + limits.min).to(x.dtype)

    return run


@kernel(PREFIX + "RunningSum", any_size=True)
def _running_sum(instruction: Instruction, context: Context) -> Run:
    if instruction.attrs["backwards"]:
        return lambda x: x.flip(-1).cumsum(-1).flip(-1)
    return lambda x: x.cumsum(-1)


@kernel(PREFIX + "WeightedSum", any_size=True)
def _weighted_sum(instruction: Instruction, context: Context) -> Run:
    """A matrix product in which a weight of 0 takes nothing from its element, not even an infinity or NaN."""

    def run(x: Tensor, weights: Tensor) -> Tensor:
        if x.sum().isfinite():
            return x @ weights
        result, signs = x.nan_to_num(0, 0, 0) @ weights, weights.sign()
        met = (~x.isfinite()).to(x.dtype) @ signs.abs()
        rising = (x.isposinf().to(x.dtype) - x.isneginf().to(x.dtype)) @ signs
        return torch.where(met == 0, result, torch.where(rising.abs() == met, rising * math.inf, math.nan))

    return run

"""Kernels that work element by element, with CNTK's results at the edges of each function's domain."""

from __future__ import annotations

import torch
from torch import Tensor

from cntk._lower.program import Instruction
from cntk._lower.semantics import LOG_FLOOR, LOG_OF_FLOOR
from cntk._runtime.kernel import Context, Run, elementwise_kernels, kernel, torch_dtype, with_gradient


def floored_log(x: Tensor) -> Tensor:
    """The logarithm, with a finite value for tiny and negative numbers."""
    return x.log().masked_fill_((x < LOG_FLOOR) | (x == 0), LOG_OF_FLOOR)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    return base.pow(exponent).masked_fill_((base == 0) & (exponent < 0), 0)


def _power_gradients(gradient: Tensor, output: Tensor, base: Tensor, exponent: Tensor) -> tuple[Tensor, Tensor]:
    by_base = gradient * exponent * _power(base, exponent - 1)
    return by_base, torch.where(base > 0, gradient * output * base.log(), 0)


def _comparison(compare: Run) -> Run:
    return lambda left, right: compare(left, right).to(left.dtype)


FUNCTIONS: dict[str, Run] = {
    "Negate": torch.neg,
    "Sigmoid": torch.sigmoid,
    "StableSigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "ReLU": torch.relu,
    "ELU": torch.nn.functional.elu,
    "Exp": torch.exp,
    "Log": with_gradient(floored_log, lambda g, y, x: g * torch.exp(-y)),
    # Where no gradient arrives, none leaves, though the slope at 0 is infinite.
    "Sqrt": with_gradient(lambda x: x.clamp(min=0).sqrt_(), lambda g, y, x: torch.where(g == 0, 0, g / (2 * y))),
    "Reciprocal": with_gradient(lambda x: x.reciprocal().masked_fill_(x == 0, 0), lambda g, y, x: -g * y * y),
    "Floor": lambda x: x.detach().floor(),
    "Abs": torch.abs,
    "Sin": torch.sin,
    "Cos": torch.cos,
    "Tan": torch.tan,
    "Asin": torch.asin,
    "Acos": torch.acos,
    "Atan": torch.atan,
    "Sinh": torch.sinh,
    "Cosh": torch.cosh,
    "Asinh": torch.asinh,
    "Atanh": torch.atanh,
    "StopGradient": torch.detach,
    "StraightThrough": with_gradient(lambda x: (x > 0).to(x.dtype) * 2 - 1, lambda g, y, x: g * (x.abs() <= 1)),
    "Plus": torch.add,
    "Minus": torch.sub,
    "ElementTimes": torch.mul,
    "LogPlus": torch.logaddexp,
    "Pow": with_gradient(_power, _power_gradients),
    "Equal": _comparison(torch.eq),
    "NotEqual": _comparison(torch.ne),
    "Less": _comparison(torch.lt),
    "LessEqual": _comparison(torch.le),
    "Greater": _comparison(torch.gt),
    "GreaterEqual": _comparison(torch.ge),
    "Clip": lambda x, low, high: torch.where(x < low, low.detach(), torch.where(x > high, high.detach(), x)),
    "Select": lambda flag, yes, no: torch.where(flag != 0, yes, no),
}
elementwise_kernels(FUNCTIONS)


@kernel("Cast", any_size=True)
def _cast(instruction: Instruction, context: Context) -> Run:
    dtype = torch_dtype(instruction.output)
    return lambda x: x.to(dtype)


@kernel("ConstantOp", any_size=True)
def _fill(instruction: Instruction, context: Context) -> Run:
    value = instruction.attrs["fillValue"]
    return lambda x: torch.full_like(x, value, device=context.device.torch_name)

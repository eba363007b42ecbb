"""Matrix products on the CPU through whichever of PyTorch's libraries is faster.

PyTorch multiplies with Intel's MKL, which leaves half the speed of an AMD processor unused. It also carries oneDNN,
which does not, but which costs more for each call and prepares code for each new shape.
"""

from __future__ import annotations

import functools
import platform
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_LEAST_WORK = 4_000_000
"""The multiply-adds from which oneDNN wins."""
_LEAST_SIDE = 32


@functools.cache
def _prefers_onednn() -> bool:
    listing = Path("/proc/cpuinfo")
    maker = listing.read_text(errors="replace")[:1000] if listing.exists() else platform.processor()
    usable = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return usable and "AuthenticAMD" in maker and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _suits(x: Tensor, columns: int) -> bool:
    rows, inner = x.shape
    return (
        rows * inner * columns >= _LEAST_WORK
        and min(rows, inner, columns) >= _LEAST_SIDE
        and x.is_cpu
        and x.dtype is torch.float32
        and _prefers_onednn()
    )


def _padded(x: Tensor) -> Tensor:
    """Rows of zeros round the count up to five significant bits, so that changing lengths give few shapes."""
    missing = -len(x) % (1 << max(0, len(x).bit_length() - 5))
    return torch.nn.functional.pad(x, (0, 0, 0, missing)) if missing else x


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight.t(), bias, "none", [], "")


def transposed_product(x: Tensor, y: Tensor) -> Tensor:
    """`x.T @ y`, with no gradient."""
    if min(x.shape[1], y.shape[1]) > 2 * _LEAST_SIDE and len(x) > 4 * _LEAST_SIDE and _suits(x, y.shape[1]):
        # oneDNN first copies its left operand into order, so a much narrower one goes there.
        if 2 * y.shape[1] < x.shape[1] and 2 * y.shape[1] < len(x):
            return _onednn(_padded(y).t(), _padded(x)).t().contiguous()
        return _onednn(_padded(x).t(), _padded(y))
    return torch.mm(x.t(), y)


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (x, weight), gradient, needed = ctx.saved_tensors, gradients[0].contiguous(), ctx.needs_input_grad
        return (
            _onednn(gradient, weight.t()) if needed[0] else None,
            transposed_product(x, gradient) if needed[1] else None,
            gradient.sum(0) if needed[2] else None,
        )


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight + bias`, for matrices and a vector."""
    if _suits(x, weight.shape[1]):
        padded = _padded(x)
        result = _Affine.apply(padded, weight.contiguous(), bias if bias is None else bias.contiguous())
        return result if padded is x else result[: len(x)]
    return torch.mm(x, weight) if bias is None else torch.addmm(bias, x, weight)

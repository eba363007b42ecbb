"""Matrix products on the CPU through whichever of PyTorch's libraries is faster.

PyTorch multiplies with Intel's MKL, which leaves half the speed of an AMD processor unused. It also carries oneDNN,
which does not, but which costs more for each call and prepares code for each new shape.
"""

from __future__ import annotations

import functools
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_LEAST_WORK = 4_000_000
"""The multiply-adds from which oneDNN wins."""
_LEAST_SIDE, _USUAL_ROWS = 32, 16
_LEAST_PACKED, _LEAST_REPEATS = 2**19, 16
"""The size of a weight, and the number of products with it, from which it pays to put it in oneDNN's order first."""


@functools.cache
def _has_onednn() -> bool:
    names = ("_linear_pointwise", "_reorder_linear_weight")
    return torch.backends.mkldnn.is_available() and all(hasattr(torch.ops.mkldnn, name) for name in names)


@functools.cache
def _prefers_onednn() -> bool:
    listing = Path("/proc/cpuinfo")
    maker = listing.read_text(errors="replace")[:1000] if listing.exists() else platform.processor()
    return _has_onednn() and "AuthenticAMD" in maker and torch.backends.cpu.get_cpu_capability() == "AVX512"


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


def _packed(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """The product with a weight that is put in oneDNN's order on the first call."""
    ordered = functools.cache(lambda: torch.ops.mkldnn._reorder_linear_weight(weight.t().contiguous(), _USUAL_ROWS))
    return lambda x: torch.ops.mkldnn._linear_pointwise.default(x.contiguous(), ordered(), None, "none", [], "")


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, zeros: Tensor | None, ahead: Callable[..., Tensor], back: Any) -> Tensor:
        ctx.back = back
        return ahead(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        to_x, to_zeros = ctx.needs_input_grad[:2]
        return ctx.back(gradients[0]) if to_x else None, gradients[0] if to_zeros else None, None, None


def repeated(weight: Tensor, count: int) -> Callable[..., Tensor]:
    """The function for `x @ weight`, to be called `count` times on few rows. The weight gets no gradient.

    It may be given zeros in the shape of its result too, and these then get the result's gradient.
    """
    is_large = weight.numel() >= _LEAST_PACKED and min(weight.shape) >= _LEAST_SIDE and count >= _LEAST_REPEATS
    if is_large and weight.is_cpu and weight.dtype is torch.float32 and _has_onednn():
        ahead, back = _packed(weight), _packed(weight.t())
        return lambda x, zeros=None: _PackedProduct.apply(x, zeros, ahead, back)
    return lambda x, zeros=None: torch.mm(x, weight) if zeros is None else torch.addmm(zeros, x, weight)

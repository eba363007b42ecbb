"""The dropout kernel. A mask depends only on the node's seed and offset, so training resumes exactly from a file."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from cntk._base.dictionary import SizeT
from cntk._lower.program import Instruction
from cntk._runtime.context import Context
from cntk._runtime.kernel import Run, kernel

_LEVELS = 2**16


class _HostDraws:
    """Sixteen random bits per element from PCG64, which can jump to any offset, forwards or back."""

    def __init__(self) -> None:
        self._seed, self._position, self._bits = 0, 0, np.random.PCG64(0)

    def keep(self, seed: int, offset: int, count: int, rate: float) -> Tensor:
        """One byte per element: 0 with probability `rate`, else 1."""
        if seed != self._seed:
            self._seed, self._position, self._bits = seed, 0, np.random.PCG64(seed)
        words = -(-count // 4)
        self._bits.advance((offset - self._position) % 2**128)
        self._position = offset + words
        levels = self._bits.random_raw(words).view(np.uint16)[:count]
        return torch.from_numpy((levels >= min(round(rate * _LEVELS), _LEVELS - 1)).view(np.uint8))


def _keep_on_device(seed: int, offset: int, x: Tensor, rate: float) -> Tensor:
    generator = torch.Generator(x.device).manual_seed((seed * 0x9E3779B97F4A7C15 + offset) % 2**64)
    return torch.rand(x.numel(), generator=generator, device=x.device) >= rate


@kernel("Dropout", any_size=True)
def _dropout(instruction: Instruction, context: Context) -> Run:
    if not context.training:
        return lambda x: x
    attrs, host = instruction.attrs, _HostDraws()

    def run(x: Tensor) -> Tensor:
        rate, seed, offset = attrs["dropoutRate"], attrs["rngSeed"], attrs["rngOffset"]
        if not rate:
            return x
        if not 0 < rate < 1:
            raise RuntimeError(f"The dropout rate must be at least 0 and below 1, and has been set to {rate}.")
        attrs["rngOffset"] = SizeT((offset + x.numel()) % 2**64)
        keep = host.keep(seed, offset, x.numel(), rate) if x.is_cpu else _keep_on_device(seed, offset, x, rate)
        mask = keep.to(x.dtype).mul_(1 / (1 - rate))
        if x.dim() == 4:
            # Images are mostly held channels last, and a product is quickest when both factors have one layout.
            return x * mask.view(x.shape[0], *x.shape[2:], x.shape[1]).permute(0, 3, 1, 2)
        return x * mask.view(x.shape)

    return run

"""Many tensors side by side in one vector, so that one exchange carries them all."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cntk._base.shapes import Shape
from cntk._graph.variables import Parameter


def sum_type(parameters: Sequence[Parameter]) -> torch.dtype:
    """The type in which the workers add up what belongs to these parameters."""
    return torch.float64 if any(each.dtype is np.float64 for each in parameters) else torch.float32


class Buffer:
    """A vector, which is kept from step to step and grows when it must."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._memory = self.whole = torch.empty(0, dtype=dtype)
        self._layout: tuple[list[Shape], str] | None = None
        self._parts: list[Tensor] = []

    def parts(self, shapes: list[Shape], device: str) -> list[Tensor]:
        """Tensors of these shapes, which together are `whole`. They hold whatever was there."""
        if self._layout != (shapes, device):
            sizes = [math.prod(shape) for shape in shapes]
            if sum(sizes) > len(self._memory) or self._memory.device != torch.device(device):
                self._memory = torch.empty(sum(sizes), dtype=self._dtype, device=device)
            self.whole, self._layout = self._memory[: sum(sizes)], (shapes, device)
            self._parts = [part.view(shape) for part, shape in zip(self.whole.split(sizes), shapes, strict=True)]
        return self._parts


def fill(parts: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
    """Copy dense, sparse or absent gradients into dense tensors."""
    for part, gradient in zip(parts, gradients, strict=True):
        if gradient is None:
            part.zero_()
        elif gradient.is_sparse:
            part.zero_().index_add_(0, gradient._indices()[0], gradient._values().to(part.dtype))
        else:
            part.copy_(gradient)

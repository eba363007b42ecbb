"""Running sums of losses and metrics that cost next to nothing until they are read."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

_MOST_TENSORS, _MOST_ELEMENTS = 128, 1 << 16
_FEW_ELEMENTS = 128
"""Python adds up so many in less time than it takes to call NumPy."""


def sum_of(values: Tensor | None) -> float:
    """The sum of all elements, in double precision."""
    if values is None:
        return 0.0
    if values.is_cpu and values.numel() <= _FEW_ELEMENTS:
        return sum(values.flatten().tolist())
    return float(np.add.reduce(values.numpy(), None, np.float64)) if values.is_cpu else values.double().sum().item()


class Total:
    """The sum of the elements of many tensors. They are added up in batches, on their device."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Start again from zero."""
        self._waiting: list[Tensor] = []
        self._elements = 0

    def add(self, values: Tensor | None) -> None:
        """Take in a tensor that nothing will write to."""
        if values is not None:
            self._waiting.append(values)
            self._elements += values.numel()
            if self._elements > _MOST_ELEMENTS or len(self._waiting) > _MOST_TENSORS:
                self._fold()

    def _fold(self) -> None:
        import torch

        device = self._waiting[-1].device
        joined = torch.cat([values.reshape(-1).to(device) for values in self._waiting])
        self._waiting, self._elements = [joined.sum(dtype=torch.float64)], 0

    def read(self) -> float:
        """The sum so far."""
        if not self._waiting:
            return 0.0
        self._fold()
        return self._waiting[0].item()

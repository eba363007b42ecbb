"""Copies between the host and a GPU that do not make the host wait for the work that it has queued there."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.host import load_torch
from cntk._values.devices import gpu_options

if TYPE_CHECKING:
    import torch

_MOST_PINNED_BYTES = 2**28
"""PyTorch never gives pinned memory back, so larger data goes without, and waits."""
_FEWEST_BYTES_TO_OVERLAP = 2**20
_MOST_TERMS = 2**12
"""A sum of no more is left to the host, which saves the GPU a kernel."""


@functools.cache
def side_stream(device: torch.device, purpose: str) -> Any:
    """A stream of our own."""
    return load_torch().cuda.Stream(device)


def upload(data: np.ndarray | torch.Tensor, place: str | torch.device) -> torch.Tensor:
    """Host data as a tensor on a device. For a GPU it is copied to pinned memory, so it may be overwritten at once."""
    torch = load_torch()
    host, device = torch.from_numpy(data) if isinstance(data, np.ndarray) else data, torch.device(place)
    if device.type == "cpu" or host.nbytes > _MOST_PINNED_BYTES:
        return host.to(device)
    # PyTorch does not hand a pinned block out again before the copies from it are over.
    pinned = torch.empty(host.shape, dtype=host.dtype, device="cpu", pin_memory=True).copy_(host)
    if host.nbytes < _FEWEST_BYTES_TO_OVERLAP or "prefetch" not in gpu_options():
        return pinned.to(device, non_blocking=True)
    copying, computing = side_stream(device, "copies"), torch.cuda.current_stream(device)
    with torch.cuda.stream(copying):
        tensor = pinned.to(device, non_blocking=True)
    computing.wait_stream(copying)
    tensor.record_stream(computing)
    return tensor


class PendingSum:
    """The sum of a tensor on a GPU. `float` waits for it alone, and not for the work that was queued after it."""

    def __init__(self, values: torch.Tensor) -> None:
        terms = values.detach().reshape(-1)
        self._terms = (terms if len(terms) <= _MOST_TERMS else terms.double().sum()).to("cpu", non_blocking=True)
        self._arrival = load_torch().cuda.current_stream(values.device).record_event()

    def is_ready(self) -> bool:
        """Whether `float` would not wait."""
        return self._arrival.query()

    def __float__(self) -> float:
        self._arrival.synchronize()
        return float(np.add.reduce(self._terms.numpy(), None, np.float64))

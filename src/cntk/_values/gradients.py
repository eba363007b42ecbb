"""The forms that a parameter's gradient comes in."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cntk._base.host import load_torch
from cntk._base.shapes import Shape
from cntk._values.devices import DeviceDescriptor
from cntk._values.sparse import Sparse
from cntk._values.transfers import upload


@dataclass(slots=True, eq=False)
class Rows:
    """The gradient of a table of which only some rows were read. They come in any order, and repeated ones add up."""

    shape: Shape
    rows: np.ndarray
    values: np.ndarray
    """For each of `rows`, an array of `shape[1:]`."""

    def toarray(self) -> np.ndarray:
        """The dense form."""
        dense = np.zeros(self.shape, self.values.dtype)
        np.add.at(dense, self.rows, self.values)
        return dense

    def tosparse(self) -> Sparse:
        """The same with an entry for each element of these rows."""
        (rows, places), width = np.unique(self.rows, return_inverse=True), math.prod(self.shape[1:])
        values = Rows((len(rows), *self.shape[1:]), places, self.values).toarray().ravel()
        starts = np.searchsorted(rows, np.arange(self.shape[0] + 1)) * width
        return Sparse((self.shape[0], width), starts, np.tile(np.arange(width), len(rows)), values).reshape(self.shape)


Gradient = Any
"""An array or `Rows` from native code, a dense or sparse COO tensor from PyTorch's kernels, or None for zero."""


def by_rows(rows: Any, values: Any, shape: Shape) -> Gradient:
    """The sparse tensor with these values in these rows, which are distinct and in order. It lies where they do."""
    return load_torch().sparse_coo_tensor(
        rows[None], values, shape, device=values.device, is_coalesced=True, check_invariants=False
    )


def as_tensor(gradient: Gradient, device: DeviceDescriptor) -> Gradient:
    """A gradient as the kernels would give it on that device."""
    if isinstance(gradient, Rows):
        torch = load_torch()
        rows, values = torch.tensor(gradient.rows, dtype=torch.int64), torch.from_numpy(gradient.values)
        gradient = torch.sparse_coo_tensor(rows[None], values, gradient.shape, check_invariants=False)
        return gradient.coalesce().to(device.torch_name)
    return upload(gradient, device.torch_name) if isinstance(gradient, np.ndarray) else gradient

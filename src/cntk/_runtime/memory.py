"""Using large blocks of memory again. The system would take each back after a step, and fault it in for the next."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor


class Blocks:
    """The memory for the results of one program's native kernels. It is freed with the program."""

    def __init__(self) -> None:
        self._by_size: dict[int, list[Tensor]] = {}

    def clear(self) -> None:
        """Let go of all blocks, as other sizes are wanted from now on."""
        self._by_size = {}

    def take(self, size: int, allocate: Callable[[int], Tensor]) -> Tensor:
        """A vector that shares its memory with no living tensor, from `allocate` if there is none of this size."""
        blocks = self._by_size.setdefault(size, [])
        block = next((block for block in blocks if _is_unused(block)), None)
        if block is None:
            blocks.append(block := allocate(size))
        return block.data


def _is_unused(block: Tensor) -> bool:
    """The block refers to its storage, and so does the object by which we ask."""
    return torch._C._storage_Use_Count(block.untyped_storage()._cdata) == 2

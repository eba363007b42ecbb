"""Using large blocks of memory again. The system would take each back after a step, and fault it in for the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_SIZES_TO_FENCE = range(2**17, 2**23)
"""In floats. Smaller results cost few page faults, and larger ones never come from the heap."""
_ROOM = 4
"""The room below the fence, beyond what a forward pass holds, as a multiple of the blocks."""


class Blocks:
    """The memory for the results of one program's native kernels. It is freed with the program."""

    def __init__(self) -> None:
        self._by_size: dict[int, list[Tensor]] = {}
        self._fence: Tensor | None = None
        self.jobs: dict[object, Any] = {}
        """Those kernels' jobs, which hold their scratch memory."""

    def clear(self) -> None:
        """Let go of all blocks, as other sizes are wanted from now on."""
        self._by_size, self._fence, self.jobs = {}, None, {}

    def fence(self) -> None:
        """Keep the room for PyTorch's own results too. This is for the end of a forward pass, when most are alive.

        The C library gives the heap back from its top. So one untouched piece, held somewhat above what a step uses,
        keeps the rest for as long as this program lives, and no setting of the process has to change.
        """
        if self._fence is None and (size := max(self._by_size, default=0)) in _SIZES_TO_FENCE:
            held = sum(len(block) for blocks in self._by_size.values() for block in blocks)
            pieces = [self._by_size[size][0].new_empty(size // 2) for _ in range(_ROOM * 2 * held // size)]
            self._fence = max(pieces, key=Tensor.data_ptr)

    def take(self, size: int, allocate: Callable[[int], Tensor]) -> Tensor:
        """A vector that shares its memory with no living tensor, from `allocate` if there is none of this size."""
        blocks = self._by_size.setdefault(size, [])
        block = next((block for block in blocks if _users(block) == _UNUSED), None)
        if block is None:
            blocks.append(block := allocate(size))
        return block.data


def _users(block: Tensor) -> int:
    return torch._C._storage_Use_Count(block.untyped_storage()._cdata)


_UNUSED = _users(torch.empty(1, device="cpu"))
"""Whether the object by which we ask counts as a user depends on PyTorch's version."""

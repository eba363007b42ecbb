"""Where everything lives: scratch tensors share one arena, and constants one array of weights.

Sizes and offsets count bytes. Each tensor begins at a multiple of a panel of floats.
"""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, field

import numpy as np

from recntk.c.ir import BYTE_LIMIT, FLOAT32, Buffer, Filter, Loop, Step


def _round_up(size: int, multiple: int) -> int:
    """The first multiple of `multiple` that is at least `size`."""
    return -(-size // multiple) * multiple


@dataclass
class _Block:
    """A part of the arena, in use from one step to another by buffers that overwrite each other in place."""

    size: int
    first: int
    last: int
    buffers: list[Buffer] = field(default_factory=list)
    offset: int = 0


def overwritable(step: Step) -> list[Buffer]:
    """The inputs whose every element is read just before the output's element at the same place is written."""
    if not isinstance(step, Loop) or step.combine or not step.output.is_whole:
        return []
    layout = step.output.strides, step.output.buffer.dtype
    aligned = {view for view in step.inputs if view.is_whole and (view.strides, view.buffer.dtype) == layout}
    others = {view.buffer for view in step.inputs if view not in aligned}
    return [view.buffer for view in step.inputs if view.buffer.kind == "scratch" and view.buffer not in others]


def plan_arena(steps: list[Step], panel: int) -> tuple[dict[Buffer, int], int]:
    """Give each scratch buffer an offset, the largest first and each as low as it fits. Also gives the arena's size."""
    last_use = {view.buffer: index for index, step in enumerate(steps) for view in (step.output, *step.inputs)}
    blocks: list[_Block] = []
    block_of: dict[Buffer, _Block] = {}
    for index, step in enumerate(steps):
        buffer = step.output.buffer
        if buffer.kind == "scratch" and buffer not in block_of:
            block = next((block_of[old] for old in overwritable(step) if last_use[old] == index), None)
            if block is None:
                blocks.append(block := _Block(_round_up(buffer.nbytes, panel * FLOAT32.itemsize), index, index))
            block.last = last_use[buffer]
            block.buffers.append(buffer)
            block_of[buffer] = block
    placed: list[_Block] = []
    for block in sorted(blocks, key=lambda block: -block.size):
        rivals = [other for other in placed if other.first <= block.last and block.first <= other.last]
        for rival in sorted(rivals, key=lambda rival: rival.offset):
            if block.offset + block.size <= rival.offset:
                break
            block.offset = max(block.offset, rival.offset + rival.size)
        placed.append(block)
    size = max((block.offset + block.size for block in blocks), default=0)
    if size > BYTE_LIMIT:
        raise ValueError(f"it needs {size} bytes of working memory, and the limit is 2 GiB")
    return {buffer: block.offset for block in blocks for buffer in block.buffers}, size


class Weights:
    """Constants laid end to end. Equal ones are stored once."""

    def __init__(self, panel: int) -> None:
        self.panel = panel
        self.size = 0
        self._parts: list[bytes] = []
        self._offsets: dict[bytes, int] = {}

    def add(self, values: np.ndarray) -> int:
        """Store `values` and give their offset."""
        size = _round_up(values.nbytes, self.panel * FLOAT32.itemsize)
        data = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes().ljust(size, b"\0")
        key = hashlib.sha256(data).digest()
        if key not in self._offsets:
            if self.size + size > BYTE_LIMIT:
                raise ValueError("its weights take more than 2 GiB")
            self._offsets[key] = self.size
            self._parts.append(data)
            self.size += size
        return self._offsets[key]

    def add_filter(self, step: Filter) -> tuple[int, int]:
        """Store a filter's weights and bias in the order in which its kernel reads them."""
        if step.kernel == "depthwise":
            return self.add(step.weights.reshape(len(step.weights), -1).T), self.add(step.bias)
        groups, channels = step.fields["groups"], step.fields["channels"]
        length, spare = math.prod(step.weights.shape[1:]), _round_up(channels, self.panel) - channels
        padded = np.pad(step.weights.reshape(groups, channels, length), ((0, 0), (0, spare), (0, 0)))
        panels = padded.reshape(-1, self.panel, length).transpose(0, 2, 1)
        return self.add(panels), self.add(np.pad(step.bias.reshape(groups, channels), ((0, 0), (0, spare))))

    def content(self) -> bytes:
        """All of them, little-endian."""
        return b"".join(self._parts)

"""What rules work with: the tensors that slots have so far, and the lengths of sequences.

A slot with dynamic axes is `[rows, *shape]`, as in the runtime, so that most rules need not tell a batch from a
sequence or from one step of a loop. The rows of a sequence are those of `[time, batch]`, padding included. Padding may
hold anything, so a rule that reads across rows, or takes data as indices, must mask it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cntk._lower.program import Instruction, LayoutSlot, Slot
from cntk._onnx.arrays import (
    Dim,
    assume,
    cast,
    count_to,
    dim,
    expand,
    insert_axes,
    product,
    reshape,
    transpose,
    unsqueeze,
    vector,
)
from cntk._onnx.builder import GraphBuilder, Value, apply

_NO_DOUBLES = {
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "AveragePool", "Conv", "ConvTranspose", "Cosh", "Elu", "Erf",
    "GRU", "GlobalAveragePool", "GlobalMaxPool", "Hardmax", "LSTM", "MaxRoiPool", "RNN", "Sinh", "Tan",
}  # fmt: skip
"""ONNX Runtime has these for float32 only."""


class ExportBuilder(GraphBuilder):
    """Builds a model whose parameters stay parameters, and which ONNX Runtime can run in float64 too."""

    keeps_weights, growth = True, 64

    def add(self, op: str, *operands: Any, **details: Any) -> list[Value]:
        """Add a node, between casts if it must work in float32."""
        if op not in _NO_DOUBLES or operands[0].dtype != np.float64:
            return super().add(op, *operands, **details)
        singles = [cast(x, np.float32) if x and x.dtype == np.float64 else x for x in operands]
        return [cast(x, np.float64) for x in super().add(op, *singles, **details)]


class Unsupported(Exception):
    """Raised by a rule, with the words that follow the op's name in the list of what cannot be exported."""


def dtype_of(slot: Slot) -> Any:
    """A slot's element type."""
    return slot.spec.dtype or np.float32


@dataclass(eq=False)
class Extent:
    """The extent of a batch of sequences. `time` is the length of the longest."""

    graph: GraphBuilder
    time: Dim
    batch: Dim
    lengths: Value | None = None
    """int64 `[batch]`, or None if there is no padding."""

    @cached_property
    def rows(self) -> Dim:
        """The number of frames, with padding."""
        return product([self.time, self.batch])

    @cached_property
    def clock(self) -> Value:
        """The number of each step, as `[time, 1]`."""
        return unsqueeze(count_to(self.graph, self.time), [1])

    @cached_property
    def mask(self) -> Value | None:
        """Which of `[time, batch]` are real frames, or None if all are."""
        return self.lengths and assume(apply("Less", self.clock, self.lengths), [self.time, self.batch])

    def masked(self, frames: Value, filler: float) -> Value:
        """`frames`, whose first axes are time and batch, with `filler` for the padding."""
        if self.mask is None:
            return frames
        return apply("Where", insert_axes(self.mask, 2, frames.rank - 2), frames, float(filler), shape=frames.shape)

    def each_length(self) -> Value:
        """The lengths, even if they are all the same."""
        return self.lengths or expand(vector(self.graph, [self.time]), [self.batch])

    def row_numbers(self, steps: Value) -> Value:
        """The rows at these steps, whose last axis is the batch."""
        return steps if self.batch == 1 else steps * self.batch + count_to(self.graph, self.batch)


@dataclass(eq=False)
class Scope:
    """The main graph, or the body of a loop."""

    graph: GraphBuilder
    readers: Mapping[Slot, list[tuple[str, int]]]
    """For each slot, the ops that read it and as which operand. A result is read by "Combine"."""
    labels: dict[Slot, list[str]]
    """The names that users gave."""
    keeps_names: bool
    values: dict[Slot, Value] = field(default_factory=dict)
    makers: dict[Slot, Instruction] = field(default_factory=dict)
    layouts: dict[LayoutSlot | None, Extent] = field(default_factory=dict)
    indices: dict[Slot, Value] = field(default_factory=dict)
    """The exact int64 values of slots that count frames."""
    hot: dict[Slot, tuple[Value, Value | None]] = field(default_factory=dict)
    """For one-hot slots, the places of the ones, and which of those are real if some lines may be all zeros."""
    ends: dict[tuple[Slot, int], Value] = field(default_factory=dict)
    """The first (0) or last (-1) frames of a slot, where they can be had without the others."""
    step: Extent | None = None
    """In a loop, its one step, which stands for every layout."""
    refused: list[str] = field(default_factory=list)

    def __getitem__(self, slot: Slot) -> Value:
        return self.values[slot]

    def steps(self, slot: Slot) -> Extent:
        """The extent of a slot with dynamic axes. A plain batch counts as sequences of one frame."""
        if slot.layout is None:
            return Extent(self.graph, 1, dim(self[slot], 0))
        return self.step or self.layouts[slot.layout]

    def lead(self, slot: Slot) -> list[Dim]:
        """The number of rows in a list, which is empty if the slot has no dynamic axes."""
        return [dim(self[slot], 0)] if slot.is_dynamic else []

    def sizes(self, slot: Slot) -> list[Dim]:
        """The shape of one sample."""
        return [n if n >= 0 else dim(self[slot], axis + slot.is_dynamic) for axis, n in enumerate(slot.shape)]

    def aligned(self, slot: Slot, rank: int) -> Value:
        """A slot's tensor such that it broadcasts with others whose samples have `rank` axes."""
        return insert_axes(self[slot], 1, rank - slot.rank) if slot.is_dynamic else self[slot]

    def over_time(self, slot: Slot, filler: float | None = None) -> Value:
        """A slot as `[time, batch, *shape]`, with `filler` for its padding if that is given."""
        steps = self.steps(slot)
        x = reshape(self[slot], [steps.time, steps.batch, *self.sizes(slot)])
        return x if filler is None else steps.masked(x, filler)

    def as_rows(self, x: Value, steps: Extent, sample: list[Dim]) -> Value:
        """The reverse of `over_time`."""
        return reshape(x, [steps.rows, *sample])

    def cleared(self, slot: Slot) -> Value:
        """A slot's tensor with zeros for padding."""
        if slot.layout is None or (steps := self.steps(slot)).mask is None:
            return self[slot]
        return self.as_rows(self.over_time(slot, 0), steps, self.sizes(slot))

    def real_rows(self, slot: Slot, in_order: bool = False) -> Value:
        """A slot's tensor without padding. `in_order` puts the frames of each sequence together, as CNTK has them."""
        if slot.layout is None:
            return self[slot]
        steps, x, sample = self.steps(slot), self[slot], self.sizes(slot)
        mask = steps.mask
        if in_order and steps.batch != 1:
            x = reshape(transpose(self.over_time(slot), [1, 0, *range(2, slot.rank + 2)]), [steps.rows, *sample])
            mask = mask and transpose(mask, [1, 0])
        if mask is not None:
            x = apply("Compress", x, reshape(mask, [steps.rows]), axis=0)
        return x

    def define(self, slot: Slot, x: Value, rows: Dim | None = None) -> None:
        """Give a slot its tensor, and the tensor its shape and name."""
        lead = [self.steps(slot).rows if slot.layout else rows] if slot.is_dynamic else []
        assume(x, [*lead, *(n if n >= 0 else None for n in slot.shape)])
        for label in self.labels.get(slot, ()):
            if self.keeps_names and (not x.op or x.pinned):
                x = apply("Identity", x)
            if x.op:
                x.name, x.pinned = label, self.keeps_names
        self.values[slot] = x

    def refuse(self, title: str, outputs: Sequence[Slot]) -> None:
        """Note something that cannot be written, and stand in for its outputs so that any later ones are found too."""
        self.refused.append(title)
        for slot in outputs:
            self.layouts.setdefault(slot.layout, Extent(self.graph, 1, 1))
            shape = [*[None] * slot.is_dynamic, *(n if n >= 0 else None for n in slot.shape)]
            self.values[slot] = self.graph.value(title, dtype_of(slot), shape)

"""Kernels that select frames of sequences, or trade a dynamic axis for a static one.

Indices travel between these ops in the graph's element type, which cannot hold large whole numbers. So each index
tensor made here carries its exact values along, and the next op uses those.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._graph.primitives.sequences import NO_MASK, PADDING
from cntk._lower.program import Instruction
from cntk._runtime.kernel import Context, Run, dense, kernel, torch_dtype
from cntk._runtime.python_ops import sequence_layout
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

_EXACT = "exact_indices"


def layout_or_single(layout: Layout | None, rows: int) -> Layout:
    """The layout of a sequence, or one with a single frame for each of the `rows` items of a plain batch."""
    return Layout(np.ones(rows, np.int64)) if layout is None else layout


def take_rows(x: Tensor | Sparse, rows: np.ndarray, context: Context) -> Tensor | Sparse:
    """These rows of dense or sparse data."""
    return x.take(rows) if isinstance(x, Sparse) else x.index_select(0, context.tensor(rows))


def _as_tensor(indices: np.ndarray, instruction: Instruction, context: Context) -> Tensor:
    tensor = context.tensor(indices).to(torch_dtype(instruction.output)).view(-1, *[1] * instruction.output.rank)
    setattr(tensor, _EXACT, indices)
    return tensor


def _indices(tensor: Tensor | Sparse, limits: Any, instruction: Instruction, context: Context) -> np.ndarray:
    """The whole numbers that a tensor stands for, each checked against its limit."""
    found = getattr(tensor, _EXACT, None)
    if found is None:
        found = dense(tensor, context).numpy(force=True).ravel()
    valid = (found >= 0) & (found < limits)
    if not valid.all():
        bad = valid.argmin()
        raise ValueError(
            f"{instruction.output.origin}: the index {found[bad]} is outside the "
            f"{np.broadcast_to(limits, found.shape)[bad]} frames that there are to pick from."
        )
    return found.astype(np.int64, copy=False)


def _repeats(wanted: np.ndarray, layout: Layout) -> np.ndarray:
    """How often each frame is taken. Fractions add up along a sequence, and a frame is taken as soon as one is owed."""
    whole = wanted.astype(np.int64)
    if (whole == wanted).all() and whole.min() >= 0:
        return whole
    slack, repeats = float(np.finfo(wanted.dtype).eps), []
    for frames in np.split(wanted, layout.offsets[1:-1]):
        owed = frames.cumsum(dtype=np.float64)
        # The slack keeps three thirds that were rounded up from counting as more than one frame.
        owed = np.maximum(owed * (1 - slack), owed - 0.5)
        repeats.append(np.diff(np.maximum.accumulate(np.ceil(owed).clip(0)), prepend=0))
    return np.concatenate(repeats).astype(np.int64)


@kernel("Where", layouts=True, any_size=True)
def _where(instruction: Instruction, context: Context) -> Run:
    def run(condition: Tensor, given: Layout | None) -> Any:
        layout, wanted = layout_or_single(given, len(condition)), condition.numpy(force=True).ravel()
        if len(wanted) != layout.rows:
            raise ValueError(f"A condition has one number per frame, not the shape {tuple(condition.shape[1:])}.")
        if not np.isfinite(wanted).all():
            raise ValueError(f"The condition {instruction.inputs[0].origin} holds NaN or infinity.")
        repeats = _repeats(wanted, layout)
        lengths = np.add.reduceat(repeats, layout.offsets[:-1])
        wrong = lengths < 1 if instruction.new_layout else lengths != 1
        if wrong.any():
            bad = wrong.argmax()
            raise RuntimeError(
                f"A slice or condition selects {lengths[bad]} of the {layout.lengths[bad]} frames of sequence {bad}; "
                f"it must select {'at least' if instruction.new_layout else 'exactly'} one."
            )
        steps = _as_tensor(np.repeat(layout.step_of_row, repeats), instruction, context)
        return (steps, Layout(lengths, layout.starts, layout.ids)) if instruction.new_layout else steps

    return run


@kernel("PackedIndex", layouts=True, sparse=True, any_size=True)
def _packed_index(instruction: Instruction, context: Context) -> Run:
    def run(source: Tensor | Sparse, steps: Tensor | Sparse, layout: Layout | None, own: Layout | None) -> Tensor:
        layout = layout_or_single(layout, len(source))
        count, owners = (len(steps), slice(None)) if own is None else (own.count, own.sequence_of_row)
        if count != layout.count:
            raise ValueError(f"There are indices for {count} sequences, but {layout.count} sequences to pick from.")
        within = _indices(steps, layout.lengths[owners], instruction, context)
        return _as_tensor(layout.offsets[:-1][owners] + within, instruction, context)

    return run


@kernel("GatherPacked", sparse=True, any_size=True)
def _gather(instruction: Instruction, context: Context) -> Run:
    return lambda x, rows: take_rows(x, _indices(rows, len(x), instruction, context), context)


@kernel("ScatterPacked", layouts=True, sparse=True, any_size=True)
def _scatter(instruction: Instruction, context: Context) -> Run:
    def run(x: Any, rows: Any, like: Any, own: Layout | None, selected: Layout | None, _: Layout | None) -> Any:
        own, selected = layout_or_single(own, len(x)), layout_or_single(selected, len(rows))
        if not own.same_lengths(selected):
            raise ValueError(
                f"Sequences of lengths {own.lengths.tolist()} cannot be scattered by a condition that selects "
                f"{selected.lengths.tolist()} frames."
            )
        targets = _indices(rows, len(like), instruction, context)
        if isinstance(x, Sparse) and np.bincount(targets).max() == 1:
            sources = np.full(len(like), -1)
            sources[targets] = np.arange(len(targets))
            return x.take(sources)
        frames = dense(x, context)
        return torch.index_add(frames.new_zeros(len(like), *frames.shape[1:]), 0, context.tensor(targets), frames)

    return run


def pad(x: Tensor | Sparse, layout: Layout, filler: float, context: Context) -> Any:
    """Rows as `[sequences, longest, *shape]`. Sparse data stays so if it is padded with zeros."""
    cells, sample = layout.count * layout.longest, x.shape[1:]
    if layout.is_ragged and isinstance(x, Sparse) and not filler:
        sources = np.full(cells, -1)
        sources[layout.padded_of_row] = np.arange(layout.rows)
        x = x.take(sources)
    elif layout.is_ragged:
        rows = dense(x, context)
        places = context.index(layout, "padded_of_row", lambda: layout.padded_of_row)
        x = rows.new_full((cells, *sample), filler).index_copy_(0, places, rows)
    return x.reshape((layout.count, layout.longest, *sample))


def unpad(x: Tensor | Sparse, layout: Layout, context: Context) -> Any:
    """The rows that `layout` describes, from data of shape `[sequences, steps, *shape]`."""
    count, steps, *sample = x.shape
    rows = x.reshape((count * steps, *sample))
    if layout.rows == count * steps:
        return rows
    return take_rows(rows, layout.sequence_of_row * steps + layout.step_of_row, context)


@kernel("UnpackSequenceOp", layouts=True, sparse=True, any_size=True)
def _unpack(instruction: Instruction, context: Context) -> Run:
    def run(x: Tensor | Sparse, layout: Layout) -> Any:
        padded = pad(x, layout, instruction.attrs[PADDING], context)
        if instruction.attrs[NO_MASK]:
            return padded
        mask = context.index(layout, "mask", lambda: np.arange(layout.longest) < layout.lengths[:, None])
        return padded, mask.to(torch_dtype(instruction.output))

    return run


@kernel("ToSequenceOp", sparse=True, any_size=True)
def _to_sequence(instruction: Instruction, context: Context) -> Run:
    def run(x: Tensor | Sparse, given: Tensor | Sparse | None = None) -> tuple[Any, Layout]:
        layout = sequence_layout(x.shape, None if given is None else dense(given, context).numpy(force=True))
        return unpad(x, layout, context), layout

    return run


@kernel("ToSequenceLikeOp", layouts=True, sparse=True, any_size=True)
def _to_sequence_like(instruction: Instruction, context: Context) -> Run:
    def run(x: Tensor | Sparse, like: Any, _: None, layout: Layout) -> Any:
        if tuple(x.shape[:2]) != (layout.count, layout.longest):
            raise ValueError(
                f"to_sequence_like: data of shape {tuple(x.shape)} does not fit {layout.count} sequences of which "
                f"the longest has {layout.longest} frames."
            )
        return unpad(x, layout, context)

    return run


@kernel("ToBatchAxis", "UnpackBatchAxis", sparse=True, any_size=True)
def _rows_as_they_are(instruction: Instruction, context: Context) -> Run:
    if instruction.op == "UnpackBatchAxis" and not instruction.inputs[0].is_dynamic:
        return lambda x: x.reshape((1, *x.shape))
    return lambda x: x

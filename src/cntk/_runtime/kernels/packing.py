"""Kernels that trade a dynamic axis for a static one, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from cntk._graph.primitives.sequences import NO_MASK, PADDING
from cntk._lower.program import Instruction
from cntk._runtime.context import Context, torch_dtype
from cntk._runtime.kernel import Run, dense, kernel
from cntk._runtime.kernels.selecting import take_rows
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse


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
        mask = context.tensor(np.arange(layout.longest) < layout.lengths[:, None])
        return padded, mask.to(torch_dtype(instruction.output))

    return run


@kernel("ToSequenceOp", sparse=True, any_size=True)
def _to_sequence(instruction: Instruction, context: Context) -> Run:
    def run(x: Tensor | Sparse, given: Tensor | Sparse | None = None) -> tuple[Any, Layout]:
        count, steps = x.shape[:2]
        lengths = np.full(count, steps) if given is None else dense(given, context).numpy(force=True).ravel()
        if len(lengths) != count or not ((lengths >= 1) & (lengths < steps + 1)).all():
            raise ValueError(
                f"to_sequence: data of shape {tuple(x.shape)} needs {count} lengths from 1 to {steps}, "
                f"got {lengths.tolist()}."
            )
        layout = Layout(lengths)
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

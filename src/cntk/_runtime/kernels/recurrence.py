"""Kernels for delays outside any loop, and for moving data to another's dynamic axes."""

from __future__ import annotations

from torch import Tensor

from cntk._lower.program import Instruction
from cntk._runtime.context import Context
from cntk._runtime.delays import Delay
from cntk._runtime.kernel import Run, dense, kernel
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse


def align(rows: Tensor, own: Layout | None, layout: Layout, context: Context) -> Tensor:
    """Rows for `layout`: the same ones if the lengths agree, else each sequence's single row repeated."""
    if own is not None and own.same_lengths(layout):
        return rows
    if len(rows) != layout.count or (own is not None and own.count != layout.count):
        given = f"{len(rows)} items" if own is None else f"sequences of lengths {own.lengths.tolist()}"
        raise ValueError(f"Data with {given} cannot be matched to sequences of lengths {layout.lengths.tolist()}.")
    return rows.index_select(0, context.index(layout, "sequence_of_row", lambda: layout.sequence_of_row))


@kernel("ReconcileDynamicAxis", layouts=True, sparse=True, any_size=True)
def _reconcile(instruction: Instruction, context: Context) -> Run:
    has_rows = instruction.inputs[0].is_dynamic

    def run(x: Tensor | Sparse, like: Tensor | Sparse, own: Layout | None, layout: Layout | None) -> Tensor | Sparse:
        count = like.shape[0]
        if not has_rows:
            return dense(x, context).expand(count, *x.shape)
        if layout is not None:
            return x if own is not None and own.same_lengths(layout) else align(dense(x, context), own, layout, context)
        if x.shape[0] != count:
            raise ValueError(f"Data with {x.shape[0]} samples cannot be matched to a minibatch of {count}.")
        return x

    return run


@kernel("PastValue", "FutureValue", layouts=True)
def _delay(instruction: Instruction, context: Context) -> Run:
    delay, shape = Delay(instruction, context), instruction.output.shape
    widened = (slice(None), *[None] * (len(shape) - instruction.inputs[0].rank))

    def run(x: Tensor, initial: Tensor, layout: Layout, initial_layout: Layout | None) -> Tensor:
        x = x[widened].expand(-1, *shape)
        history = delay.history(initial, initial_layout, layout, shape)
        if not delay.backwards:
            # Taken now, as `x` may be the caller's own buffer.
            tail = delay.tail(x, history, layout)
            delay.keep(layout, lambda: tail)
        return delay.shift(x, history, layout)

    return run

"""Taking the first or last frame, and reducing a sequence, without the detours by which CNTK spells these."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from cntk._graph.primitives.reductions import reduced_positions
from cntk._graph.primitives.sequences import PADDING
from cntk._graph.variables import Constant
from cntk._lower.program import Instruction, Slot
from cntk._runtime.context import Context
from cntk._runtime.fusion.rewriting import Graph
from cntk._runtime.kernel import Run, kernel
from cntk._runtime.kernels.reductions import reduce_sequences
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

_NEUTRAL = {"Sum": 0, "Max": -np.inf, "Min": np.inf}
"""The padding that leaves a reduction as it is."""


def _is_number(slot: Slot, graph: Graph, number: float) -> bool:
    """Whether the slot is an unnamed constant with this value. A constant that users look up to change has a name."""
    cast = graph.maker(slot, "Cast")
    origin = (cast.inputs[0] if cast else slot).origin
    return isinstance(origin, Constant) and not origin.name and not origin.shape and origin.value == number


def _last_frame(gather: Instruction, graph: Graph) -> list[Instruction] | None:
    # The first frame is left as it is: of a sequence that goes on from the minibatch before, there is none.
    x = gather.inputs[0]
    index = graph.maker(gather.inputs[1], "PackedIndex")
    where = index and graph.maker(index.inputs[1], "Where")
    flags = where and graph.maker(where.inputs[0], "FutureValue")
    zeros = flags and graph.maker(flags.inputs[0], "ReconcileDynamicAxis")
    if not (index and flags and zeros) or gather.output.spec.is_sequence or flags.attrs["offset"] != 1:
        return None
    same_rows = x.layout is index.inputs[0].layout is flags.output.layout
    if same_rows and _is_number(zeros.inputs[0], graph, 0) and _is_number(flags.inputs[1], graph, 1):
        return [Instruction("LastFrame", (x,), gather.outputs)]
    return None


@kernel("LastFrame", layouts=True, sparse=True, any_size=True)
def _take_last(instruction: Instruction, context: Context) -> Run:
    def run(x: Any, layout: Layout) -> Any:
        if isinstance(x, Sparse):
            return x.take(layout.offsets[1:] - 1)
        return x.index_select(0, context.index(layout, "last", lambda: np.subtract(layout.offsets[1:], 1)))

    return run


def _whole_sequence(reduce: Instruction, graph: Graph) -> list[Instruction] | None:
    (padded,), attrs = reduce.inputs, reduce.attrs
    unpack = graph.maker(padded, "UnpackSequenceOp")
    if unpack is None or padded is not unpack.output or unpack.attrs[PADDING] != _NEUTRAL.get(attrs["reductionOpName"]):
        return None
    over_time = reduced_positions(attrs, padded.rank) == [0] and reduce.output.spec.axes == padded.spec.axes
    return [Instruction("ReduceSequences", unpack.inputs, reduce.outputs, attrs)] if over_time else None


@kernel("ReduceSequences", layouts=True, any_size=True)
def _reduce(instruction: Instruction, context: Context) -> Run:
    def run(x: Tensor, layout: Layout) -> Tensor:
        reduced = reduce_sequences(instruction.attrs["reductionOpName"], x, layout, context)
        return reduced[:, None] if instruction.attrs["reductionKeepDimensions"] else reduced

    return run


RULES = [("GatherPacked", _last_frame), ("ReduceElements", _whole_sequence)]

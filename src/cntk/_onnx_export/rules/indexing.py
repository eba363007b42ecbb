"""Rules for ops that take or give indices."""

from __future__ import annotations

import numpy as np

from cntk._base.axes import position
from cntk._lower.program import Instruction, Slot
from cntk._onnx.arrays import (
    cast,
    count_to,
    expand,
    insert_axes,
    product,
    reshape,
    unsqueeze,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Scope, dtype_of


def one_hot(places: Value, classes: int, axis: int, dtype: type) -> Value:
    """Int64 `places` spread over a new axis. One that is no class gives zeros."""
    numbers = insert_axes(apply("Range", places.graph.constant(0), classes, 1), 1, places.rank - axis)
    return cast(apply("Equal", unsqueeze(places, [axis]), numbers), dtype)


@rule("OneHotOp")
def _one_hot(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    output, classes = instruction.output, int(instruction.attrs["numClass"])
    axis, given = position(instruction.attrs["onehotAxis"], output.rank), scope[x]
    given = cast(given, np.float32) if given.dtype == np.float16 else given
    is_class = apply("And", apply("GreaterOrEqual", given, 0), apply("Less", given, classes))
    if axis == x.rank:
        scope.hot[output] = cast(apply("Where", is_class, given, 0), np.int64), is_class
    places = cast(apply("Where", is_class, given, -1), np.int64)
    return one_hot(places, classes, axis + x.is_dynamic, dtype_of(output))


@rule("Gather")
def _gather(scope: Scope, instruction: Instruction, places: Slot, table: Slot) -> Value:
    indices = cast(scope.cleared(places), np.int64)
    if not table.is_dynamic:
        return apply("Gather", scope[table], indices)
    if not places.is_dynamic:
        return apply("Gather", scope[table], indices, axis=1)
    (rows,), (length, *rest) = scope.lead(table), scope.sizes(table)
    starts = insert_axes(count_to(scope.graph, rows) * length, 1, places.rank)
    return apply("Gather", reshape(scope[table], [product([rows, length]), *rest]), indices + starts)


@rule("TopK")
def _top_k(scope: Scope, instruction: Instruction, x: Slot) -> list[Value]:
    if not x.rank:
        return [scope[x], expand(scope.graph.constant(0, dtype_of(x)), scope.lead(x))]
    values, places = scope.graph.add("TopK", scope[x], [int(instruction.attrs["numItems"])], count=2)
    return [values, cast(places, dtype_of(x))]


@rule("EyeLikeOp")
def _eye(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    return cast(apply("EyeLike", cast(scope[x], np.float32)), dtype_of(x))

"""Rules for ops that rearrange, cut and join tensors, or take and give indices."""

from __future__ import annotations

import numpy as np

from cntk._base.axes import position
from cntk._graph.crop_offsets import crop_offsets
from cntk._graph.primitives.shaping import (
    CONSTANT_PAD,
    REFLECT_PAD,
    pad_widths,
    permutation,
    reshaped_span,
    slice_ranges,
    squeezed_axes,
)
from cntk._lower.program import Instruction, Slot
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Scope, dtype_of
from cntk._onnx_export.tensors import (
    END,
    Dim,
    Tensor,
    call,
    cast,
    concat,
    constant,
    count_to,
    expand,
    op,
    product,
    quotient,
    reshape,
    transpose,
    unsqueeze,
    vector,
)


@rule("Reshape")
def _reshape(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    sizes, (begin, end) = scope.sizes(x), reshaped_span(instruction.attrs, x.rank)
    new = instruction.output.shape[begin : instruction.output.rank - (x.rank - end)]
    rest = quotient(product(sizes[begin:end]), product([n for n in new if n > 0]))
    return reshape(scope[x], [*scope.lead(x), *sizes[:begin], *(n if n > 0 else rest for n in new), *sizes[end:]])


@rule("Squeeze")
def _squeeze(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    axes = [axis + x.is_dynamic for axis in squeezed_axes(instruction.attrs, x.shape)]
    return op("Squeeze", scope[x], axes) if axes else scope[x]


@rule("TransposeAxes")
def _transpose(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    order, rows = permutation(instruction.attrs, x.rank), int(x.is_dynamic)
    return transpose(unsqueeze(scope[x], rows, len(order) - x.rank), [*range(rows), *(axis + rows for axis in order)])


@rule("Slice")
def _slice(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    result = scope[x]
    for axis, begin, end, stride in slice_ranges(instruction.attrs, x.rank):
        bounds = (begin, end or END) if stride > 0 else (end - 1, begin - 1 if begin else -END)
        steps = None if stride == 1 else [stride]
        result = op("Slice", result, [bounds[0]], [bounds[1]], [axis + x.is_dynamic], steps)
    return result


@rule("Crop")
def _crop(scope: Scope, instruction: Instruction, x: Slot, referent: Slot, *ancestors: Slot) -> Tensor:
    assert instruction.node is not None
    starts, last = crop_offsets(instruction.node), x.rank + x.is_dynamic - 1
    stops = [n + start for n, start in zip(scope.sizes(referent)[-2:], starts, strict=True)]
    return op("Slice", scope[x], list(starts), vector(stops), [last - 1, last])


@rule("Splice")
def _splice(scope: Scope, instruction: Instruction, *slots: Slot) -> Tensor:
    output = instruction.output
    axis = position(instruction.attrs["axis"], output.rank)
    lead = next((scope.lead(slot) for slot in slots if slot.is_dynamic), [])
    shapes: list[list[Dim]] = [[*[1] * (output.rank - slot.rank), *scope.sizes(slot)] for slot in slots]
    joint = [
        n if n > 0 else next(own for own in column if own != 1)
        for n, column in zip(
            (*output.shape[:axis], 1, *output.shape[axis + 1 :]), zip(*shapes, strict=True), strict=True
        )
    ]
    parts = []
    for slot, shape in zip(slots, shapes, strict=True):
        part = unsqueeze(scope[slot], int(slot.is_dynamic), output.rank - slot.rank)
        spreads = any(own == 1 != wanted for own, wanted in zip(shape, joint, strict=True))
        if spreads or slot.is_dynamic != output.is_dynamic:
            part = expand(part, [*lead, *joint[:axis], shape[axis], *joint[axis + 1 :]])
        parts.append(part)
    return concat(parts, axis + len(lead))


@rule("Pad")
def _pad(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    attrs, result = instruction.attrs, scope[x]
    widths = [(0, 0)] * x.is_dynamic + pad_widths(attrs)
    pads = [pair[side] for side in (0, 1) for pair in widths]
    if not any(pads):
        return result
    if attrs["paddingMode"] == CONSTANT_PAD:
        return op("Pad", result, pads, attrs["paddingConstantValue"])
    if attrs["paddingMode"] == REFLECT_PAD:
        return op("Pad", result, pads, mode="reflect")
    for axis, (head, foot) in enumerate(widths):
        before = [op("Slice", result, [head - 1], [-END], [axis], [-1])] if head else []
        after = [op("Slice", result, [-1], [-1 - foot], [axis], [-1])] if foot else []
        result = concat([*before, result, *after], axis)
    return result


def one_hot(places: Tensor, rank: int, classes: int, axis: int, dtype: type) -> Tensor:
    """Int64 `places`, of `rank` axes, spread over a new axis. One that is no class gives zeros."""
    numbers = unsqueeze(op("Range", constant(0), classes, 1), 1, rank - axis)
    return cast(op("Equal", unsqueeze(places, axis), numbers), dtype)


@rule("OneHotOp")
def _one_hot(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    output, classes = instruction.output, int(instruction.attrs["numClass"])
    axis, given = position(instruction.attrs["onehotAxis"], output.rank), scope[x]
    given = cast(given, np.float32) if given.dtype is np.float16 else given
    is_class = op("And", op("GreaterOrEqual", given, 0), op("Less", given, classes))
    if axis == x.rank:
        scope.hot[output] = cast(op("Where", is_class, given, 0), np.int64), is_class
    places = cast(op("Where", is_class, given, -1), np.int64)
    return one_hot(places, x.rank + x.is_dynamic, classes, axis + x.is_dynamic, dtype_of(output))


@rule("Gather")
def _gather(scope: Scope, instruction: Instruction, places: Slot, table: Slot) -> Tensor:
    indices = cast(scope.cleared(places), np.int64)
    if not table.is_dynamic:
        return op("Gather", scope[table], indices)
    if not places.is_dynamic:
        return op("Gather", scope[table], indices, axis=1)
    (rows,), (length, *rest) = scope.lead(table), scope.sizes(table)
    starts = unsqueeze(count_to(rows) * length, 1, places.rank)
    return op("Gather", reshape(scope[table], [product([rows, length]), *rest]), indices + starts)


@rule("TopK")
def _top_k(scope: Scope, instruction: Instruction, x: Slot) -> list[Tensor]:
    if not x.rank:
        return [scope[x], expand(constant(0, dtype_of(x)), scope.lead(x))]
    count = constant([int(instruction.attrs["numItems"])])
    values, places = call("TopK", [scope[x], count], [dtype_of(x), np.int64])
    return [values, cast(places, dtype_of(x))]


@rule("EyeLikeOp")
def _eye(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    return cast(op("EyeLike", cast(scope[x], np.float32)), dtype_of(x))

"""Rules for ops that rearrange, cut and join tensors."""

from __future__ import annotations

from cntk._base.axes import position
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
from cntk._onnx.arrays import (
    END,
    Dim,
    concat,
    expand,
    insert_axes,
    product,
    quotient,
    reshape,
    squeeze,
    transpose,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Scope


@rule("Reshape")
def _reshape(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    sizes, (begin, end) = scope.sizes(x), reshaped_span(instruction.attrs, x.rank)
    new = instruction.output.shape[begin : instruction.output.rank - (x.rank - end)]
    rest = quotient(product(sizes[begin:end]), product([n for n in new if n > 0]))
    return reshape(scope[x], [*scope.lead(x), *sizes[:begin], *(n if n > 0 else rest for n in new), *sizes[end:]])


@rule("Squeeze")
def _squeeze(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    return squeeze(scope[x], [axis + x.is_dynamic for axis in squeezed_axes(instruction.attrs, x.shape)])


@rule("TransposeAxes")
def _transpose(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    order, rows = permutation(instruction.attrs, x.rank), int(x.is_dynamic)
    return transpose(insert_axes(scope[x], rows, len(order) - x.rank), [*range(rows), *(axis + rows for axis in order)])


@rule("Slice")
def _slice(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    result = scope[x]
    for axis, begin, end, stride in slice_ranges(instruction.attrs, x.rank):
        bounds = (begin, end or END) if stride > 0 else (end - 1, begin - 1 if begin else -END)
        steps = None if stride == 1 else [stride]
        result = apply("Slice", result, [bounds[0]], [bounds[1]], [axis + x.is_dynamic], steps)
    return result


@rule("Splice")
def _splice(scope: Scope, instruction: Instruction, *slots: Slot) -> Value:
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
        part = insert_axes(scope[slot], int(slot.is_dynamic), output.rank - slot.rank)
        spreads = any(own == 1 != wanted for own, wanted in zip(shape, joint, strict=True))
        if spreads or slot.is_dynamic != output.is_dynamic:
            part = expand(part, [*lead, *joint[:axis], shape[axis], *joint[axis + 1 :]])
        parts.append(part)
    return concat(parts, axis + len(lead))


@rule("Pad")
def _pad(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    attrs, result = instruction.attrs, scope[x]
    widths = [(0, 0)] * x.is_dynamic + pad_widths(attrs)
    pads = [pair[side] for side in (0, 1) for pair in widths]
    if not any(pads):
        return result
    if attrs["paddingMode"] == CONSTANT_PAD:
        return apply("Pad", result, pads, float(attrs["paddingConstantValue"]))
    if attrs["paddingMode"] == REFLECT_PAD:
        return apply("Pad", result, pads, mode="reflect")
    for axis, (head, foot) in enumerate(widths):
        before = [apply("Slice", result, [head - 1], [-END], [axis], [-1])] if head else []
        after = [apply("Slice", result, [-1], [-1 - foot], [axis], [-1])] if foot else []
        result = concat([*before, result, *after], axis)
    return result

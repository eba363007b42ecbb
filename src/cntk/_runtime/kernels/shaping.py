"""Kernels that rearrange, cut and join tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._base.axes import position
from cntk._graph.primitives.shaping import (
    CONSTANT_PAD,
    REFLECT_PAD,
    pad_widths,
    permutation,
    slice_ranges,
    squeezed_axes,
)
from cntk._lower.program import Instruction
from cntk._runtime.kernel import Context, Run, broadcasting, kernel


@kernel("Reshape", sparse=True)
def _reshape(instruction: Instruction, context: Context) -> Run:
    shape = instruction.output.shape
    if instruction.output.is_dynamic:
        return lambda x: x.reshape((x.shape[0], *shape))
    return lambda x: x.reshape(shape)


@kernel("Squeeze", any_size=True)
def _squeeze(instruction: Instruction, context: Context) -> Run:
    (operand,) = instruction.inputs
    axes = tuple(axis - operand.rank for axis in squeezed_axes(instruction.attrs, operand.shape))

    def run(x: Tensor) -> Tensor:
        if any(x.shape[axis] != 1 for axis in axes):
            raise ValueError(f"Squeeze: the axes {list(axes)} of data of shape {tuple(x.shape)} must have size 1.")
        return x.squeeze(axes) if axes else x

    return run


@kernel("TransposeAxes", any_size=True)
def _transpose(instruction: Instruction, context: Context) -> Run:
    (operand,) = instruction.inputs
    order, rows = permutation(instruction.attrs, operand.rank), int(operand.is_dynamic)
    added = (*[slice(None)] * rows, *[None] * (len(order) - operand.rank))
    axes = (*range(rows), *(axis + rows for axis in order))
    return lambda x: x[added].permute(axes)


@kernel("Slice")
def _slice(instruction: Instruction, context: Context) -> Run:
    (operand,) = instruction.inputs
    sizes, cuts = list(operand.shape), list[tuple[Any, int, bool]]()
    for axis, begin, end, stride in slice_ranges(instruction.attrs, operand.rank):
        taken = range(sizes[axis])[begin : end or None][::stride]
        sizes[axis] = len(taken)
        span = slice(min(taken, default=0), max(taken, default=-1) + 1, abs(stride))
        cuts.append(((..., span, *[slice(None)] * (operand.rank - 1 - axis)), axis - operand.rank, stride < 0))

    def run(x: Tensor) -> Tensor:
        for key, axis, backwards in cuts:
            x = x[key].flip(axis) if backwards else x[key]
        return x

    return run


@kernel("Splice")
def _splice(instruction: Instruction, context: Context) -> Run:
    output, inputs = instruction.output, instruction.inputs
    axis = position(instruction.attrs["axis"], output.rank)
    padded = [(1,) * (output.rank - slot.rank) + slot.shape for slot in inputs]
    parts = [(*output.shape[:axis], shape[axis], *output.shape[axis + 1 :]) for shape in padded]
    if all(
        slot.shape == part and slot.is_dynamic == output.is_dynamic for slot, part in zip(inputs, parts, strict=True)
    ):
        return lambda *operands: torch.cat(operands, axis - output.rank)
    with_rows = next((index for index, slot in enumerate(inputs) if slot.is_dynamic), None)

    def run(*operands: Any) -> Tensor:
        rows = () if with_rows is None else operands[with_rows].shape[:1]
        return torch.cat(
            [x.expand((*rows, *part)) for x, part in zip(operands, parts, strict=True)], axis - output.rank
        )

    return broadcasting(run, inputs, output.rank)


@kernel("Pad")
def _pad(instruction: Instruction, context: Context) -> Run:
    (operand,), attrs = instruction.inputs, instruction.attrs
    widths = pad_widths(attrs)
    if attrs["paddingMode"] == CONSTANT_PAD:
        flat = [width for pair in reversed(widths) for width in pair]
        return lambda x: torch.constant_pad_nd(x, flat, attrs["paddingConstantValue"])
    mode: Any = "reflect" if attrs["paddingMode"] == REFLECT_PAD else "symmetric"
    sources = {
        axis - operand.rank: context.tensor(np.pad(np.arange(operand.shape[axis]), pair, mode))
        for axis, pair in enumerate(widths)
        if any(pair)
    }

    def run(x: Tensor) -> Tensor:
        for axis, source in sources.items():
            x = x.index_select(axis, source)
        return x

    return run

"""Kernels for max and average pooling, and for unpooling."""

from __future__ import annotations

import functools
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cntk._graph.geometry import MAX_POOLING, Geometry, geometry
from cntk._lower.program import Instruction
from cntk._runtime.context import Context, torch_dtype
from cntk._runtime.kernel import Run, kernel
from cntk._runtime.windows import in_standard_form, padded

_MAX = (F.max_pool1d, F.max_pool2d, F.max_pool3d)
_AVERAGE = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)


def _cells_inside(form: Geometry) -> np.ndarray:
    """For each window, how many of its cells are not padding."""
    counts = []
    for size, count, window, stride, left in zip(
        form.source[1:], form.target[1:], form.window, form.strides, form.left, strict=True
    ):
        starts = np.arange(count) * stride - left
        counts.append((starts + window).clip(0, size) - starts.clip(0, size))
    return functools.reduce(np.multiply.outer, counts)


def _own_rounding(form: Geometry) -> bool | None:
    """The `ceil_mode` with which PyTorch's own padding gives these windows, or None if neither does."""
    axes = list(zip(form.left, form.right, form.window, form.strides, form.source[1:], strict=True))
    if form.rank > 3 or not all(0 <= left <= window // 2 and window <= size for left, _, window, _, size in axes):
        return None
    if form.is_symmetric:
        return False
    return (
        True if all(0 <= right - left < stride and right < window for left, right, window, stride, _ in axes) else None
    )


def _windows(x: Tensor, form: Geometry) -> Tensor:
    """Padded data as `[N, *target, cells of a window]`."""
    for axis, (window, stride) in enumerate(zip(form.window, form.strides, strict=True), start=2):
        x = x.unfold(axis, window, stride)
    return x.flatten(-form.rank)


def max_pool(form: Geometry, context: Context) -> Run:
    """The function from `[N, *source]` to the maxima. The first of equal maxima gets the gradient."""
    ceil = _own_rounding(form)
    if ceil is not None:
        op = _MAX[form.rank - 1]
        return lambda x: op(x, form.window, form.strides, form.left, ceil_mode=ceil)

    def run(x: Tensor) -> Tensor:
        x = padded(x, form, -math.inf)
        return _windows(x, form).max(-1).values if form.rank > 3 else _MAX[form.rank - 1](x, form.window, form.strides)

    inside = _cells_inside(form)
    if inside.all():
        return run
    empty = context.tensor(inside == 0)
    return lambda x: run(x).masked_fill(empty, 0)


def average_pool(form: Geometry, include_pad: bool, dtype: torch.dtype, context: Context) -> Run:
    """The function from `[N, *source]` to the means, in which padding counts as zeros or not at all."""
    ceil = _own_rounding(form)
    if ceil is not None and not (ceil and include_pad):
        op = _AVERAGE[form.rank - 1]
        return lambda x: op(x, form.window, form.strides, form.left, ceil, include_pad)

    def run(x: Tensor) -> Tensor:
        x = padded(x, form)
        return _windows(x, form).mean(-1) if form.rank > 3 else _AVERAGE[form.rank - 1](x, form.window, form.strides)

    if include_pad:
        return run
    correction = context.tensor(math.prod(form.window) / _cells_inside(form).clip(1)).to(dtype)
    return lambda x: run(x) * correction


@kernel("Pooling")
def _pooling(instruction: Instruction, context: Context) -> Run:
    (operand,), attrs = instruction.inputs, instruction.attrs
    form = geometry("Pooling", attrs, [operand.shape])
    if attrs["poolingType"] == MAX_POOLING:
        core = max_pool(form, context)
    else:
        core = average_pool(form, attrs["includePad"], torch_dtype(operand), context)
    return in_standard_form(core, operand, instruction.output, form.source, form.target)


@kernel("Unpooling")
def _unpooling(instruction: Instruction, context: Context) -> Run:
    form = geometry("Unpooling", instruction.attrs, [slot.shape for slot in instruction.inputs])
    size = math.prod(form.source[1:])
    # Padding is numbered `size`, a spare cell that is dropped at the end.
    numbers = context.tensor(np.arange(size).reshape(1, 1, *form.source[1:]))
    cells = _windows(padded(numbers, form, size), form)

    def core(pooled: Tensor, original: Tensor) -> Tensor:
        seen = _windows(padded(original.detach().reshape(-1, *form.source), form, -math.inf), form)
        winners = cells.expand_as(seen).gather(-1, seen.argmax(-1, keepdim=True)).flatten(2)
        winners, values = torch.broadcast_tensors(winners, pooled.flatten(2))
        spread = values.new_zeros(len(values), form.source[0], size + 1).scatter(2, winners, values)
        return spread[..., :size].unflatten(2, form.source[1:])

    return in_standard_form(core, instruction.inputs[0], instruction.output, form.target, form.source)

"""Kernels for convolution, in any number of dimensions and in both directions."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cntk._graph.geometry import Geometry, filters, geometry
from cntk._graph.primitives.spatial import with_time
from cntk._lower.program import Instruction
from cntk._runtime.context import Context, torch_dtype
from cntk._runtime.kernel import Run, kernel
from cntk._runtime.windows import edges, in_standard_form, padded, reshaping
from cntk._values.layout import Layout

_CHANNEL_BLOCK = 16


def _needs_slices(form: Geometry) -> bool:
    """PyTorch has no kernel beyond three axes, and none that is safe for a strided 1 x 1 window over few channels.

    For the weight's gradient of such a window, oneDNN writes past its buffer (uxlfoundation/oneDNN issue 6035).
    """
    return form.rank > 3 or (max(form.window) == 1 < max(form.strides) and form.weight[1] < _CHANNEL_BLOCK)


def convolve(form: Geometry) -> Run:
    """The function from `[N, *source]`, a weight and optionally a bias to `[N, *target]`."""
    if _needs_slices(form):
        return _with_bias(_convolve_slices(form), form)
    op = (F.conv1d, F.conv2d, F.conv3d)[form.rank - 1]
    if form.is_symmetric:
        return lambda x, weight, bias=None: op(x, weight, bias, form.strides, form.left, form.dilation, form.groups)
    return lambda x, weight, bias=None: op(padded(x, form), weight, bias, form.strides, 0, form.dilation, form.groups)


def convolve_back(form: Geometry) -> Run:
    """The function from `[N, *target]`, a weight and optionally a bias to `[N, *source]`."""
    if _needs_slices(form):
        return _with_bias(_adjoint(_convolve_slices(form), form), form)
    op = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[form.rank - 1]
    if form.is_symmetric:
        extra = tuple(left - right for left, right in zip(form.left, form.right, strict=True))
        return lambda x, weight, bias=None: op(
            x, weight, bias, form.strides, form.left, extra, form.groups, form.dilation
        )
    trim = [-edge for edge in edges(form)]
    return _with_bias(lambda x, w: F.pad(op(x, w, None, form.strides, 0, 0, form.groups, form.dilation), trim), form)


def _with_bias(run: Run, form: Geometry) -> Run:
    return lambda x, w, bias=None: run(x, w) if bias is None else run(x, w) + bias.view(-1, *[1] * form.rank)


def _convolve_slices(form: Geometry) -> Run:
    """A sum of products, one for each cell of the window."""

    def run(x: Tensor, weight: Tensor) -> Tensor:
        x, weight = padded(x, form).unflatten(1, (form.groups, -1)), weight.unflatten(0, (form.groups, -1))
        total = x.new_zeros(())
        for cell, taps in zip(np.ndindex(form.window), weight.flatten(3).unbind(3), strict=True):
            reach = zip(cell, form.dilation, form.strides, form.target[1:], strict=True)
            cuts = [slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, step, count in reach]
            total = total + torch.einsum("ngc...,gmc->ngm...", x[tuple([slice(None)] * 3 + cuts)], taps)
        return total.flatten(1, 2)

    return run


def _adjoint(forward: Run, form: Geometry) -> Run:
    def run(x: Tensor, weight: Tensor) -> Tensor:
        return torch.func.vjp(lambda source: forward(source, weight), x.new_zeros(len(x), *form.source))[1](x)[0]

    return run


@kernel("Convolution")
def _convolution(instruction: Instruction, context: Context) -> Run:
    weight_slot, x_slot = instruction.inputs
    form = geometry("Convolution", instruction.attrs, [weight_slot.shape, x_slot.shape])
    core, shapes = (
        (convolve_back(form), (form.target, form.source))
        if form.transposed
        else (convolve(form), (form.source, form.target))
    )
    run, as_weight = (
        in_standard_form(core, x_slot, instruction.output, *shapes),
        reshaping(weight_slot.shape, form.weight),
    )
    return lambda weight, x: run(x, as_weight(weight))


@kernel("ConvolutionSequenceShape", layouts=True, sparse=True)
def _lengths(instruction: Instruction, context: Context) -> Run:
    weight, frame = (slot.shape for slot in instruction.inputs)
    slide = filters(instruction.attrs, weight, with_time(frame)).slides[1]

    def run(weight: Tensor, x: Tensor, weight_layout: None, layout: Layout) -> Tensor:
        try:
            lengths = np.array([[slide.positions(length)] for length in layout.lengths.tolist()])
        except ValueError as error:
            raise ValueError(f"A sequence is too short for its convolution: {error}.") from None
        return context.tensor(lengths).to(torch_dtype(instruction.output))

    return run

"""Kernels for images: convolution, pooling, cropping and batch normalization.

None of them changes the memory layout of an ordinary image.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cntk._base.shapes import Shape
from cntk._graph.crop_offsets import crop_offsets
from cntk._graph.geometry import MAX_POOLING, Geometry, filters, geometry
from cntk._graph.primitives.spatial import with_time
from cntk._graph.variables import Stored
from cntk._lower.program import Instruction, Slot
from cntk._runtime.kernel import Context, Run, full_shape, kernel, torch_dtype, with_gradient
from cntk._values.arrays import NDArrayView
from cntk._values.layout import Layout

_CHANNEL_BLOCK = 16


def _reshaping(have: Shape, want: Shape) -> Run:
    """The function that reshapes from one shape to the other, and does nothing if they are the same."""
    return (lambda x: x) if have == want else (lambda x: x.reshape(want))


def _edges(form: Geometry) -> list[int]:
    """The padding in the order that `torch.nn.functional.pad` takes it."""
    return [edge for pair in zip(form.left[::-1], form.right[::-1], strict=True) for edge in pair]


def padded(x: Tensor, form: Geometry, value: float = 0.0) -> Tensor:
    """`x` extended and trimmed to just the cells that the windows cover."""
    return F.pad(x, _edges(form), value=value) if any(form.left + form.right) else x


def _in_standard_form(core: Run, operand: Slot, output: Slot, takes: Shape, gives: Shape) -> Run:
    """Wrap a function from `[N, *takes]` to `[N, *gives]` so that it works on the tensors of these slots.

    Further operands are passed on. The CPU works in float32 for float16, which is both quicker and more exact.
    """
    before, after = _reshaping(full_shape(operand), (-1, *takes)), _reshaping((-1, *gives), full_shape(output))

    def run(x: Tensor, *others: Tensor) -> Tensor:
        return after(core(before(x), *others))

    def run_half(x: Tensor, *others: Tensor) -> Tensor:
        return run(x.float(), *[other.float() for other in others]).half() if x.is_cpu else run(x, *others)

    return run_half if output.spec.dtype is np.float16 else run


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
    trim = [-edge for edge in _edges(form)]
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
    core, ends = (convolve_back if form.transposed else convolve)(form), (form.source, form.target)
    run = _in_standard_form(core, x_slot, instruction.output, *(ends[::-1] if form.transposed else ends))
    as_weight = _reshaping(weight_slot.shape, form.weight)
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


_MAX = (F.max_pool1d, F.max_pool2d, F.max_pool3d)
_AVERAGE = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)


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


def _max_pool(form: Geometry, context: Context) -> Run:
    """The function from `[N, *source]` to the maxima. The first of equal maxima gets the gradient."""
    ceil = _own_rounding(form)
    if ceil is not None:
        op = _MAX[form.rank - 1]
        return lambda x: op(x, form.window, form.strides, form.left, ceil_mode=ceil)

    def run(x: Tensor) -> Tensor:
        x = padded(x, form, -math.inf)
        return _windows(x, form).max(-1).values if form.rank > 3 else _MAX[form.rank - 1](x, form.window, form.strides)

    inside = form.cells_inside()
    if inside.all():
        return run
    empty = context.tensor(inside == 0)
    return lambda x: run(x).masked_fill(empty, 0)


def _average_pool(form: Geometry, include_pad: bool, dtype: torch.dtype, context: Context) -> Run:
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
    correction = context.tensor(math.prod(form.window) / form.cells_inside().clip(1)).to(dtype)
    return lambda x: run(x) * correction


@kernel("Pooling")
def _pooling(instruction: Instruction, context: Context) -> Run:
    (operand,), attrs = instruction.inputs, instruction.attrs
    form = geometry("Pooling", attrs, [operand.shape])
    if attrs["poolingType"] == MAX_POOLING:
        core = _max_pool(form, context)
    else:
        core = _average_pool(form, attrs["includePad"], torch_dtype(operand), context)
    return _in_standard_form(core, operand, instruction.output, form.source, form.target)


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

    return _in_standard_form(core, instruction.inputs[0], instruction.output, form.target, form.source)


@kernel("Crop")
def _crop(instruction: Instruction, context: Context) -> Run:
    assert instruction.node is not None
    (top, left), (height, width) = crop_offsets(instruction.node), instruction.output.shape[-2:]
    shape = instruction.inputs[0].shape
    if top + height > shape[-2] or left + width > shape[-1]:
        raise RuntimeError(f"Crop: {height} x {width} cells from row {top} and column {left} are not in shape {shape}.")
    return lambda x, *referents: x[..., top : top + height, left : left + width]


def _bins(first: np.ndarray, last: np.ndarray, count: int, size: int, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """The start and length of each of a region's `count` bins along one axis. Rounding in `dtype` decides the edges."""
    step = np.maximum(last - first + 1, 1).astype(dtype) / dtype(count)
    marks = step[..., None] * np.arange(count + 1, dtype=dtype)
    starts = (np.floor(marks[..., :-1]) + first[..., None]).clip(0, size).astype(np.int64)
    return starts, (np.ceil(marks[..., 1:]) + first[..., None]).clip(0, size).astype(np.int64) - starts


@kernel("ROIPooling")
def _roi_pooling(instruction: Instruction, context: Context) -> Run:
    channels, height, width = instruction.inputs[0].shape
    count, _, rows, columns = instruction.output.shape
    scale, result = instruction.attrs["spatialScale"], full_shape(instruction.output)
    dtype = np.float64 if instruction.output.spec.dtype is np.float64 else np.float32

    def run(x: Tensor, regions: Tensor) -> Tensor:
        images = x.reshape(-1, channels, height * width)
        scaled = regions.numpy(force=True).reshape(-1, count, 4).astype(np.float64) * scale
        if not np.isfinite(scaled).all():
            raise ValueError("ROIPooling: a region has a corner that is not a finite number.")
        x1, y1, x2, y2 = np.moveaxis(np.trunc(scaled + np.copysign(0.5, scaled)), -1, 0)
        (top, tall), (left, wide) = _bins(y1, y2, rows, height, dtype), _bins(x1, x2, columns, width, dtype)
        corner = (np.arange(len(images))[:, None, None, None] * height + top[..., None]) * width + left[..., None, :]
        corner, tall, wide = (a.ravel() for a in np.broadcast_arrays(corner, tall[..., None], wide[..., None, :]))

        # Each bin is a bag of pixels, and a bag's maximum is one call. An empty bag gives zeros.
        areas = tall * wide
        starts = np.cumsum(areas) - areas
        down, across = np.divmod(np.arange(areas.sum()) - starts.repeat(areas), wide.repeat(areas))
        pixels = context.tensor(corner.repeat(areas) + down * width + across)
        table = images.transpose(1, 2).reshape(-1, channels).contiguous()
        maxima = F.embedding_bag(pixels, table, context.tensor(starts), mode="max")
        return maxima.view(-1, rows * columns, channels).transpose(1, 2).reshape(result)

    return run


_counted = weakref.WeakKeyDictionary[NDArrayView, int]()
"""The version at which a normalization left its count on a GPU. So long it is above 0, which the host cannot read."""


def _new_share(time_constant: float, samples: int, seen: Any) -> Any:
    """The weight of a minibatch in the running statistics, after `seen` samples (a number or a tensor).

    The first minibatch replaces them. With a negative time constant all samples count alike.
    """
    if time_constant < 0:
        return samples / (samples + seen)
    share = -math.expm1(-samples / time_constant) if time_constant else 1.0
    return share + (1 - share) * (seen == 0)


def _update_statistics(attrs: Mapping[str, Any], samples: int, batch: list[Tensor], running: list[Tensor]) -> None:
    """Blend a minibatch's mean and unbiased variance into the running mean, variance and count, in place."""
    *moments, count = running
    # Reading the count would make the host wait for a GPU.
    seen = count.item() if count.is_cpu else count.reshape(()).to(moments[0].dtype)
    share = _new_share(attrs["normalizationTimeConstant"], samples, seen)
    for kept, fresh in zip(moments, batch, strict=True):
        kept.lerp_(fresh.to(kept.dtype).view_as(kept), share if count.is_cpu else share.to(kept.dtype))
    count.add_(samples)


def _blended(
    attrs: Mapping[str, Any], x: Tensor, scale: Tensor, bias: Tensor, running: list[Tensor], has_seen: bool
) -> Tensor:
    """Training with a mix of the minibatch's statistics and the running ones, which have taken in the minibatch."""
    epsilon, blend_time, samples = attrs["epsilon"], attrs["blendTimeConstant"], len(x)
    axes, per_unit, values = [0, *range(2, x.dim())], (-1, *[1] * (x.dim() - 2)), x.numel() // x.shape[1]
    blend = 1 - samples / (blend_time + samples) if has_seen or running[2].item() else 0.0
    data = x.to(scale.dtype)
    variance, mean = torch.var_mean(data.detach(), axes, correction=0)
    if blend < 1 or attrs["normalizationTimeConstant"] != math.inf:
        _update_statistics(attrs, samples, [mean, variance * (values / max(values - 1, 1))], running)
    kept_mean, kept_variance = (moment.reshape(-1).to(mean.dtype) for moment in running[:2])
    centre = mean.lerp(kept_mean, blend).view(per_unit)
    gain = (variance + epsilon).rsqrt().lerp((kept_variance + epsilon).rsqrt(), blend).view(per_unit)

    def backward(gradient: Tensor, normal: Tensor, data: Tensor) -> Tensor:
        through_statistics = gradient.mean(axes, keepdim=True) + normal * (gradient * normal).mean(axes, keepdim=True)
        return gain * (gradient - (1 - blend) * through_statistics)

    normal = with_gradient(lambda data: (data - centre) * gain, backward)(data)
    return (normal * scale.view(per_unit) + bias.view(per_unit)).to(x.dtype)


@kernel("BatchNormalization")
def _batch_normalization(instruction: Instruction, context: Context) -> Run:
    attrs, (operand, scale_slot, _, *statistics) = instruction.attrs, instruction.inputs
    units, size, epsilon = math.prod(scale_slot.shape), math.prod(operand.shape), attrs["epsilon"]
    is_image = operand.shape[:1] == (units,) and operand.rank <= 4
    standard = (-1, *operand.shape) if is_image else (-1, units) if units == size else (-1, units, size // units)
    before, after = _reshaping(full_shape(operand), standard), _reshaping(standard, full_shape(operand))
    writable = [isinstance(slot.origin, Stored) for slot in statistics]
    written = [slot.origin.get_value() for slot in statistics if isinstance(slot.origin, Stored)]
    counter = written[-1] if context.device.type() and writable[2:] == [True] else None

    def flat(x: Tensor, *tensors: Tensor) -> list[Tensor]:
        dtype = torch.float32 if x.dtype is torch.float16 else x.dtype
        return [t if t.dim() == 1 and t.dtype is dtype else t.reshape(-1).to(dtype) for t in tensors]

    def normalize(x: Tensor, vectors: list[Tensor], learn: bool, share: float = 1.0) -> Tensor:
        scale, bias, mean, variance = vectors
        return torch.batch_norm(x, scale, bias, mean, variance, learn, share, epsilon, torch.backends.cudnn.enabled)

    def infer(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *count: Tensor) -> Tensor:
        return after(normalize(before(x), flat(x, scale, bias, mean.detach(), variance.detach()), learn=False))

    def train(x: Tensor, scale: Tensor, bias: Tensor, *given: Tensor) -> Tensor:
        x, (scale, bias) = before(x), flat(x, scale, bias)
        running = [t.data if own else t.detach().clone() for t, own in zip(given, writable, strict=True)]
        # A CUDA graph would go on taking the count to be above 0 after it has been reset.
        has_seen = counter is not None and _counted.get(counter) == counter.version and not context.is_recording
        for view in written:
            view.touch()
        if counter is not None:
            _counted[counter] = counter.version
        if len(running) == 2:
            running.append(scale.new_ones(()))
        if attrs["blendTimeConstant"] or x.numel() == units:
            return after(_blended(attrs, x, scale, bias, running, has_seen))
        mean, variance, count = running
        fits = mean.dim() == variance.dim() == 1 and mean.dtype is variance.dtype is scale.dtype
        if fits and (count.is_cpu or (has_seen and attrs["normalizationTimeConstant"] >= 0)):
            # PyTorch can then blend the minibatch in by itself.
            share = _new_share(attrs["normalizationTimeConstant"], len(x), has_seen or count.item())
            count.add_(len(x))
            return after(normalize(x, [scale, bias, mean, variance], True, share))
        batch = [scale.new_zeros(units), scale.new_zeros(units)]
        result = normalize(x, [scale, bias, *batch], learn=True)
        _update_statistics(attrs, len(x), batch, running)
        return after(result)

    return train if context.training else infer

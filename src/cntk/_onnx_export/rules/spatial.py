"""Rules for convolution, pooling and batch normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cntk._base.shapes import UNKNOWN_SHAPE, Shape, is_concrete
from cntk._graph.geometry import MAX_POOLING, Geometry, WindowAxis, filters, geometry, pooling_slides
from cntk._graph.primitives.spatial import with_time
from cntk._lower.program import Instruction, Slot
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Scope, Unsupported, dtype_of
from cntk._onnx_export.tensors import (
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
    size,
    unsqueeze,
    vector,
)

_ANY_SIZE = 5041
"""Stands for a free size while the geometry is worked out."""


@dataclass
class _Windows:
    """An operand as `[N, channels, *spatial]`, with the padding that its windows need. Negative padding cuts."""

    x: Tensor
    form: Geometry
    left: list[Dim]
    right: list[Dim]

    @property
    def pads(self) -> list[int] | None:
        """The padding as an attribute, if it is one that an attribute can hold."""
        known = [n for n in (*self.left, *self.right) if isinstance(n, int) and n >= 0]
        return known if len(known) == 2 * self.form.rank else None

    def padded(self, x: Tensor, filler: float) -> Tensor:
        """`x` extended or cut, so that the windows need no padding."""
        return op("Pad", x, vector([0, 0, *self.left, 0, 0, *self.right]), filler)


def _bound(shape: Shape) -> Shape:
    return tuple(n if n > 0 else _ANY_SIZE for n in shape)


def _free_padding(slide: WindowAxis, length: Tensor) -> tuple[Dim, Dim]:
    """`Slide.padding` for an axis whose size only the data tells."""
    if not slide.auto_pad:
        return slide.lower, slide.upper + (slide.stride - 1) * slide.ceil
    middle = (slide.span - 1) // 2
    if slide.stride == 1:
        return middle, slide.span - 1 - middle
    if slide.ceil:
        raise Unsupported("that pads and rounds up along a free axis")
    spare = op("Mod", length - 1, slide.stride)
    left = middle - spare / 2
    return left, slide.span - 1 - spare - left


def _standard(scope: Scope, slot: Slot, shape: Shape) -> Tensor:
    """An operand as `[N, *shape]`, but with its own sizes where they are free."""
    sizes, rank = scope.sizes(slot), len(shape) - 1
    if is_concrete(slot.shape):
        return reshape(scope[slot], [*(scope.lead(slot) or [1]), *shape])
    if _bound(slot.shape)[-rank:] != shape[1:]:
        return reshape(scope[slot], [*(scope.lead(slot) or [1]), product(sizes), *shape[1:]])
    return reshape(scope[slot], [*(scope.lead(slot) or [1]), product(sizes[:-rank]), *sizes[-rank:]])


def _windows(scope: Scope, slot: Slot, form: Geometry, slides: Sequence[WindowAxis]) -> _Windows:
    x = _standard(scope, slot, form.source)
    left: list[Dim] = list(form.left)
    right: list[Dim] = []
    for axis, (before, after, stride) in enumerate(zip(form.left, form.right, form.strides, strict=True)):
        # Cells after the last window change nothing, as long as there is no room for one more.
        right.append(next((n for n in (before, 0) if n >= 0 and 0 <= n - after < stride), after))
        if isinstance(length := size(x, axis + 2), Tensor):
            left[axis], right[axis] = _free_padding(slides[axis - form.rank], length)
    return _Windows(x, form, left, right)


def _result(scope: Scope, y: Tensor, shape: Shape, operand: Slot, output: Slot) -> Tensor:
    """From `[N, *shape]` to the shape of the output, whose free sizes are those of `y`."""
    rank = len(shape)
    free = {axis - output.rank for axis, n in enumerate(output.shape) if n < 0}
    own = [
        size(y, rank + 1 + axis) if axis in free or (axis == -rank and free) else shape[axis]
        for axis in range(-rank, 0)
    ]
    sample = [n if n > 0 else own[max(axis - output.rank, -rank)] for axis, n in enumerate(output.shape)]
    if len(sample) == rank:
        own[0] = sample[0] if all(a == b for a, b in zip(own[1:], sample[1:], strict=True)) else own[0]
    y.dims = [*(scope.lead(operand) or [1]), *own]
    return reshape(y, [*scope.lead(operand), *sample])


def _convolve_back(x: Tensor, kernel: Tensor, form: Geometry, attrs: dict[str, Any]) -> Tensor:
    pads = [max(n, 0) for n in (*form.left, *form.right)]
    grown = [max(-n, 0) for n in (*form.left, *form.right)]
    before, after = grown[: form.rank], grown[form.rank :]
    if not any(before) and all(n < stride for n, stride in zip(after, form.strides, strict=True)):
        return op("ConvTranspose", x, kernel, pads=pads, **attrs, **({"output_padding": after} if any(after) else {}))
    # Cells that no window reaches are zeros. They come first, so that cutting never leaves an axis empty.
    return op(
        "Pad",
        op("ConvTranspose", x, kernel, **attrs),
        [0, 0, *(-n for n in form.left), 0, 0, *(-n for n in form.right)],
    )


@rule("Convolution")
def _convolution(scope: Scope, instruction: Instruction, weight: Slot, x: Slot) -> Tensor:
    if not is_concrete(weight.shape):
        raise Unsupported("with a kernel of free size")
    found = filters(instruction.attrs, weight.shape, x.shape)
    shape = _bound(x.shape)
    if instruction.attrs["transpose"] and is_concrete(instruction.output.shape):
        counts = map(WindowAxis.positions, found.slides, instruction.output.shape)
        shape = tuple(count * maps for count, maps in zip(counts, found.maps, strict=True))
    form = geometry("Convolution", instruction.attrs, [weight.shape, shape])
    kernel = reshape(scope[weight], form.weight)
    attrs = {"kernel_shape": form.window, "strides": form.strides, "dilations": form.dilation, "group": form.groups}
    if form.transposed:
        y = _convolve_back(_standard(scope, x, form.target), kernel, form, attrs)
        return _result(scope, y, form.source, x, instruction.output)
    windows = _windows(scope, x, form, found.slides)
    if windows.pads is None:
        y = op("Conv", windows.padded(windows.x, 0), kernel, **attrs)
    else:
        y = op("Conv", windows.x, kernel, pads=windows.pads, **attrs)
    return _result(scope, y, form.target, x, instruction.output)


@rule("ConvolutionSequenceShape")
def _convolved_lengths(scope: Scope, instruction: Instruction, weight: Slot, x: Slot) -> Tensor:
    slide = filters(instruction.attrs, weight.shape, with_time(x.shape)).slides[1]
    room = scope.steps(x).each_length() + (-1 if slide.auto_pad else slide.lower + slide.upper - slide.span)
    return unsqueeze(cast(room / slide.stride + 1, dtype_of(instruction.output)), 1)


def _pooling_windows(scope: Scope, instruction: Instruction, x: Slot) -> _Windows:
    form = geometry("Pooling", instruction.attrs, [_bound(x.shape)])
    if form.rank > 3:
        raise Unsupported("over more than three axes")
    return _windows(scope, x, form, pooling_slides(instruction.attrs, _bound(x.shape)))


def _pool(windows: _Windows, is_max: bool, include_pad: bool) -> Tensor:
    x, form, pads = windows.x, windows.form, windows.pads
    attrs = {"kernel_shape": form.window, "strides": form.strides}
    if pads is not None and all(n < window for n, window in zip(pads, form.window * 2, strict=True)):
        more = {} if is_max else {"count_include_pad": int(include_pad)}
        return op("MaxPool" if is_max else "AveragePool", x, pads=pads, **attrs, **more)
    ones = expand(constant(1, x.dtype), [1, 1, *(size(x, axis + 2) for axis in range(form.rank))])
    share = op("AveragePool", windows.padded(ones, 0), **attrs)
    if is_max:
        y = op("MaxPool", windows.padded(x, -math.inf), **attrs)
    else:
        y = op("AveragePool", windows.padded(x, 0), **attrs)
        y = y if include_pad else y / share
    return op("Where", op("Equal", share, 0), 0, y)


@rule("Pooling")
def _pooling(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    attrs, windows = instruction.attrs, _pooling_windows(scope, instruction, x)
    is_max, form = attrs["poolingType"] == MAX_POOLING, windows.form
    is_whole = form.window == form.source[1:] and not any(form.left + form.right)
    if is_whole and (is_concrete(x.shape) or attrs["poolingWindowShape"] == UNKNOWN_SHAPE):
        y = op("GlobalMaxPool" if is_max else "GlobalAveragePool", windows.x)
    else:
        y = _pool(windows, is_max, attrs["includePad"])
    return _result(scope, y, form.target, x, instruction.output)


@rule("Unpooling")
def _unpooling(scope: Scope, instruction: Instruction, pooled: Slot, original: Slot) -> Tensor:
    windows, dtype = _pooling_windows(scope, instruction, original), dtype_of(pooled)
    form, lead = windows.form, scope.lead(pooled) or scope.lead(original)
    x = expand(windows.x, [*lead, *(windows.x.dims or ())[1:]]) if lead and not original.is_dynamic else windows.x
    padded = windows.padded(x, -math.inf)
    _, winners = call("MaxPool", [padded], [dtype, np.int64], kernel_shape=form.window, strides=form.strides)
    values = op("Expand", _standard(scope, pooled, form.target), op("Shape", winners))
    zeros = op("Expand", constant(0, dtype), op("Shape", padded))
    flat = op("ScatterElements", *(op("Reshape", each, [-1]) for each in (zeros, winners, values)))
    undone = _Windows(x, form, [n * -1 for n in windows.left], [n * -1 for n in windows.right])
    y = undone.padded(op("Reshape", flat, op("Shape", padded)), 0)
    y.dims = x.dims
    return reshape(y, [*lead, *scope.sizes(original)])


@rule("ROIPooling")
def _roi_pooling(scope: Scope, instruction: Instruction, image: Slot, regions: Slot) -> Tensor:
    cells, count = list(instruction.attrs["roiOutputShape"]), product(scope.sizes(regions)[:-1])
    lead = scope.lead(image) or scope.lead(regions)
    rows, dtype = (lead or [1])[0], dtype_of(image)
    owners = unsqueeze(cast(count_to(rows if image.is_dynamic else 1), dtype), 1, 2)
    corners = reshape(scope.cleared(regions), [*(scope.lead(regions) or [1]), count, 4])
    table = concat([expand(owners, [rows, count, 1]), expand(corners, [rows, count, 4])], 2)
    images, scale = unsqueeze(scope[image], 0, not image.is_dynamic), instruction.attrs["spatialScale"]
    y = op("MaxRoiPool", images, reshape(table, [product([rows, count]), 5]), pooled_shape=cells, spatial_scale=scale)
    return reshape(y, [*lead, count, scope.sizes(image)[0], *cells])


@rule("BatchNormalization")
def _batch_normalization(scope: Scope, instruction: Instruction, x: Slot, *statistics: Slot) -> Tensor:
    units, lead, sizes = math.prod(statistics[0].shape), scope.lead(x), scope.sizes(x)
    rows, rest = lead or [1], quotient(product(sizes), units)
    standard = [*rows, *(sizes if x.shape[:1] == (units,) else [units] if rest == 1 else [units, rest])]
    dtype = np.promote_types(dtype_of(x), dtype_of(statistics[0])).type if dtype_of(x) is np.float16 else dtype_of(x)
    vectors = [reshape(cast(scope[slot], dtype), [units]) for slot in statistics[:4]]
    y = op(
        "BatchNormalization", cast(reshape(scope[x], standard), dtype), *vectors, epsilon=instruction.attrs["epsilon"]
    )
    y.dims = standard
    return reshape(cast(y, dtype_of(x)), [*lead, *sizes])

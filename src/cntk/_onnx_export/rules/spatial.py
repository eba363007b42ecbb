"""Rules for convolution, pooling, cropping and batch normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cntk._base.shapes import UNKNOWN_SHAPE, Shape, is_concrete
from cntk._graph.crop_offsets import crop_offsets
from cntk._graph.geometry import MAX_POOLING, Geometry, WindowAxis, filters, geometry, pooling_slides
from cntk._graph.primitives.spatial import with_time
from cntk._lower.program import Instruction, Slot
from cntk._onnx.arrays import (
    Dim,
    assume,
    cast,
    concat,
    count_to,
    dim,
    dims_of,
    expand,
    insert_axes,
    product,
    quotient,
    reshape,
    unsqueeze,
    vector,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Scope, Unsupported, dtype_of

_ANY_SIZE = 5041
"""Stands for a free size while the geometry is worked out."""


@dataclass
class _Windows:
    """An operand as `[N, channels, *spatial]`, with the padding that its windows need. Negative padding cuts."""

    x: Value
    form: Geometry
    left: list[Dim]
    right: list[Dim]

    @property
    def pads(self) -> list[int] | None:
        """The padding as an attribute, if it is one that an attribute can hold."""
        known = [n for n in (*self.left, *self.right) if isinstance(n, int) and n >= 0]
        return known if len(known) == 2 * self.form.rank else None

    def padded(self, x: Value, filler: float) -> Value:
        """`x` extended or cut, so that the windows need no padding."""
        spans = [
            [n for n in span if isinstance(n, int)] for span in zip(self.left, x.shape[2:], self.right, strict=True)
        ]
        shape = [*x.shape[:2], *(sum(span) if len(span) == 3 else None for span in spans)]
        return apply("Pad", x, vector(x.graph, [0, 0, *self.left, 0, 0, *self.right]), filler, shape=shape)


def _bound(shape: Shape) -> Shape:
    return tuple(n if n > 0 else _ANY_SIZE for n in shape)


def _free_padding(slide: WindowAxis, length: Value) -> tuple[Dim, Dim]:
    """`WindowAxis.padding` for an axis whose size only the data tells."""
    if not slide.auto_pad:
        return slide.lower, slide.upper + (slide.stride - 1) * slide.ceil
    middle = (slide.span - 1) // 2
    if slide.stride == 1:
        return middle, slide.span - 1 - middle
    if slide.ceil:
        raise Unsupported("that pads and rounds up along a free axis")
    spare = apply("Mod", length - 1, slide.stride)
    left = middle - spare / 2
    return left, slide.span - 1 - spare - left


def _standard(scope: Scope, slot: Slot, shape: Shape) -> Value:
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
        if isinstance(length := dim(x, axis + 2), Value):
            left[axis], right[axis] = _free_padding(slides[axis - form.rank], length)
    return _Windows(x, form, left, right)


def _result(scope: Scope, y: Value, operand: Slot, output: Slot) -> Value:
    """From `[N, channels, *spatial]` to the shape of the output, whose free sizes are those of `y`."""
    sample = [n if n > 0 else dim(y, max(axis - output.rank, 1 - y.rank)) for axis, n in enumerate(output.shape)]
    return reshape(y, [*scope.lead(operand), *sample])


def _convolve_back(x: Value, kernel: Value, form: Geometry, attrs: dict[str, Any]) -> Value:
    pads = [max(n, 0) for n in (*form.left, *form.right)]
    grown = [max(-n, 0) for n in (*form.left, *form.right)]
    before, after = grown[: form.rank], grown[form.rank :]
    if not any(before) and all(n < stride for n, stride in zip(after, form.strides, strict=True)):
        return apply(
            "ConvTranspose", x, kernel, pads=pads, **attrs, **({"output_padding": after} if any(after) else {})
        )
    # Cells that no window reaches are zeros. They come first, so that cutting never leaves an axis empty.
    return apply(
        "Pad",
        apply("ConvTranspose", x, kernel, **attrs),
        [0, 0, *(-n for n in form.left), 0, 0, *(-n for n in form.right)],
    )


@rule("Convolution")
def _convolution(scope: Scope, instruction: Instruction, weight: Slot, x: Slot) -> Value:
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
        return _result(scope, y, x, instruction.output)
    windows = _windows(scope, x, form, found.slides)
    if windows.pads is None:
        y = apply("Conv", windows.padded(windows.x, 0), kernel, **attrs)
    else:
        y = apply("Conv", windows.x, kernel, pads=windows.pads, **attrs)
    return _result(scope, y, x, instruction.output)


@rule("ConvolutionSequenceShape")
def _convolved_lengths(scope: Scope, instruction: Instruction, weight: Slot, x: Slot) -> Value:
    slide = filters(instruction.attrs, weight.shape, with_time(x.shape)).slides[1]
    room = scope.steps(x).each_length() + (-1 if slide.auto_pad else slide.lower + slide.upper - slide.span)
    return unsqueeze(cast(room / slide.stride + 1, dtype_of(instruction.output)), [1])


def _pooling_windows(scope: Scope, instruction: Instruction, x: Slot) -> _Windows:
    form = geometry("Pooling", instruction.attrs, [_bound(x.shape)])
    if form.rank > 3:
        raise Unsupported("over more than three axes")
    return _windows(scope, x, form, pooling_slides(instruction.attrs, _bound(x.shape)))


def _pool(windows: _Windows, is_max: bool, include_pad: bool) -> Value:
    x, form, pads = windows.x, windows.form, windows.pads
    attrs = {"kernel_shape": form.window, "strides": form.strides}
    if pads is not None and all(n < window for n, window in zip(pads, form.window * 2, strict=True)):
        more = {} if is_max else {"count_include_pad": int(include_pad)}
        return apply("MaxPool" if is_max else "AveragePool", x, pads=pads, **attrs, **more)
    ones = expand(x.graph.constant(1, x.dtype), [1, 1, *dims_of(x)[2:]])
    share = apply("AveragePool", windows.padded(ones, 0), **attrs)
    if is_max:
        y = apply("MaxPool", windows.padded(x, -math.inf), **attrs)
    else:
        y = apply("AveragePool", windows.padded(x, 0), **attrs)
        y = y if include_pad else y / share
    return apply("Where", apply("Equal", share, 0), 0, y)


@rule("Pooling")
def _pooling(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    attrs, windows = instruction.attrs, _pooling_windows(scope, instruction, x)
    is_max, form = attrs["poolingType"] == MAX_POOLING, windows.form
    is_whole = form.window == form.source[1:] and not any(form.left + form.right)
    if is_whole and (is_concrete(x.shape) or attrs["poolingWindowShape"] == UNKNOWN_SHAPE):
        y = apply("GlobalMaxPool" if is_max else "GlobalAveragePool", windows.x)
    else:
        y = _pool(windows, is_max, attrs["includePad"])
    return _result(scope, y, x, instruction.output)


@rule("Unpooling")
def _unpooling(scope: Scope, instruction: Instruction, pooled: Slot, original: Slot) -> Value:
    windows, dtype = _pooling_windows(scope, instruction, original), dtype_of(pooled)
    form, lead = windows.form, scope.lead(pooled) or scope.lead(original)
    x = expand(windows.x, [*lead, *dims_of(windows.x)[1:]]) if lead and not original.is_dynamic else windows.x
    padded = windows.padded(x, -math.inf)
    _, winners = scope.graph.add("MaxPool", padded, count=2, kernel_shape=form.window, strides=form.strides)
    values = apply("Expand", _standard(scope, pooled, form.target), apply("Shape", winners))
    zeros = apply("Expand", scope.graph.constant(0, dtype), apply("Shape", padded))
    flat = apply("ScatterElements", *(apply("Reshape", each, [-1]) for each in (zeros, winners, values)))
    undone = _Windows(x, form, [n * -1 for n in windows.left], [n * -1 for n in windows.right])
    y = assume(undone.padded(apply("Reshape", flat, apply("Shape", padded), shape=padded.shape), 0), dims_of(x))
    return reshape(y, [*lead, *scope.sizes(original)])


@rule("Crop")
def _crop(scope: Scope, instruction: Instruction, x: Slot, referent: Slot, *ancestors: Slot) -> Value:
    assert instruction.node is not None
    starts, last = crop_offsets(instruction.node), x.rank + x.is_dynamic - 1
    stops = [n + start for n, start in zip(scope.sizes(referent)[-2:], starts, strict=True)]
    return apply("Slice", scope[x], list(starts), vector(scope.graph, stops), [last - 1, last])


@rule("ROIPooling")
def _roi_pooling(scope: Scope, instruction: Instruction, image: Slot, regions: Slot) -> Value:
    cells, count = list(instruction.attrs["roiOutputShape"]), product(scope.sizes(regions)[:-1])
    lead = scope.lead(image) or scope.lead(regions)
    rows, dtype = (lead or [1])[0], dtype_of(image)
    owners = insert_axes(cast(count_to(scope.graph, rows if image.is_dynamic else 1), dtype), 1, 2)
    corners = reshape(scope.cleared(regions), [*(scope.lead(regions) or [1]), count, 4])
    table = concat([expand(owners, [rows, count, 1]), expand(corners, [rows, count, 4])], 2)
    images, scale = insert_axes(scope[image], 0, not image.is_dynamic), instruction.attrs["spatialScale"]
    y = apply(
        "MaxRoiPool", images, reshape(table, [product([rows, count]), 5]), pooled_shape=cells, spatial_scale=scale
    )
    return reshape(y, [*lead, count, scope.sizes(image)[0], *cells])


@rule("BatchNormalization")
def _batch_normalization(scope: Scope, instruction: Instruction, x: Slot, *statistics: Slot) -> Value:
    units, lead, sizes = math.prod(statistics[0].shape), scope.lead(x), scope.sizes(x)
    rows, rest = lead or [1], quotient(product(sizes), units)
    standard = [*rows, *(sizes if x.shape[:1] == (units,) else [units] if rest == 1 else [units, rest])]
    dtype = np.promote_types(dtype_of(x), dtype_of(statistics[0])).type if dtype_of(x) is np.float16 else dtype_of(x)
    vectors = [reshape(cast(scope[slot], dtype), [units]) for slot in statistics[:4]]
    y = apply(
        "BatchNormalization", cast(reshape(scope[x], standard), dtype), *vectors, epsilon=instruction.attrs["epsilon"]
    )
    return reshape(cast(y, dtype_of(x)), [*lead, *sizes])

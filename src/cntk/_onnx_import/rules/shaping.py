"""Constants, shapes, and ops that move elements about."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from cntk import ops
from cntk._base.source import MAX_RANK
from cntk._onnx.files import check_count, dtype_of
from cntk._onnx.graphs import axis_of
from cntk._onnx_import.dynamic_axes import per_sample
from cntk._onnx_import.math_ops import arithmetic, in_single, positions
from cntk._onnx_import.rules.table import OnnxNode, rule
from cntk._onnx_import.shape_ops import (
    FAR,
    concat,
    cut,
    expand,
    replaced,
    reshape,
    split,
    squeeze,
    take,
    transpose,
    unsqueeze,
)
from cntk._onnx_import.sizes import (
    Dim,
    DynamicAxisError,
    Size,
    divided,
    dynamic_symbols,
    is_batch,
    is_dynamic,
    product,
    quotient,
    size_of,
    static_part,
)
from cntk._onnx_import.tensors import FLOAT32, INT64, Tensor, cast, check_exact, each, known, where, widest

_BEYOND_A_BATCH, _BEYOND_AN_AXIS = 9_999, 9_999_999


@rule("Constant")
def _constant(node: OnnxNode) -> Tensor:
    ((key, value),) = node.attrs.items()
    if "string" in key:
        raise ValueError("CNTK has no strings")
    return node.scope.stored(known(value, FLOAT32 if "float" in key else INT64 if "int" in key else None))


@rule("Identity")
def _identity(node: OnnxNode, x: Tensor) -> Tensor:
    """PyTorch stores equal weights once and copies them with this op, so each copy becomes a parameter of its own."""
    is_stored = x.value is not None and x.held is not None and x.held.is_parameter
    return known(x.array, x.dtype, "", x.is_stored or is_stored) if x.is_known or is_stored else x


@rule("Shape")
def _shape(node: OnnxNode, x: Tensor) -> Tensor:
    return known(np.array(x.dims[node.attrs.get("start") : node.attrs.get("end")], object), INT64)


@rule("Size")
def _size(node: OnnxNode, x: Tensor) -> Tensor:
    return known(product(x.dims), INT64)


def _shape_given(node: OnnxNode, index: int) -> list[Dim]:
    sizes = node.sizes(index)
    if sizes is None or len(sizes) > MAX_RANK:
        raise ValueError(f"it needs a shape of at most {MAX_RANK} axes")
    return sizes


@rule("ConstantOfShape")
def _filled(node: OnnxNode, shape: Tensor) -> Tensor:
    return expand(known(node.attrs.get("value", np.float32(0)).reshape(())), _shape_given(node, 0))


@rule("Expand")
def _expand(node: OnnxNode, x: Tensor, shape: Tensor) -> Tensor:
    is_token = x.is_known and x.is_stored and x.array.size > 1 and np.ptp(x.array.astype(float)) > 0
    return expand(x.learned() if is_token else x, _shape_given(node, 1))


@rule("Range")
def _range(node: OnnxNode, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    first, end, stride = (x.array.item() for x in (start, limit, step))
    if any(isinstance(each, Size) for each in (first, end, stride)):
        count = quotient(end - first, stride)
        if count is None:
            raise ValueError(f"the length of a range from {first} to {end} in steps of {stride} is not known")
    else:
        count = max(math.ceil((end - first) / stride) if start.is_float else -((first - end) // stride), 0)

    def counted(origin: Tensor, distance: Tensor) -> Tensor:
        return cast(positions(count), origin.dtype) * distance + origin

    return arithmetic(node.op, functools.partial(in_single, counted), start, step)


@rule("EyeLike")
def _eye(node: OnnxNode, x: Tensor) -> Tensor:
    diagonal = each("Equal", positions(x.dims[0], 0, 2) + node.attrs.get("k", 0), positions(x.dims[1], 1, 2))
    result = cast(diagonal, dtype_of(node.attrs["dtype"]) if "dtype" in node.attrs else x.dtype)
    # The input stays an argument of the model, although only its shape matters.
    return result if x.is_known else result + x.holding(ops.zeros_like(x.variable), dtype=result.dtype)


@rule("Trilu")
def _triangle(node: OnnxNode, x: Tensor, shift: Tensor | None = None) -> Tensor:
    above = positions(x.dims[-1], 1, 2) - positions(x.dims[-2], 0, 2)
    return where(each("GreaterEqual" if node.attrs.get("upper", 1) else "LessEqual", above, shift or 0), x, 0)


@rule("Reshape")
def _reshape(node: OnnxNode, x: Tensor, shape: Tensor) -> Tensor:
    sizes = _shape_given(node, 1)
    if not node.attrs.get("allowzero"):
        sizes = [x.dims[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if sizes.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in sizes):
        raise ValueError(f"{sizes} is not a shape")
    if -1 in sizes:
        axis, total = sizes.index(-1), product(x.dims)
        rest, symbols = product(replaced(sizes, axis)), dynamic_symbols(total)
        if symbols and all(symbol.declared_one for symbol in symbols) and not dynamic_symbols(rest):
            total = static_part(total)
        if quotient(total, rest) is None and isinstance(static_part(total), int) and isinstance(rest, int):
            raise (DynamicAxisError if symbols else ValueError)(f"shape {list(x.dims)} cannot be reshaped to {sizes}")
        sizes[axis] = _rest_of(total, rest, sizes[:axis])
    return reshape(x, sizes)


def _rest_of(total: Dim, rest: Dim, before: list[Dim]) -> Dim:
    """The size for a -1. If it is first and the others do not settle it, it is taken to hold the dynamic axes alone."""
    exact = quotient(total, rest)
    if exact is not None:
        return exact
    own = [symbol for symbol in dynamic_symbols(total) if symbol not in dynamic_symbols(rest)]
    return product(own) if own and not before else product([*own, divided(static_part(total), static_part(rest))])


@rule("Flatten")
def _flatten(node: OnnxNode, x: Tensor) -> Tensor:
    axis = x.rank if node.attrs.get("axis", 1) == x.rank else node.axis(1)
    return reshape(x, [product(x.dims[:axis]), product(x.dims[axis:])])


@rule("Squeeze")
def _squeeze(node: OnnxNode, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = node.ints(1, "axes")
    if not chosen and any(symbol.declared_one for symbol in dynamic_symbols(*x.dims)):
        raise DynamicAxisError("it removes the batch axis")
    chosen = chosen or [axis for axis, dim in enumerate(x.dims) if dim == 1]
    return squeeze(x, *(axis_of(axis, x.rank) for axis in chosen))


@rule("Unsqueeze")
def _unsqueeze(node: OnnxNode, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = node.ints(1, "axes")
    return unsqueeze(x, *(axis_of(axis, x.rank + len(chosen)) for axis in chosen))


@rule("Transpose")
def _transpose(node: OnnxNode, x: Tensor) -> Tensor:
    return transpose(x, node.attrs.get("perm", range(x.rank)[::-1]))


@rule("Concat")
def _concat(node: OnnxNode, *parts: Tensor) -> Tensor:
    return concat(parts, node.axis(1, max(x.rank for x in parts)))


@rule("Split")
def _split(node: OnnxNode, x: Tensor, sizes: Tensor | None = None) -> list[Tensor]:
    axis, count = node.axis(), len(node.wanted)
    total, parts = x.dims[axis], node.ints(1, "split")
    if not parts and isinstance(total, int):
        parts = [-(-total // count)] * count
    elif not parts or (isinstance(total, int) and sum(parts) != total):
        raise DynamicAxisError(f"an axis of size {total} cannot be split into {parts or count} parts")
    return split(x, axis, parts)


@rule("Slice")
def _slice(node: OnnxNode, x: Tensor, *_: Tensor) -> Tensor:
    begins, ends = node.ints(1, "starts"), node.sizes(2, "ends") or []
    axes, steps = node.ints(3, "axes", range(len(begins))), node.ints(4, "", [1] * len(begins))
    for axis, begin, end, step in zip([axis_of(axis, x.rank) for axis in axes], begins, ends, steps, strict=True):
        if isinstance(end, int):
            # Exporters write the end of an axis as any huge number, and CNTK does not clamp one to a free size.
            least = _BEYOND_A_BATCH if is_batch(x.dims[axis]) else _BEYOND_AN_AXIS
            is_far = abs(end) >= least and not isinstance(x.dims[axis], int)
            x = cut(x, axis, begin, end * FAR if is_far else end, step)
        elif isinstance(beyond := end - x.dims[axis], int):
            x = cut(x, axis, begin, beyond if beyond < 0 else FAR, step)
        elif (begin, step) == (0, 1):
            x = take(x.learned() if x.is_stored else x, positions(end), axis)
        else:
            raise DynamicAxisError(f"it takes {begin}:{end}:{step}, where the end is not fixed")
    return x


@rule("Tile")
def _tile(node: OnnxNode, x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(_shape_given(node, 1), x.dims, strict=True))
    for axis, (count, size) in enumerate(pairs):
        if count != 1:
            copies = expand(unsqueeze(x, axis), replaced(x.dims, axis, count, size))
            x = reshape(copies, replaced(x.dims, axis, product([count, size])))
    return x


def padded(x: Tensor, widths: list[tuple[int, int]], mode: int = ops.CONSTANT_PAD, filler: float = 0) -> Tensor:
    """The tensor with so many cells before and after each axis."""
    places = {axis: x.place(axis) for axis, pair in enumerate(widths) if any(pair)}
    if not places:
        return x
    pattern = [pair for pair, dim in zip(widths, x.dims, strict=True) if not is_dynamic(dim)]
    variable = ops.pad(x.exact(), pattern, mode, filler).output
    sizes = {axis: size_of(variable, place, x.dims[axis] + sum(widths[axis])) for axis, place in places.items()}
    return x.holding(variable, [sizes.get(axis, dim) for axis, dim in enumerate(x.dims)])


def _repeat_edges(x: Tensor, axis: int, pair: tuple[int, int], mode: Any) -> Tensor:
    size = x.dims[axis]
    if isinstance(size, int):
        check_count([size + sum(pair)])
        return take(x, known(np.pad(np.arange(size), pair, mode), INT64), axis)
    if mode == "reflect":
        return padded(x, [pair if each == axis else (0, 0) for each in range(x.rank)], ops.REFLECT_PAD)
    if mode == "wrap":
        return concat(
            [cut(x, axis, -pair[0], FAR)] * bool(pair[0]) + [x] + [cut(x, axis, 0, pair[1])] * bool(pair[1]), axis
        )
    ends = zip((cut(x, axis, 0, 1), cut(x, axis, -1, FAR)), pair, strict=True)
    before, after = ([expand(end, replaced(x.dims, axis, count))] if count else [] for end, count in ends)
    return concat([*before, x, *after], axis)


def _trimmed(x: Tensor, widths: list[tuple[int, int]]) -> Tensor:
    for axis, (before, after) in enumerate(widths):
        x = cut(x, axis, max(-before, 0), after if after < 0 else FAR)
    return x


@rule("Pad")
def _pad(node: OnnxNode, x: Tensor, *_: Tensor) -> Tensor:
    pads = node.ints(1, "pads")
    axes = [axis_of(axis, x.rank) for axis in node.ints(3, "", range(x.rank))]
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    widths = [(max(before, 0), max(after, 0)) for before, after in pairs]
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    filler = node.given(2) or known(node.attrs.get("value", 0), x.dtype)
    if mode == "constant" and x.is_known:
        check_count(size + sum(pair) for size, pair in zip(x.array.shape, widths, strict=True))
        return _trimmed(x.knowing(np.pad(x.array, widths, constant_values=filler.array.ravel()[0])), pairs)
    if mode == "constant":
        check_exact(filler.array, filler.name)
        wide = x.holding(x.typed(widest([x, filler])))
        return _trimmed(padded(wide, widths, ops.CONSTANT_PAD, node.number(2, "value", 0)), pairs)
    x = _trimmed(x, pairs)
    for axis, pair in enumerate(widths):
        x = _repeat_edges(x, axis, pair, mode) if any(pair) else x
    return x


@rule("DepthToSpace", "SpaceToDepth")
def _blocks(node: OnnxNode, x: Tensor) -> Tensor:
    size = node.attrs["blocksize"]
    if node.choice("mode", "DCR", "CRD") == "DCR":
        op = ops.depth_to_space if node.op == "DepthToSpace" else ops.space_to_depth
        return per_sample(x, lambda image: op(image, size))
    batch, depth, height, width = x.dims
    if node.op == "SpaceToDepth":
        rows, columns = divided(height, size), divided(width, size)
        cells = transpose(reshape(x, [batch, depth, rows, size, columns, size]), [0, 1, 3, 5, 2, 4])
        return reshape(cells, [batch, depth * size * size, rows, columns])
    depth = divided(depth, size * size)
    cells = transpose(reshape(x, [batch, depth, size, size, height, width]), [0, 1, 4, 2, 5, 3])
    return reshape(cells, [batch, depth, height * size, width * size])

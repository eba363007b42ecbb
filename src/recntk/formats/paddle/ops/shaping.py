"""Ops that rearrange, join, split and pad tensors."""

from __future__ import annotations

import itertools

from cntk._onnx import arrays
from cntk._onnx.arrays import (
    axis_of,
    concat,
    cut,
    expand,
    reshape,
    size_of,
    sizes_of,
    take,
    transpose,
    unsqueeze,
)
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.table import Node, rule

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "edge", "replicate": "edge", "circular": "wrap"}


@rule("reshape reshape2", pir="reshape", takes="X shape")
def _reshape(n: Node) -> Value:
    return reshape(n.x, n.sizes("ShapeTensor Shape shape"))


@rule("flatten_contiguous_range", pir="flatten")
def _flatten(n: Node) -> Value:
    if not n.x.rank:
        return reshape(n.x, [1])
    return arrays.merge_axes(n.x, axis_of(n.x, n.get("start_axis", 1)), axis_of(n.x, n.get("stop_axis", 1)) + 1)


def as_matrix(x: Value, axis: int) -> Value:
    """`x` with the axes before `axis` as its rows and the others as its columns."""
    return reshape(x, [arrays.product_of(x, 0, axis), arrays.product_of(x, axis, x.rank)])


@rule("flatten flatten2", pir="")
def _flatten_to_matrix(n: Node) -> Value:
    return as_matrix(n.x, n.get("axis", 1))


@rule("transpose transpose2", pir="transpose")
def _transpose(n: Node) -> Value:
    return transpose(n.x, n.ints("axis perm"))


@rule("squeeze squeeze2", pir="squeeze", takes="X axes")
def _squeeze(n: Node) -> Value:
    x, axes = n.x, n.ints("axes", [])
    if not x.rank:
        return x
    if axes:
        # Paddle keeps a listed axis whose size is not 1. A free one is taken to be 1.
        return n.fitted(arrays.squeeze(x, [a for a in axes if x.shape[a] == 1 or isinstance(x.shape[a], str)]))
    return n.fitted(arrays.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1]))


@rule("unsqueeze unsqueeze2", pir="unsqueeze", takes="X axes")
def _unsqueeze(n: Node) -> Value:
    is_new = [False] * n.x.rank
    for axis in n.ints("AxesTensor AxesTensorList axes"):
        is_new.insert(axis_of(n.x, axis, sum(is_new) + 1), True)
    return unsqueeze(n.x, [axis for axis, new in enumerate(is_new) if new])


@rule("concat", takes="X axis")
def _concat(n: Node) -> Value:
    parts = n.all("X")
    return concat([part for part in parts if 0 not in part.shape] or parts, int(n.get("AxisTensor axis", 0)))


@rule("stack", gives="Y")
def _stack(n: Node) -> Value:
    return arrays.stack(n.all("X"), n.get("axis", 0))


@rule("unstack", gives="Y")
@rule("unbind")
def _unstack(n: Node) -> list[Value]:
    (names,) = n.outputs.values()
    return [take(n.x, index, n.get("axis", 0)) for index in range(len(names))]


@rule("split", takes="X sections axis")
@rule("", pir="split_with_num", takes="X axis")
def _split(n: Node) -> list[Value]:
    x, count = n.x, len(n.outputs["Out"])
    axis = axis_of(x, int(n.get("AxisTensor axis", 0)))
    sections = n.sizes("SectionsTensorList sections", [])
    known = n.graph.elements(sections)
    if not known:
        return n.graph.add("Split", x, count=count, axis=axis, num_outputs=count if n.graph.opset >= 18 else None)
    pieces = [take(sections, index, 0) for index in range(count)]
    if -1 in known:
        rest = size_of(x, axis)
        for piece in (piece for piece, size in zip(pieces, known, strict=True) if size != -1):
            rest = rest - piece
        pieces[known.index(-1)] = rest
    if (lengths := arrays.vector(n.graph, pieces)).array is not None:
        return n.graph.add("Split", x, lengths, count=count, axis=axis)
    borders: list[int | Value] = [0, *itertools.accumulate(pieces)]
    return [cut(x, axis, start, end) for start, end in itertools.pairwise(borders)]


@rule("expand_v2", pir="expand", takes="X shape")
def _expand(n: Node) -> Value:
    sizes = n.sizes("Shape expand_shapes_tensor shape")
    known = n.graph.elements(sizes)
    return expand(n.x, [1 if size == -1 else take(sizes, index, 0) for index, size in enumerate(known)])


@rule("expand_as_v2", pir="expand_as", takes="X Y")
def _expand_as(n: Node) -> Value:
    model = n.optional("Y target_tensor")
    return expand(n.x, n.ints("target_shape") if model is None else sizes_of(model))


@rule("broadcast_tensors")
def _broadcast(n: Node) -> list[Value]:
    return arrays.broadcast(n.all("X"))


@rule("tile expand", pir="tile", takes="X repeat_times")
def _tile(n: Node) -> Value:
    repeats = n.sizes("RepeatTimes repeat_times_tensor ExpandTimes expand_times_tensor repeat_times expand_times")
    count = len(n.graph.elements(repeats))
    x = unsqueeze(n.x, range(count - n.x.rank))
    repeats = arrays.vector(n.graph, [*[1] * (x.rank - count), repeats])
    pairs = zip(x.shape, n.graph.elements(repeats), strict=True)
    return apply("Tile", x, repeats, shape=[a if b == 1 else b if a == 1 else None for a, b in pairs])


@rule("flip reverse", pir="flip")
def _flip(n: Node) -> Value:
    return arrays.reverse(n.x, n.ints("axis dims"))


@rule("roll", takes="X shifts")
def _roll(n: Node) -> Value:
    axes, shifts = n.ints("axis dims", []), n.sizes("ShiftsTensor shifts")
    x = n.x if axes else reshape(n.x, [-1])
    for index, axis in enumerate(axes or [0]):
        start, shape = apply("Mod", 0 - take(shifts, index, 0), size_of(x, axis)), x.shape
        x = apply("Concat", cut(x, axis, start), cut(x, axis, 0, start), axis=axis_of(x, axis), shape=shape)
    return x if axes else reshape(x, sizes_of(n.x))


def _padded(n: Node, pairs: Value, order: list[int | None]) -> Value:
    """Pad the operand. `order` has for each axis the index of its pair of widths, or None."""
    x, mode = n.x, n.choice("mode", _PAD_MODES, "constant")
    if mode == "wrap":
        n.graph.require(19)
    widths = [0 if index is None else take(pairs, 2 * index + side, 0) for side in (0, 1) for index in order]
    filling = n.scalar("pad_value value", x.dtype, 0.0) if mode == "constant" else None
    shape = [size if index is None else None for size, index in zip(x.shape, order, strict=True)]
    return apply("Pad", x, arrays.vector(n.graph, widths), filling, mode=mode, shape=shape)


@rule("pad", takes="X pad_value")
def _pad(n: Node) -> Value:
    return _padded(n, n.sizes("paddings"), list(range(n.x.rank)))


@rule("pad2d pad3d", takes="X paddings")
def _pad_image(n: Node) -> Value:
    spatial = [0, 1] if n.type == "pad2d" else [2, 1, 0]
    order = [None, *spatial, None] if n.channels_last else [None, None, *spatial]
    return _padded(n, n.sizes("Paddings paddings"), order)


@rule("repeat_interleave")
def _repeat_interleave(n: Node) -> Value:
    axis, times = axis_of(n.x, n.get("dim axis")), n.get("RepeatsTensor Repeats repeats")
    return take(n.x, arrays.arange(size_of(n.x, axis) * times) / times, axis)

"""Ops that make tensors from attributes and shapes, and ops that rearrange, join, split and pad them."""

from __future__ import annotations

import itertools

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import (
    arange,
    axis_of,
    cast,
    concat,
    cut,
    expand,
    full,
    product_of,
    reshape,
    size_of,
    sizes_of,
    take,
    transpose,
    unsqueeze,
)
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.table import Node, rule


def _filling(n: Node) -> Value | float:
    if (operand := n.optional("ValueTensor value")) is not None:
        return operand
    if text := n.get("str_value", ""):
        return int(text) if text.lstrip("-").isdigit() else float(text)
    return n.get("value", 0.0)


@rule("fill_constant", pir="full")
@rule("", pir="full_with_tensor", takes="value shape")
def _fill(n: Node) -> Value:
    return full(n.graph, n.sizes("ShapeTensor ShapeTensorList shape"), _filling(n), n.dtype("dtype", np.float32))


@rule("fill_any_like fill_zeros_like", pir="full_like", takes="X value")
def _fill_like(n: Node) -> Value:
    return full(n.graph, sizes_of(n.x), _filling(n), n.dtype("dtype", n.x.dtype))


@rule("fill_constant_batch_size_like", pir="full_batch_size_like")
def _fill_like_batch(n: Node) -> Value:
    shape: list[int | Value] = list(n.ints("shape"))
    shape[n.get("output_dim_idx", 0)] = size_of(n.x, n.get("input_dim_idx", 0))
    return full(n.graph, shape, _filling(n), n.dtype("dtype", np.float32))


@rule("", pir="full_int_array")
def _int_array(n: Node) -> Value:
    return n.graph.constant(n.get("value"), n.dtype("dtype", np.int64))


def listed_values(n: Node) -> list[float]:
    """The numbers that an op holds in whichever attribute suits their type."""
    names = ("values", *(f"{kind}_values" for kind in ("fp32", "fp64", "int32", "int64", "bool", "fp16")))
    return next((n.attributes[name] for name in names if n.attributes.get(name)), [])


@rule("assign_value")
def _assign_value(n: Node) -> Value:
    return n.graph.constant(np.reshape(listed_values(n), n.ints("shape")).astype(n.dtype("dtype")))


@rule("shape", pir="shape shape64")
def _shape(n: Node) -> Value:
    return cast(sizes_of(n.x), np.int64 if n.type == "shape64" else np.int32)


@rule("size", pir="numel")
def _size(n: Node) -> Value:
    return n.fitted(product_of(n.x, 0, n.x.rank))


@rule("is_empty")
def _is_empty(n: Node) -> Value:
    return n.fitted(apply("Equal", product_of(n.x, 0, n.x.rank), 0))


@rule("range", pir="arange range_v2", takes="Start End Step")
def _range(n: Node) -> Value:
    dtype = n.dtype("dtype", n["Start"].dtype)
    start, end, step = (n.scalar(slot, dtype) for slot in ("Start", "End", "Step"))
    if end.sizes is not None and start.array == 0 and step.array == 1:
        return arange(end, dtype)
    return apply("Range", start, end, step, shape=[None])


@rule("linspace", takes="Start Stop Num")
def _linspace(n: Node) -> Value:
    start, stop = n.scalar("Start", np.float64), n.scalar("Stop", np.float64)
    count = n.scalar("Num", np.int64)
    step = (stop - start) / apply("Max", cast(count - 1, np.float64), 1)
    return cast(arange(count, np.float64) * step + start, n.dtype("dtype", np.float32))


@rule("eye", takes="num_rows num_columns")
def _eye(n: Node) -> Value:
    rows, columns = n.scalar("num_rows", np.int64), n.scalar("num_columns", np.int64, -1)
    columns = rows if columns.array == -1 else columns
    return cast(apply("Equal", unsqueeze(arange(rows), [1]), arange(columns)), n.dtype("dtype", np.float32))


@rule("meshgrid")
def _meshgrid(n: Node) -> list[Value]:
    lines = [reshape(line, [-1]) for line in n.all("X")]
    shape = [sizes_of(line) for line in lines]
    return [expand(unsqueeze(line, range(1, len(lines) - axis)), shape) for axis, line in enumerate(lines)]


@rule("one_hot one_hot_v2", pir="one_hot", takes="X depth")
def _one_hot(n: Node) -> Value:
    keeps_rank = n.type == "one_hot" and not n.is_pir
    indices = cast(n.x if keeps_rank else unsqueeze(n.x, [-1]), np.int64)
    return cast(apply("Equal", indices, arange(n.scalar("depth_tensor depth", np.int64))), n.dtype("dtype", np.float32))


@rule("tril_triu", pir="tril triu")
def _triangle(n: Node) -> Value:
    x = n.x
    offsets = arange(size_of(x, -1)) - unsqueeze(arange(size_of(x, -2)), [1])
    outside = apply("Greater" if n.get("lower", n.type == "tril") else "Less", offsets, n.get("diagonal", 0))
    return apply("And", x, apply("Not", outside)) if x.dtype == bool else apply("Where", outside, 0, x)


@rule("sequence_mask", takes="X maxlen", gives="Y")
def _sequence_mask(n: Node) -> Value:
    lengths, longest = cast(n.x, np.int64), n.scalar("MaxLenTensor maxlen", np.int64, -1)
    if longest.array is not None and longest.array < 0:
        longest = apply("ReduceMax", lengths, keepdims=0)
    return cast(apply("Less", arange(longest), unsqueeze(lengths, [-1])), n.dtype("out_dtype", np.int64))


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
    # Paddle keeps a listed axis whose size is not 1, but in ONNX a rank cannot depend on the data.
    fixed = [axis for axis in axes or range(x.rank) if x.shape[axis] == 1]
    if free := [axis for axis in axes if isinstance(x.shape[axis], str)]:
        outcome = "runs only where that size is 1" if n.rank_matters else "keeps that axis even where its size is 1"
        n.graph.notes.append(f"The model squeezes an axis of free size. Without --input-shape, it {outcome}.")
    return n.fitted(arrays.squeeze(x, fixed + free * n.rank_matters))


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

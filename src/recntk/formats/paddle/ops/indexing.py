"""Ops that select, look up, overwrite and sort elements."""

from __future__ import annotations

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import axis_of, cast, expand, reshape, sizes_of, sliced, squeeze, take, unsqueeze
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.lists import slice_array
from recntk.formats.paddle.ops.shaping import listed_values
from recntk.formats.paddle.ops.table import Node, TensorArray, Variable, rule


def _region(n: Node, x: Value) -> Value:
    starts, ends = n.sizes("StartsTensor StartsTensorList starts"), n.sizes("EndsTensor EndsTensorList ends")
    axes = n.ints("axes")
    steps = n.sizes("StridesTensor StridesTensorList StepsTensorList strides steps", [1] * len(axes))
    if not n.is_pir and ends.array is not None and steps.array is not None:
        # Going backwards, an end of -1 lies before the first element.
        ends = n.graph.constant(np.where((ends.array == -1) & (steps.array < 0), -arrays.END, ends.array))
    return sliced(x, axes, starts, ends, steps)


@rule("slice", takes="Input starts ends")
@rule("strided_slice", takes="Input starts ends strides")
def _slice(n: Node) -> Variable:
    if n.type == "slice" and isinstance(n.variables("Input")[0], TensorArray):
        return slice_array(n)
    axes, dropped = n.ints("axes"), n.ints("decrease_axis", [])
    if len(axes) == 1 and dropped == axes:
        index = reshape(n.sizes("StartsTensor StartsTensorList starts"), [])
        if n.graph.opset >= 11 or (index.array is not None and index.array >= 0):
            return n.fitted(take(n.x, index, axes[0]))
    return n.fitted(squeeze(_region(n, n.x), dropped))


@rule("crop_tensor", pir="crop", takes="X shape offsets")
def _crop(n: Node) -> Value:
    starts = n.sizes("OffsetsTensor Offsets offsets", [0] * n.x.rank)
    sizes = n.sizes("ShapeTensor Shape shape")
    ends = apply("Where", apply("Less", sizes, 0), arrays.END, starts + sizes)
    return sliced(n.x, range(n.x.rank), starts, ends)


@rule("set_value", takes="Input starts ends steps")
@rule("", pir="set_value_with_tensor", takes="Input ValueTensor starts ends steps")
def _set_value(n: Node) -> Value:
    x, update = n.x, n.optional("ValueTensor")
    if update is None:
        update = n.graph.constant(np.reshape(listed_values(n), n.ints("shape", []) or -1).astype(x.dtype))
    places = reshape(arrays.arange(arrays.product_of(x, 0, x.rank)), sizes_of(x))
    places = squeeze(_region(n, places), n.ints("decrease_axes", []))
    if update.rank > places.rank:
        update = squeeze(
            update, [axis for axis, size in enumerate(update.shape) if size == 1][: update.rank - places.rank]
        )
    update = reshape(expand(cast(update, x.dtype), sizes_of(places)), [-1])
    return reshape(apply("ScatterElements", reshape(x, [-1]), reshape(places, [-1]), update), sizes_of(x))


@rule("lookup_table lookup_table_v2", pir="embedding", takes="Ids W")
def _embedding(n: Node) -> Value:
    ids, table, padding = n["Ids"], n["W"], n.get("padding_idx", -1)
    if n.type == "lookup_table":
        ids = squeeze(ids, [-1])
    if padding == -1:
        return take(table, ids, 0)
    if table.array is None:
        return apply("Where", unsqueeze(apply("Equal", ids, padding), [-1]), 0, take(table, ids, 0))
    cleared = table.array.copy()
    cleared[padding] = 0
    return take(n.graph.constant(cleared, sources=[table]), ids, 0)


@rule("gather index_select", takes="X Index axis")
def _gather(n: Node) -> Value:
    index = n["Index"]
    return take(n.x, squeeze(index, [1]) if index.rank == 2 else index, int(n.get("Axis axis dim", 0)))


@rule("gather_nd", takes="X Index")
def _gather_nd(n: Node) -> Value:
    index = cast(n["Index"], np.int64)
    depth = arrays.fixed(index.shape[-1], "the last size of its indices")
    return n.fitted(apply("GatherND", n.x, index, shape=index.shape[:-1] + n.x.shape[depth:]))


@rule("index_sample", takes="X Index")
@rule("take_along_axis", takes="X Index", gives="Result")
def _take_along_axis(n: Node) -> Value:
    return apply("GatherElements", n.x, n["Index"], axis=axis_of(n.x, n.get("Axis axis", 1)))


@rule("scatter", takes="X Ids Updates")
def _scatter(n: Node) -> Value:
    index, updates = reshape(cast(n["Ids"], np.int64), [-1, 1]), n["Updates"]
    if n.get("overwrite", True):
        return apply("ScatterND", n.x, index, updates)
    n.graph.require(16)
    cleared = apply("ScatterND", n.x, index, arrays.full(n.graph, sizes_of(updates), 0, updates.dtype))
    return apply("ScatterND", cleared, index, updates, reduction="add")


@rule("scatter_nd_add", takes="X Index Updates")
def _scatter_add(n: Node) -> Value:
    n.graph.require(16)
    return apply("ScatterND", n.x, cast(n["Index"], np.int64), n["Updates"], reduction="add")


def _places_of(mask: Value) -> Value:
    return arrays.transpose(apply("NonZero", mask, shape=[mask.rank, None]), [1, 0])


def _reduction(n: Node, kind: str | None) -> str | None:
    n.graph.require(16 if kind else 11)
    return kind


@rule("put_along_axis", takes="X Index Value", gives="Result")
def _put_along_axis(n: Node) -> Value:
    kind = n.choice("Reduce reduce", {"assign": None, "add": "add", "mul": "mul", "multiply": "mul"}, "assign")
    if kind:
        n.expect("Include_self include_self", True)
    axis, updates = axis_of(n.x, n.get("Axis axis")), expand(n["Value"], sizes_of(n["Index"]))
    return apply("ScatterElements", n.x, n["Index"], updates, axis=axis, reduction=_reduction(n, kind))


@rule("index_put", takes="x indices value", gives="out")
def _index_put(n: Node) -> Value:
    x, lines = n["x"], []
    for index in n.all("indices"):
        if index.dtype == bool:
            places = _places_of(index)
            lines += [take(places, axis, 1) for axis in range(index.rank)]
        else:
            lines.append(cast(index, np.int64))
    places = arrays.stack(arrays.broadcast(lines), -1)
    updates = expand(cast(n["value"], x.dtype), [sizes_of(places, 0, -1), sizes_of(x, len(lines))])
    return apply(
        "ScatterND", x, places, updates, reduction=_reduction(n, "add" if n.get("accumulate", False) else None)
    )


@rule("where_index", pir="nonzero", takes="Condition")
def _nonzero(n: Node) -> Value:
    return _places_of(n["Condition"])


@rule("masked_select", takes="X Mask", gives="Y")
def _masked_select(n: Node) -> Value:
    x, mask = (reshape(part, [-1]) for part in arrays.broadcast([n.x, n["Mask"]]))
    return apply("Compress", x, mask, axis=0, shape=[None])


def top(x: Value, count: Value, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The `count` largest or smallest entries along an axis, in order, and their indices."""
    axis, count = axis_of(x, axis), arrays.vector(x.graph, count)
    shape = [*x.shape[:axis], *x.graph.elements(count), *x.shape[axis + 1 :]]
    values, indices = x.graph.add("TopK", x, count, count=2, axis=axis, largest=None if largest else 0, shape=shape)
    indices.shape = values.shape
    return values, indices


@rule("top_k top_k_v2", pir="topk", takes="X k", gives="Out Indices")
def _top_k(n: Node) -> tuple[Value, Value]:
    return top(n.x, n.scalar("K k", np.int64, 1), n.get("axis", -1), n.get("largest", True))


@rule("argsort", gives="Out Indices")
def _argsort(n: Node) -> tuple[Value, Value]:
    axis = n.get("axis", -1)
    return top(n.x, arrays.size_of(n.x, axis), axis, n.get("descending", False))

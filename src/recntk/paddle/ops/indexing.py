"""Ops that select, look up, overwrite and sort elements."""

from __future__ import annotations

import numpy as np

from recntk.paddle import arrays
from recntk.paddle.arrays import axis_of, cast, expand, reshape, sizes_of, sliced, squeeze, take, unsqueeze
from recntk.paddle.graph import Value, apply
from recntk.paddle.ops.creation import listed_values
from recntk.paddle.ops.table import Node, rule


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
def _slice(n: Node) -> Value:
    axes, dropped = n.ints("axes"), n.ints("decrease_axis", [])
    if len(axes) == 1 and dropped == axes:
        index = reshape(n.sizes("StartsTensor StartsTensorList starts"), [])
        if n.graph.opset >= 11 or (index.array is not None and index.array >= 0):
            return n.fitted(take(n.x, index, axes[0]))
    return n.fitted(squeeze(_region(n, n.x), dropped))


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
    return take(n.graph.constant(cleared, name=table.name), ids, 0)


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


@rule("where_index", pir="nonzero", takes="Condition")
def _nonzero(n: Node) -> Value:
    mask = n["Condition"]
    return arrays.transpose(apply("NonZero", mask, shape=[mask.rank, None]), [1, 0])


@rule("masked_select", takes="X Mask", gives="Y")
def _masked_select(n: Node) -> Value:
    x = expand(n.x, sizes_of(n["Mask"]))
    return apply("Compress", reshape(x, [-1]), reshape(expand(n["Mask"], sizes_of(x)), [-1]), axis=0, shape=[None])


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

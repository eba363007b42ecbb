"""Ops that pick or place elements by index."""

from __future__ import annotations

import math

import numpy as np

from cntk import ops
from cntk._onnx_import.math_ops import as_index, countable, double, positions, reduce, single
from cntk._onnx_import.rules.elementwise import maximum, minimum
from cntk._onnx_import.rules.table import OnnxNode, rule
from cntk._onnx_import.shape_ops import cut, expand, move, pick, replaced, reshape, squeeze, take, unsqueeze
from cntk._onnx_import.sizes import Dim, product
from cntk._onnx_import.tensors import INT64, SINGLE_LIMIT, Tensor, cast, each, known, where


def _from_front(indices: Tensor, size: Dim) -> Tensor:
    """Indices of which none is negative. One that is outside the axis is an error."""
    if not indices.is_known or indices.is_symbolic or not isinstance(size, int):
        return each("recntk.Index", indices, known(size, INT64))
    if ((indices.array < -size) | (indices.array >= size)).any():
        raise ValueError(f"an index lies outside an axis of size {size}")
    return indices.knowing(indices.array % size)


def _hits(places: Tensor, axis: int, size: Dim) -> Tensor:
    """Whether each of some places is each place of an axis, which is put in at `axis`."""
    return each("Equal", unsqueeze(places, axis), positions(size, axis, places.rank + 1))


@rule("Gather")
def _gather(node: OnnxNode, x: Tensor, indices: Tensor) -> Tensor:
    is_embedding = x.rank > 1 and not indices.is_known
    return take(x.learned() if is_embedding else x, indices, node.axis())


@rule("GatherElements")
def _gather_elements(node: OnnxNode, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.axis()
    for other, size in enumerate(indices.dims):
        x = cut(x, other, 0, size) if other != axis and isinstance(size, int) else x
    chosen = where(_hits(_from_front(indices, x.dims[axis]), axis, x.dims[axis]), unsqueeze(x, axis + 1), 0)
    return squeeze(reduce("Sum", chosen, [axis]), axis)


def _flat_indices(indices: Tensor, sizes: tuple[Dim, ...]) -> Tensor:
    """One index into merged axes for each row of indices into them."""
    if math.prod(size for size in sizes if isinstance(size, int)) > SINGLE_LIMIT and not indices.is_known:
        indices = indices.holding(indices.typed(np.float64))
    flat = known(0, INT64)
    for column, size in enumerate(sizes):
        flat = flat * known(size, INT64) + _from_front(pick(indices, indices.rank - 1, column), size)
    return flat


def _depth(indices: Tensor) -> int:
    if not isinstance(indices.dims[-1], int):
        raise ValueError(f"the last axis of the indices must have a fixed size, got shape {list(indices.dims)}")
    return indices.dims[-1]


@rule("GatherND")
def _gather_nd(node: OnnxNode, x: Tensor, indices: Tensor) -> Tensor:
    shared = node.attrs.get("batch_dims", 0)
    end = shared + _depth(indices)
    flat = _flat_indices(indices, x.dims[shared:end])
    for axis in reversed(range(shared)):
        flat = flat + positions(x.dims[axis], axis, flat.rank) * known(product(x.dims[axis + 1 : end]), INT64)
    return take(reshape(x, [product(x.dims[:end]), *x.dims[end:]]), flat, 0)


_NEUTRAL = {"add": ("Sum", 0), "mul": ("Prod", 1), "max": ("Max", -np.inf), "min": ("Min", np.inf)}
_MERGES = {"add": Tensor.__add__, "mul": Tensor.__mul__, "max": maximum, "min": minimum}


def _scattered(node: OnnxNode, x: Tensor, hits: Tensor, updates: Tensor, axis: int) -> Tensor:
    """`x` with the updates, which lie along `axis` of the other two, put in where they hit. Of several, the last."""
    mode = node.choice("reduction", "none", *_NEUTRAL)
    if mode == "none":
        turns = positions(hits.dims[axis], axis, hits.rank)
        last = reduce("Max", where(hits, turns, -1), [axis])
        new = reduce("Sum", where(each("Equal", turns, last), updates, 0), [axis])
        return where(squeeze(last, axis) > -1, squeeze(new, axis), x)
    kind, neutral = _NEUTRAL[mode]

    def merged(old: Tensor, new: Tensor) -> Tensor:
        return _MERGES[mode](old, squeeze(reduce(kind, where(hits, new, neutral), [axis]), axis))

    return cast(merged(single(double(x)), single(double(updates))), x.dtype)


@rule("ScatterElements", "Scatter")
def _scatter_elements(node: OnnxNode, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    axis = node.axis()
    if replaced(indices.dims, axis) != replaced(x.dims, axis):
        raise ValueError(f"the shapes {list(x.dims)} and {list(indices.dims)} may differ on axis {axis} alone")
    hits = _hits(_from_front(indices, x.dims[axis]), axis + 1, x.dims[axis])
    return _scattered(node, x, hits, unsqueeze(updates, axis + 1), axis)


@rule("ScatterND")
def _scatter_nd(node: OnnxNode, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    depth, count = _depth(indices), product(indices.dims[:-1])
    rows, rest = product(x.dims[:depth]), x.dims[depth:]
    hits = _hits(reshape(_flat_indices(indices, x.dims[:depth]), [count, *[1] * len(rest)]), 1, rows)
    return reshape(_scattered(node, reshape(x, [rows, *rest]), hits, reshape(updates, [count, 1, *rest]), 0), x.dims)


@rule("OneHot")
def _one_hot(node: OnnxNode, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    places, (count,) = cast(indices, INT64), node.ints(1)
    hits = _hits(where(places < 0, places + count, places), node.axis(-1, indices.rank + 1), count)
    return where(hits, pick(values, 0, 1), pick(values, 0, 0))


@rule("TopK")
def _top_k(node: OnnxNode, x: Tensor, count: Tensor | None = None) -> list[Tensor]:
    axis, (k,), largest = node.axis(-1), node.ints(1, "k"), node.attrs.get("largest", 1)
    wide = countable(x, axis)
    rows = move(wide if largest else -wide, axis, -1)
    rows.place(x.rank - 1)
    dims = (*rows.dims[:-1], k)
    values, places = ops.top_k(rows.exact(), k).outputs
    found, indices = rows.holding(values, dims), as_index(rows.holding(places, dims), x.dims[axis])
    return [move(cast(found if largest else -found, x.dtype), -1, axis), move(indices, -1, axis)]


@rule("ReverseSequence")
def _reverse_sequences(node: OnnxNode, x: Tensor, lengths: Tensor) -> Tensor:
    time, batch = node.attrs.get("time_axis", 0), node.attrs.get("batch_axis", 1)
    x.place(time)
    steps, ends = positions(x.dims[time], time, x.rank), reshape(lengths, replaced((1,) * x.rank, batch, x.dims[batch]))
    sources = expand(where(steps < ends, ends - steps - 1, steps), replaced(ends.dims, time, x.dims[time]))
    return squeeze(reduce("Sum", where(_hits(sources, time, x.dims[time]), unsqueeze(x, time + 1), 0), [time]), time)

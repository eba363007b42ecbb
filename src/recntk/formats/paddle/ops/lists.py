"""Tensor arrays: lists of tensors that grow while the model runs. In ONNX each is three plain vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cntk._onnx import arrays
from cntk._onnx.arrays import arange, axis_of, cast, concat, cut, reduce, reshape, size_of, sizes_of, take, unsqueeze
from cntk._onnx.builder import GraphBuilder, Value, apply
from recntk.formats.paddle.ops.recurrence import one_sequence
from recntk.formats.paddle.ops.table import Node, TensorArray, rule


def empty_array(graph: GraphBuilder) -> TensorArray:
    """An array that takes the type of what is first written to it."""
    nothing = graph.constant([], np.int64)
    return TensorArray(graph.constant([], np.float32), nothing, nothing, None)


def _known(x: Value) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def _members(array: TensorArray) -> tuple[int | None, ...]:
    if array.members is None:
        raise ValueError("it reads an array to which nothing has been written")
    return array.members


def _index(array: TensorArray, index: Value) -> Value:
    index = reshape(cast(index, np.int64), [])
    return apply("Where", apply("Less", index, 0), index + size_of(array.counts, 0), index)


def _part(array: TensorArray, start: Value | int, stop: Value | int | None = None) -> TensorArray:
    """The members from one index to before another, or to the last."""
    stop = size_of(array.counts, 0) if stop is None else stop
    first, last = (reduce("Sum", cut(array.counts, 0, 0, index), [0]) for index in (start, stop))
    rank = len(array.members or ())
    shapes = cut(array.shapes, 0, start * rank, stop * rank)
    return TensorArray(cut(array.elements, 0, first, last), cut(array.counts, 0, start, stop), shapes, array.members)


def _joined(parts: Sequence[TensorArray]) -> TensorArray:
    members = parts[0].members
    for part in parts[1:]:
        members = part.common_members(members)
    elements, counts, shapes = (concat(each, 0) for each in zip(*(part.vectors for part in parts), strict=True))
    return TensorArray(elements, counts, shapes, members)


def _read(array: TensorArray, index: Value) -> Value:
    index, known = _index(array, index), _members(array)
    member = _part(array, index, index + 1)
    return _shaped(member.elements, member.shapes, known)


def _shaped(elements: Value, sizes: Value, known: Sequence[int | None]) -> Value:
    """Unlike `reshape`, this takes a size of 0 for what it says, where the opset allows."""
    return apply("Reshape", elements, sizes, allowzero=1 if elements.graph.opset >= 14 else None, shape=known)


@rule("", pir="create_array")
def _create(n: Node) -> TensorArray:
    return empty_array(n.graph)


@rule("write_to_array", pir="array_write", takes="Array X I")
def _write(n: Node) -> TensorArray:
    n.graph.require(11)
    x, array = n["X"], n.array("Array") if n.is_pir else n.values[n.outputs["Out"][0]]
    if not isinstance(array, TensorArray):
        raise ValueError("it writes to something that is not a tensor array")
    known = _known(x)
    count = arrays.vector(n.graph, arrays.product_of(x, 0, x.rank))
    new = TensorArray(reshape(x, [-1]), count, sizes_of(x), known)
    if array.members is None:
        array = replace(array, elements=cast(array.elements, x.dtype), members=known)
    # Members that are skipped are empty.
    index = _index(array, n["I"])
    gap = apply("Max", cast(index - size_of(array.counts, 0), np.float32), 0)
    counts, shapes = (arrays.full(n.graph, [cast(gap, np.int64) * each], 0, np.int64) for each in (1, x.rank))
    skipped = TensorArray(n.graph.constant([], x.dtype), counts, shapes, known)
    return _joined([_part(array, 0, index), skipped, new, _part(array, index + 1)])


@rule("read_from_array", pir="array_read slice_array_dense", takes="X I")
def _read_member(n: Node) -> Value:
    return _read(n.array(), n["I"])


@rule("lod_array_length", pir="array_length")
def _length(n: Node) -> Value:
    return sizes_of(n.array().counts)


@rule("", pir="slice_array", takes="Input starts ends")
def slice_array(n: Node) -> TensorArray | Value:
    """Some members of an array. A ProgramDesc has its plain `slice` for this, and for reading one."""
    array = n.array()
    start, stop = n.sizes("StartsTensor StartsTensorList starts"), n.sizes("EndsTensor EndsTensorList ends")
    if n.declared and not n.is_pir:
        return _read(array, start)
    length = size_of(array.counts, 0)
    return _part(array, _index(array, start), _index(array, apply("Where", apply("Less", stop, length), stop, length)))


@rule("", pir="array_pop", gives="Array Out")
def _pop(n: Node) -> tuple[TensorArray, Value]:
    array = n.array()
    index = _index(array, n.scalar("index", np.int64, -1))
    return _joined([_part(array, 0, index), _part(array, index + 1)]), _read(array, index)


@rule("tensor_array_to_tensor array_to_lod_tensor", pir="array_to_tensor", gives="Out OutIndex")
def _to_tensor(n: Node) -> tuple[Value, Value]:
    """The members joined or stacked, and the size of each along that axis."""
    array = n.array()
    known, count = _members(array), size_of(array.counts, 0)
    first = _shaped(cut(array.shapes, 0, 0, len(known)), n.graph.constant([len(known)], np.int64), [len(known)])
    if n.get("use_stack", False):
        stacked = _shaped(array.elements, arrays.vector(n.graph, [count, first]), [None, *known])
        axis = axis_of(stacked, n.get("axis", 0))
        extents = arrays.expand(take(first, min(axis, len(known) - 1), 0) if known else count / count, [count])
        return arrays.move_axis(stacked, 0, axis), cast(extents, np.int32)
    axis = n.get("axis", 0) % len(known)
    extents = take(array.shapes, arange(count) * len(known) + axis, 0)
    sizes = arrays.vector(n.graph, [cut(first, 0, 0, axis), reduce("Sum", extents, [0]), cut(first, 0, axis + 1)])
    elements = (
        take(array.elements, _interleaving(array, reduce("Prod", cut(first, 0, 0, axis), [0])), 0)
        if axis
        else array.elements
    )
    return _shaped(elements, sizes, [*known[:axis], None, *known[axis + 1 :]]), cast(extents, np.int32)


@rule("lod_rank_table", pir="")
def _rank_table(n: Node) -> Value:
    """Fluid's DynamicRNN sorts sequences by length in a table. For one sequence, that is just its length."""
    return sizes_of(one_sequence(n), 0, 1)


@rule("max_sequence_len", pir="")
def _longest(n: Node) -> Value:
    return n["RankTable"]


@rule("lod_tensor_to_array", pir="")
def _steps_as_array(n: Node) -> TensorArray:
    x, count = one_sequence(n), sizes_of(n.x, 0, 1)
    counts = arrays.expand(arrays.product_of(x, 1, x.rank), count)
    shapes = apply("Tile", arrays.vector(n.graph, [1, sizes_of(x, 1)]), count, shape=[None])
    return TensorArray(reshape(x, [-1]), counts, shapes, (1, *_known(x)[1:]))


def _interleaving(array: TensorArray, rows: Value) -> Value:
    """The order of the elements when the members, each taken as a matrix with so many rows, stand side by side."""
    widths = array.counts / rows
    ends, columns = apply("CumSum", widths, np.int64(0)), arange(reduce("Sum", widths, [0]))
    owners = size_of(ends, 0) - reduce("Sum", cast(apply("Less", unsqueeze(columns, [1]), ends), np.int64), [1])
    starts, widths = take(ends - widths, owners, 0), take(widths, owners, 0)
    return reshape(starts * (rows - 1) + columns + unsqueeze(arange(rows), [1]) * widths, [-1])

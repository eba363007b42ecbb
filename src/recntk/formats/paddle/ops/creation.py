"""Ops that make tensors from attributes and shapes."""

from __future__ import annotations

import numpy as np

from cntk._onnx.arrays import arange, cast, expand, full, product_of, reshape, size_of, sizes_of, unsqueeze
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

"""What `recntk inspect` says about a model that is described by its ONNX form."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import onnx

Shapes = Mapping[str, tuple[int, ...]]


def _sizes(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in value.type.tensor_type.shape.dim)


def _end(value: onnx.ValueInfoProto) -> dict[str, Any]:
    kind, sizes = value.type.tensor_type, _sizes(value)
    first = kind.shape.dim[0].dim_param.rpartition("_")[2] if sizes else ""
    axes = {"batch": ["batch"], "time": ["sequence"]}.get(first, [])
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    facts = {"shape": sizes[len(axes) :], "dtype": dtype, "dynamic_axes": axes, "sparse": False}
    return {"name": value.name, "uid": value.name, **facts}


def _multiply_adds(node: onnx.NodeProto, shapes: Shapes) -> int | None:
    """For one sample, and in a recurrent layer for one step."""
    operands = [shapes.get(name, (-1, -1)) for name in node.input]
    result = shapes.get(node.output[0], (-1,))
    if node.op_type in ("LSTM", "GRU", "RNN"):
        terms = operands[1:3]
    elif node.op_type in ("Conv", "ConvTranspose"):
        terms = [(result if node.op_type == "Conv" else operands[0]) + operands[1][1:]]
    else:
        terms = [result + operands[0][-1:]] if node.op_type == "MatMul" else []
    return None if any(-1 in term for term in terms) else sum(map(math.prod, terms))


def describe_onnx(model: onnx.ModelProto, origin: str, version: str) -> dict[str, Any]:
    """The facts that `describing.show` prints. The layers' shapes are those for a batch of one."""
    graph = model.graph
    facts = {"format": origin, "version": version}
    ends = {"inputs": list(map(_end, graph.input)), "outputs": list(map(_end, graph.output))}
    single = onnx.ModelProto()
    single.CopyFrom(model)
    for value in single.graph.input:
        if _sizes(value)[:1] == (-1,):
            value.type.tensor_type.shape.dim[0].dim_value = 1
    inferred = onnx.shape_inference.infer_shapes(single, data_prop=True).graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    values = (*inferred.input, *inferred.value_info, *inferred.output)
    shapes |= {value.name: _sizes(value) for value in values if value.type.tensor_type.HasField("shape")}
    # Single numbers are settings of ops rather than weights.
    dtypes = onnx.helper.tensor_dtype_to_np_dtype
    weights = {t.name: math.prod(t.dims) for t in graph.initializer if t.dims and dtypes(t.data_type).kind == "f"}
    layers: list[dict[str, Any]] = [
        {
            "name": node.output[0],
            "uid": node.output[0],
            "op": node.op_type,
            "shape": shapes.get(node.output[0], (-2,)),
            "parameters": sum(weights.pop(name, 0) for name in node.input),
            "multiply_adds": _multiply_adds(node, shapes),
        }
        for node in graph.node
    ]
    costs = [layer["multiply_adds"] for layer in layers]
    totals = {
        "parameters": sum(layer["parameters"] for layer in layers),
        "multiply_adds": None if None in costs else sum(costs),
    }
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return {**facts, **ends, "layers": layers, **totals, "metadata": metadata}

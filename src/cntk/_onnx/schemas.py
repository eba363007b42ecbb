"""What ONNX's schemas say of a node: its form in each opset, and the types of its results."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper, shape_inference

Size = int | str
"""A number, or the name of a size that is known at run time. Equal names are equal sizes."""

ONCE_ATTRIBUTES = {
    "Clip": (11, "min max"), "Pad": (11, "pads value"), "Slice": (10, "starts ends axes"), "TopK": (10, "k"),
    "Split": (13, "split"), "Squeeze": (13, "axes"), "Unsqueeze": (13, "axes"), "ReduceSum": (13, "axes"),
    **{f"Reduce{name}": (18, "axes") for name in ("Max", "Min", "Mean", "Prod", "L1", "L2", "LogSumExp", "SumSquare")},
}  # fmt: skip
"""The opset from which an op takes these as inputs, after its first."""

_POSITIVE = ("strides", "dilations", "kernel_shape", "group", "blocksize", "hidden_size")


class Operand(NamedTuple):
    """What inference is told of an input."""

    dtype: np.dtype
    shape: tuple[Size, ...]
    data: bytes | None


Result = tuple[np.dtype, list[Size | None] | None]
"""An element type and a shape, with None for what is not known."""


@functools.cache
def _schema(op: str, opset: int) -> onnx.defs.OpSchema:
    if not onnx.defs.has(op, opset):
        first = next(version for version in range(opset, 100) if onnx.defs.has(op, version))
        raise ValueError(f"it needs opset {first} or later, for {op}")
    return onnx.defs.get_schema(op, opset)


def _result(tensor: onnx.TypeProto.Tensor) -> Result:
    sizes = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim]
    return helper.tensor_dtype_to_np_dtype(tensor.elem_type), sizes if tensor.HasField("shape") else None


def infer_types(
    op: str, opset: int, operands: Sequence[Operand | None], attributes: Mapping[str, Any], count: int
) -> tuple[list[ir.Attr], list[Result]]:
    """Check a node with `count` outputs. Gives its attributes as onnx-ir takes them, and the types of the outputs."""
    for name in _POSITIVE:
        if name in attributes and np.min(attributes[name], initial=1) < 1:
            raise ValueError(f"its {name} must be positive, not {attributes[name]}")
    names = [f"in{index}" if operand else "" for index, operand in enumerate(operands)]
    node = helper.make_node(op, names, [f"out{index}" for index in range(count)], **attributes)
    types, data = {"": onnx.TypeProto()}, {}
    for name, x in zip(names, operands, strict=True):
        if x is not None:
            types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            if x.data is not None:
                data[name] = numpy_helper.from_array(np.frombuffer(x.data, x.dtype).reshape([*map(int, x.shape)]), name)
    try:
        inferred = shape_inference.infer_node_outputs(_schema(op, opset), node, types, data)
    except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(f"ONNX refuses {op} in opset {opset}: {str(error).splitlines()[0]}") from None
    results = [_result(inferred[name].tensor_type) for name in node.output]
    return [*map(ir.serde.deserialize_attribute, node.attribute)], results

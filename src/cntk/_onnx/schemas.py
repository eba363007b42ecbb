"""What ONNX defines for a node: the types of its results, and their values if its operands are known."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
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


def _slice(x: np.ndarray, starts: Any, ends: Any, axes: Any, steps: Any = None) -> np.ndarray:
    index = [slice(None)] * x.ndim
    for k, axis in enumerate(axes):
        index[axis] = slice(starts[k], ends[k], None if steps is None else steps[k])
    return x[tuple(index)]


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x / y if x.dtype.kind not in "iu" else np.sign(x) * np.sign(y) * (abs(x) // abs(y))


MOVES: dict[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Gather": lambda x, indices, axis=0: np.take(x, indices.astype(np.int64), axis),
    "Reshape": lambda x, shape: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]),
    "Slice": _slice,
    "Squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "Tile": lambda x, repeats: np.tile(x, tuple(repeats)),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}
"""Ops that only move elements, and so also work on sizes that are known by name alone."""

FOLDS: dict[str, Callable[..., Any]] = MOVES | {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Neg": np.negative, "Sqrt": np.sqrt,
    "Floor": np.floor, "Ceil": np.ceil, "Equal": np.equal, "Less": np.less, "Greater": np.greater, "Where": np.where,
    "Not": np.logical_not, "And": np.logical_and, "Or": np.logical_or, "Range": np.arange, "Exp": np.exp,
    "Log": np.log, "Reciprocal": np.reciprocal,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Min": lambda *parts: functools.reduce(np.minimum, parts),
    "Max": lambda *parts: functools.reduce(np.maximum, parts),
    "Mod": lambda x, y, fmod=0: np.fmod(x, y) if fmod else np.mod(x, y),
    "Cast": lambda x, to: x,
}  # fmt: skip

REARRANGEMENTS = {"Cast", "Concat", "Reshape", "Transpose", "Unsqueeze"}
"""Ops whose result has each element of the operands once, so that a weight can be trained in either form."""


def compute(op: str, arrays: Sequence[np.ndarray], attributes: Mapping[str, Any], dtype: Any) -> np.ndarray:
    """The result of one of `FOLDS`, in its element type. It is a view where NumPy gives one."""
    with np.errstate(all="ignore"):
        result = FOLDS[op](*arrays, **attributes)
        return np.asarray(result, object) if dtype is object else np.asarray(result).astype(dtype, copy=False)

"""Primitives that take or give indices, which are floats like all other data."""

from __future__ import annotations

from cntk._base.axes import UNKNOWN_AXES
from cntk._base.dictionary import SizeT, axis_value
from cntk._base.shapes import Shape
from cntk._graph.primitive import InferenceContext, primitive


@primitive("OneHotOp", 68, 1, attributes={"numClass": SizeT, "oneHotOutputSparse": bool, "onehotAxis": axis_value})
def _one_hot(context: InferenceContext) -> Shape:
    (shape,), classes = context.shapes, int(context.attrs["numClass"])
    axis = context.axis("onehotAxis", len(shape) + 1)
    if not classes:
        raise ValueError("there must be at least one class")
    if axis < 0:
        raise ValueError(f"the new axis lies outside the {len(shape) + 1} axes of the result")
    return (*shape[:axis], classes, *shape[axis:])


@primitive("Gather", 74, 2, swapped=True)
def _gather(context: InferenceContext) -> Shape:
    indices, table = context.shapes
    if not table:
        raise RuntimeError("a scalar has no axis to gather from")
    return indices + table[1:]


@primitive(
    "TopK", 87, 1, attributes={"axis": axis_value, "numItems": SizeT}, extra_outputs=lambda attrs: ["_TopKIndexMask"]
)
def _top_k(context: InferenceContext) -> list[Shape]:
    (shape,), count = context.shapes, int(context.attrs["numItems"])
    size = shape[-1] if shape else 1
    if not count or 0 <= size < count:
        raise RuntimeError(f"the {count} largest elements cannot be taken from the last axis of shape {shape}")
    return [(*shape[:-1], count) if shape else ()] * 2


@primitive("EyeLikeOp", 92, 1, attributes={"OutputSparse": bool})
def _eye(context: InferenceContext) -> Shape:
    (spec,) = context.specs
    if spec.axes != UNKNOWN_AXES and (spec.is_sequence or len(spec.axes) + len(spec.shape) != 2):
        raise ValueError("the operand must have two static axes, or one and the batch axis")
    return spec.shape

"""Primitives that reach outside a pass: the write to a variable, and the stand-in for another runtime's op."""

from __future__ import annotations

from cntk._base.axes import UNKNOWN_AXES
from cntk._base.dictionary import NDShape
from cntk._base.shapes import Shape, as_dtype, is_concrete
from cntk._graph.primitive import InferenceContext, declare, primitive
from cntk._graph.variables import Stored, source_of


@primitive("Assign", 73, 2, mixed_dtypes=True)
def _assign(context: InferenceContext) -> Shape:
    if any(spec.axes not in ((), UNKNOWN_AXES) for spec in context.specs):
        raise ValueError("neither operand may have a dynamic axis")
    for target in map(source_of, context.operands[:1]):
        if not isinstance(target, Stored) and not target.is_placeholder:
            raise ValueError("only a parameter or a constant can be assigned to")
    old, new = context.shapes
    if old != new and is_concrete(old) and is_concrete(new):
        raise ValueError(f"a value of shape {new} cannot replace one of shape {old}")
    if is_concrete(new):
        context.refine(0, new)
    return new


declare(
    "CustomProxyOp",
    93,
    range(2**31),
    lambda context: context.attrs["outputShape"],
    attributes={"customOp": str, "outputShape": NDShape, "newDataType": int},
    dtype=lambda context: as_dtype(context.attrs["newDataType"]),
    guesses=True,
    mixed_dtypes=True,
)

"""Ops that reduce or normalize over axes."""

from __future__ import annotations

from typing import Any

from cntk._base.axes import ALL, ALL_STATIC, Axis, stored_axis
from cntk._function.function import Function
from cntk.ops._build import Operand, apply, block
from cntk.ops._shaping import listed

__all__ = ["hardmax", "reduce_max", "reduce_mean", "reduce_sum"]


def reduce_elements(x: Operand, kind: str, axis: Axis, keep: bool | None = None, name: str = "") -> Function:
    """The bare primitive over one stored axis, which by default is kept unless it stands for all."""
    keep = axis not in (ALL, ALL_STATIC) if keep is None else keep
    return apply("ReduceElements", [x], {"axis": axis, "reductionOpName": kind, "reductionKeepDimensions": keep}, name)


def _reduce(kind: str, x: Operand, axis: Any, keepdims: bool, name: str) -> Function:
    axes = [stored_axis(each) for each in listed(axis)]
    if any(each.is_sequence_axis for each in axes):
        raise ValueError("The sequence axis is reduced by sequence.reduce_sum and sequence.reduce_max.")
    attrs = {"axisVec": axes, "reductionOpName": kind, "reductionKeepDimensions": bool(keepdims)}
    inner = {**attrs, "reductionKeepDimensions": keepdims and ALL not in axes and ALL_STATIC not in axes}
    return block("ReduceElements", lambda operand: apply("ReduceElements", [operand], inner), [x], attrs, name)


def reduce_sum(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum over an axis or a list of axes; by default over the whole sample, which gives a scalar."""
    return _reduce("Sum", x, axis, keepdims, name)


def reduce_mean(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The mean, over axes as in `reduce_sum`."""
    return _reduce("Mean", x, axis, keepdims, name)


def reduce_max(x: Operand, axis: Any = None, keepdims: bool = True, name: str = "") -> Function:
    """The largest element, over axes as in `reduce_sum`. Each element that ties for it gets the whole gradient."""
    return _reduce("Max", x, axis, keepdims, name)


def hardmax(x: Operand, name: str = "") -> Function:
    """1 at the first largest element of each sample, and 0 elsewhere."""
    return apply("Hardmax", [x], name=name)

"""Reductions, softmax and running sums."""

from __future__ import annotations

import functools
from collections.abc import Callable

from cntk import ops
from cntk._onnx.graphs import axis_of
from cntk._onnx_import.math_ops import (
    arithmetic,
    as_index,
    countable,
    double,
    in_single,
    positions,
    reduce,
    running_sum,
    softmax,
)
from cntk._onnx_import.rules.table import OnnxNode, rule
from cntk._onnx_import.shape_ops import FAR, cut, reshape, squeeze
from cntk._onnx_import.sizes import product
from cntk._onnx_import.tensors import INT64, Tensor, as_integer, cast, each, known

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": lambda x, axes: reduce("Sum", x, axes),
    "ReduceMean": lambda x, axes: reduce("Mean", x, axes),
    "ReduceMax": lambda x, axes: reduce("Max", x, axes),
    "ReduceMin": lambda x, axes: reduce("Min", x, axes),
    "ReduceProd": lambda x, axes: reduce("Prod", x, axes),
    "ReduceLogSumExp": lambda x, axes: reduce("LogSum", x, axes),
    "ReduceLogSum": lambda x, axes: each("recntk.Log", reduce("Sum", x, axes)),
    "ReduceSumSquare": lambda x, axes: reduce("Sum", x * x, axes),
    "ReduceL1": lambda x, axes: reduce("Sum", abs(x), axes),
    "ReduceL2": lambda x, axes: each("Sqrt", reduce("Sum", x * x, axes)),
}
_FRACTIONAL = ("ReduceMean", "ReduceLogSumExp", "ReduceLogSum", "ReduceL2")


@rule(*_REDUCTIONS)
def _reduction(node: OnnxNode, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes = [axis_of(axis, x.rank) for axis in node.ints(1, "axes")]
    axes = axes or ([] if node.attrs.get("noop_with_empty_axes") else list(range(x.rank)))
    function = functools.partial(_REDUCTIONS[node.op], axes=axes)
    if node.op in ("ReduceMax", "ReduceMin"):
        result = function(x)
    elif x.is_float:
        result = in_single(function, x)
    elif node.op in _FRACTIONAL:
        result = as_integer(function(double(x)), x.dtype, node.op)
    else:
        result = arithmetic(node.op, function, x)
    return result if node.attrs.get("keepdims", 1) else squeeze(result, *axes)


def _place_of(kind: str, x: Tensor, axis: int) -> Tensor:
    return as_index(reduce(kind, countable(x, axis), [axis]), x.dims[axis])


@rule("ArgMax", "ArgMin")
def _extreme(node: OnnxNode, x: Tensor) -> Tensor:
    axis, kind = node.axis(), node.op.capitalize()
    if node.attrs.get("select_last_index"):
        place = known(x.dims[axis] - 1, INT64) - _place_of(kind, cut(x, axis, -1, -FAR, -1), axis)
    else:
        place = _place_of(kind, x, axis)
    return place if node.attrs.get("keepdims", 1) else squeeze(place, axis)


_ALONG_AXIS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Softmax": softmax,
    "LogSoftmax": lambda x, axis: x.holding(ops.log_softmax(x.variable, x.place(axis))),
    "Hardmax": lambda x, axis: cast(
        each("Equal", _place_of("Argmax", x, axis), positions(x.dims[axis], axis, x.rank)), x.dtype
    ),
}


@rule(*_ALONG_AXIS)
def _along_axis(node: OnnxNode, x: Tensor) -> Tensor:
    """Before opset 13 these work on all axes from the given one on."""
    if node.opset >= 13:
        return in_single(lambda y: _ALONG_AXIS[node.op](y, node.axis(-1)), x)
    axis = node.axis(min(1, x.rank - 1))
    rows = reshape(x, [*x.dims[:axis], product(x.dims[axis:])])
    return reshape(in_single(lambda y: _ALONG_AXIS[node.op](y, axis), rows), x.dims)


@rule("CumSum")
def _running_sum(node: OnnxNode, x: Tensor, axis: Tensor) -> Tensor:
    along, flags = axis_of(node.ints(1)[0], x.rank), [bool(node.attrs.get(key)) for key in ("reverse", "exclusive")]
    return arithmetic(node.op, functools.partial(in_single, lambda y: running_sum(y, along, *flags)), x)

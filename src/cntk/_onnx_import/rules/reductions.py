"""Reductions, softmax and running sums."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cntk import ops
from cntk._onnx_import.algebra import positions, reduce, running_sum, softmax
from cntk._onnx_import.arranging import FAR, cut, reshape, squeeze
from cntk._onnx_import.sizes import product
from cntk._onnx_import.table import Call, rule, settled
from cntk._onnx_import.tensors import INT64, Tensor, cast, each, known

_REDUCTIONS: dict[str, Callable[[Tensor, list[int]], Tensor]] = {
    "ReduceSum": lambda x, axes: reduce("Sum", x, axes),
    "ReduceMean": lambda x, axes: reduce("Mean", x, axes),
    "ReduceMax": lambda x, axes: reduce("Max", x, axes),
    "ReduceMin": lambda x, axes: reduce("Min", x, axes),
    "ReduceProd": lambda x, axes: reduce("Prod", x, axes),
    "ReduceLogSumExp": lambda x, axes: reduce("LogSum", x, axes),
    "ReduceLogSum": lambda x, axes: each("Log", reduce("Sum", x, axes)),
    "ReduceSumSquare": lambda x, axes: reduce("Sum", x * x, axes),
    "ReduceL1": lambda x, axes: reduce("Sum", abs(x), axes),
    "ReduceL2": lambda x, axes: each("Sqrt", reduce("Sum", x * x, axes)),
}
_FRACTIONAL = ("ReduceMean", "ReduceLogSumExp", "ReduceLogSum", "ReduceL2")


@rule(*_REDUCTIONS)
def _reduction(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes = [settled(axis, x.rank) for axis in call.ints(1, "axes")]
    axes = axes or ([] if call.attrs.get("noop_with_empty_axes") else list(range(x.rank)))
    if call.op in _FRACTIONAL and not x.is_float:
        result = cast(_REDUCTIONS[call.op](cast(x, np.float32), axes), x.dtype)
    else:
        result = _REDUCTIONS[call.op](x, axes)
    return result if call.attrs.get("keepdims", 1) else squeeze(result, *axes)


def _place_of(kind: str, x: Tensor, axis: int) -> Tensor:
    found = reduce(kind, cast(x, np.float32) if x.dtype == np.float16 else x, [axis])
    return found.holding(found.typed(np.float32), dtype=INT64)


@rule("ArgMax", "ArgMin")
def _extreme(call: Call, x: Tensor) -> Tensor:
    axis, kind = call.axis(), call.op.capitalize()
    if call.attrs.get("select_last_index"):
        place = known(x.dims[axis] - 1, INT64) - _place_of(kind, cut(x, axis, -1, -FAR, -1), axis)
    else:
        place = _place_of(kind, x, axis)
    return place if call.attrs.get("keepdims", 1) else squeeze(place, axis)


_ALONG_AXIS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Softmax": softmax,
    "LogSoftmax": lambda x, axis: x.holding(ops.log_softmax(x.variable, x.place(axis))),
    "Hardmax": lambda x, axis: cast(
        each("Equal", _place_of("Argmax", x, axis), positions(x.dims[axis], axis, x.rank)), x.dtype
    ),
}


@rule(*_ALONG_AXIS)
def _along_axis(call: Call, x: Tensor) -> Tensor:
    """Before opset 13 these work on all axes from the given one on."""
    if call.opset >= 13:
        return _ALONG_AXIS[call.op](x, call.axis(-1))
    axis = call.axis(min(1, x.rank - 1))
    return reshape(_ALONG_AXIS[call.op](reshape(x, [*x.dims[:axis], product(x.dims[axis:])]), axis), x.dims)


@rule("CumSum")
def _running_sum(call: Call, x: Tensor, axis: Tensor) -> Tensor:
    sums = running_sum(x, settled(call.ints(1)[0], x.rank), bool(call.attrs.get("reverse")))
    return sums - x if call.attrs.get("exclusive") else sums

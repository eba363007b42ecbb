"""Reductions, softmax and running sums."""

from __future__ import annotations

import functools
from collections.abc import Callable

from cntk import ops
from cntk._onnx_import.math_ops import as_index, positions, reduce, running_sum, softmax
from cntk._onnx_import.numbers import arithmetic, countable, double, in_single
from cntk._onnx_import.shape_ops import FAR, cut, reshape, squeeze
from cntk._onnx_import.sizes import product
from cntk._onnx_import.table import Call, rule, settled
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
def _reduction(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes = [settled(axis, x.rank) for axis in call.ints(1, "axes")]
    axes = axes or ([] if call.attrs.get("noop_with_empty_axes") else list(range(x.rank)))
    function = functools.partial(_REDUCTIONS[call.op], axes=axes)
    if call.op in ("ReduceMax", "ReduceMin"):
        result = function(x)
    elif x.is_float:
        result = in_single(function, x)
    elif call.op in _FRACTIONAL:
        result = as_integer(function(double(x)), x.dtype, call.op)
    else:
        result = arithmetic(call.op, function, x)
    return result if call.attrs.get("keepdims", 1) else squeeze(result, *axes)


def _place_of(kind: str, x: Tensor, axis: int) -> Tensor:
    return as_index(reduce(kind, countable(x, axis), [axis]), x.dims[axis])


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
        return in_single(lambda y: _ALONG_AXIS[call.op](y, call.axis(-1)), x)
    axis = call.axis(min(1, x.rank - 1))
    rows = reshape(x, [*x.dims[:axis], product(x.dims[axis:])])
    return reshape(in_single(lambda y: _ALONG_AXIS[call.op](y, axis), rows), x.dims)


@rule("CumSum")
def _running_sum(call: Call, x: Tensor, axis: Tensor) -> Tensor:
    along, flags = settled(call.ints(1)[0], x.rank), [bool(call.attrs.get(key)) for key in ("reverse", "exclusive")]
    return arithmetic(call.op, functools.partial(in_single, lambda y: running_sum(y, along, *flags)), x)

"""Rules for ops that reduce or normalize over axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cntk._graph.primitives.reductions import reduced_positions
from cntk._lower.patterns import matches_among
from cntk._lower.program import Instruction, Slot
from cntk._onnx_export.rules.table import idiom, rule
from cntk._onnx_export.scope import Scope
from cntk._onnx_export.tensors import (
    Dim,
    Tensor,
    cast,
    constant,
    expand,
    op,
    product,
    reduce,
    reshape,
    select,
    size,
    transpose,
    unsqueeze,
)

_NEUTRAL = {"Sum": 0, "Mean": 0, "Prod": 1, "Min": math.inf, "Argmin": math.inf} | dict.fromkeys(
    ("Max", "Argmax", "LogSum"), -math.inf
)


def _reduced(kind: str, x: Tensor, rank: int, axes: Sequence[int], keep: bool) -> Tensor:
    """One of CNTK's reductions. The place of an extreme counts through all the axes, in C order."""
    dims = [size(x, axis) for axis in range(rank)]
    kept = [axis for axis in range(rank) if axis not in axes]
    shape: list[Dim] = [1 if axis in axes else dims[axis] for axis in (range(rank) if keep else kept)]
    if not axes:
        return expand(constant(0, x.dtype), dims) if kind.startswith("Arg") else x
    if not kind.startswith("Arg"):
        result = reduce("LogSumExp" if kind == "LogSum" else kind, x, axes, keep)
    elif len(axes) == 1:
        result = cast(op("Arg" + kind[3:].title(), x, axis=axes[0], keepdims=int(keep)), x.dtype)
    else:
        flat = [*(dims[axis] for axis in kept), product([dims[axis] for axis in axes])]
        return reshape(
            _reduced(kind, reshape(transpose(x, [*kept, *axes]), flat), len(flat), [len(kept)], False), shape
        )
    result.dims = shape
    return result


@rule("ReduceElements")
def _reduce(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    attrs, output, rank = instruction.attrs, instruction.output, x.rank + x.is_dynamic
    kind, keep = attrs["reductionOpName"], attrs["reductionKeepDimensions"]
    axes = [axis + x.is_dynamic for axis in reduced_positions(attrs, x.rank)]
    if x.is_dynamic and not output.is_dynamic:
        result = _reduced(kind, scope.real_rows(x, kind.startswith("Arg")), rank, [0, *axes], keep)
        return op("Squeeze", result, [0]) if keep else result
    result = _reduced(kind, scope[x], rank, axes, keep)
    if x.layout is None or output.layout is not None:
        return result
    steps = scope.steps(x)
    frames = reshape(result, [steps.time, steps.batch, *(size(result, axis + 1) for axis in range(output.rank))])
    if steps.mask is None or steps.lengths is None:
        return _reduced(kind, frames, output.rank + 2, [0], False)
    frames = select(unsqueeze(steps.mask, 2, output.rank), frames, _NEUTRAL[kind])
    if kind == "Mean":
        return reduce("Sum", frames, [0]) / unsqueeze(cast(steps.lengths, frames.dtype), 1, output.rank)
    return _reduced(kind, frames, output.rank + 2, [0], False)


@rule("SumAll")
def _sum_all(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    rank = x.rank + x.is_dynamic
    return _reduced("Sum", scope.real_rows(x), rank, range(rank), False)


@rule("Softmax", "LogSoftmax", "Hardmax")
def _normalize(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    lead, sizes = scope.lead(x), scope.sizes(x)
    flat = [*lead, product(sizes)]
    result = op(instruction.op, reshape(scope[x], flat), axis=-1)
    result.dims = flat
    return reshape(result, [*lead, *sizes])


def _kept_axis(scope: Scope, kind: str, reduced: Slot) -> int | None:
    """The axis of its operand's tensor, if a slot is this reduction over one static axis that it keeps."""
    step = scope.makers[reduced]
    (x,), axes = step.inputs, reduced_positions(step.attrs, step.inputs[0].rank)
    is_plain = step.attrs["reductionOpName"] == kind and (reduced.spec.axes, reduced.rank) == (x.spec.axes, x.rank)
    return axes[0] + x.is_dynamic if is_plain and len(axes) == 1 else None


def _softmax_axis(scope: Scope, total: Slot) -> tuple[dict[str, Slot], int] | None:
    """The slots and the axis, if `total` is the sum of `powers`, which are `exp(x - peak)` for the peak of `x`."""
    for found in matches_among(scope.makers, [(("ReduceElements", "powers"), total)]):
        for more in matches_among(scope.makers, [(("Exp", ("Minus", "x", "peak")), found["powers"])]):
            if any(matches_among(scope.makers, [("x", more["x"]), (("ReduceElements", "x"), more["peak"])])):
                axis = _kept_axis(scope, "Sum", total)
                if axis is not None and axis == _kept_axis(scope, "Max", more["peak"]):
                    return found | more, axis
    return None


@idiom(("ElementTimes", "powers", ("Reciprocal", "total")))
def _softmax(scope: Scope, result: Slot, powers: Slot, total: Slot) -> Tensor | None:
    slots, axis = _softmax_axis(scope, total) or ({}, 0)
    return op("Softmax", scope[slots["x"]], axis=axis) if slots.get("powers") is powers else None


@idiom(("Minus", ("Minus", "x", "peak"), ("Log", "total")))
def _log_softmax(scope: Scope, result: Slot, x: Slot, peak: Slot, total: Slot) -> Tensor | None:
    slots, axis = _softmax_axis(scope, total) or ({}, 0)
    return op("LogSoftmax", scope[x], axis=axis) if (slots.get("x"), slots.get("peak")) == (x, peak) else None

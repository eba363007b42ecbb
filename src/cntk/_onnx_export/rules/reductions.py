"""Rules for ops that reduce or normalize over axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cntk._graph.primitives.reductions import reduced_positions
from cntk._lower.program import Instruction, Slot, matches_among
from cntk._onnx.arrays import (
    cast,
    dims_of,
    expand,
    insert_axes,
    product,
    reduce,
    reshape,
    squeeze,
    transpose,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.table import idiom, rule
from cntk._onnx_export.scope import Scope

_NEUTRAL = {"Sum": 0, "Mean": 0, "Prod": 1, "Min": math.inf, "Argmin": math.inf} | dict.fromkeys(
    ("Max", "Argmax", "LogSum"), -math.inf
)


def _reduced(kind: str, x: Value, axes: Sequence[int], keep: bool) -> Value:
    """One of CNTK's reductions. The place of an extreme counts through all the axes, in C order."""
    dims = dims_of(x)
    if not axes:
        return expand(x.graph.constant(0, x.dtype), dims) if kind.startswith("Arg") else x
    if not kind.startswith("Arg"):
        return reduce("LogSumExp" if kind == "LogSum" else kind, x, axes, keep)
    if len(axes) == 1:
        return cast(apply("Arg" + kind[3:].title(), x, axis=axes[0], keepdims=int(keep)), x.dtype)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    flat = reshape(transpose(x, [*kept, *axes]), [*(dims[axis] for axis in kept), product([dims[at] for at in axes])])
    shape = [1 if axis in axes else dims[axis] for axis in (range(x.rank) if keep else kept)]
    return reshape(_reduced(kind, flat, [len(kept)], False), shape)


@rule("ReduceElements")
def _reduce(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    attrs, output = instruction.attrs, instruction.output
    kind, keep = attrs["reductionOpName"], attrs["reductionKeepDimensions"]
    axes = [axis + x.is_dynamic for axis in reduced_positions(attrs, x.rank)]
    if x.is_dynamic and not output.is_dynamic:
        result = _reduced(kind, scope.real_rows(x, kind.startswith("Arg")), [0, *axes], keep)
        return squeeze(result, [0]) if keep else result
    result = _reduced(kind, scope[x], axes, keep)
    if x.layout is None or output.layout is not None:
        return result
    steps = scope.steps(x)
    frames = steps.masked(reshape(result, [steps.time, steps.batch, *dims_of(result)[1:]]), _NEUTRAL[kind])
    if kind == "Mean" and steps.lengths is not None:
        return reduce("Sum", frames, [0]) / insert_axes(cast(steps.lengths, frames.dtype), 1, output.rank)
    return _reduced(kind, frames, [0], False)


@rule("SumAll")
def _sum_all(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    return reduce("Sum", scope.real_rows(x), range(x.rank + x.is_dynamic))


@rule("Softmax", "LogSoftmax", "Hardmax")
def _normalize(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    lead, sizes = scope.lead(x), scope.sizes(x)
    flat = [*lead, product(sizes)] if x.is_dynamic else [product(sizes[:-1]), product(sizes[-1:])]
    result = apply(instruction.op, reshape(scope[x], flat), axis=-1)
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
def _softmax(scope: Scope, result: Slot, powers: Slot, total: Slot) -> Value | None:
    slots, axis = _softmax_axis(scope, total) or ({}, 0)
    return apply("Softmax", scope[slots["x"]], axis=axis) if slots.get("powers") is powers else None


@idiom(("Minus", ("Minus", "x", "peak"), ("Log", "total")))
def _log_softmax(scope: Scope, result: Slot, x: Slot, peak: Slot, total: Slot) -> Value | None:
    slots, axis = _softmax_axis(scope, total) or ({}, 0)
    return apply("LogSoftmax", scope[x], axis=axis) if (slots.get("x"), slots.get("peak")) == (x, peak) else None

"""Rules for ops that reduce or normalize over axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cntk._formats.onnx.export.rules.table import idiom, rule
from cntk._formats.onnx.export.scope import Scope
from cntk._formats.onnx.export.tensors import (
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
from cntk._graph.primitives.reductions import reduced_positions
from cntk._lower.program import Instruction, Slot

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


def _common_axis(scope: Scope, x: Slot, **reduced: Slot) -> int | None:
    """The one static axis that each of these slots has reduced and kept, by the reduction that is its keyword."""
    found = set()
    for kind, slot in reduced.items():
        attrs = scope.makers[slot].attrs
        if attrs["reductionOpName"] != kind or slot.spec.axes != x.spec.axes or slot.rank != x.rank:
            return None
        found.add(tuple(reduced_positions(attrs, x.rank)))
    axes = found.pop()
    return axes[0] + x.is_dynamic if not found and len(axes) == 1 else None


def _reduces(scope: Scope, slot: Slot, operand: Slot) -> bool:
    maker = scope.makers.get(slot)
    return maker is not None and maker.op == "ReduceElements" and maker.inputs[0] is operand


def _shifted(scope: Scope, difference: Slot) -> tuple[Slot, Slot] | None:
    """A slot and its reduction, if this is the one less the other."""
    maker = scope.makers.get(difference)
    return (maker.inputs[0], maker.inputs[1]) if maker and maker.op == "Minus" else None


def _stable_axis(scope: Scope, powers: Slot, total: Slot) -> tuple[Slot, Slot, int] | None:
    """`x`, its peak and the axis, where `powers` is `exp(x - peak)` and `total` their sum along that axis."""
    maker = scope.makers.get(powers)
    pair = _shifted(scope, maker.inputs[0]) if maker and maker.op == "Exp" else None
    if pair is None or not _reduces(scope, pair[1], pair[0]) or not _reduces(scope, total, powers):
        return None
    axis = _common_axis(scope, pair[0], Max=pair[1], Sum=total)
    return None if axis is None else (*pair, axis)


@idiom(("ElementTimes", "powers", ("Reciprocal", "total")))
def _softmax(scope: Scope, result: Slot, powers: Slot, total: Slot) -> Tensor | None:
    found = _stable_axis(scope, powers, total)
    return op("Softmax", scope[found[0]], axis=found[2]) if found else None


@idiom(("Minus", ("Minus", "x", "peak"), ("Log", "total")))
def _log_softmax(scope: Scope, result: Slot, x: Slot, peak: Slot, total: Slot) -> Tensor | None:
    found = _stable_axis(scope, scope.makers[total].inputs[0], total) if total in scope.makers else None
    return op("LogSoftmax", scope[x], axis=found[2]) if found and found[:2] == (x, peak) else None

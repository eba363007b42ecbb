"""Rules for ops that compare predictions with targets."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cntk._lower.program import Instruction, Slot
from cntk._onnx.arrays import (
    cast,
    count_to,
    dim,
    insert_axes,
    reduce,
    reshape,
    unsqueeze,
    vector,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.elementwise import floored_log, reciprocal
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Scope


def _matrices(scope: Scope, slots: Sequence[Slot]) -> list[Value]:
    """The operands broadcast together, each with a line for every sample that is not padding."""
    rank, dynamic = max(slot.rank for slot in slots), any(slot.is_dynamic for slot in slots)
    tensors = [insert_axes(scope.real_rows(slot), 1, (rank - slot.rank) * slot.is_dynamic) for slot in slots]
    if len({(slot.shape, slot.is_dynamic) for slot in slots}) > 1 or min(slots[0].shape, default=1) < 0:
        joint = apply("Shape", apply("Max", *tensors))
        tensors = [apply("Expand", x, joint) for x in tensors]
    return [x if dynamic and rank == 1 else apply("Flatten", x, axis=int(dynamic)) for x in tensors]


def _total(x: Value) -> Value:
    return reduce("Sum", x, [0, 1])


@rule("SquaredError")
def _squared_error(scope: Scope, instruction: Instruction, *slots: Slot) -> Value:
    return reduce("SumSquare", apply("Sub", *_matrices(scope, slots)), [0, 1])


@rule("CrossEntropyWithSoftmax")
def _cross_entropy(scope: Scope, instruction: Instruction, *slots: Slot) -> Value:
    scores, labels = _matrices(scope, slots)
    return apply("Neg", _total(labels * apply("LogSoftmax", scores, axis=1)))


@rule("Logistic")
def _logistic(scope: Scope, instruction: Instruction, *slots: Slot) -> Value:
    chance, target, *weights = _matrices(scope, slots)
    losses = apply("Neg", floored_log(target * chance + (1 - target) * (1 - chance)))
    if not weights:
        return _total(losses)
    count = cast(reshape(vector(scope.graph, [dim(weights[0], 0)]), []), losses.dtype)
    return _total(weights[0] * losses) / _total(weights[0]) * count


@rule("ClassificationError")
def _classification_error(scope: Scope, instruction: Instruction, *slots: Slot) -> Value:
    scores, labels = _matrices(scope, slots[:2])
    wanted = apply("ArgMax", labels, axis=1, keepdims=1)
    if len(slots) == 2:
        return _total(
            cast(apply("Not", apply("Equal", apply("ArgMax", scores, axis=1, keepdims=1), wanted)), scores.dtype)
        )
    # Of equal scores the earlier counts as better.
    own, earlier = (
        apply("GatherElements", scores, wanted, axis=1),
        apply("Less", count_to(scope.graph, dim(scores, 1)), wanted),
    )
    beats = apply("Or", apply("Greater", scores, own), apply("And", earlier, apply("Equal", scores, own)))
    ahead = reduce("Sum", cast(beats, np.int64), [1], keep=True)
    return _total(cast(apply("GreaterOrEqual", ahead, reshape(cast(scope[slots[2]], np.int64), [])), scores.dtype))


def _directions(scope: Scope, slots: Sequence[Slot]) -> list[Value]:
    return [x * reciprocal(reduce("L2", x, [1], keep=True)) for x in _matrices(scope, slots)]


def _with_padding(scope: Scope, x: Value, output: Slot) -> Value:
    """The tensor of a slot, given a line for each of its real frames."""
    if not output.is_dynamic:
        return reshape(x, output.shape)
    if output.layout is None or (steps := scope.steps(output)).mask is None:
        return x
    places = apply("CumSum", cast(reshape(steps.mask, [steps.rows]), np.int64), np.int64(0)) - 1
    return apply("Gather", x, places)


@rule("CosDistance")
def _cosine(scope: Scope, instruction: Instruction, *slots: Slot) -> Value:
    x, y = _directions(scope, slots)
    return _with_padding(scope, reduce("Sum", x * y, [1]), instruction.output)


@rule("CosDistanceWithNegativeSamples")
def _negative_samples(scope: Scope, instruction: Instruction, *slots: Slot) -> Value:
    x, y = _directions(scope, slots[:2])
    shift, (width,) = int(slots[2].origin.value.item()), instruction.output.shape  # type: ignore[union-attr]
    rows = dim(x, 0)
    partners = apply("Mod", unsqueeze(count_to(scope.graph, rows), [1]) + [0, *range(shift, shift + width - 1)], rows)
    cosines = reduce("Sum", unsqueeze(x, [1]) * apply("Gather", y, partners), [2])
    return _with_padding(scope, cosines, instruction.output)

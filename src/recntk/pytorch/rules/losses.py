"""Rules for the losses and metrics that are primitives: cosines, and the totals of v1 models."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cntk._base.shapes import is_concrete
from cntk._lower.program import Instruction, Slot
from recntk.pytorch.rules.table import rule
from recntk.pytorch.scope import Scope, Unsupported


def _matrices(scope: Scope, slots: Sequence[Slot]) -> list[str]:
    """Operands that are broadcast together, each with a row for each sample."""
    rank, is_dynamic = max(x.rank for x in slots), any(x.is_dynamic for x in slots)
    shapes = {(1,) * (rank - x.rank) + x.shape for x in slots}
    if len(shapes) == 1 and all(x.is_dynamic and is_concrete(x.shape) for x in slots):
        return [scope.reshaped(scope[x], x.shape, (math.prod(x.shape),)) for x in slots]
    joint = scope.unpack(
        f"torch.broadcast_tensors({', '.join(scope.aligned(x, rank, 1) for x in slots)})", [""] * len(slots)
    )
    return [scope.let(f"{x}.reshape({f'{x}.size(0)' if is_dynamic else 1}, -1)") for x in joint]


@rule("SquaredError", on_frames=True)
def _squared_error(scope: Scope, step: Instruction, *slots: Slot) -> str:
    return "F.mse_loss({}, {}, reduction='sum')".format(*_matrices(scope, slots))


@rule("CrossEntropyWithSoftmax", on_frames=True)
def _cross_entropy(scope: Scope, step: Instruction, *slots: Slot) -> str:
    return "F.cross_entropy({}, {}, reduction='sum')".format(*_matrices(scope, slots))


@rule("Logistic", on_frames=True)
def _logistic(scope: Scope, step: Instruction, *slots: Slot) -> str:
    chance, target, *weights = _matrices(scope, slots)
    losses = scope.let(f"-({target} * {chance} + (1 - {target}) * (1 - {chance})).clamp(min=1.1e-37).log()")
    return "({0} * {1}).sum() / {0}.sum() * {0}.size(0)".format(*weights, losses) if weights else f"{losses}.sum()"


@rule("ClassificationError", on_frames=True)
def _classification_error(scope: Scope, step: Instruction, scores: Slot, labels: Slot, *top: Slot) -> str:
    a, b = _matrices(scope, (scores, labels))
    if top:
        return f"misses({a}, {b}, {scope.number(top[0]) or scope.reshaped(scope[top[0]], top[0].shape, ())})"
    return f"(({a}.argmax(1) != {b}.argmax(1)) | {a}.isnan().any(1)).sum().to({a}.dtype)"


@rule("CosDistance", on_frames=True)
def _cosine(scope: Scope, step: Instruction, *slots: Slot) -> str:
    text = "F.cosine_similarity({}, {}, eps=1e-30)".format(*_matrices(scope, slots))
    return scope.reshaped(scope.let(text + "[0]" * (not step.output.is_dynamic)), (), step.output.shape)


@rule("CosDistanceWithNegativeSamples", on_frames=True)
def _negative_samples(scope: Scope, step: Instruction, x: Slot, y: Slot, shift: Slot, count: Slot) -> str:
    if step.output.spec.is_sequence or not scope.number(shift):
        raise Unsupported("of sequences, or with a computed shift")
    first, (a, b) = int(scope.facts.numbers[shift]), _matrices(scope, (x, y))
    offsets = f"[0, *range({first}, {first + step.output.shape[0] - 1})]"
    return f"rolled_cosines({a}, {b}, {offsets})" + "[0]" * (not step.output.is_dynamic)

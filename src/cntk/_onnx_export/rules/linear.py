"""Rules for matrix products."""

from __future__ import annotations

from cntk._lower.program import Instruction, Slot
from cntk._onnx.arrays import (
    Dim,
    product,
    reduce,
    reshape,
    transpose,
    unsqueeze,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Scope


def _as_matrix(scope: Scope, instruction: Instruction, weight: Slot) -> tuple[Value, list[Dim], list[Dim]]:
    """The weight as `[inner, outputs]` after any rows, and the sizes that make up those two."""
    lead, sizes, output_rank = scope.lead(weight), scope.sizes(weight), instruction.attrs["outputRank"]
    x = scope[weight]
    if instruction.op == "TransposeTimes":
        sizes = [*sizes[::-1], 1, 1][:2]
        if weight.rank == 2:
            x = transpose(x, [0, 2, 1] if lead else [1, 0])
    inner, outputs = sizes[:-output_rank], sizes[-output_rank:]
    return reshape(x, [*lead, product(inner), product(outputs)]), inner, outputs


@rule("Times", "TransposeTimes")
def _times(scope: Scope, instruction: Instruction, weight: Slot, x: Slot) -> Value:
    matrix, inner, outputs = _as_matrix(scope, instruction, weight)
    mapped = scope.sizes(x)[: x.rank - len(inner)]
    lead = scope.lead(x) or scope.lead(weight)
    if weight.is_dynamic:
        result = apply("MatMul", reshape(scope[x], [*scope.lead(x), product(mapped), product(inner)]), matrix)
    elif x in scope.hot and len(inner) == 1:
        places, is_real = scope.hot[x]
        result = apply("Gather", matrix, places)
        result = apply("Where", unsqueeze(is_real, [-1]), result, 0) if is_real else result
    else:
        result = apply("MatMul", reshape(scope[x], [*lead, *mapped, product(inner)]), matrix)
    sample, sequence = [*mapped, *outputs], x if x.layout else weight
    if sequence.layout is None or instruction.output.layout is not None:
        return reshape(result, [*lead, *sample])
    steps = scope.steps(sequence)
    frames = reshape(result, [steps.time, steps.batch, *sample])
    return reduce("Sum", steps.masked(frames, 0), [0])

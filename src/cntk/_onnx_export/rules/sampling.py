"""Rules for ops that draw random numbers."""

from __future__ import annotations

import math

from cntk._lower.program import Instruction, Slot
from cntk._onnx.arrays import (
    cast,
    expand,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Scope, dtype_of


@rule("RandomDistribution")
def _random(scope: Scope, instruction: Instruction, *like: Slot) -> Value:
    attrs, dtype = instruction.attrs, dtype_of(instruction.output)
    kind, numbers = attrs["randomDistributionType"], list(map(float, attrs["randomDistributionArgs"]))
    source = scope[like[0]] if like else expand(scope.graph.constant(0, dtype), instruction.output.shape)

    def draw(name: str, **given: float) -> Value:
        return apply(name, source, seed=float(attrs["rngSeed"] % 2**24), **given)

    if kind == "normal":
        return draw("RandomNormalLike", mean=numbers[0], scale=numbers[1])
    if kind == "uniform":
        return draw("RandomUniformLike", low=numbers[0], high=numbers[1])
    if kind == "bernoulli":
        return cast(apply("Less", draw("RandomUniformLike"), numbers[0]), dtype)
    inside = draw("RandomUniformLike", low=math.ldexp(1, -24))
    return numbers[0] - numbers[1] * apply("Log", apply("Neg", apply("Log", inside)))


@rule("Dropout")
def _dropout(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    return scope[x]

"""Rules for the exact blocks, which came from ONNX and go back to its ops."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper

from cntk._graph.blocks import PREFIX
from cntk._lower.program import Instruction, Slot
from cntk._onnx.arrays import (
    cast,
    reduce,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Scope, Unsupported

_BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16).type


_ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(apply, name) for name in ("Acosh", "Erf", "Log", "Pow", "Round", "Sqrt")},
    "Bfloat16": lambda x: cast(cast(x, _BFLOAT16), x.dtype),
    "Divide": functools.partial(apply, "Div"),
    "Fmod": functools.partial(apply, "Mod", fmod=1),
    "Index": lambda indices, size: apply("Where", apply("Less", indices, 0), indices + size, indices),
    "Quotient": lambda a, b: apply("Round", (a - apply("Mod", a, b, fmod=1)) / b),
}


@rule(*(PREFIX + name for name in _ELEMENTWISE))
def _elementwise(scope: Scope, instruction: Instruction, *slots: Slot) -> Value:
    operands = [scope.aligned(slot, instruction.output.rank) for slot in slots]
    return _ELEMENTWISE[instruction.op.removeprefix(PREFIX)](*operands)


@rule(PREFIX + "Integer")
def _integer(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    return cast(cast(cast(scope[x], np.int64), np.dtype(instruction.attrs["type"]).type), scope[x].dtype)


@rule(PREFIX + "RunningSum")
def _running_sum(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    return apply("CumSum", scope[x], np.int64(-1), reverse=int(instruction.attrs["backwards"]))


@rule(PREFIX + "WeightedSum")
def _weighted_sum(scope: Scope, instruction: Instruction, x: Slot, weights: Slot) -> Value:
    """Each result gathers the few elements that have a weight."""
    matrix, last = scope[weights].array, x.rank + x.is_dynamic - 1
    if matrix is None:
        raise Unsupported("with computed weights")
    places = np.argsort(matrix == 0, axis=0, kind="stable")[: np.count_nonzero(matrix, axis=0).max()]
    shares = np.take_along_axis(matrix, places, 0)
    terms = apply("Gather", scope[x], places, axis=last) * shares
    return reduce(
        "Sum", terms if shares.all() else apply("Where", scope.graph.constant(shares != 0, np.bool_), terms, 0), [last]
    )

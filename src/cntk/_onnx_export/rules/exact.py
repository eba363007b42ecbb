"""Rules for the exact blocks, which came from ONNX and go back to its ops."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper

from cntk._graph.exact import PREFIX
from cntk._lower.program import Instruction, Slot
from cntk._onnx_export.rules.table import rule
from cntk._onnx_export.scope import Scope, Unsupported
from cntk._onnx_export.tensors import Tensor, cast, constant, op, reduce

_BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16).type


def _in_single(name: str, x: Tensor) -> Tensor:
    """ONNX Runtime lacks the op for float64."""
    return cast(op(name, cast(x, np.float32)), x.dtype)


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    whole = (a - op("Mod", a, b, fmod=1)) / b
    return op("Round", whole)


_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "Acosh": lambda x: _in_single("Acosh", x),
    "Bfloat16": lambda x: cast(cast(x, _BFLOAT16), x.dtype),
    "Divide": lambda a, b: a / b,
    "Erf": lambda x: _in_single("Erf", x),
    "Fmod": lambda a, b: op("Mod", a, b, fmod=1),
    "Index": lambda indices, size: op("Where", op("Less", indices, 0), indices + size, indices),
    "Log": lambda x: op("Log", x),
    "Pow": lambda a, b: op("Pow", a, b),
    "Quotient": _quotient,
    "Round": lambda x: op("Round", x),
    "Sqrt": lambda x: op("Sqrt", x),
}


@rule(*(PREFIX + name for name in _ELEMENTWISE))
def _elementwise(scope: Scope, instruction: Instruction, *slots: Slot) -> Tensor:
    operands = [scope.aligned(slot, instruction.output.rank) for slot in slots]
    return _ELEMENTWISE[instruction.op.removeprefix(PREFIX)](*operands)


@rule(PREFIX + "Integer")
def _integer(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    return cast(cast(cast(scope[x], np.int64), np.dtype(instruction.attrs["type"]).type), scope[x].dtype)


@rule(PREFIX + "RunningSum")
def _running_sum(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    return op("CumSum", scope[x], constant(-1), reverse=int(instruction.attrs["backwards"]))


@rule(PREFIX + "WeightedSum")
def _weighted_sum(scope: Scope, instruction: Instruction, x: Slot, weights: Slot) -> Tensor:
    """Each result gathers the few elements that have a weight."""
    matrix, last = scope[weights].value, x.rank + x.is_dynamic - 1
    if matrix is None:
        raise Unsupported("with computed weights")
    places = np.argsort(matrix == 0, axis=0, kind="stable")[: np.count_nonzero(matrix, axis=0).max()]
    shares = np.take_along_axis(matrix, places, 0)
    terms = op("Gather", scope[x], constant(places), axis=last) * constant(shares, matrix.dtype)
    return reduce("Sum", terms if shares.all() else op("Where", constant(shares != 0, np.bool_), terms, 0), [last])

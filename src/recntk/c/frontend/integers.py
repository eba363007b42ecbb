"""Integers in compiled code. They are held in float32, so a prediction in which one would lose digits is refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recntk.c.frontend.builder import Builder
from recntk.c.ir import Tensor, View

LIMIT = 2**24
"""float32 tells apart all integers below this."""

_SUMS = {"Gemm", "MatMul", "ReduceMean", "ReduceSum"}
"""Terms may cancel, so the size of the result says nothing of the partial sums."""
_ARITHMETIC = {"Abs", "Add", "Div", "Mod", "Mul", "Neg", "Pow", "PRelu", "Sub", "ReduceProd", "ReduceSumSquare", *_SUMS}
_ARITHMETIC |= {"Cast", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"}
_SQUARES = {"ReduceL2": "ReduceSumSquare", "ReduceMean": "ReduceSum"}


def is_large(x: Tensor | None) -> bool:
    """Whether a tensor is a constant with integers that float32 may round."""
    return isinstance(x, np.ndarray) and x.dtype.kind in "iu" and bool((abs(x.astype(float)) > LIMIT).any())


def checked(b: Builder, x: View, dtype: np.dtype, source: str) -> View:
    """`x` as an integer type has it. If it is too large to be exact, the prediction is refused."""
    limits, is_narrow = np.iinfo(dtype), dtype.itemsize <= 2
    low = 1 - LIMIT if is_narrow or limits.min else 0
    reason = f"{source} gives an {dtype} that is NaN or beyond 2^24, and compiled code holds integers in float32"
    return b.whole(x, low, LIMIT - 1, reason, *((limits.min, 2**limits.bits) if is_narrow else ()))


def exact_result(
    b: Builder, op: str, inputs: Sequence[Tensor | None], result: Any, dtype: np.dtype, apply: Callable[..., Any]
) -> Any:
    """A node's integer result, checked if it may have grown. `apply` runs an op in the node's place."""
    has_large = any(map(is_large, inputs[:1] if op in ("Gather", "Slice", "Reshape") else inputs))
    if has_large and op in ("Add", "Sub", "Mod", "Gemm"):
        raise ValueError(f"it has an {dtype} constant beyond 2^24, and compiled code holds integers in float32")
    if not isinstance(result, View) or not (has_large or op in _ARITHMETIC):
        return result
    if op in _SUMS or op in _SQUARES:
        count = 1 if op.startswith("Reduce") else len(inputs)
        sizes = [b.apply("Abs", x) if isinstance(x, View) else x if x is None else abs(x) for x in inputs[:count]]
        bound = apply(_SQUARES.get(op, op), *sizes, *inputs[count:])
        result = b.apply("Where", b.apply("Less", b.apply("Abs", bound), LIMIT), b.apply("Trunc", result), np.nan)
    return checked(b, result, dtype, b.label)

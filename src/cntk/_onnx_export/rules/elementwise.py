"""Rules for ops that work element by element, with CNTK's results at the edges of each function's domain."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from cntk._lower.program import Instruction, Slot
from cntk._onnx.arrays import (
    cast,
    dims_of,
    expand,
    reshape,
)
from cntk._onnx.builder import Value, apply
from cntk._onnx_export.rules.table import idiom, rule
from cntk._onnx_export.scope import Scope, dtype_of

_LOG_FLOOR, _LOG_OF_FLOOR = 1e-37, -85.1

_DIRECT = {name: name for name in ("Sigmoid", "Tanh", "Exp", "Floor", "Abs", "Sin", "Cos", "Tan", "Asin", "Acos")} | {
    "Atan": "Atan", "Sinh": "Sinh", "Cosh": "Cosh", "Asinh": "Asinh", "Atanh": "Atanh", "Negate": "Neg",
    "StableSigmoid": "Sigmoid", "ReLU": "Relu", "ELU": "Elu", "Minus": "Sub", "ElementTimes": "Mul",
}  # fmt: skip
_TESTS = {
    "Equal": "Equal", "Less": "Less", "LessEqual": "LessOrEqual", "Greater": "Greater", "GreaterEqual": "GreaterOrEqual"
}  # fmt: skip


def _always(x: Value, test: Callable[[np.ndarray], np.ndarray]) -> bool:
    return x.array is not None and not x.learnable and bool(test(x.array).all())


def floored_log(x: Value) -> Value:
    """The logarithm, with CNTK's finite value for tiny and negative numbers."""
    too_small = apply("LessOrEqual", x, 0) if x.dtype == np.float16 else apply("Less", x, _LOG_FLOOR)
    return apply("Where", too_small, _LOG_OF_FLOOR, apply("Log", x))


def reciprocal(x: Value) -> Value:
    """`1 / x`, and 0 for 0."""
    plain = apply("Reciprocal", x)
    return plain if _always(x, lambda value: value != 0) else apply("Where", apply("Equal", x, 0), 0, plain)


def _power(base: Value, exponent: Value) -> Value:
    plain = apply("Pow", base, exponent)
    if _always(exponent, lambda value: value >= 0) or _always(base, lambda value: value != 0):
        return plain
    return apply("Where", apply("And", apply("Equal", base, 0), apply("Less", exponent, 0)), 0, plain)


def _log_plus(a: Value, b: Value) -> Value:
    # Two equal infinities are 0 apart, though their difference is not a number.
    gap = apply("Where", apply("Equal", a, b), 0, apply("Neg", apply("Abs", a - b)))
    return apply("Max", a, b) + (
        apply("Log", apply("Exp", gap) + 1) if a.dtype == np.float64 else apply("Softplus", gap)
    )


def _select(flag: Value, yes: Value, no: Value) -> Value:
    if (made := flag.made_by("Cast")) and made[0].dtype == bool:
        return apply("Where", made[0], yes, no)
    return apply("Where", apply("Equal", flag, 0), no, yes)


def _clip(x: Value, low: Value, high: Value) -> Value:
    bottom, top = low.number(), high.number()
    if bottom is not None and top is not None and bottom <= top and not (low.rank or high.rank):
        return apply("Clip", x, low, high)
    return apply("Where", apply("Less", x, low), low, apply("Where", apply("Greater", x, high), high, x))


_COMPOSED: dict[str, Callable[..., Value]] = {
    "Log": floored_log,
    "Sqrt": lambda x: apply("Sqrt", apply("Relu", x)),
    "Reciprocal": reciprocal,
    "StraightThrough": lambda x: apply("Where", apply("Greater", x, 0), x.graph.constant(1, x.dtype), -1),
    "NotEqual": lambda a, b: cast(apply("Not", apply("Equal", a, b)), a.dtype),
    "LogPlus": _log_plus,
    "Pow": _power,
    "Select": _select,
    "Clip": _clip,
    "StopGradient": lambda x: x,
}


@rule(*_DIRECT, *_TESTS, *_COMPOSED)
def _elementwise(scope: Scope, instruction: Instruction, *slots: Slot) -> Value:
    name, operands = instruction.op, [scope.aligned(slot, instruction.output.rank) for slot in slots]
    if name in _TESTS:
        return cast(apply(_TESTS[name], *operands), operands[0].dtype)
    return apply(_DIRECT[name], *operands) if name in _DIRECT else _COMPOSED[name](*operands)


def _with_bias(scope: Scope, total: Slot, data: Slot, bias: Slot) -> Value | None:
    """A product or a convolution that adds the bias itself."""
    x, maker = scope[data], scope.makers.get(data)
    factors = x.made_by("MatMul", "Conv", "ConvTranspose")
    if len(factors) != 2 or bias.is_dynamic or data.shape != total.shape or len(scope.readers[data]) > 1:
        return None
    if maker is None or maker.op not in ("Times", "TransposeTimes", "Convolution"):
        return None
    if not data.is_dynamic or not data.rank or (1,) * (data.rank - bias.rank) + bias.shape != _per_channel(data):
        return None
    flat = reshape(scope[bias], [data.shape[0]])
    if x.op != "MatMul":
        return apply(x.op, *factors, flat, **x.attributes)
    return apply("Gemm", *factors, flat) if data.rank == 1 and all(factor.rank == 2 for factor in factors) else None


def _per_channel(slot: Slot) -> tuple[int, ...] | None:
    return (slot.shape[0], *[1] * (slot.rank - 1)) if slot.shape[0] > 0 else None


@rule("Plus")
def _plus(scope: Scope, instruction: Instruction, a: Slot, b: Slot) -> Value:
    total = instruction.output
    merged = _with_bias(scope, total, a, b) or _with_bias(scope, total, b, a)
    return merged or apply("Add", scope.aligned(a, total.rank), scope.aligned(b, total.rank))


@rule("Cast")
def _cast(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    return cast(scope[x], dtype_of(instruction.output))


@rule("ConstantOp")
def _fill(scope: Scope, instruction: Instruction, x: Slot) -> Value:
    return expand(scope.graph.constant(instruction.attrs["fillValue"], dtype_of(x)), dims_of(scope[x]))


def _is_zero(scope: Scope, zero: Slot, x: Slot, result: Slot) -> bool:
    """Whether `zero` is that, and an op of ONNX can take `x` to `result` without a loss of precision."""
    return scope[zero].number() == 0 and x.shape == result.shape and dtype_of(x) is not np.float64


@idiom(("Select", ("Less", "x", "zero"), ("ElementTimes", "slope", "x"), "x"))
def _leaky(scope: Scope, result: Slot, x: Slot, zero: Slot, slope: Slot) -> Value | None:
    if not _is_zero(scope, zero, x, result) or slope.is_dynamic:
        return None
    alpha = scope[slope].number()
    return apply("PRelu", scope[x], scope[slope]) if alpha is None else apply("LeakyRelu", scope[x], alpha=alpha)


@idiom(("Select", ("Less", "x", "zero"), ("ElementTimes", "scale", ("ELU", "x")), "x"))
def _elu(scope: Scope, result: Slot, x: Slot, zero: Slot, scale: Slot) -> Value | None:
    alpha = scope[scale].number()
    return apply("Elu", scope[x], alpha=alpha) if alpha is not None and _is_zero(scope, zero, x, result) else None


@idiom(("LogPlus", "x", "zero"))
def _softplus(scope: Scope, result: Slot, x: Slot, zero: Slot) -> Value | None:
    return apply("Softplus", scope[x]) if _is_zero(scope, zero, x, result) else None


def _extreme(name: str, scope: Scope, result: Slot, a: Slot, b: Slot) -> Value | None:
    """CNTK gives `b` where `a` is NaN, and ONNX gives NaN."""
    if not _always(scope[a], lambda value: ~np.isnan(value)):
        return None
    return apply(name, scope.aligned(a, result.rank), scope.aligned(b, result.rank))


idiom(("Select", ("Greater", "a", "b"), "a", "b"))(functools.partial(_extreme, "Max"))
idiom(("Select", ("Less", "a", "b"), "a", "b"))(functools.partial(_extreme, "Min"))

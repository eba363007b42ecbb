"""Rules for ops that work element by element, with CNTK's results at the edges of each function's domain."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from cntk._lower.program import Instruction, Slot
from cntk._onnx_export.rules.table import idiom, rule
from cntk._onnx_export.scope import Scope, dtype_of
from cntk._onnx_export.tensors import Tensor, cast, constant, expand, op, reshape, size

_LOG_FLOOR, _LOG_OF_FLOOR = 1e-37, -85.1

_DIRECT = {name: name for name in ("Sigmoid", "Tanh", "Exp", "Floor", "Abs", "Sin", "Cos", "Tan", "Asin", "Acos")} | {
    "Atan": "Atan", "Sinh": "Sinh", "Cosh": "Cosh", "Asinh": "Asinh", "Atanh": "Atanh", "Negate": "Neg",
    "StableSigmoid": "Sigmoid", "ReLU": "Relu", "ELU": "Elu", "Minus": "Sub", "ElementTimes": "Mul",
}  # fmt: skip
_TESTS = {
    "Equal": "Equal", "Less": "Less", "LessEqual": "LessOrEqual", "Greater": "Greater", "GreaterEqual": "GreaterOrEqual"
}  # fmt: skip


def _always(x: Tensor, test: Callable[[np.ndarray], np.ndarray]) -> bool:
    return x.value is not None and not x.learnable and bool(test(x.value).all())


def floored_log(x: Tensor) -> Tensor:
    """The logarithm, with CNTK's finite value for tiny and negative numbers."""
    too_small = op("LessOrEqual", x, 0) if x.dtype is np.float16 else op("Less", x, _LOG_FLOOR)
    return op("Where", too_small, _LOG_OF_FLOOR, op("Log", x))


def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`, and 0 for 0."""
    plain = op("Reciprocal", x)
    return plain if _always(x, lambda value: value != 0) else op("Where", op("Equal", x, 0), 0, plain)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    plain = op("Pow", base, exponent)
    if _always(exponent, lambda value: value >= 0) or _always(base, lambda value: value != 0):
        return plain
    return op("Where", op("And", op("Equal", base, 0), op("Less", exponent, 0)), 0, plain)


def _log_plus(a: Tensor, b: Tensor) -> Tensor:
    # Two equal infinities are 0 apart, though their difference is not a number.
    gap = op("Where", op("Equal", a, b), 0, op("Neg", op("Abs", a - b)))
    return op("Max", a, b) + (op("Log", op("Exp", gap) + 1) if a.dtype is np.float64 else op("Softplus", gap))


def _select(flag: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    if (made := flag.made_by("Cast")) and (test := made.inputs[0]) and test.dtype is np.bool_:
        return op("Where", test, yes, no)
    return op("Where", op("Equal", flag, 0), no, yes)


def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    bottom, top = low.number(), high.number()
    if bottom is not None and top is not None and bottom <= top and not (low.dims or high.dims):
        return op("Clip", x, low, high)
    return op("Where", op("Less", x, low), low, op("Where", op("Greater", x, high), high, x))


_COMPOSED: dict[str, Callable[..., Tensor]] = {
    "Log": floored_log,
    "Sqrt": lambda x: op("Sqrt", op("Relu", x)),
    "Reciprocal": reciprocal,
    "StraightThrough": lambda x: op("Where", op("Greater", x, 0), constant(1, x.dtype), -1),
    "NotEqual": lambda a, b: cast(op("Not", op("Equal", a, b)), a.dtype),
    "LogPlus": _log_plus,
    "Pow": _power,
    "Select": _select,
    "Clip": _clip,
    **dict.fromkeys(("StopGradient", "Dropout"), lambda x: x),
}


@rule(*_DIRECT, *_TESTS, *_COMPOSED)
def _elementwise(scope: Scope, instruction: Instruction, *slots: Slot) -> Tensor:
    name, operands = instruction.op, [scope.aligned(slot, instruction.output.rank) for slot in slots]
    if name in _TESTS:
        return cast(op(_TESTS[name], *operands), operands[0].dtype)
    return op(_DIRECT[name], *operands) if name in _DIRECT else _COMPOSED[name](*operands)


def _with_bias(scope: Scope, total: Slot, data: Slot, bias: Slot) -> Tensor | None:
    """A product or a convolution that adds the bias itself."""
    x = scope[data]
    if bias.is_dynamic or data.shape != total.shape or len(scope.readers[data]) > 1 or x.pinned or x.call is None:
        return None
    maker = scope.makers.get(data)
    if maker is None or maker.op not in ("Times", "TransposeTimes", "Convolution") or len(x.call.inputs) != 2:
        return None
    if not data.is_dynamic or not data.rank or (1,) * (data.rank - bias.rank) + bias.shape != _per_channel(data):
        return None
    flat = reshape(scope[bias], [data.shape[0]])
    if x.call.op in ("Conv", "ConvTranspose"):
        return op(x.call.op, *x.call.inputs, flat, **x.call.attrs)
    is_plain = data.rank == 1 and all(len(factor.dims or ()) == 2 for factor in x.call.inputs if factor)
    return op("Gemm", *x.call.inputs, flat) if x.call.op == "MatMul" and is_plain else None


def _per_channel(slot: Slot) -> tuple[int, ...] | None:
    return (slot.shape[0], *[1] * (slot.rank - 1)) if slot.shape[0] > 0 else None


@rule("Plus")
def _plus(scope: Scope, instruction: Instruction, a: Slot, b: Slot) -> Tensor:
    total = instruction.output
    merged = _with_bias(scope, total, a, b) or _with_bias(scope, total, b, a)
    return merged or scope.aligned(a, total.rank) + scope.aligned(b, total.rank)


@rule("Cast")
def _cast(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    return cast(scope[x], dtype_of(instruction.output))


@rule("ConstantOp")
def _fill(scope: Scope, instruction: Instruction, x: Slot) -> Tensor:
    dims = [size(scope[x], axis) for axis in range(x.rank + x.is_dynamic)]
    return expand(constant(instruction.attrs["fillValue"], dtype_of(x)), dims)


def _is_zero(scope: Scope, zero: Slot, x: Slot, result: Slot) -> bool:
    """Whether `zero` is that, and an op of ONNX can take `x` to `result` without a loss of precision."""
    return scope[zero].number() == 0 and x.shape == result.shape and dtype_of(x) is not np.float64


@idiom(("Select", ("Less", "x", "zero"), ("ElementTimes", "slope", "x"), "x"))
def _leaky(scope: Scope, result: Slot, x: Slot, zero: Slot, slope: Slot) -> Tensor | None:
    if not _is_zero(scope, zero, x, result) or slope.is_dynamic:
        return None
    alpha = scope[slope].number()
    return op("PRelu", scope[x], scope[slope]) if alpha is None else op("LeakyRelu", scope[x], alpha=alpha)


@idiom(("Select", ("Less", "x", "zero"), ("ElementTimes", "scale", ("ELU", "x")), "x"))
def _elu(scope: Scope, result: Slot, x: Slot, zero: Slot, scale: Slot) -> Tensor | None:
    alpha = scope[scale].number()
    return op("Elu", scope[x], alpha=alpha) if alpha is not None and _is_zero(scope, zero, x, result) else None


@idiom(("LogPlus", "x", "zero"))
def _softplus(scope: Scope, result: Slot, x: Slot, zero: Slot) -> Tensor | None:
    return op("Softplus", scope[x]) if _is_zero(scope, zero, x, result) else None


def _extreme(name: str, scope: Scope, result: Slot, a: Slot, b: Slot) -> Tensor | None:
    """CNTK gives `b` where `a` is NaN, and ONNX gives NaN."""
    if not _always(scope[a], lambda value: ~np.isnan(value)):
        return None
    return op(name, scope.aligned(a, result.rank), scope.aligned(b, result.rank))


idiom(("Select", ("Greater", "a", "b"), "a", "b"))(functools.partial(_extreme, "Max"))
idiom(("Select", ("Less", "a", "b"), "a", "b"))(functools.partial(_extreme, "Min"))


@rule("RandomDistribution")
def _random(scope: Scope, instruction: Instruction, *like: Slot) -> Tensor:
    attrs, dtype = instruction.attrs, dtype_of(instruction.output)
    kind, numbers = attrs["randomDistributionType"], list(map(float, attrs["randomDistributionArgs"]))
    source = scope[like[0]] if like else expand(constant(0, dtype), instruction.output.shape)

    def draw(name: str, **given: float) -> Tensor:
        return op(name, source, seed=float(attrs["rngSeed"] % 2**24), **given)

    if kind == "normal":
        return draw("RandomNormalLike", mean=numbers[0], scale=numbers[1])
    if kind == "uniform":
        return draw("RandomUniformLike", low=numbers[0], high=numbers[1])
    if kind == "bernoulli":
        return cast(op("Less", draw("RandomUniformLike"), numbers[0]), dtype)
    inside = draw("RandomUniformLike", low=math.ldexp(1, -24))
    return numbers[0] - numbers[1] * op("Log", op("Neg", op("Log", inside)))

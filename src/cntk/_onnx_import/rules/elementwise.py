"""Arithmetic, comparisons, logic, casts and activation functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk import ops
from cntk._onnx.files import check_count, dtype_of
from cntk._onnx_import.math_ops import arithmetic, double, in_single, single, within_reach
from cntk._onnx_import.rules.table import RULES, OnnxNode, rule
from cntk._onnx_import.shape_ops import expand, reshape
from cntk._onnx_import.sizes import Size, divided
from cntk._onnx_import.tensors import (
    BOOL,
    FLOAT64,
    Tensor,
    as_integer,
    cast,
    each,
    joint_dims,
    known,
    storage_type,
    through,
    where,
)

_SAME_NAME = ("Exp", "Floor", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh")
_UNARY = {op: op for op in _SAME_NAME} | {op: f"recntk.{op}" for op in ("Acosh", "Log", "Round", "Sqrt")}
_LARGEST_WEIGHT = 1e4
"""A stored term with larger elements is a mask, and not something that was learned."""
_LAYERS = ("Times", "Convolution")


@rule(*_UNARY)
def _unary(node: OnnxNode, x: Tensor) -> Tensor:
    return each(_UNARY[node.op], x)


def _is_never(x: Tensor, test: Callable[[np.ndarray], np.ndarray]) -> bool:
    return x.is_known and not x.is_symbolic and not test(x.array).any()


def _sign(x: Tensor) -> Tensor:
    return cast(x > 0, x.dtype) if x.dtype.kind == "u" else where(x > 0, 1, where(x < 0, -1, x))


def _extreme(is_beaten: str, a: Tensor, b: Tensor) -> Tensor:
    if not a.is_float or _is_never(b, np.isnan):
        return where(each(is_beaten, a, b), b, a)
    if _is_never(a, np.isnan):
        return _extreme(is_beaten, b, a)
    return where(each(is_beaten, a, b), b, where(each("Equal", b, b), a, b))


def maximum(a: Tensor, b: Tensor) -> Tensor:
    """The larger of two, or NaN if either is."""
    return _extreme("Less", a, b)


def minimum(a: Tensor, b: Tensor) -> Tensor:
    """The smaller of two, or NaN if either is."""
    return _extreme("Greater", a, b)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if a.is_float:
        return a / b
    if not (a.is_known and b.is_known):
        return as_integer(each("recntk.Quotient", double(a), double(b)), a.dtype, "Div")
    check_count(joint_dims(a.dims, b.dims))
    if (b.array == 0).any():
        raise ValueError("it divides an integer by 0")
    return a.knowing(np.frompyfunc(_whole_quotient, 2, 1)(a.array, b.array))


def _whole_quotient(a: Any, b: Any) -> Any:
    return divided(a, b) if Size in (type(a), type(b)) else abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    if not base.is_float:
        exponent = cast(double(exponent), FLOAT64)
        power = _power(double(base), exponent)
        is_whole = each("Equal", each("Floor", exponent), abs(exponent))
        return as_integer(power + where(is_whole, each("recntk.Round", power) - power, 0), base.dtype, "Pow")
    if exponent.dtype != base.dtype:
        is_wider = exponent.storage is np.float64
        wide = cast(base, FLOAT64) if is_wider else single(base)
        return cast(_power(wide, cast(exponent, wide.dtype)), base.dtype)
    # CNTK's own op differs only for a negative power of 0.
    return each("Pow" if _is_never(exponent, lambda x: x < 0) else "recntk.Pow", base, exponent)


def _compared(op: str, a: Tensor, b: Tensor) -> Tensor:
    return each(op, a, b) if a.is_known and b.is_known else each(op, within_reach(a), within_reach(b))


def _follows_layer(x: Tensor) -> bool:
    node = None if x.held is None else x.held._node
    while node is not None and node.op_name in ("UnpackBatchAxis", "NoOp"):
        node = node.inputs[0]._node
    return node is not None and node.op_name in _LAYERS


def maybe_learned(x: Tensor, is_bias: bool = False) -> Tensor:
    """A parameter for what looks like a learned term or factor, and any other tensor as it is."""
    if not x.is_known or not x.is_float or x.is_symbolic or not x.rank:
        return x
    is_weight = is_bias or (x.is_stored and x.array.size > 1)
    return x.learned() if is_weight and np.abs(x.array).max(initial=0) < _LARGEST_WEIGHT else x


def _with_weights(op: str, a: Tensor, b: Tensor) -> Tensor:
    if a.is_known == b.is_known:
        return each(op, a, b)
    dims = joint_dims(a.dims, b.dims)
    is_bias = op == "Plus" and (_follows_layer(a) or _follows_layer(b))
    # Leading axes of size 1 go first, so that a bias has the shape that CNTK's layers give it.
    bare = [reshape(x, x.dims[1:]) if x.is_known and x.rank == len(dims) > 1 and x.dims[0] == 1 else x for x in (a, b)]
    return each(op, *(maybe_learned(x, is_bias) for x in bare))


_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": functools.partial(arithmetic, "Add", functools.partial(_with_weights, "Plus")),
    "Mul": functools.partial(arithmetic, "Mul", functools.partial(_with_weights, "ElementTimes")),
    "Sub": functools.partial(arithmetic, "Sub", Tensor.__sub__),
    "Div": _divide,
    "Pow": _power,
    **{op: functools.partial(_compared, op) for op in ("Equal", "Less", "Greater")},
    **{f"{op}OrEqual": functools.partial(_compared, f"{op}Equal") for op in ("Less", "Greater")},
    "And": lambda a, b: a * b,
    "Or": lambda a, b: where(a, a, b),
    "Xor": functools.partial(each, "NotEqual"),
}


@rule(*_BINARY)
def _binary(node: OnnxNode, a: Tensor, b: Tensor) -> Tensor:
    return _BINARY[node.op](a, b)


def _log_of_one_plus(x: Tensor) -> Tensor:
    """Near zero, 1 + x would lose the digits of x."""
    near = each("Clip", x, -0.5, 0.5)
    return where(abs(x) < 0.5, each("Atanh", near / (near + 2)) * 2, each("recntk.Log", x + 1))


def exp_less_one(x: Tensor) -> Tensor:
    """`exp(x) - 1`, with all its digits near zero."""
    half = each("Clip", x, -1, 1) * 0.5
    return where(abs(x) < 1, each("Sinh", half) * each("Exp", half) * 2, each("Exp", x) - 1)


def _total(*terms: Tensor) -> Tensor:
    return functools.reduce(Tensor.__add__, terms)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Abs": lambda x: x if x.dtype.kind == "u" else arithmetic("Abs", abs, x),
    "Neg": functools.partial(arithmetic, "Neg", Tensor.__neg__),
    "Reciprocal": lambda x: 1 / x,
    "Ceil": lambda x: -each("Floor", -x),
    "Sign": _sign,
    "Log1p": functools.partial(in_single, _log_of_one_plus),
    "Expm1": functools.partial(in_single, exp_less_one),
    "Not": lambda x: each("Equal", x, 0),
    "IsNaN": lambda x: each("NotEqual", x, x),
    "Where": where,
    "Sum": functools.partial(in_single, _total),
    "Mean": functools.partial(in_single, lambda *terms: _total(*terms) / len(terms)),
    "Max": lambda *terms: functools.reduce(maximum, terms),
    "Min": lambda *terms: functools.reduce(minimum, terms),
    "CastLike": lambda x, like: converted(x, like.dtype),
}
RULES.update(dict.fromkeys(_FORMULAS, lambda node, *inputs: _FORMULAS[node.op](*inputs)))


@rule("IsInf")
def _is_infinite(node: OnnxNode, x: Tensor) -> Tensor:
    ends = [end for end, key in ((np.inf, "detect_positive"), (-np.inf, "detect_negative")) if node.attrs.get(key, 1)]
    return functools.reduce(_BINARY["Or"], [each("Equal", x, end) for end in ends or [np.nan]])


def _modulo(a: Tensor, b: Tensor) -> Tensor:
    """The remainder with the sign of `b`."""
    rest = each("recntk.Fmod", a, b)
    nonzero = where(each("NotEqual", rest < 0, b < 0), rest + b, rest)
    return where(each("Equal", rest, 0), where(b < 0, known(-0.0, a.dtype), 0), nonzero)


@rule("Mod")
def _remainder(node: OnnxNode, a: Tensor, b: Tensor) -> Tensor:
    if not a.is_float and b.is_known and (b.array == 0).any():
        raise ValueError("it divides an integer by 0")
    return arithmetic("Mod", functools.partial(each, "recntk.Fmod") if node.attrs.get("fmod") else _modulo, a, b)


@rule("Clip")
def _clip(node: OnnxNode, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """A bound that is left out is the type's own, so infinities become finite."""
    limits: Any = np.finfo(x.storage) if x.is_float else np.iinfo(x.dtype)
    low = low or known(node.attrs.get("min", limits.min), x.dtype)
    high = high or known(node.attrs.get("max", limits.max), x.dtype)
    if x.is_known and not x.is_symbolic:
        return each("Clip", x, minimum(low, high), high)
    low = low if _is_never(low, lambda bound: bound <= 0) else within_reach(low)
    high = high if _is_never(high, lambda bound: bound >= 0) else within_reach(high)
    if not x.is_float and _is_never(high, lambda bound: bound < min(limits.max, 2**53)):
        return maximum(x, low)
    return each("Clip", x, minimum(low, high), high)


def converted(x: Tensor, dtype: np.dtype) -> Tensor:
    """A cast to a type that CNTK can round to."""
    if dtype.kind not in "iub" and dtype.type is not storage_type(dtype) and dtype.name != "bfloat16":
        raise ValueError(f"CNTK cannot round to {dtype}")
    return cast(x, dtype)


@rule("Cast")
def _cast_to(node: OnnxNode, x: Tensor) -> Tensor:
    return converted(x, dtype_of(node.attrs["to"]))


_SELU = {"alpha": float(np.float32(1.6732632)), "gamma": float(np.float32(1.050701))}
_IN_ONE_STEP = ("Relu", "Sigmoid", "Tanh", "Erf", "Softplus", "LeakyRelu", "Elu")


def _ramp(x: Tensor, alpha: float, beta: float) -> Tensor:
    return each("Clip", x * alpha + beta, 0, 1)


ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "Relu": (lambda x: each("ReLU", x), {}),
    "Sigmoid": (lambda x: each("StableSigmoid", x), {}),
    "Tanh": (lambda x: each("Tanh", x), {}),
    "Erf": (lambda x: each("recntk.Erf", x), {}),
    "Softplus": (lambda x: each("LogPlus", x, 0), {}),
    "Softsign": (lambda x: x / (abs(x) + 1), {}),
    "Mish": (lambda x: x * each("Tanh", each("LogPlus", x, 0)), {}),
    "HardSwish": (lambda x: x * _ramp(x, 1 / 6, 0.5), {}),
    "HardSigmoid": (_ramp, {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": (lambda x, alpha: through(ops.leaky_relu, x, alpha), {"alpha": 0.01}),
    "Elu": (lambda x, alpha: through(ops.elu, x, alpha), {"alpha": 1.0}),
    "Celu": (lambda x, alpha: where(x < 0, exp_less_one(x / alpha) * alpha, x), {"alpha": 1.0}),
    "Selu": (lambda x, alpha, gamma: through(ops.selu, x, gamma, alpha), _SELU),
    "ThresholdedRelu": (lambda x, alpha: where(x > alpha, x, 0), {"alpha": 1.0}),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "ScaledTanh": (lambda x, alpha, beta: each("Tanh", x * beta) * alpha, {"alpha": 1.0, "beta": 1.0}),
}
"""Each function, with the defaults of its attributes. Only recurrences have the last two."""


@rule(*ACTIVATIONS.keys() - {"Affine", "ScaledTanh"})
def _activation(node: OnnxNode, x: Tensor) -> Tensor:
    function, defaults = ACTIVATIONS[node.op]
    settings = [node.attrs.get(key, float(np.float32(default))) for key, default in defaults.items()]
    return function(x, *settings) if node.op in _IN_ONE_STEP else in_single(lambda y: function(y, *settings), x)


@rule("Gelu")
def _gelu(node: OnnxNode, x: Tensor) -> Tensor:
    if node.choice("approximate", "none", "tanh") == "none":
        return in_single(lambda y: y * 0.5 * (each("recntk.Erf", y * math.sqrt(0.5)) + 1), x)
    return in_single(lambda y: y * 0.5 * (each("Tanh", (y + y * y * y * 0.044715) * math.sqrt(2 / math.pi)) + 1), x)


@rule("PRelu")
def _parametric_relu(node: OnnxNode, x: Tensor, slope: Tensor) -> Tensor:
    return arithmetic(node.op, lambda y, factor: where(y < 0, factor.learned() * y, y), x, slope)


@rule("Dropout")
def _dropout(node: OnnxNode, x: Tensor, *_: Tensor) -> list[Tensor | None]:
    """As everywhere in CNTK, elements are dropped during training and at no other time."""
    rate, mode = node.number(1, "ratio", 0.5), node.given(2)
    if rate and mode is not None and mode.array.any():
        raise ValueError("it drops elements even outside training, which CNTK's dropout does not")
    seed = [node.attrs["seed"] % 2**31] if "seed" in node.attrs else []
    mask = expand(known(True, BOOL), x.dims) if node.wants(1) else None
    return [through(ops.dropout, x, rate, *seed) if rate else x, mask]

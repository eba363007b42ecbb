"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from cntk._onnx_import.arranging import reshape
from cntk._onnx_import.file import element_type
from cntk._onnx_import.sizes import check_count, divided
from cntk._onnx_import.table import RULES, Call, rule
from cntk._onnx_import.tensors import Tensor, cast, each, joint_dims, known, storage_type, where

_SAME_NAME = ("Abs", "Exp", "Log", "Sqrt", "Reciprocal", "Floor", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan")
_UNARY = {op: op for op in (*_SAME_NAME, "Sinh", "Cosh", "Asinh", "Atanh")} | {"Neg": "Negate"}
_LARGEST_WEIGHT = 1e4
"""A stored term with larger elements is a mask, and not something that was learned."""
_LAYERS = ("Times", "Convolution")


@rule(*_UNARY)
def _unary(call: Call, x: Tensor) -> Tensor:
    return each(_UNARY[call.op], x)


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1."""
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def rounded(x: Tensor) -> Tensor:
    """The nearest whole number, and the even one of two."""
    up = each("Floor", x + 0.5)
    return where(each("Equal", up - x, 0.5), each("Floor", up * 0.5) * 2, up)


def maximum(a: Any, b: Any) -> Tensor:
    """The larger of two, of which at least one is a tensor."""
    return where(each("Less", a, b), b, a)


def minimum(a: Any, b: Any) -> Tensor:
    """The smaller of two, of which at least one is a tensor."""
    return where(each("Greater", a, b), b, a)


def _whole_quotient(a: Tensor, b: Tensor) -> Tensor:
    """`a / b` cut off towards zero. CNTK multiplies by a rounded reciprocal, so the guess is checked."""
    top, bottom = (abs(cast(x, storage_type(a.dtype))) for x in (a, b))
    guess = each("Floor", top / bottom + 0.5)
    return where(guess * bottom > top, guess - 1, guess) * cast(sign(a) * sign(b), top.dtype)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if a.is_known and b.is_known:
        check_count(joint_dims(a.dims, b.dims))
        with np.errstate(all="ignore"):
            if not a.is_symbolic and not b.is_symbolic:
                return a.knowing(a.array / b.array if a.is_float else (a.array - np.fmod(a.array, b.array)) // b.array)
            if not a.is_float:
                return a.knowing(np.frompyfunc(divided, 2, 1)(a.array, b.array))
    return a / b if a.is_float else cast(_whole_quotient(a, b), a.dtype)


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
    "Add": functools.partial(_with_weights, "Plus"),
    "Mul": functools.partial(_with_weights, "ElementTimes"),
    "Sub": functools.partial(each, "Minus"),
    "Div": _divide,
    "Pow": lambda a, b: each("Pow", a, b) if a.is_float else cast(rounded(each("Pow", cast(a, "f4"), b)), a.dtype),
    "Equal": functools.partial(each, "Equal"),
    "Less": functools.partial(each, "Less"),
    "Greater": functools.partial(each, "Greater"),
    "LessOrEqual": functools.partial(each, "LessEqual"),
    "GreaterOrEqual": functools.partial(each, "GreaterEqual"),
    "And": lambda a, b: a * b,
    "Or": lambda a, b: where(a, a, b),
    "Xor": functools.partial(each, "NotEqual"),
}


@rule(*_BINARY)
def _binary(call: Call, a: Tensor, b: Tensor) -> Tensor:
    if call.attrs.get("broadcast") and "axis" in call.attrs:
        b = reshape(b, b.dims + (1,) * (a.rank - call.axis() - b.rank))
    return _BINARY[call.op](a, b)


def _log_of_one_plus(x: Tensor) -> Tensor:
    """Near zero, 1 + x would lose the digits of x."""
    near = each("Clip", x, -0.5, 0.5)
    return where(abs(x) < 0.5, each("Atanh", near / (near + 2)) * 2, each("Log", x + 1))


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Ceil": lambda x: -each("Floor", -x),
    "Round": rounded,
    "Sign": sign,
    "Acosh": lambda x: each("Log", x + each("Sqrt", x * x - 1)),
    "Log1p": _log_of_one_plus,
    "Expm1": lambda x: where(abs(x) < 1, each("Sinh", x * 0.5) * each("Exp", x * 0.5) * 2, each("Exp", x) - 1),
    "Not": lambda x: each("Equal", x, 0),
    "IsNaN": lambda x: each("NotEqual", x, x),
    "Where": where,
    "Sum": lambda *terms: functools.reduce(Tensor.__add__, terms),
    "Mean": lambda *terms: functools.reduce(Tensor.__add__, terms) / len(terms),
    "Max": lambda *terms: functools.reduce(maximum, terms),
    "Min": lambda *terms: functools.reduce(minimum, terms),
    "CastLike": lambda x, like: _cast(x, like.dtype),
}
RULES.update(dict.fromkeys(_FORMULAS, lambda call, *inputs: _FORMULAS[call.op](*inputs)))


@rule("IsInf")
def _is_infinite(call: Call, x: Tensor) -> Tensor:
    ends = [end for end, key in ((np.inf, "detect_positive"), (-np.inf, "detect_negative")) if call.attrs.get(key, 1)]
    return functools.reduce(_BINARY["Or"], [each("Equal", x, end) for end in ends or [np.nan]])


@rule("Mod")
def _remainder(call: Call, a: Tensor, b: Tensor) -> Tensor:
    like_c = call.attrs.get("fmod", 0)
    if a.is_known and b.is_known and not a.is_symbolic and not b.is_symbolic:
        check_count(joint_dims(a.dims, b.dims))
        with np.errstate(all="ignore"):
            return a.knowing((np.fmod if like_c else np.mod)(a.array, b.array))
    rest = a - cast(_whole_quotient(a, b), a.dtype) * b
    return rest if like_c else where(sign(rest) * sign(b) < 0, rest + b, rest)


@rule("Clip")
def _clip(call: Call, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    low, high = (call.attrs.get(key) if given is None else given for key, given in (("min", low), ("max", high)))
    bounds = [bound if isinstance(bound, Tensor) or bound is None else known(bound, x.dtype) for bound in (low, high)]
    low, high = bounds
    if low is not None and high is not None:
        return each("Clip", x, minimum(low, high), high)
    return maximum(x, low) if low is not None else minimum(x, high) if high is not None else x


def _cast(x: Tensor, dtype: np.dtype) -> Tensor:
    if dtype.kind not in "fiub" or (dtype.kind == "f" and dtype.type is not storage_type(dtype)):
        raise ValueError(f"CNTK cannot round to {dtype}")
    return x if x.dtype == dtype else cast(x, dtype)


@rule("Cast")
def _cast_to(call: Call, x: Tensor) -> Tensor:
    code = call.attrs["to"]
    return _cast(x, element_type(onnx.TensorProto.DataType.Value(code) if isinstance(code, str) else code))


def _per_axis(call: Call, x: Tensor, factor: Tensor) -> Tensor:
    call.choice("block_size", 0)
    if factor.rank != 1 or factor.dims == (1,):
        return factor
    return reshape(factor, factor.dims + (1,) * (x.rank - call.axis(1) - 1))


@rule("DequantizeLinear")
def _dequantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    x = cast(x, scale.dtype)
    return (x if zero is None else x - _per_axis(call, x, cast(zero, scale.dtype))) * _per_axis(call, x, scale)


@rule("QuantizeLinear")
def _quantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = element_type(call.attrs.get("output_dtype") or onnx.TensorProto.UINT8) if zero is None else zero.dtype
    if dtype.kind not in "iu":
        raise ValueError(f"CNTK cannot round to {dtype}")
    steps = rounded(_divide(x, _per_axis(call, x, scale)))
    steps = steps if zero is None else steps + _per_axis(call, x, cast(zero, x.dtype))
    return cast(each("Clip", steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)

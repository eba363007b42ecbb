"""Functions of one or several tensors element by element, and reductions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from cntk._onnx.arrays import (
    axis_of,
    cast,
    number_as,
    power,
    reduce,
    reshape,
    softmax,
    squeeze,
    truncated,
    unsqueeze,
    where,
)
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.table import Node, Variable, rule

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Reciprocal Relu Sigmoid Sign Sin Sinh "
    "Softsign Sqrt Tan Tanh"
)
_DIRECT = {name.lower(): name for name in _SAME_NAME.split()}
_DIRECT |= {"logical_not": "Not", "isnan": "IsNaN", "isnan_v2": "IsNaN", "isinf": "IsInf", "isinf_v2": "IsInf"}


def _softplus(x: Value, beta: float, threshold: float) -> Value:
    scaled = x * beta
    return apply("Where", apply("Greater", scaled, threshold), x, apply("Softplus", scaled) / beta)


def _shrink(x: Value, limit: float, bias: float) -> Value:
    return apply("Shrink", x, lambd=float(limit), bias=float(bias))


_FORMULAS: dict[str, Callable[[Node, Value], Value]] = {
    "brelu hardtanh": lambda n, x: apply("Clip", x, n.get("t_min", 0.0), n.get("t_max", 24.0)),
    "celu": lambda n, x: apply("Elu", x / n.get("alpha", 1.0)) * n.get("alpha", 1.0),
    "elu": lambda n, x: apply("Elu", x, alpha=n.get("alpha", 1.0)),
    "expm1": lambda n, x: apply("Exp", x) - 1,
    "hard_shrink hardshrink": lambda n, x: _shrink(x, n.get("threshold", 0.5), 0),
    "hard_sigmoid hardsigmoid": lambda n, x: apply(
        "HardSigmoid", x, alpha=n.get("slope", 0.2), beta=n.get("offset", 0.5)
    ),
    "isfinite_v2": lambda n, x: apply("Less", apply("Abs", x), math.inf),
    "leaky_relu": lambda n, x: apply("LeakyRelu", x, alpha=n.get("alpha negative_slope", 0.02)),
    "log10": lambda n, x: apply("Log", x) / math.log(10),
    "log1p": lambda n, x: apply("Log", x + 1),
    "log2": lambda n, x: apply("Log", x) / math.log(2),
    "logsigmoid": lambda n, x: apply("Neg", apply("Softplus", apply("Neg", x))),
    "mish": lambda n, x: x * apply("Tanh", apply("Softplus", x)),
    "relu6": lambda n, x: apply("Clip", x, 0.0, n.get("threshold", 6.0)),
    "rsqrt": lambda n, x: apply("Reciprocal", apply("Sqrt", x)),
    "selu": lambda n, x: apply("Selu", x, alpha=n.get("alpha", None), gamma=n.get("scale", None)),
    "silu swish": lambda n, x: x * apply("Sigmoid", x * n.get("beta", 1.0)),
    "softplus": lambda n, x: _softplus(x, n.get("beta", 1.0), n.get("threshold", 20.0)),
    "softshrink": lambda n, x: _shrink(x, n.get("lambda threshold", 0.5), n.get("lambda threshold", 0.5)),
    "square": lambda n, x: x * x,
    "stanh": lambda n, x: apply("Tanh", x * n.get("scale_a", 0.67)) * n.get("scale_b", 1.7159),
    "tanh_shrink": lambda n, x: x - apply("Tanh", x),
    "trunc": lambda n, x: truncated(x),
    "thresholded_relu": lambda n, x: apply(
        "Where", apply("Greater", x, n.get("threshold", 1.0)), x, n.get("value", 0.0)
    ),
}
_BY_NAME = {name: formula for names, formula in _FORMULAS.items() for name in names.split()}
_BY_NAME["isfinite"] = _BY_NAME["isfinite_v2"]
ONE_BY_ONE = {*_DIRECT, *_BY_NAME, "scale", "cast", "assign", "dropout", "clip", "gelu", "hard_swish", "hardswish"}
"""Ops that treat each element of their operand alone, whatever its shape."""


# Fluid's isnan, isinf and isfinite give one answer for the whole tensor, unlike those of PIR.
@rule(" ".join(name for name in _DIRECT if name not in ("isnan", "isinf")), pir=" ".join(_DIRECT))
def _direct(n: Node) -> Value:
    if n.type in ("floor", "ceil") and n.x.dtype.kind in "iu":
        return n.x
    return apply(_DIRECT[n.type], cast(n.x, bool) if n.type == "logical_not" else n.x)


@rule(" ".join(_FORMULAS), pir=" ".join(_BY_NAME))
def _formula(n: Node) -> Value:
    return _BY_NAME[n.type](n, n.x)


@rule("round")
def _round(n: Node) -> Value:
    n.expect("decimals", 0)
    if n.x.dtype.kind in "iu":
        return n.x
    if n.is_pir:
        return apply("Round", n.x)
    whole = truncated(n.x)
    return whole + truncated((n.x - whole) * 2)


@rule("hard_swish", pir="hardswish")
def _hard_swish(n: Node) -> Value:
    top, scale, offset = n.get("threshold", 6.0), n.get("scale", 6.0), n.get("offset", 3.0)
    if (top, scale, offset) == (6, 6, 3) and n.graph.opset >= 14:
        return apply("HardSwish", n.x)
    return n.x * apply("HardSigmoid", n.x, alpha=1 / top, beta=offset / top) * (top / scale)


@rule("gelu")
def _gelu(n: Node) -> Value:
    x, approximate = n.x, n.get("approximate", False)
    if n.graph.opset >= 20:
        return apply("Gelu", x, approximate="tanh" if approximate else "none")
    if approximate:
        return x * (apply("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return x * (apply("Erf", x / math.sqrt(2)) + 1) * 0.5


@rule("prelu", takes="X Alpha")
def _prelu(n: Node) -> Value:
    x, slope = n.x, n["Alpha"]
    along_channels = [-1] if n.channels_last else [-1] + [1] * (x.rank - 2)
    shape = n.choice("mode", {"all": [1], "channel": along_channels, "element": None})
    return apply("PRelu", x, slope if shape is None else reshape(slope, shape))


@rule("softmax log_softmax")
def _softmax(n: Node) -> Value:
    return softmax(n.x, n.get("axis", -1), "Softmax" if n.type == "softmax" else "LogSoftmax")


@rule("clip", takes="X min max")
def _clip(n: Node) -> Value:
    low, high = (
        n.scalar(names, n.x.dtype) if n.optional(names) else number_as(n.get(names), n.x.dtype)
        for names in ("Min min", "Max max")
    )
    return apply("Clip", n.x, low, high)


@rule("scale", takes="X scale")
def _scale(n: Node) -> Value:
    x = n.x
    factor, bias = n.scalar("ScaleTensor scale", x.dtype, 1.0), n.scalar("bias", x.dtype, 0.0)
    return x * factor + bias if n.get("bias_after_scale", True) else (x + bias) * factor


@rule("increment")
def _increment(n: Node) -> Value:
    return n.x + n.get("step value", 1.0)


@rule("pow")
def _pow(n: Node) -> Value:
    """The exponent takes the type of the base, so for integers it loses its fraction."""
    return power(n.x, n.scalar("FactorTensor factor y", n.x.dtype, 1.0))


@rule("dropout", takes="X Seed p")
def _dropout(n: Node) -> Value:
    scales = {"downgrade_in_infer": True, "downscale_in_infer": True, "upscale_in_train": False}
    if n.choice("dropout_implementation mode", scales, "downgrade_in_infer"):
        return n.x * (1 - n.get("dropout_prob p", 0.5))
    return n.x


@rule("cast")
def _cast(n: Node) -> Value:
    return cast(n.x, n.dtype("out_dtype dtype"))


@rule("assign share_data memcpy memcpy_d2h memcpy_h2d print")
@rule("rnn_memory_helper shrink_rnn_memory reorder_lod_tensor_by_rank", pir="assign_out")
def _assign(n: Node) -> list[Variable]:
    return n.variables("X In")


_ARITHMETIC = {
    "elementwise_add": "Add", "add": "Add", "elementwise_sub": "Sub", "subtract": "Sub", "elementwise_mul": "Mul",
    "multiply": "Mul", "elementwise_div": "Div", "divide": "Div", "elementwise_max": "Max", "maximum": "Max",
    "elementwise_min": "Min", "minimum": "Min", "elementwise_pow": "Pow", "less_than": "Less",
    "greater_than": "Greater",
}  # fmt: skip
_MOD_LIKE_PYTHON_SINCE, _FLOORS_SINCE = 2_000_000, 2_006_002
"""Before these releases, `mod` of integers and `floordiv` cut the quotient off towards zero."""
_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "max": "Max", "min": "Min", "prod": "Prod", "amax": "Max", "amin": "Min"}


def _pair(n: Node) -> tuple[Value, Value]:
    """The two operands in one type. `axis` says where the axes of the shorter start among those of the longer."""
    x, y, axis = n.x, n["Y"], n.get("axis", -1)
    if x.dtype != y.dtype:
        floats = [value.dtype for value in (x, y) if value.dtype.kind == "f"]
        dtype = np.result_type(*floats or (x.dtype, y.dtype))
        x, y = cast(x, dtype), cast(y, dtype)
    if axis == -1 or x.rank == y.rank:
        return x, y
    short, rank = (y, x.rank) if y.rank < x.rank else (x, y.rank)
    if axis + short.rank > rank:
        aligned = squeeze(short, range(rank - axis, short.rank))
    else:
        aligned = unsqueeze(short, range(short.rank, rank - axis)) if short.rank else short
    return (x, aligned) if short is y else (aligned, y)


@rule(" ".join(_ARITHMETIC), takes="X Y")
def _arithmetic(n: Node) -> Value:
    x, y = _pair(n)
    op = _ARITHMETIC[n.type]
    if x.dtype == bool and op in ("Add", "Mul"):
        op = "Or" if op == "Add" else "And"
    return power(x, y) if op == "Pow" else apply(op, x, y)


@rule("equal not_equal", takes="X Y")
def _equal(n: Node) -> Value:
    x, y = _pair(n)
    same = apply("Equal", x, y)
    if x.dtype in (np.float32, np.float64) and not n.is_pir:
        # Before Paddle 3, floats that are this close are equal.
        same = apply("Or", same, apply("Less", apply("Abs", x - y), 1e-8))
    return same if n.type == "equal" else apply("Not", same)


@rule("less_equal greater_equal", takes="X Y")
def _or_equal(n: Node) -> Value:
    x, y = _pair(n)
    strict = "Less" if n.type == "less_equal" else "Greater"
    if n.graph.opset >= 16:
        return apply(f"{strict}OrEqual", x, y)
    return apply("Or", apply(strict, x, y), apply("Equal", x, y))


@rule("logical_and logical_or logical_xor", takes="X Y")
def _logical(n: Node) -> Value:
    return apply(n.type.removeprefix("logical_").title(), cast(n.x, bool), cast(n["Y"], bool))


@rule("bitwise_and bitwise_or bitwise_xor bitwise_not", takes="X Y")
def _bitwise(n: Node) -> Value:
    op = n.type.removeprefix("bitwise_").title()
    return apply(op if n.x.dtype == bool else f"Bitwise{op}", n.x, n.optional("Y"))


def _remainder(x: Value, y: Value) -> Value:
    """The remainder with the sign of `y`."""
    if x.dtype.kind != "f":
        return apply("Mod", x, y)
    rest = apply("Mod", x, y, fmod=1)
    return apply("Where", apply("Less", apply("Sign", rest) * y, 0), rest + y, rest)


@rule("elementwise_mod", pir="remainder", takes="X Y")
def _mod(n: Node) -> Value:
    x, y = _pair(n)
    return x - x / y * y if x.dtype.kind != "f" and n.release < _MOD_LIKE_PYTHON_SINCE else _remainder(x, y)


@rule("elementwise_floordiv", pir="floor_divide", takes="X Y")
def _floor_divide(n: Node) -> Value:
    x, y = _pair(n)
    if n.release < _FLOORS_SINCE:
        return truncated(x / y)
    whole = (x - _remainder(x, y)) / y
    return apply("Round", whole) if x.dtype.kind == "f" else whole


@rule("sum", pir="add_n")
def _add_all(n: Node) -> Value:
    return functools.reduce(operator.add, n.all("X"))


@rule("where", takes="Condition X Y")
def _where(n: Node) -> Value:
    return where(n["Condition"], n.x, n["Y"])


@rule("", pir="masked_fill", takes="X Mask Value")
def _masked_fill(n: Node) -> Value:
    return where(n["Mask"], cast(n["Value"], n.x.dtype), n.x)


@rule("lerp", takes="X Y Weight")
def _lerp(n: Node) -> Value:
    return n.x + (n["Y"] - n.x) * n["Weight"]


def _reduced_axes(n: Node) -> list[int]:
    axes = [] if n.get("reduce_all", False) else n.ints("dim axis", [])
    return axes or list(range(n.x.rank))


@rule(" ".join(f"reduce_{name}" for name in _REDUCTIONS) + " mean", pir=" ".join(_REDUCTIONS), takes="X dim")
def _reduce(n: Node) -> Value:
    kind = _REDUCTIONS[n.type.removeprefix("reduce_")]
    x = n.x
    if kind == "Sum" and x.dtype in (bool, np.int32):
        x = cast(x, n.declared.dtype if n.declared else np.int64)
    x = cast(x, n.dtype("out_dtype dtype", x.dtype))
    return n.fitted(reduce(kind, x, _reduced_axes(n), n.get("keep_dim keepdim", False)))


@rule("reduce_all reduce_any", pir="all any")
def _all_or_any(n: Node) -> Value:
    kind = "Min" if n.type.endswith("all") else "Max"
    flags = cast(cast(n.x, bool), np.int32)
    return n.fitted(cast(reduce(kind, flags, _reduced_axes(n), n.get("keep_dim keepdim", False)), bool))


@rule("logsumexp frobenius_norm", takes="X dim")
def _log_sum_or_norm(n: Node) -> Value:
    kind = "LogSumExp" if n.type == "logsumexp" else "L2"
    return n.fitted(reduce(kind, n.x, _reduced_axes(n), n.get("keep_dim keepdim", False)))


@rule("p_norm")
def _p_norm(n: Node) -> Value:
    x, order, keep = n.x, n.get("porder", 2.0), n.get("keepdim", False)
    axes = range(x.rank) if n.get("asvector", False) else [n.get("axis", -1)]
    if order in (1, 2):
        norm = reduce(f"L{order:.0f}", x, axes, keep)
    elif math.isinf(order):
        norm = reduce("Max" if order > 0 else "Min", apply("Abs", x), axes, keep)
    elif order == 0:
        norm = reduce("Sum", apply("Abs", apply("Sign", x)), axes, keep)
    else:
        norm = apply("Pow", reduce("Sum", apply("Pow", apply("Abs", x), order), axes, keep), 1 / order)
    return n.fitted(norm)


@rule("norm")
def _normalize(n: Node) -> Value:
    return n.x / apply("Sqrt", reduce("Sum", n.x * n.x, [n.get("axis")], True) + n.get("epsilon", 1e-10))


@rule("arg_max arg_min", pir="argmax argmin", takes="X axis")
def _arg_extreme(n: Node) -> Value:
    op, keep = "ArgMax" if n.type.endswith("max") else "ArgMin", n.get("keepdims", False)
    if n.get("flatten", False):
        found = reshape(apply(op, reshape(n.x, [-1]), axis=0), [1] * n.x.rank if keep else [])
    else:
        found = apply(op, n.x, axis=axis_of(n.x, int(n.get("axis", -1))), keepdims=int(keep))
    return n.fitted(cast(found, n.dtype("dtype", np.int64)))


@rule("cumsum", takes="X axis")
def _cumsum(n: Node) -> Value:
    x = reshape(n.x, [-1]) if n.get("flatten", False) else n.x
    flags = {name: int(n.get(name, False)) for name in ("exclusive", "reverse")}
    return apply("CumSum", x, n.scalar("axis", np.int64, -1), **flags)

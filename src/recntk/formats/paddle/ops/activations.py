"""Functions of one tensor, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable

from cntk._onnx.arrays import cast, number_as, power, reshape, softmax, truncated
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.table import Node, rule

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


@rule("assign share_data memcpy", pir="assign assign_out share_data memcpy")
def _assign(n: Node) -> Value:
    return n.x

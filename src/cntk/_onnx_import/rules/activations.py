"""Activation functions, and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable

from cntk import ops
from cntk._onnx_import.arranging import expand, reshape
from cntk._onnx_import.table import Call, rule
from cntk._onnx_import.tensors import BOOL, Tensor, each, known, through, where

_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_ERF_SCALE = 0.3275911


def _erf(x: Tensor) -> Tensor:
    """CNTK has no such primitive. This is formula 7.1.26 of Abramowitz and Stegun, which is off by up to 1.5e-7."""
    side = where(x < 0, known(-1, x.dtype), 1)
    step = each("Reciprocal", x * side * _ERF_SCALE + 1)
    series = step * _ERF_TERMS[0]
    for term in _ERF_TERMS[1:]:
        series = (series + term) * step
    return side * (1 - series * each("Exp", -(x * x)))


def _ramp(x: Tensor, alpha: float, beta: float) -> Tensor:
    return each("Clip", x * alpha + beta, 0, 1)


ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "Relu": (lambda x: each("ReLU", x), {}),
    "Sigmoid": (lambda x: each("StableSigmoid", x), {}),
    "Tanh": (lambda x: each("Tanh", x), {}),
    "Erf": (_erf, {}),
    "Softplus": (lambda x: each("LogPlus", x, 0), {}),
    "Softsign": (lambda x: x / (abs(x) + 1), {}),
    "Mish": (lambda x: x * each("Tanh", each("LogPlus", x, 0)), {}),
    "HardSwish": (lambda x: x * _ramp(x, 1 / 6, 0.5), {}),
    "HardSigmoid": (_ramp, {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": (lambda x, alpha: through(ops.leaky_relu, x, alpha), {"alpha": 0.01}),
    "Elu": (lambda x, alpha: through(ops.elu, x, alpha), {"alpha": 1.0}),
    "Celu": (lambda x, alpha: where(x < 0, each("ELU", x / alpha) * alpha, x), {"alpha": 1.0}),
    "Selu": (lambda x, alpha, gamma: through(ops.selu, x, gamma, alpha), {"alpha": 1.67326319, "gamma": 1.05070102}),
    "ThresholdedRelu": (lambda x, alpha: where(x > alpha, x, 0), {"alpha": 1.0}),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "ScaledTanh": (lambda x, alpha, beta: each("Tanh", x * beta) * alpha, {"alpha": 1.0, "beta": 1.0}),
}
"""Each function, with the defaults of the attributes that it takes after the tensor."""


@rule(*ACTIVATIONS)
def _activation(call: Call, x: Tensor) -> Tensor:
    function, defaults = ACTIVATIONS[call.op]
    return function(x, *(call.attrs.get(key, default) for key, default in defaults.items()))


@rule("Gelu")
def _gelu(call: Call, x: Tensor) -> Tensor:
    if call.choice("approximate", "none", "tanh") == "none":
        return x * 0.5 * (_erf(x * math.sqrt(0.5)) + 1)
    return x * 0.5 * (each("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)


@rule("PRelu")
def _parametric_relu(call: Call, x: Tensor, slope: Tensor) -> Tensor:
    if call.opset < 7 and slope.rank == 1 and x.rank > 2:
        slope = reshape(slope, slope.dims + (1,) * (x.rank - 2))
    return where(x < 0, slope.learned() * x, x)


@rule("Dropout")
def _dropout(call: Call, x: Tensor, *_: Tensor) -> list[Tensor | None]:
    """As everywhere in CNTK, elements are dropped during training and at no other time."""
    rate, mode = call.number(1, "ratio", 0.5), call.given(2)
    if rate and mode is not None and mode.array.any():
        raise ValueError("it drops elements even outside training, which CNTK's dropout does not")
    seed = [call.attrs["seed"] % 2**31] if "seed" in call.attrs else []
    mask = expand(known(True, BOOL), x.dims) if call.wants(1) else None
    return [through(ops.dropout, x, rate, *seed) if rate else x, mask]

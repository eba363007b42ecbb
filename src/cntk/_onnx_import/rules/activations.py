"""Activation functions, and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from cntk import ops
from cntk._onnx_import.arranging import expand, reshape
from cntk._onnx_import.numbers import arithmetic, in_single
from cntk._onnx_import.rules.elementwise import exp_less_one
from cntk._onnx_import.table import Call, rule
from cntk._onnx_import.tensors import BOOL, Tensor, each, known, through, where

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
"""Each function, with the defaults of the attributes that it takes after the tensor."""


@rule(*ACTIVATIONS)
def _activation(call: Call, x: Tensor) -> Tensor:
    function, defaults = ACTIVATIONS[call.op]
    settings = [call.attrs.get(key, float(np.float32(default))) for key, default in defaults.items()]
    return function(x, *settings) if call.op in _IN_ONE_STEP else in_single(lambda y: function(y, *settings), x)


@rule("Gelu")
def _gelu(call: Call, x: Tensor) -> Tensor:
    if call.choice("approximate", "none", "tanh") == "none":
        return in_single(lambda y: y * 0.5 * (each("recntk.Erf", y * math.sqrt(0.5)) + 1), x)
    return in_single(lambda y: y * 0.5 * (each("Tanh", (y + y * y * y * 0.044715) * math.sqrt(2 / math.pi)) + 1), x)


@rule("PRelu")
def _parametric_relu(call: Call, x: Tensor, slope: Tensor) -> Tensor:
    if call.opset < 7 and slope.rank == 1 and x.rank > 2:
        slope = reshape(slope, slope.dims + (1,) * (x.rank - 2))
    return arithmetic(call.op, lambda y, factor: where(y < 0, factor.learned() * y, y), x, slope)


@rule("Dropout")
def _dropout(call: Call, x: Tensor, *_: Tensor) -> list[Tensor | None]:
    """As everywhere in CNTK, elements are dropped during training and at no other time."""
    rate, mode = call.number(1, "ratio", 0.5), call.given(2)
    if rate and mode is not None and mode.array.any():
        raise ValueError("it drops elements even outside training, which CNTK's dropout does not")
    seed = [call.attrs["seed"] % 2**31] if "seed" in call.attrs else []
    mask = expand(known(True, BOOL), x.dims) if call.wants(1) else None
    return [through(ops.dropout, x, rate, *seed) if rate else x, mask]

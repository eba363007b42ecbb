"""Element-wise ops, reductions, and the normalisations made of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto, helper

from cntk._onnx.graphs import axis_of
from recntk.c.frontend.builder import Builder, as_view
from recntk.c.frontend.rules.table import Node, known, rule
from recntk.c.ir import Tensor, View

_DIRECT = (
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Floor Greater GreaterOrEqual IsNaN Less "
    "LessOrEqual Log Mul Neg Not Or Round Sigmoid Sign Sin Sinh Softplus Sqrt Sub Tan Tanh Where Xor"
)


@rule(*_DIRECT.split())
def _direct(b: Builder, node: Node, *inputs: Tensor) -> View:
    return b.apply(node.op, *inputs)


@rule("Div")
def _divide(b: Builder, node: Node, x: Tensor, y: Tensor) -> View:
    quotient = b.apply("Div", x, y)
    return b.apply("Trunc", quotient) if node.integral else quotient


@rule("Mod")
def _modulo(b: Builder, node: Node, x: Tensor, y: Tensor) -> View:
    rest = b.apply("Fmod", x, y)
    if node.get("fmod"):
        return rest
    opposed = b.apply("Less", b.apply("Mul", b.apply("Sign", rest), y), 0)
    return b.apply("Where", opposed, b.apply("Add", rest, y), rest)


@rule("Pow")
def _power(b: Builder, node: Node, x: Tensor, y: Tensor) -> View:
    if isinstance(y, np.ndarray) and y.size == 1 and y.ndim <= x.ndim and y.item() == 2:
        return b.apply("Mul", x, x)
    power = b.apply("Pow", x, y)
    return b.apply("Trunc", power) if node.integral else power


@rule("Sum", "Mean", "Max", "Min")
def _variadic(b: Builder, node: Node, *inputs: Tensor) -> Tensor:
    def join(x: Tensor, y: Tensor) -> View:
        if node.op not in ("Max", "Min"):
            return b.apply("Add", x, y)
        x, y = (x, y) if isinstance(x, View) else (y, x)
        is_number = isinstance(y, np.ndarray) and not np.isnan(y).any()
        return b.apply(node.op if is_number else "Larger" if node.op == "Max" else "Smaller", x, y)

    result = functools.reduce(join, inputs)
    return b.apply("Div", result, len(inputs)) if node.op == "Mean" else result


@rule("Cast")
def _cast(b: Builder, node: Node, x: View) -> View:
    to = node.get("to")
    if to == TensorProto.BOOL:
        return b.apply("Not", b.apply("Equal", x, 0))
    if helper.tensor_dtype_to_np_dtype(to).kind in "iu":
        return x if node.integral else b.apply("Trunc", x)
    if to not in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16):
        raise ValueError(f"it casts to {TensorProto.DataType.Name(to)}")
    return x


@rule("Clip")
def _clip(b: Builder, node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    for operation, bound in ("Max", node.get("min", low)), ("Min", node.get("max", high)):
        if bound is not None:
            x = b.apply(operation, x, bound)
    return x


@rule("PRelu")
def _leaky(b: Builder, node: Node | None, x: Tensor, slope: Tensor | float) -> View:
    return b.apply("Where", b.apply("Less", x, 0), b.apply("Mul", x, slope), x)


def _hard_sigmoid(b: Builder, x: View, alpha: float = 0.2, beta: float = 0.5) -> View:
    return b.apply("Min", b.apply("Max", b.apply("Add", b.apply("Mul", x, alpha), beta), 0), 1)


def _elu(b: Builder, x: View, alpha: float = 1.0) -> View:
    return b.apply("Where", b.apply("Less", x, 0), b.apply("Mul", b.apply("Sub", b.apply("Exp", x), 1), alpha), x)


def _gelu(b: Builder, x: View, approximate: str = "none") -> View:
    if approximate == "tanh":
        cubic = b.apply("Mul", x, b.apply("Add", b.apply("Mul", b.apply("Mul", x, x), 0.044715), 1))
        gate = b.apply("Tanh", b.apply("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = b.apply("Erf", b.apply("Mul", x, math.sqrt(0.5)))
    return b.apply("Mul", b.apply("Mul", x, 0.5), b.apply("Add", gate, 1))


def _leaky_relu(b: Builder, x: View, alpha: float = 0.01) -> View:
    return _leaky(b, None, x, alpha)


def _thresholded_relu(b: Builder, x: View, alpha: float = 1.0) -> View:
    return b.apply("Where", b.apply("Greater", x, alpha), x, 0)


def _celu(b: Builder, x: View, alpha: float = 1.0) -> View:
    return b.apply("Mul", _elu(b, b.apply("Div", x, alpha)), alpha)


def _selu(b: Builder, x: View, alpha: float = 1.67326319, gamma: float = 1.05070102) -> View:
    return b.apply("Mul", _elu(b, x, alpha), gamma)


def _swish(b: Builder, x: View, alpha: float = 1.0) -> View:
    return b.apply("Mul", x, b.apply("Sigmoid", b.apply("Mul", x, alpha)))


ACTIVATIONS: dict[str, Callable[..., View]] = {
    "Relu": lambda b, x: b.apply("Max", x, 0),
    "LeakyRelu": _leaky_relu,
    "ThresholdedRelu": _thresholded_relu,
    "Elu": _elu,
    "Celu": _celu,
    "Selu": _selu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda b, x: b.apply("Mul", x, _hard_sigmoid(b, x, 1 / 6)),
    "Swish": _swish,
    "Mish": lambda b, x: b.apply("Mul", x, b.apply("Tanh", b.apply("Softplus", x))),
    "Softsign": lambda b, x: b.apply("Div", x, b.apply("Add", b.apply("Abs", x), 1)),
    "Reciprocal": lambda b, x: b.apply("Div", 1, x),
}
"""Functions of a builder, a tensor and the op's attributes."""


@rule(*ACTIVATIONS)
def _activation(b: Builder, node: Node, x: View) -> View:
    return ACTIVATIONS[node.op](b, x, **node.attributes)


@rule("IsInf")
def _is_infinite(b: Builder, node: Node, x: View) -> View:
    above = b.apply("Equal", x, math.inf if node.get("detect_positive", 1) else math.nan)
    return b.apply("Or", above, b.apply("Equal", x, -math.inf if node.get("detect_negative", 1) else math.nan))


def mean(b: Builder, x: View, axes: Sequence[int]) -> View:
    """The mean along `axes`, which stay with size 1."""
    return b.apply("Div", b.reduce("Add", x, axes), math.prod(x.shape[axis] for axis in axes))


def _log_sum_exp(b: Builder, x: View, axes: Sequence[int]) -> View:
    top = float(np.finfo(np.float32).max)
    largest = b.apply("Min", b.apply("Max", b.reduce("Max", x, axes), -top), top)
    total = b.reduce("Add", b.apply("Exp", b.apply("Sub", x, largest)), axes)
    return b.apply("Add", b.apply("Log", total), largest)


_REDUCTIONS: dict[str, Callable[[Builder, View, Sequence[int]], View]] = {
    "ReduceSum": lambda b, x, axes: b.reduce("Add", x, axes),
    "ReduceProd": lambda b, x, axes: b.reduce("Mul", x, axes),
    "ReduceMax": lambda b, x, axes: b.reduce("Larger", x, axes),
    "ReduceMin": lambda b, x, axes: b.reduce("Smaller", x, axes),
    "ReduceMean": mean,
    "ReduceL1": lambda b, x, axes: b.reduce("Add", b.apply("Abs", x), axes),
    "ReduceL2": lambda b, x, axes: b.apply("Sqrt", b.reduce("Add", b.apply("Mul", x, x), axes)),
    "ReduceSumSquare": lambda b, x, axes: b.reduce("Add", b.apply("Mul", x, x), axes),
    "ReduceLogSum": lambda b, x, axes: b.apply("Log", b.reduce("Add", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _without(b: Builder, node: Node, x: View, axes: Sequence[int]) -> View:
    return x if node.get("keepdims", 1) else b.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


@rule(*_REDUCTIONS)
def _reduce(b: Builder, node: Node, x: View, given: Tensor | None = None) -> View:
    axes = sorted({axis_of(axis, x.ndim) for axis in node.integers("axes", given) or ()})
    if not axes and not node.get("noop_with_empty_axes"):
        axes = list(range(x.ndim))
    result = _without(b, node, _REDUCTIONS[node.op](b, x, axes), axes)
    return b.apply("Trunc", result) if node.integral else result


@rule("CumSum")
def _running_sum(b: Builder, node: Node, x: View, given: Tensor) -> View:
    """Each round adds what lies twice as far back as in the one before."""
    axis = axis_of(known(given, "axis").item(), x.ndim)

    def shifted(x: View, gap: int) -> View:
        own = (-gap, gap) if node.get("reverse") else (gap, -gap)
        return b.pad(x, [own if other == axis else (0, 0) for other in range(x.ndim)])

    x = shifted(x, 1) if node.get("exclusive") else x
    for level in range((x.shape[axis] - 1).bit_length()):
        x = b.apply("Add", x, shifted(x, 2**level))
    return x


def _positions(x: View, axis: int) -> np.ndarray:
    return np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))


def _position_of(b: Builder, x: View, axis: int, extreme: str, last: bool = False) -> View:
    hits = b.apply("Equal", x, b.reduce(extreme, x, [axis]))
    positions = b.apply("Where", hits, _positions(x, axis), 0 if last else x.shape[axis] - 1)
    return b.reduce("Max" if last else "Min", positions, [axis])


@rule("ArgMax", "ArgMin")
def _arg_extreme(b: Builder, node: Node, x: View) -> View:
    axis = axis_of(node.get("axis", 0), x.ndim)
    return _without(b, node, _position_of(b, x, axis, node.op[3:], node.get("select_last_index")), [axis])


@rule("Softmax", "LogSoftmax", "Hardmax")
def _softmax(b: Builder, node: Node, x: View) -> View:
    shape, axis = x.shape, axis_of(node.get("axis", -1 if node.opset >= 13 else 1), x.ndim)
    if node.opset < 13:
        x = b.reshape(x, (*shape[:axis], math.prod(shape[axis:])))
    if node.op == "Hardmax":
        return b.reshape(b.apply("Equal", _position_of(b, x, axis, "Max"), _positions(x, axis)), shape)
    shifted = b.apply("Sub", x, b.reduce("Max", x, [axis]))
    powers = b.apply("Exp", shifted)
    total = b.reduce("Add", powers, [axis])
    if node.op == "Softmax":
        return b.reshape(b.apply("Div", powers, total), shape)
    return b.reshape(b.apply("Sub", shifted, b.apply("Log", total)), shape)


@rule("OneHot")
def _one_hot(b: Builder, node: Node, indices: View, depth: Tensor, values: Tensor) -> View:
    count, (off, on) = int(known(depth, "depth").item()), known(values, "values")
    axis = axis_of(node.get("axis", -1), indices.ndim + 1)
    x = b.apply("Trunc", b.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:])))
    x = b.apply("Where", b.apply("Less", x, 0), b.apply("Add", x, count), x)
    return b.apply("Where", b.apply("Equal", x, np.arange(count).reshape(-1, *[1] * (x.ndim - 1 - axis))), on, off)


def per_channel(b: Builder, values: Tensor, x: View) -> Tensor:
    """Shape `values` to broadcast along axis 1 of `x`."""
    shape = (*values.shape, *[1] * (x.ndim - 1 - values.ndim))
    return values.reshape(shape) if isinstance(values, np.ndarray) else b.reshape(values, shape)


@rule("BatchNormalization")
def _batch_norm(b: Builder, node: Node, x: View, *statistics: Tensor) -> View:
    if node.get("training_mode"):
        raise ValueError("it is in training mode")
    scale, bias, centre, variance = (known(item, "scale, bias and statistics").astype(float) for item in statistics)
    factor = scale / np.sqrt(variance + node.get("epsilon", 1e-5))
    return b.apply("Add", b.apply("Mul", x, per_channel(b, factor, x)), per_channel(b, bias - centre * factor, x))


def _standardise(b: Builder, node: Node, x: View, axes: Sequence[int], scale: Tensor, bias: Tensor | None) -> View:
    centred = b.apply("Sub", x, mean(b, x, axes))
    variance = b.apply("Add", mean(b, b.apply("Mul", centred, centred), axes), node.get("epsilon", 1e-5))
    result = b.apply("Mul", b.apply("Div", centred, b.apply("Sqrt", variance)), scale)
    return result if bias is None else b.apply("Add", result, bias)


@rule("LayerNormalization")
def _layer_norm(b: Builder, node: Node, x: View, scale: Tensor, bias: Tensor | None = None) -> View:
    return _standardise(b, node, x, range(axis_of(node.get("axis", -1), x.ndim), x.ndim), scale, bias)


@rule("MeanVarianceNormalization")
def _mean_variance_norm(b: Builder, node: Node, x: View) -> View:
    axes = [axis_of(axis, x.ndim) for axis in node.get("axes", (0, 2, 3))]
    centred = b.apply("Sub", x, mean(b, x, axes))
    deviation = b.apply("Sqrt", mean(b, b.apply("Mul", centred, centred), axes))
    return b.apply("Div", centred, b.apply("Add", deviation, node.get("epsilon", 1e-9)))


@rule("InstanceNormalization")
def _instance_norm(b: Builder, node: Node, x: View, scale: Tensor, bias: Tensor) -> View:
    return _standardise(b, node, as_view(x), range(2, x.ndim), per_channel(b, scale, x), per_channel(b, bias, x))


@rule("LRN")
def _local_response(b: Builder, node: Node, x: View) -> View:
    size, channels = node.get("size"), x.shape[1]
    squares = b.pad(b.apply("Mul", x, x), [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    shifted = (squares.narrow(1, range(start, start + channels)) for start in range(size))
    total = functools.reduce(lambda left, right: b.apply("Add", left, right), shifted)
    base = b.apply("Add", b.apply("Mul", total, node.get("alpha", 1e-4) / size), node.get("bias", 1.0))
    return b.apply("Div", x, b.apply("Pow", base, node.get("beta", 0.75)))

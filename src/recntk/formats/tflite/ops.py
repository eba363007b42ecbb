"""One rule for each operator. It gives the name of each result, and whether those have their channels first.

Shapes are those that the file declares. So a Reshape's computed shape, as Keras writes it, is never needed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from recntk.formats.tflite.graph import TO_FIRST, Graph, known
from recntk.formats.tflite.network import Operator

Result = tuple[str | list[str], bool]
Rule = Callable[[Graph, Operator], Result]
RULES: dict[str, Rule] = {}

_ALIKE = "Abs Add Ceil Cos Div Elu Exp Floor Log Mul Neg Pow Sin Sqrt Sub Tanh"
_DIRECT = {name.upper(): name for name in _ALIKE.split()}
_DIRECT |= {"LOGISTIC": "Sigmoid", "HARD_SWISH": "HardSwish", "MAXIMUM": "Max", "MINIMUM": "Min", "PRELU": "PRelu"}
_DIRECT |= {"QUANTIZE": "Identity", "DEQUANTIZE": "Identity"}
_FUSED = ["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH"]
_BOUNDS = {"RELU_N1_TO_1": (-1.0, 1.0), "RELU6": (0.0, 6.0)}
_REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax", "REDUCE_MIN": "ReduceMin"}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _activated(g: Graph, x: str, kind: str) -> str:
    return x if kind == "NONE" else g.add("Clip", x, *_BOUNDS[kind]) if kind in _BOUNDS else g.add(kind.title(), x)


def _fused(g: Graph, op: Operator, field: int, x: str) -> str:
    if (code := op.options.number(field, "u1")) >= len(_FUSED):
        raise ValueError(f"its activation has the number {code}")
    return _activated(g, x, _FUSED[code])


def _shape(op: Operator, place: int = 0) -> tuple[int, ...]:
    return x.shape if (x := op.inputs[place]) else ()


def _operands(g: Graph, op: Operator) -> tuple[list[str], bool]:
    """All inputs in one layout: with channels first if an image has that already, and the rest can follow."""
    first = any(map(g.is_first, op.inputs)) and all(x and (x.data is not None or len(x.shape) == 4) for x in op.inputs)
    return [g.value(x, first) for x in op.inputs], first


@_rule(*_DIRECT, *_FUSED[1:4], "LEAKY_RELU", "RSQRT", "SQUARE", "SQUARED_DIFFERENCE")
def _elementwise(g: Graph, op: Operator) -> Result:
    inputs, first = _operands(g, op)
    if op.name in _DIRECT:
        y = g.add(_DIRECT[op.name], *inputs)
        return _fused(g, op, 0, y) if op.name in ("ADD", "SUB", "MUL", "DIV") else y, first
    x = g.add("Sub", *inputs) if op.name == "SQUARED_DIFFERENCE" else inputs[0]
    if op.name == "LEAKY_RELU":
        return g.add("LeakyRelu", x, alpha=float(op.options.number(0, "f4"))), first
    if op.name == "RSQRT":
        return g.add("Reciprocal", g.add("Sqrt", x)), first
    return g.add("Mul", x, x) if op.name.startswith("SQUARE") else _activated(g, x, op.name), first


def _window(op: Operator, kernel: tuple[int, ...], dilations: tuple[int, ...] = (1, 1)) -> dict[str, Any]:
    """SAME puts the odd row or column of padding at the end."""
    strides, is_same = (op.options.number(2), op.options.number(1)), op.options.number(0, "i1") == 0
    if min(*strides, *kernel, *dilations) < 1:
        raise ValueError(f"it has the window {kernel}, strides {strides} and dilations {dilations}")
    axes = zip(_shape(op)[1:3], kernel, strides, dilations, strict=True)
    totals = [max((n - 1) // stride * stride + (k - 1) * gap + 1 - n, 0) * is_same for n, k, stride, gap in axes]
    pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    return {"kernel_shape": kernel, "strides": strides, "pads": pads}


def _weights(g: Graph, op: Operator, order: tuple[int, ...]) -> list[str]:
    weights, bias = [*op.inputs, None][1:3]
    stored = weights and weights.data is not None
    moved = g.stored(weights, order) if weights and stored else g.add("Transpose", g.value(weights), perm=order)
    return [moved, *([g.value(bias)] if bias else [])]


@_rule("CONV_2D", "DEPTHWISE_CONV_2D")
def _conv(g: Graph, op: Operator) -> Result:
    activation, order = (3, TO_FIRST) if op.name == "CONV_2D" else (4, (3, 0, 1, 2))
    dilations = op.options.number(activation + 2, default=1), op.options.number(activation + 1, default=1)
    window, groups = _window(op, _shape(op, 1)[1:3], dilations), _shape(op)[3] // _shape(op, 1)[order[1]]
    y = g.add("Conv", g.value(op.inputs[0], True), *_weights(g, op, order), group=groups, dilations=dilations, **window)
    return _fused(g, op, activation, y), True


@_rule("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(g: Graph, op: Operator) -> Result:
    kind, window = op.name.split("_")[0].title(), _window(op, (op.options.number(4), op.options.number(3)))
    return _fused(g, op, 5, g.add(f"{kind}Pool", g.value(op.inputs[0], True), **window)), True


@_rule("FULLY_CONNECTED")
def _dense(g: Graph, op: Operator) -> Result:
    if op.options.number(1, "i1"):
        raise ValueError("its weights are shuffled")
    x, depth, shape = g.value(op.inputs[0]), _shape(op, 1)[1], list(op.outputs[0].shape)
    rows = x if _shape(op)[1:] == (depth,) else g.add("Reshape", x, [-1, depth])
    y = _fused(g, op, 0, g.add("Gemm", rows, *_weights(g, op, (0, 1)), transB=1))
    return y if len(shape) == 2 else g.add("Reshape", y, shape), False


@_rule("SOFTMAX", "LOG_SOFTMAX")
def _softmax(g: Graph, op: Operator) -> Result:
    x, beta = g.value(op.inputs[0]), float(op.options.number(0, "f4")) if op.name == "SOFTMAX" else 1
    return g.add(op.name.title().replace("_", ""), x if beta == 1 else g.add("Mul", x, beta)), False


@_rule("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def _reshape(g: Graph, op: Operator) -> Result:
    return g.add("Reshape", g.value(op.inputs[0]), list(op.outputs[0].shape)), False


@_rule("TRANSPOSE")
def _transpose(g: Graph, op: Operator) -> Result:
    return g.add("Transpose", g.value(op.inputs[0]), perm=(known(op.inputs[1]) % len(_shape(op))).tolist()), False


@_rule("CONCATENATION")
def _concatenate(g: Graph, op: Operator) -> Result:
    (inputs, first), axis = _operands(g, op), op.options.number(0) % len(_shape(op))
    return _fused(g, op, 1, g.add("Concat", *inputs, axis=TO_FIRST.index(axis) if first else axis)), first


@_rule("PACK")
def _pack(g: Graph, op: Operator) -> Result:
    axis = op.options.number(1)
    return g.add("Concat", *(g.add("Unsqueeze", g.value(x), [axis]) for x in op.inputs), axis=axis), False


@_rule("SPLIT", "SPLIT_V", "UNPACK")
def _split(g: Graph, op: Operator) -> Result:
    x = g.value(op.inputs[op.name == "SPLIT"])
    if op.name == "UNPACK":
        return [g.add("Gather", x, at, axis=op.options.number(1)) for at in range(len(op.outputs))], False
    axis = known(op.inputs[0 if op.name == "SPLIT" else 2]).item()
    bounds = itertools.pairwise([0, *itertools.accumulate(y.shape[axis] for y in op.outputs)])
    return [g.add("Slice", x, [start], [end], [axis]) for start, end in bounds], False


@_rule("SLICE", "STRIDED_SLICE")
def _slice(g: Graph, op: Operator) -> Result:
    x, shape, starts = g.value(op.inputs[0]), list(op.outputs[0].shape), known(op.inputs[1]).astype(np.int64)
    if op.name == "SLICE":
        return g.add("Slice", x, starts, starts + shape), False
    if op.options.number(2) or op.options.number(3) or op.options.number(5, "u1"):
        raise ValueError("it has an ellipsis, a new axis or an offset")
    ends, steps = (known(given).astype(np.int64) for given in op.inputs[2:4])
    from_start, to_end, single = (op.options.number(at) >> np.arange(len(starts)) & 1 for at in (0, 1, 4))
    far, sizes = np.sign(steps) * 2**31, _shape(op)[: len(starts)]
    starts = np.where(from_start, -far, starts)
    ends = np.where(single, starts % sizes + 1, np.where(to_end, far, ends))
    sliced = g.add("Slice", x, starts, ends, [*range(len(starts))], np.where(single, 1, steps))
    return g.add("Reshape", sliced, shape), False


@_rule("PAD", "PADV2", "MIRROR_PAD")
def _pad(g: Graph, op: Operator) -> Result:
    first, pads = g.is_first(op.inputs[0]), known(op.inputs[1]).astype(np.int64)
    if op.name == "MIRROR_PAD" and op.options.number(0, "i1"):
        raise ValueError("it repeats the edge in its mirror")
    value = [g.add("Reshape", g.value(x), []) for x in op.inputs[2:]]
    amounts = (pads[list(TO_FIRST)] if first else pads).T.ravel()
    mode = "reflect" if op.name == "MIRROR_PAD" else "constant"
    return g.add("Pad", g.value(op.inputs[0], first), amounts, *value, mode=mode), first


@_rule(*_REDUCTIONS)
def _reduce(g: Graph, op: Operator) -> Result:
    axes, keeps = sorted({*(known(op.inputs[1]).ravel() % len(_shape(op))).tolist()}), op.options.number(0, "u1")
    first = g.is_first(op.inputs[0]) and axes == [1, 2]
    x = g.value(op.inputs[0], first)
    y = g.add(_REDUCTIONS[op.name], x, [2, 3] if first else axes, keepdims=keeps, noop_with_empty_axes=1)
    return y, first and bool(keeps)


@_rule("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(g: Graph, op: Operator) -> Result:
    is_linear, sizes = op.name == "RESIZE_BILINEAR", [op.outputs[0].shape[axis] for axis in TO_FIRST]
    corners, centres = (op.options.number(field + 2 * is_linear, "u1") for field in (0, 1))
    places = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    how = {"mode": "linear"} if is_linear else {"nearest_mode": "round_prefer_ceil" if corners or centres else "floor"}
    x = g.value(op.inputs[0], True)
    return g.add("Resize", x, None, None, sizes, coordinate_transformation_mode=places, **how), True

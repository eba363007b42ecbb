"""Functions of several tensors element by element, and reductions."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from cntk._onnx.arrays import axis_of, cast, power, reduce, reshape, squeeze, truncated, unsqueeze, where
from cntk._onnx.builder import Value, apply
from recntk.formats.paddle.ops.table import Node, rule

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

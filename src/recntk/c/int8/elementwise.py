"""Element-wise steps between bytes: sums and products in fixed point, and any function of one tensor as a table."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from recntk.c.int8 import fixed_point
from recntk.c.int8.fixed_point import BYTES, quantized, rescaled
from recntk.c.ir import INT8, Apply, Expression, Grid, IntegerLoop, Loop, View, constant

_HEADROOM = 2**20
"""Terms are multiplied by this before they are brought to one scale."""
_FROM_NUMPY = "Abs Add Exp Greater Less Log Sqrt Tanh Where"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in _FROM_NUMPY.split()},
    **{"Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Neg": np.negative, "Pow": np.power},
    **{"Max": np.maximum, "Min": np.minimum, "Erf": np.vectorize(math.erf)},
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
}


def function_values(expression: Expression, x: np.ndarray) -> np.ndarray | None:
    """An expression with `x` in place of its views, if NumPy has its operations."""
    if not isinstance(expression, Apply):
        return x if isinstance(expression, View) else np.asarray(expression, np.float32)
    arguments = [function_values(argument, x) for argument in expression.arguments]
    if expression.operation not in _FUNCTIONS or any(argument is None for argument in arguments):
        return None
    with np.errstate(all="ignore"):
        return _FUNCTIONS[expression.operation](*arguments)


def _unclamped(expression: Expression) -> tuple[Expression, float, float]:
    """What is inside the outermost clamps, and their bounds."""
    match expression:
        case Apply("Max" | "Min" as operation, (inner, float() as bound)) if not math.isnan(bound):
            inner, low, high = _unclamped(inner)
            limit = max if operation == "Max" else min
            return inner, limit(low, bound), limit(high, bound)
    return expression, -math.inf, math.inf


def _table(expression: Expression, x: View, source: Grid, result: Grid, is_clamped: bool) -> np.ndarray | None:
    """The result for each byte, in steps from zero. TFLite Micro has its own rounding for some functions."""
    steps, scale, unit = BYTES - source.zero, np.float32(source.scale), np.float32(result.scale)
    ramp = Apply("Add", (Apply("Mul", (x, float(np.float32(1 / 6)))), 0.5))
    gate = Apply("Min", (Apply("Max", (ramp, 0.0)), 1.0))
    match expression:
        case View():
            return rescaled(steps, scale / unit if is_clamped else source.scale / result.scale)
        case Apply("Sigmoid", (View(),)) if result.scale == 1 / 256:
            return fixed_point.sigmoid_table(source)
        case Apply("Tanh", (View(),)) if result.scale == 1 / 128:
            return fixed_point.tanh_table(source)
        case Apply("Mul", factors) if factors in ((x, gate), (gate, x)):
            return fixed_point.hard_swish_table(source, result)
        case Apply("Where", (Apply("Less", (View(), 0)), Apply("Mul", (View(), float() as slope)), View())) if (
            slope > 0
        ):
            return np.where(steps < 0, rescaled(steps, scale * np.float32(slope) / unit), rescaled(steps, scale / unit))
    values = function_values(expression, steps.astype(np.float32) * scale)
    return None if values is None or np.isnan(values).any() else quantized(values, result) - result.zero


def _rescale(x: Expression, factor: float) -> Apply:
    return Apply("Rescale", (x, *map(int, fixed_point.multiplier(factor))))


def _steps(x: View, grid: Grid) -> Apply:
    return Apply("Sub", (x, grid.zero))


def _of_two(expression: Expression, result: Grid) -> Expression | None:
    """The result in steps from zero."""
    match expression:
        case Apply("Add" | "Sub" as operation, (View(grid=Grid() as a) as x, View(grid=Grid() as b) as y)):
            common = 2 * max(a.scale, b.scale)
            terms = (
                _rescale(Apply("Mul", (_steps(view, grid), _HEADROOM)), grid.scale / common)
                for view, grid in ((x, a), (y, b))
            )
            return _rescale(Apply(operation, tuple(terms)), common / (_HEADROOM * result.scale))
        case Apply("Mul", (View(grid=Grid() as a) as x, View(grid=Grid() as b) as y)):
            return _rescale(Apply("Mul", (_steps(x, a), _steps(y, b))), a.scale * b.scale / result.scale)
        case Apply("Where", (Apply("Less", (x, 0)), Apply("Mul", (first, _)) as sloped, View(grid=Grid() as a) as y)):
            if x == first == y and (negative := _of_two(sloped, result)) is not None:
                positive = _rescale(_steps(y, a), a.scale / result.scale)
                return Apply("Where", (Apply("Less", (_steps(y, a), 0)), negative, positive))
    return None


def integer_loop(loop: Loop, result: Grid) -> IntegerLoop | None:
    """The same step without floats, if there is one."""
    inner, low, high = _unclamped(loop.expression)
    bounds = quantized([low, high], result).tolist()
    if (steps := _of_two(inner, result)) is not None:
        return IntegerLoop(loop.label, loop.output, Apply("Clamp", (Apply("Add", (steps, result.zero)), *bounds)))
    match loop.inputs:
        case [View(grid=Grid() as source) as x]:
            if (table := _table(inner, x, source, result, inner is not loop.expression)) is not None:
                entries = constant((table + result.zero).clip(*bounds), dtype=INT8)
                middle = replace(entries, shape=(), strides=(), offset=128, grid=result).broadcast(x.shape)
                return IntegerLoop(loop.label, loop.output, Apply("Lookup", (x, middle)))
    return None

"""TFLite Micro's arithmetic on arrays of int64, for what is worked out while compiling: multipliers and tables.

A fraction has 31 bits after the point unless its function says otherwise.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recntk.c.ir import Grid

BYTES = np.arange(-128, 128)
_ONE = 2**31 - 1


def rounded(x: ArrayLike) -> Any:
    """To the nearest integer, with halves away from zero. Infinity becomes merely large."""
    values = np.clip(np.asarray(x, float), -(2.0**40), 2.0**40)
    return np.trunc(values + np.copysign(0.5, values)).astype(np.int64)


def quantized(x: ArrayLike, grid: Grid) -> Any:
    """The bytes that are nearest to some numbers."""
    with np.errstate(over="ignore"):
        return np.clip(rounded(np.asarray(x, np.float32) / np.float32(grid.scale)) + grid.zero, -128, 127)


def multiplier(factor: ArrayLike) -> tuple[Any, Any]:
    """A positive factor as a fraction from a half to one, and the power of two that multiplies that."""
    fraction, shift = np.frexp(np.clip(np.asarray(factor, float), 2.0**-32, 2.0**29))
    whole = rounded(fraction * 2**31)
    is_one = whole == 2**31
    return whole >> is_one, shift.astype(np.int64) + is_one


def _product(a: Any, b: Any, bits: int = 31) -> Any:
    return (a * b + (1 << bits - 1)) >> bits


def _halved(x: Any, times: int) -> Any:
    return np.sign(x) * ((abs(x) + (1 << times >> 1)) >> times)


def _doubled(x: Any, times: int, bits: int = 31) -> Any:
    return np.clip(x << times, -(1 << bits), (1 << bits) - 1)


def rescaled(x: Any, factor: ArrayLike) -> Any:
    """What `rescale` gives in C."""
    fraction, shift = multiplier(factor)
    return _halved(_product(x << max(shift, 0), fraction), max(-shift, 0))


def _fraction(value: float, bits: int = 31) -> int:
    return round(value * 2**bits)


def _decay(x: np.ndarray, bits: int) -> np.ndarray:
    """e^-x, for x with `bits` after the point: a Taylor series within a quarter, times a factor for each higher bit."""
    quarter = 1 << bits - 2
    rest = (-x & quarter - 1) - quarter
    t = (rest << 31 - bits) + _fraction(1 / 8)
    square = _product(t, t)
    higher = _product(_halved(_product(square, square), 2) + _product(square, t), _fraction(1 / 3))
    centre = _fraction(math.exp(-1 / 8))
    result = centre + _product(centre, t + _halved(higher + square, 1))
    for power in range(-2, 31 - bits):
        has_bit = (rest + x) >> bits + power & 1
        result = np.where(has_bit, _product(result, _fraction(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, _ONE, result)


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """2 / (1 + x) with 29 bits after the point, by Newton's method."""
    half = (x + 2**31) >> 1
    guess = _fraction(48 / 17, 29) + _product(half, _fraction(-32 / 17, 29))
    for _ in range(3):
        guess = guess + 4 * _product(guess, 2**29 - _product(half, guess))
    return guess


def _widened(steps: np.ndarray, scale: float, bits: int) -> tuple[np.ndarray, int]:
    """Distances from zero with `bits` after the point, and the number of steps up to which those surely fit."""
    factor = min(scale * 2**bits, 2.0**29)
    radius = int(((1 << 31 - bits) - 1) * 2.0 ** (bits - int(multiplier(factor)[1])))
    return abs(rescaled(steps.clip(-radius, radius), factor)), radius


def softmax_powers(scale: float) -> np.ndarray:
    """e^-d for each distance d between two bytes."""
    distances, radius = _widened(-np.arange(256), scale, 26)
    return np.where(np.arange(256) <= radius, _decay(distances, 26), 0)


def sigmoid_table(source: Grid) -> np.ndarray:
    """For each byte its logistic function, in steps of 1/256."""
    steps = BYTES - source.zero
    sizes, radius = _widened(steps, source.scale, 27)
    upper = _doubled(_two_over_one_plus(_decay(sizes, 27)), 1)
    inside = np.where(sizes == 0, 128, _halved(np.where(steps > 0, upper, _ONE - upper), 23))
    return np.where(abs(steps) < radius, inside, 256 * (steps > 0))


def tanh_table(source: Grid) -> np.ndarray:
    """For each byte its tanh, in steps of 1/128."""
    steps = BYTES - source.zero
    sizes, radius = _widened(steps, source.scale, 27)
    inside = _halved(_doubled(_two_over_one_plus(_decay(sizes, 26)) - 2**29, 2), 24)
    return np.sign(steps) * np.where(abs(steps) < radius, inside, 128)


def hard_swish_table(source: Grid, result: Grid) -> np.ndarray:
    """For each byte its hard swish, in steps of `result`. This works in 16 bits."""
    x, fine = (BYTES - source.zero) * 128, np.float32(source.scale / 128)
    (gain, gain_shift), (slope, shift) = (multiplier(fine / np.float32(unit)) for unit in (result.scale, 3 / 2**15))
    gain, slope = (min((fraction + 2**15) >> 16, 2**15 - 1) for fraction in (gain, slope))
    ramp = _product(_doubled(x, max(shift - 1, 0), 15), slope, 15)
    gate = ((_doubled(ramp, 1, 15) if shift > 0 else _halved(ramp, -shift)) + 2**15) >> 1
    gated = gate * _product(x, gain, 15)
    return _halved(np.sign(gated) * (abs(gated) >> 15) << max(gain_shift, 0), max(-gain_shift, 0))

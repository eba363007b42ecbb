"""The elementary functions of float vectors, from arithmetic alone. Each is right to a few units in the last place."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cntk._lower.semantics import LOG_FLOOR, LOG_OF_FLOOR
from cntk._native.ir import Vec

_ROUNDER = 1.5 * 2**23
"""Adding this to a float rounds it to an integer, which then stands in the low bits."""
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
_PIECES_OF_ONE_OVER_PI = [
    digits / 16 ** (7 * place)
    for place, digits in enumerate([0x517CC1B, 0x727220A, 0x94FE13A, 0xBE8FA9A, 0x6EE06DB, 0x14ACC9E, 0x21C820F], 1)
]
"""Each is so short that its product with a float is exact."""


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    total = x.writer.vector(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _scaled(a: Vec, n: Vec) -> Vec:
    """`a * 2**n`. The power is applied in two halves, so that it can overflow and underflow."""
    half = (n * 0.5 + _ROUNDER) - _ROUNDER
    for part in (half, n - half):
        a = a * (part + _ROUNDER).bits(("add", 127), ("shl", 23))
    return a


def exp(a: Vec) -> Vec:
    """`2**n * exp(r)` with a small `r`."""
    a = (a > 89).pick(89, (a < -104).pick(-104, a))
    n = (a * math.log2(math.e) + _ROUNDER) - _ROUNDER
    return _scaled(_polynomial(a - n * _LN2_HIGH - n * _LN2_LOW, [1 / math.factorial(k) for k in range(8)]), n)


def _split(a: Vec) -> tuple[Vec, Vec]:
    """`n`, and an `m` near 1, for which `a = 2**n * m`."""
    n = a.bits(("lshr", 23), ("or", 0x4B000000)) - (2**23 + 127)
    m = a.bits(("and", 0x007FFFFF), ("or", 0x3F800000))
    large = m > math.sqrt(2)
    return large.pick(n + 1, n), large.pick(m * 0.5, m)


def _log_of_parts(n: Vec, m: Vec, terms: int) -> Vec:
    s = (m - 1) / (m + 1)
    return s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(terms)]) + n * math.log(2)


def log(a: Vec) -> Vec:
    """CNTK's logarithm, which has a floor, by the series of artanh."""
    return (a < LOG_FLOOR).pick(LOG_OF_FLOOR, (a < math.inf).pick(_log_of_parts(*_split(a), 5), a))


def tanh(a: Vec) -> Vec:
    """The series near zero, and elsewhere by `exp`."""
    near_zero = a * _polynomial(a * a, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return (a.apply("fabs") < 0.3).pick(near_zero, 1 - 2 / (exp(a * 2) + 1))


def expm1(a: Vec) -> Vec:
    """`exp(a) - 1`, for an `a` that is not positive."""
    return (a > -0.3).pick(a * _polynomial(a, [1 / math.factorial(k) for k in range(1, 8)]), exp(a) - 1)


def log_plus(a: Vec, b: Vec) -> Vec:
    """`log(exp(a) + exp(b))`."""
    small = exp(-a.equals(b).pick(0, a - b).apply("fabs"))
    rest = (small < 1e-2).pick(small * _polynomial(small, [1, -1 / 2, 1 / 3, -1 / 4]), log(small + 1))
    return a.apply("maximum", b) + rest


def sigmoid(a: Vec) -> Vec:
    """The logistic function."""
    return 1 / (exp(-a) + 1)


def exact_log(a: Vec) -> Vec:
    """Tiny numbers are first scaled up, past the floor of `log`."""
    is_tiny = a < 1e-30
    result = log(is_tiny.pick(a * 2.0**64, a)) - is_tiny.pick(64 * math.log(2), 0)
    return (a < 0).pick(math.nan, a.equals(0).pick(-math.inf, result))


def erf(a: Vec) -> Vec:
    """Taylor's series near zero, and elsewhere formula 7.1.26 of Abramowitz and Stegun."""
    terms = [(-1) ** k * 2 / math.sqrt(math.pi) / math.factorial(k) / (2 * k + 1) for k in range(7)]
    step = 1 / (a.apply("fabs") * 0.3275911 + 1)
    rest = _polynomial(step, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * exp(-(a * a))
    return (a.apply("fabs") < 0.6).pick(a * _polynomial(a * a, terms), (a < 0).pick(rest - 1, 1 - rest))


def _is_odd(whole: Vec) -> Vec:
    """1 or 0."""
    return whole - (whole * 0.5).apply("floor") * 2


def power(a: Vec, b: Vec) -> Vec:
    """`a ** b`, but 0 for a negative power of 0. It is worked out in doubles, so that whole results are exact."""
    size = a.apply("fabs")
    is_tiny = size < 1e-30
    n, m = _split(is_tiny.pick(size * 2.0**64, size))
    n, m = (size < math.inf).pick(n - is_tiny.pick(64, 0), size).widened(), m.widened()
    y = _log_of_parts(n, m, 8) * b.widened()
    y = (y > 89).pick(89, (y < -104).pick(-104, y))
    k = (y * math.log2(math.e)).apply("rint")
    near_one = _polynomial(y - k * math.log(2), [1 / math.factorial(j) for j in range(11)])
    result = size.equals(1).pick(1, _scaled(near_one.narrowed(), k.narrowed()))
    unreal = (size < math.inf).pick(math.nan, result)
    signed = b.equals(b.apply("floor")).pick(_is_odd(b).equals(1).pick(-result, result), unreal)
    return b.equals(0).pick(1, a.equals(0).pick(b.equals(b).pick(0, b), (a < 0).pick(signed, result)))


def sin(a: Vec, half_turns: float = 0) -> Vec:
    """The sine of `a + half_turns * pi`. Whole turns are taken off in doubles, exactly however large `a` is."""
    wide = a.widened()
    turns = wide.writer.vector(half_turns)
    for piece in _PIECES_OF_ONE_OVER_PI:
        part = wide * piece
        turns = turns + (part - (part * 0.5).apply("rint") * 2)
    whole = turns.apply("rint")
    rest = ((turns - whole) * (_is_odd(whole) * (-2 * math.pi) + math.pi)).narrowed()
    return rest * _polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])


def cos(a: Vec) -> Vec:
    """The cosine."""
    return sin(a, 0.5)


def _with_sign(size: Vec, of: Vec) -> Vec:
    return (of < 0).pick(-size, size)


def atan(a: Vec) -> Vec:
    """The series, about the nearest of three angles."""
    size = a.apply("fabs")
    is_steep, is_flat = size > math.tan(3 * math.pi / 8), size < math.tan(math.pi / 8)
    rest = is_steep.pick(-1 / size, is_flat.pick(size, (size - 1) / (size + 1)))
    series = rest * _polynomial(rest * rest, [(-1) ** k / (2 * k + 1) for k in range(9)])
    return _with_sign(series + is_steep.pick(math.pi / 2, is_flat.pick(0, math.pi / 4)), a)


def other_leg(a: Vec) -> Vec:
    """`sqrt(1 - a * a)`."""
    return ((1 - a) * (1 + a)).apply("sqrt")


def cosh(a: Vec, sign: int = 1) -> Vec:
    """`(exp(|a|) + sign * exp(-|a|)) / 2`, which overflows no sooner than it must."""
    root = exp(a.apply("fabs") * 0.5)
    return root * 0.5 * root + sign * 0.5 / (root * root)


def sinh(a: Vec) -> Vec:
    """The series near zero, where the difference would lose digits."""
    series = a * _polynomial(a * a, [1 / math.factorial(2 * k + 1) for k in range(6)])
    return (a.apply("fabs") < 1).pick(series, _with_sign(cosh(a, -1), a))


def atanh(a: Vec) -> Vec:
    """The series near zero, and elsewhere a logarithm."""
    series = a * _polynomial(a * a, [1 / (2 * k + 1) for k in range(7)])
    return (a.apply("fabs") < 0.3).pick(series, exact_log((1 + a) / (1 - a)) * 0.5)


def asinh(a: Vec) -> Vec:
    """By the hyperbolic tangent near zero, and without the square where that could overflow."""
    size, root = a.apply("fabs"), (a * a + 1).apply("sqrt")
    far = (size > 1e4).pick(log(size) + math.log(2), log(size + root))
    return (size < 0.3).pick(atanh(a / root), _with_sign(far, a))

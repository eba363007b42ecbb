"""What the native routines compute for one element, and its derivatives.

A formula's parameters say by their names what it reads: the operands `a`, `b` and `c`, the result `y`, and the
result's gradient `g`. The values at the edges of each domain are those of the plain kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from cntk._lower.semantics import LOG_FLOOR, LOG_OF_FLOOR
from cntk._native.ir import Vec

Formula = Callable[..., Vec | float]

_ROUNDER = 1.5 * 2**23
"""Adding this to a float rounds it to an integer, which then stands in the low bits."""
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    total = x.writer.vector(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def exp(a: Vec) -> Vec:
    """`2**n * exp(r)` with a small `r`. The power is applied in two halves, so that it can overflow and underflow."""
    a = (a > 89).pick(89, (a < -104).pick(-104, a))
    n = (a * math.log2(math.e) + _ROUNDER) - _ROUNDER
    result = _polynomial(a - n * _LN2_HIGH - n * _LN2_LOW, [1 / math.factorial(k) for k in range(8)])
    half = (n * 0.5 + _ROUNDER) - _ROUNDER
    for power in (half, n - half):
        result = result * (power + _ROUNDER).bits(("add", 127), ("shl", 23))
    return result


def log(a: Vec) -> Vec:
    """`n * log(2) + log(m)` with `m` near 1, by the series of artanh."""
    n = a.bits(("lshr", 23), ("or", 0x4B000000)) - (2**23 + 127)
    m = a.bits(("and", 0x007FFFFF), ("or", 0x3F800000))
    large = m > math.sqrt(2)
    n, m = large.pick(n + 1, n), large.pick(m * 0.5, m)
    s = (m - 1) / (m + 1)
    result = s * _polynomial(s * s, [2 / k for k in range(1, 11, 2)]) + n * math.log(2)
    return (a < LOG_FLOOR).pick(LOG_OF_FLOOR, (a < math.inf).pick(result, a))


def _tanh(a: Vec) -> Vec:
    near_zero = a * _polynomial(a * a, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return (a.apply("fabs") < 0.3).pick(near_zero, 1 - 2 / (exp(a * 2) + 1))


def _expm1(a: Vec) -> Vec:
    return (a > -0.3).pick(a * _polynomial(a, [1 / math.factorial(k) for k in range(1, 8)]), exp(a) - 1)


def _log_plus(a: Vec, b: Vec) -> Vec:
    small = exp(-a.equals(b).pick(0, a - b).apply("fabs"))
    rest = (small < 1e-2).pick(small * _polynomial(small, [1, -1 / 2, 1 / 3, -1 / 4]), log(small + 1))
    return a.apply("maximum", b) + rest


def _sigmoid(a: Vec) -> Vec:
    return 1 / (exp(-a) + 1)


def _exact_log(a: Vec) -> Vec:
    """Tiny numbers are first scaled up, past the floor of `log`."""
    is_tiny = a < 1e-30
    result = log(is_tiny.pick(a * 2.0**64, a)) - is_tiny.pick(64 * math.log(2), 0)
    return (a < 0).pick(math.nan, a.equals(0).pick(-math.inf, result))


def _erf(a: Vec) -> Vec:
    """Taylor's series near zero, and elsewhere formula 7.1.26 of Abramowitz and Stegun."""
    terms = [(-1) ** k * 2 / math.sqrt(math.pi) / math.factorial(k) / (2 * k + 1) for k in range(7)]
    step = 1 / (a.apply("fabs") * 0.3275911 + 1)
    rest = _polynomial(step, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * exp(-(a * a))
    return (a.apply("fabs") < 0.6).pick(a * _polynomial(a * a, terms), (a < 0).pick(rest - 1, 1 - rest))


FORMULAS: dict[str, tuple[Formula, *tuple[Formula | None, ...]]] = {
    # The value, then the gradient of each operand; one that is None or missing gets none.
    "Copy": (lambda a: a, lambda g: g),
    "StopGradient": (lambda a: a,),
    "Negate": (lambda a: -a, lambda g: -g),
    "Sigmoid": (_sigmoid, lambda g, y: g * y * (1 - y)),
    "Tanh": (_tanh, lambda g, y: g * (1 - y * y)),
    "ReLU": (lambda a: (a < 0).pick(0, a), lambda g, y: (y <= 0).pick(0, g)),
    "ELU": (lambda a: (a > 0).pick(a, _expm1(a)), lambda g, a: (a <= 0).pick(g * exp(a), g)),
    "Exp": (exp, lambda g, y: g * y),
    "Log": (log, lambda g, y: g * exp(-y)),
    "Sqrt": (lambda a: (a < 0).pick(0, a).apply("sqrt"), lambda g, y: g.equals(0).pick(0, g / (y * 2))),
    "Reciprocal": (lambda a: a.equals(0).pick(0, 1 / a), lambda g, y: -g * y * y),
    "Abs": (lambda a: a.apply("fabs"), lambda g, a: (a > 0).pick(g, (a < 0).pick(-g, 0))),
    "Floor": (lambda a: a.apply("floor"),),
    "StraightThrough": (lambda a: (a > 0).pick(1, -1), lambda g, a: g * (a.apply("fabs") <= 1).pick(1, 0)),
    "Plus": (lambda a, b: a + b, lambda g: g, lambda g: g),
    "Minus": (lambda a, b: a - b, lambda g: g, lambda g: -g),
    "ElementTimes": (lambda a, b: a * b, lambda g, b: g * b, lambda g, a: g * a),
    "LogPlus": (_log_plus, lambda g, a, b: g * _sigmoid(a - b), lambda g, a, b: g * _sigmoid(b - a)),
    "Equal": (lambda a, b: a.equals(b).pick(1, 0),),
    "NotEqual": (lambda a, b: a.equals(b).pick(0, 1),),
    "Less": (lambda a, b: (a < b).pick(1, 0),),
    "LessEqual": (lambda a, b: (a <= b).pick(1, 0),),
    "Greater": (lambda a, b: (a > b).pick(1, 0),),
    "GreaterEqual": (lambda a, b: (a >= b).pick(1, 0),),
    "Clip": (lambda a, b, c: (a < b).pick(b, (a > c).pick(c, a)), lambda g, a, y: (a < y).pick(0, (a > y).pick(0, g))),
    "Select": (
        lambda a, b, c: a.equals(0).pick(c, b),
        None,
        lambda g, a: a.equals(0).pick(0, g),
        lambda g, a: a.equals(0).pick(g, 0),
    ),
    # What sparse data leaves out is not multiplied, and so gives no NaN with an infinity.
    "TimesSparse": (lambda a, b: b.equals(0).pick(0, a * b), lambda g, b: b.equals(0).pick(0, g * b)),
    # Exact blocks.
    "recntk.Divide": (
        lambda a, b: a / b,
        lambda g, b: g.equals(0).pick(0, g / b),
        lambda g, b, y: g.equals(0).pick(0, -g * y / b),
    ),
    "recntk.Erf": (_erf, lambda g, a: g * exp(-(a * a)) * (2 / math.sqrt(math.pi))),
    "recntk.Log": (_exact_log, lambda g, a: g.equals(0).pick(0, g / a)),
    "recntk.Round": (lambda a: a.apply("rint"),),
    "recntk.Sqrt": (lambda a: a.apply("sqrt"), lambda g, y: g.equals(0).pick(0, g / (y * 2))),
    # The parts of reductions.
    "Extreme": (lambda a: a, lambda g, a, y: a.equals(y).pick(g, 0)),
    "ExpBelow": (lambda a, b: exp(a - b), lambda g, a, b: g * exp(a - b)),
    "Divide": (lambda a, b: a / b, lambda g, b: g / b, lambda g, b, y: -g * y / b),
    "LogOfSum": (lambda a, b: a.equals(0).pick(-math.inf, log(a) + b), lambda g, a: g / a),
    "Surrogate": (lambda a, b: a, None, lambda g: g),
    # The parts of batch normalization.
    "Square": (lambda a: a * a, lambda g, a: g * a * 2),
    "InverseRoot": (lambda a, b: 1 / (a + b).apply("sqrt"), lambda g, y: g * y * y * y * -0.5),
    "TimesPlus": (lambda a, b, c: a * b + c, lambda g, b: g * b, lambda g, a: g * a, lambda g: g),
    "Blend": (lambda a, b, c: a * (1 - c) + b * c,),
    "One": (lambda: 1.0,),
    # Where there is a NaN, that is the extreme.
    "PlaceIfEqual": (lambda a, b, c: a.equals(a).pick(a.equals(b).pick(c, math.inf), c),),
}
FORMULAS["StableSigmoid"] = FORMULAS["Sigmoid"]

NEUTRAL = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}
"""The ways to merge a result into its target, other than "set", each with the value that changes nothing."""
FORMULAS.update({f"Before {merge}": ((lambda value=value: value),) for merge, value in NEUTRAL.items()})


def reads(name: str, which: int) -> tuple[str, ...]:
    """The names that entry `which` of a formula reads."""
    formula = FORMULAS[name][which]
    assert formula is not None
    return formula.__code__.co_varnames[: formula.__code__.co_argcount - len(formula.__defaults__ or ())]

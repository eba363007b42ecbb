"""What the native routines compute for one element, and its derivatives.

A formula's parameters say by their names what it reads: the operands `a`, `b` and `c`, the result `y`, and the
result's gradient `g`. The values at the edges of each domain are those of the plain kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from cntk._lower.semantics import SMALLEST_CHANCE
from cntk._native import functions as fn
from cntk._native.functions import exp, log
from cntk._native.ir import Vec

Formula = Callable[..., Vec | float]


def _chance(of_one: Vec, target: Vec) -> Vec:
    return target * of_one + (1 - target) * (1 - of_one)


FORMULAS: dict[str, tuple[Formula, *tuple[Formula | None, ...]]] = {
    # The value, then the gradient of each operand; one that is None or missing gets none.
    "Copy": (lambda a: a, lambda g: g),
    "StopGradient": (lambda a: a,),
    "Negate": (lambda a: -a, lambda g: -g),
    "Sigmoid": (fn.sigmoid, lambda g, y: g * y * (1 - y)),
    "Tanh": (fn.tanh, lambda g, y: g * (1 - y * y)),
    "ReLU": (lambda a: (a < 0).pick(0, a), lambda g, y: (y <= 0).pick(0, g)),
    "ELU": (lambda a: (a > 0).pick(a, fn.expm1(a)), lambda g, a: (a <= 0).pick(g * exp(a), g)),
    "Exp": (exp, lambda g, y: g * y),
    "Log": (log, lambda g, y: g * exp(-y)),
    "Sqrt": (lambda a: (a < 0).pick(0, a).apply("sqrt"), lambda g, y: g.equals(0).pick(0, g / (y * 2))),
    "Reciprocal": (lambda a: a.equals(0).pick(0, 1 / a), lambda g, y: -g * y * y),
    "Abs": (lambda a: a.apply("fabs"), lambda g, a: (a > 0).pick(g, (a < 0).pick(-g, 0))),
    "Floor": (lambda a: a.apply("floor"),),
    "Sin": (fn.sin, lambda g, a: g * fn.cos(a)),
    "Cos": (fn.cos, lambda g, a: -g * fn.sin(a)),
    "Tan": (lambda a: fn.sin(a) / fn.cos(a), lambda g, y: g * (1 + y * y)),
    "Asin": (lambda a: fn.atan(a / fn.other_leg(a)), lambda g, a: g / fn.other_leg(a)),
    "Acos": (lambda a: fn.atan(((1 - a) / (1 + a)).apply("sqrt")) * 2, lambda g, a: -g / fn.other_leg(a)),
    "Atan": (fn.atan, lambda g, a: g / (1 + a * a)),
    "Sinh": (fn.sinh, lambda g, a: g * fn.cosh(a)),
    "Cosh": (fn.cosh, lambda g, a: g * fn.sinh(a)),
    "Asinh": (fn.asinh, lambda g, a: g / (1 + a * a).apply("sqrt")),
    "Atanh": (fn.atanh, lambda g, a: g / (1 - a * a)),
    "StraightThrough": (lambda a: (a > 0).pick(1, -1), lambda g, a: g * (a.apply("fabs") <= 1).pick(1, 0)),
    "Plus": (lambda a, b: a + b, lambda g: g, lambda g: g),
    "Minus": (lambda a, b: a - b, lambda g: g, lambda g: -g),
    "ElementTimes": (lambda a, b: a * b, lambda g, b: g * b, lambda g, a: g * a),
    "LogPlus": (fn.log_plus, lambda g, a, b: g * fn.sigmoid(a - b), lambda g, a, b: g * fn.sigmoid(b - a)),
    "Pow": (
        fn.power,
        lambda g, a, b: g * b * fn.power(a, b - 1),
        lambda g, a, y: (a > 0).pick(g * y * fn.exact_log(a), 0),
    ),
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
    "recntk.Erf": (fn.erf, lambda g, a: g * exp(-(a * a)) * (2 / math.sqrt(math.pi))),
    "recntk.Log": (fn.exact_log, lambda g, a: g.equals(0).pick(0, g / a)),
    "recntk.Round": (lambda a: a.apply("rint"),),
    "recntk.Sqrt": (lambda a: a.apply("sqrt"), lambda g, y: g.equals(0).pick(0, g / (y * 2))),
    # The parts of reductions and losses.
    "Extreme": (lambda a: a, lambda g, a, y: a.equals(y).pick(g, 0)),
    "ExpBelow": (lambda a, b: exp(a - b), lambda g, a, b: g * exp(a - b)),
    "Divide": (lambda a, b: a / b, lambda g, b: g / b, lambda g, b, y: -g * y / b),
    "LogOfSum": (lambda a, b: a.equals(0).pick(-math.inf, log(a) + b), lambda g, a: g / a),
    "Surrogate": (lambda a, b: a, None, lambda g: g),
    "Surprise": (
        lambda a, b: -log(_chance(a, b)),
        lambda g, a, b: g * (1 - b * 2) / _chance(a, b).apply("maximum", a.writer.vector(SMALLEST_CHANCE)),
    ),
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

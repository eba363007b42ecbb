"""Functions that PyTorch has, and CNTK spells with several ops."""

from __future__ import annotations

import math

from cntk._graph.primitives.reductions import reduced_positions
from cntk._lower.program import Instruction, Pattern, Slot, matches_among
from recntk.pytorch.code import Member, literal
from recntk.pytorch.rules.table import idiom
from recntk.pytorch.scope import Scope
from recntk.pytorch.weights import Weight

_BELOW_ZERO = ("Less", "x", "zero")
_SCALED = ("ElementTimes", "steepness", "x")
_SHIFTED = ("Minus", "x", "peak")
_WEIGHTS = ("Exp", _SHIFTED)
_CENTRED = ("Minus", "x", "mean")
_INVERSE_DEVIATION = ("Reciprocal", ("Sqrt", ("Plus", "variance", "epsilon")))
_STEP = ("Plus", ("recntk.Erf", ("recntk.Divide", "x", "root")), "one")


def _is(scope: Scope, slot: Slot, number: float) -> bool:
    return scope.number(slot) == literal(number)


def _function(scope: Scope, step: Instruction, name: str, x: Slot, *settings: object) -> str:
    call = scope.let(f"{name}({', '.join(map(str, (scope[x], *settings)))})", "gain" * (not x.shape + x.spec.axes))
    return scope.reshaped(call, x.shape, step.output.shape)


@idiom(("Select", _BELOW_ZERO, ("ElementTimes", "slope", ("ELU", "x")), "x"))
def _elu(scope: Scope, step: Instruction, x: Slot, zero: Slot, slope: Slot) -> str | None:
    alpha = scope.number(slope)
    return _function(scope, step, "F.elu", x, alpha) if alpha and _is(scope, zero, 0) else None


@idiom(("Select", _BELOW_ZERO, ("ElementTimes", "slope", "x"), "x"))
def _leaky_relu(scope: Scope, step: Instruction, x: Slot, zero: Slot, slope: Slot) -> str | None:
    alpha = scope.number(slope)
    return _function(scope, step, "F.leaky_relu", x, alpha) if alpha and _is(scope, zero, 0) else None


@idiom(("LogPlus", "x", "zero"), ("Log", ("Plus", "one", ("Exp", "x"))))
def _softplus(scope: Scope, step: Instruction, x: Slot, **constant: Slot) -> str | None:
    ((name, slot),) = constant.items()
    return _function(scope, step, "F.softplus", x) if _is(scope, slot, name == "one") else None


@idiom(
    ("ElementTimes", ("LogPlus", _SCALED, "zero"), "share"),
    ("ElementTimes", ("Log", ("Plus", "one", ("Exp", _SCALED))), "share"),
)
def _steep_softplus(scope: Scope, step: Instruction, x: Slot, steepness: Slot, share: Slot, **rest: Slot) -> str | None:
    """This is the factor of a Stabilizer."""
    ((name, slot),), numbers = rest.items(), scope.facts.numbers
    if not (_is(scope, slot, name == "one") and scope.number(steepness) and scope.number(share)):
        return None
    is_inverse = numbers[steepness] > 0 and math.isclose(numbers[steepness] * numbers[share], 1, rel_tol=1e-7)
    return _function(scope, step, "F.softplus", x, f"beta={scope.number(steepness)}") if is_inverse else None


@idiom(
    ("ElementTimes", ("ElementTimes", "x", _STEP), "half"),
    ("ElementTimes", ("ElementTimes", "x", "half"), _STEP),
    ("ElementTimes", ("ElementTimes", _STEP, "half"), "x"),
)
def _gelu(scope: Scope, step: Instruction, x: Slot, root: Slot, one: Slot, half: Slot) -> str | None:
    is_root = scope.number(root) and math.isclose(scope.facts.numbers[root], math.sqrt(2), rel_tol=1e-7)
    return _function(scope, step, "F.gelu", x) if is_root and _is(scope, one, 1) and _is(scope, half, 0.5) else None


def _axis(scope: Scope, slot: Slot, name: str, x: Slot) -> int | None:
    """The one static axis along which a slot reduces `x` in this way."""
    maker = scope.makers.get(slot)
    if not maker or maker.op != "ReduceElements" or maker.attrs["reductionOpName"] != name or maker.inputs[0] is not x:
        return None
    axes = reduced_positions(maker.attrs, x.rank)
    return axes[0] - x.rank if len(axes) == 1 and (slot.rank, slot.spec.axes) == (x.rank, x.spec.axes) else None


@idiom(("ElementTimes", _WEIGHTS, ("Reciprocal", "total")), ("Minus", _SHIFTED, ("Log", "total")))
def _softmax(scope: Scope, step: Instruction, x: Slot, peak: Slot, total: Slot) -> str | None:
    axis, summed = _axis(scope, peak, "Max", x), scope.makers.get(total)
    weights = summed and summed.op == "ReduceElements" and scope.makers.get(summed.inputs[0])
    shifted = weights and weights.op == "Exp" and scope.makers.get(weights.inputs[0])
    if not (axis and weights and shifted and (shifted.op, shifted.inputs) == ("Minus", (x, peak))):
        return None
    name = "F.log_softmax" if step.op == "Minus" else "F.softmax"
    return _function(scope, step, name, x, axis) if axis == _axis(scope, total, "Sum", weights.output) else None


@idiom(("Plus", ("ElementTimes", ("ElementTimes", _CENTRED, _INVERSE_DEVIATION), "scale"), "bias"))
def _layer_norm(scope: Scope, step: Instruction, x: Slot, scale: Slot, bias: Slot, **parts: Slot) -> str | None:
    """ONNX's. CNTK's own layer adds its epsilon after the root, and so is another function."""
    variance, owned = scope.makers.get(parts["variance"]), scope.owned(scale, bias)
    if not (variance and owned and scope.number(parts["epsilon"]) and scale.shape == bias.shape == x.shape[-1:]):
        return None
    goals: list[tuple[Pattern, Slot]] = [(("ElementTimes", _CENTRED, _CENTRED), variance.inputs[0])]
    axes = _axis(scope, parts["mean"], "Mean", x), _axis(scope, variance.output, "Mean", variance.inputs[0])
    if axes != (-1, -1) or not any(matches_among(scope.makers, goals, {"x": x, "mean": parts["mean"]})):
        return None
    state = {name: Weight.of(stored, scale.shape) for name, stored in zip(("weight", "bias"), owned, strict=True)}
    options = {"eps": float(f"{scope.facts.numbers[parts['epsilon']]:.6g}")}
    return _function(
        scope, step, scope.layer(Member("norm", "LayerNorm", {"features": x.shape[-1]}, options, state), step), x
    )

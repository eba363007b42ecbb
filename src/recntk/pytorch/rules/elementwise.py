"""Rules for ops that work element by element, and for those that draw random numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cntk._lower.program import Instruction, Slot
from recntk.pytorch.code import Member, literal
from recntk.pytorch.rules.table import rule
from recntk.pytorch.scope import Scope, dtype_of
from recntk.pytorch.weights import Weight

_FUNCTIONS = "Tanh Exp Floor Abs Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Atanh Sigmoid recntk.Acosh recntk.Erf"
_UNARY = {op: f"torch.{op.removeprefix('recntk.').lower()}({{}})" for op in _FUNCTIONS.split()} | {
    "StableSigmoid": "torch.sigmoid({})",
    "Negate": "-{}",
    "ReLU": "F.relu({})",
    "ELU": "F.elu({})",
    "Log": "{}.clamp(min=1.1e-37).log()",
    "Sqrt": "safe_sqrt({})",
    "Reciprocal": "safe_reciprocal({})",
    "StopGradient": "{}.detach()",
    "LabelsToGraph": "{}",
    "StraightThrough": "straight_through({})",
    "recntk.Round": "torch.round({})",
    "recntk.Bfloat16": "{0}.bfloat16().to({0}.dtype)",
}
COMPARISONS = {"Equal": "==", "NotEqual": "!=", "Less": "<", "LessEqual": "<=", "Greater": ">", "GreaterEqual": ">="}
_OPERATORS = {"Plus": "+", "Minus": "-", "ElementTimes": "*"}
_OF_TENSORS = {"LogPlus": "torch.logaddexp({}, {})", "Pow": "safe_pow({}, {})"}
_UNGUARDED = {
    "recntk.Divide": "{} / {}",
    "recntk.Fmod": "torch.fmod({}, {})",
    "recntk.Log": "torch.log({})",
    "recntk.Pow": "{} ** {}",
    "recntk.Quotient": "torch.trunc({} / {}).detach()",
    "recntk.Sqrt": "torch.sqrt({})",
    "recntk.Index": "torch.where({0} < 0, {0} + {1}, {0})",
}
"""These must not see padding, on which they could be infinite and so spoil the gradients."""
ELEMENTWISE = {*_UNARY, *COMPARISONS, *_OPERATORS, *_OF_TENSORS, *_UNGUARDED, "Clip", "Select", "Cast"}
_FOLDED = {"Negate": lambda x: -x, "Reciprocal": lambda x: x and 1 / x}
_DRAWS = {
    "uniform": "torch.empty_like({}).uniform_({}, {})",
    "normal": "torch.empty_like({}).normal_({}, {})",
    "gumbel": "{1} - {2} * torch.empty_like({0}).exponential_().log()",
    "bernoulli": "torch.empty_like({}).bernoulli_({})",
}


def operands(scope: Scope, output: Slot, slots: Sequence[Slot], tensors: Sequence[int] = ()) -> list[str]:
    """Operands that broadcast to `output`. Constants are numbers, but for the `tensors` and one that gives the rank."""
    numbers = [None if at in tensors else scope.number(slot) for at, slot in enumerate(slots)]
    if not any(x.is_dynamic or x.rank == output.rank for x, number in zip(slots, numbers, strict=True) if not number):
        numbers[max(range(len(slots)), key=lambda at: slots[at].rank)] = None
    lead = scope.lead(output)
    return [number or scope.aligned(x, output.rank, lead) for x, number in zip(slots, numbers, strict=True)]


@rule(*_UNARY)
def _unary(scope: Scope, step: Instruction, x: Slot) -> str:
    if step.op in _FOLDED and x in scope.facts.numbers:
        scope.facts.numbers[step.output] = _FOLDED[step.op](scope.facts.numbers[x])
    return _UNARY[step.op].format(scope[x])


@rule(*_OPERATORS)
def _arithmetic(scope: Scope, step: Instruction, *slots: Slot) -> str:
    (a, b), sign = operands(scope, step.output, slots), _OPERATORS[step.op]
    idle = literal(sign == "*")
    if b == idle or (a == idle and sign != "-"):
        return a if b == idle else b
    if b.startswith("(-") and sign != "*":
        sign, b = "+" if sign == "-" else "-", f"({b[2:]}"
    return f"{a} {sign} {b}"


@rule(*_OF_TENSORS)
def _of_tensors(scope: Scope, step: Instruction, x: Slot, y: Slot) -> str:
    if step.op == "Pow" and scope.number(y) and scope.facts.numbers[y] >= 1:
        return " ** ".join(operands(scope, step.output, (x, y), [0]))
    return _OF_TENSORS[step.op].format(*operands(scope, step.output, (x, y), [0, 1]))


@rule(*_UNGUARDED, on_frames=True)
def _unguarded(scope: Scope, step: Instruction, *slots: Slot) -> str:
    tensors = [0] * (step.op in ("recntk.Fmod", "recntk.Index"))
    return _UNGUARDED[step.op].format(*operands(scope, step.output, slots, tensors))


def _condition(op: str, a: str, b: str) -> str:
    """An operand is compared with itself to find NaN."""
    if a == b and op in ("Equal", "NotEqual"):
        return f"{'~' * (op == 'Equal')}{a}.isnan()"
    return f"{a} {COMPARISONS[op]} {b}"


@rule(*COMPARISONS)
def _comparison(scope: Scope, step: Instruction, *slots: Slot) -> str:
    a, b = operands(scope, step.output, slots)
    return f"({_condition(step.op, a, b)}).to({b if a.startswith('(') else a}.dtype)"


@rule("Select")
def _select(scope: Scope, step: Instruction, flag: Slot, yes: Slot, no: Slot) -> str:
    maker, tensors = scope.makers.get(flag), [0] * bool(scope.number(yes) and scope.number(no))
    while maker and maker.op == "Cast":
        maker = scope.makers.get(maker.inputs[0])
    if maker and maker.op in COMPARISONS and not all(map(scope.number, maker.inputs)):
        first, second, a, b = operands(scope, step.output, (yes, no, *maker.inputs), tensors)
        return f"torch.where({_condition(maker.op, a, b)}, {first}, {second})"
    first, second, a = operands(scope, step.output, (yes, no, flag), [*tensors, 2])
    return f"torch.where({a} != 0, {first}, {second})"


@rule("Clip")
def _clip(scope: Scope, step: Instruction, *slots: Slot) -> str:
    x, *bounds = operands(scope, step.output, slots, [0])
    low, high = (bound if bound.startswith("(") else scope.let(f"{bound}.detach()") for bound in bounds)
    if low.startswith("(") and high.startswith("(") and scope.facts.numbers[slots[1]] <= scope.facts.numbers[slots[2]]:
        return f"{x}.clamp({low}, {high})"
    return f"torch.where({x} < {low}, {low}, {x}.clamp(max={high}))"


@rule("Cast")
def _cast(scope: Scope, step: Instruction, x: Slot) -> str:
    if x in scope.facts.numbers:
        scope.facts.numbers[step.output] = np.dtype(step.output.spec.dtype).type(scope.facts.numbers[x])
    return scope[x] if x.spec.dtype is step.output.spec.dtype else f"{scope[x]}.to({dtype_of(step.output)})"


@rule("recntk.Integer")
def _integer(scope: Scope, step: Instruction, x: Slot) -> str:
    kind = np.iinfo(step.attrs["type"])
    return f"{scope[x]}.long(){f'.to(torch.{kind.dtype.name})' * (kind.bits < 64)}.to({scope[x]}.dtype)"


@rule("ConstantOp")
def _fill(scope: Scope, step: Instruction, x: Slot) -> str:
    return f"torch.full_like({scope[x]}, {literal(step.attrs['fillValue'])})"


@rule("Dropout")
def _dropout(scope: Scope, step: Instruction, x: Slot) -> str:
    rate = float(f"{step.attrs['dropoutRate']:.6g}")
    return f"{scope.layer(Member('dropout', 'Dropout', {'p': rate}), step)}({scope[x]})"


@rule("RandomDistribution")
def _draw(scope: Scope, step: Instruction, like: Slot | None = None) -> str:
    model = Member.tensor(Weight(step.output.shape, step.output.spec.dtype or np.float32), label="noise")
    arguments = map(literal, step.attrs["randomDistributionArgs"])
    return _DRAWS[step.attrs["randomDistributionType"]].format(scope[like] if like else scope.add(model), *arguments)

"""Rules for ops that reduce, normalize or sort along axes."""

from __future__ import annotations

import math

from cntk._graph.primitives.reductions import reduced_positions
from cntk._lower.program import Instruction, Slot
from recntk.pytorch.code import literal
from recntk.pytorch.rules.table import rule
from recntk.pytorch.scope import Scope, Unsupported

_METHODS = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin", "LogSum": "logsumexp"}
_OF_ONE_AXIS = {"Prod": "prod", "Argmax": "argmax", "Argmin": "argmin"}
_NEUTRAL = {"Max": -math.inf, "Min": math.inf, "LogSum": -math.inf, "Prod": 1, "Argmax": -math.inf, "Argmin": math.inf}
"""The padding that leaves a reduction as it is, where that is not 0."""


def _reduced(scope: Scope, name: str, x: str, dims: tuple[int, ...], keep: bool = False) -> str:
    """With `keep`, the axes that are counted from the last stay, with size 1."""
    cast = f".to({x}.dtype)" * name.startswith("Arg")
    if not dims:
        return f"torch.zeros_like({x})" if cast else x
    kept = sorted((dim for dim in dims if dim < 0 and keep), reverse=True)
    if name in _OF_ONE_AXIS and len(dims) > 1:
        ends = tuple(range(-len(dims), 0))
        x, dims = scope.let(f"{x}{f'.movedim({dims}, {ends})' * (dims != ends)}.flatten({ends[0]})"), (-1,)
    over, method = dims[0] if len(dims) == 1 else dims, (_METHODS | _OF_ONE_AXIS)[name]
    if kept == sorted(dims, reverse=True):
        return f"{x}.{method}({over}, keepdim=True){cast}"
    return f"{x}.{method}({over}){cast}" + "".join(f".unsqueeze({dim})" for dim in kept)


def _over_time(scope: Scope, name: str, x: str, lengths: str) -> str:
    padded = scope.let(f"masked({x}, {lengths}{f', {literal(_NEUTRAL[name])}' if name in _NEUTRAL else ''})")
    if name == "Mean":
        return f"{padded}.sum(1) / masked(torch.ones_like({x}), {lengths}).sum(1)"
    return _reduced(scope, name, padded, (1,))


@rule("ReduceElements")
def _reduce(scope: Scope, step: Instruction, x: Slot) -> str:
    name, output = step.attrs["reductionOpName"], step.output
    dims = (0,) * (x.is_dynamic > output.is_dynamic) + tuple(a - x.rank for a in reduced_positions(step.attrs, x.rank))
    text = _reduced(scope, name, scope[x], dims, step.attrs["reductionKeepDimensions"])
    is_per_sequence = x.spec.is_sequence and len(output.spec.axes) == 1
    return _over_time(scope, name, scope.let(text), scope.steps(x).lengths) if is_per_sequence else text


@rule("ReduceSequences", on_frames=False)
def _reduce_sequences(scope: Scope, step: Instruction, x: Slot) -> str:
    text = _over_time(scope, step.attrs["reductionOpName"], scope[x], scope.steps(x).lengths)
    return scope.reshaped(scope.let(text), x.shape, step.output.shape)


@rule("SumAll")
def _sum_all(scope: Scope, step: Instruction, x: Slot) -> str:
    return f"{scope[x]}.sum()"


@rule("Softmax", "LogSoftmax", "Hardmax")
def _normalize(scope: Scope, step: Instruction, x: Slot) -> str:
    form = {"Softmax": "F.softmax({}, -1)", "LogSoftmax": "F.log_softmax({}, -1)", "Hardmax": "hardmax({})"}[step.op]
    if x.rank == 1 or (x.rank and not x.is_dynamic):
        return form.format(scope[x])
    return f"{form.format(scope.reshaped(scope[x], x.shape, (-1,) if x.rank else (1,)))}.view_as({scope[x]})"


@rule("TopK")
def _top_k(scope: Scope, step: Instruction, x: Slot) -> list[str]:
    if not x.rank:
        raise Unsupported("of a scalar")
    order = scope.let(f"{scope[x]}.argsort(dim=-1, descending=True, stable=True)[..., :{int(step.attrs['numItems'])}]")
    return [f"{scope[x]}.gather(-1, {order})", f"{order}.to({scope[x]}.dtype)"]


@rule("recntk.RunningSum")
def _running_sum(scope: Scope, step: Instruction, x: Slot) -> str:
    return f"{scope[x]}.flip(-1).cumsum(-1).flip(-1)" if step.attrs["backwards"] else f"{scope[x]}.cumsum(-1)"

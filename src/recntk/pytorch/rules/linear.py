"""Rules for matrix products and lookups, as `nn.Linear` and `nn.Embedding` where a layer can own the weight."""

from __future__ import annotations

import math
import string

from cntk._base.axes import position
from cntk._base.shapes import Shape
from cntk._lower.program import Instruction, Slot
from recntk.pytorch.code import Member
from recntk.pytorch.rules.table import idiom, rule
from recntk.pytorch.scope import Scope
from recntk.pytorch.weights import Weight


def _factor(step: Instruction) -> tuple[Shape, Shape]:
    """The axes of a product's weight that are summed over, and those that the result gets."""
    shape, count = step.inputs[0].shape, step.attrs["outputRank"]
    shape = (*shape[::-1], 1, 1)[:2] if step.op == "TransposeTimes" else shape
    return shape[:-count], shape[-count:]


def _embedding(scope: Scope, step: Instruction, table: Slot) -> str | None:
    if table.rank != 2 or not (owned := scope.owned(table)):
        return None
    sizes = dict(zip(("num_embeddings", "embedding_dim"), table.shape, strict=True))
    return scope.layer(Member("embedding", "Embedding", sizes, {}, {"weight": Weight.of(owned[0], table.shape)}), step)


def _embedded(scope: Scope, step: Instruction) -> str | None:
    """A product with one-hot vectors: a sparse input, or what `one_hot` made."""
    (table, x), maker = step.inputs, scope.makers.get(step.inputs[1])
    if step.op != "Times" or step.attrs["outputRank"] != 1 or step.output.spec.axes != x.spec.axes:
        return None
    if maker and maker.op == "OneHotOp" and position(maker.attrs["onehotAxis"], x.rank) == x.rank - 1:
        return (layer := _embedding(scope, step, table)) and f"lookup({layer}, {scope[maker.inputs[0]]})"
    if x.spec.is_sparse and not maker and len(scope.facts.readers[x]) == 1:
        return (layer := _embedding(scope, step, table)) and f"embed({layer}, {scope[x]}, {scope.lead(x) + x.rank - 1})"
    return None


def _linear(scope: Scope, product: Instruction, *rest: tuple[Instruction, Slot]) -> str | None:
    """A product as a layer. `rest` is the sum with a bias, and that bias."""
    (weight, x), (inner, outputs) = product.inputs, _factor(product)
    if not (owned := scope.owned(weight, *(bias for _, bias in rest))):
        return None
    rows, columns, is_turned = math.prod(inner), math.prod(outputs), product.op == "Times"
    state = {"weight": Weight.of(owned[0], (rows, columns) if is_turned else (columns, rows), is_turned)}
    state |= {"bias": Weight.of(owned[1], (columns,))} if rest else {}
    member = Member("linear", "Linear", {"in_features": rows, "out_features": columns}, {"bias": bool(rest)}, state)
    layer = scope.layer(member, *(step for step, _ in rest), product)
    return scope.reshaped(scope.let(f"{layer}({scope.reshaped(scope[x], inner, (rows,))})"), (columns,), outputs)


@idiom(("Plus", "y", "bias"))
def _with_bias(scope: Scope, step: Instruction, y: Slot, bias: Slot) -> str | None:
    product = scope.makers.get(y)
    if not product or product.op not in ("Times", "TransposeTimes") or len(scope.facts.readers[y]) > 1:
        return None
    outputs = _factor(product)[1]
    is_bias = (1,) * (len(outputs) - bias.rank) + bias.shape == outputs and y.spec.axes == product.inputs[1].spec.axes
    return _linear(scope, product, (step, bias)) if is_bias and not _embedded(scope, product) else None


def _product(scope: Scope, step: Instruction, weight: Slot, x: Slot) -> str:
    (inner, outputs), lead = _factor(step), max(map(scope.lead, step.inputs))
    a, b = scope.aligned(x, x.rank, lead), scope.aligned(weight, weight.rank, lead)
    if step.op == "TransposeTimes" and weight.rank == x.rank == 1:
        return f"({a} * {b}).sum(-1, keepdim=True)"
    if step.op == "TransposeTimes":
        b = f"{b}.mT" if weight.rank == 2 else scope.reshaped(b, weight.shape, inner + outputs)
    if len(inner) == len(outputs) == 1 and (x.rank == 2 or not weight.is_dynamic):
        return f"{a} @ {b}"
    letters, mapped = string.ascii_lowercase[: x.rank + len(outputs)], x.rank - len(inner)
    equation = f"...{letters[: x.rank]},...{letters[mapped:]}->...{letters[:mapped]}{letters[x.rank :]}"
    return f"torch.einsum('{equation}', {a}, {b})"


@rule("Times", "TransposeTimes")
def _times(scope: Scope, step: Instruction, weight: Slot, x: Slot) -> str:
    text = _embedded(scope, step) or _linear(scope, step) or _product(scope, step, weight, x)
    summed = [slot for slot in step.inputs if slot.spec.is_sequence and not step.output.spec.is_sequence]
    return f"masked({text}, {scope.steps(summed[0]).lengths}).sum(1)" if summed else text


@rule("recntk.WeightedSum")
def _weighted_sum(scope: Scope, step: Instruction, x: Slot, weights: Slot) -> str:
    return f"{scope[x]} @ {scope[weights]}"


@rule("Gather", on_frames=True)
def _gather(scope: Scope, step: Instruction, places: Slot, table: Slot) -> str:
    number = scope.number(places) if not places.rank else None
    indices = str(int(scope.facts.numbers[places])) if number else f"{scope[places]}.long()"
    if table.is_dynamic:
        return f"take({scope[table]}, {indices})" if places.is_dynamic else f"{scope[table]}[:, {indices}]"
    layer = None if number else _embedding(scope, step, table)
    return f"{layer}({indices})" if layer else f"{scope[table]}[{indices}]"


@rule("OneHotOp")
def _one_hot(scope: Scope, step: Instruction, x: Slot) -> str:
    axis = position(step.attrs["onehotAxis"], step.output.rank) - step.output.rank
    return f"one_hot({scope[x]}, {int(step.attrs['numClass'])})" + f".movedim(-1, {axis})" * (axis != -1)


@rule("EyeLikeOp")
def _eye(scope: Scope, step: Instruction, x: Slot) -> str:
    return f"torch.eye(*{scope[x]}.shape).to({scope[x]})"

"""Rules for ops that rearrange, cut and join tensors."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from cntk._base.axes import position
from cntk._base.shapes import is_concrete
from cntk._graph.crop_offsets import crop_offsets
from cntk._graph.primitives.shaping import (
    CONSTANT_PAD,
    REFLECT_PAD,
    pad_widths,
    permutation,
    reshaped_span,
    slice_ranges,
    squeezed_axes,
)
from cntk._lower.program import Instruction, Slot, run_start
from recntk.pytorch.code import literal
from recntk.pytorch.rules.table import rule
from recntk.pytorch.scope import Scope


def _keep_number(scope: Scope, step: Instruction) -> None:
    if step.inputs[0] in scope.facts.numbers:
        scope.facts.numbers[step.output] = scope.facts.numbers[step.inputs[0]]


@rule("Reshape", "Squeeze")
def _reshape(scope: Scope, step: Instruction, x: Slot) -> str | None:
    _keep_number(scope, step)
    old, new = x.shape, step.output.shape
    if x in scope.facts.stored:
        scope.facts.stored[step.output] = scope.facts.stored[x]
        return None
    if step.op == "Squeeze":
        axes = tuple(axis - x.rank for axis in squeezed_axes(step.attrs, old))
        return f"{scope[x]}.squeeze({axes[0] if len(axes) == 1 else axes})" if axes else scope[x]
    if is_concrete(old) or not step.attrs:
        return scope.reshaped(scope[x], old, new)
    begin, end = reshaped_span(step.attrs, x.rank)
    return scope.reshaped(scope[x], old[begin:end], new[begin : len(new) - x.rank + end], x.rank - end)


@rule("TransposeAxes")
def _transpose(scope: Scope, step: Instruction, x: Slot) -> str:
    _keep_number(scope, step)
    order = permutation(step.attrs, x.rank)
    text, rank = scope.reshaped(scope[x], (), (1,) * (len(order) - x.rank), x.rank), len(order)
    moved = [(axis - rank, place - rank) for place, axis in enumerate(order) if axis != place]
    if len(moved) < 3:
        return f"{text}.transpose{moved[1]}" if moved else text
    for old, new in itertools.permutations(range(rank), 2):
        rest = [axis for axis in range(rank) if axis != old]
        if [*rest[:new], old, *rest[new:]] == order:
            return f"{text}.movedim({old - rank}, {new - rank})"
    return f"{text}.movedim{tuple(zip(*moved, strict=True))}"


def indexed(x: str, cuts: Mapping[int, str]) -> str:
    """A tensor with a slice on some axes, which are counted from the last."""
    return f"{x}[..., {', '.join(cuts.get(axis, ':') for axis in range(min(cuts), 0))}]" if cuts else x


def _chunk(scope: Scope, step: Instruction, x: Slot) -> str | None:
    """One of the equal parts into which a vector is cut, as for the gates of a cell."""
    cuts = [reader for reader in scope.facts.readers[x] if reader and reader.op == "Slice"]
    starts, size = list(map(run_start, cuts)), step.output.shape[-1]
    if len(cuts) < 2 or {cut.output.shape for cut in cuts} != {(size,)} or set(starts) != {*range(0, x.shape[0], size)}:
        return None
    return scope.unpack(f"{scope[x]}.chunk({len(set(starts))}, -1)", [""] * len(set(starts)))[
        (run_start(step) or 0) // size
    ]


@rule("Slice")
def _slice(scope: Scope, step: Instruction, x: Slot) -> str:
    if chunk := _chunk(scope, step, x):
        return chunk
    text, cuts = scope[x], dict[int, str]()
    for axis, begin, end, stride in slice_ranges(step.attrs, x.rank):
        if (dim := axis - x.rank) in cuts:
            text, cuts = indexed(text, cuts), {}
        span, jump = f"{begin or ''}:{end or ''}", f":{abs(stride)}" * (abs(stride) > 1)
        if stride < 0:
            text, cuts = f"{indexed(text, {**cuts, dim: span})}.flip({dim})", {}
        if cut := (jump and f":{jump}") if stride < 0 else span + jump:
            cuts[dim] = cut
    return indexed(text, cuts)


@rule("Crop")
def _crop(scope: Scope, step: Instruction, x: Slot, like: Slot, *_: Slot) -> str:
    assert step.node is not None
    cuts = {}
    for dim, start, size in zip((-2, -1), crop_offsets(step.node), like.shape[-2:], strict=True):
        cuts[dim] = f"{start}:{start + size}" if size > 0 else f"{start}:{start} + {scope[like]}.size({dim})"
    return indexed(scope[x], cuts)


@rule("Splice")
def _splice(scope: Scope, step: Instruction, *slots: Slot) -> str:
    output = step.output
    axis, lead = position(step.attrs["axis"], output.rank), scope.lead(output)
    if axis == 0 and all(x.shape == output.shape[1:] and scope.lead(x) == lead for x in slots):
        return f"torch.stack([{', '.join(scope[x] for x in slots)}], {-output.rank})"
    shapes = [(1,) * (output.rank - x.rank) + x.shape for x in slots]
    parts = [scope.reshaped(scope.aligned(x, x.rank, lead), (), (1,) * (output.rank - x.rank), x.rank) for x in slots]
    is_alike = len({(scope.lead(x), s[:axis], s[axis + 1 :]) for x, s in zip(slots, shapes, strict=True)}) == 1
    return f"{'torch.cat' if is_alike else 'splice'}([{', '.join(parts)}], {axis - output.rank})"


@rule("Pad")
def _pad(scope: Scope, step: Instruction, x: Slot) -> str:
    text, mode = scope[x], step.attrs["paddingMode"]
    widths = list(itertools.dropwhile(lambda pair: not any(pair), pad_widths(step.attrs)))
    if mode == CONSTANT_PAD and widths:
        edges, value = tuple(itertools.chain(*reversed(widths))), step.attrs["paddingConstantValue"]
        return f"F.pad({text}, {edges}{f', value={literal(value)}' * (value != 0)})"
    for dim, (before, after) in enumerate(widths, -len(widths)):
        if before or after:
            text = scope.let(f"mirror({text}, {dim}, {before}, {after}, gap={int(mode == REFLECT_PAD)})")
    return text


@rule("ToBatchAxis", "UnpackBatchAxis")
def _batch_axis(scope: Scope, step: Instruction, x: Slot) -> str:
    return scope[x] + ".unsqueeze(0)" * (step.op == "UnpackBatchAxis" and not x.is_dynamic)

"""Kernels that reduce or normalize over axes."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from cntk._graph.primitives.reductions import reduced_positions
from cntk._lower.program import Instruction
from cntk._runtime.kernel import Context, Run, kernel, with_gradient
from cntk._values.layout import Layout

Dims = tuple[int, ...]


def _gathered(x: Tensor, dims: Dims, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a reduction of the last axis to several axes, taken in C order."""
    kept = [dim for dim in range(x.ndim) if dim not in dims]
    reduced = reduce(x.permute(*kept, *dims).flatten(len(kept)))
    return reduced.reshape([1 if dim in dims else size for dim, size in enumerate(x.shape)])


@functools.cache
def reduction(name: str, dims: Dims) -> Run:
    """One of CNTK's reductions over these axes of a tensor, which it keeps with size 1."""
    if not dims:
        return torch.zeros_like if name.startswith("Arg") else lambda x: x
    if name in ("Max", "Min"):
        extreme = torch.amax if name == "Max" else torch.amin
        # Every element that ties for the extreme gets the whole gradient.
        return with_gradient(lambda x: extreme(x, dims, True), lambda g, y, x: torch.where(x == y, g, 0))
    if name == "Prod":
        return with_gradient(
            lambda x: _gathered(x, dims, lambda flat: flat.prod(-1)), lambda g, y, x: torch.where(x == 0, 0, g * y / x)
        )
    if name in ("Argmax", "Argmin"):
        find = torch.argmax if name == "Argmax" else torch.argmin
        return lambda x: _gathered(x, dims, lambda flat: find(flat, -1)).to(x.dtype)
    smooth: Run = {"Sum": torch.sum, "Mean": torch.mean, "LogSum": torch.logsumexp}[name]  # type: ignore[assignment]
    return lambda x: smooth(x, dims, True)


def reduce_sequences(name: str, rows: Tensor, layout: Layout, context: Context) -> Tensor:
    """Reduce each sequence to one row."""
    if name not in ("Sum", "Max", "Min"):
        return torch.cat([reduction(name, (0,))(part) for part in rows.split(layout.lengths.tolist())])
    owners = context.index(layout, "sequence_of_row", lambda: layout.sequence_of_row)
    zeros = rows.new_zeros(layout.count, *rows.shape[1:])
    if name == "Sum":
        return zeros.index_add(0, owners, rows)
    places = owners.view(-1, *[1] * (rows.ndim - 1)).expand_as(rows)
    return with_gradient(
        lambda x: zeros.scatter_reduce(0, places, x, "a" + name.lower(), include_self=False),
        lambda g, y, x: torch.where(x == y.index_select(0, owners), g.index_select(0, owners), 0),
    )(rows)


@kernel("ReduceElements", layouts=True, any_size=True)
def _reduce(instruction: Instruction, context: Context) -> Run:
    (operand,), output, name = instruction.inputs, instruction.output, instruction.attrs["reductionOpName"]
    static = tuple(axis + operand.is_dynamic for axis in reduced_positions(instruction.attrs, operand.rank))
    over_rows = (0,) if operand.is_dynamic and not output.is_dynamic else ()
    per_sequence = operand.spec.is_sequence and len(output.spec.axes) == 1
    reduce = reduction(name, over_rows + static)
    dropped = over_rows + (() if instruction.attrs["reductionKeepDimensions"] else static)

    def run(x: Tensor, layout: Layout) -> Tensor:
        x = reduce(x).squeeze(dropped) if dropped else reduce(x)
        return reduce_sequences(name, x, layout, context) if per_sequence else x

    return run


@kernel("SumAll", any_size=True)
def _sum_all(instruction: Instruction, context: Context) -> Run:
    return torch.sum


def _hardmax(flat: Tensor, dim: int) -> Tensor:
    return torch.zeros_like(flat).scatter_(dim, flat.argmax(dim, keepdim=True), 1)


@kernel("Softmax", "LogSoftmax", "Hardmax", any_size=True)
def _normalize(instruction: Instruction, context: Context) -> Run:
    functions: dict[str, Run] = {"Softmax": torch.softmax, "LogSoftmax": torch.log_softmax, "Hardmax": _hardmax}
    normalize = functions[instruction.op]
    # Without dynamic axes, CNTK takes each line along the last axis for a sample.
    if instruction.output.rank == 1 or not instruction.output.is_dynamic:
        return lambda x: normalize(x, -1)
    return lambda x: normalize(x.reshape(len(x), -1), -1).reshape(x.shape)

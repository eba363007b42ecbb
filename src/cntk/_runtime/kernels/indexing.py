"""Kernels that take or give indices."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from cntk._base.axes import position
from cntk._lower.program import Instruction
from cntk._lower.semantics import check_indices
from cntk._runtime.kernel import Context, Run, dense, kernel, torch_dtype
from cntk._values.sparse import Sparse


@kernel("OneHotOp", makes_sparse=True, any_size=True)
def _one_hot(instruction: Instruction, context: Context) -> Run:
    attrs, output = instruction.attrs, instruction.output
    classes, axis = int(attrs["numClass"]), position(attrs["onehotAxis"], output.rank) - output.rank

    def run(x: Tensor) -> Tensor | Sparse:
        x = x.detach().to(torch.promote_types(x.dtype, torch.float32))
        indices = torch.where((x >= 0) & (x < classes), x, -1).long()
        if attrs["oneHotOutputSparse"] and axis == -1:
            return Sparse.one_hot((*x.shape, classes), indices.numpy(force=True).ravel(), output.spec.dtype)
        indices = context.moved(indices).unsqueeze(axis)
        shape = list(indices.shape)
        shape[axis] = classes
        hot = indices.new_zeros(shape, dtype=torch_dtype(output))
        return hot.scatter_(axis, indices.clamp(min=0), (indices >= 0).to(hot.dtype))

    return run


@kernel("Gather", any_size=True)
def _gather(instruction: Instruction, context: Context) -> Run:
    index_slot, table_slot = instruction.inputs

    def run(places: Tensor, table: Tensor) -> Tensor:
        places, size = places.detach().cpu(), table.shape[table_slot.is_dynamic]
        low, high = (bound.item() for bound in torch.aminmax(places))
        check_indices(low, high, size)
        indices = context.moved(places.long())
        if not table_slot.is_dynamic:
            return table.index_select(0, indices.reshape(-1)).reshape((*indices.shape, *table.shape[1:]))
        rows = torch.arange(len(table), device=table.device).view(-1, *[1] * index_slot.rank)
        return table[rows, indices]

    return run


@kernel("TopK")
def _top_k(instruction: Instruction, context: Context) -> Run:
    count = int(instruction.attrs["numItems"])
    if not instruction.output.rank:
        return lambda x: (x, torch.zeros_like(x))

    def run(x: Tensor) -> tuple[Tensor, Tensor]:
        values, indices = x.detach().topk(min(count + 1, x.shape[-1]))
        # Among equal elements the earlier comes first, which only a full sort promises. Asking would wait for a GPU.
        if not x.is_cpu or (values[..., 1:] == values[..., :-1]).any():
            indices = x.detach().argsort(dim=-1, descending=True, stable=True)
        return x.gather(-1, indices[..., :count]), indices[..., :count].to(x.dtype)

    return run


@kernel("EyeLikeOp", sparse=True, makes_sparse=True, any_size=True)
def _eye(instruction: Instruction, context: Context) -> Run:
    def run(x: Tensor | Sparse) -> Tensor | Sparse:
        lines = np.arange(x.shape[0])
        eye = Sparse.one_hot(tuple(x.shape), np.where(lines < x.shape[1], lines, -1), instruction.output.spec.dtype)
        return eye if instruction.attrs["OutputSparse"] else dense(eye, context)

    return run

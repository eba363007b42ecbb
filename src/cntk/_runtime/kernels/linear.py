"""Kernels for matrix products, dense and sparse."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._graph.variables import Parameter, Variable
from cntk._lower.program import Instruction
from cntk._lower.semantics import product_sizes
from cntk._runtime.kernel import Context, Run, dense, full_shape, kernel
from cntk._runtime.kernels.reductions import reduce_sequences
from cntk._values.gradients import by_rows
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse


def _weighted_sums(table: Tensor, rows: np.ndarray, scales: np.ndarray, starts: np.ndarray, context: Context) -> Tensor:
    """For each run of entries that begins at one of `starts`, the sum of those rows of the table, scaled."""
    indices, offsets = (context.tensor(array.astype(np.int64, copy=False)) for array in (rows, starts))
    weights = context.tensor(scales).to(table.dtype)
    return torch.nn.functional.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights)


class _SparseProduct(torch.autograd.Function):
    """Sparse lines times a weight. Only the weight's rows that occur are read, and only they get a gradient.

    That gradient is sparse if the weight is the parameter `table`.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, x: Sparse, context: Context, table: Variable | None) -> Tensor:
        ctx.facts = (weight.shape, x, context, table)
        return _weighted_sums(weight.detach().reshape(x.shape[-1], -1), x.indices, x.values, x.indptr[:-1], context)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        shape, x, context, table = ctx.facts
        gradient = gradients[0]
        # The same kind of product with the transpose of `x`, of which only the lines that have entries are made.
        order = np.argsort(x.indices, kind="stable")
        columns = x.indices[order].astype(np.int64, copy=False)
        starts = np.flatnonzero(columns != np.concatenate([[-1], columns[:-1]]))
        rows, sums = columns[starts], _weighted_sums(gradient, x.line_of_entry[order], x.values[order], starts, context)
        if table is not None:
            if context.rows_read is not None:
                context.rows_read.setdefault(table, []).append(rows)
            found = by_rows(context.tensor(rows), sums.view(len(rows), *shape[1:]), shape)
        else:
            found = (
                gradient.new_zeros(x.shape[-1], sums.shape[1]).index_copy_(0, context.tensor(rows), sums).view(shape)
            )
        return found, None, None, None


@kernel("Times", "TransposeTimes", sparse=True, layouts=True)
def _times(instruction: Instruction, context: Context) -> Run:
    weight_slot, x_slot = instruction.inputs
    mapped, inner, outputs = product_sizes(instruction)
    transposed, result = instruction.op == "TransposeTimes", full_shape(instruction.output)
    sums_sequences = len(instruction.output.spec.axes) < max(len(slot.spec.axes) for slot in instruction.inputs)
    is_table = isinstance(weight_slot.origin, Parameter) and weight_slot.shape[:1] == (inner,) and not transposed
    table = weight_slot.origin if is_table and not x_slot.is_dense_input else None
    weight_rows = (-1,) * weight_slot.is_dynamic
    lines = (-1, mapped, inner) if weight_slot.is_dynamic and x_slot.is_dynamic else (-1, inner)

    def as_matrix(weight: Tensor) -> Tensor:
        if transposed:
            return weight.reshape(*weight_rows, outputs, inner).mT
        return weight.reshape(*weight_rows, inner, outputs)

    def run(weight: Any, x: Any, weight_layout: Layout | None, x_layout: Layout | None) -> Tensor:
        has_gaps, weight = isinstance(weight, Sparse) and transposed and outputs == 1, dense(weight, context)
        if isinstance(x, Sparse) and not weight_slot.is_dynamic:
            x = x.reshape((math.prod(x.shape) // inner, inner))
            product = _SparseProduct.apply(as_matrix(weight) if table is None else weight, x, context, table)
        else:
            factor, matrix = dense(x, context).reshape(lines), as_matrix(weight)
            # Sparse labels read only the scores that they name, so the others may be masked by minus infinity.
            product = (torch.where(matrix.mT == 0, 0, factor) if has_gaps else factor) @ matrix
        layout = weight_layout or x_layout
        if sums_sequences and layout is not None:
            return reduce_sequences("Sum", product.reshape(result), layout, context)
        return product.reshape(result)

    return run

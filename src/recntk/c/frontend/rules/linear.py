"""Matrix products. One with a constant matrix runs in the convolution kernel, any other in plain loops."""

from __future__ import annotations

import math

import numpy as np

from recntk.c.frontend.builder import Builder
from recntk.c.frontend.rules.table import Node, rule
from recntk.c.ir import Tensor, View


def _swapped(x: Tensor) -> Tensor:
    return x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _filter_bank(b: Builder, x: View, rows: np.ndarray) -> View | None:
    """The product with rows of which each weighs only a few neighbours, and none negatively. Others give None."""
    if x.grid or not 256 <= rows.size < 2**24 or np.count_nonzero(rows) * 8 > rows.size or not (rows >= 0).all():
        return None
    bands = [np.r_[np.argmax(row > 0), len(own := np.trim_zeros(row)), own] for row in rows]
    if sum(len(band) - 2 for band in bands) * 8 > rows.size:
        return None
    fields = {"rows": x.size // x.shape[-1], "inputs": x.shape[-1], "filters": len(rows)}
    return b.call("bank", (*x.shape[:-1], len(rows)), [x, np.concatenate(bands)], fields)


def _product(b: Builder, left: Tensor, right: Tensor) -> View:
    """The product of two stacks of matrices."""
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*stack, left.shape[-2], right.shape[-1])
    if isinstance(right, np.ndarray) and isinstance(left, View) and math.prod(right.shape[:-2]) == 1:
        weights = right.reshape(right.shape[-2:]).T
        return b.reshape(_filter_bank(b, left, weights) or b.dense(left, weights), shape)
    if isinstance(left, np.ndarray) and isinstance(right, View) and math.prod(left.shape[:-2]) == 1:
        flipped = _product(b, _swapped(right), _swapped(left))
        return b.reshape(_swapped(flipped), shape)
    rows = b.reshape(left, (*left.shape, 1))
    columns = b.reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    return b.reshape(b.reduce("Add", b.apply("Mul", columns, rows), [len(stack) + 1]), shape)


@rule("MatMul")
def _matmul(b: Builder, node: Node, left: Tensor, right: Tensor) -> View:
    def as_matrix(x: Tensor, shape: tuple[int, int]) -> Tensor:
        return x if x.ndim > 1 else x.reshape(shape) if isinstance(x, np.ndarray) else b.reshape(x, shape)

    first, second = as_matrix(left, (1, left.size)), as_matrix(right, (right.size, 1))
    if first.shape[-1] != second.shape[-2]:
        raise ValueError(f"shape {left.shape} cannot be multiplied by {right.shape}")
    result = _product(b, first, second)
    *stack, rows, columns = result.shape
    return b.reshape(result, stack + [rows] * (left.ndim > 1) + [columns] * (right.ndim > 1))


@rule("Gemm")
def _gemm(b: Builder, node: Node, left: Tensor, right: Tensor, bias: Tensor | None = None) -> View:
    left, right = _swapped(left) if node.get("transA") else left, _swapped(right) if node.get("transB") else right
    result, alpha, beta = _matmul(b, node, left, right), node.get("alpha", 1.0), node.get("beta", 1.0)
    if alpha != 1:
        result = b.apply("Mul", result, alpha)
    if bias is None:
        return result
    return b.apply("Add", result, bias * beta if isinstance(bias, np.ndarray) else b.apply("Mul", bias, beta))

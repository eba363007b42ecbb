"""Sparse tensors: compressed rows over the last axis, with a shape of any rank. They always lie in host memory."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cntk._base.shapes import Shape


def is_scipy_sparse(data: Any) -> bool:
    """Whether `data` is a SciPy sparse matrix, told without loading SciPy."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(data))


@dataclass(eq=False, slots=True)
class Sparse:
    """A tensor stored as a CSR matrix of `prod(shape[:-1])` lines by `shape[-1]` columns. Repeated entries add up."""

    shape: Shape
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @staticmethod
    def from_scipy(matrix: Any, shape: Shape | None = None) -> Sparse:
        """Share the arrays of a SciPy matrix, and give it another `shape` with the same last axis if asked."""
        matrix = matrix.tocsr()
        own = tuple(matrix.shape)
        if shape is not None and (shape[-1:] != own[-1:] or math.prod(shape) != math.prod(own)):
            raise ValueError(f"A sparse matrix of shape {own} cannot be seen as shape {shape}.")
        if matrix.nnz and not 0 <= matrix.indices.min() <= matrix.indices.max() < own[-1]:
            raise ValueError(f"A sparse matrix of shape {own} has the column index {matrix.indices.max()}.")
        return Sparse(shape or own, matrix.indptr, matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz])

    @staticmethod
    def one_hot(shape: Shape, indices: np.ndarray, dtype: Any) -> Sparse:
        """One entry of 1 on each line, or none where the index is negative."""
        present = indices >= 0
        kept = indices[present]
        return Sparse(shape, np.concatenate([[0], np.cumsum(present)]), kept, np.ones(len(kept), dtype))

    @staticmethod
    def concatenate(parts: Sequence[Sparse]) -> Sparse:
        """Join tensors along their first axis."""
        befores = np.cumsum([0, *(len(part.indices) for part in parts)])
        return Sparse(
            (sum(part.shape[0] for part in parts), *parts[0].shape[1:]),
            np.concatenate([[0], *(part.indptr[1:] + before for part, before in zip(parts, befores, strict=False))]),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.values for part in parts]),
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored values."""
        return self.values.dtype

    @property
    def ndim(self) -> int:
        """The rank."""
        return len(self.shape)

    @property
    def line_of_entry(self) -> np.ndarray:
        """For each stored value, the line of the matrix that it lies on."""
        return np.arange(len(self.indptr) - 1).repeat(self.indptr[1:] - self.indptr[:-1])

    def __len__(self) -> int:
        return self.shape[0]

    def astype(self, dtype: Any) -> Sparse:
        """The same entries in another element type."""
        return Sparse(self.shape, self.indptr, self.indices, self.values.astype(dtype))

    def copy(self) -> Sparse:
        """A tensor that shares no memory with this one."""
        return Sparse(self.shape, self.indptr.copy(), self.indices.copy(), self.values.copy())

    def reshape(self, shape: Shape) -> Sparse:
        """The same elements, in C order, under another shape of the same size."""
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"A sparse tensor of shape {self.shape} cannot be reshaped to {shape}.")
        if shape[-1:] == self.shape[-1:]:
            return Sparse(shape, self.indptr, self.indices, self.values)
        lines, columns = np.divmod(self.line_of_entry * self.shape[-1] + self.indices, shape[-1] if shape else 1)
        order = np.argsort(lines, kind="stable")
        indptr = np.searchsorted(lines[order], np.arange(math.prod(shape[:-1]) + 1))
        return Sparse(shape, indptr, columns[order], self.values[order])

    def take(self, rows: np.ndarray) -> Sparse:
        """The given rows of the first axis, in that order. A negative index gives a row of zeros."""
        if self.ndim == 1:
            return self.reshape((*self.shape, 1)).take(rows).reshape((len(rows),))
        per_row = math.prod(self.shape[1:-1])
        lines = (np.maximum(rows, 0)[:, None] * per_row + np.arange(per_row)).ravel()
        counts = (self.indptr[lines + 1] - self.indptr[lines]) * np.repeat(rows >= 0, per_row)
        indptr = np.concatenate([[0], np.cumsum(counts)])
        entries = np.arange(indptr[-1]) + np.repeat(self.indptr[lines] - indptr[:-1], counts)
        return Sparse((len(rows), *self.shape[1:]), indptr, self.indices[entries], self.values[entries])

    def toarray(self) -> np.ndarray:
        """The dense form."""
        dense = np.zeros(self.shape, self.dtype)
        width = self.shape[-1] if self.shape else 1
        np.add.at(dense.reshape(-1), self.line_of_entry * width + self.indices, self.values)
        return dense

    def tocsr(self) -> Any:
        """A copy as a SciPy CSR matrix, with all axes but the last flattened. SciPy has no float16."""
        from scipy.sparse import csr_matrix

        values = self.values.astype(np.promote_types(self.dtype, np.float32))
        size = (len(self.indptr) - 1, self.shape[-1] if self.shape else 1)
        return csr_matrix((values, self.indices.copy(), self.indptr.copy()), shape=size)

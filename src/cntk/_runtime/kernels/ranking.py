"""Kernels for ranking criteria. A query is a run of samples of one group, listed with the largest gain first."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._lower.program import Instruction
from cntk._runtime.context import Context
from cntk._runtime.kernel import Run, kernel
from cntk._values.layout import Layout

_SAME_GAIN = 1e-7


class _Queries:
    """The queries of a minibatch, ranked by score. Of equal scores, the one with less gain comes first."""

    def __init__(self, *operands: Tensor) -> None:
        self.scores, self.gains, groups = (x.numpy(force=True).astype(np.float64).ravel() for x in operands)
        if not len(self.scores) == len(self.gains) == len(groups):
            raise ValueError(
                f"A ranking needs a gain and a group for each of its {len(self.scores)} scores, "
                f"got {len(self.gains)} gains and {len(groups)} groups."
            )
        boundaries = np.flatnonzero(np.diff(np.trunc(groups))) + 1
        self.layout = layout = Layout(np.diff([0, *boundaries, len(groups)]))
        self.ranked = np.lexsort((self.gains, -self.scores, layout.sequence_of_row))
        by_place = 1 / np.log(layout.step_of_row + 2.0)
        self.discounts = np.empty_like(by_place)
        self.discounts[self.ranked] = by_place
        self.ideal = self.summed(self.gains * by_place)

    def summed(self, values: np.ndarray) -> np.ndarray:
        """The sum over each query."""
        return np.add.reduceat(values, self.layout.offsets[:-1])

    def lambdas(self) -> np.ndarray:
        """For each score, the pull of all its pairs: RankNet's gradient times what swapping the two does to NDCG."""
        layout, gains = self.layout, self.gains
        last = layout.offsets[1:][layout.sequence_of_row] - 1
        pairs = Layout(np.where(gains > gains[last], last - np.arange(layout.rows), 0))
        better = pairs.sequence_of_row
        worse = better + 1 + pairs.step_of_row
        gap = gains[better] - gains[worse]
        change = np.where(abs(gap) < _SAME_GAIN, 0, gap) * (self.discounts[better] - self.discounts[worse])
        swapped = np.exp(-np.logaddexp(0, self.scores[better] - self.scores[worse]))
        pull = swapped * abs(_share(change, self.ideal[layout.sequence_of_row[better]]))
        return np.bincount(worse, pull, layout.rows) - np.bincount(better, pull, layout.rows)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole != 0)


class _LambdaRank(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, gains: Tensor, groups: Tensor) -> Tensor:
        ctx.queries = queries = _Queries(scores, gains, groups)
        ctx.shape = scores.shape
        ndcg = _share(queries.summed(queries.gains * queries.discounts), queries.ideal)
        return scores.new_tensor((1 - ndcg.mean()) * 100 * len(scores))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        # The lambdas are no derivative of the value, and CNTK does not scale them by the gradient that arrives.
        return gradients[0].new_tensor(ctx.queries.lambdas()).view(ctx.shape), None, None


@kernel("LambdaRank")
def _lambda_rank(instruction: Instruction, context: Context) -> Run:
    return _LambdaRank.apply


@kernel("NDCG")
def _ndcg_at_1(instruction: Instruction, context: Context) -> Run:
    def run(scores: Tensor, gains: Tensor, groups: Tensor) -> Tensor:
        queries = _Queries(scores, gains, groups)
        heads = queries.layout.offsets[:-1]
        ndcg = _share(queries.gains[queries.ranked[heads]], queries.gains[heads])
        return scores.new_tensor(ndcg.mean() * 100 * len(scores))

    return run

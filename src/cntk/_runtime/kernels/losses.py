"""Kernels that compare predictions with targets: sample by sample, as rankings, or as aligned sequences."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._graph.primitives.losses import LAST_TOKEN, PENALTIES
from cntk._lower.program import Instruction
from cntk._lower.semantics import SMALLEST_CHANCE
from cntk._runtime.alignment import count_edits, ctc_occupancy
from cntk._runtime.kernel import Context, Run, broadcasting, elementwise_kernels, kernel, with_gradient
from cntk._runtime.kernels.elementwise import FUNCTIONS, floored_log
from cntk._runtime.kernels.sequences import layout_or_single
from cntk._values.layout import Layout
from cntk._values.transfers import upload

_SAME_GAIN = 1e-7
"""Two gains that differ by less make no pair in a ranking."""
_BEGINS = 2
"""CTC's label value on the first frame of a token."""
_IMPOSSIBLE = 1e11
"""The loss of a sequence whose labels have no alignment. CNTK takes its negative as the logarithm of 0."""


def _on_matrices(compare: Run, instruction: Instruction, count: int) -> Run:
    """Call `compare` with the first `count` operands broadcast together, each as a matrix with a line per sample."""
    slots, dynamic = instruction.inputs[:count], any(slot.is_dynamic for slot in instruction.inputs)
    aligned = broadcasting(torch.broadcast_tensors, slots, max(slot.rank for slot in slots))

    def run(*operands: Tensor) -> Tensor:
        try:
            tensors = aligned(*operands[:count])
        except RuntimeError:
            shapes = " and ".join(str(tuple(x.shape)) for x in operands[:count])
            raise ValueError(f"{instruction.op}: data of shapes {shapes} cannot be compared.") from None
        return compare(*(x.reshape(len(x) if dynamic else 1, -1) for x in tensors), *operands[count:])

    return run


def _logistic(chance: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    losses = -floored_log(target * chance + (1 - target) * (1 - chance))
    return losses.sum() if weight is None else (weight * losses).sum() / weight.sum() * len(weight)


def _logistic_gradients(gradient: Tensor, output: Tensor, chance: Tensor, target: Tensor, *weights: Tensor) -> Any:
    """As in CNTK, the gradient is that of the weighted sum, without the scaling that the value has."""
    right = target * chance + (1 - target) * (1 - chance)
    slope = gradient * (1 - 2 * target) / right.clamp(min=max(SMALLEST_CHANCE, torch.finfo(right.dtype).tiny))
    return (slope * weights[0], None, None) if weights else (slope, None)


def _misses(scores: Tensor, labels: Tensor, top: Tensor | int = 1) -> Tensor:
    """How many samples have their label outside the best `top`. Of equal scores the earlier counts as better."""
    wanted = labels.argmax(1, keepdim=True)
    own, earlier = scores.gather(1, wanted), torch.arange(scores.shape[1], device=scores.device) < wanted
    ahead = torch.where(earlier, scores >= own, scores > own).sum(1)
    return ((ahead >= top) | own[:, 0].isnan()).sum().to(scores.dtype)


_TOTALS: dict[str, Run] = {
    "SquaredError": lambda output, target: (output - target).square().sum(),
    # The gradient of the scores is the one for labels that sum to 1, whether they do or not.
    "CrossEntropyWithSoftmax": with_gradient(
        lambda scores, labels: -(labels * scores.log_softmax(1)).sum(),
        lambda g, y, scores, labels: (g * (scores.softmax(1) - labels), -g * scores.log_softmax(1)),
    ),
    "Logistic": with_gradient(_logistic, _logistic_gradients),
}


@kernel(*_TOTALS, any_size=True)
def _total(instruction: Instruction, context: Context) -> Run:
    return _on_matrices(_TOTALS[instruction.op], instruction, len(instruction.inputs))


@kernel("ClassificationError", any_size=True)
def _classification_error(instruction: Instruction, context: Context) -> Run:
    return _on_matrices(_misses, instruction, 2)


def _directions(x: Tensor) -> Tensor:
    """Each line scaled to length 1. A line of zeros stays so, and gets no gradient."""
    return x * FUNCTIONS["Reciprocal"](torch.linalg.vector_norm(x, dim=1, keepdim=True))


@kernel("CosDistance", any_size=True)
def _cosine(instruction: Instruction, context: Context) -> Run:
    shape = (-1,) if instruction.output.is_dynamic else ()
    return _on_matrices(lambda x, y: (_directions(x) * _directions(y)).sum(1).reshape(shape), instruction, 2)


def _partners(count: int, offsets: np.ndarray, layout: Layout | None) -> np.ndarray:
    """For each row, the rows that lie these offsets further on. Frames are counted step by step across sequences."""
    order = np.arange(count) if layout is None else np.argsort(layout.step_of_row, kind="stable")
    return order[(np.argsort(order)[:, None] + offsets) % count]


@kernel("CosDistanceWithNegativeSamples", layouts=True, any_size=True)
def _negative_samples(instruction: Instruction, context: Context) -> Run:
    (width,) = instruction.output.shape
    directions = _on_matrices(lambda x, y: (_directions(x), _directions(y)), instruction, 2)

    def run(x: Tensor, y: Tensor, shift: Tensor, count: Tensor, *layouts: Layout | None) -> Tensor:
        x, y = directions(x, y)
        offsets = np.array([0, *range(int(shift), int(shift) + width - 1)])
        partners = context.tensor(_partners(len(x), offsets, layouts[0] or layouts[1]))
        cosines = torch.linalg.vecdot(x[:, None], y[partners])
        return cosines if instruction.output.is_dynamic else cosines[0]

    return run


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
        return scores.new_full((), (1 - ndcg.mean()) * 100 * len(scores))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        # The lambdas are no derivative of the value, and CNTK does not scale them by the gradient that arrives.
        return upload(ctx.queries.lambdas(), gradients[0].device).to(gradients[0]).view(ctx.shape), None, None


@kernel("LambdaRank")
def _lambda_rank(instruction: Instruction, context: Context) -> Run:
    return _LambdaRank.apply


@kernel("NDCG")
def _ndcg_at_1(instruction: Instruction, context: Context) -> Run:
    def run(scores: Tensor, gains: Tensor, groups: Tensor) -> Tensor:
        queries = _Queries(scores, gains, groups)
        heads = queries.layout.offsets[:-1]
        ndcg = _share(queries.gains[queries.ranked[heads]], queries.gains[heads])
        return scores.new_full((), ndcg.mean() * 100 * len(scores))

    return run


elementwise_kernels({"LabelsToGraph": lambda labels: labels})


def _align(scores: np.ndarray, tokens: np.ndarray, begins: np.ndarray, blank: int, delay: int) -> tuple[float, Any]:
    """The loss of one sequence of log probabilities, and its gradient before the softmax."""
    chain = np.full(2 * len(tokens) + 1, blank)
    chain[1::2] = tokens
    may_skip = chain != blank
    may_skip[2:] &= chain[2:] != chain[:-2]
    emitted = np.ascontiguousarray(scores[:, chain], np.float64)
    # With a delay, CNTK allows the closing blank only in the first `delay` frames and on the last one.
    closes_late = len(tokens) > 0 and 0 < delay < len(scores)
    if closes_late:
        emitted[delay:-1, -1] = -np.inf
    if delay >= 0:
        # A token, and the blank before it, must be over soon after the labels have gone on to the next.
        deadline = np.full(len(chain), len(scores))
        deadline[:-3] = np.repeat(begins[1:], 2) + delay - (chain[:-3] == blank)
        deadline[-3:-1] += delay - (chain[-3:-1] == blank)
        emitted[np.arange(len(scores))[:, None] > deadline] = -np.inf
    total, share = ctc_occupancy(emitted, may_skip)
    if total == -np.inf:
        return _IMPOSSIBLE, 0
    if closes_late:
        # Its gradient also treats the last frame as the last token's, which trained models have followed.
        share[-1, -2:] = 1, 0
    gradient = np.exp(scores)
    np.subtract.at(gradient.T, chain, share.T.astype(gradient.dtype))
    return -total, gradient


class _Ctc(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, labels: Tensor, features: Tensor, layout: Layout, attrs: Mapping[str, Any]) -> Tensor:
        log_probabilities = features.log_softmax(1, dtype=torch.promote_types(features.dtype, torch.float32))
        scores = log_probabilities.numpy(force=True)
        marks, tokens = (part.numpy(force=True) for part in labels.max(1))
        blank = scores.shape[1] - 1 if attrs["BlankTokenId"] == LAST_TOKEN else int(attrs["BlankTokenId"])
        total, gradient = 0.0, np.empty_like(scores)
        for span in map(slice, layout.offsets[:-1], layout.offsets[1:]):
            begins = np.flatnonzero(marks[span] == _BEGINS)
            loss, gradient[span] = _align(scores[span], tokens[span][begins], begins, blank, attrs["DelayConstraint"])
            total += loss
        of_features = upload(gradient, features.device).to(features)
        ctx.gradients = (log_probabilities if labels.requires_grad else None, of_features)
        return log_probabilities.new_full((), total).to(features)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        log_probabilities, of_features = ctx.gradients
        # The labels get the gradient that they have in a cross entropy, as in CNTK.
        of_labels = None if log_probabilities is None else -gradients[0] * log_probabilities.to(of_features)
        return of_labels, gradients[0] * of_features, None, None


@kernel("ForwardBackward", layouts=True)
def _ctc(instruction: Instruction, context: Context) -> Run:
    def run(labels: Tensor, features: Tensor, own: Layout | None, given: Layout | None) -> Tensor:
        own, layout = layout_or_single(own, len(labels)), layout_or_single(given, len(features))
        if not own.same_lengths(layout):
            raise ValueError(
                f"forward_backward needs a label for each frame, but the labels have the lengths "
                f"{own.lengths.tolist()} and the features {layout.lengths.tolist()}."
            )
        return _Ctc.apply(labels.reshape(layout.rows, -1), features.reshape(layout.rows, -1), layout, instruction.attrs)

    return run


def _transcripts(x: Tensor, given: Layout | None, attrs: Mapping[str, Any]) -> list[np.ndarray]:
    """The best class of each frame, without the repeats and tokens that are not to count, for each sequence."""
    layout, tokens = layout_or_single(given, len(x)), x.reshape(len(x), -1).argmax(1).numpy(force=True)
    kept = ~np.isin(tokens, attrs["TokensToIgnore"])
    if attrs["SquashInputs"]:
        kept &= (layout.step_of_row == 0) | (tokens != np.roll(tokens, 1))
    return np.split(tokens[kept], kept.cumsum()[layout.offsets[1:-1] - 1])


@kernel("EditDistanceError", layouts=True, any_size=True)
def _edit_distance(instruction: Instruction, context: Context) -> Run:
    attrs = instruction.attrs
    penalties = np.array([attrs[key] for key in PENALTIES], np.float32)

    def run(a: Tensor, b: Tensor, a_layout: Layout | None, b_layout: Layout | None) -> Tensor:
        sources, targets = _transcripts(a, a_layout, attrs), _transcripts(b, b_layout, attrs)
        if len(sources) != len(targets):
            raise ValueError(f"edit_distance_error cannot compare {len(sources)} sequences with {len(targets)}.")
        edits = sum(count_edits(*pair, penalties) for pair in zip(sources, targets, strict=True))
        return context.tensor(np.array(edits * len(a) / max(sum(map(len, targets)), 1))).to(a.dtype)

    return run

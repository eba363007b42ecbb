"""Kernels for criteria that align sequences: CTC and the edit distance."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._graph.primitives.structured import LAST_TOKEN, PENALTIES
from cntk._lower.program import Instruction
from cntk._runtime.alignment import count_edits, ctc_occupancy
from cntk._runtime.context import Context
from cntk._runtime.kernel import Run, kernel
from cntk._runtime.kernels.selecting import layout_or_single
from cntk._values.layout import Layout

_BEGINS = 2
"""The label value on the first frame of a token."""
_IMPOSSIBLE = 1e11
"""The loss of a sequence whose labels have no alignment. CNTK takes its negative as the logarithm of 0."""


@kernel("LabelsToGraph", any_size=True)
def _labels(instruction: Instruction, context: Context) -> Run:
    return lambda labels: labels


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
    total, share = ctc_occupancy.compiled(emitted, may_skip)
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
        ctx.gradients = (log_probabilities if labels.requires_grad else None, torch.from_numpy(gradient).to(features))
        return features.new_tensor(total)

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
        edits = sum(count_edits.compiled(*pair, penalties) for pair in zip(sources, targets, strict=True))
        return a.new_tensor(edits * len(a) / max(sum(map(len, targets)), 1))

    return run

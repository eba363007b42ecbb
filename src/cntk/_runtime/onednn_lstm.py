"""Running an LSTM over sequences of any lengths on oneDNN's kernel, which takes only sequences of one length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

_LEAST_FILL = 0.5
"""The share of real frames in what the kernel is given, so memory and time follow the number of frames."""


def _stretches(counts: np.ndarray) -> Iterator[np.ndarray]:
    """Cut the steps into runs that are full enough. Each has under half the sequences of the one before."""
    while len(counts):
        is_full = counts.cumsum() >= _LEAST_FILL * counts[0] * np.arange(1, len(counts) + 1)
        stretch, counts = np.split(counts, [is_full.sum()])
        yield stretch


def run_lstm(
    frames: Tensor, counts: Sequence[int], states: Sequence[Tensor], weights: Sequence[Tensor], training: bool
) -> Tensor:
    """The outputs for frames in step order, with `counts` at each step, from two states `[1, sequences, size]`.

    Padding comes after a sequence's end, so it changes nothing, and a sequence that goes on has had none.
    """
    stretches, outputs = list(_stretches(np.array(counts))), []
    parts = frames.split([int(stretch.sum()) for stretch in stretches]) if len(stretches) > 1 else [frames]
    for stretch, part in zip(stretches, parts, strict=True):
        steps, lanes = len(stretch), int(stretch[0])
        places = torch.from_numpy(np.flatnonzero(np.arange(lanes) < stretch[:, None]))
        cells = part.new_zeros(steps * lanes, part.shape[1]).index_copy_(0, places, part).view(steps, lanes, -1)
        states = [state[:, :lanes] if state.shape[1] > lanes else state for state in states]
        padded, *states = torch.lstm(cells, states, list(weights), True, 1, 0.0, training, False, False)
        outputs.append(padded.flatten(0, 1).index_select(0, places))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

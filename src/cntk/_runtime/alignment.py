"""Dynamic programs that align two sequences. They are only ever run `compiled`."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk._readers.jit import Loop


@Loop
def ctc_occupancy(emitted: np.ndarray, may_skip: np.ndarray) -> tuple[float, np.ndarray]:
    """The log probability of all paths through a CTC chain, and the share of them in each state at each frame.

    `emitted[frame, state]` is a log probability. A path stays, moves on by one, or moves on by two into a state that
    `may_skip` marks. It begins in one of the first two states and ends in one of the last two.
    """

    def log_sum(a: Any, b: Any, c: Any) -> float:
        top = max(a, b, c)
        return top if top == -np.inf else top + np.log(np.exp(a - top) + np.exp(b - top) + np.exp(c - top))

    frames, states = emitted.shape
    # Two columns that no path reaches lie before the states here, and after them in `onward`.
    arrived = np.full((frames + 1, states + 2), -np.inf)
    arrived[0, 2] = 0.0
    for frame in range(frames):
        for state in range(states):
            skipped = arrived[frame, state] if may_skip[state] else -np.inf
            before = log_sum(arrived[frame, state + 2], arrived[frame, state + 1], skipped)
            arrived[frame + 1, state + 2] = before + emitted[frame, state]
    total = log_sum(arrived[frames, states + 1], arrived[frames, states], -np.inf)
    share = np.zeros((frames, states))
    if total == -np.inf:
        return total, share
    onward = np.full(states + 2, -np.inf)
    onward[states - 1] = 0.0
    for frame in range(frames - 1, -1, -1):
        for state in range(states):
            skipped = onward[state + 2] if state + 2 < states and may_skip[state + 2] else -np.inf
            after = log_sum(onward[state], onward[state + 1], skipped)
            share[frame, state] = np.exp(arrived[frame + 1, state + 2] + after - total)
            onward[state] = after + emitted[frame, state]
    return total, share


@Loop
def count_edits(source: np.ndarray, target: np.ndarray, penalties: np.ndarray) -> int:
    """How many edits the cheapest way from `source` to `target` has.

    `penalties` are those of a substitution, a deletion and an insertion. Ties go to substituting, then to inserting.
    """
    edits = np.arange(len(target) + 1)
    cost = edits.astype(np.float32) * penalties[2]
    for row in range(len(source)):
        corner_cost, corner_edits = cost[0], edits[0]
        cost[0], edits[0] = np.float32(row + 1) * penalties[1], row + 1
        for column in range(1, len(target) + 1):
            best, count = corner_cost, corner_edits
            corner_cost, corner_edits = cost[column], edits[column]
            if source[row] != target[column - 1]:
                best, count = best + penalties[0], count + 1
                if cost[column - 1] + penalties[2] < best:
                    best, count = cost[column - 1] + penalties[2], edits[column - 1] + 1
                if corner_cost + penalties[1] < best:
                    best, count = corner_cost + penalties[1], corner_edits + 1
            cost[column], edits[column] = best, count
    return edits[-1]

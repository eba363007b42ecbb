"""The scalar loops of connectionist temporal classification and of the edit distance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cntk._native.scalar_loops import Loop


@Loop
def _follow_paths(emitted: Any, may_skip: Any, reached: Any) -> None:
    """For each frame, the log probability of getting to each state, with the frame's own emission left out.

    `reached` has a row for each frame, and minus infinity where it has not been set. Its first row is given.
    """
    states = len(may_skip)
    for at in range(states, len(reached)):
        state, before = at % states, at - states
        stay = reached[before] + emitted[before]
        move = reached[before - 1] + emitted[before - 1] if state else -math.inf
        skip = reached[before - 2] + emitted[before - 2] if state > 1 and may_skip[state] else -math.inf
        top, whole = max(stay, max(move, skip)), stay + move + skip
        if whole != whole:
            reached[at] = math.nan
        elif top != -math.inf:
            reached[at] = top + math.log(math.exp(stay - top) + math.exp(move - top) + math.exp(skip - top))


def _reached(emitted: np.ndarray, may_skip: np.ndarray) -> np.ndarray:
    reached = np.full(emitted.shape, -np.inf)
    reached[0, :2] = 0
    _follow_paths.suited_to(4 * reached.size)(emitted.flatten(), may_skip.copy(), reached.reshape(-1))
    return reached


@np.errstate(all="ignore")
def ctc_occupancy(emitted: np.ndarray, may_skip: np.ndarray) -> tuple[float, np.ndarray]:
    """The log probability of all paths through a CTC chain, and the share of them in each state at each frame.

    `emitted[frame, state]` is a log probability. A path stays, moves on by one, or moves on by two into a state that
    `may_skip` marks. It begins in one of the first two states and ends in one of the last two.
    """
    arrived = _reached(emitted, may_skip) + emitted
    total = float(np.logaddexp.reduce(arrived[-1, -2:]))
    if total == -np.inf:
        return total, np.zeros(emitted.shape)
    onward = _reached(emitted[::-1, ::-1], np.roll(may_skip[::-1], 2))[::-1, ::-1]
    return total, np.exp(arrived + onward - total)


@Loop
def _edit_rows(source: Any, target: Any, penalties: Any, cost: Any, edits: Any, sums: Any) -> None:
    """Take `cost` and `edits` from the table's first row to its last. `sums` rounds three costs as they do."""
    for row in range(len(source)):
        corner_cost, corner_edits = cost[0], edits[0]
        cost[0], edits[0] = (row + 1) * penalties[1], row + 1
        for column in range(1, len(target) + 1):
            best, count = corner_cost, corner_edits
            corner_cost, corner_edits = cost[column], edits[column]
            if source[row] != target[column - 1]:
                sums[0], sums[1] = best + penalties[0], cost[column - 1] + penalties[2]
                sums[2] = corner_cost + penalties[1]
                best, count = sums[0], count + 1
                if sums[1] < best:
                    best, count = sums[1], edits[column - 1] + 1
                if sums[2] < best:
                    best, count = sums[2], corner_edits + 1
            cost[column], edits[column] = best, count


def count_edits(source: np.ndarray, target: np.ndarray, penalties: np.ndarray) -> int:
    """How many edits the cheapest way from `source` to `target` has.

    `penalties` are those of a substitution, a deletion and an insertion. Ties go to substituting, then to inserting.
    """
    edits = np.arange(len(target) + 1)
    cost, sums = edits.astype(np.float32) * penalties[2], np.empty(3, np.float32)
    _edit_rows.suited_to(2 * len(source) * len(target))(source, target, penalties, cost, edits, sums)
    return int(edits[-1])

"""Before any exchange each worker says what it has come for, and all draw the same conclusion from the answers.

So workers that are out of step get an error and never a hang, and one that waits can still do its part for the others:
under block momentum they take their steps apart, and reach a checkpoint or the end of their data at different times.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple


class Purpose(enum.IntEnum):
    """What a worker has come for."""

    STEP = 0
    BLOCK_END = 1
    IDLE = 2
    """It has no data for now, and is back in its session after each handshake."""
    DRAINED = 3
    """It has no more data, and stays until training is over or a checkpoint is due."""
    SUMMARY = 4
    CHECKPOINT = 5
    TEST = 6
    BARRIER = 7
    LEAVE = 8
    START = 9


class Request(NamedTuple):
    """A purpose, and the number of the learner that it concerns."""

    purpose: Purpose
    learner: int = 0


class Verdict(enum.Enum):
    """What happens next."""

    GO = "All have come for the same."
    AVERAGE = "All end a learner's block."
    FINISH = "All end a learner's last block."
    RECOUNT = "All bring a learner's counts up to date, so that those without data see a checkpoint due."
    AGAIN = "An idle worker may yet come for the same as the others."
    SKIP = "A summary does without the other workers."
    CLASH = "The workers are out of step."


_DOING = {
    Purpose.STEP: "is training",
    Purpose.BLOCK_END: "is training",
    Purpose.IDLE: "is training without data",
    Purpose.DRAINED: "is training without data",
    Purpose.SUMMARY: "is summarizing its progress",
    Purpose.CHECKPOINT: "is saving a checkpoint",
    Purpose.TEST: "is testing",
    Purpose.BARRIER: "is at a barrier or restoring a checkpoint",
    Purpose.LEAVE: "has called finalize()",
    Purpose.START: "is starting to train",
}


def decide(requests: Sequence[Request]) -> tuple[Verdict, int]:
    """The verdict on every worker's request, and the learner that it concerns."""
    purposes = {request.purpose for request in requests}

    def first(*wanted: Purpose) -> int:
        return min(request.learner for request in requests if request.purpose in wanted)

    if Purpose.LEAVE in purposes and len(purposes) > 1:
        return Verdict.CLASH, 0
    if Purpose.BLOCK_END in purposes:
        return Verdict.AVERAGE, first(Purpose.BLOCK_END)
    if purposes <= {Purpose.IDLE, Purpose.DRAINED}:
        return Verdict.FINISH, first(*purposes)
    if len(set(requests)) == 1:
        return Verdict.GO, requests[0].learner
    if Purpose.IDLE in purposes:
        return Verdict.AGAIN, 0
    if Purpose.SUMMARY in purposes:
        return Verdict.SKIP, 0
    if Purpose.DRAINED in purposes:
        return Verdict.RECOUNT if Purpose.CHECKPOINT in purposes else Verdict.FINISH, first(Purpose.DRAINED)
    return Verdict.CLASH, 0


def is_served(own: Request, verdict: Verdict, learner: int) -> bool:
    """Whether a worker has got what it came for. If not, it asks again."""
    match own.purpose:
        case Purpose.IDLE:
            return True
        case Purpose.BLOCK_END:
            return learner == own.learner
        case Purpose.DRAINED:
            return verdict is Verdict.RECOUNT or (verdict is Verdict.FINISH and learner == own.learner)
        case Purpose.SUMMARY:
            return verdict in (Verdict.GO, Verdict.SKIP)
    return verdict is Verdict.GO


def describe_clash(requests: Sequence[Request]) -> str:
    """The message for workers that are out of step."""
    other = next(rank for rank, request in enumerate(requests) if request != requests[0])
    first, second = _DOING[requests[0].purpose], _DOING[requests[other].purpose]
    return (
        f"The workers are out of step: worker 0 {first}, but worker {other} {second}"
        f"{' with another learner' if first == second else ''}. All must make the same calls in the same order, and "
        "one that has no data must still call train_minibatch({})."
    )

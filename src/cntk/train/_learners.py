"""A trainer's learners, local or distributed, as the one thing that the trainer deals with."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from cntk._graph.variables import Parameter
from cntk._workers.group import Group
from cntk._workers.handshake import Purpose, Request, Verdict
from cntk.learners._learner import Gradients, LearnerBase, Step
from cntk.logging._writer import ProgressWriter, Totals
from cntk.train._losses import Total
from cntk.train.distributed import DistributedLearner

if TYPE_CHECKING:
    from cntk.train.distributed._block_momentum import BlockMomentum


class Learners:
    """Learners that each take their share of the gradients of `parameters`. The `leader`'s counts are reported."""

    distributed_after = 0
    """Until so many samples have been seen, every worker reads all the data."""
    minibatch_scale = 1
    """The factor on a session's minibatch size once the workers share the data."""

    def __init__(self, learners: tuple[LearnerBase, ...], writers: Sequence[ProgressWriter]) -> None:
        self.all, self.leader, self.group = learners, learners[0], Group()
        self.parameters = tuple(parameter for learner in learners for parameter in learner._learned)
        bounds = itertools.pairwise(itertools.accumulate((len(each._learned) for each in learners), initial=0))
        self._shares = [(learner, slice(*bound)) for learner, bound in zip(learners, bounds, strict=True)]
        self._writers, self._is_in_session = writers, False
        for learner in learners:
            learner.add_progress_writers(writers)

    def step(self, gradients: Gradients, step: Step) -> bool:
        """Step every learner, and say whether any has learnt."""
        updated = False
        for learner, share in self._shares:
            updated |= learner._step(gradients[share], step)
        return updated

    def pool(self, totals: Totals) -> Totals:
        """The loss and metric for a summary, from those of this worker's steps."""
        return totals

    @contextlib.contextmanager
    def in_session(self) -> Iterator[None]:
        """While this lasts, a worker without data returns from each exchange, to do what has become due."""
        self._is_in_session = True
        try:
            yield
        finally:
            self._is_in_session = False


class DistributedLearners(Learners):
    """The same for distributed learners. The leader is the metric aggregator, and takes its step first."""

    leader: DistributedLearner

    def __init__(self, learners: tuple[LearnerBase, ...], writers: Sequence[ProgressWriter]) -> None:
        super().__init__(learners, writers)
        own = [(learner, share) for learner, share in self._shares if isinstance(learner, DistributedLearner)]
        if len(own) < len(learners):
            raise ValueError("A trainer's learners must be all distributed or all local, or the workers would drift.")
        if len(starts := sorted({learner._after for learner, _ in own})) > 1:
            raise ValueError(f"A trainer's learners must have the same distributed_after, got {starts}.")
        self._ordered = sorted(own, key=lambda pair: not pair[0].is_metric_aggregator())
        self.leader = self._ordered[0][0]
        self.leader.set_as_metric_aggregator()
        self.group, self.distributed_after = self.leader._group, starts[0]
        self.minibatch_scale = own[-1][0].minibatch_size_scale_factor()
        self._blocks = [cast("BlockMomentum", learner) for learner, _ in self._ordered if learner._steps_apart]
        self._pools = self.leader._steps_apart and self.group.count > 1
        self._loss, self._metric, self._samples, self._synced_at = Total(), Total(), 0, 0

    def step(self, gradients: Gradients, step: Step) -> bool:
        """Step every learner. `step` ends up with the leader's figures."""
        own, before, updated = replace(step), self.leader._samples_seen, False
        for learner, share in self._ordered:
            if own.samples or learner not in self._blocks:
                updated |= learner._step(gradients[share], step if learner is self.leader else replace(own))
            elif learner is self._blocks[0]:
                updated |= self._wait()
        if self._pools:
            self._loss.add(step.loss)
            self._metric.add(step.metric)
            self._samples += step.samples
        seen = self.leader._samples_seen
        if seen - before > own.samples:
            for writer in self._writers:
                writer._after_sync(seen - min(self._synced_at, before))
            self._synced_at = seen
        return updated

    def _wait(self) -> bool:
        """One learner waits for all that use block momentum, as it also serves the others' blocks."""
        first, *others = self._blocks
        goes_on = first._wait(Purpose.IDLE if self._is_in_session else Purpose.DRAINED)
        for learner in others if not goes_on and first._samples_seen >= self.distributed_after else ():
            learner._end_block()
        return goes_on

    def pool(self, totals: Totals) -> Totals:
        """Under block momentum, the means of all workers times this one's samples, which its writers divide by."""
        if not self._pools:
            return totals
        own = self._samples
        verdict, rows = self.group.handshake(Request(Purpose.SUMMARY), own, self._loss.read(), self._metric.read())
        self._loss, self._metric, self._samples = Total(), Total(), 0
        if verdict is not Verdict.GO:
            return totals
        self.leader._serve(Verdict.RECOUNT)
        samples, loss, metric = (sum(column) for column in zip(*rows, strict=True))
        return lambda: (loss * own / samples, metric * own / samples)


def as_learners(given: Any, parameters: Sequence[Parameter], writers: Sequence[ProgressWriter]) -> Learners:
    """One learner or several, for a graph with these parameters."""
    learners = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not learners:
        raise ValueError("A trainer needs at least one learner.")
    known, left = set(parameters), set(parameters)
    for learner in learners:
        if not isinstance(learner, LearnerBase):
            raise TypeError(f"Expected a learner, such as sgd(...) gives; got {learner!r}.")
        for parameter in learner._learned:
            if parameter not in left:
                problem = "belongs to two learners" if parameter in known else "is in neither model nor criterion"
                raise ValueError(f"{parameter} {problem}.")
            left.remove(parameter)
    if left:
        print(f"Note: no learner has {len(left)} of the model's parameters; they stay as they are.", file=sys.stderr)
    is_distributed = any(isinstance(learner, DistributedLearner) for learner in learners)
    return (DistributedLearners if is_distributed else Learners)(learners, writers)

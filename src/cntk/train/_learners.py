"""A trainer's distributed learners and the workers behind them, as the one thing that the trainer deals with."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from cntk._workers.handshake import Purpose, Request, Verdict
from cntk.eval._totals import Total
from cntk.learners._learner import Gradients, LearnerBase, Step, Workers
from cntk.logging._writer import ProgressWriter
from cntk.train.distributed._block_momentum import BlockMomentum
from cntk.train.distributed._learner import DistributedLearner


class DistributedLearners(Workers):
    """`leader` is the learner whose counts, loss and metric are reported. It takes its step first."""

    def __init__(self, shares: Sequence[tuple[LearnerBase, slice]], writers: Sequence[ProgressWriter]) -> None:
        own = [(learner, share) for learner, share in shares if isinstance(learner, DistributedLearner)]
        if len(own) < len(shares):
            raise ValueError("A trainer's learners must be all distributed or all local, or the workers would drift.")
        if len(starts := sorted({learner._after for learner, _ in own})) > 1:
            raise ValueError(f"A trainer's learners must have the same distributed_after, got {starts}.")
        self._shares = sorted(own, key=lambda pair: not pair[0].is_metric_aggregator())
        self.leader, self._writers = self._shares[0][0], writers
        self.leader.set_as_metric_aggregator()
        self._blocks = [learner for learner, _ in self._shares if isinstance(learner, BlockMomentum)]
        self._group = self.leader._group
        self.rank, self.count, self.distributed_after = self._group.rank, self._group.count, starts[0]
        self.minibatch_scale = own[-1][0].minibatch_size_scale_factor()
        self._without_data = Purpose.DRAINED
        self._pools = isinstance(self.leader, BlockMomentum) and self.count > 1
        self._loss, self._metric, self._samples = Total(), Total(), 0
        self._synced_at = 0

    def _step(self, gradients: Gradients, step: Step) -> bool:
        """Step every learner. `step` ends up with the leader's figures."""
        own, before, updated = replace(step), self.leader._samples_seen, False
        for learner, share in self._shares:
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
        goes_on = first._wait(self._without_data)
        for learner in others if not goes_on and first._samples_seen >= self.distributed_after else ():
            learner._end_block()
        return goes_on

    @contextlib.contextmanager
    def in_session(self) -> Iterator[None]:
        """While this lasts, a worker without data returns from each exchange, to do what has become due."""
        self._without_data = Purpose.IDLE
        try:
            yield
        finally:
            self._without_data = Purpose.DRAINED

    def pool(self, totals: Callable[[], tuple[float, float]]) -> Callable[[], tuple[float, float]]:
        """Under block momentum, the means of all workers times this one's samples, which its writers divide by."""
        if not self._pools:
            return totals
        own = self._samples
        verdict, rows = self._group.handshake(Request(Purpose.SUMMARY), own, self._loss.read(), self._metric.read())
        self._loss, self._metric, self._samples = Total(), Total(), 0
        if verdict is not Verdict.GO:
            return totals
        self.leader._serve(Verdict.RECOUNT)
        samples, loss, metric = (sum(column) for column in zip(*rows, strict=True))
        return lambda: (loss * own / samples, metric * own / samples)

    def all_reduce(self, numbers: Sequence[float]) -> Sequence[float]:
        """Each number summed over the workers."""
        return self._group.all_reduce(numbers)

    def barrier(self) -> None:
        """Wait for all workers."""
        self._group.barrier()

    def on_main(self, state: dict[str, Any], action: Callable[[list[dict[str, Any]]], None]) -> None:
        """Call `action` on worker 0, with every worker's `state`. All wait, and all get an error if it fails."""
        from cntk._formats.v2.dictionary import read_dictionary, write_dictionary

        if self.count == 1:
            return action([state])
        message, collectives = io.BytesIO(), self._group.collectives
        write_dictionary(message, state)
        self._group.handshake(Request(Purpose.CHECKPOINT))
        states = collectives.send_to_main(message.getvalue())
        try:
            if not self.rank:
                action([read_dictionary(each) for each in states])
        except Exception as error:
            collectives.broadcast_bytes(f"{type(error).__name__}: {error}".encode(errors="replace"))
            raise
        if failure := collectives.broadcast_bytes(b""):
            raise RuntimeError(f"Worker 0 could not write the checkpoint. {failure.decode()}")

"""Training on the minibatches of an epoch, with the lines of progress that it logs."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from cntk._graph.variables import Variable
from cntk._readers.sampler import ALONE, Partition
from cntk._workers.group import Group
from cntk.learners._learner import Gradients, LearnerBase, Step
from cntk.ops import combine
from cntk.train.trainer import Trainer
from recntk.brainscript.figures import Criteria, Figure, Tally, decimals, gains, listed
from recntk.brainscript.log import log
from recntk.brainscript.readers.epochs import Minibatch, packed_size
from recntk.brainscript.training.learners import EpochLearner
from recntk.brainscript.training.parallel import Sharing
from recntk.brainscript.training.settings import Settings

if TYPE_CHECKING:
    from cntk._lower.execution import Pass
    from cntk._runtime.program_cache import Feeds


class _Trainer(Trainer):
    """A trainer with any number of metrics, which counts a minibatch's samples as the command does.

    For a criterion that is a sum, momentum, clipping and penalties go by the room that the features would take up in
    parallel lanes.
    """

    def __init__(self, criteria: Criteria, features: Sequence[str], learners: Sequence[LearnerBase]) -> None:
        loss, *metrics = criteria.variables
        super().__init__(combine(list(dict.fromkeys(metrics))) if metrics else None, loss, list(learners))
        self._first_metric, self._outputs = len(self._outputs), (*self._outputs, *metrics)
        sizing = [variable for variable in criteria.inputs if variable.name in features] or criteria.inputs
        self._sizing = sizing if criteria.are_sums[0] else []

    def take(self, minibatch: Minibatch, tally: Tally) -> None:
        """One step."""
        self._minibatch, self._tally = minibatch, tally
        self.train_minibatch(minibatch.feeds)

    def _backward(self, feeds: Feeds, step: Step, outputs: tuple[Variable, ...]) -> tuple[Pass, Gradients]:
        run, gradients = super()._backward(feeds, step, outputs)
        minibatch = self._minibatch
        self._tally.add([run.values[0], *run.values[self._first_metric :]], minibatch)
        if self._sizing:
            step.samples = minibatch.slots or max([packed_size(minibatch.columns[one].layout) for one in self._sizing])
        return run, gradients

    def wait_for_others(self) -> None:
        """Takes part in the steps of workers that still have data."""
        while self.train_minibatch({}) or self.previous_minibatch_sample_count:
            pass


class Steps:
    """A network's learners at work, alone or with other workers."""

    def __init__(
        self,
        settings: Settings,
        criteria: Criteria,
        features: Sequence[str],
        learners: list[EpochLearner],
        group: Group,
    ) -> None:
        self._settings, self._criteria, self._features, self._learners = settings, criteria, features, learners
        self._group, self.sharing = group, Sharing(settings.block, group)
        self._mode: tuple[str, int] | None = None
        self._joined: list[LearnerBase] = []
        self._blocks: list[dict[str, Any]] = []
        """The saved state of block momentum, until there are learners to take it."""
        self.board: Any = None
        if settings.board_folder and not group.rank:
            from cntk.logging import TensorBoardProgressWriter

            self.board = TensorBoardProgressWriter(log_dir=settings.board_folder)

    def partition(self, epoch: int) -> Partition:
        """This worker's part of an epoch's data."""
        return ALONE if self.sharing.mode(epoch)[0] == "None" else Partition(self._group.count, self._group.rank)

    def state(self) -> dict[str, Any]:
        """What the learners hold. All workers must ask."""
        joined = self._joined if self._mode and self._mode[0] != "None" else ()
        states = [dict(learner.create_checkpoint()) for learner in joined]
        blocks = states if self._mode and self._mode[0] == "BlockMomentumSGD" else self._blocks
        return {"local": [dict(learner.create_checkpoint()) for learner in self._learners], "blocks": blocks}

    def restore(self, state: dict[str, Any] | None) -> None:
        """Goes back to a `state`, or to the start."""
        if state and len(state["local"]) != len(self._learners):
            raise ValueError("The checkpoint was made with another disableRegInBatchNormalization.")
        for at, learner in enumerate(self._learners):
            if state:
                learner.restore_from_checkpoint(state["local"][at])
            else:
                learner.reset_smoothed_gradients()
        self._blocks = list(state["blocks"]) if state else []
        if self._mode and self._mode[0] != "None":
            self._mode = None

    def forget_programs(self) -> None:
        """Has the graph compiled anew, after its nodes' attributes have changed."""
        self._is_stale = True

    def _prepare(self, epoch: int, rate: float, momentum: float) -> None:
        if self._mode != (mode := self.sharing.mode(epoch)):
            joined = self.sharing.joined(self._learners, epoch)
            for learner, state in zip(joined, self._blocks if mode[0] == "BlockMomentumSGD" else (), strict=False):
                learner.restore_from_checkpoint(state)
            self._mode, self._joined, self._is_stale = mode, joined, True
        if self._is_stale:
            self._trainer, self._is_stale = _Trainer(self._criteria, self._features, self._joined), False
        for learner in self._learners:
            learner.begin_epoch(rate, momentum)

    def run(
        self, epoch: int, rate: float, momentum: float, minibatches: Iterable[Minibatch], report: Report | None = None
    ) -> list[Figure]:
        """Trains on minibatches, and gives the figures of all workers."""
        self._prepare(epoch, rate, momentum)
        tally, is_shared = Tally(self._criteria), self.partition(epoch) != ALONE
        for minibatch in minibatches:
            self._trainer.take(minibatch, tally)
            if report:
                report.after_step(tally)
        if is_shared:
            self._trainer.wait_for_others()
        return tally.read(self._group if is_shared else None)


class Report:
    """Logs an epoch's progress on this worker's data, and stops at a criterion that is not a number."""

    def __init__(self, settings: Settings, epoch: int, expected: float, board: Any, earlier: int) -> None:
        self._settings, self._expected, self._board, self._earlier = settings, expected, board, earlier
        self._title = f" Epoch[{epoch + 1:2d} of {settings.epochs}]"
        self.done, self._shown, self._time = 0, 0, time.perf_counter()
        self._logged: list[Figure] = []
        self._plotted: list[Figure] = []

    def after_step(self, tally: Tally) -> None:
        """Counts a minibatch."""
        self.done += 1
        if self._settings.pace.is_due(self.done):
            figures = tally.read()
            if self._settings.is_traced:
                self._log(figures)
            check_criterion(figures[0].total)
        if self._board and self._settings.board_pace.is_due(self._earlier + self.done):
            for figure in gains(figures := tally.read(), self._plotted):
                self._board.write_value(f"minibatch/{figure.name}", figure.mean, self._earlier + self.done)
            self._plotted = figures

    def _log(self, figures: list[Figure]) -> None:
        now, new = time.perf_counter(), gains(figures, self._logged)
        share = f", {100 * self.done / self._expected:2.2f}%" if self._expected else ""
        speed = f"time = {decimals(now - self._time, 4)}s; samplesPerSecond = {new[0].samples / (now - self._time):.1f}"
        log(f"{self._title}-Minibatch[{self._shown + 1:4d}-{self.done:4d}{share}]: {listed(new)}; {speed}")
        self._logged, self._shown, self._time = figures, self.done, now


def check_criterion(value: float) -> None:
    """Ends a training that has diverged."""
    if math.isnan(value):
        raise RuntimeError("The training criterion is not a number (NAN).")

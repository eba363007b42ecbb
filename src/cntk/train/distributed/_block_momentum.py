"""Block momentum (Chen and Huo's BMUF): workers train apart, and after each block smooth the sum of their changes."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
import torch

from cntk._base.dictionary import SizeT
from cntk._values.arrays import NDArrayView
from cntk._workers.handshake import Purpose, Request, Verdict
from cntk.learners._learner import BLOCK_KEY, Commit, Gradients, LearnerBase, Step, stored_arrays
from cntk.learners._schedules import whole_number
from cntk.train.distributed._aggregation import Bucket, sum_type
from cntk.train.distributed._learner import DistributedLearner

_OWN_SAMPLES_KEY, _VELOCITY_KEY = "localTotalNumSamplesSeen", "blockLevelSmoothedGradient"


class BlockMomentum(DistributedLearner):
    """See `block_momentum_distributed_learner`.

    Between exchanges a worker's counts are the last agreed ones plus its own steps.
    """

    _steps_apart = True

    def __init__(
        self,
        learner: LearnerBase,
        distributed_after: int,
        block_size: int,
        time_constant: float | None,
        nesterov: bool,
        resets: bool,
        rate: float,
    ) -> None:
        super().__init__(learner, distributed_after)
        workers = self._group.count
        size = whole_number(block_size, f"block_size, which {workers} workers share,", workers)
        if time_constant is None:
            time_constant = -size / math.log(1 - 1 / workers) if workers > 1 else 0
        for name, value in (("block_momentum_as_time_constant", time_constant), ("block_learning_rate", rate)):
            if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
                raise ValueError(f"{name} must be a number of at least 0, got {value!r}.")
        self._period, self._time_constant, self._rate = size // workers, float(time_constant), float(rate)
        self._nesterov, self._resets = bool(nesterov), bool(resets)
        self._views = [parameter.get_value() for parameter in self._learned]
        self._velocity = [NDArrayView(view.shape, np.promote_types(view.dtype, np.float32)) for view in self._views]
        self._start: list[NDArrayView] = []
        """The weights at the start of the block. They are noted in the first step, as a script may set them before."""
        self._bucket = Bucket(sum_type(self._learned))
        self._agreed = self._last_alike = (0, 0, 0)
        """The counts at the last exchange, and when last they were the same in all workers."""
        self._own_samples = self._in_block = 0
        self._is_checked, self._is_just_saved = workers == 1, False

    def _describe(self) -> str:
        settings = f"{self._period} samples each, time constant {self._time_constant:g}, rate {self._rate:g}"
        return f"{super()._describe()}, {settings}{', Nesterov' * self._nesterov}"

    def _step(self, gradients: Gradients, step: Step) -> bool:
        if not step.samples:
            return self._wait(Purpose.DRAINED)
        self._note_start()
        self._local._step(gradients, step)
        self._count(step)
        self._own_samples, self._is_just_saved = self._own_samples + step.samples, False
        if self._samples_seen < self._after or self._group.count == 1:
            self._last_alike = self._counts()
        if self._samples_seen >= self._after:
            self._in_block += step.samples
            if self._in_block >= self._period:
                self._end_block()
        return True

    def _wait(self, purpose: Purpose) -> bool:
        """Take part without data. False means that training is over for all."""
        if self._samples_seen < self._after:
            return False
        return self._group.handshake(Request(purpose, self._number))[0] is not Verdict.FINISH

    def _end_block(self) -> None:
        self._group.handshake(Request(Purpose.BLOCK_END, self._number))

    def _note_start(self) -> None:
        if not self._start:
            self._start = [view.deep_clone() for view in self._views]

    def _serve(self, verdict: Verdict) -> None:
        samples = self._recount()
        if verdict is not Verdict.RECOUNT:
            self._combine(samples)

    def _recount(self) -> int:
        """Agree on the counts, and give the samples that all workers have had in this block."""
        own = torch.tensor([self._samples_seen - self._agreed[0], *self._counts()[1:], self._in_block])
        new, minibatches, sweeps, in_block = self._group.collectives.gather(own).T.tolist()
        self._agreed = (self._agreed[0] + sum(new), max(minibatches), sweeps[0])
        self._samples_seen, self._minibatches_seen, self._sweeps_seen = self._last_alike = self._agreed
        return sum(in_block)

    def _agreed_counts(self) -> tuple[int, int, int]:
        return self._last_alike

    def _combine(self, samples: int) -> None:
        """Give every worker the block's first weights, moved by the smoothed sum of all workers' changes."""
        self._note_start()
        device = self._views[0].device
        weights, start, velocity = (
            [view.tensor(device) for view in views] for views in (self._views, self._start, self._velocity)
        )
        changes = self._bucket.parts([view.shape for view in self._views], device.torch_name)
        for change, before, now in zip(changes, start, weights, strict=True):
            change.copy_(before).sub_(now)
        if not self._is_checked and self._have_drifted(self._start, device):
            self._copy_from_main(self._start, device)
        self._is_checked = True
        self._group.collectives.all_reduce(self._bucket.whole)
        momentum = math.exp(-samples / self._time_constant) if self._time_constant else 0.0
        for change, before, now, speed in zip(changes, start, weights, velocity, strict=True):
            speed.mul_(momentum).add_(change, alpha=(1 - momentum) * self._rate)
            now.copy_(before.sub_(speed, alpha=1 + momentum * self._nesterov))
        for view in (*self._views, *self._start, *self._velocity):
            view.touch()
        self._in_block = 0
        if self._resets:
            self.reset_smoothed_gradients()

    def _before_checkpoint(self) -> None:
        """A checkpoint has one model, so it ends the block. Saving again without a step between changes nothing."""
        _, rows = self._group.handshake(Request(Purpose.CHECKPOINT), self._is_just_saved)
        if not all(is_just_saved for (is_just_saved,) in rows):
            self._serve(Verdict.AVERAGE)
        self._is_just_saved = True

    def _own_state(self) -> dict[str, Any]:
        return {BLOCK_KEY: super()._state(), _OWN_SAMPLES_KEY: SizeT(self._own_samples)}

    def _state(self) -> dict[str, Any]:
        return {**self._own_state(), _VELOCITY_KEY: [view.to_ndarray() for view in self._velocity]}

    def _prepare_restore(self, state: dict[str, Any]) -> Commit:
        """The state of another distributed learner, or of a plain one, starts without block momentum."""
        stored = state.get(_VELOCITY_KEY, [np.zeros(view.shape) for view in self._velocity])
        arrays = stored_arrays(stored, self._velocity, "The learner's parameters")
        own_samples = whole_number(state.get(_OWN_SAMPLES_KEY, 0), "A learner's count")
        commit_counts = super()._prepare_restore(state.get(BLOCK_KEY, state))

        def commit() -> None:
            commit_counts()
            for view, array in zip(self._velocity, arrays, strict=True):
                view.copy_from(array)
            self._agreed = self._last_alike = self._counts()
            self._start, self._own_samples, self._in_block, self._is_just_saved = [], own_samples, 0, True

        return commit

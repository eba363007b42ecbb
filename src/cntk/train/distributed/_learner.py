"""What the distributed learners share: a local learner inside, counts over all workers, and a checkpoint."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from cntk._base.dictionary import SizeT
from cntk._values.arrays import NDArrayView
from cntk._values.devices import DeviceDescriptor
from cntk._workers.group import Communicator, whole_job
from cntk._workers.handshake import Verdict
from cntk.learners._learner import DISTRIBUTED_KEY, Commit, LearnerBase
from cntk.learners._schedules import whole_number

_SAMPLES_KEY, _COUNTS_KEY = "totalNumberOfSamplesSeen", "recntk.counts"


class DistributedLearner(LearnerBase):
    """A learner that works together with its twins in the other workers. The rate is that of the learner inside.

    Make one with `data_parallel_distributed_learner` or `block_momentum_distributed_learner`. All workers must make
    theirs in the same order.

    Args:
        learner: The local learner, which applies the gradients.
        distributed_after: The number of samples for which each worker first trains on its own.
    """

    _fewest_samples = 0
    _steps_apart = False
    """Whether each worker takes steps of its own between exchanges."""

    def __init__(self, learner: LearnerBase, distributed_after: int) -> None:
        if not isinstance(learner, LearnerBase) or isinstance(learner, DistributedLearner):
            raise TypeError(f"Expected a local learner, such as sgd(...) gives; got {learner!r}.")
        super().__init__(learner._learned, learner._learning_rate_schedule)
        self._local, self._after = learner, whole_number(distributed_after, "distributed_after")
        self._restores_at_once = learner._restores_at_once
        self._is_aggregator = False
        self._group = whole_job()
        self._number = self._group.register(self)

    def communicator(self) -> Communicator:
        """The workers that the learner works with."""
        return Communicator()

    get_communicator = communicator

    @property
    def total_number_of_samples_seen(self) -> int:  # type: ignore[override]
        """The samples of all workers, as far as this one has heard of them."""
        return self._samples_seen

    @property
    def minibatch_size(self) -> int:
        """That of the learner inside."""
        return self._local.minibatch_size

    @minibatch_size.setter
    def minibatch_size(self, size: int) -> None:
        self._local.minibatch_size = size

    def is_compatible_mode(self) -> bool:
        """Whether the learner inside works on the mean gradient."""
        return self._local.is_compatible_mode()

    def learning_rate(self) -> float:
        """The present rate of the learner inside."""
        return self._local.learning_rate()

    def reset_learning_rate(self, learning_rate: Any) -> None:
        """Have the learner inside follow another schedule, whose first epoch begins now.

        Args:
            learning_rate: A number, a list or a schedule, meant for the old schedule's `minibatch_size`.
        """
        self._local.reset_learning_rate(learning_rate)

    def reset_smoothed_gradients(self) -> None:
        """Have the learner inside forget its past gradients, if it has a method of this name."""
        if reset := getattr(self._local, "reset_smoothed_gradients", None):
            reset()

    def parallelization_after(self) -> int:
        """The number of samples after which the workers share the data."""
        return self._after

    def minibatch_size_scale_factor(self) -> int:
        """What a session multiplies its minibatch size by, before it shares the minibatch out."""
        return self._group.count if self._steps_apart else 1

    def set_as_metric_aggregator(self) -> None:
        """Among a trainer's learners, make this the one whose counts, loss and metric are reported."""
        self._is_aggregator = True

    def is_metric_aggregator(self) -> bool:
        """Whether the learner's counts, loss and metric are the ones reported."""
        return self._is_aggregator

    def _serve(self, verdict: Verdict) -> None:
        raise RuntimeError(f"Another worker uses block momentum where worker {self._group.rank} does not.")

    def _state(self) -> dict[str, Any]:
        counts = [SizeT(self._minibatches_seen), SizeT(self._sweeps_seen)]
        return {DISTRIBUTED_KEY: self._local._state(), _SAMPLES_KEY: SizeT(self._samples_seen), _COUNTS_KEY: counts}

    def _prepare_restore(self, state: dict[str, Any]) -> Commit:
        """This also takes the state of a plain learner, so that training can move on to several workers."""
        given = [state[_SAMPLES_KEY], *state.get(_COUNTS_KEY, ())] if DISTRIBUTED_KEY in state else []
        counts = [whole_number(count, "A learner's count") for count in given[:3]]
        commit_local = self._local._prepare_restore(state.get(DISTRIBUTED_KEY, state))

        def commit() -> None:
            commit_local()
            self._samples_seen, self._minibatches_seen, self._sweeps_seen = (
                *counts,
                *self._local._counts()[len(counts) :],
            )

        return commit

    def _have_drifted(self, weights: Sequence[NDArrayView], device: DeviceDescriptor) -> bool:
        """The first exchange. Checks that all workers learn the same shapes, and says whether their values differ."""
        import torch

        kinds = [f"{view.dtype.__name__}{list(view.shape)}" for view in (each.get_value() for each in self._learned)]
        digest = hashlib.sha256()
        for view in weights:
            digest.update(view.to_ndarray().tobytes())
        collectives, own = self._group.collectives, f"{self._describe()} for {', '.join(kinds)}"
        answers = collectives.gather_bytes(digest.digest() + own.encode())
        setups = [answer[digest.digest_size :].decode() for answer in answers]
        for rank, setup in enumerate(setups):
            if setup != setups[0]:
                raise RuntimeError(
                    f"The workers' learners differ. Worker 0 has {setups[0]}; worker {rank} has {setup}."
                )
        collectives.choose_backend(torch.device(device.torch_name))
        if len(set(answers)) > 1 and not self._after and not self._group.rank:
            warnings.warn("The workers began with different weights; all go on from worker 0's.", RuntimeWarning, 2)
        return len(set(answers)) > 1

    def _describe(self) -> str:
        """The settings that all workers must agree on."""
        return f"{type(self).__name__}, distributed after {self._after} samples"

    def _copy_from_main(self, views: Iterable[NDArrayView], device: DeviceDescriptor) -> None:
        for view in views:
            self._group.collectives.broadcast(view.tensor(device))
            view.touch()

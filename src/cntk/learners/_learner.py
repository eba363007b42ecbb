"""What every learner has: parameters, a rate schedule and counts, and the calls that a trainer makes on it."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.dictionary import SizeT
from cntk._base.host import in_plain_modes, uninterrupted
from cntk._formats.v2.dictionary import Dictionary
from cntk._graph.variables import Parameter
from cntk._values.arrays import NDArrayView
from cntk._values.devices import DeviceDescriptor
from cntk._values.gradients import Gradient, Rows
from cntk._values.sparse import Sparse, is_scipy_sparse
from cntk.learners._schedules import IGNORE, Schedule, learning_parameter_schedule, whole_number

if TYPE_CHECKING:
    from cntk.logging._writer import ProgressWriter

Gradients = Sequence[Gradient]
"""The summed gradient of each of a learner's parameters, which is never written to."""

Commit = Callable[[], None]
"""Carries out a restore that has been checked, and so cannot fail."""

RATE_KEY = "learnig_rate_schedule"  # So spelt in the file format.
DISTRIBUTED_KEY, BLOCK_KEY = "localLearners", "base"
"""Where a distributed learner keeps the state of the learner inside it, and where block momentum keeps all that."""


@dataclass(slots=True)
class Step:
    """One minibatch. A learner that adds up gradients over workers puts the sums of its counts and losses here too."""

    samples: int
    """0 for a worker that has no data."""
    sweep_end: bool
    device: DeviceDescriptor
    loss: Any = 0.0
    """The sum over the minibatch: a float, or on a GPU a `PendingSum`. Likewise `metric`."""
    metric: Any = 0.0


@dataclass(frozen=True)
class UpdateOptions:
    """What is done around any rule. The weights of L1 and L2 and the clipping threshold are per sample."""

    l1: float = 0.0
    l2: float = 0.0
    noise: Schedule = field(default_factory=lambda: Schedule(0.0))
    threshold: float = math.inf
    truncate: bool = True


class LearnerBase:
    """The base of the built-in learners and of `UserLearner`."""

    ignored_minibatch_size = IGNORE
    is_minibatch_size_explicitly_specified = False
    _MINIBATCH_SIZE = "MinibatchSize"
    _fewest_samples = 1
    _restores_at_once = False
    """Whether `_prepare_restore` already changes something."""

    def __init__(self, parameters: Iterable[Parameter], lr_schedule: Any) -> None:
        self._learned = checked_parameters(parameters)
        self._learning_rate_schedule = copy.copy(learning_parameter_schedule(lr_schedule))
        self._reference_size: int | None = None
        self._samples_seen = self._minibatches_seen = self._sweeps_seen = 0
        self._progress_writers: list[ProgressWriter] = []

    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters that the learner updates."""
        return self._learned

    @property
    def minibatch_size(self) -> int:
        """The `minibatch_size` that the learner was given, or else `IGNORE`.

        Setting it to `IGNORE` makes the learner use the mean gradient, and any other size the sum. The schedules keep
        their own sizes.
        """
        return self._reference_size or IGNORE

    @minibatch_size.setter
    def minibatch_size(self, size: int) -> None:
        self._reference_size = whole_number(size, "minibatch_size")
        self.is_minibatch_size_explicitly_specified = True

    def is_compatible_mode(self) -> bool:
        """Whether the learner works on the mean gradient of a minibatch, as other toolkits do, and not on the sum."""
        return self._reference_size == IGNORE

    def learning_rate(self) -> float:
        """The schedule's present value, as it was given: not yet divided by any minibatch size."""
        return self._now(self._learning_rate_schedule)

    def reset_learning_rate(self, learning_rate: Any) -> None:
        """Follow another schedule, whose first epoch begins now.

        Args:
            learning_rate: A number, a list with an item for each sweep, or a schedule. As in CNTK 2.7, its values are
                meant for the old schedule's `minibatch_size`; another gives a warning, and has no effect.
        """
        new, size = learning_parameter_schedule(learning_rate), self._learning_rate_schedule.minibatch_size
        if new.is_minibatch_size_explicitly_specified and new.minibatch_size != size:
            message = f"As in CNTK 2.7, the new rates keep the old minibatch_size, {size}, not {new.minibatch_size}."
            warnings.warn(message, RuntimeWarning, 2)
        self._learning_rate_schedule = new._delayed(self._sweeps_seen if new.is_sweep_based() else self._samples_seen)
        self._learning_rate_schedule.minibatch_size = size

    def total_number_of_samples_seen(self) -> int:
        """The samples in all updates so far."""
        return self._samples_seen

    def total_number_of_minibatches_seen(self) -> int:
        """The updates so far."""
        return self._minibatches_seen

    def total_number_of_sweeps_seen(self) -> int:
        """The updates so far that ended a sweep."""
        return self._sweeps_seen

    def add_progress_writers(self, progress_writers: Iterable[ProgressWriter]) -> None:
        """Report the rate, and the momentum of `momentum_sgd`, whenever it changes. A trainer adds its own writers.

        Args:
            progress_writers: The writers, whose `write` is called. A `UserLearner` reports nothing.
        """
        self._progress_writers = list(dict.fromkeys([*self._progress_writers, *progress_writers]))

    @uninterrupted
    @in_plain_modes
    def update(
        self, gradient_values: Mapping[Parameter, Any], training_sample_count: int, is_sweep_end: bool = False
    ) -> bool:
        """Take one step on gradients of your own, as a trainer does on those of a minibatch.

        Args:
            gradient_values: For each parameter, its gradient summed over the samples: an array, a SciPy sparse matrix
                or an `NDArrayView`.
            training_sample_count: The number of samples. A distributed learner takes 0, and no gradients, from a worker
                without data.
            is_sweep_end: Whether the step ends a sweep over the data, which moves on the schedules that have no
                `epoch_size`.

        Returns:
            Whether training goes on. False means that the rate is 0, or that no worker has data.
        """
        samples = whole_number(training_sample_count, "training_sample_count", self._fewest_samples)
        device = self._learned[0].get_value().device
        gradients = [_as_gradient(each, gradient_values) if samples else None for each in self._learned]
        return self._step(gradients, Step(samples, bool(is_sweep_end), device))

    def create_checkpoint(self) -> dict[str, Any]:
        """A copy of the learner's state, as a dictionary that has a method `save(filename)`.

        It holds the counts, the rate schedule, the running averages and the seed of the noise. It holds neither the
        parameters' values nor the other settings, such as the momentum. Every worker must call this on a distributed
        learner.
        """
        self._before_checkpoint()
        return Dictionary(self._state())

    @uninterrupted
    def restore_from_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Go back to a saved state. Its rate schedule replaces the learner's.

        Args:
            checkpoint: What `create_checkpoint` gave for the same kind of learner, on parameters of the same shapes.
        """
        self._prepare_restore(checkpoint)()

    def _step(self, gradients: Gradients, step: Step) -> bool:
        """Learn from one minibatch. False means that nothing was learnt, which ends a training session."""
        raise NotImplementedError(f"{type(self).__name__} has no update rule; derive your learner from UserLearner.")

    def _now(self, schedule: Schedule) -> float:
        if len(schedule._values) == 1:
            return schedule._values[0]
        return schedule[self._samples_seen if schedule._epoch_size else self._sweeps_seen]

    def _count(self, step: Step) -> None:
        self._samples_seen += step.samples
        self._minibatches_seen += 1
        self._sweeps_seen += step.sweep_end

    def _counts(self) -> tuple[int, int, int]:
        return self._samples_seen, self._minibatches_seen, self._sweeps_seen

    def _agreed_counts(self) -> tuple[int, int, int]:
        """The counts when last they were the same in all workers."""
        return self._counts()

    def _before_checkpoint(self) -> None:
        """Reach a state that a checkpoint can hold."""

    def _own_state(self) -> dict[str, Any]:
        """Those entries of `_state` that differ between workers."""
        return {}

    def _state(self) -> dict[str, Any]:
        """The learner's entry in a checkpoint."""
        return {
            "version": SizeT(3),
            "type": "Learner",
            "sample_count": SizeT(self._samples_seen),
            "minibatchCount": SizeT(self._minibatches_seen),
            "sweepCount": SizeT(self._sweeps_seen),
            RATE_KEY: self._learning_rate_schedule.serialize(),
        }

    def _prepare_restore(self, state: dict[str, Any]) -> Commit:
        """Check an entry of a checkpoint, and change nothing yet."""
        if DISTRIBUTED_KEY in state or BLOCK_KEY in state:
            raise ValueError(
                "This is the state of a distributed learner; wrap the learner in one, which also runs alone."
            )
        try:
            schedule = Schedule.deserialize(state[RATE_KEY])
            counts = state["sample_count"], state["minibatchCount"], state.get("sweepCount", 0)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"This is not the state of a learner: {error!r}.") from error
        samples, minibatches, sweeps = (whole_number(count, "A learner's count") for count in counts)

        def commit() -> None:
            self._learning_rate_schedule = schedule
            self._samples_seen, self._minibatches_seen, self._sweeps_seen = samples, minibatches, sweeps

        return commit


def checked_parameters(parameters: Iterable[Parameter]) -> tuple[Parameter, ...]:
    """The parameters for a learner: at least one, each once, all of known shape."""
    if not isinstance(parameters, Iterable) or hasattr(parameters, "uid"):
        raise TypeError(f"A learner takes a list of parameters, such as model.parameters; got {parameters!r}.")
    found = tuple(parameters)
    if not found:
        raise ValueError("A learner needs at least one parameter.")
    seen = set()
    for parameter in found:
        if not isinstance(parameter, Parameter):
            raise TypeError(f"A learner can only learn parameters, got {parameter!r}.")
        if parameter in seen:
            raise ValueError(f"{parameter} is given to the learner twice.")
        parameter._known_shape()
        seen.add(parameter)
    return found


def stored_array(stored: Any) -> np.ndarray:
    """An array in a learner's state, which comes from a file or from a script."""
    return stored.to_ndarray() if isinstance(stored, NDArrayView) else np.asarray(stored)


def stored_arrays(stored: Iterable[Any], like: Iterable[Any], what: str) -> list[np.ndarray]:
    """Such arrays, if they have the shapes of `like`. `what` names these in the error."""
    arrays = [stored_array(each) for each in stored]
    found, wanted = [array.shape for array in arrays], [each.shape for each in like]
    if found != wanted:
        raise ValueError(f"{what} have the shapes {wanted}, but the state is for {found}.")
    return arrays


def _as_gradient(parameter: Parameter, given: Mapping[Parameter, Any]) -> Gradient:
    """The gradient that a user has given for a parameter, as a checked copy."""
    if parameter not in given:
        raise ValueError(f"No gradient was given for {parameter}.")
    data = given[parameter]
    data = data.host() if isinstance(data, NDArrayView) else data
    data = Sparse.from_scipy(data) if is_scipy_sparse(data) else data if isinstance(data, Sparse) else np.asarray(data)
    if [size for size in data.shape if size != 1] != [size for size in parameter.shape if size != 1]:
        raise ValueError(f"A gradient of shape {data.shape} does not fit {parameter}, of shape {parameter.shape}.")
    if isinstance(data, Sparse) and data.shape == parameter.shape and data.ndim == 2:
        rows = np.flatnonzero(np.diff(data.indptr))
        return Rows(data.shape, rows, data.take(rows).toarray().astype(parameter.dtype))
    array = np.array(data.toarray() if isinstance(data, Sparse) else data, parameter.dtype, order="C")
    return array.reshape(parameter.shape)

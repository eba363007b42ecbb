"""The class of the built-in learners: schedules, counts and checkpoints around an update rule."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cntk._base.dictionary import SizeT
from cntk._base.host import uninterrupted
from cntk._base.seeds import take_seed
from cntk._graph.variables import Parameter
from cntk._values.arrays import NDArrayView
from cntk.learners._learner import Commit, Gradients, LearnerBase, Step, UpdateOptions, stored_array
from cntk.learners._rules import Rule
from cntk.learners._schedules import IGNORE, Schedule, whole_number


class Learner(LearnerBase):
    """Updates parameters from their gradients. Make one with `sgd`, `adam` or the like, and not with this constructor.

    Args:
        parameters: The parameters to learn.
        lr: The schedule of the rate.
        rule: The formula of the update.
        options: The clipping, regularization and noise around it.
        minibatch_size: `IGNORE` for the mean gradient. Anything else means the sum.
        reported: Other schedules that progress writers are told of, by name.
    """

    def __init__(
        self,
        parameters: Iterable[Parameter],
        lr: Schedule,
        rule: Rule,
        options: UpdateOptions,
        minibatch_size: int | None = None,
        reported: Mapping[str, Schedule] | None = None,
    ) -> None:
        from cntk.learners._updater import Updater

        super().__init__(parameters, lr)
        if minibatch_size is not None:
            self.minibatch_size = minibatch_size
        self._rule, self._options, self._updater = rule, options, Updater(self._learned, rule, options)
        self._is_noisy = any(options.noise._values)
        self._noise_seed = take_seed()
        self._reported, self._last_reported = reported or {}, dict[str, float]()

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        """The parameters that the learner updates."""
        return self._learned

    def _step(self, gradients: Gradients, step: Step) -> bool:
        if not step.samples:
            return False
        schedule = self._learning_rate_schedule
        rate = self._now(schedule)
        if self._progress_writers:
            self._report("Learning rate", schedule, rate)
            for name, other in self._reported.items() if rate else ():
                self._report(name, other, self._now(other))
        if not rate:
            return False
        self._learn(gradients, rate, step)
        self._count(step)
        return True

    def _learn(self, gradients: Gradients, rate: float, step: Step) -> None:
        samples, size, updater = step.samples, self._learning_rate_schedule.minibatch_size, self._updater
        mean = self._reference_size == IGNORE
        if not mean:
            rate /= size or samples
        elif size:
            rate *= samples / size
        self._minibatch = samples
        self._rule.advance(self._momentum, samples)
        updater.update(gradients, rate, samples, mean, step.device)
        if self._is_noisy and (deviation := self._now(self._options.noise)) > 0:
            updater.add_noise(deviation, self._noise_seed)
            self._noise_seed += len(self._learned)
        if self._options.l1 > 0:
            updater.shrink(rate * self._options.l1 * (1 if mean else samples))
        updater.publish()

    def _momentum(self, schedule: Schedule) -> float:
        value = self._now(schedule)
        return value ** (self._minibatch / schedule.minibatch_size) if schedule.minibatch_size else value

    def _report(self, name: str, schedule: Schedule, value: float) -> None:
        if self._last_reported.get(name) != value:
            self._last_reported[name] = value
            unit = f"{schedule.minibatch_size} samples" if schedule.minibatch_size else "minibatch"
            for writer in self._progress_writers:
                writer.write(f"{name} per {unit}", value)

    @uninterrupted
    def reset_smoothed_gradients(self) -> None:
        """Forget all past gradients: the velocity and the running averages start again. The schedules go on."""
        self._updater.load([np.zeros(state.shape, state.dtype) for state in self._updater.state()])
        if self._rule.count is not None:
            self._rule.count = 0.0

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        state["smoothed_gradients"] = [_as_stored(each.to_ndarray()) for each in self._updater.state()]
        state["noise_injection_seed"], state["master_parameter_updated"] = SizeT(self._noise_seed), True
        if self._rule.count is not None:
            state["smoothed_count"] = float(self._rule.count)
        return state

    def _prepare_restore(self, state: dict[str, Any]) -> Commit:
        commit_counts = super()._prepare_restore(state)
        # The first version of the format had an entry under each parameter's uid.
        stored = state.get("smoothed_gradients", [state[each.uid] for each in self._learned if each.uid in state])
        if not isinstance(stored, list) or len(stored) != len(self._learned):
            found = len(stored) if isinstance(stored, list) else 0
            raise ValueError(f"The learner has {len(self._learned)} parameters, but the state is for {found}.")
        if "smoothed_count" in state and self._rule.count is None:
            raise ValueError("The state is that of another kind of learner.")
        entries = zip(self._learned, stored, self._updater.state(), strict=True)
        arrays = [_from_stored(*entry, self._rule.has_scratch) for entry in entries]
        seed = whole_number(state.get("noise_injection_seed", self._noise_seed), "The seed of the noise")
        count = float(state.get("smoothed_count", state["minibatchCount"]))

        def commit() -> None:
            commit_counts()
            self._updater.load(arrays)
            self._noise_seed = seed
            if self._rule.count is not None:
                self._rule.count = count

        return commit


def _stored_shape(slots: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """A checkpoint has a scalar for no slots, the parameter's shape for one, and a stack of matrices for more."""
    if slots < 2:
        return shape * slots
    return slots * math.prod(shape[:-1]), math.prod(shape[-1:])


def _as_stored(state: np.ndarray) -> np.ndarray:
    return state.reshape(_stored_shape(len(state), state.shape[1:])) if len(state) else np.zeros((), state.dtype)


def _from_stored(parameter: Parameter, stored: Any, state: NDArrayView, spare: bool) -> np.ndarray:
    array = stored_array(stored)
    slots, shape = state.shape[0], state.shape[1:]
    # On a GPU, AdaGrad and RMSProp have one more slot, of scratch space.
    for count in range(slots, slots + 1 + (spare and parameter.dtype is not np.float16)):
        if array.shape == _stored_shape(count, shape) and array.dtype == state.dtype:
            return array.ravel()[: math.prod(state.shape)].reshape(state.shape)
    raise ValueError(
        f"The learner keeps {np.dtype(state.dtype)} of shape {_stored_shape(slots, shape)} for {parameter}, but the "
        f"state has {array.dtype} of shape {array.shape}. Was it saved by another kind of learner?"
    )

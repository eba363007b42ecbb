"""Schedules: values, such as a learning rate, that change as training goes on."""

from __future__ import annotations

import bisect
import copy
import enum
import itertools
import math
import numbers
import operator
import warnings
from collections.abc import Callable
from typing import Any, Self

from cntk._base.dictionary import SizeT

IGNORE = 0
"""As a minibatch size: the value applies to each minibatch as it is, whatever its size."""


class UnitType(enum.Enum):
    """What a rate in `learning_rate_schedule` is meant for: the gradient of each sample, or a minibatch's mean."""

    sample = "sample"
    minibatch = "minibatch"


class _BaseSchedule:
    """A step function of the samples seen, or of the sweeps if `epoch_size` is 0. The last value holds for ever.

    `schedule` is a number, or a list of numbers and `(epochs, number)` pairs.
    """

    full_data_sweep = 0
    ignored_minibatch_size = IGNORE
    is_minibatch_size_explicitly_specified = False
    _convert: Callable[[Any], Any]

    def __init__(self, schedule: Any, epoch_size: int = 0, minibatch_size: int = IGNORE) -> None:
        self._epoch_size = whole_number(epoch_size, "epoch_size")
        self.minibatch_size = whole_number(minibatch_size, "minibatch_size")
        if isinstance(schedule, numbers.Real):
            self._ends, self._values = [0], [type(self)._convert(schedule)]
            return
        spans = _spans(schedule)
        self._ends = list(itertools.accumulate(epochs * (self._epoch_size or 1) for epochs, _ in spans))
        self._values = [type(self)._convert(value) for _, value in spans]

    def __getitem__(self, count: int) -> Any:
        return self._values[bisect.bisect_right(self._ends, count, 0, len(self._ends) - 1)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BaseSchedule) and self.serialize() == other.serialize()

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Schedule({self._values}, epoch_size={self._epoch_size}, minibatch_size={self.minibatch_size})"

    def is_sweep_based(self) -> bool:
        """Whether the schedule counts sweeps over the data, rather than samples."""
        return not self._epoch_size

    def transform(self, func: Callable[[Any], Any]) -> Self:
        """Replace each value by what a function gives for it, and return the schedule itself.

        Args:
            func: Takes a value and gives the new one.
        """
        self._values = [type(self)._convert(func(value)) for value in self._values]
        return self

    def serialize(self) -> dict[str, Any]:
        """The schedule as a checkpoint holds it."""
        return {
            "version": SizeT(2),
            "type": "TrainingParameterSchedule",
            "epoch_size": SizeT(self._epoch_size),
            "ref_mb_size": SizeT(self.minibatch_size),
            "schedule": {str(end): value for end, value in zip(self._ends, self._values, strict=True)},
        }

    @classmethod
    def deserialize(cls, dictionary: dict[str, Any]) -> Self:
        """The schedule that `serialize` describes. The first version of the format had a unit, not a size."""
        size = dictionary["ref_mb_size"] if "ref_mb_size" in dictionary else int(dictionary["unit"] == 0)
        steps = sorted((int(end), value) for end, value in dictionary["schedule"].items())
        schedule = cls([value for _, value in steps], dictionary["epoch_size"], size)
        schedule._ends = [end for end, _ in steps]
        return schedule

    def _delayed(self, count: int) -> Self:
        """A copy that begins after `count` samples or sweeps."""
        later = copy.copy(self)
        later._ends = [end + count for end in self._ends]
        return later


def whole_number(value: Any, what: str, least: int = 0) -> int:
    """`value` as an int. `what` names it in the error if it is none, or is too small."""
    if not isinstance(value, numbers.Real) or not least <= float(value) < math.inf or value != math.floor(value):
        raise ValueError(f"{what} must be a whole number of at least {least}, got {value!r}.")
    return operator.index(math.floor(value))


def _spans(schedule: Any) -> list[tuple[int, Any]]:
    if not isinstance(schedule, list):
        raise ValueError(f"A schedule is a number, or a list of numbers and (epochs, number) pairs; got {schedule!r}.")
    if not schedule:
        raise RuntimeError("A schedule needs at least one value.")
    spans = []
    for place, item in enumerate(schedule, 1):
        pair = item if isinstance(item, tuple | list) else (1, item)
        if len(pair) != 2 or not isinstance(pair[1], numbers.Real):
            raise ValueError(f"Item {place} of a schedule must be a number or an (epochs, number) pair, got {item!r}.")
        epochs = whole_number(pair[0], "The number of epochs in a schedule")
        if not epochs and place < len(schedule):
            raise RuntimeError(f"Item {place} of a schedule lasts for 0 epochs, which only the last one may.")
        spans.append((epochs or 1, pair[1]))
    return spans


class Schedule(_BaseSchedule):
    """A rate or momentum over time. Its values are meant for minibatches of `minibatch_size` samples."""

    _convert = float


class SizeSchedule(_BaseSchedule):
    """A minibatch size over time."""

    @staticmethod
    def _convert(value: Any) -> int:
        return SizeT(whole_number(value, "A minibatch size"))

    def __getitem__(self, count: int) -> int:
        return int(super().__getitem__(count))


def learning_parameter_schedule(
    schedule: Any, minibatch_size: int | None = None, epoch_size: int | None = None
) -> Schedule:
    """A value, such as a learning rate, that changes in steps as training goes on.

    `schedule[i]` is the value after `i` samples, or without an `epoch_size` after `i` sweeps. A sweep ends when a
    reader says so, or when `train_minibatch` is given `is_sweep_end=True`.

    Args:
        schedule: A number, or a list in which a number lasts for one epoch and a pair `(epochs, number)` for so many.
            The last value holds for ever. A schedule is returned as it is, whatever the other arguments say.
        minibatch_size: The number of samples that the values are meant for. A rate is divided by it and multiplies the
            summed gradient, so larger minibatches take larger steps. By default the learner's `minibatch_size` counts.
            If that is not given either, or with `IGNORE`, the values suit each minibatch as it is.
        epoch_size: The number of samples in an epoch. By default, an epoch is a sweep over the data. With a single
            number it has no effect, and gives a warning.

    Examples:
        >>> rates = C.learning_parameter_schedule([(2, 0.5), 0.1, 0.01], epoch_size=100)
        >>> rates[0], rates[199], rates[200], rates[10**6]
        (0.5, 0.5, 0.1, 0.01)
    """
    if isinstance(schedule, Schedule):
        return schedule
    if isinstance(schedule, numbers.Real) and epoch_size is not None:
        warnings.warn("A schedule of one number never changes, so epoch_size has no effect.", RuntimeWarning, 2)
        epoch_size = None
    made = Schedule(schedule, epoch_size or 0, minibatch_size or IGNORE)
    made.is_minibatch_size_explicitly_specified = minibatch_size is not None
    return made


def learning_parameter_schedule_per_sample(schedule: Any, epoch_size: int | None = None) -> Schedule:
    """A schedule whose values are meant for one sample: a rate multiplies the summed gradient as it is.

    Args:
        schedule: A number, or a list of numbers and `(epochs, number)` pairs, as for `learning_parameter_schedule`.
        epoch_size: The number of samples in an epoch. By default, an epoch is a sweep over the data.
    """
    return learning_parameter_schedule(schedule, 1, epoch_size)


def training_parameter_schedule(
    schedule: Any, unit: UnitType | str = UnitType.minibatch, epoch_size: int | None = None
) -> Schedule:
    """The older form of `learning_parameter_schedule`, with a unit in place of a minibatch size.

    Args:
        schedule: A number, or a list of numbers and `(epochs, number)` pairs, as for `learning_parameter_schedule`.
        unit: `UnitType.sample` for a `minibatch_size` of 1, or `UnitType.minibatch` for `IGNORE`. As in CNTK 2.7, any
            unit given as text, even `"sample"`, means per minibatch.
        epoch_size: The number of samples in an epoch. By default, an epoch is a sweep over the data.
    """
    if UnitType(unit) is UnitType.sample and unit is not UnitType.sample:
        warnings.warn("As in CNTK 2.7, the text 'sample' means per minibatch; use UnitType.sample.", RuntimeWarning, 2)
    made = learning_parameter_schedule(schedule, int(unit is UnitType.sample), epoch_size)
    made.is_minibatch_size_explicitly_specified = True
    return made


def learning_rate_schedule(lr: Any, unit: UnitType | str, epoch_size: int | None = None) -> Schedule:
    """The older form of `learning_parameter_schedule`, for rates.

    Args:
        lr: A number, or a list of numbers and `(epochs, number)` pairs, as for `learning_parameter_schedule`.
        unit: `UnitType.sample` if the rate multiplies the summed gradient, or `UnitType.minibatch` if the mean one. As
            in CNTK 2.7, any unit given as text, even `"sample"`, means per minibatch.
        epoch_size: The number of samples in an epoch. By default, an epoch is a sweep over the data.
    """
    return training_parameter_schedule(lr, unit, epoch_size)


def momentum_schedule(momentum: Any, epoch_size: int | None = None, minibatch_size: int | None = None) -> Schedule:
    """A schedule of momentum: the share of its running average that a learner keeps in each step.

    Args:
        momentum: A number, or a list of numbers and `(epochs, number)` pairs, as for `learning_parameter_schedule`.
        epoch_size: The number of samples in an epoch. By default, an epoch is a sweep over the data.
        minibatch_size: The number of samples that the values are meant for. For a minibatch of `n`, a value is raised
            to the power `n / minibatch_size`. By default the learner's `minibatch_size` counts, and without that a
            value suits each minibatch as it is.

    Examples:
        >>> momentum = C.momentum_schedule([0.5, 0.9], epoch_size=1000)
        >>> momentum[999], momentum[1000]
        (0.5, 0.9)
    """
    return learning_parameter_schedule(momentum, minibatch_size, epoch_size)


def momentum_schedule_per_sample(momentum: Any, epoch_size: int | None = None) -> Schedule:
    """A schedule of momentum per sample: for a minibatch of `n`, a value is raised to the power `n`.

    Args:
        momentum: A number, or a list of numbers and `(epochs, number)` pairs, as for `learning_parameter_schedule`.
        epoch_size: The number of samples in an epoch. By default, an epoch is a sweep over the data.
    """
    return learning_parameter_schedule(momentum, 1, epoch_size)


def momentum_as_time_constant_schedule(momentum: Any, epoch_size: int | None = None) -> Schedule:
    """A schedule of momentum, given as the number of samples after which a gradient's weight has fallen to 1/e.

    A time constant `t` gives a minibatch of `n` samples the momentum `exp(-n / t)`. So a momentum `m` on such
    minibatches has the time constant `-n / log(m)`.

    Args:
        momentum: The time constant in samples, where 0 means no momentum; or a list as for
            `learning_parameter_schedule`. A schedule is returned with the values that it has.
        epoch_size: The number of samples in an epoch. By default, an epoch is a sweep over the data.

    Examples:
        >>> per_sample = C.momentum_as_time_constant_schedule(607)[0]
        >>> round(per_sample**64, 3)
        0.9
    """
    made = training_parameter_schedule(momentum, UnitType.sample, epoch_size)
    return made if made is momentum else made.transform(lambda samples: math.exp(-1 / samples) if samples else 0.0)


def schedule_for_learner(
    number_or_schedule: Any,
    ref_minibatch_size: int | None,
    epoch_size: int | None,
    use_mean_gradient: bool | None = None,
) -> Schedule:
    """A learner's argument as a schedule. One that names no minibatch size takes the learner's."""
    schedule = number_or_schedule
    if not isinstance(schedule, Schedule):
        return learning_parameter_schedule(schedule, ref_minibatch_size or IGNORE, epoch_size)
    if ref_minibatch_size is not None and not schedule.is_minibatch_size_explicitly_specified:
        schedule.minibatch_size = ref_minibatch_size
    if use_mean_gradient and schedule.minibatch_size == 1:
        schedule.minibatch_size = IGNORE
    return schedule


def rate_and_size(
    use_mean_gradient: bool | None, ref_minibatch_size: int | None, schedule: Any, epoch_size: int | None
) -> tuple[Schedule, int | None]:
    """A learner's rate schedule and its own minibatch size, of which `use_mean_gradient` is the older spelling."""
    size = IGNORE if ref_minibatch_size is None and use_mean_gradient else ref_minibatch_size
    return schedule_for_learner(schedule, size, epoch_size, use_mean_gradient), size


def require_schedule(momentum: Any) -> None:
    """Refuse anything but a schedule."""
    if not isinstance(momentum, Schedule):
        raise ValueError(f"Expected a schedule, such as learning_parameter_schedule(0.1) gives; got {momentum!r}.")

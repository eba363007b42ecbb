"""What a training session does besides training, and how often."""

from __future__ import annotations

import numbers
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from cntk.learners._schedules import SizeSchedule, whole_number
from cntk.logging._writer import NEVER
from cntk.train._feed import Feed
from cntk.train.trainer import DataUnit, FilePath

Frequency = int | tuple[int, DataUnit] | None
"""A number of samples, or a number with its unit. None means once at the end, and 0 never."""


def period_of(frequency: Frequency) -> tuple[int, DataUnit]:
    """A frequency as a number and a unit."""
    count, unit = frequency if isinstance(frequency, tuple) and len(frequency) == 2 else (frequency, DataUnit.sample)
    if not isinstance(unit, DataUnit):
        raise TypeError(f"A frequency is a number of samples or a pair such as (2, DataUnit.sweep); got {frequency!r}.")
    return NEVER if count is None else whole_number(count, "A frequency"), unit


def minibatch_size_schedule(schedule: Any, epoch_size: int = 1) -> SizeSchedule:
    """Minibatch sizes: one number, or a list of numbers and `(epochs, number)` pairs, with `epoch_size` in samples."""
    if not isinstance(schedule, numbers.Real):
        return SizeSchedule(schedule, epoch_size)
    if epoch_size != 1:
        raise ValueError("A single minibatch size never changes, so it takes no epoch_size.")
    return SizeSchedule(schedule)


def as_sizes(size: Any) -> SizeSchedule:
    """A minibatch size, or a schedule of them, as a schedule."""
    return size if isinstance(size, SizeSchedule) else SizeSchedule(whole_number(size, "The minibatch size", 1))


def _renamed(value: Any, name: str, old_value: Any, old_name: str) -> Any:
    if old_value is None:
        return value
    warnings.warn(f"The argument {old_name} is now called {name}.", DeprecationWarning, 3)
    return old_value


class CheckpointConfig:
    """Saves a checkpoint under `filename`, or with `preserve_all` each under that name and a number.

    With `restore`, the session begins at the last checkpoint if there is one.
    """

    def __init__(
        self, filename: FilePath | None, frequency: Frequency = None, restore: bool = True, preserve_all: bool = False
    ) -> None:
        self._filename, self._period = os.fspath(filename or ""), period_of(frequency)
        self._restore, self._preserve_all = restore and bool(self._filename), preserve_all
        if not self._filename:
            if preserve_all or self._period[0] not in (0, NEVER):
                raise ValueError("Checkpoints need a filename.")
            self._period = period_of(0)


class CrossValidationConfig:
    """Tests on held-out data, then calls `callback(index, mean_metric, samples, minibatches)`; False stops training.

    The data is a source, by default with the streams of the training source, or arrays for the arguments of
    `criterion`. Each round starts at the same place in it. Without data, only the callback is called.
    """

    def __init__(
        self,
        minibatch_source: Any = None,
        frequency: Frequency = None,
        minibatch_size: Any = 32,
        callback: Callable[[int, float, int, int], Any] | None = None,
        max_samples: int | None = None,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        criterion: Any = None,
        source: Any = None,
        mb_size: Any = None,
    ) -> None:
        data = _renamed(minibatch_source, "minibatch_source", source, "source")
        size = _renamed(minibatch_size, "minibatch_size", mb_size, "mb_size")
        self.callback, self._period, self._sizes = callback, period_of(frequency), as_sizes(1 if size is None else size)
        self._limit = NEVER if max_samples is None else whole_number(max_samples, "max_samples")
        self._feed = None if data is None else Feed.of(data, model_inputs_to_streams, criterion)
        if data is None and callback is None:
            if self._period[0] not in (0, NEVER):
                raise ValueError("Cross-validation needs a minibatch source or a callback.")
            self._period = period_of(0)


class TestConfig:
    """Tests once, after training. The data is given as in `CrossValidationConfig`."""

    __test__ = False  # Keeps pytest from collecting the class where a test module imports it.

    def __init__(
        self,
        minibatch_source: Any = None,
        minibatch_size: Any = 32,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        criterion: Any = None,
        source: Any = None,
        mb_size: Any = None,
    ) -> None:
        data = _renamed(minibatch_source, "minibatch_source", source, "source")
        self._sizes = as_sizes(_renamed(minibatch_size, "minibatch_size", mb_size, "mb_size"))
        self._feed = None if data is None else Feed.of(data, model_inputs_to_streams, criterion)

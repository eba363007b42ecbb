"""What a training session does besides training, and how often."""

from __future__ import annotations

import numbers
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from cntk.learners._schedules import SizeSchedule, whole_number
from cntk.logging._writer import NEVER
from cntk.train._feed import SourceFeed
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
    """Minibatch sizes that change as training goes on.

    Args:
        schedule: A number of samples, or a list in which a number lasts for one epoch and a pair `(epochs, number)` for
            so many. The last size holds for ever.
        epoch_size: The number of samples in an epoch. A single number takes none.

    Examples:
        >>> sizes = C.minibatch_size_schedule([(2, 32), 64], epoch_size=1000)
        >>> sizes[1999], sizes[2000]
        (32, 64)
    """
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
    """Has a training session save checkpoints, and go on from the last one when the script is run again.

    A checkpoint holds what `Trainer.save_checkpoint` writes, and the position of the training source. It holds neither
    a callback's own variables nor the decision to stop early.

    Args:
        filename: The model's file. The rest goes to this name with `.ckp` added. None means no checkpoints.
        frequency: A number of samples, or a pair such as `(2, DataUnit.sweep)`. None means once, at the end, and 0
            never.
        restore: Whether training begins at the checkpoint of this name, or else at that with the highest number, if
            there is one.
        preserve_all: Whether each checkpoint gets a file of its own, with a number from 0 added to the name. The plain
            name is then written when training ends.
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
    """Has a training session test on held-out data from time to time, and call a function that may stop it.

    Args:
        minibatch_source: A source, or a tuple with an array for each argument of `criterion`. Each round starts at the
            same place, and reads to the source's end or once through the arrays. With None, only the callback is
            called.
        frequency: A number of samples, or a pair such as `(2, DataUnit.sweep)`. None means once, at the end, and 0
            never. It counts the training data.
        minibatch_size: The number of samples to test on at once, or a `minibatch_size_schedule`.
        callback: Is called after each round, with its index from 0, the mean metric, and the numbers of samples and of
            minibatches. Returning False stops training. It may also call a learner's `reset_learning_rate`.
        max_samples: The most samples that a round reads. A source that never ends needs this.
        model_inputs_to_streams: The source's stream for each input. By default, that of the same name as in training.
        criterion: The function whose arguments the arrays are for. It only orders them: the trainer's metric is what is
            measured.
        source: The older spelling of `minibatch_source`.
        mb_size: The older spelling of `minibatch_size`.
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
        self._feed = None if data is None else SourceFeed.of(data, model_inputs_to_streams, criterion)
        if data is None and callback is None:
            if self._period[0] not in (0, NEVER):
                raise ValueError("Cross-validation needs a minibatch source or a callback.")
            self._period = period_of(0)


class TestConfig:
    """Has a training session test once, after training. The result goes to the trainer's progress writers.

    Args:
        minibatch_source: A source that ends, or a tuple with an array for each argument of `criterion`. None means no
            test.
        minibatch_size: The number of samples to test on at once, or a `minibatch_size_schedule`.
        model_inputs_to_streams: The source's stream for each input. By default, that of the same name as in training.
        criterion: The function whose arguments the arrays are for. It only orders them: the trainer's metric is what is
            measured.
        source: The older spelling of `minibatch_source`.
        mb_size: The older spelling of `minibatch_size`.
    """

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
        self._feed = None if data is None else SourceFeed.of(data, model_inputs_to_streams, criterion)

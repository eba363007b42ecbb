"""ProgressWriter: the base of whatever reports on training, and the counting behind its calls."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

NEVER = sys.maxsize
"""The frequency of something that does not happen."""

Counts = tuple[int, int]
Sums = tuple[float, float]
"""A running total at the last report, and now. Both count from the last summary."""

Totals = Callable[[], tuple[float, float]]
"""Gives the summed loss and metric since the last summary. A call may wait for the device, so only reports make one."""


def average(total: Any, count: Any) -> float:
    """`total / count`, or 0 for no count. Either may be a pair, which stands for its increase."""
    total, count = (item[1] - item[0] if isinstance(item, tuple) else item for item in (total, count))
    return total / count if count > 0 else 0.0


class Tally:
    """Counts minibatches since the last summary, and knows after which of them a report is due.

    That is after the `first` few and each `frequency`-th, or with frequency 0 after the 1st, 3rd, 7th, 15th and so on.
    """

    def __init__(self, frequency: int, first: int) -> None:
        if frequency < 0 or first < 0:
            raise ValueError(f"A progress writer's frequencies cannot be negative, got {frequency} and {first}.")
        self._frequency, self._first = frequency, first
        self.all_updates = self._summaries = 0
        self._restart()

    def _restart(self) -> None:
        self._samples = self._updates = 0
        self._reported: tuple[Any, ...] = (0, 0, 0.0, 0.0)
        self._began = time.perf_counter()

    def is_due(self, updates: int) -> bool:
        """Whether a report follows the minibatch with this number."""
        if self._frequency:
            return updates % self._frequency == 0 or updates <= self._first
        return not updates & (updates + 1)

    def add(self, samples: int) -> bool:
        """Count a minibatch, and say whether a report is due."""
        self._samples += samples
        self._updates += 1
        self.all_updates += 1
        return self.is_due(self._updates)

    def report(self, totals: Totals) -> list[Any]:
        """The samples, minibatches, loss and metric, each at the last report and now."""
        before, self._reported = self._reported, (self._samples, self._updates, *totals())
        return list(zip(before, self._reported, strict=True))

    def summary(self, totals: Totals) -> tuple[int, int, int, float, float, int]:
        """The samples, minibatches, number of the summary, loss, metric and milliseconds. Counting starts again."""
        self._summaries += 1
        loss, metric = totals() if self._samples else (0.0, 0.0)
        result = (self._samples, self._updates, self._summaries, loss, metric)
        milliseconds = int((time.perf_counter() - self._began) * 1000)
        self._restart()
        return (*result, milliseconds)


class ProgressWriter:
    """The base of progress writers: override the `on_...` methods and `write`.

    A frequency counts minibatches since the last summary. 0 means reports after the 1st, 3rd, 7th, 15th and so on, and
    the default means none. A report gets pairs of running totals, which count from the last summary.

    Args:
        trainingUpdateWriteFrequency: The number of training minibatches between reports.
        trainingFirstUpdatesToWrite: The number of training minibatches after a summary that each get a report.
        testUpdateWriteFrequency: The number of test minibatches between reports.
        testFirstUpdatesToWrite: The number of test minibatches after a summary that each get a report.
        distributedSyncUpdateWriteFrequency: The number of exchanges between workers from one report to the next.
        distributedSyncFirstUpdatesToWrite: The number of first exchanges that each get a report.
    """

    def __init__(
        self,
        trainingUpdateWriteFrequency: int = NEVER,
        trainingFirstUpdatesToWrite: int = 0,
        testUpdateWriteFrequency: int = NEVER,
        testFirstUpdatesToWrite: int = 0,
        distributedSyncUpdateWriteFrequency: int = NEVER,
        distributedSyncFirstUpdatesToWrite: int = 0,
    ) -> None:
        self._training_tally = Tally(trainingUpdateWriteFrequency, trainingFirstUpdatesToWrite)
        self._test_tally = Tally(testUpdateWriteFrequency, testFirstUpdatesToWrite)
        self._sync_tally = Tally(distributedSyncUpdateWriteFrequency, distributedSyncFirstUpdatesToWrite)

    def __disown__(self) -> None:
        """Subclasses written for CNTK call this to hand the object to its C++ side. Here Python keeps it."""

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums
    ) -> None:
        """Called when a report on training is due.

        Args:
            samples: The number of samples, at the last report and now.
            updates: The number of minibatches, likewise.
            aggregate_loss: The summed loss, likewise.
            aggregate_metric: The summed metric, likewise.
        """

    def on_training_update_end(self) -> None:
        """Called after every training minibatch."""

    def on_write_test_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        """Called when a report on testing is due.

        Args:
            samples: The number of samples, at the last report and now.
            updates: The number of minibatches, likewise.
            aggregate_metric: The summed metric, likewise.
        """

    def on_write_distributed_sync_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        """Called when a report on the exchanges between workers is due.

        Args:
            samples: The number of all workers' samples, at the last report and now.
            updates: The number of exchanges, likewise.
            aggregate_metric: Always a pair of zeros.
        """

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: int,
    ) -> None:
        """Called at the end of an epoch.

        Args:
            samples: The number of its samples.
            updates: The number of its minibatches.
            summaries: Its own number, from 1.
            aggregate_loss: The loss, summed over the samples.
            aggregate_metric: The metric, summed over the samples.
            elapsed_milliseconds: The time since the last such summary, or since the writer was made.
        """

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: int
    ) -> None:
        """Called at the end of a test.

        Args:
            samples: The number of its samples.
            updates: The number of its minibatches.
            summaries: Its own number, from 1.
            aggregate_metric: The metric, summed over the samples.
            elapsed_milliseconds: The time since the last such summary, or since the writer was made.
        """

    def write(self, key: str, value: float) -> None:
        """Called with a named value, such as a learning rate that has changed.

        Args:
            key: Its name, such as `"Learning rate per minibatch"`.
            value: The value.
        """

    def total_training_updates(self) -> int:
        """The number of training minibatches so far."""
        return self._training_tally.all_updates

    def total_test_updates(self) -> int:
        """The number of test minibatches so far."""
        return self._test_tally.all_updates

    def _after_training(self, samples: int, totals: Totals) -> None:
        if self._training_tally.add(samples):
            self.on_write_training_update(*self._training_tally.report(totals))
        self.on_training_update_end()

    def _after_test(self, samples: int, totals: Totals) -> None:
        if self._test_tally.add(samples):
            counts, updates, _, metric = self._test_tally.report(totals)
            self.on_write_test_update(counts, updates, metric)

    def _after_sync(self, samples: int) -> None:
        if self._sync_tally.add(samples):
            counts, updates, _, metric = self._sync_tally.report(lambda: (0.0, 0.0))
            self.on_write_distributed_sync_update(counts, updates, metric)

    def _summarize_training(self, totals: Totals) -> None:
        self.on_write_training_summary(*self._training_tally.summary(totals))

    def _summarize_test(self, totals: Totals) -> None:
        samples, updates, summaries, _, metric, milliseconds = self._test_tally.summary(totals)
        self.on_write_test_summary(samples, updates, summaries, metric, milliseconds)


class TrainingSummaryProgressCallback(ProgressWriter):
    """A progress writer that calls a function at each summary of training.

    Args:
        epoch_size: Has no effect on the calls, as in CNTK 2.7: a training session's `progress_frequency` decides when
            summaries come. It only spaces a subclass's `on_write_test_update`.
        callback: Is called with the epoch's index from 0, its summed loss, its summed metric and its number of samples.
    """

    def __init__(self, epoch_size: int, callback: Callable[[int, float, float, int], Any]) -> None:
        super().__init__(NEVER, 0, epoch_size, 0)
        self._callback = callback

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: int,
    ) -> None:
        self._callback(summaries - 1, aggregate_loss, aggregate_metric, samples)


def as_writers(writers: Any) -> list[ProgressWriter]:
    """None, one writer or several, as a list."""
    listed = [] if writers is None else list(writers) if isinstance(writers, list | tuple) else [writers]
    for writer in listed:
        if not isinstance(writer, ProgressWriter):
            raise TypeError(f"Expected a progress writer, such as a ProgressPrinter; got {writer!r}.")
        if "_training_tally" not in vars(writer):
            raise TypeError(f"{type(writer).__name__}.__init__ must call that of its base class.")
    return list(dict.fromkeys(listed))

"""ProgressPrinter: progress as lines of text, in the form that tools made for CNTK's logs can parse."""

from __future__ import annotations

import os
import time
import warnings
from typing import Any

from cntk.logging._writer import NEVER, Counts, ProgressWriter, Sums, average

_TABLE_HEAD = (
    " average      since    average      since      examples",
    "    loss       last     metric       last              ",
    " " + "-" * 54,
)
_HEARTBEAT_SECONDS = 10


def _deprecated(method: str) -> None:
    message = f"ProgressPrinter.{method} is deprecated: give the printer to the Trainer, which keeps it up to date."
    warnings.warn(message, DeprecationWarning, 3)


class ProgressPrinter(ProgressWriter):
    """Writes progress as lines of text in CNTK's form. Give it to a trainer or an evaluator.

    A line on minibatches has the mean loss and metric since the last line, each followed by `*` and the number of
    samples. Each summary of an epoch or a test has a line too.

    Args:
        freq: The number of training minibatches between lines, or None for summaries only. 0 writes a table with a row
            after the 1st, 3rd, 7th, 15th and so on, and no line on the epoch.
        first: The number of minibatches at the start of each epoch that each get a line.
        tag: A word to show in brackets in each epoch's line.
        log_to_file: A file that gets the lines in place of standard output. It is overwritten.
        rank: This worker's number, which is added to the file's name as in `logrank1`. It silences no worker.
        gen_heartbeat: Whether to print `PROGRESS: 0.00%` every ten seconds of training, for a cluster's scheduler.
        num_epochs: The number of epochs to show, as in `Finished Epoch[1 of 5]`. It does not limit training.
        test_freq: As `freq`, for test minibatches.
        test_first: As `first`, for test minibatches.
        metric_is_pct: Whether the metric is multiplied by 100, and shown as a percentage.
        distributed_freq: The number of exchanges between workers from one line on them to the next, or None for none.
        distributed_first: The number of first exchanges that each get a line.

    Examples:
        >>> x, w = C.input_variable(1), C.parameter(1, init=1)
        >>> trainer = C.Trainer(None, (w * x, x), C.sgd([w], 0.5), C.logging.ProgressPrinter(freq=2))
        >>> for _ in range(2):
        ...     _ = trainer.train_minibatch(np.float32([[0.5]]))
        Learning rate per minibatch: 0.5
         Minibatch[   1-   2]: loss = 0.437500 * 2, metric = 50.00% * 2;
    """

    def __init__(
        self,
        freq: int | None = None,
        first: int = 0,
        tag: str = "",
        log_to_file: str | os.PathLike[str] | None = None,
        rank: int | None = None,
        gen_heartbeat: bool = False,
        num_epochs: int | None = None,
        test_freq: int | None = None,
        test_first: int = 0,
        metric_is_pct: bool = True,
        distributed_freq: int | None = None,
        distributed_first: int = 0,
    ) -> None:
        self.freq, self.test_freq, sync = (NEVER if n is None else n for n in (freq, test_freq, distributed_freq))
        super().__init__(self.freq, first, self.test_freq, test_first, sync, distributed_first)
        self.first, self.num_epochs, self.tag = first, num_epochs, f"[{tag}] " if tag else ""
        self.metric_is_pct, self.gen_heartbeat, self.log_to_file = metric_is_pct, gen_heartbeat, log_to_file
        self.metric_multiplier, self._next_heartbeat = 100.0 if metric_is_pct else 1.0, 0.0

        # These serve scripts that feed the printer themselves, through `update`.
        self.loss_since_start = self.metric_since_start = self.loss_since_last = self.metric_since_last = 0.0
        self.samples_since_start = self.samples_since_last = self.updates_since_start = 0
        self.total_updates = self.epochs = 0
        self.epoch_start_time = time.time()

        self.logfilename = None
        if log_to_file is not None:
            self.logfilename = os.fspath(log_to_file) + ("" if rank is None else f"rank{rank}")
            print(f"Redirecting log to file {self.logfilename}")
            os.makedirs(os.path.dirname(self.logfilename) or ".", exist_ok=True)
            epochs = 300 if num_epochs is None else num_epochs
            self._print(self.logfilename, mode="w")
            self._print(*(f"CNTKCommandTrainInfo: {key} : {epochs}" for key in ("train", "CNTKNoMoreCommands_Total")))
            self._print("CNTKCommandTrainBegin: train")
        if freq == 0:
            self._print(*_TABLE_HEAD)

    def _print(self, *lines: Any, mode: str = "a") -> None:
        if self.logfilename is None:
            print(*lines, sep="\n", flush=True)
            return
        with open(self.logfilename, mode, encoding="utf-8") as file:
            print(*lines, sep="\n", file=file)

    def log(self, message: Any) -> None:
        """Write a line of your own.

        Args:
            message: The text, or anything that `print` takes.
        """
        self._print(message)

    def write(self, key: str, value: float) -> None:
        self._print(f"{key}: {value}")

    def end_progress_print(self, msg: str = "") -> None:
        """Mark the end of training.

        Args:
            msg: A last line, which is only written if the lines go to a file.
        """
        self._print("CNTKCommandTrainEnd: train", *([msg] if msg and self.logfilename else []))

    def _figures(self, samples: Any, loss: Any, metric: Any) -> str:
        """The mean loss and metric, from totals or from pairs of them. None leaves one out."""
        count = samples[1] - samples[0] if isinstance(samples, tuple) else samples
        parts = [] if loss is None else [f"loss = {average(loss, count):.6f} * {count}"]
        if metric is not None:
            mean = average(metric, count) * self.metric_multiplier
            parts.append(f"metric = {f'{mean:.2f}%' if self.metric_is_pct else f'{mean:.6f}'} * {count}")
        return ", ".join(parts)

    def _print_update(self, title: str, freq: int, samples: Counts, updates: Counts, loss: Any, metric: Any) -> None:
        if freq:
            self._print(f" {title}[{updates[0] + 1:4d}-{updates[1]:4d}]: {self._figures(samples, loss, metric)};")
            return
        cells = []
        for sums in (loss, metric):
            means = () if sums is None else (average(sums[1], samples[1]), average(sums, samples))
            cells.append("".join(f"{mean:8.3g}   " for mean in means).ljust(22))
        self._print(f" {''.join(cells)} {samples[1]:10d}")

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums | None
    ) -> None:
        self._print_update("Minibatch", self.freq, samples, updates, aggregate_loss, aggregate_metric)

    def on_write_test_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        self._print_update("Evaluation Minibatch", self.test_freq, samples, updates, None, aggregate_metric)

    def on_write_distributed_sync_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        syncs, seen = updates[1] - updates[0], samples[1] - samples[0]
        self._print(f"Distributed training: #Syncs elapsed = {syncs}, #Samples elapsed = {seen}")

    def on_training_update_end(self) -> None:
        """With `gen_heartbeat`, show a cluster's scheduler every few seconds that the job is alive."""
        if self.gen_heartbeat and time.time() > self._next_heartbeat:
            self._next_heartbeat = time.time() + _HEARTBEAT_SECONDS
            print("PROGRESS: 0.00%", flush=True)

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float | None,
        elapsed_milliseconds: float,
    ) -> None:
        if self.freq:
            epoch = summaries if self.num_epochs is None else f"{summaries} of {self.num_epochs}"
            figures, seconds = self._figures(samples, aggregate_loss, aggregate_metric), elapsed_milliseconds / 1000
            speed = f"{seconds:.3f}s ({average(samples, seconds):5.1f} samples/s)"
            self._print(f"Finished Epoch[{epoch}]: {self.tag}{figures} {speed};")

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: int
    ) -> None:
        figures = self._figures(samples, None, aggregate_metric)
        self._print(f"Finished Evaluation [{summaries}]: Minibatch[1-{updates}]: {figures};")

    def update(self, loss: float, minibatch_size: int, metric: float | None = None) -> None:
        """Deprecated. Count a minibatch, and write a line if one is due.

        Args:
            loss: The minibatch's mean loss.
            minibatch_size: The number of its samples.
            metric: Its mean metric, or None to leave that out.
        """
        if not self.total_updates:
            _deprecated("update")
        self._feed(loss, minibatch_size, metric)

    def update_with_trainer(self, trainer: Any, with_metric: bool = False) -> None:
        """Deprecated. Count a trainer's last minibatch, and write a line if one is due.

        Args:
            trainer: The trainer.
            with_metric: Whether to include the metric.
        """
        if not self.total_updates:
            _deprecated("update_with_trainer")
        if trainer is not None and (samples := trainer.previous_minibatch_sample_count):
            metric = trainer.previous_minibatch_evaluation_average if with_metric else None
            self._feed(trainer.previous_minibatch_loss_average, samples, metric)

    def _feed(self, loss: float, samples: int, metric: float | None) -> None:
        if not samples:
            return
        spans = []
        for name, amount in (("samples", samples), ("loss", loss * samples), ("metric", (metric or 0) * samples)):
            total, recent = (getattr(self, f"{name}_since_{mark}") + amount for mark in ("start", "last"))
            vars(self).update({f"{name}_since_start": total, f"{name}_since_last": recent})
            spans.append((total - recent, total))
        self.total_updates += 1
        self.updates_since_start = now = self.updates_since_start + 1
        self.on_training_update_end()
        if self._training_tally.is_due(now):
            before = now if now <= self.first else max(now - self.freq, self.first)
            self.on_write_training_update(spans[0], (before, now), spans[1], None if metric is None else spans[2])
            self._take("last")

    def _means(self, mark: str) -> tuple[float, float, int]:
        loss, metric, samples = (getattr(self, f"{name}_since_{mark}") for name in ("loss", "metric", "samples"))
        return average(loss, samples), average(metric, samples), samples

    def _take(self, mark: str) -> tuple[float, float, int]:
        means = self._means(mark)
        vars(self).update({f"{name}_since_{mark}": 0 for name in ("loss", "metric", "samples")})
        if mark == "start":
            self.updates_since_start = 0
        return means

    def epoch_summary(self, with_metric: bool = False) -> tuple[float, float, int] | None:
        """Deprecated. Write a line on what `update` has counted, and begin the next epoch. With `freq=0`, do neither.

        Args:
            with_metric: Whether to include the metric.

        Returns:
            The epoch's mean loss, mean metric and number of samples, or None with `freq=0`.
        """
        _deprecated("epoch_summary")
        began, self.epoch_start_time = self.epoch_start_time, time.time()
        self.epochs += 1
        counts = (self.samples_since_start, self.updates_since_start, self.epochs)
        metric = self.metric_since_start if with_metric else None
        self.on_write_training_summary(*counts, self.loss_since_start, metric, (self.epoch_start_time - began) * 1000)
        return self._take("start") if self.freq else None

    def reset_start(self) -> tuple[float, float, int]:
        """Deprecated. The epoch's mean loss, mean metric and samples; the next epoch begins."""
        _deprecated("reset_start")
        return self._take("start")

    def reset_last(self) -> tuple[float, float, int]:
        """Deprecated. The mean loss, mean metric and samples since the last line, which then count from zero."""
        _deprecated("reset_last")
        return self._take("last")

    def avg_loss_since_start(self) -> float:
        """Deprecated. The mean loss of the epoch."""
        _deprecated("avg_loss_since_start")
        return self._means("start")[0]

    def avg_metric_since_start(self) -> float:
        """Deprecated. The mean metric of the epoch."""
        _deprecated("avg_metric_since_start")
        return self._means("start")[1]

    def avg_loss_since_last(self) -> float:
        """Deprecated. The mean loss since the last line."""
        _deprecated("avg_loss_since_last")
        return self._means("last")[0]

    def avg_metric_since_last(self) -> float:
        """Deprecated. The mean metric since the last line."""
        _deprecated("avg_metric_since_last")
        return self._means("last")[1]

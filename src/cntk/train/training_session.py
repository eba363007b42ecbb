"""The training session: a loop over minibatches, with a progress bar, checkpoints, summaries and tests."""

from __future__ import annotations

import math
import os
import re
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from cntk._base.borrowed import borrowed
from cntk._base.dictionary import SizeT
from cntk._base.host import uninterrupted
from cntk._values.devices import DeviceDescriptor, use_default_device
from cntk.debugging.profiler import enable_profiler
from cntk.io import FULL_DATA_SWEEP, INFINITELY_REPEAT
from cntk.learners._schedules import whole_number
from cntk.logging._writer import NEVER
from cntk.train._checkpoints import random_nodes
from cntk.train._configs import (
    CheckpointConfig,
    CrossValidationConfig,
    Frequency,
    TestConfig,
    as_sizes,
    minibatch_size_schedule,
    period_of,
)
from cntk.train._feed import SourceFeed
from cntk.train._file_pair import FilePair
from cntk.train.trainer import DataUnit, FilePath, Trainer

if TYPE_CHECKING:
    from rich.progress import Progress

__all__ = [
    "CheckpointConfig",
    "CrossValidationConfig",
    "DataUnit",
    "TestConfig",
    "TrainingSession",
    "minibatch_size_schedule",
    "training_session",
]

SECONDS_BEFORE, SECONDS_BETWEEN = 2.0, 0.2


def _is_terminal(stream: Any) -> bool:
    return hasattr(stream, "isatty") and stream.isatty()


class ProgressBar:
    """Appears once a session has run for a while. Printed lines scroll by above it, and it leaves no trace."""

    def __init__(self, trainer: Trainer, total: int | None) -> None:
        self._trainer, self._total = trainer, total
        self._progress: Progress | None = None
        is_wanted = os.environ.get("RECNTK_PROGRESS_BAR") != "0" and not trainer._group.rank
        self._due = time.monotonic() + SECONDS_BEFORE if is_wanted and _is_terminal(sys.stdout) else math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._progress is not None:
            self._progress.stop()

    def update(self) -> None:
        """Show the trainer's state, if it is time."""
        trainer = self._trainer
        if time.monotonic() < self._due or not trainer.previous_minibatch_sample_count:
            return
        seen = trainer.total_number_of_samples_seen
        text = f"{seen:,} samples, loss {trainer.previous_minibatch_loss_average:.4g}"
        if self._progress is None:
            self._progress = _progress()
            self._task = self._progress.add_task(text, total=self._total, completed=seen)
            self._progress.start()
        self._progress.update(self._task, description=text, completed=seen, refresh=True)
        self._due = time.monotonic() + SECONDS_BETWEEN


def _progress() -> Progress:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        "Training",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        "{task.description}",
        progress.TimeRemainingColumn(),
        console=Console(file=sys.stdout, highlight=False, markup=False, emoji=False, soft_wrap=True),
        auto_refresh=False,
        transient=True,
        redirect_stderr=_is_terminal(sys.stderr),
    )


__getattr__ = borrowed(
    globals(), "Enum MinibatchData enum sanitize_function sanitize_var_map sys typemap unique use_default_device"
)

_SOURCE_KEY = "TrainingMinibatchSource"
_OWED_KEY = "recntk.validation_owed"
"""In a checkpoint that was saved just before a round of cross-validation, the index of that round."""


@dataclass
class _Trigger:
    """Tells when a count enters another period."""

    period: int
    unit: DataUnit
    index: int = 0
    fired_at: int = 0

    def set(self, trainer: Trainer) -> None:
        """Go to the period that the trainer is in."""
        self.index = trainer._agreed_units(self.unit) // (self.period or NEVER)
        self.fired_at = self.index * self.period

    def fire(self, trainer: Trainer, at_end: bool) -> int | None:
        """The index of the period that has just ended, if any. At the end of training, one that has begun counts."""
        if not self.period:
            return None
        count, ended = trainer._agreed_units(self.unit), self.index
        if not (count % self.period and count != self.fired_at if at_end else count // self.period != ended):
            return None
        self.index, self.fired_at = count // self.period, count
        return ended


def _goes_on(answer: Any) -> bool:
    return answer is None or bool(answer)


class TrainingSession:
    """The loop that `training_session` makes and describes. A subclass may override the `on_...` methods.

    Args:
        trainer: The trainer that takes the steps.
        mb_source: A minibatch source, or a tuple of arrays for the loss's arguments.
        mb_size: The number of samples in a minibatch, or a `minibatch_size_schedule`.
        model_inputs_to_streams: The source's stream for each input variable, or None for arrays.
        max_samples: The number of samples at which training ends, or None for the end of the source.
        progress_frequency: How often the progress writers write a summary.
        checkpoint_config: A `CheckpointConfig`, or None.
        cv_config: A `CrossValidationConfig`, or None.
        test_config: A `TestConfig`, or None.
    """

    def __init__(
        self,
        trainer: Trainer,
        mb_source: Any,
        mb_size: Any,
        model_inputs_to_streams: Mapping[Any, Any] | None,
        max_samples: int | None,
        progress_frequency: Frequency,
        checkpoint_config: CheckpointConfig | None,
        cv_config: CrossValidationConfig | None,
        test_config: TestConfig | None,
    ) -> None:
        if not isinstance(trainer, Trainer) or mb_source is None:
            raise ValueError(f"A session needs a Trainer and a minibatch source, got {trainer!r} and {mb_source!r}.")
        self._trainer, self._sizes = trainer, as_sizes(mb_size)
        self._feed = SourceFeed.of(mb_source, model_inputs_to_streams, trainer.loss_function)
        if not self._feed.streams:
            raise ValueError("A session needs model_inputs_to_streams, which says which stream each input gets.")
        self._limit = NEVER if max_samples is None else whole_number(max_samples, "max_samples", 1)
        self._saving = checkpoint_config or CheckpointConfig(None)
        self._validation, self._testing = cv_config or CrossValidationConfig(), test_config or TestConfig()
        self.cv_callback = self._validation.callback
        periods = (self._saving._period, period_of(progress_frequency), self._validation._period)
        self._triggers = [_Trigger(*period) for period in periods]

    @staticmethod
    def _sanitize_minibatch_source(
        minibatch_source: Any, model_inputs_to_streams: Any, criterion: Any, infinitely_repeat: bool = True
    ) -> tuple[Any, Any]:
        """2.7's name for making a source and its mapping from arrays."""
        if minibatch_source is None:
            return None, model_inputs_to_streams
        limit = INFINITELY_REPEAT if infinitely_repeat else FULL_DATA_SWEEP
        feed = SourceFeed.of(minibatch_source, model_inputs_to_streams, criterion, limit)
        return feed.source, feed.streams

    def get_minibatch_size(self) -> int:
        """The size of the next minibatch."""
        return self._sizes[self._trainer.total_number_of_samples_seen]

    def on_minibatch_start(self) -> None:
        """Called before each step."""

    def on_minibatch_end(self) -> bool:
        """Called after each step. False stops training."""
        return True

    def on_checkpoint_start(self, index: int) -> None:
        """Called before each checkpoint.

        Args:
            index: The number of the period that has ended, from 0.
        """

    def on_checkpoint_end(self, index: int) -> None:
        """Called after each checkpoint.

        Args:
            index: The number of the period that has ended, from 0.
        """

    def on_cross_validation_start(self, index: int) -> None:
        """Called before each round of cross-validation.

        Args:
            index: The number of the period that has ended, from 0.
        """

    def on_cross_validation_end(self, index: int, average_error: float, num_samples: int, num_minibatches: int) -> bool:
        """Called after each round of cross-validation, and calls its callback. False stops training.

        Args:
            index: The number of the period that has ended, from 0.
            average_error: The mean metric on the held-out data, or 0 if no such data was given.
            num_samples: The number of samples that were tested on.
            num_minibatches: The number of minibatches that they came in.
        """
        return self.cv_callback is None or self.cv_callback(index, average_error, num_samples, num_minibatches)

    def train(self, device: DeviceDescriptor | None = None) -> None:
        """Train until `max_samples` are seen, the source ends, the learning rate is 0 or a callback says stop.

        Args:
            device: Where to compute. By default, the default device.
        """
        trainer, saving = self._trainer, self._saving
        self._device = device or use_default_device()
        self._check_sources()
        os.makedirs(os.path.dirname(saving._filename) or ".", exist_ok=True)
        restored_at, goes_on = self._resume() if saving._restore else (0, True)
        with ProgressBar(trainer, self._limit if self._limit < NEVER else None) as bar, trainer._learners.in_session():
            is_learning = True
            while is_learning:
                # The last round has no data: other workers may still have some, and wait for this one.
                is_learning, wanted = self._step(self._limit - trainer.total_number_of_samples_seen if goes_on else 0)
                goes_on &= wanted & self._do_what_is_due(at_end=False)
                bar.update()
        has_trained = trainer.total_number_of_samples_seen != restored_at
        if has_trained:
            self._do_what_is_due(at_end=True)
        if saving._period[0] and saving._preserve_all and (has_trained or self._last_checkpoint() != saving._filename):
            self._save(saving._filename)
        if self._testing._feed is not None:
            self._with_streams(self._testing._feed).test(trainer, self._testing._sizes, self._device)

    def _check_sources(self) -> None:
        """Raise now what would otherwise come only after hours of training."""
        self._feed.require_end("Train", self._limit)
        validation = self._validation._feed if self._validation._period[0] else None
        for feed, role, limit in (
            (validation, "Cross validation", self._validation._limit),
            (self._testing._feed, "Test", NEVER),
        ):
            if feed is not None and not feed.from_arrays:
                feed.require_end(role, limit)
            if feed is not None and self._trainer.evaluation_function is None:
                raise ValueError(f"{role} needs a metric, but the trainer's criterion has only a loss.")

    def _with_streams(self, feed: SourceFeed) -> SourceFeed:
        """By default an input gets the stream of the same name as in training, where truncation may make it dense."""
        if feed.streams or not self._feed.streams:
            return feed
        by_name = {info.m_name: info for info in feed.source.stream_infos()}
        return replace(feed, streams={key: by_name.get(info.m_name, info) for key, info in self._feed.streams.items()})

    @uninterrupted
    def _step(self, samples_left: int) -> tuple[bool, bool]:
        """Read one minibatch and train on it. Says whether anything was learnt, and whether the session wants more."""
        trainer, learners, size = self._trainer, self._trainer._learners, self.get_minibatch_size()
        count, rank = 1, 0
        if trainer.total_number_of_samples_seen >= learners.distributed_after:
            size, count, rank = size * learners.minibatch_scale, learners.group.count, learners.group.rank
        values, sweep_end = self._feed.next(min(size, samples_left), count, rank, self._device)
        self.on_minibatch_start()
        learnt = trainer.train_minibatch(values, None, self._device, sweep_end)
        return learnt, _goes_on(self.on_minibatch_end())

    def _do_what_is_due(self, at_end: bool) -> bool:
        saved, summary, validation = [trigger.fire(self._trainer, at_end) for trigger in self._triggers]
        unfinished = None
        if saved is not None:
            path = self._saving._filename + (str(saved) if self._saving._preserve_all else "")
            unfinished = path if validation is not None and self._validation_matters() else None
            self.on_checkpoint_start(saved)
            self._save(path, validation if unfinished else None)
            self.on_checkpoint_end(saved)
            enable_profiler()
        if summary is not None:
            self._trainer.summarize_training_progress()
        return validation is None or self._validate(validation, unfinished)

    def _validation_matters(self) -> bool:
        """Whether cross-validation can change the course of training, so that a resumed session must not skip it."""
        draws = any(node.op_name != "Dropout" for node in random_nodes(self._trainer._graph))
        return draws or self.cv_callback is not None or type(self) is not TrainingSession

    def _validate(self, index: int, unfinished: str | None) -> bool:
        """One round of cross-validation. A checkpoint that was saved just before it is then brought up to date."""
        config, result = self._validation, (0.0, 0, 0)
        with self._feed.put_back():
            self.on_cross_validation_start(index)
            if config._feed is not None:
                feed = self._with_streams(config._feed)
                with feed.put_back():
                    total, samples, minibatches = feed.test(self._trainer, config._sizes, self._device, config._limit)
                result = (total / samples if samples else math.nan, samples, minibatches)
            goes_on = _goes_on(self.on_cross_validation_end(index, *result))
        if unfinished:
            self._save(unfinished)
        return goes_on

    def _save(self, path: str, owed_validation: int | None = None) -> None:
        owed = {} if owed_validation is None else {_OWED_KEY: SizeT(owed_validation)}
        self._trainer.save_checkpoint(path, {_SOURCE_KEY: self._feed.source.get_checkpoint_state(), **owed})

    def _last_checkpoint(self) -> str | None:
        """The checkpoint under the plain name, or else the whole one with the highest number."""
        path = self._saving._filename
        if os.path.exists(path):
            return path
        folder, name = os.path.split(path)
        files = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        endings = [found[1] for file in files if (found := re.fullmatch(re.escape(name) + r"([0-9]+)\.ckp", file))]
        whole = [ending for ending in endings if os.path.exists(path + ending)]
        return path + max(whole, key=int) if whole else None

    def _resume(self) -> tuple[int, bool]:
        """Restore the last checkpoint, if any. Gives the samples seen, and whether training is to go on."""
        path, goes_on = self._last_checkpoint(), True
        if path is not None:
            print(f"Restoring training session from the checkpoint '{path}'", file=sys.stderr)
            self._trainer._group.write_on_main(b"", lambda _: FilePair(path).tidy())
            owed = self._restore(path).get(_OWED_KEY)
            goes_on = owed is None or self._validate(int(owed), path)
        return self._trainer.total_number_of_samples_seen, goes_on

    def restore_from_checkpoint(self, checkpointFileName: FilePath) -> None:
        """Put the trainer and the training source back to a checkpoint.

        Args:
            checkpointFileName: The model's file of a checkpoint that a training session saved.
        """
        self._restore(checkpointFileName)

    def _restore(self, path: FilePath) -> dict[str, Any]:
        def move_source(external: dict[str, Any]) -> None:
            if _SOURCE_KEY not in external:
                raise ValueError("It has no position of a minibatch source, so it was not saved by a session.")
            self._feed.source.restore_from_checkpoint(external[_SOURCE_KEY])

        external = self._trainer._restore(path, move_source)
        for trigger in self._triggers:
            trigger.set(self._trainer)
        return external


def training_session(
    trainer: Trainer,
    mb_source: Any,
    mb_size: Any,
    model_inputs_to_streams: Mapping[Any, Any] | None,
    progress_frequency: Frequency = None,
    max_samples: int | None = None,
    checkpoint_config: CheckpointConfig | None = None,
    cv_config: CrossValidationConfig | None = None,
    test_config: TestConfig | None = None,
) -> TrainingSession:
    """A whole training loop, with summaries, checkpoints, cross-validation and a test. Its `train` runs it.

    What is due after a step happens in this order: checkpoint, summary, cross-validation. A period that has begun when
    training ends counts too. With distributed learners, the data is shared out among the workers.

    Args:
        trainer: The trainer that takes the steps.
        mb_source: A minibatch source, or a tuple with an array or a list of sequences for each of the loss's arguments.
            Arrays repeat for ever.
        mb_size: The number of samples in a minibatch, or a `minibatch_size_schedule`.
        model_inputs_to_streams: The source's stream for each input variable, or None for arrays.
        progress_frequency: How often the progress writers write a summary, which they call an epoch. A number of
            samples, or a pair such as `(2, DataUnit.sweep)`. None means once, at the end, and 0 never.
        max_samples: The number of samples at which training ends, including those that the trainer has seen before. By
            default the source must end.
        checkpoint_config: A `CheckpointConfig`, or None.
        cv_config: A `CrossValidationConfig`, or None.
        test_config: A `TestConfig`, or None.

    Examples:
        >>> x, w = C.input_variable(1), C.parameter(1, init=0)
        >>> trainer = C.Trainer(None, C.squared_error(w, x), C.sgd([w], 0.25))
        >>> data = np.full((4, 1), 8, np.float32)
        >>> C.training_session(trainer, (data,), 2, None, max_samples=6).train()
        >>> w.value.tolist()
        [7.0]
    """
    configs = (checkpoint_config, cv_config, test_config)
    return TrainingSession(
        trainer, mb_source, mb_size, model_inputs_to_streams, max_samples, progress_frequency, *configs
    )

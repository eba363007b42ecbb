"""The progress bar that a long session shows on a terminal."""

from __future__ import annotations

import math
import os
import sys
import time
from typing import TYPE_CHECKING, Any, Self

from cntk.train.trainer import Trainer

if TYPE_CHECKING:
    from rich.progress import Progress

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

"""Progress writers, which a Trainer or an Evaluator tells how it is going."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cntk._base.borrowed import borrowed
from cntk.logging._printer import ProgressPrinter
from cntk.logging._tensorboard import TensorBoardProgressWriter
from cntk.logging._writer import NEVER, ProgressWriter

__all__ = [
    "ProgressPrinter",
    "TensorBoardProgressWriter",
    "TrainingSummaryProgressCallback",
    "log_number_of_parameters",
]
__getattr__ = borrowed(globals(), "core cpu division print_function sys time")


class TrainingSummaryProgressCallback(ProgressWriter):
    """Calls `callback(epoch_index, summed_loss, summed_metric, samples)` at each summary of training.

    The session's `progress_frequency` decides when those come. `epoch_size` only spaces the calls of
    `on_write_test_update`, for a subclass.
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
        """Pass the epoch's totals on."""
        self._callback(summaries - 1, aggregate_loss, aggregate_metric, samples)


def log_number_of_parameters(model: Any, trace_level: int = 0) -> None:
    """Print how many parameters a model has, and with a `trace_level` above 0 the shape of each tensor."""
    shapes = [parameter.shape for parameter in model.parameters]
    is_known = all(size >= 0 for shape in shapes for size in shape)
    count = sum(map(math.prod, shapes)) if is_known else "so far unspecified number of"
    print(f"Training {count} parameters in {len(shapes)} parameter tensors.")
    if trace_level > 0:
        print("".join(f"\n\t{shape}" for shape in shapes))

"""Progress writers, which a Trainer or an Evaluator tells how it is going."""

from __future__ import annotations

import math
from typing import Any

from cntk._base.borrowed import borrowed
from cntk.logging._printer import ProgressPrinter
from cntk.logging._tensorboard import TensorBoardProgressWriter
from cntk.logging._writer import TrainingSummaryProgressCallback

__all__ = [
    "ProgressPrinter",
    "TensorBoardProgressWriter",
    "TrainingSummaryProgressCallback",
    "log_number_of_parameters",
]
__getattr__ = borrowed(globals(), "core cpu division print_function sys time")


def log_number_of_parameters(model: Any, trace_level: int = 0) -> None:
    """Print how many numbers a model's parameters hold.

    Args:
        model: The function whose parameters are counted.
        trace_level: Above 0, the shape of each parameter is printed too.

    Examples:
        >>> C.logging.log_number_of_parameters(C.layers.Dense(3)(C.input_variable(4)))
        Training 15 parameters in 2 parameter tensors.
    """
    shapes = [parameter.shape for parameter in model.parameters]
    is_known = all(size >= 0 for shape in shapes for size in shape)
    count = sum(map(math.prod, shapes)) if is_known else "so far unspecified number of"
    print(f"Training {count} parameters in {len(shapes)} parameter tensors.")
    if trace_level > 0:
        print("".join(f"\n\t{shape}" for shape in shapes))

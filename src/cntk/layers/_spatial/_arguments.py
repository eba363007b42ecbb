"""What the convolution and pooling layers do with their arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cntk._base.options import default_override_or, option
from cntk._base.shapes import INFERRED, Shape, as_shape
from cntk.initializer import glorot_uniform
from cntk.layers._cells import identity
from cntk.layers._common import ranked

ACTIVATION = default_override_or(identity)
INIT = default_override_or(glorot_uniform())
PAD = default_override_or(False)
BIAS = default_override_or(True)
INIT_BIAS = default_override_or(0)


def resolved(layer: Callable[..., Any], activation: Any, init: Any, pad: Any, bias: Any, init_bias: Any) -> Any:
    """The five arguments of a convolution layer that `default_options` may replace, by name."""
    given = {"activation": activation, "init": init, "pad": pad, "bias": bias, "init_bias": init_bias}
    return {name: option(layer, name, value) for name, value in given.items()}


def per_axis(value: Any, rank: int, what: str) -> tuple[Any, ...]:
    """One value for each axis of a window, from one for all or one for each."""
    values = tuple(value) if isinstance(value, tuple | list | np.ndarray) else (value,)
    if len(values) not in (1, rank):
        raise ValueError(f"{what} must be one value or one for each of the filter's {rank} axes, got {value}.")
    return values * rank if len(values) == 1 else values


def window_of(filter_shape: Any, rank: int) -> Shape:
    """The window of a layer with a fixed number of axes."""
    return as_shape(per_axis(filter_shape, rank, "filter_shape"))


def check_supported(reduction_rank: int, sharing: Any, transpose_weight: bool = False) -> None:
    """Refuse the settings that CNTK names but never had."""
    if reduction_rank not in (0, 1):
        raise NotImplementedError(f"reduction_rank must be 0 or 1, got {reduction_rank}.")
    if transpose_weight:
        raise NotImplementedError("transpose_weight is not supported; use ConvolutionTranspose.")
    if not np.all(sharing):
        raise NotImplementedError("A convolution layer always shares its kernel; sharing must be True.")


def kernel_init(init: Any, shape: Shape, filter_rank: int) -> Any:
    """What a kernel starts from. An array may lack the axes of size 1 and that of the operand's channels."""
    if not isinstance(init, np.ndarray):
        outputs = len(shape) - filter_rank - 1
        return ranked(init, {"filter_rank": filter_rank, "output_rank": -outputs})
    channels = shape.index(INFERRED)
    full = (*shape[:channels], init.shape[channels] if init.ndim == len(shape) else 1, *shape[channels + 1 :])
    if init.shape != full and init.shape not in (short := _without(full, channels), short[short[0] == 1 :]):
        raise ValueError(f"The initial value has shape {init.shape}, but the kernel has shape {shape}.")
    return init.reshape(full)


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]

"""Convolution layers."""

from __future__ import annotations

from typing import Any

from cntk import ops
from cntk._base.shapes import INFERRED, Shape, as_shape
from cntk._function.function import BlockFunction, Function
from cntk._graph.variables import Parameter
from cntk.layers._spatial._arguments import (
    ACTIVATION,
    BIAS,
    INIT,
    INIT_BIAS,
    PAD,
    check_supported,
    kernel_init,
    per_axis,
    resolved,
    window_of,
)
from cntk.ops._convolution import insert_axes


class _Filters:
    """The parameters of a convolution layer, and what happens before and after its convolution."""

    def __init__(self, window: Shape, num_filters: Any, image_rank: int, groups: int, options: Any) -> None:
        if groups < 1:
            raise ValueError(f"The number of groups must be positive, got {groups}.")
        maps = as_shape(num_filters or 1)
        shape = (*maps, INFERRED, *window)
        self.weight = Parameter(shape, kernel_init(options["init"], shape, len(window)), name="W")
        self._bias = Parameter(maps + (1,) * image_rank, options["init_bias"], name="b") if options["bias"] else None
        self._activation, self._hidden_axes = options["activation"], int(not num_filters)

    def finish(self, y: Any, trailing: int, spare_axes: int = 0) -> Any:
        """Add the bias, drop the axes of size 1 before the last `trailing` that are not the user's, and activate."""
        if self._bias is not None:
            y = y + self._bias
        if dropped := spare_axes + self._hidden_axes:
            y = ops.reshape(y, (), begin_axis=-trailing - dropped, end_axis=-trailing or None)
        return y if self._activation is None else self._activation(y)


def _frames(x: Any, before: int, after: int, axis: int) -> Function:
    """Each frame joined with its neighbours in time along a static axis. Zeros stand in beyond the ends."""
    earlier = [ops.sequence.past_value(x, time_step=step) for step in range(before, 0, -1)]
    later = [ops.sequence.future_value(x, time_step=step) for step in range(1, after + 1)]
    return ops.splice(*earlier, x, *later, axis=axis)


def _movement(rank: int, reduction_rank: int, strides: Any, pad: Any, dilation: Any) -> dict[str, Any]:
    return {
        "strides": (1,) * (1 - reduction_rank) + per_axis(strides, rank, "strides"),
        "auto_padding": [False, *per_axis(pad, rank, "pad")],
        "dilation": per_axis(dilation, rank, "dilation"),
    }


def Convolution(
    filter_shape: Any,
    num_filters: Any = None,
    sequential: bool = False,
    activation: Any = ACTIVATION,
    init: Any = INIT,
    pad: Any = PAD,
    strides: Any = 1,
    sharing: Any = True,
    bias: Any = BIAS,
    init_bias: Any = INIT_BIAS,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Any = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """A convolution from `(channels, *size)` to `(num_filters, *size)`, with a kernel `W` and a bias `b`.

    `pad` keeps the size; strides, padding and dilation are one value or one for each axis of the filter. With
    `reduction_rank=0` the input has no channel axis, and without `num_filters` the output has none. With `sequential`
    the filter's first axis is time.
    """
    options, window = resolved(Convolution, activation, init, pad, bias, init_bias), as_shape(filter_shape)
    check_supported(reduction_rank, sharing, transpose_weight)
    rank, time_axes = len(window), int(bool(sequential))
    movement = _movement(rank, reduction_rank, strides, options["pad"], dilation)
    before, after, trims = 0, 0, False
    if sequential:
        if movement["strides"][-rank] != 1:
            raise NotImplementedError("For a stride along the sequence axis, use SequentialConvolution.")
        reach = (window[0] - 1) * movement["dilation"][0]
        before, after, trims = reach // 2, reach - reach // 2, not movement["auto_padding"][1]
        movement["auto_padding"][1] = False
    filters = _Filters(window, num_filters, rank, groups, options)

    @BlockFunction(op_name, name)
    def convolve(x: Any) -> Any:
        if missing := time_axes + 1 - reduction_rank:
            x = insert_axes(x, missing, rank - time_axes)
        if sequential:
            x = _frames(x, before, after, -rank)
        y = ops.convolution(
            filters.weight, x, groups=groups, max_temp_mem_size_in_samples=max_temp_mem_size_in_samples, **movement
        )
        return filters.finish(ops.sequence.slice(y, before, -after) if trims else y, rank - time_axes, time_axes)

    return convolve


def SequentialConvolution(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = ACTIVATION,
    init: Any = INIT,
    pad: Any = PAD,
    strides: Any = 1,
    sharing: Any = True,
    bias: Any = BIAS,
    init_bias: Any = INIT_BIAS,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Any = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """Like `Convolution`, with time as the filter's first axis. It may stride in time, and makes a new axis."""
    options, window = resolved(SequentialConvolution, activation, init, pad, bias, init_bias), as_shape(filter_shape)
    check_supported(reduction_rank, sharing, transpose_weight)
    movement = _movement(len(window), reduction_rank, strides, options["pad"], dilation)
    movement.update(sequential=True, groups=groups, max_temp_mem_size_in_samples=max_temp_mem_size_in_samples)
    frame_rank = len(window) - 1
    filters = _Filters(window, num_filters, frame_rank, groups, options)

    @BlockFunction(op_name, name)
    def convolve(x: Any) -> Any:
        frames = x if reduction_rank else insert_axes(x, 1, frame_rank)
        return filters.finish(ops.convolution(filters.weight, frames, **movement), frame_rank)

    return convolve


def Convolution1D(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = ACTIVATION,
    init: Any = INIT,
    pad: Any = PAD,
    strides: Any = 1,
    bias: Any = BIAS,
    init_bias: Any = INIT_BIAS,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`Convolution` on one spatial axis."""
    options = resolved(Convolution1D, activation, init, pad, bias, init_bias)
    options.update(strides=strides, reduction_rank=reduction_rank, dilation=dilation)
    return Convolution(window_of(filter_shape, 1), num_filters, name=name, **options)


def Convolution2D(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = ACTIVATION,
    init: Any = INIT,
    pad: Any = PAD,
    strides: Any = 1,
    bias: Any = BIAS,
    init_bias: Any = INIT_BIAS,
    reduction_rank: int = 1,
    dilation: Any = 1,
    groups: int = 1,
    name: str = "",
) -> Function:
    """`Convolution` on two spatial axes."""
    options = resolved(Convolution2D, activation, init, pad, bias, init_bias)
    options.update(strides=strides, reduction_rank=reduction_rank, dilation=dilation, groups=groups)
    return Convolution(window_of(filter_shape, 2), num_filters, name=name, **options)


def Convolution3D(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = ACTIVATION,
    init: Any = INIT,
    pad: Any = PAD,
    strides: Any = 1,
    bias: Any = BIAS,
    init_bias: Any = INIT_BIAS,
    reduction_rank: int = 1,
    dilation: Any = 1,
    groups: int = 1,
    name: str = "",
) -> Function:
    """`Convolution` on three spatial axes."""
    options = resolved(Convolution3D, activation, init, pad, bias, init_bias)
    options.update(strides=strides, reduction_rank=reduction_rank, dilation=dilation, groups=groups)
    return Convolution(window_of(filter_shape, 3), num_filters, name=name, **options)

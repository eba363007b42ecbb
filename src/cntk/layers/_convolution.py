"""Convolution layers: plain, along a sequence, and transposed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cntk import ops
from cntk._base.options import default_override_or
from cntk._base.shapes import INFERRED, Shape, as_shape
from cntk._function.function import BlockFunction, Function
from cntk._graph.variables import Parameter
from cntk.initializer import glorot_uniform
from cntk.layers._common import per_axis, ranked, resolved
from cntk.layers.blocks import identity
from cntk.ops._convolution import insert_axes


class _Filters:
    """The parameters of a convolution layer, the settings of its op, and what comes after that op."""

    def __init__(self, options: dict[str, Any], time_axes: int = 0, transposed: bool = False) -> None:
        _check_supported(options)
        window, num_filters = as_shape(options["filter_shape"]), options["num_filters"]
        strides, pad, dilation = (per_axis(options[key], len(window), key) for key in ("strides", "pad", "dilation"))
        self.settings: dict[str, Any] = {
            "strides": (1,) * (1 - options["reduction_rank"]) + strides,
            "auto_padding": [False, *pad],
            "dilation": dilation,
            "max_temp_mem_size_in_samples": options["max_temp_mem_size_in_samples"],
        }
        self.rank = len(window) - time_axes
        self._activation, self._hidden_axes = options["activation"], int(not num_filters and not transposed)
        maps = as_shape(1 if self._hidden_axes else num_filters)
        shape = (INFERRED, *maps, *window) if transposed else (*maps, INFERRED, *window)
        self.weight = Parameter(shape, _kernel_init(options["init"], shape, len(window)), name="W")
        self._bias = Parameter(maps + (1,) * self.rank, options["init_bias"], name="b") if options["bias"] else None

    def finish(self, y: Any, spare_axes: int = 0) -> Any:
        """Add the bias, drop the first spatial axes if spare and a channel axis that is not wanted, and activate."""
        if self._bias is not None:
            y = y + self._bias
        if dropped := spare_axes + self._hidden_axes:
            trailing = self.rank - spare_axes
            y = ops.reshape(y, (), begin_axis=-trailing - dropped, end_axis=-trailing or None)
        return y if self._activation is None else self._activation(y)


def _check_supported(options: dict[str, Any]) -> None:
    """Refuse the settings that CNTK names but never had."""
    if options["reduction_rank"] not in (0, 1):
        raise NotImplementedError(f"reduction_rank must be 0 or 1, got {options['reduction_rank']}.")
    if options.get("transpose_weight"):
        raise NotImplementedError("transpose_weight is not supported; use ConvolutionTranspose.")
    if not np.all(options["sharing"]):
        raise NotImplementedError("A convolution layer always shares its kernel; sharing must be True.")
    if options.get("groups", 1) < 1:
        raise ValueError(f"The number of groups must be positive, got {options['groups']}.")


def _kernel_init(init: Any, shape: Shape, filter_rank: int) -> Any:
    """What a kernel starts from. An array may lack the axes of size 1 and that of the operand's channels."""
    if not isinstance(init, np.ndarray):
        outputs = len(shape) - filter_rank - 1
        return ranked(init, {"filter_rank": filter_rank, "output_rank": -outputs})
    channels = shape.index(INFERRED)
    full = (*shape[:channels], init.shape[channels] if init.ndim == len(shape) else 1, *shape[channels + 1 :])
    short = shape[:channels] + shape[channels + 1 :]
    if init.shape not in (full, short, short[short[0] == 1 :]):
        raise ValueError(f"The initial value has shape {init.shape}, but the kernel has shape {shape}.")
    return init.reshape(full)


def _frames(x: Any, before: int, after: int, axis: int) -> Function:
    """Each frame joined with its neighbours in time along a static axis. Zeros stand in beyond the ends."""
    earlier = [ops.sequence.past_value(x, time_step=step) for step in range(before, 0, -1)]
    later = [ops.sequence.future_value(x, time_step=step) for step in range(1, after + 1)]
    return ops.splice(*earlier, x, *later, axis=axis)


def _with_rank(layer: Callable[..., Function], rank: int, options: dict[str, Any]) -> Function:
    """A layer whose window has this many axes, so that one number stands for all."""
    return layer(**{**options, "filter_shape": per_axis(options["filter_shape"], rank, "filter_shape")})


def Convolution(
    filter_shape: Any,
    num_filters: Any = None,
    sequential: bool = False,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    pad: Any = default_override_or(False),
    strides: Any = 1,
    sharing: Any = True,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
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
    filters = _Filters(resolved(Convolution, locals()))
    rank, time_axes, settings = filters.rank, int(bool(sequential)), filters.settings
    before, after, trims = 0, 0, False
    if sequential:
        if settings["strides"][-rank] != 1:
            raise NotImplementedError("For a stride along the sequence axis, use SequentialConvolution.")
        reach = (as_shape(filter_shape)[0] - 1) * settings["dilation"][0]
        before, after, trims = reach // 2, reach - reach // 2, not settings["auto_padding"][1]
        settings["auto_padding"][1] = False

    @BlockFunction(op_name, name)
    def convolve(x: Any) -> Any:
        if missing := time_axes + 1 - reduction_rank:
            x = insert_axes(x, missing, rank - time_axes)
        if sequential:
            x = _frames(x, before, after, -rank)
        y = ops.convolution(filters.weight, x, groups=groups, **settings)
        return filters.finish(ops.sequence.slice(y, before, -after) if trims else y, time_axes)

    return convolve


def SequentialConvolution(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    pad: Any = default_override_or(False),
    strides: Any = 1,
    sharing: Any = True,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Any = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """Like `Convolution`, with time as the filter's first axis. It may stride in time, and makes a new axis."""
    filters = _Filters(resolved(SequentialConvolution, locals()), time_axes=1)

    @BlockFunction(op_name, name)
    def convolve(x: Any) -> Any:
        frames = x if reduction_rank else insert_axes(x, 1, filters.rank)
        y = ops.convolution(filters.weight, frames, sequential=True, groups=groups, **filters.settings)
        return filters.finish(y)

    return convolve


def Convolution1D(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    pad: Any = default_override_or(False),
    strides: Any = 1,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`Convolution` on one spatial axis."""
    return _with_rank(Convolution, 1, resolved(Convolution1D, locals()))


def Convolution2D(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    pad: Any = default_override_or(False),
    strides: Any = 1,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    reduction_rank: int = 1,
    dilation: Any = 1,
    groups: int = 1,
    name: str = "",
) -> Function:
    """`Convolution` on two spatial axes."""
    return _with_rank(Convolution, 2, resolved(Convolution2D, locals()))


def Convolution3D(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    pad: Any = default_override_or(False),
    strides: Any = 1,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    reduction_rank: int = 1,
    dilation: Any = 1,
    groups: int = 1,
    name: str = "",
) -> Function:
    """`Convolution` on three spatial axes."""
    return _with_rank(Convolution, 3, resolved(Convolution3D, locals()))


def ConvolutionTranspose(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    pad: Any = default_override_or(False),
    strides: Any = 1,
    sharing: Any = True,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """The adjoint of a `Convolution`, which enlarges by its strides, with a kernel `W` and a bias `b`.

    `output_shape` is the spatial size of the result, where the smallest that fits is not the one wanted.
    """
    filters = _Filters(resolved(ConvolutionTranspose, locals()), transposed=True)
    wanted = None if output_shape is None else as_shape(num_filters) + as_shape(output_shape)

    @BlockFunction("ConvolutionTranspose", name)
    def enlarge(x: Any) -> Any:
        image = x if reduction_rank else insert_axes(x, 1, filters.rank)
        return filters.finish(ops.convolution_transpose(filters.weight, image, output_shape=wanted, **filters.settings))

    return enlarge


def ConvolutionTranspose1D(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    pad: Any = default_override_or(False),
    strides: Any = 1,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`ConvolutionTranspose` on one spatial axis."""
    return _with_rank(ConvolutionTranspose, 1, resolved(ConvolutionTranspose1D, locals()))


def ConvolutionTranspose2D(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    pad: Any = default_override_or(False),
    strides: Any = 1,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`ConvolutionTranspose` on two spatial axes."""
    return _with_rank(ConvolutionTranspose, 2, resolved(ConvolutionTranspose2D, locals()))


def ConvolutionTranspose3D(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = default_override_or(identity),
    init: Any = default_override_or(glorot_uniform()),
    pad: Any = default_override_or(False),
    strides: Any = 1,
    bias: Any = default_override_or(True),
    init_bias: Any = default_override_or(0),
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`ConvolutionTranspose` on three spatial axes."""
    return _with_rank(ConvolutionTranspose, 3, resolved(ConvolutionTranspose3D, locals()))

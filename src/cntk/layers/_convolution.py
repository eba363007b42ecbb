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
    """A layer that slides learned filters over its input: from `(channels, *size)` to `(num_filters, *size)`.

    It computes `activation(correlate(x, W) + b)`. The kernel `W` has the shape `(num_filters, channels / groups,
    *filter_shape)`, where `channels` is found when the layer is first applied. `b` has one number for each filter, in
    the shape `(num_filters, 1, ...)`. Channels come first, and the batch axis is no part of any shape.

    `activation`, `init`, `pad`, `bias` and `init_bias` follow `default_options`.

    Args:
        filter_shape: The window, with a size for each spatial axis: `(3, 3)` for an image. One number means one axis.
        num_filters: The number of channels of the output. By default there is one filter, and no channel axis.
        sequential: Whether the window's first axis runs along the sequence, whose steps then have one spatial axis
            fewer. To stride along it, use `SequentialConvolution`.
        activation: A function to apply to the result, such as `relu`. By default none.
        init: What `W` starts from: an initializer, a number or an array. By default `glorot_uniform()`.
        pad: Whether to pad with zeros, so that a size `n` gives `ceil(n / stride)`: one flag, or one for each axis of
            the window. By default not, and it gives `(n - window) // stride + 1`. With a stride, the padded windows are
            centred on the input, which may differ from TensorFlow's "SAME".
        strides: The steps of the window: one number, or one for each of its axes.
        sharing: Must be True: all positions share the kernel.
        bias: Whether there is a bias `b`. By default there is.
        init_bias: What `b` starts from. By default 0.
        reduction_rank: 1 if the input's first axis holds its channels, and 0 if it has none, like a grey image
            `(height, width)`.
        transpose_weight: Must be False. Use `ConvolutionTranspose`.
        dilation: The distance between the cells of the window: one number, or one for each of its axes.
        groups: Into how many groups channels and filters are split. A filter sees only the channels of its group.
        max_temp_mem_size_in_samples: Has no effect here. It is only stored with the model.
        op_name: The kind of op that the layer shows as in the graph.
        name: A name by which to find the layer in a model.

    Examples:
        >>> image = C.input_variable((3, 32, 32))
        >>> model = C.layers.Convolution((5, 5), 16, activation=C.relu)(image)
        >>> model.shape, model.W.shape, model.b.shape
        ((16, 28, 28), (16, 3, 5, 5), (16, 1, 1))
        >>> C.layers.Convolution((5, 5), 16, pad=True, strides=2)(image).shape
        (16, 16, 16)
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
    """A `Convolution` whose window runs along the sequence with its first axis, and may stride there.

    A step `(channels, *size)` gives a step `(num_filters, *size)`, on a new sequence axis. The parameters are `W` and
    `b`. `activation`, `init`, `pad`, `bias` and `init_bias` follow `default_options`.

    Args:
        filter_shape: The window: a number of steps, then a size for each spatial axis of a step.
        num_filters: The number of channels of the output. By default there is one filter, and no channel axis.
        activation: A function to apply to the result, such as `relu`. By default none.
        init: What `W` starts from: an initializer, a number or an array. By default `glorot_uniform()`.
        pad: Whether to pad with zeros, so that a size `n` gives `ceil(n / stride)`: one flag, or one for each axis of
            the window. By default not, and it gives `(n - window) // stride + 1`.
        strides: The steps of the window: one number, or one for each of its axes.
        sharing: Must be True: all positions share the kernel.
        bias: Whether there is a bias `b`. By default there is.
        init_bias: What `b` starts from. By default 0.
        reduction_rank: 1 if the first axis of a step holds its channels, and 0 if it has none.
        transpose_weight: Must be False. Use `ConvolutionTranspose`.
        dilation: The distance between the cells of the window: one number, or one for each of its axes.
        groups: Into how many groups channels and filters are split. A filter sees only the channels of its group.
        max_temp_mem_size_in_samples: Has no effect here. It is only stored with the model.
        op_name: The kind of op that the layer shows as in the graph.
        name: A name by which to find the layer in a model.

    Examples:
        >>> model = C.layers.SequentialConvolution((3,), 8, strides=2, pad=True)(C.sequence.input_variable(5))
        >>> model.eval([np.ones((10, 5), np.float32)])[0].shape
        (5, 8)
    """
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
    """A `Convolution` from `(channels, length)` to `(num_filters, length)`, with a kernel `W` and a bias `b`.

    It slides along a static axis; for a sequence, use `SequentialConvolution`. `activation`, `init`, `pad`, `bias` and
    `init_bias` follow `default_options`.

    Args:
        filter_shape: The length of the window.
        num_filters: The number of channels of the output. By default there is one filter, and no channel axis.
        activation: A function to apply to the result, such as `relu`. By default none.
        init: What `W` starts from: an initializer, a number or an array. By default `glorot_uniform()`.
        pad: Whether to pad with zeros, which keeps the size if the stride is 1. By default not.
        strides: The step of the window.
        bias: Whether there is a bias `b`. By default there is.
        init_bias: What `b` starts from. By default 0.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the cells of the window.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.Convolution1D(3, 8)(C.input_variable((2, 10))).shape
        (8, 8)
    """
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
    """A `Convolution` from `(channels, height, width)` to `(num_filters, ...)`, with a kernel `W` and a bias `b`.

    `activation`, `init`, `pad`, `bias` and `init_bias` follow `default_options`.

    Args:
        filter_shape: The height and width of the window, or one number for both.
        num_filters: The number of channels of the output. By default there is one filter, and no channel axis.
        activation: A function to apply to the result, such as `relu`. By default none.
        init: What `W` starts from: an initializer, a number or an array. By default `glorot_uniform()`.
        pad: Whether to pad with zeros, which keeps the size if the stride is 1. By default not.
        strides: The steps of the window: one number, or one for each of its axes.
        bias: Whether there is a bias `b`. By default there is.
        init_bias: What `b` starts from. By default 0.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the cells of the window: one number, or one for each of its axes.
        groups: Into how many groups channels and filters are split. A filter sees only the channels of its group.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.Convolution2D(3, 8, pad=True)(C.input_variable((3, 28, 28))).shape
        (8, 28, 28)
    """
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
    """A `Convolution` from `(channels, depth, height, width)` to `(num_filters, ...)`, with `W` and `b`.

    `activation`, `init`, `pad`, `bias` and `init_bias` follow `default_options`.

    Args:
        filter_shape: The depth, height and width of the window, or one number for all.
        num_filters: The number of channels of the output. By default there is one filter, and no channel axis.
        activation: A function to apply to the result, such as `relu`. By default none.
        init: What `W` starts from: an initializer, a number or an array. By default `glorot_uniform()`.
        pad: Whether to pad with zeros, which keeps the size if the stride is 1. By default not.
        strides: The steps of the window: one number, or one for each of its axes.
        bias: Whether there is a bias `b`. By default there is.
        init_bias: What `b` starts from. By default 0.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the cells of the window: one number, or one for each of its axes.
        groups: Into how many groups channels and filters are split. A filter sees only the channels of its group.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.Convolution3D(3, 8, strides=(1, 2, 2))(C.input_variable((3, 5, 9, 9))).shape
        (8, 3, 4, 4)
    """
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
    """The adjoint of a `Convolution`, which enlarges its input: from `(channels, *size)` to `(num_filters, *size)`.

    Each element of the input adds a scaled copy of the kernel to the output. The kernel `W` has the shape
    `(channels, num_filters, *filter_shape)`, and `b` has one number for each filter.

    `activation`, `init`, `pad`, `bias` and `init_bias` follow `default_options`.

    Args:
        filter_shape: The window, with a size for each spatial axis: `(3, 3)` for an image. One number means one axis.
        num_filters: The number of channels of the output.
        activation: A function to apply to the result, such as `relu`. By default none.
        init: What `W` starts from: an initializer, a number or an array. By default `glorot_uniform()`.
        pad: Whether the convolution that is reversed pads: one flag, or one for each axis of the window. If so, a size
            `n` gives `(n - 1) * stride + 1`. By default not, and it gives `(n - 1) * stride + window`.
        strides: By how much the input is enlarged: one number, or one for each axis of the window.
        sharing: Must be True: all positions share the kernel.
        bias: Whether there is a bias `b`. By default there is.
        init_bias: What `b` starts from. By default 0.
        output_shape: The spatial size of the output, without its channels, where the smallest is not the one wanted. It
            may be up to `stride - 1` larger.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the cells of the window: one number, or one for each of its axes.
        max_temp_mem_size_in_samples: Has no effect here. It is only stored with the model.
        name: A name by which to find the layer in a model.

    Examples:
        >>> x = C.input_variable((16, 7, 7))
        >>> C.layers.ConvolutionTranspose((3, 3), 8, strides=2, pad=True)(x).shape
        (8, 13, 13)
        >>> C.layers.ConvolutionTranspose((3, 3), 8, strides=2, pad=True, output_shape=(14, 14))(x).shape
        (8, 14, 14)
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
    """A `ConvolutionTranspose` of `(channels, length)`, with a kernel `W` and a bias `b`.

    `activation`, `init`, `pad`, `bias` and `init_bias` follow `default_options`.

    Args:
        filter_shape: The length of the window.
        num_filters: The number of channels of the output.
        activation: A function to apply to the result, such as `relu`. By default none.
        init: What `W` starts from: an initializer, a number or an array. By default `glorot_uniform()`.
        pad: Whether the convolution that is reversed pads. By default not.
        strides: By how much the input is enlarged.
        bias: Whether there is a bias `b`. By default there is.
        init_bias: What `b` starts from. By default 0.
        output_shape: The spatial size of the output, without its channels. By default the smallest that fits.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the cells of the window.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.ConvolutionTranspose1D(2, 4, strides=2)(C.input_variable((8, 5))).shape
        (4, 10)
    """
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
    """A `ConvolutionTranspose` of `(channels, height, width)`, with a kernel `W` and a bias `b`.

    `activation`, `init`, `pad`, `bias` and `init_bias` follow `default_options`.

    Args:
        filter_shape: The height and width of the window, or one number for both.
        num_filters: The number of channels of the output.
        activation: A function to apply to the result, such as `relu`. By default none.
        init: What `W` starts from: an initializer, a number or an array. By default `glorot_uniform()`.
        pad: Whether the convolution that is reversed pads. By default not.
        strides: By how much the input is enlarged: one number, or one for each axis of the window.
        bias: Whether there is a bias `b`. By default there is.
        init_bias: What `b` starts from. By default 0.
        output_shape: The spatial size of the output, without its channels. By default the smallest that fits.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the cells of the window: one number, or one for each of its axes.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.ConvolutionTranspose2D(2, 4, strides=2)(C.input_variable((8, 5, 6))).shape
        (4, 10, 12)
    """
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
    """A `ConvolutionTranspose` of `(channels, depth, height, width)`, with a kernel `W` and a bias `b`.

    `activation`, `init`, `pad`, `bias` and `init_bias` follow `default_options`.

    Args:
        filter_shape: The depth, height and width of the window, or one number for all.
        num_filters: The number of channels of the output.
        activation: A function to apply to the result, such as `relu`. By default none.
        init: What `W` starts from: an initializer, a number or an array. By default `glorot_uniform()`.
        pad: Whether the convolution that is reversed pads. By default not.
        strides: By how much the input is enlarged: one number, or one for each axis of the window.
        bias: Whether there is a bias `b`. By default there is.
        init_bias: What `b` starts from. By default 0.
        output_shape: The spatial size of the output, without its channels. By default the smallest that fits.
        reduction_rank: 1 if the input has a channel axis, and 0 if it has none.
        dilation: The distance between the cells of the window: one number, or one for each of its axes.
        name: A name by which to find the layer in a model.

    Examples:
        >>> C.layers.ConvolutionTranspose3D(2, 4, strides=2)(C.input_variable((8, 3, 5, 6))).shape
        (4, 6, 10, 12)
    """
    return _with_rank(ConvolutionTranspose, 3, resolved(ConvolutionTranspose3D, locals()))

"""Transposed convolution layers."""

from __future__ import annotations

from typing import Any

from cntk import ops
from cntk._base.shapes import INFERRED, as_shape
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


def ConvolutionTranspose(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = ACTIVATION,
    init: Any = INIT,
    pad: Any = PAD,
    strides: Any = 1,
    sharing: Any = True,
    bias: Any = BIAS,
    init_bias: Any = INIT_BIAS,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """The adjoint of a `Convolution`, which enlarges by its strides, with a kernel `W` and a bias `b`.

    `output_shape` is the spatial size of the result, where the smallest that fits is not the one wanted.
    """
    options = resolved(ConvolutionTranspose, activation, init, pad, bias, init_bias)
    check_supported(reduction_rank, sharing)
    window, maps = as_shape(filter_shape), as_shape(num_filters)
    rank, shape = len(window), (INFERRED, *maps, *window)
    settings: dict[str, Any] = {
        "strides": (1,) * (1 - reduction_rank) + per_axis(strides, rank, "strides"),
        "auto_padding": (False, *per_axis(options["pad"], rank, "pad")),
        "output_shape": None if output_shape is None else maps + as_shape(output_shape),
        "dilation": per_axis(dilation, rank, "dilation"),
        "max_temp_mem_size_in_samples": max_temp_mem_size_in_samples,
    }
    weight = Parameter(shape, kernel_init(options["init"], shape, rank), name="W")
    offset = Parameter(maps + (1,) * rank, options["init_bias"], name="b") if options["bias"] else None

    @BlockFunction("ConvolutionTranspose", name)
    def enlarge(x: Any) -> Any:
        y = ops.convolution_transpose(weight, x if reduction_rank else insert_axes(x, 1, rank), **settings)
        if offset is not None:
            y = y + offset
        return y if options["activation"] is None else options["activation"](y)

    return enlarge


def ConvolutionTranspose1D(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = ACTIVATION,
    init: Any = INIT,
    pad: Any = PAD,
    strides: Any = 1,
    bias: Any = BIAS,
    init_bias: Any = INIT_BIAS,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`ConvolutionTranspose` on one spatial axis."""
    options = resolved(ConvolutionTranspose1D, activation, init, pad, bias, init_bias)
    options.update(strides=strides, output_shape=output_shape, reduction_rank=reduction_rank, dilation=dilation)
    return ConvolutionTranspose(window_of(filter_shape, 1), num_filters, name=name, **options)


def ConvolutionTranspose2D(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = ACTIVATION,
    init: Any = INIT,
    pad: Any = PAD,
    strides: Any = 1,
    bias: Any = BIAS,
    init_bias: Any = INIT_BIAS,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`ConvolutionTranspose` on two spatial axes."""
    options = resolved(ConvolutionTranspose2D, activation, init, pad, bias, init_bias)
    options.update(strides=strides, output_shape=output_shape, reduction_rank=reduction_rank, dilation=dilation)
    return ConvolutionTranspose(window_of(filter_shape, 2), num_filters, name=name, **options)


def ConvolutionTranspose3D(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = ACTIVATION,
    init: Any = INIT,
    pad: Any = PAD,
    strides: Any = 1,
    bias: Any = BIAS,
    init_bias: Any = INIT_BIAS,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    name: str = "",
) -> Function:
    """`ConvolutionTranspose` on three spatial axes."""
    options = resolved(ConvolutionTranspose3D, activation, init, pad, bias, init_bias)
    options.update(strides=strides, output_shape=output_shape, reduction_rank=reduction_rank, dilation=dilation)
    return ConvolutionTranspose(window_of(filter_shape, 3), num_filters, name=name, **options)

"""Convolution: plain, transposed and along a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk._base.axes import Axis
from cntk._base.shapes import UNKNOWN_SHAPE, as_shape
from cntk._function.function import Function
from cntk._graph.variables import Stored, Variable
from cntk.ops import sequence
from cntk.ops._build import Operand, apply, as_operands, block
from cntk.ops._sequences import to_sequence
from cntk.ops._shaping import reshape, swapaxes
from cntk.ops._structure import stop_gradient

__all__ = ["convolution", "convolution_transpose"]


def _flags(flags: Any) -> list[bool]:
    """One flag or several, in the order of files."""
    return [bool(flag) for flag in np.atleast_1d(flags)[::-1]]


def sliding(strides: Any, auto_padding: Any) -> dict[str, Any]:
    """The attributes that say how a window moves."""
    return {"strides": as_shape(strides), "autoPadding": _flags(auto_padding)}


def _attributes(strides: Any, sharing: Any, padding: Any, dilation: Any, memory: int, rank: int) -> dict[str, Any]:
    if rank not in (0, 1):
        raise RuntimeError(f"The reduction rank of a convolution must be 0 or 1, got {rank}.")
    return {
        **sliding(strides, padding),
        "sharing": _flags(sharing),
        "dilation": as_shape(dilation),
        "sequential": False,
        "kernelShape": (0,),
        "maxTempMemSizeInSamples": memory,
    }


def insert_axes(x: Operand, count: int, trailing: int) -> Function:
    """`x` with `count` axes of size 1 before its last `trailing` axes."""
    at = -trailing if trailing else Axis.new_leading_axis()
    return reshape(x, (1,) * count, begin_axis=at, end_axis=at)


def _with_channel(weight: Variable, x: Variable, attrs: dict[str, Any], hidden: int = 0) -> tuple[int, dict[str, Any]]:
    """The rank of an operand without channels, counting `hidden` axes, and the attributes once it has a channel."""
    rank = max(len(weight.shape) - 1, 1) if x.shape == UNKNOWN_SHAPE else len(x.shape) + hidden
    if weight.shape == UNKNOWN_SHAPE or len(weight.shape) - rank not in (0, 1):
        raise RuntimeError(f"With reduction_rank=0, a kernel {weight} does not suit the operand {x}.")
    strides, padding = attrs["strides"], attrs["autoPadding"]
    return rank, {
        **attrs,
        "strides": (1, *strides) if len(strides) == rank else strides,
        "autoPadding": [*padding, False] if len(padding) == rank else padding,
    }


def _convolve(weight: Variable, x: Variable, attrs: dict[str, Any], has_channels: bool, name: str) -> Function:
    """The primitive, or for operands without channels a block that gives them one."""
    if has_channels:
        return apply("Convolution", [weight, x], attrs, name)
    rank, attrs = _with_channel(weight, x, attrs)
    transposed = attrs.get("transpose", False)
    trailing = len(weight.shape) if transposed else rank

    def body(image: Variable, kernel: Variable = weight) -> Function:
        return apply("Convolution", [insert_axes(kernel, 1, trailing), insert_axes(image, 1, rank)], attrs, name)

    # A block may hold a parameter or constant, but any other kernel must be one of its operands.
    operands = [x] if isinstance(weight, Stored) else [x, weight]
    return block("ConvolutionTranspose" if transposed else "Convolution", body, operands, name=name)


def _along_sequence(weight: Variable, x: Variable, attrs: dict[str, Any], has_channels: bool, name: str) -> Function:
    """Lay each sequence out as a static axis after the channels, convolve, and cut the results to their lengths."""
    unpacked = sequence.unpack(x, 0, no_mask_output=True).outputs[0]
    image = swapaxes(unpacked, 0, 1).output if has_channels else unpacked
    convolved = _convolve(weight, image, attrs, has_channels, name)
    measured = [weight, x]
    if not has_channels:
        rank, attrs = _with_channel(weight, x, attrs, hidden=1)
        measured = as_operands(insert_axes(weight, 1, rank), insert_axes(x, 1, rank - 1))
    lengths = apply("ConvolutionSequenceShape", measured, {**attrs, "sequential": True}, name + "_sequence_shape")
    return to_sequence(swapaxes(convolved, 0, 1), stop_gradient(lengths), "ConvOverSequenceAxisPrefix")


def convolution(
    convolution_map: Operand,
    operand: Operand,
    strides: Any = (1,),
    sharing: Sequence[bool] = [True],
    auto_padding: Sequence[bool] = [True],
    sequential: bool = False,
    dilation: Any = (1,),
    reduction_rank: int = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """Correlate an operand of shape `(channels, *size)` with a kernel `(filters, channels / groups, *window)`.

    Strides and padding apply to the channel axis too, so pass `auto_padding=[False, True, True]` to pad an image.
    With `reduction_rank=0` neither has a channel axis, and with `sequential` the window's first axis is time.
    `max_temp_mem_size_in_samples` is only stored.
    """
    attrs = _attributes(strides, sharing, auto_padding, dilation, max_temp_mem_size_in_samples, reduction_rank)
    if groups < 1 or (groups > 1 and not reduction_rank):
        raise RuntimeError(f"A convolution with reduction_rank={reduction_rank} cannot have {groups} groups.")
    attrs["groups"] = groups
    weight, x = as_operands(convolution_map, operand)
    return (_along_sequence if sequential else _convolve)(weight, x, attrs, bool(reduction_rank), name)


def convolution_transpose(
    convolution_map: Operand,
    operand: Operand,
    strides: Any = (1,),
    sharing: Sequence[bool] = [True],
    auto_padding: Sequence[bool] = [True],
    output_shape: Any = None,
    dilation: Any = (1,),
    reduction_rank: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """The adjoint of `convolution`, with a kernel `(operand's channels, result's channels, *window)`.

    The result has the smallest shape that convolves to the operand's, unless `output_shape` names another that does.
    """
    attrs = _attributes(strides, sharing, auto_padding, dilation, max_temp_mem_size_in_samples, reduction_rank)
    attrs.update(transpose=True, outputShape=(0,) if output_shape is None else as_shape(output_shape))
    weight, x = as_operands(convolution_map, operand)
    return _convolve(weight, x, attrs, bool(reduction_rank), name)

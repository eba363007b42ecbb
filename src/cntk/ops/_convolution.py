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
    """A kernel slid over the operand, unflipped: from `(channels, *size)` to `(filters, *size)`.

    The window slides along the channel axis too. With the default strides and padding, a kernel whose channels are
    given therefore yields `filters * channels` maps: pass `auto_padding=[False, True, True]` for an image.
    `layers.Convolution` takes care of that, and makes the kernel and a bias.

    Args:
        convolution_map: The kernel, of shape `(filters, channels / groups, *window)`. Its channels may be
            `InferredDimension`.
        operand: The data, with its channels first.
        strides: The steps of the window: one number, or one for each axis.
        sharing: For each axis, whether all positions share the kernel. False is an error on an axis along which it
            moves.
        auto_padding: For each axis, channels first, whether to pad with zeros so that a size `n` gives
            `ceil(n / stride)`. Without, it gives `(n - window) // stride + 1`.
        sequential: Whether the window's first axis runs along the sequence. The result then has a new sequence axis.
        dilation: The distance between the cells of the window: one number, or one for each spatial axis.
        reduction_rank: 1 if the operand and the kernel have a channel axis, 0 if neither has.
        groups: Into how many groups channels and filters are split. A filter sees only the channels of its group.
        max_temp_mem_size_in_samples: Has no effect here. It is only stored with the model.
        name: A name for the node.

    Examples:
        >>> kernel = C.constant([[[1, -1]]])
        >>> C.convolution(kernel, C.constant([[1, 4, 9, 16]]), auto_padding=[False]).eval()
        array([[-3., -5., -7.]], dtype=float32)
        >>> image = C.input_variable((3, 8, 8))
        >>> C.convolution(C.parameter((5, 3, 3, 3)), image, strides=(2, 2), auto_padding=[False, True, True]).shape
        (5, 4, 4)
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
    """The adjoint of `convolution`: each element adds a scaled copy of the kernel to the result, which strides enlarge.

    `layers.ConvolutionTranspose` also makes the kernel and a bias.

    Args:
        convolution_map: The kernel, of shape `(operand's channels, result's channels, *window)`.
        operand: The data, of shape `(channels, *size)`.
        strides: The steps of the convolution that is reversed: one number, or one for each axis.
        sharing: For each axis, whether all positions share the kernel. False is an error on an axis along which it
            moves.
        auto_padding: For each axis, channels first, whether that convolution pads. If so, a size `n` gives
            `(n - 1) * stride + 1`, and if not, `(n - 1) * stride + window`.
        output_shape: The shape of the result, with its channels. It must convolve to the operand's. By default it is
            the smallest that does.
        dilation: The distance between the cells of the window: one number, or one for each spatial axis.
        reduction_rank: 1 if the operand and the kernel have a channel axis, 0 if neither has.
        max_temp_mem_size_in_samples: Has no effect here. It is only stored with the model.
        name: A name for the node.

    Examples:
        >>> kernel = C.constant([[[1, 10]]])
        >>> C.convolution_transpose(kernel, C.constant([[1, 2]]), strides=(2,), auto_padding=[False]).eval()
        array([[ 1., 10.,  2., 20.]], dtype=float32)
    """
    attrs = _attributes(strides, sharing, auto_padding, dilation, max_temp_mem_size_in_samples, reduction_rank)
    attrs.update(transpose=True, outputShape=(0,) if output_shape is None else as_shape(output_shape))
    weight, x = as_operands(convolution_map, operand)
    return _convolve(weight, x, attrs, bool(reduction_rank), name)

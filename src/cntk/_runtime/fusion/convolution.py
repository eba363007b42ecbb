"""The kernel of a fused image convolution: PyTorch's, oneDNN's with packed weights, or in hot training native code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from cntk._graph.geometry import Geometry, geometry
from cntk._graph.variables import Stored
from cntk._lower.program import Instruction
from cntk._runtime.context import Context
from cntk._runtime.kernel import Run, kernel
from cntk._runtime.kernels.convolution import convolve, convolve_back
from cntk._runtime.windows import padded
from cntk._values.devices import CPU

_WIDEST_VECTOR = 16


@kernel("ImageConvolution")
def _image_convolution(instruction: Instruction, context: Context) -> Run:
    """Operands: the image, the weight, then a bias and a normalization's four factors as far as `attrs` says so."""
    x_slot, weight_slot = instruction.inputs[:2]
    form = geometry("Convolution", instruction.attrs["convolution"], [weight_slot.shape, x_slot.shape])
    core = (convolve_back if form.transposed else convolve)(form)
    weights = _Weights(instruction, context)

    def run(x: Tensor, *operands: Tensor) -> Tensor:
        return core(_channels_last(x), *weights.folded(*operands))

    if form.transposed or context.device != CPU or x_slot.spec.dtype is not np.float32:
        return run
    is_plain = (*form.window, *form.strides, *form.dilation, form.groups) == (3, 3, 1, 1, 1, 1, 1)
    is_padded_alike = form.left == form.right and set(form.left) <= {0, 1, 2}
    if context.is_step and is_plain and is_padded_alike and min(form.weight[:2]) >= _WIDEST_VECTOR:
        return _native_when_hot(run, form, weights, context)
    can_pack = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_reorder_convolution_weight")
    return _packed(form, weights) if can_pack and weights.are_fixed else run


def _channels_last(x: Tensor) -> Tensor:
    if x.shape[1] == 1:
        # With one channel both layouts are the same memory, and PyTorch goes by the strides.
        return x.contiguous().view(-1, *x.shape[2:], 1).permute(0, 3, 1, 2)
    return x.contiguous(memory_format=torch.channels_last)


class _Weights:
    """What a convolution makes of its operands after the image. They `are_fixed` if stored and not being trained."""

    def __init__(self, instruction: Instruction, context: Context) -> None:
        self._attrs, origins = instruction.attrs, [slot.origin for slot in instruction.inputs[1:]]
        self._views = [origin.get_value() for origin in origins if isinstance(origin, Stored)]
        self.are_fixed = not context.training and len(self._views) == len(origins)

    def folded(self, weight: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor | None]:
        """The weight and bias, with the normalization worked into them if there is one."""
        bias = rest[0].reshape(-1) if self._attrs.get("bias") else None
        if "epsilon" in self._attrs:
            scale, shift, mean, variance = rest[-4:]
            gain = scale * (variance + self._attrs["epsilon"]).rsqrt()
            return weight * gain.view(-1, 1, 1, 1), shift + gain * (-mean if bias is None else bias - mean)
        return weight, bias

    def prepared(self, prepare: Callable[[Tensor], Tensor], operands: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        """Fixed weights folded and prepared once, and again when they change."""
        versions, kept = [view.version for view in self._views], self._attrs["prepared"]
        found = kept.get("packed")
        if found is None or found[0] != versions:
            weight, bias = self.folded(*operands)
            found = kept["packed"] = versions, (prepare(weight), bias if bias is None else bias.contiguous())
        return found[1]


def _packed(form: Geometry, weights: _Weights) -> Run:
    needs_padding = not form.is_symmetric
    settings = ([0, 0] if needs_padding else list(form.left), list(form.strides), list(form.dilation), form.groups)

    def run(x: Tensor, *operands: Tensor) -> Tensor:
        x = _channels_last(padded(x, form) if needs_padding else x)

        def pack(weight: Tensor) -> Tensor:
            weight = weight.contiguous(memory_format=torch.channels_last)
            return torch.ops.mkldnn._reorder_convolution_weight(weight, *settings, list(x.shape))

        packed = weights.prepared(pack, operands)
        return torch.ops.mkldnn._convolution_pointwise.default(x, *packed, *settings, "none", [], "")

    return run


@functools.cache
def _native() -> ModuleType:
    from cntk._runtime.native import convolution

    return convolution


def _native_when_hot(direct: Run, form: Geometry, weights: _Weights, context: Context) -> Run:
    filters = form.weight[0]

    def run(x: Tensor, *operands: Tensor) -> Tensor:
        if not context.is_native:
            context.effort += 3 * 9 * filters * x.numel()
            return direct(x, *operands)
        native = _native()
        if not native.gains(x.shape, filters, form.left, torch.get_num_threads()) or not native.is_available():
            return direct(x, *operands)
        return native.Convolution.apply(_channels_last(x), *weights.folded(*operands), form.left, context.blocks)

    return run

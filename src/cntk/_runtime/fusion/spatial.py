"""Fusing image convolutions with their bias and batch normalization, on channels-last data.

Once a convolution has put its result channels last in memory, the plain kernels keep it so.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from cntk._base.shapes import is_concrete
from cntk._graph.geometry import MAX_POOLING, Geometry, geometry
from cntk._graph.variables import Stored, Variable
from cntk._lower.program import Instruction, Slot
from cntk._runtime.fusion.rewrite import Graph, either_order
from cntk._runtime.kernel import Context, Run, elementwise_kernels, kernel
from cntk._runtime.kernels.spatial import convolve, convolve_back, padded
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

    part, reason = instruction.attrs["result"], _why_not_winograd(form, x_slot, context)
    if reason is None:
        return _native_if_it_gains(run, form, weights, part, context)
    context.decline(part, reason)
    can_pack = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_reorder_convolution_weight")
    suits = not form.transposed and context.device == CPU and x_slot.spec.dtype is np.float32
    return _packed(form, weights) if can_pack and suits and weights.are_fixed else run


def _why_not_winograd(form: Geometry, x: Slot, context: Context) -> str | None:
    if context.device != CPU or x.spec.dtype is not np.float32:
        return "it is not in float32 on the CPU"
    if not context.is_step:
        return "Winograd's method is only for a trainer's step"
    if form.transposed or (*form.window, *form.strides, *form.dilation, form.groups) != (3, 3, 1, 1, 1, 1, 1):
        return "it is not a plain 3 x 3 convolution of stride 1"
    if form.left != form.right or not set(form.left) <= {0, 1, 2}:
        return "its padding is uneven or above 2"
    return f"it has under {_WIDEST_VECTOR} channels or filters" if min(form.weight[:2]) < _WIDEST_VECTOR else None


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


def _native_if_it_gains(direct: Run, form: Geometry, weights: _Weights, part: Variable, context: Context) -> Run:
    filters = form.weight[0]

    def run(x: Tensor, *operands: Tensor) -> Tensor:
        winograd = context.winograd
        if winograd is None:
            return direct(x, *operands)
        if reason := winograd.why_not(x, filters, form.left):
            context.decline(part, reason)
        else:
            context.accept(part)
            return winograd.Convolution.apply(_channels_last(x), *weights.folded(*operands), form.left, context.blocks)
        return direct(x, *operands)

    return run


_SOME_SIZE = 2**12
"""Stands for a free height or width where only the kind of a convolution matters."""
_FRESH_RESULTS = ("Affine", "ImageConvolution", "BatchNormalization", "Plus")
"""Ops whose result shares no memory, and is not needed for their gradient."""


def _convolution(convolution: Instruction, graph: Graph) -> list[Instruction] | None:
    weight, x = convolution.inputs
    if weight.is_dynamic or not x.is_dynamic or (weight.rank, x.rank) != (4, 3) or not is_concrete(weight.shape):
        return None
    sample = (x.shape[0], *(size if size > 0 else _SOME_SIZE for size in x.shape[1:]))
    if x.shape[0] < 0 or (sample != x.shape and convolution.attrs.get("transpose")):
        return None
    form = geometry("Convolution", convolution.attrs, [weight.shape, sample])
    ends = (form.target, form.source) if form.transposed else (form.source, form.target)
    if form.weight != weight.shape or ends != (sample, form.result):
        return None
    # Every binding of free sizes builds a kernel of its own, and they all share the prepared weights.
    attrs = {"convolution": convolution.attrs, "prepared": {}, "result": convolution.output.origin}
    return [Instruction("ImageConvolution", (x, weight), convolution.outputs, attrs)]


def _extended(
    source: Instruction, reader: Instruction, operands: Sequence[Slot] = (), **attrs: object
) -> list[Instruction]:
    return [Instruction(source.op, (*source.inputs, *operands), reader.outputs, {**source.attrs, **attrs})]


def _bias(plus: Instruction, graph: Graph) -> list[Instruction] | None:
    for image, bias in either_order(plus):
        source = graph.sole_source(image, "ImageConvolution")
        if source and len(source.inputs) == 2 and not bias.is_dynamic and bias.shape == (image.shape[0], 1, 1):
            return _extended(source, plus, [bias], bias=True)
    return None


def _normalization(norm: Instruction, graph: Graph) -> list[Instruction] | None:
    image, *factors = norm.inputs[:5]
    source = graph.sole_source(image, "ImageConvolution")
    if graph.context.training or source is None or "epsilon" in source.attrs:
        return None
    foldable = graph.stored.issuperset([*source.inputs[1:], *factors]) and not source.attrs["convolution"].get(
        "transpose"
    )
    if foldable and all(slot.shape == image.shape[:1] and slot.spec.dtype is image.spec.dtype for slot in factors):
        return _extended(source, norm, factors, epsilon=norm.attrs["epsilon"])
    return None


def _relu(relu: Instruction, graph: Graph) -> list[Instruction] | None:
    """A ReLU stays a pass of its own, since the one inside oneDNN's convolution turns NaN into 0."""
    is_fresh = graph.sole_source(relu.inputs[0], *_FRESH_RESULTS)
    return [Instruction("ReLUInPlace", relu.inputs, relu.outputs)] if is_fresh else None


def _pool_first(pooling: Instruction, graph: Graph) -> list[Instruction] | None:
    """The maximum of ReLUs is the ReLU of the maximum, on fewer elements."""
    relu = graph.sole_source(pooling.inputs[0], "ReLU", "ReLUInPlace")
    if relu is None or pooling.attrs["poolingType"] != MAX_POOLING:
        return None
    pooled = dataclasses.replace(pooling.output)
    first = dataclasses.replace(pooling, inputs=relu.inputs, outputs=(pooled,))
    return [first, Instruction("ReLU", (pooled,), pooling.outputs)]


elementwise_kernels({"ReLUInPlace": lambda x: x.relu() if x.requires_grad and x._base is not None else x.relu_()})

RULES = [
    ("Convolution", _convolution),
    ("Plus", _bias),
    ("BatchNormalization", _normalization),
    ("ReLU", _relu),
    ("Pooling", _pool_first),
]

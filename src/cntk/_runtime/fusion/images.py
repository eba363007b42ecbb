"""Fusing image convolutions with their bias, batch normalization and ReLU, on channels-last data.

Once a convolution has put its result channels last in memory, the plain kernels after it keep it so.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cntk._base.shapes import is_concrete
from cntk._graph.geometry import MAX_POOLING, Geometry, geometry
from cntk._graph.variables import Stored
from cntk._lower.program import Instruction, Slot
from cntk._runtime.context import Context
from cntk._runtime.fusion.rewriting import Graph, either_order
from cntk._runtime.kernel import Run, kernel
from cntk._runtime.kernels.convolution import convolve, convolve_back
from cntk._runtime.windows import padded
from cntk._values.devices import CPU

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
    # Every binding of free sizes builds a kernel of its own, and they all share one copy of the packed weights.
    attrs = {"convolution": convolution.attrs, "packed": {}}
    return [Instruction("ImageConvolution", (x, weight), convolution.outputs, attrs)]


def _extended(
    source: Instruction, reader: Instruction, operands: Sequence[Slot] = (), **attrs: object
) -> list[Instruction]:
    return [Instruction(source.op, (*source.inputs, *operands), reader.outputs, {**source.attrs, **attrs})]


def _bias(plus: Instruction, graph: Graph) -> list[Instruction] | None:
    for image, bias in either_order(plus):
        source = graph.sole_source(image, "ImageConvolution")
        if (
            source
            and len(source.inputs) == 2
            and not source.attrs.get("relu")
            and not bias.is_dynamic
            and bias.shape == (image.shape[0], 1, 1)
        ):
            return _extended(source, plus, [bias], bias=True)
    return None


def _normalization(norm: Instruction, graph: Graph) -> list[Instruction] | None:
    image, *factors = norm.inputs[:5]
    source = graph.sole_source(image, "ImageConvolution")
    if graph.context.training or source is None or source.attrs.keys() & {"epsilon", "relu"}:
        return None
    foldable = graph.stored.issuperset([*source.inputs[1:], *factors]) and not source.attrs["convolution"].get(
        "transpose"
    )
    if foldable and all(slot.shape == image.shape[:1] and slot.spec.dtype is image.spec.dtype for slot in factors):
        return _extended(source, norm, factors, epsilon=norm.attrs["epsilon"])
    return None


def _relu(relu: Instruction, graph: Graph) -> list[Instruction] | None:
    source = graph.sole_source(relu.inputs[0], *_FRESH_RESULTS)
    if source is None or source.attrs.get("relu"):
        return None
    if source.op == "ImageConvolution" and not graph.context.training:
        return _extended(source, relu, relu=True)
    return [Instruction("ReLUInPlace", relu.inputs, relu.outputs)]


def _pool_first(pooling: Instruction, graph: Graph) -> list[Instruction] | None:
    """The maximum of ReLUs is the ReLU of the maximum, on fewer elements."""
    relu = graph.sole_source(pooling.inputs[0], "ReLU", "ReLUInPlace")
    if relu is None or pooling.attrs["poolingType"] != MAX_POOLING:
        return None
    pooled = dataclasses.replace(pooling.output)
    first = dataclasses.replace(pooling, inputs=relu.inputs, outputs=(pooled,))
    return [first, Instruction("ReLU", (pooled,), pooling.outputs)]


@kernel("ReLUInPlace", any_size=True)
def _relu_in_place(instruction: Instruction, context: Context) -> Run:
    return lambda x: x.relu() if x.requires_grad and x._base is not None else x.relu_()


def _folded(instruction: Instruction, weight: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor | None]:
    """The weight and bias, with the normalization worked into them if there is one."""
    bias = rest[0].reshape(-1) if instruction.attrs.get("bias") else None
    if "epsilon" in instruction.attrs:
        scale, shift, mean, variance = rest[-4:]
        gain = scale * (variance + instruction.attrs["epsilon"]).rsqrt()
        return weight * gain.view(-1, 1, 1, 1), shift + gain * (-mean if bias is None else bias - mean)
    return weight, bias


@kernel("ImageConvolution")
def _image_convolution(instruction: Instruction, context: Context) -> Run:
    """Operands: the image, the weight, then a bias and a normalization's four factors as far as `attrs` says so."""
    x_slot, *others = instruction.inputs
    form = geometry("Convolution", instruction.attrs["convolution"], [others[0].shape, x_slot.shape])
    core, relu = (convolve_back if form.transposed else convolve)(form), instruction.attrs.get("relu")
    can_pack = (
        not (context.training or form.transposed)
        and context.device == CPU
        and x_slot.spec.dtype is np.float32
        and torch.backends.mkldnn.is_available()
        and hasattr(torch.ops.mkldnn, "_reorder_convolution_weight")
    )
    if can_pack and all(isinstance(slot.origin, Stored) for slot in others):
        return _Packed(instruction, form)

    def run(x: Tensor, *operands: Tensor) -> Tensor:
        result = core(_channels_last(x), *_folded(instruction, *operands))
        return result.relu_() if relu else result

    return run


def _channels_last(x: Tensor) -> Tensor:
    if x.shape[1] == 1:
        # With one channel both layouts are the same memory, and PyTorch goes by the strides.
        return x.contiguous().view(-1, *x.shape[2:], 1).permute(0, 3, 1, 2)
    return x.contiguous(memory_format=torch.channels_last)


class _Packed:
    """Inference on the CPU: the weights are folded and put in oneDNN's order once, and again when they change."""

    def __init__(self, instruction: Instruction, form: Geometry) -> None:
        self._instruction, self._form = instruction, form
        self._views = [slot.origin.get_value() for slot in instruction.inputs if isinstance(slot.origin, Stored)]
        padding = form.left if form.is_symmetric else (0, 0)
        self._geometry = (list(padding), list(form.strides), list(form.dilation), form.groups)
        self._activation = "relu" if instruction.attrs.get("relu") else "none"
        self._needs_padding = not form.is_symmetric
        self._packed: dict[tuple[int, ...], tuple[Tensor, Tensor | None]] = instruction.attrs["packed"]

    def __call__(self, x: Tensor, *operands: Tensor) -> Tensor:
        x = _channels_last(padded(x, self._form) if self._needs_padding else x)
        versions = tuple([view.version for view in self._views])
        packed = self._packed.get(versions)
        if packed is None:
            weight, bias = _folded(self._instruction, *operands)
            weight = weight.contiguous(memory_format=torch.channels_last)
            weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._geometry, list(x.shape))
            self._packed.clear()
            packed = self._packed[versions] = weight, bias
        return torch.ops.mkldnn._convolution_pointwise.default(x, *packed, *self._geometry, self._activation, [], "")


RULES = [
    ("Convolution", _convolution),
    ("Plus", _bias),
    ("BatchNormalization", _normalization),
    ("ReLU", _relu),
    ("Pooling", _pool_first),
]

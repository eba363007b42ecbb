"""Fusing image convolutions with their bias and batch normalization, on channels-last data.

Once a convolution has put its result channels last in memory, the plain kernels keep it so.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._base.shapes import is_concrete
from cntk._graph.geometry import MAX_POOLING, Geometry, geometry
from cntk._graph.variables import Constant, Stored, Variable
from cntk._lower.program import Instruction, Slot
from cntk._native import tiles
from cntk._native.statements import Unsupported
from cntk._runtime import windows
from cntk._runtime.fusion.rewrite import Graph, either_order
from cntk._runtime.kernel import KERNELS, Context, Run, elementwise_kernels, full_shape, kernel, with_gradient
from cntk._runtime.kernels.spatial import convolve, convolve_back, padded
from cntk._runtime.matmul import affine
from cntk._values.devices import CPU

_LEAST_WINDOW, _WEIGHTS_IN_CACHE, _LEAST_WORK = 5, 2**18, 1_000_000
"""The limits within which convolution by tables beats oneDNN: cells, weights and multiply-adds."""
_LEAST_POOLED, _FEWEST_POOLED_CHANNELS, _LARGEST_TABLE = 2**15, 4, 2**22


@kernel("ImageConvolution")
def _image_convolution(instruction: Instruction, context: Context) -> Run:
    """Operands: the image, the weight, then a bias and a normalization's four factors as far as `attrs` says so."""
    x_slot, weight_slot = instruction.inputs[:2]
    form = geometry("Convolution", instruction.attrs["convolution"], [weight_slot.shape, x_slot.shape])
    if form.rank == 2:
        return _of_images(form, instruction, context)
    run = _of_images(_as_image(form), instruction, context)
    return lambda x, weight, *rest: run(x.unsqueeze(2), weight.unsqueeze(2), *rest).squeeze(2)


def _as_image(form: Geometry) -> Geometry:
    """A geometry of one axis as that of an image with one row."""
    shapes = {key: getattr(form, key) for key in ("source", "target", "weight", "window", "strides", "dilation")}
    taller: dict[str, Any] = {key: shape and (*shape[:-1], 1, shape[-1]) for key, shape in shapes.items()}
    return dataclasses.replace(form, **taller, left=(0, *form.left), right=(0, *form.right))


def _of_images(form: Geometry, instruction: Instruction, context: Context) -> Run:
    x_slot, core = instruction.inputs[0], (convolve_back if form.transposed else convolve)(form)
    weights = _Weights(instruction, context)

    def run(x: Tensor, *operands: Tensor) -> Tensor:
        return core(_channels_last(x), *weights.folded(*operands))

    part, reason = instruction.attrs["result"], _why_not_winograd(form, x_slot, context)
    if reason is None:
        return _native_if_it_gains(run, form, weights, part, context)
    if _has_native_code(x_slot, context) and _suits_tables(form, context):
        return _by_tables(run, form, weights, part, context)
    context.decline(part, reason)
    can_pack = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_reorder_convolution_weight")
    suits = not form.transposed and context.device == CPU and x_slot.spec.dtype is np.float32
    return _packed(form, weights) if can_pack and suits and weights.are_fixed else run


def _has_native_code(x: Slot, context: Context) -> bool:
    return context.winograd is not None and context.device == CPU and x.spec.dtype is np.float32


def _suits_tables(form: Geometry, context: Context) -> bool:
    """oneDNN is slow on few channels and on transposed windows. Only a step may multiply a NaN gradient by padding."""
    if form.groups > 1 or math.prod(form.window) < _LEAST_WINDOW or math.prod(form.weight) > _WEIGHTS_IN_CACHE:
        return False
    if form.transposed:
        return context.is_step or not context.training
    return context.is_step and form.weight[1] < tiles.WIDEST_VECTOR


def _if_possible(make: Callable[[], Any]) -> Callable[[], Any]:
    """What compiles native code on its first call, and gives the result or the reason why there is none."""

    @functools.cache
    def made() -> Any:
        try:
            return make()
        except Unsupported as reason:
            return str(reason)

    return made


def _by_tables(direct: Run, form: Geometry, weights: _Weights, part: Variable, context: Context) -> Run:
    plan = _if_possible(lambda: windows.Plan(form, context))
    work = math.prod(form.weight) * math.prod(form.target[1:])

    def run(x: Tensor, *operands: Tensor) -> Tensor:
        is_little = len(x) * work < _LEAST_WORK or len(x) < torch.get_num_threads()
        if isinstance(made := "there is too little work" if is_little else plan(), str):
            context.decline(part, made)
            return direct(x, *operands)
        context.accept(part)
        return windows.Convolution.apply(x, *weights.folded(*operands), made)

    return run


@kernel("ImageMaxima")
def _image_maxima(instruction: Instruction, context: Context) -> Run:
    """Max pooling, as native code for images that are channels last."""
    (x_slot,), plain = instruction.inputs, KERNELS["Pooling"].build(instruction, context)
    form = geometry("Pooling", instruction.attrs, [x_slot.shape])
    is_standard = (form.source, form.target) == (x_slot.shape, instruction.output.shape)
    fits = math.prod(form.target[1:] + form.window) <= _LARGEST_TABLE
    if not (is_standard and fits and _has_native_code(x_slot, context) and form.cells_inside().all()):
        return plain
    image = form if form.rank == 2 else _as_image(form)
    pooler = _if_possible(lambda: windows.Pooler(image))

    def run(x: Tensor) -> Tensor:
        if (
            x.numel() < _LEAST_POOLED
            or x.stride(1) != 1
            or x.shape[1] < _FEWEST_POOLED_CHANNELS
            or isinstance(pooler(), str)
        ):
            return plain(x)
        maxima = windows.MaxPooling.apply(x if image is form else x.unsqueeze(2), pooler(), context)
        return maxima if image is form else maxima.squeeze(2)

    return run


@kernel("WholeConvolution")
def _whole_convolution(instruction: Instruction, context: Context) -> Run:
    shape = full_shape(instruction.output)
    size = math.prod(instruction.inputs[1].shape)
    return lambda weight, x: affine(x.reshape(-1, size), weight.reshape(-1, size).t()).reshape(shape)


def _why_not_winograd(form: Geometry, x: Slot, context: Context) -> str | None:
    if context.device != CPU or x.spec.dtype is not np.float32:
        return "it is not in float32 on the CPU"
    if not context.is_step:
        return "Winograd's method is only for a trainer's step"
    return tiles.why_unsuited(form)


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


_LONGEST_LINE = 11
_SOME_SIZE = 2**12
"""Stands for a free height or width where only the kind of a convolution matters."""
_FRESH_RESULTS = ("Affine", "ImageConvolution", "BatchNormalization", "Plus")
"""Ops whose result shares no memory, and is not needed for their gradient."""


def _one_window(convolution: Instruction, graph: Graph) -> list[Instruction] | None:
    """A window that is the whole operand, as in the layers' convolution along a sequence, makes a matrix product."""
    weight, x = convolution.inputs
    if weight.is_dynamic or not x.is_dynamic or not is_concrete((*weight.shape, *x.shape)):
        return None
    form = geometry("Convolution", convolution.attrs, [weight.shape, x.shape])
    is_whole = form.source == form.weight[1:] and math.prod(form.source) == math.prod(x.shape)
    if is_whole and not (form.transposed or any(form.left + form.right)) and x.spec.dtype is not np.float16:
        return [dataclasses.replace(convolution, op="WholeConvolution")]
    return None


def _neighbours(convolution: Instruction, graph: Graph) -> list[Instruction] | None:
    """A short, constant window along one axis of a single channel, as in local response normalization."""
    weight, x = convolution.inputs
    if not isinstance(weight.origin, Constant) or not x.is_dynamic or not is_concrete(x.shape):
        return None
    form = geometry("Convolution", convolution.attrs, [weight.shape, x.shape])
    is_line = math.prod(form.weight) == form.window[0] <= min(_LONGEST_LINE, form.source[1])
    keeps_shape = form.source == form.target == x.shape == convolution.output.shape and not form.transposed
    is_plain = {*form.strides, *form.dilation} == {1} and form.left[0] >= 0 <= form.right[0] and not any(form.left[1:])
    if is_line and keeps_shape and is_plain and x.spec.dtype is np.float32 and graph.context.device == CPU:
        return [dataclasses.replace(convolution, op="Neighbours", attrs={"left": form.left[0]})]
    return None


@kernel("Neighbours")
def _sum_of_neighbours(instruction: Instruction, context: Context) -> Run:
    left, length = instruction.attrs["left"], instruction.output.shape[1]

    def shifted(weight: Tensor, x: Tensor, way: int) -> Tensor:
        total = torch.zeros_like(x)
        for shift, factor in enumerate(weight.flatten().tolist(), -left):
            starts, count = (max(0, -shift), max(0, shift))[::way], length - abs(shift)
            total.narrow(2, starts[0], count).add_(x.narrow(2, starts[1], count), alpha=factor)
        return total

    return with_gradient(
        lambda weight, x: shifted(weight, x, 1), lambda g, y, weight, x: (None, shifted(weight, g, -1))
    )


def _convolution(convolution: Instruction, graph: Graph) -> list[Instruction] | None:
    weight, x = convolution.inputs
    if (
        weight.is_dynamic
        or not x.is_dynamic
        or (weight.rank, x.rank) not in ((3, 2), (4, 3))
        or not is_concrete(weight.shape)
    ):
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
        if (
            source
            and len(source.inputs) == 2
            and not bias.is_dynamic
            and bias.shape == (image.shape[0], 1, 1)[: image.rank]
        ):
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


def _maxima(pooling: Instruction, graph: Graph) -> list[Instruction] | None:
    """The maximum of ReLUs is the ReLU of the maximum, on fewer elements."""
    if pooling.attrs["poolingType"] != MAX_POOLING:
        return None
    if pooling.inputs[0].is_dynamic and pooling.inputs[0].rank in (2, 3) and is_concrete(pooling.inputs[0].shape):
        pooling = dataclasses.replace(pooling, op="ImageMaxima")
    if (relu := graph.sole_source(pooling.inputs[0], "ReLU", "ReLUInPlace")) is None:
        return [pooling]
    pooled = dataclasses.replace(pooling.output)
    first = dataclasses.replace(pooling, inputs=relu.inputs, outputs=(pooled,))
    return [first, Instruction("ReLU", (pooled,), pooling.outputs)]


elementwise_kernels({"ReLUInPlace": lambda x: x.relu() if x.requires_grad and x._base is not None else x.relu_()})

RULES = [
    ("Convolution", _one_window),
    ("Convolution", _neighbours),
    ("Convolution", _convolution),
    ("Plus", _bias),
    ("BatchNormalization", _normalization),
    ("ReLU", _relu),
    ("Pooling", _maxima),
]

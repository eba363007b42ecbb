"""Rules for convolution, pooling and batch normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk._base.shapes import UNKNOWN_SHAPE, Shape, is_concrete
from cntk._graph.geometry import MAX_POOLING, filters, geometry, pooling_slides
from cntk._graph.primitives.shaping import CONSTANT_PAD, pad_widths
from cntk._lower.program import Instruction, Slot
from recntk.pytorch.code import Member, literal
from recntk.pytorch.rules.shaping import indexed
from recntk.pytorch.rules.table import idiom, rule
from recntk.pytorch.scope import Scope, Unsupported
from recntk.pytorch.weights import Weight

_TRIAL_SIZES = range(720, 752)
_MINIBATCH = 48
"""PyTorch's momentum is per minibatch and CNTK's time constant is in samples. CNTK assumes this size between them."""
_LEAST_EPSILON = 1e-30
"""PyTorch does not train with one of 0."""
_FEW_CHANNELS = 16
"""Below this, oneDNN writes past a buffer for the gradient of a strided 1 x 1 window."""


def _short(values: Sequence[int]) -> int | tuple[int, ...]:
    return int(values[0]) if len(set(values)) == 1 else tuple(map(int, values))


class _Windows:
    """The geometry of an op for images of any size. What differs between trial sizes is free."""

    def __init__(self, scope: Scope, step: Instruction) -> None:
        shapes = [slot.shape for slot in step.inputs]
        if step.op == "Convolution" and not is_concrete(shapes[0]):
            raise Unsupported("with a kernel of free size")
        sizes = _TRIAL_SIZES if not is_concrete(shapes[-1]) else [0]
        self.forms = [
            geometry(step.op, step.attrs, [tuple(n if n > 0 else size for n in shape) for shape in shapes])
            for size in sizes
        ]
        self.scope, self.step, self.form = scope, step, self.forms[0]
        if self.form.rank > 3:
            raise Unsupported("over more than three axes")
        self.source, self.target = (
            tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*ends, strict=True))
            for ends in ([form.source for form in self.forms], [form.target for form in self.forms])
        )
        self.is_fixed = len({form.left for form in self.forms}) == 1
        """Whether the padding before each axis is the same for all sizes."""
        self.is_symmetric = self.is_fixed and all(form.is_symmetric for form in self.forms)
        self.right = tuple(map(max, zip(*(form.right for form in self.forms), strict=True)))

    def edges(self, sign: int = 1) -> tuple[int, ...]:
        """The padding as `F.pad` takes it."""
        return tuple(sign * edge for pair in zip(self.form.left[::-1], self.right[::-1], strict=True) for edge in pair)

    def padded(self, x: str, value: float = 0) -> str:
        """Images with just the cells that the windows cover."""
        fill, step = f", value={literal(value)}" * (value != 0), self.step
        if self.is_fixed:
            return self.scope.let(f"F.pad({x}, {self.edges()}{fill})") if any(self.edges()) else x
        shape = step.inputs[-1].shape
        is_convolution = step.op == "Convolution"
        slides = (
            filters(step.attrs, step.inputs[0].shape, shape).slides
            if is_convolution
            else pooling_slides(step.attrs, shape)
        )
        slides = slides[-self.form.rank :]
        if any(slide.lower or slide.upper or slide.ceil for slide in slides):
            raise Unsupported("with automatic and explicit padding on axes of free size")
        spans, strides = zip(*((x.span, x.stride) if x.auto_pad else (1, 1) for x in slides), strict=True)
        return self.scope.let(f"auto_pad({x}, {spans}, {strides}{fill})")


def _standard(scope: Scope, x: Slot, shape: Shape) -> str:
    """A tensor as a batch of this shape."""
    return scope.reshaped(scope[x], x.shape, shape if x.is_dynamic else (1, *shape))


def _restored(scope: Scope, text: str, shape: Shape, output: Slot) -> str:
    return scope.reshaped(scope.let(text), shape if output.is_dynamic else (1, *shape), output.shape)


def _unpadded(scope: Scope, x: Slot) -> tuple[Slot, Shape] | None:
    """What an image was before a Pad that a convolution can do itself, and the width on each axis."""
    maker = scope.makers.get(x)
    if not maker or maker.op != "Pad" or maker.attrs["paddingMode"] != CONSTANT_PAD:
        return None
    before, after = zip(*pad_widths(maker.attrs), strict=True)
    is_plain = before == after and not before[0] and not maker.attrs["paddingConstantValue"]
    return (maker.inputs[0], before[1:]) if is_plain else None


def _convolved(scope: Scope, step: Instruction, *rest: tuple[Instruction, Slot]) -> str | None:
    """A convolution. `rest` is the sum with a bias, and that bias; it declines if no layer can have both."""
    (kernel, operand), windows = step.inputs, _Windows(scope, step)
    form, owned = windows.form, scope.owned(kernel, *(bias for _, bias in rest))
    takes, gives = (windows.target, windows.source) if form.transposed else (windows.source, windows.target)
    if rest:
        shape = (1,) * (len(gives) - rest[0][1].rank) + rest[0][1].shape
        is_bias = shape == (gives[0], *[1] * form.rank) and step.output.shape[0] == gives[0]
        if not (owned and is_bias and step.output.rank == len(gives)) or (form.transposed and not windows.is_symmetric):
            return None
    scope.on_frames = True
    strides, left = form.strides, form.left if windows.is_symmetric else (0,)
    if takes == operand.shape and windows.is_symmetric and not (form.transposed or any(left)):
        operand, left = _unpadded(scope, operand) or (operand, left)
        takes = operand.shape
    x = _standard(scope, operand, takes)
    if not windows.is_symmetric and not form.transposed:
        x = windows.padded(x)
    if max(form.window) == 1 < max(strides) and form.weight[1] < _FEW_CHANNELS and not (form.transposed or any(left)):
        x, strides = scope.let(indexed(x, {at: f"::{n}" for at, n in enumerate(strides, -form.rank)})), (1,)
    options: dict[str, Any] = {"stride": _short(strides), "padding": _short(left)}
    if form.transposed:
        extra = np.subtract(form.left, form.right).tolist() if windows.is_symmetric else [0]
        options["output_padding"] = _short(extra)
    options |= {"dilation": _short(form.dilation), "groups": int(form.groups)}
    if owned:
        sizes = {"in_channels": takes[0], "out_channels": gives[0], "kernel_size": _short(form.window)}
        state = {"weight": Weight.of(owned[0], form.weight)}
        state |= {"bias": Weight.of(owned[1], gives[:1])} if rest else {}
        name, kind = ("ConvTranspose", "deconv") if form.transposed else ("Conv", "conv")
        member = Member(kind, f"{name}{form.rank}d", sizes, options | {"bias": bool(rest)}, state)
        text = f"{scope.layer(member, step, *(each for each, _ in rest))}({x})"
    else:
        weight = scope.reshaped(scope[kernel], kernel.shape, form.weight)
        settings = ", ".join(f"{key}={value}" for key, value in options.items())
        text = f"F.conv{'_transpose' * form.transposed}{form.rank}d({x}, {weight}, {settings})"
    if form.transposed and not windows.is_symmetric:
        text = f"F.pad({text}, {windows.edges(-1)})"
    return _restored(scope, text, gives, step.output)


@rule("Convolution", on_frames=True)
def _convolution(scope: Scope, step: Instruction, kernel: Slot, x: Slot) -> str | None:
    return _convolved(scope, step)


@idiom(("Plus", "y", "bias"))
def _with_bias(scope: Scope, step: Instruction, y: Slot, bias: Slot) -> str | None:
    maker = scope.makers.get(y)
    is_own = maker and maker.op == "Convolution" and len(scope.facts.readers[y]) == 1 and not scope.facts.refused
    return _convolved(scope, maker, (step, bias)) if maker and is_own else None


def _pooled(windows: _Windows, x: str) -> str:
    form, attrs = windows.form, windows.step.attrs
    is_max = attrs["poolingType"] == MAX_POOLING
    name = f"{'max' if is_max else 'avg'}_pool{form.rank}d"
    if form.window == windows.source[1:] and not any(form.left + form.right):
        return f"F.adaptive_{name}({x}, 1)"
    call = f"F.{name}({{}}, {_short(form.window)}{f', {_short(form.strides)}' * (form.strides != form.window)}{{}})"
    axes = list(zip(form.left, windows.right, form.window, form.strides, form.source[1:], strict=True))
    if windows.is_fixed and all(0 <= left <= window // 2 and window <= size for left, _, window, _, size in axes):
        padding = f", padding={_short(form.left)}" * any(form.left)
        padding += ", count_include_pad=False" * bool(padding and not is_max and not attrs["includePad"])
        if windows.is_symmetric:
            return call.format(x, padding)
        rounds_up = all(0 <= right - left < stride and right < window for left, right, window, stride, _ in axes)
        if is_max and rounds_up and len(windows.forms) == 1:
            return call.format(x, padding + ", ceil_mode=True")
    if is_max:
        has_empty = any(max(left, right) >= window for left, right, window, _, _ in axes)
        return call.format(windows.padded(x, -math.inf), "") + ".nan_to_num(torch.nan, torch.inf, 0)" * has_empty
    means = windows.scope.let(call.format(windows.padded(x), ""))
    if attrs["includePad"] or (windows.is_fixed and max(windows.edges()) <= 0):
        return means
    return f"{means} * safe_reciprocal({call.format(windows.padded(f'torch.ones_like({x})'), '')})"


@rule("Pooling", on_frames=True)
def _pooling(scope: Scope, step: Instruction, x: Slot) -> str:
    if step.attrs["poolingWindowShape"] == UNKNOWN_SHAPE:
        method = "amax" if step.attrs["poolingType"] == MAX_POOLING else "mean"
        return f"{scope[x]}.{method}({tuple(range(1 - x.rank, 0))}, keepdim=True)"
    windows = _Windows(scope, step)
    return _restored(scope, _pooled(windows, _standard(scope, x, windows.source)), windows.target, step.output)


@rule("Unpooling", on_frames=True)
def _unpooling(scope: Scope, step: Instruction, pooled: Slot, original: Slot) -> str:
    if not is_concrete(original.shape):
        raise Unsupported("on axes of free size")
    windows = _Windows(scope, step)
    form, images = windows.form, windows.padded(_standard(scope, original, windows.source), -math.inf)
    places = scope.let(f"F.max_pool{form.rank}d({images}, {form.window}, {form.strides}, return_indices=True)[1]")
    values = _standard(scope, pooled, windows.target)
    if pooled.is_dynamic != original.is_dynamic:
        values, places = scope.unpack(f"torch.broadcast_tensors({values}, {places})", ["", ""])
    text = scope.let(f"F.max_unpool{form.rank}d({values}, {places}, {form.window}, {form.strides})")
    text = f"F.pad({text}, {windows.edges(-1)})" if any(windows.edges()) else text
    return _restored(scope, text, windows.source, step.output)


@rule("ROIPooling", on_frames=True)
def _roi_pooling(scope: Scope, step: Instruction, x: Slot, regions: Slot) -> str:
    if x.is_dynamic != regions.is_dynamic:
        raise Unsupported("with the same regions for all images")
    settings = f"{step.output.shape[-2:]}, {literal(step.attrs['spatialScale'])}"
    text = f"roi_pool({_standard(scope, x, x.shape)}, {scope[regions]}, {settings})"
    return _restored(scope, text, step.output.shape, step.output)


@rule("BatchNormalization", on_frames=True)
def _batch_normalization(scope: Scope, step: Instruction, x: Slot, *operands: Slot) -> str:
    units, size, time = math.prod(operands[0].shape), math.prod(x.shape), step.attrs["normalizationTimeConstant"]
    if x.shape[:1] == (units,) and x.rank <= 4:
        shape = x.shape
    else:
        shape = (units,) if size == units else (units, size // units if is_concrete(x.shape) else -1)
    momentum = -math.expm1(-_MINIBATCH / time) if time > 0 else 1.0 if time == 0 else 0.1
    options = {"eps": float(f"{step.attrs['epsilon']:.6g}") or _LEAST_EPSILON, "momentum": float(f"{momentum:.3g}")}
    data, is_frozen = _standard(scope, x, shape), step.attrs["blendTimeConstant"] == math.inf
    affine, statistics = scope.owned(*operands[:2]), scope.owned(*operands[2:4])
    if affine and statistics and not statistics[0].is_parameter and not is_frozen:
        names = ("weight", "bias", "running_mean", "running_var")
        state = {name: Weight.of(stored, (units,)) for name, stored in zip(names, affine + statistics, strict=True)}
        state["num_batches_tracked"] = Weight((), np.int64)
        member = Member("bn", f"BatchNorm{max(len(shape) - 1, 1)}d", {"num_features": units}, options, state)
        return _restored(scope, f"{scope.layer(member, step)}({data})", shape, step.output)
    scale, bias, mean, variance = (scope.reshaped(scope[slot], slot.shape, (units,)) for slot in operands[:4])
    kept = ", ".join(f"{moment}.detach()" for moment in (mean, variance))
    settings = f"{'False' if is_frozen else 'self.training'}, {options['momentum']}, {options['eps']}"
    return _restored(scope, f"F.batch_norm({data}, {kept}, {scale}, {bias}, {settings})", shape, step.output)

"""The kernel for batch normalization. It is the one kernel that writes to its operands: the running statistics."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from cntk._graph.variables import Stored
from cntk._lower.program import Instruction
from cntk._runtime.context import Context
from cntk._runtime.kernel import Run, full_shape, kernel, with_gradient
from cntk._runtime.windows import reshaping


def new_share(time_constant: float, samples: int, seen: Any) -> Any:
    """The weight of a minibatch in the running statistics, after `seen` samples (a number or a tensor).

    The first minibatch replaces them. With a negative time constant all samples count alike.
    """
    if time_constant < 0:
        return samples / (samples + seen)
    share = -math.expm1(-samples / time_constant) if time_constant else 1.0
    return share + (1 - share) * (seen == 0)


def update_statistics(attrs: Mapping[str, Any], samples: int, batch: list[Tensor], running: list[Tensor]) -> None:
    """Blend a minibatch's mean and unbiased variance into the running mean, variance and count, in place."""
    *moments, count = running
    # Reading the count would make the host wait for a GPU.
    seen = count.item() if count.is_cpu else count.reshape(()).to(moments[0].dtype)
    share = new_share(attrs["normalizationTimeConstant"], samples, seen)
    for kept, fresh in zip(moments, batch, strict=True):
        kept.lerp_(fresh.to(kept.dtype).view_as(kept), share if count.is_cpu else share.to(kept.dtype))
    count.add_(samples)


def _blended(attrs: Mapping[str, Any], x: Tensor, scale: Tensor, bias: Tensor, running: list[Tensor]) -> Tensor:
    """Training with a mix of the minibatch's statistics and the running ones, which have taken in the minibatch."""
    epsilon, blend_time, samples = attrs["epsilon"], attrs["blendTimeConstant"], len(x)
    axes, per_unit, values = [0, *range(2, x.dim())], (-1, *[1] * (x.dim() - 2)), x.numel() // x.shape[1]
    blend = 0.0 if running[2].item() == 0 else 1 - samples / (blend_time + samples)
    data = x.to(scale.dtype)
    variance, mean = torch.var_mean(data.detach(), axes, correction=0)
    if blend < 1 or attrs["normalizationTimeConstant"] != math.inf:
        update_statistics(attrs, samples, [mean, variance * (values / max(values - 1, 1))], running)
    kept_mean, kept_variance = (moment.reshape(-1).to(mean.dtype) for moment in running[:2])
    centre = mean.lerp(kept_mean, blend).view(per_unit)
    gain = (variance + epsilon).rsqrt().lerp((kept_variance + epsilon).rsqrt(), blend).view(per_unit)

    def backward(gradient: Tensor, normal: Tensor, data: Tensor) -> Tensor:
        through_statistics = gradient.mean(axes, keepdim=True) + normal * (gradient * normal).mean(axes, keepdim=True)
        return gain * (gradient - (1 - blend) * through_statistics)

    normal = with_gradient(lambda data: (data - centre) * gain, backward)(data)
    return (normal * scale.view(per_unit) + bias.view(per_unit)).to(x.dtype)


@kernel("BatchNormalization")
def _batch_normalization(instruction: Instruction, context: Context) -> Run:
    attrs, (operand, scale_slot, _, *statistics) = instruction.attrs, instruction.inputs
    units, size, epsilon = math.prod(scale_slot.shape), math.prod(operand.shape), attrs["epsilon"]
    is_image = operand.shape[:1] == (units,) and operand.rank <= 4
    standard = (-1, *operand.shape) if is_image else (-1, units) if units == size else (-1, units, size // units)
    before, after = reshaping(full_shape(operand), standard), reshaping(standard, full_shape(operand))
    writable = [isinstance(slot.origin, Stored) for slot in statistics]
    written = [slot.origin.get_value() for slot in statistics if isinstance(slot.origin, Stored)]

    def flat(x: Tensor, *tensors: Tensor) -> list[Tensor]:
        dtype = torch.float32 if x.dtype is torch.float16 else x.dtype
        return [t if t.dim() == 1 and t.dtype is dtype else t.reshape(-1).to(dtype) for t in tensors]

    def normalize(x: Tensor, vectors: list[Tensor], learn: bool, share: float = 1.0) -> Tensor:
        scale, bias, mean, variance = vectors
        return torch.batch_norm(x, scale, bias, mean, variance, learn, share, epsilon, torch.backends.cudnn.enabled)

    def infer(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *count: Tensor) -> Tensor:
        return after(normalize(before(x), flat(x, scale, bias, mean.detach(), variance.detach()), learn=False))

    def train(x: Tensor, scale: Tensor, bias: Tensor, *given: Tensor) -> Tensor:
        x, (scale, bias) = before(x), flat(x, scale, bias)
        running = [t.data if own else t.detach().clone() for t, own in zip(given, writable, strict=True)]
        for view in written:
            view.touch()
        if len(running) == 2:
            running.append(scale.new_ones(()))
        if attrs["blendTimeConstant"] or x.numel() == units:
            return after(_blended(attrs, x, scale, bias, running))
        mean, variance, count = running
        if count.is_cpu and mean.dim() == variance.dim() == 1 and mean.dtype is variance.dtype is scale.dtype:
            # PyTorch can then blend the minibatch in by itself.
            share = new_share(attrs["normalizationTimeConstant"], len(x), count.item())
            count.add_(len(x))
            return after(normalize(x, [scale, bias, mean, variance], True, share))
        batch = [scale.new_zeros(units), scale.new_zeros(units)]
        result = normalize(x, [scale, bias, *batch], learn=True)
        update_statistics(attrs, len(x), batch, running)
        return after(result)

    return train if context.training else infer

"""Winograd's convolution as a node of autograd's graph. The weights' transforms are PyTorch's products."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cntk._native import convolution, tiles
from cntk._native.convolution import Convolver, Sizes
from cntk._native.job import Job, empty, pitch
from cntk._native.threads import backend
from cntk._runtime.memory import Blocks

_convolver = functools.lru_cache(1024)(Convolver)


def _sizes(x: Tensor, filters: int, padding: tuple[int, int]) -> Sizes:
    return Sizes._make((*x.shape, filters, *padding))


def why_not(x: Tensor, filters: int, padding: tuple[int, int]) -> str | None:
    """The reason to convolve these images directly, if there is one."""
    no_gain = convolution.why_no_gain(_sizes(x, filters, padding), backend())
    return no_gain or convolution.why_unavailable()


def _prepared(sizes: Sizes, to_weights: bool, blocks: Blocks) -> tuple[Convolver, Job]:
    convolver = _convolver(sizes, to_weights, backend())
    if convolver not in blocks.jobs:
        blocks.jobs[convolver] = convolver.job()
    return convolver, blocks.jobs[convolver]


@functools.cache
def _weight_transform(turned: bool) -> Tensor:
    matrix = torch.from_numpy(tiles.weight_transform()).float()
    return matrix.flip(1) if turned else matrix


def _cells(x: Tensor) -> np.ndarray:
    return x.numpy().transpose(0, 2, 3, 1)


def convolve(x: Tensor, windows: Tensor, turned: bool, bias: Tensor | None, padding: Any, blocks: Blocks) -> Tensor:
    """The convolution of channels-last images with `windows`, `[channels, filters, 9]`, which may be `turned` round."""
    sizes = _sizes(x, windows.shape[1], padding)
    spare = pitch(sizes.filters) - sizes.filters
    windows = torch.nn.functional.pad(windows, (0, 0, 0, spare)) if spare else windows
    planes = torch.mm(_weight_transform(turned), windows.reshape(-1, 9).t())
    result = blocks.take(math.prod(sizes.result), lambda size: torch.from_numpy(empty(size))).view(sizes.result)
    convolver, job = _prepared(sizes, False, blocks)
    convolver.run(job, _cells(x), result.numpy(), planes.numpy(), bias if bias is None else bias.contiguous().numpy())
    # As `data` it is no view, and so may be written to in place.
    return result.permute(0, 3, 1, 2).data


def _weight_gradient(x: Tensor, gradient: Tensor, padding: tuple[int, int], blocks: Blocks) -> Tensor:
    sizes = _sizes(x, gradient.shape[1], padding)
    convolver, job = _prepared(sizes, True, blocks)
    shape = convolver.counts.shares, tiles.PLANES, sizes.filters * pitch(sizes.channels)
    sums = torch.from_numpy(empty(*shape)).zero_()
    convolver.run(job, _cells(x), _cells(gradient), sums.numpy())
    windows = torch.mm(functools.reduce(Tensor.add_, sums.unbind()).t(), _weight_transform(False))
    return windows.view(sizes.filters, -1, 3, 3)[:, : sizes.channels].contiguous()


class Convolution(torch.autograd.Function):
    """Takes channels-last images, the weight, a bias or None, a padding of at most 2, and memory for results."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: Any, blocks: Blocks) -> Tensor:
        """Convolve."""
        ctx.save_for_backward(x, weight)
        ctx.padding, ctx.blocks = padding, blocks
        return convolve(x, weight.flatten(2).transpose(0, 1), False, bias, padding, blocks)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        """The image's gradient is a convolution too, with the weight turned round."""
        (x, weight), (top, left), needed = ctx.saved_tensors, ctx.padding, ctx.needs_input_grad
        gradient = gradients[0].contiguous(memory_format=torch.channels_last)
        to_x = convolve(gradient, weight.flatten(2), True, None, (2 - top, 2 - left), ctx.blocks) if needed[0] else None
        to_weight = _weight_gradient(x, gradient, ctx.padding, ctx.blocks) if needed[1] else None
        return to_x, to_weight, gradient.sum((0, 2, 3)) if needed[2] else None, None, None

"""Native direct convolution and max pooling as nodes of autograd's graph. Images are channels last in memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, from_numpy

from cntk._graph.geometry import Geometry
from cntk._native.job import empty
from cntk._native.threads import backend
from cntk._native.windows import Convolver, Pooler
from cntk._runtime.kernel import Context
from cntk._runtime.memory import Blocks


def _cells(x: Tensor, edges: tuple[int, ...] = ()) -> np.ndarray:
    """Images as a contiguous array, with zeros at the edges of channels, columns and rows."""
    x = x.detach().permute(0, 2, 3, 1)
    return (F.pad(x, edges) if any(edges) else x).contiguous().numpy()


def _images(cells: Tensor) -> Tensor:
    # As `data` it is no view, and so may be written to in place.
    return cells.contiguous().permute(0, 3, 1, 2).data


def _layout(x: Tensor) -> torch.memory_format:
    """A gradient should have that of its tensor, since element-wise kernels are slow on a mix."""
    return torch.contiguous_format if x.is_contiguous() else torch.channels_last


def _room(context: Context, *shape: int) -> Tensor:
    """Only a trainer's step lets go of its blocks when the sizes change."""
    blocks = context.blocks if context.is_step else Blocks()
    return blocks.take(math.prod(shape), lambda size: from_numpy(empty(size))).view(shape)


class Plan:
    """The steps of a convolution, between tensors and the arrays that its `convolver` takes."""

    def __init__(self, form: Geometry, context: Context) -> None:
        self.form, self.convolver, self._context = form, Convolver(form), context
        self._edges = (0, 0, form.left[1], form.right[1], form.left[0], form.right[0])
        self._spare = self.convolver.pitch - form.weight[0]

    def source(self, x: Tensor) -> np.ndarray:
        """What has the shape of the images."""
        return _cells(x, self._edges)

    def target(self, x: Tensor) -> np.ndarray:
        """What has the shape of the results."""
        return _cells(x, (0, self._spare))

    def convolve(self, source: np.ndarray, weight: Tensor, bias: Tensor | None) -> Tensor:
        """From images to results."""
        (filters, *size), convolver = self.form.target, self.convolver
        result, shifts = (
            _room(self._context, len(source), *size, convolver.pitch),
            np.zeros(convolver.pitch, np.float32),
        )
        if bias is not None:
            shifts[:filters] = bias.detach().numpy()
        convolver.convolve(source, convolver.by_taps(weight.detach().numpy()), shifts, result.numpy(), backend())
        return _images(result[..., :filters])

    def spread(self, target: np.ndarray, weight: Tensor, bias: Tensor | None) -> Tensor:
        """From results to images."""
        zeros = _room(self._context, self.convolver.room(len(target))).zero_()
        padded = from_numpy(self.convolver.spread(target, weight.detach().numpy(), zeros.numpy(), backend()))
        cells = F.pad(padded, [-edge for edge in self._edges])
        return _images(cells if bias is None else cells.add_(bias))


class Convolution(torch.autograd.Function):
    """Takes images, the weight, a bias or None, and the plan, which may be that of a transposed convolution."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan) -> Tensor:
        """Convolve."""
        ctx.save_for_backward(weight)
        take, run = (plan.target, plan.spread) if plan.form.transposed else (plan.source, plan.convolve)
        ctx.plan, ctx.cells, ctx.layout = plan, take(x), _layout(x)
        return run(ctx.cells, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        """Each kind is the gradient of the other."""
        (weight,), plan, needed = ctx.saved_tensors, ctx.plan, ctx.needs_input_grad
        take, run = (plan.source, plan.convolve) if plan.form.transposed else (plan.target, plan.spread)
        cells = take(gradients[0])
        ends = (cells, ctx.cells) if plan.form.transposed else (ctx.cells, cells)
        return (
            run(cells, weight, None).contiguous(memory_format=ctx.layout) if needed[0] else None,
            from_numpy(plan.convolver.weight_gradient(*ends, backend())) if needed[1] else None,
            channel_sums(gradients[0]) if needed[2] else None,
            None,
        )


def channel_sums(x: Tensor) -> Tensor:
    """The sum of each channel. PyTorch adds up long rows much faster than short ones."""
    count, channels, height, width = x.shape
    return x.permute(0, 2, 3, 1).reshape(count * height, width * channels).sum(0).view(width, channels).sum(0)


class MaxPooling(torch.autograd.Function):
    """Takes images, the pooler, the shape of a result, and the context."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pooler: Pooler, shape: tuple[int, ...], context: Context) -> Tensor:
        """Pool."""
        cells, (maxima, winners) = _cells(x), (_room(context, len(x), *shape[1:], shape[0]) for _ in range(2))
        pooler.run(False, cells, maxima.numpy(), winners.numpy(), backend())
        ctx.facts = pooler, winners, cells.shape, context
        return _images(maxima)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        """The first of equal maxima gets the gradient."""
        pooler, winners, shape, context = ctx.facts
        sums = _room(context, *shape).zero_()
        pooler.run(True, sums.numpy(), _cells(gradients[0]), winners.numpy(), backend())
        return _images(sums), None, None, None

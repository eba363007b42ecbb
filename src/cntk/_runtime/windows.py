"""Native direct convolution and max pooling as nodes of autograd's graph. Images are channels last in memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, from_numpy

from cntk._base.shapes import Shape
from cntk._graph.geometry import Geometry
from cntk._native.job import empty
from cntk._native.plan import Direction
from cntk._native.statements import Buffer, Maxima, Origin, View
from cntk._native.threads import backend
from cntk._native.windows import Convolver, pooled_cells
from cntk._native.workspace import run_once
from cntk._runtime.kernel import Context
from cntk._runtime.memory import Blocks


def _cells(x: Tensor, edges: tuple[int, ...] = ()) -> np.ndarray:
    """Images as a contiguous array, with zeros at the edges of channels, columns and rows."""
    x = x.detach().permute(0, 2, 3, 1)
    return _array(F.pad(x, edges) if any(edges) else x)


def _array(x: Tensor) -> np.ndarray:
    return x.detach().contiguous().numpy()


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
    """The steps of a convolution, between tensors and the arrays that its tapes take."""

    def __init__(self, form: Geometry, context: Context) -> None:
        self.form, self._context = form, context
        self._edges = (0, 0, form.left[1], form.right[1], form.left[0], form.right[0])
        self._convolver = own = Convolver(form)
        self._spare = own.pitch - own.filters

        def given(size: int, origin: Origin = Origin.LANE) -> Buffer:
            return Buffer(size, origin, is_input=True)

        images, results, bias = given(own.image_size), given(own.result_size), given(own.pitch, Origin.SHARED)
        weight = View.whole(given(math.prod(form.weight), Origin.SHARED), form.weight)
        made, spread = Buffer(own.result_size), Buffer(own.room, is_cleared=True)
        sums = Buffer(own.terms * own.pitch, Origin.SHARE, is_cleared=True)
        self._convolve = Direction(own.convolve(made, images, weight, bias), [made, images, weight.buffer, bias])
        self._spread = Direction(own.spread(spread, results, weight), [spread, results, weight.buffer])
        self._weigh = Direction([own.weigh(sums, images, results)], [sums, images, results])

    def source(self, x: Tensor) -> np.ndarray:
        """What has the shape of the images."""
        return _cells(x, self._edges)

    def target(self, x: Tensor) -> np.ndarray:
        """What has the shape of the results."""
        return _cells(x, (0, self._spare))

    def convolve(self, source: np.ndarray, weight: Tensor, bias: Tensor | None) -> Tensor:
        """From images to results."""
        (filters, *size), pitch = self.form.target, self._convolver.pitch
        result, shifts = _room(self._context, len(source), *size, pitch), np.zeros(pitch, np.float32)
        if bias is not None:
            shifts[:filters] = bias.detach().numpy()
        run_once(self._convolve, len(source), [result.numpy(), source, _array(weight), shifts], backend())
        return _images(result[..., :filters])

    def spread(self, target: np.ndarray, weight: Tensor, bias: Tensor | None) -> Tensor:
        """From results to images."""
        channels, *size = self._convolver.padded
        zeros = _room(self._context, len(target), self._convolver.room).zero_()
        run_once(self._spread, len(target), [zeros.numpy(), target, _array(weight)], backend())
        padded = zeros[:, : self._convolver.image_size].view(-1, *size, channels)
        cells = F.pad(padded, [-edge for edge in self._edges])
        return _images(cells if bias is None else cells.add_(bias))

    def weigh(self, source: np.ndarray, target: np.ndarray) -> Tensor:
        """The weight's gradient, from the images and that of the results."""
        sums = np.zeros((backend().threads, self._convolver.terms, self._convolver.pitch), np.float32)
        run_once(self._weigh, len(source), [sums, source, target], backend())
        return from_numpy(sums.sum(0)[:, : self._convolver.filters].T.copy()).view(self.form.weight)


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
            plan.weigh(*ends) if needed[1] else None,
            channel_sums(gradients[0]) if needed[2] else None,
            None,
        )


def channel_sums(x: Tensor) -> Tensor:
    """The sum of each channel. PyTorch adds up long rows much faster than short ones."""
    count, channels, height, width = x.shape
    return x.permute(0, 2, 3, 1).reshape(count * height, width * channels).sum(0).view(width, channels).sum(0)


class Pooler:
    """The tapes of max pooling, for windows that each have a cell in the image."""

    def __init__(self, form: Geometry) -> None:
        def view(shape: Shape, **facts: bool) -> View:
            return View.channels_last(Buffer.over(Origin.LANE, math.prod(shape), **facts), shape)

        def tape(merge: str, *views: View) -> Direction:
            statement = Maxima(views[0], (views[1], views[2]), cells, merge)
            return Direction([(Origin.LANE, statement)], [each.buffer for each in views])

        images, self.shape = view(form.source, is_input=True), (*form.target[1:], form.target[0])
        cells, given = pooled_cells(form, images.strides[1:]), [view(form.target, is_input=True) for _ in range(2)]
        self.forward = tape("set", view(form.target), images, view(form.target))
        self.backward = tape("add", view(form.source, is_cleared=True), *given)


class MaxPooling(torch.autograd.Function):
    """Takes images, the pooler and the context."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pooler: Pooler, context: Context) -> Tensor:
        """Pool."""
        cells, (maxima, winners) = _cells(x), (_room(context, len(x), *pooler.shape) for _ in range(2))
        run_once(pooler.forward, len(x), [maxima.numpy(), cells, winners.numpy()], backend())
        ctx.facts = pooler, winners, cells.shape, context
        return _images(maxima)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        """The first of equal maxima gets the gradient."""
        pooler, winners, shape, context = ctx.facts
        sums = _room(context, *shape).zero_()
        run_once(pooler.backward, len(sums), [sums.numpy(), _cells(gradients[0]), winners.numpy()], backend())
        return _images(sums), None, None

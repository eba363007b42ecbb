"""Convolution with a 3 x 3 window by Winograd's method, on channels-last images, forward and backward.

It needs a quarter of the multiplications. Each thread takes a few tiles at a time through one tape: to planes, a
matrix product for each plane, and back. So the planes never leave the cache.

Each result of a tile is mixed from all the cells under it. So a NaN spreads over the tile, and an exact zero becomes
noise, which only a training step may put up with.
"""

from __future__ import annotations

import array
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cntk._native import routines, tiles
from cntk._native.statements import Origin, Unsupported
from cntk._native.tape import Job, Steps, empty, entry, pitch
from cntk._native.threads import team
from cntk._native.tiles import PLANES, TILE
from cntk._runtime.memory import Blocks

_FEWEST_TILES = 32
"""For each thread, as each reads all the weights' planes and has a gradient for them."""
_WEIGHTS_IN_CACHE = 128 * 128
"""With more channels times filters, that reading is from memory, and takes more tiles to pay."""
_LEAST_WORK = 2**17
"""Tiles times channels times filters. Below this the further calls of a backward pass cost more than is saved."""
_TILES_AT_A_TIME = 24
_IMAGE, _RESULT, _WEIGHTS, _VECTOR, _ZEROS, _LEFT, _RIGHT = range(7)
"""The buffers of the tapes. The last two hold the planes of the image and of the result."""


class _Sizes(NamedTuple):
    images: int
    channels: int
    height: int
    width: int
    filters: int
    top: int
    left: int

    @property
    def result(self) -> tuple[int, int]:
        return self.height + 2 * self.top - 2, self.width + 2 * self.left - 2

    @property
    def tiling(self) -> list[int]:
        return [-(-size // TILE) for size in self.result]


@functools.lru_cache(1024)
def gains(shape: Sequence[int], filters: int, padding: tuple[int, int], threads: int) -> bool:
    """Whether images of this shape make enough tiles, and fill them at least half."""
    sizes = _Sizes(shape[0], shape[1], shape[2], shape[3], filters, *padding)
    count, weights = sizes.images * math.prod(sizes.tiling), sizes.channels * filters
    fewest = _FEWEST_TILES * (4 if weights > _WEIGHTS_IN_CACHE else 1)
    if not team() or 2 * math.prod(sizes.result) < math.prod(sizes.tiling) * TILE**2:
        return False
    return count >= fewest * threads and count * weights >= _LEAST_WORK


@functools.cache
def is_available() -> bool:
    """Compile what a convolution needs, and say whether this system can run it."""
    try:
        transforms = [tiles.from_inputs(), tiles.from_gradients(), tiles.to_results()]
        return all([*transforms, routines.product("set"), routines.product("add", True), routines.driver()])
    except Unsupported:
        return False


def _row(channels: int) -> int:
    """The floats in a tile's planes. The spare plane also keeps tiles from evicting each other from the cache."""
    return (PLANES + 1) * channels


def _planes(buffer: int, channels: int, plane: int = 0, transposed: bool = False) -> list[int]:
    strides = (1, _row(channels)) if transposed else (_row(channels), 1)
    return [buffer, plane * channels, Origin.LANE, _row(channels), *strides]


def _shared(buffer: int, offset: int = 0, stride: int = 0) -> list[int]:
    return [buffer, offset, Origin.SHARED, 0, stride, 0]


class _Tape:
    """The convolution of an image, or `to_weights` the gradient of the weights' planes, for each thread."""

    def __init__(self, sizes: _Sizes, to_weights: bool, threads: int) -> None:
        channels, filters, tiling = sizes.channels, sizes.filters, sizes.tiling
        image = [channels, sizes.height, sizes.width, *_shared(_IMAGE), *_planes(_LEFT, channels), *_shared(_ZEROS)]
        result = [filters, *sizes.result, *_shared(_RESULT), *_planes(_RIGHT, filters)]
        entries = [[tiles.from_inputs(), *image, sizes.top, sizes.left, *tiling]]
        if to_weights:
            entries.append([tiles.from_gradients(), *result, *_shared(_ZEROS), 0, 0, *tiling])
        for plane in range(PLANES):
            left, right = _planes(_LEFT, channels, plane), _planes(_RIGHT, filters, plane, to_weights)
            if to_weights:
                size = filters * pitch(channels)
                sums = [_WEIGHTS, plane * size, Origin.SHARE, PLANES * size, pitch(channels), 0]
                entries.append([routines.product("add", True), filters, 1, channels, *sums, *right, *left])
            else:
                weights = _shared(_WEIGHTS, plane * channels * pitch(filters), pitch(filters))
                entries.append([routines.product("set"), 1, channels, filters, *right, *left, *weights])
        if not to_weights:
            entries.append([tiles.to_results(), *result, *_shared(_VECTOR), 0, 0, *tiling])
        self._entries = array.array("q", [word for words in entries for word in entry(words)])

        lanes = threads * _TILES_AT_A_TIME * (2 if channels * filters >= _WEIGHTS_IN_CACHE else 1)
        whole, rest = divmod(sizes.images * tiling[0] * tiling[1], lanes)
        self.steps = Steps([lanes] * whole + [rest] * (rest > 0), PLANES * channels * filters, threads)
        self._zeros = empty(max(channels, filters)).zero_()
        self._left, self._right = (self.steps.lanes * _row(size) for size in (channels, filters))

    def __call__(self, image: Tensor, result: Tensor, weights: Tensor, vector: Tensor | None = None) -> None:
        job = Job(self._entries, _RIGHT + 1, self.steps, False)
        planes, zeros = empty(self._left + self._right), self._zeros
        at = [x.data_ptr() for x in (image, result, weights, zeros if vector is None else vector, zeros, planes)]
        job.addresses[:] = array.array("q", [*at, at[_LEFT] + 4 * self._left])
        job()


_tape = functools.lru_cache(1024)(_Tape)


@functools.cache
def _weight_transform(turned: bool = False) -> Tensor:
    matrix = torch.from_numpy(tiles.weight_transform()).float()
    return matrix.flip(1) if turned else matrix


def weight_planes(weight: Tensor, turned: bool = False) -> Tensor:
    """The planes of a weight, each `[channels, filters]` with its rows at their pitch, or those of the adjoint."""
    windows = weight.flatten(2) if turned else weight.flatten(2).transpose(0, 1)
    spare = pitch(windows.shape[1]) - windows.shape[1]
    windows = torch.nn.functional.pad(windows, (0, 0, 0, spare)) if spare else windows
    return torch.mm(_weight_transform(turned), windows.reshape(-1, 9).t())


def convolve(
    x: Tensor, planes: Tensor, filters: int, bias: Tensor | None, padding: tuple[int, int], blocks: Blocks
) -> Tensor:
    """The convolution of channels-last images with `weight_planes`, with no gradient. A bias must be contiguous."""
    count, channels, height, width = x.shape
    sizes = _Sizes(count, channels, height, width, filters, *padding)
    result = blocks.take(count * math.prod(sizes.result) * filters, empty).view(count, *sizes.result, filters)
    _tape(sizes, False, torch.get_num_threads())(x, result, planes, bias)
    # As `data` it is no view, and so may be written to in place.
    return result.permute(0, 3, 1, 2).data


def _weight_gradient(x: Tensor, gradient: Tensor, padding: tuple[int, int]) -> Tensor:
    (count, channels, height, width), filters = x.shape, gradient.shape[1]
    tape = _tape(_Sizes(count, channels, height, width, filters, *padding), True, torch.get_num_threads())
    sums = empty(tape.steps.shares, PLANES, filters * pitch(channels)).zero_()
    tape(x, gradient, sums)
    windows = torch.mm(functools.reduce(Tensor.add_, sums.unbind()).t(), _weight_transform())
    return windows.view(filters, -1, 3, 3)[:, :channels].contiguous()


class Convolution(torch.autograd.Function):
    """Takes channels-last images, the weight, a bias or None, a padding of at most 2, and memory for results."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int], blocks: Blocks
    ) -> Tensor:
        """Convolve."""
        ctx.save_for_backward(x, weight)
        ctx.padding, ctx.blocks, bias = padding, blocks, bias if bias is None else bias.contiguous()
        return convolve(x, weight_planes(weight), len(weight), bias, padding, blocks)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        """The image's gradient is a convolution too, with the weight turned round."""
        (x, weight), (top, left), needed = ctx.saved_tensors, ctx.padding, ctx.needs_input_grad
        gradient, to_x = gradients[0].contiguous(memory_format=torch.channels_last), None
        if needed[0]:
            planes = weight_planes(weight, turned=True)
            to_x = convolve(gradient, planes, x.shape[1], None, (2 - top, 2 - left), ctx.blocks)
        to_weight = _weight_gradient(x, gradient, ctx.padding) if needed[1] else None
        return to_x, to_weight, gradient.sum((0, 2, 3)) if needed[2] else None, None, None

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
from typing import NamedTuple

import numpy as np

from cntk._native.job import Backend, Code, Job, LaneCounts, address, pitch
from cntk._native.statements import (
    Buffer,
    Matrix,
    Origin,
    OuterSum,
    Product,
    Statement,
    TileTransform,
    Unsupported,
    View,
)
from cntk._native.tape import Tape
from cntk._native.tiles import PLANES, TILE

_FEWEST_TILES = 32
"""For each thread, as each reads all the weights' planes and has a gradient for them."""
_WEIGHTS_IN_CACHE = 128 * 128
"""With more channels times filters, that reading is from memory, and takes more tiles to pay."""
_LEAST_WORK = 2**17
"""Tiles times channels times filters. Below this the further calls of a backward pass cost more than is saved."""
_TILES_AT_A_TIME = 24


class Sizes(NamedTuple):
    """Those of the images, the number of filters, and the padding above and to the left."""

    images: int
    channels: int
    height: int
    width: int
    filters: int
    top: int
    left: int

    @property
    def result(self) -> tuple[int, int, int, int]:
        """The shape of the result, channels last."""
        return self.images, self.height + 2 * self.top - 2, self.width + 2 * self.left - 2, self.filters

    @property
    def tiling(self) -> tuple[int, int]:
        """How many tiles an image has, down and across."""
        return -(-self.result[1] // TILE), -(-self.result[2] // TILE)


@functools.lru_cache(1024)
def why_no_gain(sizes: Sizes, backend: Backend) -> str | None:
    """The reason why a direct convolution is as fast, if there is one."""
    count, weights = sizes.images * math.prod(sizes.tiling), sizes.channels * sizes.filters
    if not backend.parallel:
        return "there are no threads that native code can use"
    if 2 * math.prod(sizes.result[1:3]) < math.prod(sizes.tiling) * TILE**2:
        return "the images fill their tiles less than half"
    if count < _FEWEST_TILES * (4 if weights > _WEIGHTS_IN_CACHE else 1) * backend.threads:
        return "there are too few tiles for each thread"
    return "there is too little work" if count * weights < _LEAST_WORK else None


@functools.cache
def why_unavailable() -> str | None:
    """Compile what a convolution needs, and give the reason if this system cannot run it."""
    try:
        for to_weights in False, True:
            Convolver(Sizes(1, 16, 3, 3, 16, 0, 0), to_weights, Backend())
    except Unsupported as reason:
        return str(reason)
    return None


class Convolver:
    """The convolution of images, or `to_weights` the gradient of the weights' planes, for each share of the tiles."""

    def __init__(self, sizes: Sizes, to_weights: bool, backend: Backend) -> None:
        channels, filters, tiling = sizes.channels, sizes.filters, sizes.tiling

        def shared(*shape: int, is_input: bool = True) -> View:
            return View.whole(Buffer(math.prod(shape), Origin.SHARED, is_input=is_input), shape)

        def planes(size: int) -> tuple[View, list[View]]:
            """A tile's planes, and each alone. The spare one also keeps tiles from evicting each other."""
            buffer = Buffer((PLANES + 1) * size)
            return View.whole(buffer, (PLANES, size)), [View.whole(buffer, (size,), at * size) for at in range(PLANES)]

        images = shared(sizes.images, sizes.height, sizes.width, channels)
        results = shared(*sizes.result, is_input=to_weights)
        zeros, vector = shared(channels), shared(filters)
        (left, lefts), (right, rights) = planes(channels), planes(filters)
        exposed = [view.buffer for view in (images, results, zeros, vector)]
        statements: list[Statement] = [TileTransform("from_inputs", left, (images, zeros), sizes[-2:], tiling)]
        if to_weights:
            size, strides = filters * pitch(channels), (pitch(channels), 1)
            exposed.append(sums := Buffer(PLANES * size, Origin.SHARE, is_cleared=True))
            statements.append(TileTransform("from_gradients", right, (results, vector), (0, 0), tiling))
            for at, pair in enumerate(zip(rights, lefts, strict=True)):
                statements.append(OuterSum(View(sums, (filters, channels), strides, at * size), pair))
        else:
            for target, x in zip(rights, lefts, strict=True):
                statements.append(
                    Product(target, x, Matrix(shared(channels, filters).buffer, channels, filters, False))
                )
            statements.append(TileTransform("to_results", results, (right, vector), (0, 0), tiling))
        self._code, self._zeros = Code(Tape(statements, exposed)), np.zeros(max(channels, filters), np.float32)

        lanes = backend.threads * _TILES_AT_A_TIME * (2 if channels * filters >= _WEIGHTS_IN_CACHE else 1)
        whole, rest = divmod(sizes.images * math.prod(tiling), lanes)
        self.counts = LaneCounts([lanes] * whole + [rest] * (rest > 0), PLANES * channels * filters, backend)

    def job(self) -> Job:
        """A job to `run` as often as needed, with memory of its own for the planes of some tiles."""
        job = self._code.job(self.counts, False)
        job.addresses[2] = address(self._zeros)
        return job

    def run(
        self, job: Job, images: np.ndarray, results: np.ndarray, weights: np.ndarray, bias: np.ndarray | None = None
    ) -> None:
        """Run on channels-last arrays.

        `weights` has a row for each plane, with a matrix `[channels, filters]` at its pitch. With `to_weights` it is
        zeros, `[shares, planes, filters, pitch]`, to add to, and `results` holds their gradient.
        """
        at, start = job.addresses, address(weights)
        # In the order of the exposed buffers. The third holds zeros.
        at[0], at[1], at[3], at[4] = address(images), address(results), at[2] if bias is None else address(bias), start
        if self._code.tape.matrices:
            at[4 : 4 + PLANES] = array.array("q", range(start, start + weights.nbytes, weights.strides[0]))
        job()

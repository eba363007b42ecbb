"""Varied copies of an image, as if it had been taken a little differently."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from cntk._base.extras import require
from recntk.data.examples import Example

_DEGREES, _ZOOM, _SHIFT, _LIGHT = 8, 0.1, 0.05, 0.15
"""The most by which a copy is turned, and the shares by which it is zoomed, shifted and lit differently."""


def shrunk(image: np.ndarray, side: int) -> np.ndarray:
    """The image, or a copy whose shorter side is `side` if that is smaller."""
    cv2, zoom = require("cv2", "images", "Reading images"), side / min(image.shape[:2])
    return image if zoom >= 1 else cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)


class Variation:
    """Varies images at random, for a model that sees them at most `side` pixels large."""

    def __init__(self, side: int, mirror: bool, seed: int) -> None:
        self.side, self._mirror, self.random = side, mirror, np.random.default_rng(seed)

    def varied(self, image: np.ndarray) -> np.ndarray:
        """One copy, of the same size."""
        cv2, (rows, columns) = require("cv2", "images", "Reading images"), image.shape[:2]
        turn, zoom, light, right, down, side = self.random.uniform(-1, 1, 6)
        moves = cv2.getRotationMatrix2D(((columns - 1) / 2, (rows - 1) / 2), _DEGREES * turn, 1 + _ZOOM * zoom)
        moves[:, 2] += _SHIFT * right * columns, _SHIFT * down * rows
        source = image[:, ::-1] if self._mirror and side < 0 else image
        # A linear blend would blur each copy, and a model would learn to tell copies from real images.
        moved = cv2.warpAffine(source, moves, (columns, rows), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        moved[..., :3] = (moved[..., :3] * np.float32(1 + _LIGHT * light)).clip(0, 255)
        return moved

    def copies(self, images: Iterable[tuple[Example, np.ndarray]], count: int) -> Iterator[tuple[Example, np.ndarray]]:
        """Each image, followed by `count` copies."""
        for example, image in images:
            yield example, image
            small = shrunk(image, 2 * self.side) if count else image
            yield from ((example, self.varied(small)) for _ in range(count))

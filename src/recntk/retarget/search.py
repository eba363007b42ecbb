"""Finds the cut and the picture size that fit a board and tell the classes apart best."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

import cntk
from recntk.c import Footprint, footprint
from recntk.retarget.backbone import Backbone
from recntk.retarget.features import BATCH, Features, check_count
from recntk.retarget.head import standardised

SIDES = (16, 24, 32, 48, 64, 96, 128, 160, 224)
"""The longer sides that are tried, up to the model's own."""
MOST_IMAGES = 1000
_MOST_CUTS = 8
_MOST_FEATURES = 8192
"""More are tried only where the options leave no other choice."""
_RIDGE = 0.3
_SPARE_FLASH = 12 * 1024
"""For `prepare`, and for code that comes out larger than its estimate."""


@dataclass(frozen=True)
class Budget:
    """The most bytes that a classifier may take on a Cortex-M4. None is no limit."""

    flash: int | None
    ram: int | None
    int8: bool

    def excess(self, features: Features, labels: Sequence[str], loss: str) -> str:
        """What keeps a classifier on these features from fitting, if anything. Its input and its labels count too."""
        try:
            size = footprint(features.untrained(labels, loss), target="cortex-m4", int8=self.int8)
        except ValueError as error:
            return f"does not compile ({str(error).rstrip('.')})"
        picture = math.prod(features.preprocessing.shape) * (1 if self.int8 else 4)
        carried = 4 * len(features.preprocessing.mean_image) + sum(len(label.encode()) + 5 for label in labels)
        spare = _SPARE_FLASH + size.flash_bytes // 10 * self.int8  # Calibration may put activations in floats.
        size = Footprint(size.flash_bytes + spare + carried, size.ram_bytes + picture)
        if size.fits(self.flash, self.ram):
            return ""
        return f"needs {size.flash_bytes / 1024:.0f} KiB of flash and {size.ram_bytes / 1024:.0f} KiB of RAM"


def sizes_up_to(height: int, width: int) -> list[tuple[int, int]]:
    """The sizes to try for a model whose own is this, with the same aspect."""
    zooms = [side / max(height, width) for side in SIDES if side < max(height, width)]
    return [(max(1, round(height * zoom)), max(1, round(width * zoom))) for zoom in [*zooms, 1]]


def left_out_score(rows: np.ndarray, classes: np.ndarray, importance: np.ndarray) -> tuple[float, float]:
    """The accuracy, and the negated squared error, of ridge regression on each row when fitted to all the others.

    One factorisation gives all of those fits, so this ranks features much sooner than training heads would.
    """
    values = standardised(rows)[0][:, :-1].astype(np.float32)
    # The large constant stands for a bias without a penalty. Without it, the centring would give each row's class away.
    kernel = (values @ values.T).astype(float) / values.shape[1] + 1000 + _RIDGE * np.eye(len(rows))
    root = scipy.linalg.lapack.dtrtri(scipy.linalg.cholesky(kernel, lower=True), lower=True)[0]
    targets = classes[:, None] == np.arange(classes.max() + 1)
    errors = root.T @ (root @ targets) / (root**2).sum(axis=0)[:, None]
    shares = importance / importance.sum()
    return float(shares @ ((targets - errors).argmax(axis=1) == classes)), -float(shares @ (errors**2).sum(axis=1))


def _all_rows(candidates: Sequence[Features], images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each candidate's features, from one pass through the layers that they share."""
    check_count(len(images), sum(one.width for one in candidates))
    together = cntk.combine([one.function for one in candidates])
    batches = (candidates[0].batch(images[at : at + BATCH]) for at in range(0, len(images), BATCH))
    results = [together.forward(batch, together.outputs)[1] for batch in batches]
    return [np.concatenate([result[output] for result in results]) for output in together.outputs]


class Search:
    """Tries a model's cuts at each of `sizes`. `layers` and `pool` narrow the choice, as they do without a budget."""

    def __init__(
        self,
        backbone: Backbone,
        excess: Callable[[Features], str],
        sizes: Sequence[tuple[int, int]],
        layers: int | None,
        pool: bool | None,
    ) -> None:
        self._excess = excess
        self._groups: list[list[Features]] = []
        obstacle = "it has no layer to cut after"
        for size in sizes:
            try:
                every = backbone.at_size(*size).choices(layers, pool)
            except ValueError as error:  # A mean image or a flat input has one size only.
                obstacle = str(error)
                continue
            narrow = ([one for one in ways if one.width <= _MOST_FEATURES] for ways in every)
            cuts = list(filter(None, narrow)) or every[-1:]
            # A later cut needs all that an earlier one does.
            count = bisect.bisect(cuts, False, key=lambda ways: bool(excess(ways[0])))
            if cuts and not count:
                obstacle = f"even cut after {cuts[0][0].cut.name!r} at {size[0]}x{size[1]}, it {excess(cuts[0][0])}"
                break
            if count:
                spread = cuts[count - 1 :: -math.ceil(count / _MOST_CUTS)]
                self._groups.append([one for ways in spread for one in ways])
        if not self._groups:
            advice = "The smallest backbones are `mobilenet` and `mobilenet-half`, and --int8 needs a quarter as much"
            raise ValueError(f"{obstacle.rstrip('.')}. {advice}")
        self.side = max(self._groups[-1][0].preprocessing.shape[1:])

    def best(
        self, images: Sequence[np.ndarray], classes: np.ndarray, importance: np.ndarray, progress: Callable[[str], None]
    ) -> Features:
        """The candidate that fits and scores best on these images."""
        scored = []
        for group in self._groups:
            steps = group[0].preprocessing
            progress(f"Trying {len(group)} kinds of features at {steps.height}x{steps.width}")
            for one, rows in zip(group, _all_rows(group, images), strict=True):
                is_usable = np.isfinite(rows).all() and rows.std(axis=0).any()
                scored.append((left_out_score(rows, classes, importance) if is_usable else (-1, 0), one))
        scored.sort(key=lambda entry: entry[0], reverse=True)
        return next(one for _, one in scored if not self._excess(one))

"""The part of a model that is kept: running it on images, and putting a head on it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

import cntk
from recntk.data.examples import Example
from recntk.models.graph_cuts import CutPoint
from recntk.retarget.head import Head
from recntk.spec import SCORES_NAME, ModelSpec, Port, Preprocessing

MOST_NUMBERS = 1 << 29
"""The limit on images times features, all of which are kept in memory."""
BATCH = 32


def check_count(images: int, width: int) -> None:
    """Raise if the features of so many images are too many to keep."""
    if images * width > MOST_NUMBERS:
        raise ValueError(
            f"{images} images of {width} features each are more than {MOST_NUMBERS} numbers. "
            "Use --pool, or cut the model later."
        )


@dataclass(frozen=True)
class Features:
    """`function` gives the vector that a head reads, from an image that `preprocessing` has prepared."""

    function: cntk.Function
    preprocessing: Preprocessing
    cut: CutPoint
    is_pooled: bool

    @property
    def width(self) -> int:
        """How many there are."""
        return math.prod(self.function.shape)

    def batch(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Loaded images as a minibatch for the function."""
        (argument,) = self.function.arguments
        port = Port("", argument.shape)
        return np.array([port.item_of(self.preprocessing.apply(image)) for image in images], argument.dtype)

    def extract(
        self, images: Iterable[tuple[Example, np.ndarray]], most: int, progress: Callable[[str], None]
    ) -> tuple[np.ndarray, list[Example]]:
        """A row for each of at most `most` images, and the example of each row."""
        check_count(most, self.width)
        rows, kept = np.empty((most, self.width), np.float32), list[Example]()
        prepared = ((example, self.batch([image])) for example, image in images)  # Whole photos would fill the memory.
        while batch := list(itertools.islice(prepared, BATCH)):
            start = len(kept)
            kept += [example for example, _ in batch]
            rows[start : len(kept)] = self.function.eval(np.concatenate([item for _, item in batch]))
            if not (finite := np.isfinite(rows[start : len(kept)]).all(axis=1)).all():
                raise ValueError(f"{batch[finite.argmin()][0].where} gives features that are not finite numbers.")
            if 10 * start // most < 10 * len(kept) // most:
                progress(f"Computing features: {len(kept)} of {most} images")
        return rows[: len(kept)], kept

    def with_head(self, head: Head, labels: Sequence[str]) -> cntk.Function:
        """The classifier, which carries its labels and its preprocessing."""
        weights = cntk.parameter(init=head.weights.astype(self.function.dtype), name="head.W")
        bias = cntk.parameter(init=head.bias.astype(self.function.dtype), name="head.b")
        linear = cntk.plus(cntk.times(self.function, weights), bias, name="head")
        model = (cntk.softmax if head.loss == "softmax" else cntk.sigmoid)(linear, name=SCORES_NAME)
        model.root_function.custom_attributes = dict(ModelSpec.of_classifier(labels, self.preprocessing).metadata)
        return model

    def untrained(self, labels: Sequence[str], loss: str) -> cntk.Function:
        """A classifier that compiles as the trained one will."""
        values = np.random.default_rng(0).normal(size=(self.width + 1, len(labels)))
        return self.with_head(Head(values[1:], values[0], loss), labels)

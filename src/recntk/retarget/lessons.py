"""The images to learn from, and each stage that learns from them. Only the saved head sees the held-out ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from recntk.data.examples import Example, check_classes, readable
from recntk.retarget.augmentation import Variation, shrunk
from recntk.retarget.features import Features
from recntk.retarget.head import Head, Settings, class_shares, held_out, train_head
from recntk.retarget.search import MOST_IMAGES, Search
from recntk.retarget.tuning import fine_tuned

MOST_PIXEL_BYTES = 1 << 32
"""The limit on the images that a search or a fine-tuning keeps in memory."""


class Lessons:
    """Numbered examples from `path`, with the weight of each, and a mask `aside` for the `share` that is held out."""

    def __init__(
        self,
        path: Path,
        examples: list[Example],
        labels: list[str],
        class_weights: str | Mapping[str, float],
        share: float,
        seed: int,
        progress: Callable[[str], None],
    ) -> None:
        self._path, self._labels, self._class_weights = path, labels, class_weights
        self._share, self._seed, self._progress = share, seed, progress
        self._take(examples)

    def _take(self, examples: list[Example]) -> None:
        check_classes(self._path, self._labels, (one.label for one in examples))
        self.examples, self._classes = examples, np.array([one.label for one in examples])
        shares = class_shares(self._class_weights, self._labels, self._classes)
        self._importance = shares[self._classes] * [one.importance for one in examples]
        self.aside = held_out(self._classes, self._share, self._seed)

    def drop_unreadable(self, planes: int) -> None:
        """Go on without the images that cannot be read, each with a warning."""
        self._take([example for example, _ in readable(self.examples, True, planes)])

    def _loaded(self, chosen: np.ndarray, side: int, planes: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Some images at a size that suffices for `side`, with their classes and their weights."""
        images, size = [], 0
        for _, image in readable((self.examples[at] for at in chosen), False, planes):
            images.append(shrunk(image, 2 * side))
            if (size := size + images[-1].nbytes) > MOST_PIXEL_BYTES:
                raise ValueError(f"The images of {self._path} take more than 4 GiB. Use fewer, or a smaller --size.")
        return images, self._classes[chosen], self._importance[chosen]

    def choose(self, search: Search, planes: int) -> Features:
        """The best features of a search, on a sample of each class."""
        seen = np.flatnonzero(~self.aside)
        if len(seen) > MOST_IMAGES:
            seen = seen[held_out(self._classes[seen], MOST_IMAGES / len(seen), self._seed)]
        return search.best(*self._loaded(seen, search.side, planes), self._progress)

    def tune(self, features: Features, variation: Variation, epochs: int) -> Features:
        """The features after fine-tuning."""
        if not features.function.parameters:
            raise ValueError(f"There are no parameters to fine-tune up to {features.cut.name!r}.")
        seen = np.flatnonzero(~self.aside)
        images, classes, importance = self._loaded(seen, variation.side, features.preprocessing.shape[0])
        pairs = zip((self.examples[at] for at in seen), images, strict=True)
        rows, _ = features.extract(pairs, len(images), self._progress)
        return fine_tuned(features, rows, images, classes, importance, variation, epochs, self._progress)

    def fit(
        self, features: Features, variation: Variation, copies: int, settings: Settings, verbose: bool
    ) -> tuple[Head, np.ndarray]:
        """The head for all images. Also a second head's scores for those held out, or with none, its own for all."""
        images, each = readable(self.examples, False, features.preprocessing.shape[0]), 1 + copies
        rows, _ = features.extract(variation.copies(images, copies), each * len(self.examples), self._progress)

        def on_epoch(epoch: int, objective: float, gap: float) -> None:
            if verbose or epoch % 100 == 0:
                self._progress(
                    f"Epoch {epoch}: primal {objective:.6f}, dual {objective - gap:.6f}, duality gap {gap:.2e}"
                )

        def train(chosen: np.ndarray) -> Head:
            self._progress(f"Training on {chosen.sum()} images of {len(self._labels)} classes")
            classes, importance = (values[chosen].repeat(each) for values in (self._classes, self._importance))
            return train_head(rows[chosen.repeat(each)], classes, len(self._labels), settings, importance, on_epoch)

        head = train(np.ones_like(self.aside))
        if not self.aside.any():
            return head, head.scores(rows[::each])
        self._progress(f"Holding out {self.aside.sum()} images for the report")
        return head, train(~self.aside).scores(rows[::each][self.aside])

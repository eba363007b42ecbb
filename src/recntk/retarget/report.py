"""How well a head tells the classes apart."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Report:
    """Figures for each class, in the order of the labels. One that has nothing to count is NaN.

    Attributes:
        confusion: How many images of the row's class were taken for the column's.
        auc: The area under the ROC curve of each class against the rest.
        is_held_out: False if the head was trained on these very images.
    """

    confusion: np.ndarray
    auc: np.ndarray
    is_held_out: bool

    @property
    def accuracy(self) -> float:
        """The share of images whose class has the highest score."""
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def precision(self) -> np.ndarray:
        """Of the images taken for a class, the share that belong to it."""
        return self._hits_over(self.confusion.sum(axis=0))

    @property
    def recall(self) -> np.ndarray:
        """Of the images of a class, the share taken for it."""
        return self._hits_over(self.confusion.sum(axis=1))

    @property
    def f1(self) -> np.ndarray:
        """The harmonic mean of precision and recall."""
        return self._hits_over((self.confusion.sum(axis=0) + self.confusion.sum(axis=1)) / 2)

    def _hits_over(self, totals: np.ndarray) -> np.ndarray:
        return self.confusion.diagonal() / np.where(totals > 0, totals, np.nan)


def _auc(scores: np.ndarray, is_member: np.ndarray) -> float:
    members, others = scores[is_member], np.sort(scores[~is_member])
    if not len(members) or not len(others):
        return np.nan
    beaten = (others.searchsorted(members, "left") + others.searchsorted(members, "right")) / 2
    return float(beaten.mean() / len(others))


def judge(scores: np.ndarray, classes: np.ndarray, is_held_out: bool) -> Report:
    """The report for rows of scores and the classes that they should show."""
    count = scores.shape[1]
    confusion = np.bincount(classes * count + scores.argmax(axis=1), minlength=count**2).reshape(count, count)
    return Report(confusion, np.array([_auc(scores[:, own], classes == own) for own in range(count)]), is_held_out)


def held_out(classes: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A mask for a random `share` of each class. Each keeps an image to train on, and gives one if it can."""
    random, mask = np.random.default_rng(seed), np.zeros(len(classes), bool)
    for own in np.unique(classes) if share else ():
        members = random.permutation(np.flatnonzero(classes == own))
        mask[members[: min(max(1, round(share * len(members))), len(members) - 1)]] = True
    return mask

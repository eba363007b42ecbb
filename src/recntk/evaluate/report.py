"""How well a model tells the classes apart, or how near its numbers are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

MOST_CLASSES = 1 << 13
MOST_COLUMNS = 30
"""With more classes than this, a confusion matrix is shown as a list."""
MOST_MISTAKES = 48
Source = Callable[[int], tuple[str, Callable[[], np.ndarray] | None]]
"""For the number of a row, where it is from, and the way to load its image if it has one."""


@dataclass(frozen=True)
class Mistake:
    """A sample that was taken for another class.

    Attributes:
        truth: The place of its class among the labels.
        answer: That of the class that the model gave.
        score: The probability that the model gave to its answer.
        where: The sample's file, line or number.
        load: Gives its image with blue first, or is None.
    """

    truth: int
    answer: int
    score: float
    where: str
    load: Callable[[], np.ndarray] | None


@dataclass(frozen=True)
class Report:
    """Figures for each class, in the order of the labels. One that has nothing to count is NaN.

    Attributes:
        confusion: How many images of the row's class were taken for the column's.
        auc: The area under the ROC curve of each class against the rest.
        is_held_out: False if the head was trained on these very images.
        mistakes: Up to 48 of them, the most confident first.
    """

    confusion: np.ndarray
    auc: np.ndarray
    is_held_out: bool
    mistakes: list[Mistake]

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

    def table(self, labels: Sequence[str], unit: str) -> tuple[list[str], list[list[object]]]:
        """The titles and the rows of a table of the classes.

        Args:
            labels: The classes' names.
            unit: What is counted, such as "images".
        """
        figures = np.transpose([self.precision, self.recall, self.f1, self.auc])
        shown = (["-" if np.isnan(figure) else f"{figure:.3f}" for figure in row] for row in figures)
        rows = zip(labels, self.confusion.sum(axis=1), shown, strict=True)
        return ["Class", unit.title(), "Precision", "Recall", "F1", "AUC"], [[a, b, *row] for a, b, row in rows]

    def confusions(self, labels: Sequence[str]) -> list[tuple[str, str, int]]:
        """Each class, another that it was taken for, and how often; the most frequent first.

        Args:
            labels: The classes' names.
        """
        pairs = ((labels[a], labels[b], int(self.confusion[a, b])) for a, b in np.argwhere(self.confusion) if a != b)
        return sorted(pairs, key=lambda row: -row[2])

    def _hits_over(self, totals: np.ndarray) -> np.ndarray:
        return self.confusion.diagonal() / np.where(totals > 0, totals, np.nan)


def _auc(scores: np.ndarray, is_member: np.ndarray) -> float:
    members, others = scores[is_member], np.sort(scores[~is_member])
    if not len(members) or not len(others):
        return np.nan
    beaten = (others.searchsorted(members, "left") + others.searchsorted(members, "right")) / 2
    return float(beaten.mean() / len(others))


def judge(scores: np.ndarray, classes: np.ndarray, is_held_out: bool, source: Source) -> Report:
    """The report for rows of probabilities and the classes that they should show."""
    count, answers = scores.shape[1], scores.argmax(axis=1)
    if count > MOST_CLASSES:
        raise ValueError(f"A report can have {MOST_CLASSES} classes, and this one would have {count}.")
    confusion = np.bincount(classes * count + answers, minlength=count**2).reshape(count, count)
    wrong = np.flatnonzero(answers != classes)
    worst = wrong[np.lexsort([scores[wrong, classes[wrong]], -scores[wrong, answers[wrong]]])[:MOST_MISTAKES]]
    mistakes = [Mistake(int(classes[at]), int(answers[at]), float(scores[at].max()), *source(at)) for at in worst]
    auc = np.array([_auc(scores[:, own], classes == own) for own in range(count)])
    return Report(confusion, auc, is_held_out, mistakes)


@dataclass(frozen=True)
class Errors:
    """How far a model's numbers are from the right ones.

    Attributes:
        count: The number of samples or steps.
        mean_absolute: The mean distance, over all outputs.
        root_mean_square: The root of the mean squared distance.
        r_squared: The share of the right answers' variance that the model explains, or NaN if they have none.
    """

    count: int
    mean_absolute: float
    root_mean_square: float
    r_squared: float


def errors_of(outputs: np.ndarray, answers: np.ndarray) -> Errors:
    """The errors of rows of outputs."""
    misses = outputs.astype(np.float64) - answers
    square, variance = float(np.mean(misses**2)), float(answers.var(axis=0, dtype=np.float64).mean())
    return Errors(len(misses), float(abs(misses).mean()), square**0.5, 1 - square / (variance or np.nan))

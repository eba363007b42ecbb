"""Training a linear head on standardised features.

It minimises `mean(loss) + r/2 * (|w|^2 + b^2)` with L-BFGS. Every loss is smooth, so its negated derivatives are a
dual solution, and the duality gap at that solution is `|gradient|^2 / (2 r)`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.special

from cntk._base.text import quoted

_MOST_ROTATED = 3000
"""With more examples and more features than this, finding the principal axes costs more than it saves."""
_LEAST_SPREAD = 0.01
"""A feature's deviation counts as at least this share of the typical one, so that rounding is not magnified."""


def _softmax(scores: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logs = scipy.special.log_softmax(scores, axis=1)
    return -logs * (signs > 0), np.exp(logs) - (signs > 0)


def _log(scores: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.logaddexp(0, -signs * scores), -signs * scipy.special.expit(-signs * scores)


def _squared(scores: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (scores - signs) ** 2 / 2, scores - signs


def _smooth_hinge(scores: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shortfall = 1 - signs * scores
    slope = shortfall.clip(0, 1)
    return slope * (shortfall - slope / 2), -signs * slope


LOSSES = {
    "softmax": (_softmax, 0.01),
    "log": (_log, 0.01),
    "squared": (_squared, 1.0),
    "smooth-hinge": (_smooth_hinge, 0.1),
}
"""Each loss as a function of scores and signs that gives its values and derivatives, and its usual curvature."""


@dataclass(frozen=True)
class Settings:
    """How a head is trained. It stops at a duality gap of `precision`, or after `max_epochs` steps on all the data."""

    loss: str = "softmax"
    regularization: float | None = None
    """By default 1 / examples for softmax, as is usual in logistic regression, and else ELL's 0.005."""
    precision: float = 1e-5
    max_epochs: int = 1000

    def __post_init__(self) -> None:
        if self.loss not in LOSSES:
            raise ValueError(f"There is no loss {self.loss!r}; the losses are {', '.join(LOSSES)}.")
        for name in ("regularization", "precision", "max_epochs"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < np.inf:
                raise ValueError(f"The {name} must be a positive number, got {getattr(self, name)}.")


@dataclass(frozen=True)
class Head:
    """Weights of shape (features, classes) and a bias, which take the features as they come."""

    weights: np.ndarray
    bias: np.ndarray
    loss: str
    gap: float = 0.0
    """The duality gap that was reached. For one class against the rest, the sum over all classes."""
    epochs: int = 0

    def scores(self, features: np.ndarray) -> np.ndarray:
        """What the model gives for rows of features."""
        linear = features @ self.weights + self.bias
        return scipy.special.softmax(linear, axis=1) if self.loss == "softmax" else scipy.special.expit(linear)


def standardised(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features with a column of ones for the bias, their means and their deviations."""
    rows = np.ones((len(features), features.shape[1] + 1))
    values = rows[:, :-1]
    values[:] = features
    mean = values.mean(axis=0)
    values -= mean
    variance = np.einsum("ij,ij->j", values, values) / len(values)
    if not variance.any():
        raise ValueError("All images give the same features. Check the preprocessing, or cut the model earlier.")
    spread = np.sqrt(np.maximum(variance, _LEAST_SPREAD**2 * variance.mean()))
    values /= spread
    return rows, mean, spread


def train_head(
    features: np.ndarray,
    classes: np.ndarray,
    count: int,
    settings: Settings,
    importance: np.ndarray | None = None,
    on_epoch: Callable[[int, float, float], None] = lambda epoch, objective, gap: None,
) -> Head:
    """Fit a head for `count` classes. `importance` multiplies each example's loss."""
    loss, curvature = LOSSES[settings.loss]
    strength = settings.regularization or (1 / len(features) if settings.loss == "softmax" else 0.005)
    rows, mean, spread = standardised(features)
    signs = np.where(classes[:, None] == np.arange(count), 1.0, -1.0)
    shares = (np.ones(len(rows)) if importance is None else importance)[:, None] / len(rows)
    axes, stretch = None, np.ones((rows.shape[1], 1))
    if min(rows.shape) <= _MOST_ROTATED:
        # On the principal axes the problem is the same, but each can be given a step size of its own.
        left, sizes, axes = scipy.linalg.svd(rows, full_matrices=False, overwrite_a=True)
        rows, stretch = left * sizes, (curvature * sizes[:, None] ** 2 / len(left) + strength) ** -0.5
    gap, epochs, value = np.inf, 0, np.inf

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal gap, value
        weights = flat.reshape(-1, count) * stretch
        losses, slopes = loss(rows @ weights, signs)
        gradient = rows.T @ (slopes * shares) + strength * weights
        value = float((losses * shares).sum() + strength / 2 * (weights**2).sum())
        gap = float((gradient**2).sum() / (2 * strength))
        return value, (gradient * stretch).ravel()

    def after_step(flat: np.ndarray) -> None:
        nonlocal epochs
        epochs += 1
        on_epoch(epochs, value, gap)
        if gap <= settings.precision:
            raise StopIteration

    limits = {"maxiter": settings.max_epochs, "maxfun": 2**31 - 1, "ftol": 0, "gtol": 0}
    start = np.zeros(rows.shape[1] * count)
    best = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", callback=after_step, options=limits).x
    objective(best)
    weights = best.reshape(-1, count) * stretch
    weights = weights if axes is None else axes.T @ weights
    folded = weights[:-1] / spread[:, None]
    return Head(folded, weights[-1] - mean @ folded, settings.loss, gap, epochs)


def held_out(classes: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A mask for a random `share` of each class. Each keeps an image to train on, and gives one if it can."""
    random, mask = np.random.default_rng(seed), np.zeros(len(classes), bool)
    for own in np.unique(classes) if share else ():
        members = random.permutation(np.flatnonzero(classes == own))
        mask[members[: min(max(1, round(share * len(members))), len(members) - 1)]] = True
    return mask


def class_shares(weights: str | Mapping[str, float], labels: Sequence[str], classes: np.ndarray) -> np.ndarray:
    """What each class's losses are multiplied by. With "balanced", all classes count alike however many they have."""
    if isinstance(weights, str):
        if weights != "balanced":
            raise ValueError(f"The class weights must be 'balanced' or a number for some classes, got {weights!r}.")
        return len(classes) / len(labels) / np.bincount(classes, minlength=len(labels))
    for name, weight in weights.items():
        if name not in labels:
            raise ValueError(f"There is no class {name!r} to weigh; the classes are {quoted(', '.join(labels))}.")
        if not 0 < weight < np.inf:
            raise ValueError(f"The weight of the class {name!r} must be a positive number, got {weight}.")
    return np.array([weights.get(name, 1.0) for name in labels])

"""`sklearn.cross_validation`, whose splitters took the data's size or labels, and were lists of splits."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.model_selection import cross_val_predict as cross_val_predict
from sklearn.model_selection import cross_val_score as cross_val_score
from sklearn.model_selection import permutation_test_score as permutation_test_score
from sklearn.model_selection import train_test_split as train_test_split

Splits = list[tuple[np.ndarray, np.ndarray]]


def KFold(n: int, n_folds: int = 3, shuffle: bool = False, random_state: Any = None) -> Splits:
    """The folds of `n` samples."""
    splitter = model_selection.KFold(n_folds, shuffle=shuffle, random_state=random_state if shuffle else None)
    return list(splitter.split(np.empty(n)))


def StratifiedKFold(y: Any, n_folds: int = 3, shuffle: bool = False, random_state: Any = None) -> Splits:
    """Folds that have each label in its share."""
    splitter = model_selection.StratifiedKFold(n_folds, shuffle=shuffle, random_state=random_state if shuffle else None)
    return list(splitter.split(y, y))


def LeaveOneOut(n: int) -> Splits:
    """A split for each of `n` samples."""
    return KFold(n, n)


def ShuffleSplit(
    n: int, n_iter: int = 10, test_size: Any = 0.1, train_size: Any = None, random_state: Any = None
) -> Splits:
    """Random splits of `n` samples."""
    options = {"test_size": test_size, "train_size": train_size, "random_state": random_state}
    return list(model_selection.ShuffleSplit(n_iter, **options).split(np.empty(n)))


def StratifiedShuffleSplit(
    y: Any, n_iter: int = 10, test_size: Any = 0.1, train_size: Any = None, random_state: Any = None
) -> Splits:
    """Random splits that have each label in its share."""
    options = {"test_size": test_size, "train_size": train_size, "random_state": random_state}
    return list(model_selection.StratifiedShuffleSplit(n_iter, **options).split(y, y))

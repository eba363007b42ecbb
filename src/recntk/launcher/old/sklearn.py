"""scikit-learn as of 0.19. The splitters of its `cross_validation` took a size or labels, and were lists of splits."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.optimize
from sklearn import datasets, impute, model_selection, utils
from sklearn.model_selection import cross_val_predict as cross_val_predict
from sklearn.model_selection import cross_val_score as cross_val_score
from sklearn.model_selection import permutation_test_score as permutation_test_score
from sklearn.model_selection import train_test_split as train_test_split

from recntk.launcher.rows import Function


def Imputer(
    missing_values: Any = "NaN", strategy: str = "mean", axis: int = 0, verbose: int = 0, copy: bool = True
) -> impute.SimpleImputer:
    """What fills each column's missing values."""
    if axis:
        raise ValueError("scikit-learn no longer imputes along rows. Use SimpleImputer on the transposed data.")
    missing = np.nan if missing_values == "NaN" else missing_values
    return impute.SimpleImputer(missing_values=missing, strategy=strategy, copy=copy)


def get_feature_names(transformer: Any, *input_features: Any) -> list[str]:
    """The names of a transformer's columns."""
    return transformer.get_feature_names_out(*input_features).tolist()


def linear_assignment(costs: Any) -> np.ndarray:
    """The pairs of a row and a column that cost least together."""
    return np.column_stack(scipy.optimize.linear_sum_assignment(costs))


def unused_seed(initialize: Function, error: Exception, *args: Any, **more: Any) -> Any:
    """Drop a seed that goes with no shuffling."""
    return initialize(*args, **{**more, "random_state": None}) if "has no effect" in str(error) else NotImplemented


def fetch_mldata(dataname: str, data_home: str | None = None) -> utils.Bunch:
    """MNIST from the file that mldata.org once left in the cache, or else from OpenML in that file's order."""
    if dataname.lower().replace(" ", "-") != "mnist-original":
        raise ValueError(f"mldata.org has closed. Look for {dataname!r} with sklearn.datasets.fetch_openml.")
    cached = Path(datasets.get_data_home(data_home), "mldata", "mnist-original.mat")
    if cached.exists():
        stored = scipy.io.loadmat(cached)
        return utils.Bunch(data=stored["data"].T, target=stored["label"].ravel())
    data, labels = datasets.fetch_openml("mnist_784", version=1, data_home=data_home, return_X_y=True, as_frame=False)
    target = labels.astype(float)
    order = np.lexsort([target, np.arange(len(target)) >= 60000])
    return utils.Bunch(data=data[order].astype(np.uint8), target=target[order])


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

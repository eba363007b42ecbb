"""How pandas 0.23 read and wrote parts of a frame: by position or label, widening types, and through views."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

import numpy as np
import pandas as pd

from recntk.launcher.old.pandas import Data
from recntk.launcher.rows import Function, Note


def _means_positions(key: Any, labels: pd.Index) -> bool:
    """Whether a key is of whole numbers, on an axis whose labels are no numbers."""
    if isinstance(key, slice):
        key = [end for end in (key.start, key.stop) if end is not None]
    numeric = ("integer", "floating", "mixed-integer", "mixed-integer-float", "interval", "empty", "boolean")
    is_whole = isinstance(key, int | np.integer | list | np.ndarray) and np.asarray(key).dtype.kind in "iu"
    if not is_whole:
        return False
    outer = labels.levels[0] if isinstance(labels, pd.MultiIndex) else getattr(labels, "categories", labels)
    return outer.inferred_type not in numeric


class _Mixed:
    """`ix`: by label, but whole numbers are positions on an axis whose labels are no numbers."""

    def __init__(self, data: Data) -> None:
        self.data = data

    def _locate(self, key: Any) -> tuple[Any, Any]:
        keys = key if isinstance(key, tuple) and self.data.ndim == 2 else (key,)
        pairs = list(zip(keys, self.data.axes, strict=False))
        if all(_means_positions(*pair) or (isinstance(pair[0], slice) and pair[0] == slice(None)) for pair in pairs):
            return self.data.iloc, key
        labels = tuple(axis[part] if _means_positions(part, axis) else part for part, axis in pairs)
        return self.data.loc, labels if len(labels) > 1 else labels[0]

    def __getitem__(self, key: Any) -> Any:
        indexer, key = self._locate(key)
        return indexer[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        indexer, key = self._locate(key)
        indexer[key] = value


ix = property(_Mixed)


def get_by_position(_: Function, error: Exception, series: pd.Series, key: Any) -> Any:
    """Read by position, where the labels are no numbers."""
    return series.iloc[key] if _means_positions(key, series.index) else NotImplemented


def set_by_position(assign: Function, note: Note, series: pd.Series, key: Any, value: Any) -> None:
    """Write by position, where the labels are no numbers. Today that adds a label."""
    if _means_positions(key, series.index):
        note()
        key = np.arange(len(series))[key]
        _set_widening(series, "iloc", key, value)
    else:
        assign(series, key, value)


def _indexer(data: Data, name: str | None) -> Any:
    return getattr(data, name) if name else data


def _set_widening(data: Data, indexer: str | None, key: Any, value: Any) -> None:
    """Assign, giving a wider type to the columns whose own cannot hold the value."""
    try:
        _indexer(data, indexer)[key] = value
    except TypeError:
        wide = data.astype(object)
        _indexer(wide, indexer)[key] = value
        if isinstance(data, pd.Series):
            data._update_inplace(wide.infer_objects())
        else:
            for number, (_, column) in enumerate(wide.items()):
                if not column.equals(data.iloc[:, number].astype(object)):
                    data.isetitem(number, column.infer_objects())


def _target(subject: Any) -> tuple[Data, str | None]:
    """The frame or series that `subject` is or indexes, and the name of the indexer."""
    return (subject, None) if isinstance(subject, Data) else (subject.obj, subject.name)


def widen(_: Function, error: Exception, subject: Any, key: Any, value: Any) -> Any:
    """Store a fraction in a column of integers, or text in one of numbers."""
    return _set_widening(*_target(subject), key, value) if "Invalid value" in str(error) else NotImplemented


_origins: dict[int, tuple[weakref.ref[pd.DataFrame], str | None, Any]] = {}
"""For each series that old code took from a frame, by its id: the frame, the indexer's name and the key."""


def remember_origin(get: Function, note: Note, subject: Any, key: Any) -> Any:
    """Take a column or a row, and remember from where."""
    part = get(subject, key)
    frame, indexer = _target(subject)
    if isinstance(part, pd.Series) and frame.ndim == 2:
        _origins[id(part)] = weakref.ref(frame), indexer, key
        weakref.finalize(part, _origins.pop, id(part), None)
    return part


def _viewed(series: Data) -> tuple[pd.DataFrame, str | None, Any] | None:
    """Where a series is a view in old pandas: on a column, or on a row of one type, that has not been replaced."""
    reference, indexer, key = _origins.get(id(series), (lambda: None, None, None))
    if (frame := reference()) is None:
        return None
    is_column = indexer is None or (isinstance(key, tuple) and isinstance(key[0], slice))
    if not is_column and not (pd.api.types.is_scalar(key) and frame.dtypes.nunique() == 1):
        return None
    with contextlib.suppress(LookupError):
        if series.equals(_indexer(frame, indexer)[key]):
            return frame, indexer, key
    return None


def write_through(change: Function, note: Note, subject: Any, *args: Any, **more: Any) -> Any:
    """Let a change to a column or a row reach the frame that it was taken from. Today it is lost."""
    series = _target(subject)[0]
    viewed = _viewed(series) if more.get("inplace") or change.__name__ == "__setitem__" else None
    result = change(subject, *args, **more)
    if viewed:
        note()
        _set_widening(*viewed, series)
    return result

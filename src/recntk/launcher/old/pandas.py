"""The functions and methods of pandas 0.23, and how it read text files and dates."""

from __future__ import annotations

import contextlib
import re
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from recntk.launcher.rows import Function, Note

Data: TypeAlias = pd.DataFrame | pd.Series


def as_matrix(data: Data, columns: Any = None) -> np.ndarray:
    """The values, as an array that can be written to."""
    return (data if columns is None else data[list(columns)]).to_numpy(copy=True)


def writable_values(values: Function, note: Note, frame: pd.DataFrame) -> np.ndarray:
    """`values` that can be shuffled or scaled in place, which changes this frame and no other."""
    if not values(frame).flags.writeable and any(block.refs.has_reference() for block in frame._mgr.blocks):
        frame._mgr = frame._mgr.copy(deep=True)
    array = values(frame)
    if not array.flags.writeable and getattr(array.base, "flags", array.flags).writeable:
        array.flags.writeable = True
    return array


def append(
    data: Data, other: Any, ignore_index: bool = False, verify_integrity: bool = False, sort: Any = None
) -> Data:
    """A copy with more rows: of frames, series, dictionaries or lists."""
    parts = list(other) if isinstance(other, list | tuple) else [other]
    if isinstance(data, pd.DataFrame) and not all(isinstance(part, pd.DataFrame) for part in parts):
        parts = [pd.DataFrame(parts)]
    if isinstance(data, pd.DataFrame) and not len(data) and parts:
        # An empty frame gives its columns, and has no say in their types.
        data = parts[0].iloc[:0].reindex(columns=data.columns)
    return pd.concat([data, *parts], ignore_index=ignore_index, verify_integrity=verify_integrity, sort=bool(sort))


def get_value(data: Data, *labels: Any, takeable: bool = False) -> Any:
    """One value, by its labels or with `takeable` its positions."""
    return (data.iat if takeable else data.at)[labels if len(labels) > 1 else labels[0]]


def set_value(data: Data, *labels_and_value: Any, takeable: bool = False) -> Data:
    """Set one value, and return the frame or series."""
    *labels, value = labels_and_value
    (data.iat if takeable else data.at)[tuple(labels) if len(labels) > 1 else labels[0]] = value
    return data


@staticmethod  # type: ignore[misc]
def from_csv(
    path: Any, header: Any = 0, sep: str = ",", index_col: Any = 0, parse_dates: Any = True, **more: Any
) -> Any:
    """A frame whose index is the file's first column, as dates if they are."""
    return pd.read_csv(path, header=header, sep=sep, index_col=index_col, parse_dates=parse_dates, **more)


def sort(frame: pd.DataFrame, columns: Any = None, **more: Any) -> Any:
    """Sort by columns, or without any by the index."""
    return frame.sort_index(**more) if columns is None else frame.sort_values(columns, **more)


def _week(dates: Any) -> Any:
    weeks = dates.isocalendar().week
    weeks = weeks.astype(float if weeks.hasnans else int)
    return pd.Index(weeks) if isinstance(dates, pd.Index) else weeks


week = property(_week)
weekday_name = property(lambda dates: dates.day_name())


def reshape(series: pd.Series, *shape: Any) -> np.ndarray:
    """The values in another shape."""
    return as_matrix(series).reshape(*shape)


def nonzero(series: pd.Series) -> tuple[np.ndarray, ...]:
    """The positions of the values that are not 0."""
    return series.to_numpy().nonzero()


def value_counts(values: Any, *args: Any, **more: Any) -> pd.Series:
    """How often each value occurs."""
    return pd.Series(values).value_counts(**dict(zip(("sort", "ascending", "normalize"), args, strict=False)), **more)


def rolling_mean(arg: Any, window: int, min_periods: int | None = None, center: bool = False) -> Any:
    """The mean of each window."""
    return _rolled(arg, "mean", window, min_periods, center)


def rolling_std(arg: Any, window: int, min_periods: int | None = None, center: bool = False) -> Any:
    """The standard deviation of each window."""
    return _rolled(arg, "std", window, min_periods, center)


def _rolled(values: Any, how: str, *window: Any) -> Any:
    if isinstance(values, Data):
        return values.rolling(*window).agg(how)
    return _rolled(pd.DataFrame(values), how, *window).to_numpy(copy=True).reshape(np.shape(values))


def fill_by_method(fillna: Function, error: Exception, data: Data, *args: Any, method: Any = None, **more: Any) -> Any:
    """Fill from the value before or after."""
    if "method" not in str(error):
        return NotImplemented
    if method is None:
        return fillna(data, *args, **more)
    more.pop("value", None)
    return getattr(data, {"pad": "ffill", "backfill": "bfill"}.get(method, method))(**more)


def numeric_columns(reduce: Function, error: Exception, frame: Any, *args: Any, **more: Any) -> Any:
    """Leave out the columns that hold no numbers."""
    return NotImplemented if "numeric_only" in more else reduce(frame, *args, **more, numeric_only=True)


_FREQUENCIES = {"M": "ME", "BM": "BME", "SM": "SME", "Q": "QE", "BQ": "BQE", "A": "YE", "Y": "YE", "AS": "YS"}
_FREQUENCIES |= {"H": "h", "BH": "bh", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def _frequency(text: Any) -> Any:
    if not isinstance(text, str) or not re.fullmatch(r"(\d*[A-Za-z]{1,3})+(-[A-Z]{3})?", text):
        return text
    return re.sub("[A-Za-z]+", lambda word: _FREQUENCIES.get(word[0].upper(), word[0]), text)


def old_frequency(function: Function, error: Exception, /, *args: Any, **more: Any) -> Any:
    """Take the old names of frequencies."""
    if "frequency" not in str(error) and "no longer supported" not in str(error):
        return NotImplemented
    more.update({name: _frequency(more[name]) for name in ("freq", "rule") if name in more})
    return function(*map(_frequency, args), **more)


def merge_keeping_index(merge: Function, error: Exception, left: Any, right: Any, *args: Any, **more: Any) -> Any:
    """With `on`, `right_index` joined on the columns and kept the left index. `left_index` kept the right one."""
    sides = [bool(more.pop(side, False)) for side in ("right_index", "left_index")]
    if more.get("on") is None or sum(sides) != 1:
        return NotImplemented
    frames, kept = [left, right], sides.index(True)
    index = frames[kept].index
    frames[kept] = frames[kept].assign(_recntk_row=np.arange(len(index)))
    merged = merge(*frames, *args, **more)
    rows = merged.pop("_recntk_row")
    return merged.set_axis(pd.Index(index.to_series().reset_index(drop=True).reindex(rows), name=index.name))


def byte_dummies(get_dummies: Function, note: Note, *args: Any, **more: Any) -> Any:
    """Indicators of 0 and 1. Today's booleans turn a frame's values into objects."""
    if "dtype" not in more:
        note()
    return get_dummies(*args, **{"dtype": np.uint8, **more})


def regex_by_default(replace: Function, note: Note, strings: Any, pat: Any, *args: Any, **more: Any) -> Any:
    """A pattern of several characters is a regular expression."""
    is_pattern = not isinstance(pat, str | dict) or (len(pat) > 1 and re.search(r"[.^$*+?\\\[\]{}|()]", str(pat)))
    if "regex" not in more and not isinstance(pat, dict) and is_pattern:
        note()
        more["regex"] = True
    return replace(strings, pat, *args, **more)


def _dates(texts: Any, *args: Any, utc: Any = None, **more: Any) -> Any:
    """Dates that are each written in their own way. Those with a zone become UTC."""
    dates = pd.to_datetime(texts, *args, **{**more, "format": "mixed"}, utc=True)
    return dates if utc else getattr(dates, "dt", dates).tz_localize(None)


def mixed_dates(_: Function, error: Exception, *args: Any, **more: Any) -> Any:
    """Parse dates of several formats. Today the first one decides for all."""
    return _dates(*args, **more) if more.get("format") is None and "ixed" in str(error) else NotImplemented


def read_mixed_dates(read: Function, note: Note, /, *args: Any, **more: Any) -> Any:
    """The same for the dates in a file, which today stay text."""
    frame, wanted = read(*args, **more), more.get("parse_dates")
    if not wanted or not isinstance(frame, pd.DataFrame) or "date_format" in more:
        return frame
    places = [] if wanted is True else list(wanted)
    has_index = more.get("index_col") is not None and more["index_col"] is not False and frame.index.nlevels == 1
    in_file = list(frame.columns)
    if has_index:
        in_file.insert(more["index_col"] if isinstance(more["index_col"], int) else 0, frame.index.name)
    for name in [frame.index.name] if wanted is True else [in_file[p] if isinstance(p, int) else p for p in places]:
        is_index = has_index and name == frame.index.name
        texts = frame.index if is_index else frame.get(name)
        if texts is not None and pd.api.types.infer_dtype(texts) == "string":
            with contextlib.suppress(ValueError):
                dates = _dates(texts, dayfirst=more.get("dayfirst", False))
                frame = frame.set_axis(dates) if is_index else frame.assign(**{name: dates})
                note()
    return frame


def read_table(read: Function, note: Note, /, *args: Any, **more: Any) -> Any:
    """Read text with the options that are gone."""
    gone = ("delim_whitespace", "error_bad_lines", "warn_bad_lines", "squeeze", "date_parser")
    old = {name: more.pop(name) for name in gone if name in more}
    dates = more.get("parse_dates")
    joins = isinstance(dates, dict) or (isinstance(dates, list) and any(isinstance(part, list) for part in dates))
    if old or joins:
        note()
    if old.get("delim_whitespace"):
        more["sep"] = r"\s+"
    if not old.get("error_bad_lines", True):
        more["on_bad_lines"] = "warn" if old.get("warn_bad_lines", True) else "skip"
    if joins or (dates and old.get("date_parser")):
        frame = _read_with_dates(read, args, old.get("date_parser"), **more)
    else:
        frame = read(*args, **more)
    return frame.squeeze("columns") if old.get("squeeze") else frame


def _read_with_dates(
    read: Function, args: Any, parser: Function | None, parse_dates: Any, index_col: Any = None, **more: Any
) -> pd.DataFrame:
    """Parse dates with a function, from one column or from several. Those joined from several come first."""
    indexed = [] if index_col is None or index_col is False else np.atleast_1d(np.array(index_col, object)).tolist()
    frame = read(*args, **more)

    def label(column: Any) -> Any:
        return column if column in frame.columns else frame.columns[column]

    def parsed(columns: list[Any]) -> Any:
        cells = frame[columns].astype(str).to_numpy(object)
        if parser is None:
            return _dates([" ".join(row) for row in cells], dayfirst=more.get("dayfirst", False))
        try:
            return pd.to_datetime([parser(*row) for row in cells])
        except TypeError:
            return pd.to_datetime([parser(" ".join(row)) for row in cells])

    named = parse_dates.items() if isinstance(parse_dates, dict) else None
    joined = 0
    wanted = named or [(None, columns) for columns in (indexed if parse_dates is True else parse_dates)]
    for name, columns in [(name, [*map(label, c)] if isinstance(c, list) else label(c)) for name, c in wanted]:
        if isinstance(columns, list):
            dates = parsed(columns)
            frame = frame.drop(columns=columns)
            frame.insert(joined, name or "_".join(map(str, columns)), dates)
            joined += 1
        else:
            frame[columns] = parsed([columns])
    return frame.set_index([*map(label, indexed)]) if indexed else frame

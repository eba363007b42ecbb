"""How pandas 0.23 read text files and dates."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import pandas as pd

from recntk.launcher.rows import Function, Note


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

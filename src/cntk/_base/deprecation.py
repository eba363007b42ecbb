"""Warnings that point at the user's line, such as the one that older spellings give when they are called."""

import inspect
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest caller outside `cntk`, as `skip_file_prefixes` does from Python 3.12 on."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, level)


def warn_older(old: str, new: str) -> None:
    """Tell the user what to write today."""
    warn_user(f"{old} is an older spelling; use {new}.", DeprecationWarning)


def renamed(old: str, new: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under the name `old`, with a warning that names `new`."""

    def older(*args: Any, **kwargs: Any) -> Any:
        warn_older(old, new)
        return function(*args, **kwargs)

    older.__name__, older.__doc__ = old, f"The older spelling of `{new}`."
    return older

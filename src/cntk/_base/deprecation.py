"""The warning that older spellings give when they are called."""

import warnings
from collections.abc import Callable
from typing import Any


def warn_older(old: str, new: str) -> None:
    """Tell the caller of our caller what to write today."""
    warnings.warn(f"{old} is an older spelling; use {new}.", DeprecationWarning, stacklevel=3)


def renamed(old: str, new: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under the name `old`, with a warning that names `new`."""

    def older(*args: Any, **kwargs: Any) -> Any:
        warn_older(old, new)
        return function(*args, **kwargs)

    older.__name__, older.__doc__ = old, f"The older spelling of `{new}`."
    return older

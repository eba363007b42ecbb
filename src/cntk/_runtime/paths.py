"""Choosing between the plain interpreter, the tuned path, and native code once work has proved hot."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from cntk._base.options import get_global_option
from cntk._runtime.timing import is_timing_nodes

PATHS = ("auto", "interpreter", "tuned", "native")
HOT_AFTER_CALLS = 300
HOT_AFTER_STEPS = 400
"""Until a program has run so often, or its loops so many steps, it is not worth waiting for a compiler.

By then the tuned path has cost about what the change does. These are counts and not times, so that a script
gives the same numbers on every run.
"""
EFFORT_OF_A_STEP = 2**26
"""So many multiply-adds in convolutions count as one step."""

_chosen = [os.environ.get("RECNTK_PATH") or "auto"]


def current_path() -> str:
    """One of `PATHS`, from `RECNTK_PATH`. "auto" is the tuned path at first, and native code once the work is hot."""
    return "interpreter" if is_timing_nodes() else _chosen[-1]


def first_path() -> str:
    """The path on which a program begins."""
    path = current_path()
    if path not in PATHS:
        raise ValueError(f"RECNTK_PATH must be one of {', '.join(PATHS)}; it is {path!r}.")
    # Changing paths changes the rounding, so a run that has to repeat exactly after a restart never changes.
    return "native" if path == "auto" and get_global_option("force_deterministic", False) else path


@contextlib.contextmanager
def on_path(path: str) -> Iterator[None]:
    """Within the `with` block, run everything on this path."""
    _chosen.append(path)
    try:
        yield
    finally:
        _chosen.pop()

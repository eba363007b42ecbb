"""Tells old code from today's libraries, and keeps the list of places where old code needed a row."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Callable
from types import FrameType

CURRENT = sys.stdlib_module_names | {
    *("numpy", "scipy", "PIL", "pandas", "seaborn", "yaml", "matplotlib", "mpl_toolkits", "h5py", "sklearn"),
    *("cntk", "recntk", "torch", "numba", "llvmlite", "sympy", "cv2", "onnx", "onnxruntime", "google", "tensorboardX"),
    *("IPython", "ipykernel", "jedi", "joblib", "cloudpickle", "dask", "xarray", "narwhals", "pyarrow", "skimage"),
    *("six", "dateutil", "requests", "urllib3", "setuptools", "_distutils_hack", "typing_extensions", "_pytest"),
}
"""Packages that are written for today's libraries, and so see them as they are. All other code counts as old."""

_noted: dict[tuple[str, int, str], str] = {}
_reported: set[tuple[str, int, str]] = set()


def is_old(frame: FrameType | None) -> bool:
    """Whether a frame runs code for which the table applies. Text given to `exec` counts as its caller's."""
    while frame and "__name__" not in frame.f_globals:
        frame = frame.f_back
    return frame is not None and str(frame.f_globals["__name__"]).partition(".")[0] not in CURRENT


def is_ours(frame: FrameType) -> bool:
    """Whether a frame belongs to the launcher."""
    return str(frame.f_globals.get("__name__")).startswith("recntk.launcher")


def caller() -> FrameType | None:
    """The frame that called into the launcher, directly or by an import."""
    frame: FrameType | None = sys._getframe()
    while frame and (is_ours(frame) or frame.f_globals.get("__name__") in ("importlib", "importlib._bootstrap")):
        frame = frame.f_back
    return frame


def note(old: str, today: str) -> None:
    """Remember that the calling line needed `old`, which is now spelt `today`."""
    frame = caller()
    if frame and is_old(frame):
        _noted.setdefault((frame.f_code.co_filename, frame.f_lineno, old), today)


def report(name_of: Callable[[str], str] = str) -> None:
    """List on stderr the places that were noted since the last report. `name_of` gives a file's name for people."""
    lines = []
    for file, line, old in [place for place in _noted if place not in _reported]:
        _reported.add((file, line, old))
        # A star import fetches every name, needed or not.
        if "import *" not in linecache.getline(file, line):
            shown = name_of(file).removeprefix(os.getcwd() + os.sep)
            lines.append(f"  {shown}:{line}: {old} -> {_noted[file, line, old]}")
    if lines:
        print("recntk: these places use what today's libraries have dropped:", *lines, sep="\n", file=sys.stderr)

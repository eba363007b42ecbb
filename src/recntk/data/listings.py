"""Labelled images in any of their forms: a folder of classes, a map file or a .gsdf file."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from cntk._base.text import open_for_scanning
from recntk.data.examples import Listing, read_folder, read_map
from recntk.data.gsdf import is_gsdf, read_gsdf
from recntk.data.images import SUFFIXES
from recntk.spec import Preprocessing

_LINES = 20
_MAP_LINE = re.compile(rf'({"|".join(map(re.escape, SUFFIXES))})[ "]*[\t;,][^\t;,]+[\s;,]*$'.encode(), re.IGNORECASE)
"""An image's name, and one cell after it."""


def is_listing(path: Path) -> bool:
    """Whether data is labelled images rather than a table. A map file is told by the names of images in it."""
    if path.is_dir() or path.suffix.lower() in (".gsdf", *SUFFIXES):
        return True
    with open_for_scanning(str(path)) as file:
        return any(map(_MAP_LINE.search, itertools.islice(file, _LINES)))


def read_listing(path: Path, wanted: Preprocessing) -> Listing:
    """The examples, for a model that takes images like `wanted`."""
    if path.is_dir():
        return read_folder(path)
    if path.suffix.lower() in (*SUFFIXES, ".model", ".onnx"):
        raise ValueError(f"{path} cannot be the data, which is a folder of classes, a map file or a .gsdf file.")
    return read_gsdf(path, wanted) if is_gsdf(path) else read_map(path)

"""Finding and loading image files."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path
from types import ModuleType

import numpy as np

from cntk._base.extras import require

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def _cv2() -> ModuleType:
    return require("cv2", "images", "Reading images")


def is_image(path: Path) -> bool:
    """Whether a file is an image, by its name or else by its content."""
    with open(path, "rb") as file:
        # OpenCV alone would take a table whose first heading is "BMI" for a bitmap.
        may_be_one = b"\0" in file.peek() and importlib.util.find_spec("cv2") is not None
    return path.suffix.lower() in SUFFIXES or (may_be_one and _cv2().haveImageReader(os.fsencode(path)))


def load_image(path: str | os.PathLike[str]) -> np.ndarray:
    """The image in a file, upright, as bytes of shape (height, width, 3) with blue first."""
    return decode_image(Path(path).read_bytes(), os.fspath(path))


def decode_image(data: bytes, title: str) -> np.ndarray:
    """The image in a file's content, as `load_image` gives it. An error calls it `title`."""
    cv2 = _cv2()
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        image = None
    if image is None:
        raise ValueError(f"{title} is not an image, or is damaged.")
    return image


def images_in(folder: str | os.PathLike[str]) -> list[Path]:
    """The image files in a folder and those below it, in order. Hidden ones are skipped."""
    found = (path for path in Path(folder).rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))

"""Finding and loading image files."""

from __future__ import annotations

import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cntk._base.extras import require

MOST_PIXELS = 1 << 28
_FORMATS = {
    "AVIF": ".avif",
    "BMP": ".bmp .dib",
    "GIF": ".gif",
    "HEIF": ".heic .heif .hif",
    "JPEG": ".jfif .jpe .jpeg .jpg .mpo",
    "JPEG2000": ".j2k .jp2",
    "PNG": ".apng .png",
    "PPM": ".pbm .pgm .pnm .ppm",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
}
"""Only these of Pillow's readers see users' files."""
_UNREADABLE = ".arw .cr2 .cr3 .dng .jxl .nef .orf .psd .raf .rw2"
"""Images too, so that they are named rather than passed over."""
SUFFIXES = tuple(" ".join([*_FORMATS.values(), _UNREADABLE]).split())


@contextlib.contextmanager
def _opened(file: Any) -> Iterator[Any]:
    pillow = require("PIL.Image", "images", "Reading images")
    require("pi_heif", "images", "Reading images").register_heif_opener()
    # Pillow refuses twice its limit, which is the process's and below what cameras now take.
    usual, pillow.MAX_IMAGE_PIXELS = pillow.MAX_IMAGE_PIXELS, MOST_PIXELS // 2  # type: ignore[attr-defined]
    try:
        with warnings.catch_warnings(action="ignore"), pillow.open(file, formats=list(_FORMATS)) as image:
            yield image
    finally:
        pillow.MAX_IMAGE_PIXELS = usual  # type: ignore[attr-defined]


def is_image(path: Path) -> bool:
    """Whether a file is an image, by its name or else by its content."""
    if path.suffix.lower() in SUFFIXES:
        return True
    with open(path, "rb") as file, contextlib.suppress(ImportError, OSError, ValueError):
        if b"\0" in file.peek():
            with _opened(file):
                return True
    return False


def load_image(path: str | os.PathLike[str], planes: int = 3) -> np.ndarray:
    """The image in a file, upright, as bytes of shape (height, width, 3) with blue first, on white where transparent.

    For a model that takes 4 `planes`, it keeps its fourth band instead.
    """
    return decode_image(Path(path).read_bytes(), os.fspath(path), planes)


def decode_image(data: bytes, title: str, planes: int = 3) -> np.ndarray:
    """The image in a file's content, as `load_image` gives it. An error calls it `title`."""
    cv2, pillow = (require(name, "images", "Reading images") for name in ("cv2", "PIL.Image"))
    if Path(title).suffix.lower() in _UNREADABLE.split():
        raise ValueError(f"{title} is in a format that cannot be read; save it as JPEG, PNG or TIFF.")
    try:
        with _opened(io.BytesIO(data)) as image:
            require("PIL.ImageOps", "images", "Reading images").exif_transpose(image, in_place=True)
            is_deep, has_alpha = image.mode[0] in "IF", image.has_transparency_data
            pixels = np.asarray(image if is_deep else image.convert("RGBA" if has_alpha else "RGB"))
    except pillow.DecompressionBombError:
        raise ValueError(f"{title} has more than {MOST_PIXELS} pixels.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError):
        raise ValueError(f"{title} is not an image, or is damaged.") from None
    if is_deep:
        if pixels.dtype.kind == "f" or pixels.min() < 0 or pixels.max() > 65535:
            raise ValueError(f"{title} has values of more than 16 bits, whose range is not known; give them as .npy.")
        pixels = np.dstack([(pixels / 257).round().astype(np.uint8)] * 3)
    if planes == 4:
        # Pillow drops a band that is not alpha, such as infrared, and OpenCV weighs a TIFF's colours by one that is.
        bands = (
            pixels[..., [2, 1, 0, 3]]
            if has_alpha and not is_deep
            else cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        )
        if bands is None or bands.shape[2:] != (4,):
            raise ValueError(f"{title} has no fourth band, which the model takes.")
        return np.ascontiguousarray(bands) if bands.dtype == np.uint8 else (bands / 257).round().astype(np.uint8)
    if pixels.shape[2] == 4:
        white, front = pillow.new("RGB", pixels.shape[1::-1], "white"), pillow.fromarray(pixels)
        white.paste(front, mask=front)
        pixels = np.asarray(white)
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)


def images_in(folder: str | os.PathLike[str], suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """The image files, or those of other `suffixes`, in a folder and below it, in order. Hidden ones are skipped."""
    found = (path for path in Path(folder).rglob("*") if path.suffix.lower() in suffixes and path.is_file())
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))

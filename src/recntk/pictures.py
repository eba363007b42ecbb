"""Loading pictures, and the record of how a model wants them prepared."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cntk._base.extras import require

LABELS_KEY = "recntk.labels"
PREPROCESSING_KEY = "recntk.preprocessing"
"""The keys under which a model carries these two as JSON text."""
SCORES_NAME = "scores"
"""The name of a retargeted model's output."""
SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
MAX_SIDE = 1 << 14
"""The most pixels that a prepared picture may have on a side."""
_PLANES = {"BGR": 3, "RGB": 3, "GRAY": 1}


@dataclass(frozen=True)
class Preprocessing:
    """Crop the centre to the aspect, resize linearly, put channels first, then `(pixel * scale - mean) / std`.

    The defaults are those of CNTK's image reader: blue first, and values from 0 to 255.
    """

    height: int
    width: int
    channels: str = "BGR"
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    """One number, or one for each channel; likewise `std`."""
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        if not all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in (self.height, self.width)):
            raise ValueError(f"A picture's sides must be from 1 to {MAX_SIDE}, got {self.height} x {self.width}.")
        if self.channels not in _PLANES:
            raise ValueError(f"The channels must be BGR, RGB or GRAY, got {self.channels!r}.")
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.shape[0]):
                raise ValueError(f"{len(values)} values of {name} do not suit the channels {self.channels}.")
        if not all(map(math.isfinite, (self.scale, *self.mean, *self.std))) or 0 in self.std:
            raise ValueError("The scale, mean and std must be finite, and the std cannot be 0.")

    def __str__(self) -> str:
        mean, std = (",".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        colours = f"--channels {self.channels} --scale {self.scale:g} --mean {mean} --std {std}"
        return f"--size {self.height}x{self.width} {colours}"

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of a prepared picture."""
        return _PLANES[self.channels], self.height, self.width

    def to_json(self) -> str:
        """The text to keep under `PREPROCESSING_KEY`."""
        spelt_out = {key: np.resize(getattr(self, key), self.shape[0]).tolist() for key in ("mean", "std")}
        return json.dumps({**dataclasses.asdict(self), **spelt_out})

    @classmethod
    def from_json(cls, text: str) -> Preprocessing:
        """The record that `to_json` wrote."""
        try:
            fields = json.loads(text)
            lists = {key: tuple(map(float, fields[key])) for key in ("mean", "std") if key in fields}
            return cls(**{**fields, **lists})
        except (TypeError, ValueError) as error:
            raise ValueError(f"The model's {PREPROCESSING_KEY} is not valid: {error}") from None

    def apply(self, picture: np.ndarray) -> np.ndarray:
        """Prepare a picture as `load_picture` gives it."""
        cv2 = require("cv2", "images", "Reading pictures")
        if self.channels != "BGR":
            picture = cv2.cvtColor(picture, cv2.COLOR_BGR2RGB if self.channels == "RGB" else cv2.COLOR_BGR2GRAY)
        rows, columns = picture.shape[:2]
        zoom = min(rows / self.height, columns / self.width)
        height, width = max(1, round(self.height * zoom)), max(1, round(self.width * zoom))
        top, left = (rows - height) // 2, (columns - width) // 2
        cropped = picture[top : top + height, left : left + width]
        resized = cv2.resize(cropped, (self.width, self.height), interpolation=cv2.INTER_LINEAR)
        values = (resized.reshape(self.height, self.width, -1) * self.scale - self.mean) / self.std
        return np.ascontiguousarray(values.transpose(2, 0, 1), np.float32)


def load_picture(path: str | os.PathLike[str]) -> np.ndarray:
    """The picture in a file, upright, as bytes of shape (height, width, 3) with blue first."""
    return decode_picture(Path(path).read_bytes(), os.fspath(path))


def decode_picture(data: bytes, title: str) -> np.ndarray:
    """The picture in a file's content, as `load_picture` gives it. An error calls it `title`."""
    cv2 = require("cv2", "images", "Reading pictures")
    try:
        picture = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        picture = None
    if picture is None:
        raise ValueError(f"{title} is not a picture, or is damaged.")
    return picture


def pictures_in(folder: str | os.PathLike[str]) -> list[Path]:
    """The picture files in a folder and those below it, in order. Hidden ones are passed over."""
    found = (path for path in Path(folder).rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))


def stored_labels(metadata: Mapping[str, Any]) -> list[str] | None:
    """The class names in a model's metadata, if it has any."""
    if LABELS_KEY not in metadata:
        return None
    try:
        labels = json.loads(metadata[LABELS_KEY])
    except (TypeError, ValueError):
        labels = None
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise ValueError(f"The model's {LABELS_KEY} is not a JSON list of strings.")
    return labels

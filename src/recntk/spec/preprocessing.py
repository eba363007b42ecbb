"""How an image becomes a model's input.

The source of `layout_of` and `prepare_image` also goes into a compiled folder's Python module. So those two use only
NumPy and the settings as they are stored, and run on the older Pythons of small boards.
"""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cntk._base.extras import require

MAX_SIDE = 1 << 14
"""The most pixels that a prepared image may have on a side."""
ANTIALIASED = "antialiased-linear"
"""The way to resize where the one used in training is not known."""
PLANES = {"BGR": 3, "RGB": 3, "GRAY": 1, "BGRA": 4, "RGBA": 4}
_OPENCV = {"nearest": "INTER_NEAREST", "linear": "INTER_LINEAR", "cubic": "INTER_CUBIC"}
_PILLOW = {ANTIALIASED: "BILINEAR", "antialiased-cubic": "BICUBIC", "antialiased-lanczos": "LANCZOS"}
_FITS = ("crop", "stretch", "cover", "pad", "letterbox", "within", "limit", "line")


def layout_of(steps: dict[str, Any], rows: int, columns: int) -> tuple[tuple[int, ...], ...]:
    """The part of an image that is resized, its new size, and the window on that which the model sees.

    The part and the window are a top, a left, a height and a width. What the window has beyond the image is padding.
    """
    height, width, fit, stride = steps["height"], steps["width"], steps.get("fit", "crop"), steps.get("stride", 1)
    part, size = (0, 0, rows, columns), tuple(steps.get("resize") or (height, width))
    if fit == "crop":
        zoom = min(rows / height, columns / width)
        kept = max(1, round(height * zoom)), max(1, round(width * zoom))
        part = ((rows - kept[0]) // 2, (columns - kept[1]) // 2, *kept)
    elif fit == "cover":
        # The toolkits that resize with Pillow round down.
        zoom, bias = max(size[0] / rows, size[1] / columns), 1e-6 if "-" in steps.get("resample", "") else 0.5
        size = int(rows * zoom + bias), int(columns * zoom + bias)
    elif fit in ("pad", "letterbox", "within"):
        is_turned = fit == "within" and (rows - columns) * (height - width) < 0
        zoom = min(width / rows, height / columns) if is_turned else min(height / rows, width / columns)
        size = max(1, round(rows * zoom)), max(1, round(columns * zoom))
        if fit == "within":
            height, width = (-(-side // stride) * stride for side in size)
    elif fit == "limit":
        zoom = min(1, height / rows, width / columns)
        size = height, width = tuple(max(1, round(int(side * zoom) / stride)) * stride for side in (rows, columns))
    elif fit == "line":
        size = height, min(-(-height * columns // rows), size[1])
        width = max(width, size[1])
    if size[0] * size[1] > 1 << 28:
        raise ValueError(f"an image of {rows} x {columns} pixels is too narrow to be resized for this model")
    if fit == "letterbox":
        return part, size, (-((height - size[0]) // 2), -((width - size[1]) // 2), height, width)
    return part, size, (max(0, size[0] - height) // 2, max(0, size[1] - width) // 2, height, width)


def prepare_image(steps: dict[str, Any], image: np.ndarray, resize: Any) -> np.ndarray:
    """The planes for an image with blue first. `resize` takes pixels, a height, a width and the way to resample."""
    (top, left, rows, columns), size, (y, x, height, width) = layout_of(steps, *image.shape[:2])
    pixels = resize(image[top : top + rows, left : left + columns], *size, steps.get("resample", "linear"))
    pixels = pixels.reshape(*size, -1)[max(y, 0) : y + height, max(x, 0) : x + width].astype(float)
    above, before = max(-y, 0), max(-x, 0)
    margins = (above, height - above - pixels.shape[0]), (before, width - before - pixels.shape[1]), (0, 0)
    if "fill" in steps:
        pixels, margins = np.pad(pixels, margins, constant_values=steps["fill"]), ((0, 0),) * 3
    if "mean_image" in steps:
        pixels -= np.reshape(steps["mean_image"], (height, width, -1))[above:, before:][
            : len(pixels), : pixels.shape[1]
        ]
    if steps["channels"] in ("RGB", "RGBA"):
        pixels = pixels[:, :, [2, 1, 0, 3][: pixels.shape[2]]]
    values = np.pad((pixels * steps["scale"] - steps["mean"]) / steps["std"], margins)
    return np.ascontiguousarray(values.transpose(2, 0, 1), np.float32)


def _resized(pixels: np.ndarray, height: int, width: int, resample: str) -> np.ndarray:
    """Pillow gets one band at a time, since it would weigh the colours by a fourth."""
    cv2 = require("cv2", "images", "Reading images")
    if resample in _OPENCV:
        return cv2.resize(pixels, (width, height), interpolation=getattr(cv2, _OPENCV[resample]))
    pillow = require("PIL.Image", "images", "Reading images")
    bands = cv2.split(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32))
    return np.dstack([pillow.fromarray(x).resize((width, height), getattr(pillow, _PILLOW[resample])) for x in bands])


@dataclass(frozen=True)
class Preprocessing:
    """Fit an image to a size, put its channels first, then `(pixel * scale - mean) / std`.

    Stored settings leave out the fields that have their defaults, so those never change. The manual has each `fit`.
    """

    height: int
    width: int
    channels: str = "BGR"
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    """One number, or one for each channel; likewise `std`."""
    std: tuple[float, ...] = (1.0,)
    fit: str = "crop"
    resample: str = "linear"
    resize: tuple[int, ...] = ()
    """The size from which "stretch" and "cover" crop the centre, or to which a "line" may grow."""
    stride: int = 1
    """Where the size follows the image, its sides are multiples of this."""
    fill: float | None = None
    """The pixel that pads. By default, the padding is zeros in the result."""
    mean_image: tuple[float, ...] = field(default=(), repr=False)
    """Is subtracted from the pixels first. It goes by row, column and channel, with blue first."""

    def __post_init__(self) -> None:
        sides = (self.height, self.width, self.stride, *self.resize)
        if not all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in sides) or len(sides) not in (3, 5):
            raise ValueError(f"An image's sides must be from 1 to {MAX_SIDE}, got {self.height} x {self.width}.")
        for name, choices in ("channels", [*PLANES]), ("fit", _FITS), ("resample", [*_OPENCV, *_PILLOW]):
            if getattr(self, name) not in choices:
                raise ValueError(f"The {name} must be one of {', '.join(choices)}, got {getattr(self, name)!r}.")
        if self.resize and (self.resize[0] < self.height or self.resize[1] < self.width):
            raise ValueError(f"{self.height} x {self.width} pixels cannot be cropped from {self.resize}.")
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.shape[0]):
                raise ValueError(f"{len(values)} values of {name} do not suit the channels {self.channels}.")
        if len(self.mean_image) not in (0, math.prod(self.shape)):
            raise ValueError(f"A mean image of {len(self.mean_image)} values does not suit the shape {self.shape}.")
        if (
            not np.isfinite([self.scale, self.fill or 0, *self.mean, *self.std, *self.mean_image]).all()
            or 0 in self.std
        ):
            raise ValueError("The scale, mean and std must be finite, and the std cannot be 0.")

    def __str__(self) -> str:
        mean, std = (",".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        colours = f"--channels {self.channels} --scale {self.scale:g} --mean {mean} --std {std}"
        is_side = self.fit == "cover" and len(set(self.resize)) == 1
        besides = [f"from {'x'.join(map(str, self.resize))}"] * (
            self.fit != "line" and bool(self.resize) and not is_side
        )
        besides += [self.resample] * (self.resample != ANTIALIASED) + ["less a mean image"] * bool(self.mean_image)
        options = f"--size {self.height}x{self.width} --fit {self.resize[0] if is_side else self.fit} {colours}"
        return options + f" ({', '.join(besides)})" * bool(besides)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of a prepared image, unless the fit lets that follow the image's."""
        return PLANES[self.channels], self.height, self.width

    def at_size(self, height: int, width: int) -> Preprocessing:
        """The nearest settings that make every image this size. A crop keeps its share."""
        zooms = zip(self.resize, (height / self.height, width / self.width), strict=False)
        resize = () if self.fit == "line" else tuple(round(side * zoom) for side, zoom in zooms)
        fit = {"within": "pad", "limit": "stretch"}.get(self.fit, self.fit)
        return dataclasses.replace(self, height=height, width=width, resize=resize, fit=fit, stride=1)

    def as_dict(self) -> dict[str, Any]:
        """The fields as they are stored, with a mean and a std for each channel."""
        first, later = (fields := dataclasses.fields(self))[:4], fields[6:]
        stored = {x.name: getattr(self, x.name) for x in first}
        stored |= {key: np.resize(getattr(self, key), self.shape[0]).tolist() for key in ("mean", "std")}
        return stored | {x.name: getattr(self, x.name) for x in later if getattr(self, x.name) != x.default}

    def normalised(self, pixels: np.ndarray) -> np.ndarray:
        """The values for pixels from 0 to 255, whose last axes are the channels, the rows and the columns."""
        mean, std = (np.reshape(values, (-1, 1, 1)) for values in (self.mean, self.std))
        return np.ascontiguousarray((pixels * self.scale - mean) / std, np.float32)

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Prepare an image as `load_image` gives it."""
        if image.shape[2:] != (bands := max(3, self.shape[0]),):
            raise ValueError(f"The model takes images of {bands} bands, got one of shape {image.shape}.")
        if self.channels == "GRAY":
            cv2 = require("cv2", "images", "Reading images")
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        return prepare_image(self.as_dict(), image, _resized)


def preprocessing_fields(size: int | Sequence[int] | None = None, **others: Any) -> dict[str, Any]:
    """The fields of `Preprocessing` that options give. None gives none.

    `size` is a side, or a height and a width. `fit` may be the shorter side from which the centre is cropped, and
    `mean` the path of a CNTK mean file.
    """
    given = {key: value for key, value in others.items() if value is not None}
    if str(given.get("fit")).isdecimal():
        given |= {"fit": "cover", "resize": [int(given["fit"])] * 2}
    if isinstance(given.get("mean"), str | os.PathLike):
        from cntk._readers.image_transforms import read_mean

        given |= {"mean_image": read_mean(os.fspath(given["mean"])), "mean": 0}
    elif "mean" in given:
        given.setdefault("mean_image", ())
    given |= {key: tuple(map(float, np.ravel(given[key]))) for key in ("mean", "std", "mean_image") if key in given}
    given |= {key: kind(given[key]) for key, kind in (("scale", float), ("resize", tuple)) if key in given}
    if size is not None:
        if len(sides := np.ravel(size).tolist()) not in (1, 2):
            raise ValueError(f"The size must be a height and a width, got {size}.")
        given |= {"height": sides[0], "width": sides[-1]}
    return given

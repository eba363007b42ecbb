"""The transforms of images: crop, scale, mean, color and intensity, on OpenCV's arrays of height, width and channel."""

from __future__ import annotations

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from cntk._base.extras import require
from cntk._base.text import DataError, read_text
from cntk._readers.files import locate

if TYPE_CHECKING:
    from cntk._readers.deserializer import Settings

cv2 = require("cv2", "images", "Reading images")

_WORDS = 2**32
_WORDS_AT_ONCE = 256


class TransformRng:
    """The 32-bit Mersenne Twister behind Boost's distributions, so that random transforms draw what 2.7's draw."""

    def __init__(self, seed: int) -> None:
        self._seed, self.used = seed, 0
        self._generator: np.random.RandomState | None = None
        self._words: list[int] = []
        self._first = 0
        """How many words came before `_words`."""

    def _word(self) -> int:
        if self._generator is None or self.used < self._first:
            self._generator, self._words, self._first = np.random.RandomState(self._seed), [], 0
        while (missing := self.used - self._first - len(self._words)) >= 0:
            count = min(missing + _WORDS_AT_ONCE, 1 << 20)
            fresh = self._generator.randint(_WORDS, size=count, dtype=np.uint32)[-2 * _WORDS_AT_ONCE :].tolist()
            # Some old words are kept, so that stepping back over a discarded minibatch is cheap.
            kept = self._words[-_WORDS_AT_ONCE:] if len(fresh) == count else []
            self._first += len(self._words) - len(kept) + count - len(fresh)
            self._words = kept + fresh
        self.used += 1
        return self._words[self.used - 1 - self._first]

    def coin(self) -> bool:
        """True half of the time."""
        return self._word() < _WORDS // 2

    def real(self, low: float, high: float) -> float:
        """A number from `low` up to `high`."""
        return self._word() / _WORDS * (high - low) + low

    def up_to(self, most: int) -> int:
        """A whole number from 0 to `most`."""
        while most and (drawn := self._word() // (_WORDS // (most + 1))) > most:
            pass
        return drawn if most else 0


def _choice(name: str, given: str, choices: Mapping[str, Any]) -> Any:
    if given.lower() not in choices:
        raise DataError(f"{name} must be one of {', '.join(filter(None, choices))}, got {given!r}.")
    return choices[given.lower()]


def _pair(text: str) -> tuple[float, float]:
    low, high = (float(np.float32(part)) for part in text.split(":"))
    return low, high


def _rounded(number: float) -> int:
    return max(int(number + 0.5), 1)


class Crop:
    """Cuts a box out of an image."""

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        places = {"": "centre", "center": "centre", "randomside": "any", "randomarea": "any", "multiview10": "corner"}
        self._place = _choice("crop_type", config["cropType"], places)
        self._mirrors = config.get("hflip", self._place == "any")
        self._jitters = _choice("jitter_type", config["jitterType"], {"": False, "none": False, "uniratio": True})
        self._width, self._height = map(int, _pair(config["cropSize"]))
        self._side, self._area, self._aspect = (_pair(config[f"{kind}Ratio"]) for kind in ("side", "area", "aspect"))
        for name, (low, high) in (("side_ratio", self._side), ("area_ratio", self._area)):
            if (low or high) and not 0 < low <= high <= 1:
                raise DataError(f"{name} must lie above 0 and up to 1, got {low:g} to {high:g}.")
        if self._side[0] and self._area[0]:
            raise DataError("A crop takes a side_ratio or an area_ratio, not both.")
        if min(self._width, self._height) < 0 or self._aspect[0] <= 0:
            raise DataError(f"A crop cannot have the size {config['cropSize']} and aspect {config['aspectRatio']}.")

    def _ratio(self, bounds: tuple[float, float], rng: TransformRng) -> float:
        return rng.real(*bounds) if self._jitters and bounds[0] != bounds[1] else bounds[0]

    def _size(self, whole_height: int, whole_width: int, rng: TransformRng) -> tuple[int, int]:
        if self._width and self._height:
            return min(self._height, whole_height), min(self._width, whole_width)
        height, width = whole_height, whole_width
        for _ in range(10):
            if self._side[0]:
                height = width = _rounded(min(whole_height, whole_width) * self._ratio(self._side, rng))
            elif self._area[0]:
                height = width = _rounded(math.sqrt(whole_height * whole_width * self._ratio(self._area, rng)))
            if (aspect := self._ratio(self._aspect, rng)) != 1:
                sides = [max(int(math.sqrt(area)), 1) for area in (height * width / aspect, height * width * aspect)]
                height, width = sides if rng.coin() else sides[::-1]
            if height <= whole_height and width <= whole_width:
                return height, width
        return whole_height, whole_width

    def __call__(self, image: np.ndarray, rng: TransformRng) -> np.ndarray:
        """The box, which shares the image's memory unless it is mirrored."""
        height, width = self._size(image.shape[0], image.shape[1], rng)
        top, left = image.shape[0] - height, image.shape[1] - width
        if self._place == "any":
            left, top = rng.up_to(left), rng.up_to(top)
        else:
            left, top = (left // 2, top // 2) if self._place == "centre" else (0, 0)
        box = image[top : top + height, left : left + width]
        return cv2.flip(box, 1) if self._mirrors and rng.coin() else box


class Scale:
    """Brings an image to one size."""

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        self.shape = channels, self._height, self._width = tuple(
            int(config[k]) for k in ("channels", "height", "width")
        )
        methods = {
            "nearest": cv2.INTER_NEAREST,
            "linear": cv2.INTER_LINEAR,
            "cubic": cv2.INTER_CUBIC,
            "lanczos": cv2.INTER_LANCZOS4,
        }
        self._method = _choice("interpolations", config["interpolations"], methods)
        self._mode = _choice("scale_mode", config["scaleMode"], {mode: mode for mode in ("fill", "crop", "pad")})
        self._padding = config["padValue"]
        if min(self.shape) < 1 or channels not in (1, 3, 4) or self._padding < -1:
            raise DataError(
                f"Images cannot be scaled to {self.shape} with pad_value {self._padding}; channels is 1, 3 or 4."
            )

    def __call__(self, image: np.ndarray, rng: TransformRng) -> np.ndarray:
        """The resized image."""
        if self._mode == "fill":
            return cv2.resize(image, (self._width, self._height), interpolation=self._method)
        height, width = image.shape[:2]
        if (width * self._height < height * self._width) == (self._mode == "crop"):
            height, width = _rounded(height * self._width / width), self._width
        else:
            height, width = self._height, _rounded(width * self._height / height)
        image = cv2.resize(image, (width, height), interpolation=self._method)
        rows, columns = abs(height - self._height), abs(width - self._width)
        if self._mode == "crop":
            return image[rows // 2 :, columns // 2 :][: self._height, : self._width]
        margins = rows // 2, rows - rows // 2, columns // 2, columns - columns // 2
        border = cv2.BORDER_REPLICATE if self._padding < 0 else cv2.BORDER_CONSTANT
        return cv2.copyMakeBorder(image, *margins, border, value=(self._padding,) * 4)


def read_mean(path: str) -> np.ndarray:
    """The image in a mean file, as OpenCV would hold it."""
    text = read_text(locate(path)).strip()
    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        rows, columns, channels = (int(storage.getNode(key).real()) for key in ("Row", "Col", "Channel"))
        shape = (rows, columns) if channels == 1 else (rows, columns, channels)
        return storage.getNode("MeanImg").mat().astype(np.float32).reshape(shape)
    except (cv2.error, SystemError, AttributeError, ValueError) as error:
        raise DataError(
            f"{path} is not an OpenCV file with Channel, Row, Col and a MeanImg of that many values."
        ) from error


class Mean:
    """Subtracts a mean image."""

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        self._path, self._settings = config["meanFile"], settings
        self._mean = read_mean(self._path) if self._path else None

    def __call__(self, image: np.ndarray, rng: TransformRng) -> np.ndarray:
        """The difference. As in 2.7, a mean of another size is not subtracted."""
        if self._mean is None or self._mean.shape == image.shape:
            return image if self._mean is None else image - self._mean
        self._settings.warn(
            f"The mean in {self._path} is not subtracted, as its shape {self._mean.shape} does not fit."
        )
        return image


class Color:
    """Changes brightness, contrast and saturation at random."""

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        radii = [float(config[f"{kind}Radius"]) for kind in ("brightness", "contrast", "saturation")]
        if not all(0 <= radius <= 1 for radius in radii):
            raise DataError(f"The radii of a color transform must lie from 0 to 1, got {radii}.")
        self._brightness, self._contrast, self._saturation = radii

    def __call__(self, image: np.ndarray, rng: TransformRng) -> np.ndarray:
        """The changed image, in floats. A fourth channel is no colour, and stays."""
        if image.shape[2:] == (4,):
            return np.dstack([self(image[..., :3], rng), image[..., 3]])
        if self._brightness or self._contrast:
            shift = self._brightness and rng.real(-self._brightness, self._brightness) * image.mean(dtype=np.float64)
            gain = 1 + (self._contrast and rng.real(-self._contrast, self._contrast))
            image = np.clip(image * np.float32(gain) + np.float32(shift), 0, 255)
        if self._saturation and image.ndim == 3:
            hsv = cv2.cvtColor(image.astype(np.float32, copy=False), cv2.COLOR_BGR2HSV)
            hsv[..., 1] = np.minimum(hsv[..., 1] * (1 + rng.real(-self._saturation, self._saturation)), 1)
            image = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)
        return image


class Intensity:
    """Shifts all pixels by a random mix of the principal components of the colours. Only configurations have it."""

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        path, self._spread = config["intensityFile"], np.zeros((3, 3))
        if path and config["intensityStdDev"]:
            text = read_text(locate(path)).strip()
            try:
                storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
                sizes, vectors = storage.getNode("EigVal").mat().reshape(3), storage.getNode("EigVec").mat()
                self._spread = (
                    vectors.reshape(3, 3)[::-1] * sizes * config["intensityStdDev"]
                )  # The file has red first.
            except (cv2.error, SystemError, AttributeError, ValueError) as error:
                raise DataError(f"{path} is not an OpenCV file with 3 values in EigVal and 9 in EigVec.") from error

    def __call__(self, image: np.ndarray, rng: TransformRng) -> np.ndarray:
        """The changed image, in floats."""
        if not self._spread.any():
            return image
        if image.shape[2:] != (3,):
            raise DataError("An intensity transform needs images with three channels.")
        draws = [NormalDist().inv_cdf(rng.real(0, 1) + 0.5 / _WORDS) for _ in range(3)]
        return np.clip(image + (self._spread @ draws).astype(np.float32), 0, 255)


TRANSFORMS = {kind.__name__: kind for kind in (Crop, Scale, Mean, Color, Intensity)}

"""What a model takes and gives: its ports, its labels, and how images are prepared for it."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cntk._base.extras import require
from cntk._base.text import text_lines

LABELS_KEY = "recntk.labels"
PREPROCESSING_KEY = "recntk.preprocessing"
"""The keys under which a model carries these two as JSON text."""
SCORES_NAME = "scores"
"""The name of a retargeted model's output."""
MAX_SIDE = 1 << 14
"""The most pixels that a prepared image may have on a side."""
_PLANES = {"BGR": 3, "RGB": 3, "GRAY": 1}
_USUAL_SIDE = 224
_IMAGENET = {"channels": "RGB", "scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] not in (1, 3) and shape[2] in (1, 3)


@dataclass(frozen=True)
class Port:
    """An input or output. An item of it has `shape`, with an axis of steps in front if it is a sequence."""

    name: str
    shape: tuple[int, ...]
    """Negative sizes are free."""
    dtype: str | None = "float32"
    dynamic_axes: tuple[str, ...] | None = ("batch",)
    """Of "batch" and "sequence", those that it has. Like the type, it is None if the model does not say."""
    is_sparse: bool = False
    """Whether items may come as SciPy matrices, with a row for each step or a single row."""
    uid: str = ""

    @property
    def title(self) -> str:
        """What users call it."""
        return self.name or self.uid

    @property
    def is_sequence(self) -> bool:
        """Whether an item has steps."""
        return "sequence" in (self.dynamic_axes or ())

    @property
    def size(self) -> int:
        """How many numbers a sample has."""
        if min(self.shape, default=0) < 0:
            raise ValueError(f"The input {self.title!r} has no fixed shape, so its data must be .npy or images.")
        return math.prod(self.shape)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The channels, height and width that the shape suggests. A vector is taken for a square image."""
        shape = self.shape
        while len(shape) > 3 and shape[0] == 1:
            shape = shape[1:]
        if len(shape) == 1 and shape[0] > 0:
            planes = 3 if 3 * math.isqrt(shape[0] // 3) ** 2 == shape[0] else 1
            return planes, *[math.isqrt(shape[0] // planes)] * 2
        return (shape[2], *shape[:2]) if _has_channels_last(shape) else (1, 1, 1, *shape)[-3:]

    def item_of(self, prepared: np.ndarray) -> np.ndarray:
        """A prepared image as an item."""
        arranged = prepared.transpose(1, 2, 0) if _has_channels_last(self.shape[-3:]) else prepared
        shape = self.shape if len(self.shape) == 1 else (*self.shape[:-3], *arranged.shape)[-len(self.shape) :]
        return arranged.reshape((1,) * self.is_sequence + shape)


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
            raise ValueError(f"An image's sides must be from 1 to {MAX_SIDE}, got {self.height} x {self.width}.")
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
        """The shape of a prepared image."""
        return _PLANES[self.channels], self.height, self.width

    def as_dict(self) -> dict[str, Any]:
        """The fields as they are stored, with a mean and a std for each channel."""
        spelt_out = {key: np.resize(getattr(self, key), self.shape[0]).tolist() for key in ("mean", "std")}
        return {**dataclasses.asdict(self), **spelt_out}

    def normalised(self, pixels: np.ndarray) -> np.ndarray:
        """The values for pixels from 0 to 255, whose last axes are the channels, the rows and the columns."""
        mean, std = (np.reshape(values, (-1, 1, 1)) for values in (self.mean, self.std))
        return np.ascontiguousarray((pixels * self.scale - mean) / std, np.float32)

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Prepare an image as `load_image` gives it."""
        cv2 = require("cv2", "images", "Reading images")
        if self.channels != "BGR":
            image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB if self.channels == "RGB" else cv2.COLOR_BGR2GRAY)
        rows, columns = image.shape[:2]
        zoom = min(rows / self.height, columns / self.width)
        height, width = max(1, round(self.height * zoom)), max(1, round(self.width * zoom))
        top, left = (rows - height) // 2, (columns - width) // 2
        cropped = image[top : top + height, left : left + width]
        resized = cv2.resize(cropped, (self.width, self.height), interpolation=cv2.INTER_LINEAR)
        return self.normalised(resized.reshape(self.height, self.width, -1).transpose(2, 0, 1))


def preprocessing_fields(size: int | Sequence[int] | None = None, **others: Any) -> dict[str, Any]:
    """The fields of `Preprocessing` that options give. `size` is a side, or a height and a width. None gives none."""
    given = {key: value for key, value in others.items() if value is not None}
    given |= {key: tuple(map(float, np.ravel(given[key]))) for key in ("mean", "std") if key in given}
    given |= {key: float(given[key]) for key in ("scale",) if key in given}
    if size is not None:
        if len(sides := np.ravel(size).tolist()) not in (1, 2):
            raise ValueError(f"The size must be a height and a width, got {size}.")
        given |= {"height": sides[0], "width": sides[-1]}
    return given


def read_labels(labels: str | os.PathLike[str] | Sequence[str]) -> list[str]:
    """Class names from a list, or from a file that has one on each line."""
    if isinstance(labels, str | os.PathLike):
        return [text for _, text in text_lines(labels)]
    return list(map(str, labels))


@dataclass(frozen=True)
class ModelSpec:
    """A model's inputs and outputs as it is run, and what it carries about them."""

    inputs: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)
    is_from_cntk: bool = True
    """Whether the model was made in CNTK, whatever its form now."""

    @classmethod
    def of_classifier(cls, labels: Sequence[str], preprocessing: Preprocessing) -> ModelSpec:
        """The spec whose `metadata` a model must carry to have these."""
        return cls(metadata={LABELS_KEY: json.dumps(labels), PREPROCESSING_KEY: json.dumps(preprocessing.as_dict())})

    def _stored(self, key: str) -> Any:
        try:
            return json.loads(self.metadata.get(key, "null"))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The model's {key} is not JSON: {error}") from None

    @property
    def labels(self) -> list[str] | None:
        """The names of the classes, if the model carries them."""
        labels = self._stored(LABELS_KEY)
        if labels is not None and not (isinstance(labels, list) and all(isinstance(label, str) for label in labels)):
            raise ValueError(f"The model's {LABELS_KEY} is not a list of strings.")
        return labels or None

    @property
    def preprocessing(self) -> Preprocessing | None:
        """How images are prepared, if the model carries that."""
        fields = self._stored(PREPROCESSING_KEY)
        try:
            return None if fields is None else Preprocessing(**preprocessing_fields(**fields))
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"The model's {PREPROCESSING_KEY} is not valid: {error}") from None

    def preprocessing_for(self, port: Port, given: Mapping[str, Any], guess: bool = False) -> Preprocessing:
        """The fields that are `given`, over those that the model carries, or else over the defaults.

        All defaults are here. They are those of CNTK's image reader, at the input's size. With `guess`, a free size
        is 224, and a model from elsewhere follows ImageNet's custom, or only its order of colours if a scale is given.
        """
        if stored := self.preprocessing:
            fields = dataclasses.asdict(stored)
        else:
            planes, height, width = (_USUAL_SIDE if guess and size < 0 else size for size in port.image_shape)
            fields = {"height": height, "width": width, "channels": "GRAY" if planes == 1 else "BGR"}
            if guess and not self.is_from_cntk:
                is_grey = planes == 1 or given.get("channels") == "GRAY"
                fields |= {"scale": 1 / 255} if is_grey else {"channels": "RGB"} if "scale" in given else _IMAGENET
            if min(height, width) < 0 and "height" not in given:
                raise ValueError(f"The input {port.title!r} takes images of any size; choose one with --size.")
        found = Preprocessing(**{**fields, **given})
        if len(port.shape) == 1:
            fits = math.prod(found.shape) == port.size
        else:
            sides_fit = all(size < 0 or size == own for size, own in zip(port.image_shape, found.shape, strict=True))
            fits = sides_fit and set(port.shape[:-3]) <= {1}
        if not fits:
            raise ValueError(
                f"Images of shape {found.shape} do not suit the input {port.title!r} of shape {port.shape}."
            )
        return found

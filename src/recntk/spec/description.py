"""`ModelSpec`, which all commands go by, and its ports."""

from __future__ import annotations

import json
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cntk._base.extras import require
from cntk._base.text import text_lines
from cntk._graph.carried import KIND_KEY, LABELS_KEY, OBSTACLE, PREPROCESSING_KEY, SOUND_KEY
from recntk.spec.preprocessing import ANTIALIASED, Preprocessing, layout_of, preprocessing_fields

SCORES_NAME = "scores"
"""The name of a retargeted model's output."""
KINDS = ("classes", "attributes", "tags", "boxes", "text")
"""What an output may be said to hold. Several "attributes" can be true at once; "text" is CTC's, with a blank first."""
RATES = range(1000, 768_001)
"""The samples a second that sound may have."""
_ABOUT_THE_IMAGE = ("im_shape", "scale_factor", "im_size", "im_info")
"""The further inputs of Paddle's detectors."""
_FREE_SIZE = 1 << 16
"""What a free size counts as, in finding the largest input."""


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] not in (1, 3) and shape[2] in ((1, 3) if shape[0] == 4 else (1, 3, 4))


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

    @property
    def reader_colours(self) -> dict[str, Any]:
        """The fields of `Preprocessing` for what CNTK's image reader would give it."""
        return {"channels": {1: "GRAY", 4: "BGRA"}.get(self.image_shape[0], "BGR"), "scale": 1.0}

    def item_of(self, prepared: np.ndarray) -> np.ndarray:
        """A prepared image as an item."""
        arranged = prepared.transpose(1, 2, 0) if _has_channels_last(self.shape[-3:]) else prepared
        shape = self.shape if len(self.shape) == 1 else (*self.shape[:-3], *arranged.shape)[-len(self.shape) :]
        return arranged.reshape((1,) * self.is_sequence + shape)


@dataclass(frozen=True)
class Prepared:
    """An image as a model is fed it, and the way back to the image's own pixels."""

    items: list[np.ndarray]
    """One for each input."""
    size: tuple[int, ...]
    """The rows and columns of the original."""
    layout: tuple[tuple[int, ...], ...]
    """As `layout_of` gives it."""
    is_told_the_zoom: bool
    """Whether the model was, and so has undone it in its boxes."""

    def boxes(self, corners: np.ndarray) -> np.ndarray:
        """The model's boxes, as left, top, right and bottom in pixels, on the original image."""
        (top, left, rows, columns), (height, width), (y, x, _, _) = self.layout
        shrink = np.tile([columns / width, rows / height], 2)
        shift = np.tile([left, top], 2) + np.tile([x, y], 2) * shrink
        return np.asarray(corners) * (1 if self.is_told_the_zoom else shrink) + shift

    def mask(self, values: np.ndarray, outside: float = 0) -> np.ndarray:
        """A map of any size over the prepared image, at each original pixel. What was cropped away is `outside`."""
        cv2 = require("cv2", "images", "Reading images")
        (top, left, rows, columns), (height, width), (y, x, tall, wide) = self.layout
        across, down = values.shape[1] / wide, values.shape[0] / tall
        zooms = across * width / columns, down * height / rows
        shifts = (0.5 - left) * zooms[0] - x * across - 0.5, (0.5 - top) * zooms[1] - y * down - 0.5
        moves, how = np.column_stack([np.diag(zooms), shifts]), cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        moved = cv2.warpAffine(values.astype(np.float32), moves, self.size[::-1], flags=how, borderValue=outside)
        return moved.astype(values.dtype)


def image_facts(size: Sequence[int], original: Sequence[int]) -> dict[str, Sequence[float]]:
    """What each further input of a detector holds, for an image that was resized from `original` to `size`."""
    zooms = size[0] / original[0], size[1] / original[1]
    return dict(zip(_ABOUT_THE_IMAGE, (size, zooms, original, (*size, zooms[0])), strict=True))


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
    def kind(self) -> str | None:
        """Which of `KINDS` the model's answer is, if it carries that."""
        if (kind := self._stored(KIND_KEY)) not in (None, *KINDS):
            raise ValueError(f"The model's {KIND_KEY} is none of {', '.join(KINDS)}.")
        return kind

    @property
    def rate(self) -> int | None:
        """The samples a second of the sound that the model takes, if it carries that."""
        if (sound := self._stored(SOUND_KEY)) is None:
            return None
        if not isinstance(sound, dict) or not isinstance(sound.get("rate"), int):
            raise ValueError(f"The model's {SOUND_KEY} has no rate that is a whole number.")
        return sound["rate"]

    def rate_or(self, given: int | None) -> int:
        """The rate that is `given`, or else the model's own."""
        if not (rate := given or self.rate):
            raise ValueError(
                "The model does not say that it takes sound. If it takes features, give what makes them with "
                "--featurizer; if it takes samples, give their --rate, such as 16000."
            )
        return rate

    @property
    def stated(self) -> dict[str, Any]:
        """The fields of `Preprocessing` that the model carries, or else maybe an `OBSTACLE`."""
        fields = self._stored(PREPROCESSING_KEY) or {}
        try:
            if isinstance(fields.get("mean"), str):
                raise ValueError("the mean must be numbers")
            fields = preprocessing_fields(**fields)
            if fields and OBSTACLE not in fields:
                Preprocessing(**{"height": 1, "width": 1, **fields})
        except (AttributeError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"The model's {PREPROCESSING_KEY} is not valid: {error}") from None
        return fields

    @property
    def preprocessing(self) -> Preprocessing | None:
        """How images are prepared, if the model carries all of that."""
        return Preprocessing(**fields) if "height" in (fields := self.stated) else None

    @property
    def image_input(self) -> Port:
        """The largest input."""
        if not (inputs := [port for port in self.inputs if port.shape]):
            raise ValueError("The model does not state the shape of an input.")
        return max(inputs, key=lambda port: math.prod(size if size > 0 else _FREE_SIZE for size in port.shape))

    @property
    def takes_an_image_alone(self) -> bool:
        """Whether `prepare` gives all inputs."""
        return sum(port.name not in _ABOUT_THE_IMAGE for port in self.inputs) == 1

    def preprocessing_for(self, port: Port, given: Mapping[str, Any], free_side: int = -1) -> Preprocessing:
        """The fields that are `given`, over those that the model carries. A free size is `free_side`, if there is one.

        A CNTK model that carries none gets what CNTK's image reader gives. Any other is refused unless `given` says.
        """
        fields, (planes, height, width) = self.stated, port.image_shape
        obstacle = fields.pop(OBSTACLE, None)
        if own := self.preprocessing:
            if "height" in given or (min(height, width) > 0 and own.fit in ("within", "limit", "line")):
                own = own.at_size(given.get("height", height), given.get("width", width))
            fields = dict(vars(own))
        else:
            fit = "stretch" if any(x.name in _ABOUT_THE_IMAGE for x in self.inputs) else "crop"
            sides = {"height": height if height > 0 else free_side, "width": width if width > 0 else free_side}
            colours = port.reader_colours if self.is_from_cntk and not obstacle else _implied(planes, given)
            fields = sides | {"fit": fit, "resample": ANTIALIASED} | colours | fields
        fields |= {**({"resize": ()} if "fit" in given else {}), **given}
        missing = [f"--{key}" for key in ("channels", "scale") if key not in fields]
        if missing := missing + ["--size"] * (min(fields["height"], fields["width"]) < 0):
            raise ValueError(_refusal(port, missing, obstacle))
        found = Preprocessing(**fields)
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

    def fixed_preprocessing(self) -> Preprocessing | None:
        """What the model carries, for an input whose sizes have all been chosen. An obstacle gives a warning."""
        if OBSTACLE in (stated := self.stated):
            warnings.warn(f"{stated[OBSTACLE]}. The result does not say how to prepare images.", stacklevel=2)
        if not stated or OBSTACLE in stated:
            return None
        port, own = self.image_input, self.preprocessing
        if own and math.prod(port.shape) == math.prod(own.shape):
            return own.at_size(own.height, own.width)
        return self.preprocessing_for(Port(port.name, port.shape[-3:]), preprocessing_fields(port.image_shape[1:]))

    def prepare(self, image: np.ndarray, steps: Preprocessing) -> Prepared:
        """An image from `load_image` as an item for each input of a model that `takes_an_image_alone`."""
        layout = layout_of(steps.as_dict(), *image.shape[:2])
        about = image_facts(layout[1], layout[0][2:])
        items = [
            np.array(about[port.name], port.dtype).reshape(port.shape)
            if port.name in about
            else port.item_of(steps.apply(image))
            for port in self.inputs
        ]
        is_told = any(port.name in ("scale_factor", "im_size", "im_info") for port in self.inputs)
        return Prepared(items, image.shape[:2], layout, is_told)


def _implied(planes: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """One plane is grey. A mean and a std are in the units of the scaled pixels, and so tell their range."""
    largest = max([0, *(value for key in ("mean", "std", "mean_image") for value in given.get(key, ()))])
    scale = {} if largest in (0, 1) else {"scale": 1.0 if largest > 1 else 1 / 255}
    return scale | ({"channels": "GRAY"} if planes == 1 else {})


def _refusal(port: Port, missing: list[str], obstacle: str | None) -> str:
    if missing == ["--size"] and not obstacle:
        return f"The input {port.title!r} takes images of any size; choose one with --size."
    return (
        f"{obstacle or 'Nothing in or beside the model says how it wants its images'}. Give {', '.join(missing)}, "
        "and --mean and --std if it needs them, as in: --channels RGB --scale 1/255 --mean 0.485,0.456,0.406 "
        "--std 0.229,0.224,0.225. `recntk evaluate --find-preprocessing` finds them from labelled images."
    )

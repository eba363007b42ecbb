"""Pictures as items for an input, and an output as a class with a score."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from recntk.pictures import PREPROCESSING_KEY, Preprocessing
from recntk.predicting.backend import Port


def _channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] not in (1, 3) and shape[2] in (1, 3)


def picture_shape(port: Port) -> tuple[int, ...]:
    """The channels, height and width that an input suggests. A vector is taken for a square picture."""
    shape = port.shape
    while len(shape) > 3 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) == 1 and shape[0] > 0:
        planes = 3 if 3 * math.isqrt(shape[0] // 3) ** 2 == shape[0] else 1
        return planes, *[math.isqrt(shape[0] // planes)] * 2
    return (shape[2], *shape[:2]) if _channels_last(shape) else (1, 1, 1, *shape)[-3:]


def preprocessing_for(port: Port, metadata: Mapping[str, Any], given: Mapping[str, Any]) -> Preprocessing:
    """What the user has given, else what the model carries, else what CNTK's image reader did for such an input."""
    if PREPROCESSING_KEY in metadata:
        found = dataclasses.replace(Preprocessing.from_json(metadata[PREPROCESSING_KEY]), **given)
    else:
        planes, height, width = picture_shape(port)
        fields = {"height": height, "width": width, "channels": "GRAY" if planes == 1 else "BGR", **given}
        if min(fields["height"], fields["width"]) < 0:
            raise ValueError(f"The input {port.name!r} takes pictures of any size; choose one with --size.")
        found = Preprocessing(**fields)
    if len(port.shape) == 1:
        fits = math.prod(found.shape) == port.size
    else:
        sides_fit = all(size < 0 or size == own for size, own in zip(picture_shape(port), found.shape, strict=True))
        fits = sides_fit and set(port.shape[:-3]) <= {1}
    if not fits:
        raise ValueError(f"Pictures of shape {found.shape} do not suit the input {port.name!r} of shape {port.shape}.")
    return found


def as_item(prepared: np.ndarray, port: Port) -> np.ndarray:
    """A prepared picture in the shape of the input."""
    arranged = prepared.transpose(1, 2, 0) if _channels_last(port.shape[-3:]) else prepared
    shape = port.shape if len(port.shape) == 1 else (*port.shape[:-3], *arranged.shape)[-len(port.shape) :]
    return arranged.reshape((1,) * port.is_sequence + shape)


def best_class(scores: np.ndarray, is_retargeted: bool = False) -> tuple[int, float]:
    """The index of the highest score, and its probability. Scores that are no distribution go through a softmax.

    Those of a retargeted model need not sum to 1, since it may judge each class against the rest.
    """
    values = scores.astype(np.float64).ravel()
    index = int(values.argmax())
    if len(values) == 1 or (
        values.min() >= 0 and (abs(values.sum() - 1) < 1e-3 or (is_retargeted and values.max() <= 1))
    ):
        return index, float(values[index])
    return index, float(1 / np.exp(values - values[index]).sum())

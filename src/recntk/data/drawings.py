"""Results as images: a model's own, and boxes or a mask on the image that it saw. All have blue first."""

from __future__ import annotations

import colorsys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cntk._base.atomic import atomic_write
from cntk._base.extras import require

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")


def colours(classes: np.ndarray) -> np.ndarray:
    """The colour of each class. That of 0 is black, and neighbours are far apart."""
    palette = 255 * np.array([colorsys.hsv_to_rgb(number * 0.618 % 1, 0.9, number > 0) for number in range(256)])
    return palette.astype(np.uint8)[np.where(classes > 0, (classes - 1) % 255 + 1, 0)]


def with_mask(image: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """An image tinted by the class of each pixel, except where that is 0."""
    return np.where(classes[..., None] > 0, image // 2 + colours(classes) // 2, image)


def with_boxes(image: np.ndarray, boxes: Iterable[Mapping[str, Any]]) -> np.ndarray:
    """An image with a frame, a label and a score for each box."""
    pillow, draw, fonts = (require(f"PIL.{name}", "images", "Drawing") for name in ("Image", "ImageDraw", "ImageFont"))
    picture, width = pillow.fromarray(image), max(1, round(max(image.shape[:2]) / 300))
    pen, font = draw.Draw(picture), fonts.load_default(8 + 4 * width)
    for box in boxes:
        colour = tuple(colours(np.array(box["class"] + 1)).tolist())
        pen.rectangle(box["box"], outline=colour, width=width)
        corner, text = (box["box"][0], max(0, box["box"][1] - font.size - width)), f"{box['label']} {box['score']:.2f}"
        pen.text(corner, " ".join(text.split()), "black", font, stroke_width=2, stroke_fill=colour)
    return np.asarray(picture)


def write_picture(path: Path, pixels: np.ndarray) -> None:
    """Write bytes in the format that the suffix of `path` names, atomically."""
    is_done, data = require("cv2", "images", "Writing images").imencode(path.suffix, pixels)
    if not is_done:
        raise ValueError(f"An image of shape {pixels.shape} cannot be written as {path}.")
    with atomic_write(path) as file:
        file.write(data)

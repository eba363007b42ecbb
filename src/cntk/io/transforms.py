"""Steps that prepare an image as it is read. They are dictionaries under 2.7's keys, for `StreamDef(transforms=)`."""

from __future__ import annotations

import os
from typing import Any

from cntk._base.borrowed import borrowed

__all__ = ["color", "crop", "mean", "scale"]
__getattr__ = borrowed(globals(), "sanitize_2d_number sanitize_range")


def _pair(name: str, value: Any, is_range: bool = True) -> str:
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or (is_range and pair[0] > pair[1]):
        raise ValueError(f"{name} must be a number or a pair{', the lower first' if is_range else ''}, got {value!r}.")
    return f"{pair[0]:g}:{pair[1]:g}"


def crop(
    crop_type: str = "center",
    crop_size: Any = 0,
    side_ratio: Any = 0.0,
    area_ratio: Any = 0.0,
    aspect_ratio: Any = 1.0,
    jitter_type: str = "none",
) -> dict[str, Any]:
    """Cut a box out of each image.

    The box has the size `crop_size`, or else the one that `side_ratio` or `area_ratio` and then `aspect_ratio` give.
    With none of them it is the whole image. A ratio is a number or a range `(low, high)`.

    Args:
        crop_type: Where the box lies. `"center"` is the middle. `"randomside"` and `"randomarea"` both put it
            anywhere, and mirror it left to right half of the time. `"multiview10"` gives only the first of ten views,
            the top left corner.
        crop_size: The side of the box in pixels, or `(width, height)`, at most that of the image. With a size, the
            ratios have no effect.
        side_ratio: The side of a square box as a part of the image's shorter side, up to 1. 0 leaves it unset.
        area_ratio: The area of a square box as a part of the image's area, up to 1. It excludes `side_ratio`.
        aspect_ratio: Stretches the box to this ratio of sides, keeping its area. Whether it gets wider or taller is
            drawn at random. If ten tries give no box that fits, the whole image is taken.
        jitter_type: What a range means: `"uniratio"` draws uniformly from it for each image, and `"none"` takes its
            lower end.

    Examples:
        >>> from cntk.io import StreamDef, transforms
        >>> random_box = transforms.crop("randomside", side_ratio=(0.8, 1), jitter_type="uniratio")
        >>> image = StreamDef("image", transforms=[random_box, transforms.scale(224, 224, 3)])
    """
    return {
        "type": "Crop",
        "cropType": crop_type,
        "cropSize": _pair("crop_size", crop_size, is_range=False),
        "sideRatio": _pair("side_ratio", side_ratio),
        "areaRatio": _pair("area_ratio", area_ratio),
        "aspectRatio": _pair("aspect_ratio", aspect_ratio),
        "jitterType": jitter_type,
    }


def scale(
    width: int,
    height: int,
    channels: int,
    interpolations: str = "linear",
    scale_mode: str = "fill",
    pad_value: int = -1,
) -> dict[str, Any]:
    """Resize each image. Images of several sizes need this, after any crop, to fit into one minibatch.

    Args:
        width: The new width in pixels.
        height: The new height in pixels.
        channels: 3 for blue, green and red, 4 for those and alpha, or 1 to read the image as gray.
        interpolations: `"nearest"`, `"linear"`, `"cubic"` or `"lanczos"`.
        scale_mode: What to do with an image of other proportions: `"fill"` stretches it, `"crop"` keeps its middle,
            and `"pad"` adds a border on two sides.
        pad_value: The value of that border, from 0 to 255. With -1, the pixels at the edge are repeated.
    """
    sizes = {"width": width, "height": height, "channels": channels}
    return {"type": "Scale", **sizes, "interpolations": interpolations, "scaleMode": scale_mode, "padValue": pad_value}


def mean(filename: str | os.PathLike[str]) -> dict[str, Any]:
    """Subtract a mean image from each image.

    The mean must have the size that the image has at this step, so it usually follows `scale`. One of another size is
    not subtracted, with a warning.

    Args:
        filename: An OpenCV XML file with the numbers `Channel`, `Row` and `Col`, and a matrix `MeanImg` of that many
            values, row by row with the channels of a pixel together. An empty name subtracts nothing.
    """
    return {"type": "Mean", "meanFile": os.fspath(filename)}


def color(
    brightness_radius: float = 0.0, contrast_radius: float = 0.0, saturation_radius: float = 0.0
) -> dict[str, Any]:
    """Change the colors of each image at random. A radius lies from 0, which changes nothing, to 1.

    Args:
        brightness_radius: Up to this part of the image's mean value is added to all pixels, or taken from them.
        contrast_radius: All pixels are multiplied by a factor within this distance of 1. After this and the change of
            brightness, they are clipped to the range from 0 to 255.
        saturation_radius: The saturation is multiplied by a factor within this distance of 1. Gray images have none.
    """
    return {
        "type": "Color",
        "brightnessRadius": brightness_radius,
        "contrastRadius": contrast_radius,
        "saturationRadius": saturation_radius,
    }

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
    """Cut out a box: at the "center", or with "randomside" or "randomarea" anywhere, and mirrored half of the time.

    Its size is `crop_size` (width, height), or else a `side_ratio` of the shorter side or an `area_ratio` of the area,
    stretched by `aspect_ratio`. Of a ratio given as a range, "uniratio" draws a value and "none" takes the lower end.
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
    """Resize by "nearest", "linear", "cubic" or "lanczos" interpolation. One channel makes the image grey.

    "fill" stretches the image, "crop" cuts off what does not fit, and "pad" adds `pad_value`, or with -1 the edge.
    """
    sizes = {"width": width, "height": height, "channels": channels}
    return {"type": "Scale", **sizes, "interpolations": interpolations, "scaleMode": scale_mode, "padValue": pad_value}


def mean(filename: str | os.PathLike[str]) -> dict[str, Any]:
    """Subtract the mean image that an OpenCV XML file holds."""
    return {"type": "Mean", "meanFile": os.fspath(filename)}


def color(
    brightness_radius: float = 0.0, contrast_radius: float = 0.0, saturation_radius: float = 0.0
) -> dict[str, Any]:
    """Change brightness, contrast and saturation at random, each by up to its radius, which lies from 0 to 1."""
    return {
        "type": "Color",
        "brightnessRadius": brightness_radius,
        "contrastRadius": contrast_radius,
        "saturationRadius": saturation_radius,
    }

"""The image functions of `scipy.misc`, and Pillow as of 6.2."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from recntk.launcher.rows import Function, Note


def bytescale(data: Any, cmin: Any = None, cmax: Any = None, high: int = 255, low: int = 0) -> np.ndarray:
    """Stretch `cmin` to `cmax`, by default the data's range, over `low` to `high`. Bytes stay as they are."""
    if data.dtype == np.uint8:
        return data
    if not 0 <= low <= high <= 255:
        raise ValueError(f"low and high must be in order and from 0 to 255, and are {low} and {high}.")
    return (np.clip(_stretched(data, cmin, cmax, high, low), low, high) + 0.5).astype(np.uint8)


def _stretched(data: np.ndarray, cmin: Any, cmax: Any, high: int, low: int) -> np.ndarray:
    data = data if data.dtype.kind == "f" else data.astype(float)
    least, most = float(data.min() if cmin is None else cmin), float(data.max() if cmax is None else cmax)
    if most < least:
        raise ValueError(f"cmax is {most}, which is below cmin, {least}.")
    return (data - least) * ((high - low) / (most - least or 1)) + low


def toimage(
    arr: Any,
    high: int = 255,
    low: int = 0,
    cmin: Any = None,
    cmax: Any = None,
    pal: Any = None,
    mode: str | None = None,
    channel_axis: int | None = None,
) -> Image.Image:
    """An image from an array, which is stretched unless it is of bytes. The first axis of size 3 has the colours."""
    data = np.asarray(arr)
    if data.ndim == 3 and (3 in data.shape or 4 in data.shape):
        axis = data.shape.index(3 if 3 in data.shape else 4) if channel_axis is None else channel_axis
        pixels = np.moveaxis(bytescale(data, cmin, cmax, high, low), axis, 2)
        mode = mode or ("RGB" if pixels.shape[2] == 3 else "RGBA")
        if Image.getmodebands(mode) != pixels.shape[2]:
            raise ValueError(f"An array of shape {data.shape} is no image of mode {mode}.")
        return Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
    if data.ndim != 2 or mode not in (None, "L", "P", "F", "I", "1"):
        raise ValueError(f"An array of shape {data.shape} is no image" + (f" of mode {mode}." if mode else "."))
    if mode == "F":
        return Image.fromarray(data.astype(np.float32))
    if mode == "I":
        return Image.fromarray(_stretched(data, cmin, cmax, high, low).astype(np.int32))
    if mode == "1":
        return Image.fromarray(data > high)
    image = Image.fromarray(bytescale(data, cmin, cmax, high, low))
    if pal is not None or mode == "P":
        image.putpalette(np.asarray(np.arange(256).repeat(3) if pal is None else pal, np.uint8).tobytes())
    return image


def fromimage(im: Image.Image, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    """An image's pixels: grey floats with `flatten`, and colours in place of a palette's numbers."""
    if mode is None and im.mode == "P":
        mode = "RGBA" if "transparency" in im.info else "RGB"
    im = im.convert(mode) if mode else im
    return np.array(im.convert("F") if flatten else im.convert("L") if im.mode == "1" else im)


def imread(name: Any, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    """The pixels of an image file."""
    with Image.open(name) as image:
        return fromimage(image, flatten, mode)


def imsave(name: Any, arr: Any, format: str | None = None) -> None:
    """Save an array whose last axis, if it has three, has the colours."""
    toimage(arr, channel_axis=2).save(name, format)


def _filter(interp: str) -> Image.Resampling:
    return Image.Resampling["BICUBIC" if interp == "cubic" else interp.upper()]


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> np.ndarray:
    """Resize to a percentage (int), a fraction (float) or a height and a width."""
    image = toimage(arr, mode=mode)
    if isinstance(size, numbers.Real):
        factor = float(size) / 100 if isinstance(size, numbers.Integral) else float(size)
        size = image.height * factor, image.width * factor
    return fromimage(image.resize((int(size[1]), int(size[0])), _filter(interp)))


def imrotate(arr: Any, angle: float, interp: str = "bilinear") -> np.ndarray:
    """Turn anticlockwise by so many degrees."""
    return fromimage(toimage(arr).rotate(angle, _filter(interp)))


def nearest_by_default(resize: Function, note: Note, image: Any, size: Any, *args: Any, **more: Any) -> Any:
    """Without a filter, take the nearest pixel: models were trained on that, and masks keep their classes."""
    if not args and "resample" not in more:
        note()
        more["resample"] = Image.Resampling.NEAREST
    return resize(image, size, *args, **more)


def any_corners(draw: Function, error: Exception, canvas: Any, xy: Any, *args: Any, **more: Any) -> Any:
    """Take a box by any two opposite corners."""
    if "must be greater than or equal" not in str(error):
        return NotImplemented
    return draw(canvas, np.sort(np.reshape(xy, (2, 2)), axis=0).ravel().tolist(), *args, **more)


def getsize(font: Any, text: str, *args: Any, **more: Any) -> tuple[int, int]:
    """The width and height of a line of text, from where it is drawn."""
    left, _, right, bottom = font.getbbox(text, "", *args, **more)
    return right - min(left, 0), bottom


def getoffset(font: Any, text: str) -> tuple[int, int]:
    """Where a line of text begins, from where it is drawn."""
    return font.getbbox(text)[:2]


def textsize(canvas: ImageDraw.ImageDraw, text: str, font: Any = None, spacing: int = 4, **more: Any) -> Any:
    """The width and height of one or more lines of text."""
    return canvas.textbbox((0, 0), text, font, spacing=spacing, **more)[2:]

"""The arguments and options that several commands share, and their parsing."""

from __future__ import annotations

import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer


def in_panel(panel: str, text: str, *flags: str, **more: Any) -> Any:
    """An option with its help, under a heading."""
    return typer.Option(*flags, help=text, rich_help_panel=panel, **more)


def _ratio(text: str) -> float:
    above, _, below = text.partition("/")
    return float(above) / (float(below or 1) or float("nan"))


def byte_count(text: str) -> int:
    """A size such as 512K or 1.5M, in units of 1024."""
    if not (found := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?(?:([KMG])I?)?B?", text.strip().upper())):
        raise typer.BadParameter(f"expected a number of bytes, or a size such as 512K or 2M, not {text!r}")
    return int(float(found[1]) * 1024 ** " KMG".index(found[2] or " "))


_IMAGES = "Images"
_LAYER = "The name or uid of an output or layer, also one inside a block, at which the model ends."

ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A CNTK, ONNX, Paddle or ELL model, or a folder from `recntk compile`.")
]
Node = Annotated[str | None, typer.Option(metavar="NAME", help=_LAYER)]
Nodes = Annotated[list[str] | None, typer.Option("--node", metavar="NAME", help=f"{_LAYER} May be repeated.")]
InputShape = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]A,B,C", help="The sizes of an input's last axes, where the model leaves them free."),
]
Flash = Annotated[
    int | None, typer.Option(metavar="SIZE", parser=byte_count, help="The most flash to take, such as 512K or 1M.")
]
Ram = Annotated[int | None, typer.Option(metavar="SIZE", parser=byte_count, help="The most RAM to take, such as 128K.")]
Featurizer = Annotated[
    Path | None, in_panel("Sound", "A model that turns sound into the features that MODEL takes.", metavar="MODEL")
]
Rate = Annotated[
    int | None, in_panel("Sound", "The samples a second that the model takes. Default: its own.", metavar="HZ", min=1)
]
Labels = Annotated[Path | None, typer.Option(metavar="FILE", help="The classes' names in order, one on each line.")]
Page = Annotated[
    Path | None,
    typer.Option(metavar="FILE.html", help="Write a page with the confusion matrix and the worst mistakes."),
]
SkipUnreadable = Annotated[
    bool, typer.Option("--skip-unreadable", help="Name an image that cannot be read, and go on.")
]
Size = Annotated[str | None, in_panel(_IMAGES, "The size at which the model sees them.", metavar="HEIGHTxWIDTH")]
Fit = Annotated[
    str | None,
    in_panel(
        _IMAGES,
        "How they get its aspect, or the shorter side from which it is cropped. Default: the model's way, or crop.",
        metavar="crop|stretch|pad|letterbox|SIDE",
    ),
]
Channels = Annotated[str | None, in_panel(_IMAGES, "The order of colours.", metavar="BGR|RGB|GRAY|BGRA|RGBA")]
Scale = Annotated[
    float | None, in_panel(_IMAGES, "Multiplies each pixel first, such as 1/255.", metavar="NUMBER", parser=_ratio)
]
Mean = Annotated[
    str | None,
    in_panel(_IMAGES, "Is then subtracted: one number, or one per channel. Or CNTK's mean file.", metavar="A,B,C|FILE"),
]
Std = Annotated[str | None, in_panel(_IMAGES, "Divides the result: one number, or one per channel.", metavar="A,B,C")]


def _numbers(option: str, text: str | None, separator: str = ",", kind: type = float) -> tuple[Any, ...] | None:
    try:
        return None if text is None else tuple(map(kind, text.lower().split(separator)))
    except ValueError:
        message = f"expected numbers separated by {separator!r}, got {text!r}"
        raise typer.BadParameter(message, param_hint=option) from None


def image_options(
    size: Size = None,
    fit: Fit = None,
    channels: Channels = None,
    scale: Scale = None,
    mean: Mean = None,
    std: Std = None,
) -> dict[str, Any]:
    """Those that were given, as keywords. One number for the size is a square."""
    sides = _numbers("--size", size, "x", int)
    if sides and len(sides) > 2:
        raise typer.BadParameter("expected a height and a width, as in 224x224", param_hint="--size")
    given = {"size": sides and (sides[0], sides[-1]), "channels": channels and channels.upper(), "scale": scale}
    is_file = mean is not None and (mean.lower().endswith(".xml") or (os.path.isfile(mean) and not mean.isdecimal()))
    given |= {"mean": mean if is_file else _numbers("--mean", mean), "std": _numbers("--std", std), "fit": fit}
    return {name: value for name, value in given.items() if value is not None}


def with_image_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `image_options` in place of its keyword `images`, which gets that one's result."""
    own, added = (inspect.signature(function, eval_str=True).parameters for function in (command, image_options))

    @functools.wraps(command)
    def run(**given: Any) -> None:
        images = image_options(**{name: given.pop(name) for name in added})
        command(**given, images=images)

    parameters = [*(parameter for name, parameter in own.items() if name != "images"), *added.values()]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(run)["__signature__"] = inspect.Signature(parameters)
    return run


def input_shapes(options: list[str] | None) -> dict[str, list[int]] | list[int] | None:
    """The sizes in each --input-shape by the input's name, or bare if the only one has no name."""
    shapes = {}
    for option in options or ():
        name, _, sizes = option.rpartition("=")
        if not re.fullmatch(r"\s*\d+(\s*[,x]\s*\d+)*\s*", sizes):
            raise typer.BadParameter(
                f"expected 3,224,224 or NAME=3,224,224, not {option!r}", param_hint="--input-shape"
            )
        shapes[name] = [int(size) for size in re.findall(r"\d+", sizes)]
    if len(shapes) < len(options or ()) or ("" in shapes and len(shapes) > 1):
        raise typer.BadParameter("give each a name of its own, as in NAME=3,224,224", param_hint="--input-shape")
    return shapes.get("") or shapes or None

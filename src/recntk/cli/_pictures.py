"""The options that say how pictures are prepared, which several commands share."""

from __future__ import annotations

from typing import Any

import typer


def numbers(option: str, text: str | None, separator: str = ",", kind: type = float) -> tuple[Any, ...] | None:
    """The numbers in an option's value."""
    try:
        return None if text is None else tuple(map(kind, text.lower().split(separator)))
    except ValueError:
        raise typer.BadParameter(f"expected numbers parted by {separator!r}, got {text!r}", param_hint=option) from None


def height_and_width(text: str | None) -> tuple[int, int] | None:
    """The value of --size. One number is a square."""
    sides = numbers("--size", text, "x", int)
    if sides and len(sides) > 2:
        raise typer.BadParameter("expected a height and a width, as in 224x224", param_hint="--size")
    return (sides[0], sides[-1]) if sides else None

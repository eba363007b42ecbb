"""The option --input-shape, which several commands have."""

from __future__ import annotations

import re

import typer


def input_shapes(options: list[str]) -> dict[str, list[int]] | list[int] | None:
    """The sizes in each --input-shape by the input's name, or bare if the only one has no name."""
    shapes = {}
    for option in options:
        name, _, sizes = option.rpartition("=")
        if not re.fullmatch(r"\s*\d+(\s*[,x]\s*\d+)*\s*", sizes):
            raise typer.BadParameter(
                f"expected 3,224,224 or NAME=3,224,224, not {option!r}", param_hint="--input-shape"
            )
        shapes[name] = [int(size) for size in re.findall(r"\d+", sizes)]
    if len(shapes) < len(options) or ("" in shapes and len(shapes) > 1):
        raise typer.BadParameter("give each a name of its own, as in NAME=3,224,224", param_hint="--input-shape")
    return shapes.get("") or shapes or None

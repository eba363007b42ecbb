"""`recntk convert`. `CONVERTERS` has a row for each way to convert."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

CONVERTERS: list[tuple[Callable[[Path, Path], bool], str]] = [
    (lambda old, new: True, "recntk.cli.convert:convert_graph"),
]
"""A test of the two paths and, as "module:name", the function that takes them. The first fit wins."""

FORMAT_OF_SUFFIX = {".onnx": "onnx"}
"""The format that a new file's suffix asks for, where that is not CNTK v2."""


def convert_graph(old: Path, new: Path) -> None:
    """Convert between any two of the formats that `cntk` reads and writes."""
    from cntk._formats.models import read_model, write_model

    write_model(new, read_model(old), FORMAT_OF_SUFFIX.get(new.suffix.lower(), "v2"))


def convert(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A model file. Its content tells its format.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The file to write.")],
) -> None:
    """Write a model in another format: a BrainScript or NDL model (v1) as a CNTK v2 model.

    \b
    Example:
      recntk convert resnet.dnn resnet.model
    """
    if new.exists() and old.exists() and new.samefile(old):
        raise ValueError(f"{new} is the model to convert; give the new file another name.")
    pkgutil.resolve_name(next(name for fits, name in CONVERTERS if fits(old, new)))(old, new)


def register(app: typer.Typer) -> None:
    """Add the command."""
    app.command()(convert)

"""`recntk inspect`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer


def inspect(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file. Its content tells its format.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the graph as .svg, .pdf, .png or .dot.", metavar="FILE")
    ] = None,
) -> None:
    """Show a model's format, inputs, outputs and layers.

    \b
    Examples:
      recntk inspect resnet.model
      recntk inspect resnet.model --json
      recntk inspect resnet.model --plot resnet.svg
    """
    from cntk import Function
    from cntk._formats.models import read_model
    from cntk.logging import graph
    from recntk.describing import describe, show

    loaded = read_model(model)
    if plot is not None:
        graph.plot(Function._composite(loaded.root), plot)
    if as_json:
        print(json.dumps(describe(loaded), indent=2))
    else:
        show(describe(loaded))


def register(app: typer.Typer) -> None:
    """Add the command."""
    app.command()(inspect)

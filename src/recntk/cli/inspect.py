"""`recntk inspect`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer


def inspect(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, or the folder of a Paddle model.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the graph as .svg, .pdf, .png or .dot.", metavar="FILE")
    ] = None,
) -> None:
    """Show a model's format, inputs, outputs and layers.

    \b
    Examples:
      recntk inspect resnet.model
      recntk inspect resnet.onnx --json
      recntk inspect resnet.model --plot resnet.svg
    """
    from cntk import Function
    from cntk._formats.models import read_model
    from cntk.logging import graph
    from recntk.describing import describe, show
    from recntk.formats.paddle.files import is_paddle, locate
    from recntk.models import files_of
    from recntk.onnx_files import is_foreign, open_onnx
    from recntk.outputs import check_output

    if plot is not None:
        check_output(plot, files_of(model))
    if model.is_dir() or is_foreign(model):
        converted = open_onnx(model)
        from recntk.describing_onnx import describe_onnx

        facts = describe_onnx(converted, *(("PaddlePaddle", locate(model).format) if is_paddle(model) else ()))
        loaded = None if plot is None else read_model(converted.SerializeToString() if is_paddle(model) else model)
    else:
        loaded = read_model(model)
        facts = describe(loaded)
    if plot is not None and loaded is not None:
        graph.plot(Function._composite(loaded.root), plot)
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        show(facts)


def register(app: typer.Typer) -> None:
    """Add the command."""
    app.command()(inspect)

"""`recntk inspect`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from recntk.cli.console import print_table
from recntk.cli.options import ModelPath, Nodes


def _count(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def _settings(attributes: dict[str, Any]) -> str:
    """Those that are set. The JSON also has those that are empty or false."""
    texts = {key: json.dumps(value, separators=(",", ":")) for key, value in attributes.items()}
    return " ".join(f"{key}={text}" for key, text in texts.items() if not re.fullmatch(r"\[?(false,?)*]?", text))


def _show(facts: dict[str, Any]) -> None:
    from cntk._base.shapes import shape_text

    print(f"{facts['format']}, version {facts['version']}\n")
    for side in ("Input", "Output"):
        ports = [
            (
                port["name"] or port["uid"],
                shape_text(port["shape"]),
                "sparse " * port["sparse"] + (port["dtype"] or "?"),
                "?" if port["dynamic_axes"] is None else ", ".join(port["dynamic_axes"]),
            )
            for port in facts[f"{side.lower()}s"]
        ]
        print_table((side, "Shape", "Type", "Dynamic axes"), ports, texts=4)
        print()
    rows = [(row["name"] or row["uid"], row["op"], shape_text(row["shape"]), row) for row in facts["layers"]]
    rows.append(("Total", "", "", facts))
    layers = [
        (*texts, _count(row["parameters"]), _count(row["multiply_adds"]), _settings(row.get("attributes", {})))
        for *texts, row in rows
    ]
    print_table(("Layer", "Op", "Shape", "Parameters", "Multiply-adds", "Attributes"), layers, texts=3, remarks=True)


def inspect(
    model: ModelPath,
    node: Nodes = None,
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
    from cntk.logging import graph
    from recntk.data.outputs import check_output
    from recntk.inspect import describe
    from recntk.models import open_model

    opened = open_model(model).select(node) if node else open_model(model)
    facts = describe(opened)
    if plot is not None:
        check_output(plot, opened.files)
        graph.plot(opened.as_function(), plot)
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        _show(facts)

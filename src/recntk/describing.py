"""What `recntk inspect` says about a model, as plain data and as tables."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cntk._base.axes import UNKNOWN_AXES
from cntk._base.shapes import shape_text
from cntk._formats.assembly import Model
from cntk._formats.summary import layers_of
from cntk._graph.nodes import CUSTOM_ATTRIBUTES
from cntk._graph.variables import Stored, Variable
from cntk._graph.walk import leaves_of


def describe(model: Model) -> dict[str, Any]:
    """The facts about a model, ready for JSON."""
    layers = layers_of(model.root)
    costs = [layer.multiply_adds for layer in layers]
    custom = model.root.attrs.get(CUSTOM_ATTRIBUTES, {})
    return {
        "format": model.format,
        "version": model.version,
        "inputs": [_variable(leaf) for leaf in leaves_of(model.root, True) if not isinstance(leaf, Stored)],
        "outputs": [_variable(output) for output in model.root.outputs],
        "layers": [dataclasses.asdict(layer) for layer in layers],
        "parameters": sum(layer.parameters for layer in layers),
        "multiply_adds": None if None in costs else sum(filter(None, costs)),
        "metadata": {key: value for key, value in custom.items() if isinstance(value, str)},
    }


def _variable(variable: Variable) -> dict[str, Any]:
    axes = variable.dynamic_axes
    return {
        "name": variable.name,
        "uid": (variable._node or variable).uid,
        "shape": variable.shape,
        "dtype": variable.dtype and np.dtype(variable.dtype).name,
        "dynamic_axes": None if axes == UNKNOWN_AXES else ["sequence" if a.is_ordered else "batch" for a in axes],
        "sparse": variable.is_sparse,
    }


def _count(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]], numbers: int = 0) -> Table:
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(titles):
        table.add_column(title, justify="right" if index >= len(titles) - numbers else "left", overflow="fold")
    for row in rows:
        # Names come from the file: neither markup nor control characters in them may take effect.
        table.add_row(*(Text(cell if cell.isprintable() else repr(cell)) for cell in row))
    return table


def show(facts: dict[str, Any]) -> None:
    """Print what `describe` found."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000
    console.print(f"{facts['format']}, version {facts['version']}\n")
    for side in ("Input", "Output"):
        rows = [
            (
                end["name"] or end["uid"],
                shape_text(end["shape"]),
                "sparse " * end["sparse"] + (end["dtype"] or "?"),
                "?" if end["dynamic_axes"] is None else ", ".join(end["dynamic_axes"]),
            )
            for end in facts[f"{side.lower()}s"]
        ]
        console.print(_table((side, "Shape", "Type", "Dynamic axes"), rows), "")
    layers = [
        (
            row["name"] or row["uid"],
            row["op"],
            shape_text(row["shape"]),
            *map(_count, (row["parameters"], row["multiply_adds"])),
        )
        for row in facts["layers"]
    ]
    total = ("Total", "", "", _count(facts["parameters"]), _count(facts["multiply_adds"]))
    console.print(_table(("Layer", "Op", "Shape", "Parameters", "Multiply-adds"), [*layers, total], numbers=2))

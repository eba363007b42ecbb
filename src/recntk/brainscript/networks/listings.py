"""A network as text: the dump of its nodes that users' scripts parse, and a drawing in Graphviz's DOT language."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from cntk._base.atomic import atomic_write
from cntk._formats.dot import label
from recntk.brainscript.networks.nodes import INPUTS, PARAMETER, STATISTICS, Blueprint, Node, shape_text

_COLORS = {"feature": "gold", "label": "gold", "criterion": "salmon", "evaluation": "orange", "output": "lightblue"}


def _write(path: str, pieces: Iterable[str]) -> None:
    with atomic_write(path) as file:
        for piece in pieces:
            file.write(piece.encode(errors="replace"))


def _heading(node: Node, matrix: tuple[int, int]) -> str:
    """CNTK puts a blank before each thing that it writes, and after each number."""
    inputs = f" ( {' , '.join(source.name for source in node.inputs)} )" if node.inputs else ""
    heading = f" \n{node.name}={node.op}{inputs}"
    if node.op == PARAMETER:
        rate = node.fields["rate"]
        training = f"learningRateMultiplier={rate:f}  NeedsGradient={str(rate > 0).lower()}"
        return f"{heading} [{matrix[0]},{matrix[1]}]   {training}"
    if node.op in STATISTICS:
        computed = str(bool(node.fields["computed"])).lower()
        return f"{heading} {shape_text(node.shape or ())}   HasComputed={computed}"
    return f"{heading} [ {shape_text(node.shape or ())[1:-1]} ]" if node.op in INPUTS else heading


def _dumped(node: Node, with_values: bool, with_headings: bool) -> Iterator[str]:
    shape = node.shape or (1,)
    rows, columns = shape[-1], math.prod(shape[:-1])
    if with_headings:
        yield _heading(node, (rows, columns))
    if with_values and "value" in node.fields:
        form = " %.9g" if node.fields["value"].dtype != np.float64 else " %.17g"
        yield " \n" * with_headings
        for row in node.fields["value"].reshape(columns, rows).T if node.fields.get("computed", True) else ():
            yield form * columns % tuple(row.tolist()) + " \n"
        yield (" " + "#" * 68) * with_headings


def write_dump(nodes: Iterable[Node], path: str, with_values: bool, with_headings: bool) -> None:
    """List nodes in the order of their names. A value is a matrix with a line for each index of its first axis."""
    ordered = sorted(nodes, key=lambda node: node.name.lower())
    _write(path, (piece for node in ordered for piece in _dumped(node, with_values, with_headings)))


def write_drawing(blueprint: Blueprint, path: str) -> None:
    """Draw each node with its name, type and shape. The groups have colours."""
    ids = {node: f"n{index}" for index, node in enumerate(blueprint.nodes.values())}
    lines = ["node [shape=box, style=filled, fontsize=12]"]
    for node, own in ids.items():
        color = _COLORS[node.tags[-1]] if node.tags else "palegreen" if node.op == PARAMETER else "lightgray"
        shape = "" if node.shape is None else shape_text(node.shape)
        lines.append(f"{own} [{label(node.name, node.op, shape)}, fillcolor={color}]")
        lines += [f"{ids[source]} -> {own}" for source in node.inputs]
    _write(path, ["digraph network {\n", *(f"  {line};\n" for line in lines), "}\n"])

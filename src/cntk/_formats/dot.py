"""A graph in Graphviz's DOT language, and as an image. Names only ever appear inside escaped labels."""

from __future__ import annotations

import os
from pathlib import Path

from cntk._base.atomic import atomic_write
from cntk._base.extras import require
from cntk._graph.blocks import Block
from cntk._graph.nodes import Node
from cntk._graph.variables import Constant, Variable
from cntk._graph.walk import nodes_of

SUFFIXES = (".dot", ".pdf", ".png", ".svg")

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", **dict.fromkeys([*range(32), 127], " ")})
_LONGEST_LINE = 200
_LEAF_STYLES = {
    "Input": "shape=ellipse, fillcolor=gold",
    "Placeholder": "shape=ellipse, fillcolor=white",
    "Parameter": "shape=note, fillcolor=palegreen",
    "Constant": "shape=note, fillcolor=lightblue",
}


def label(*lines: str) -> str:
    """The attribute that shows these lines of any text."""
    shown = (line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..." for line in lines if line)
    return 'label="' + "\\n".join(line.translate(_ESCAPES) for line in shown) + '"'


def _type_text(variable: Variable) -> str:
    return ("", "[#]", "[#,*]")[len(variable.dynamic_axes)] + str(variable.shape)


def _leaf(variable: Variable) -> str:
    kind = variable._kind.name
    if isinstance(variable, Constant) and not variable.name and variable.shape in ((), (1,)):
        return f"{label(f'{variable.value.item():g}')}, shape=plaintext, fillcolor=white"
    return f"{label(variable.name or kind, _type_text(variable))}, {_LEAF_STYLES[kind]}"


def shown_operands(node: Node) -> list[Variable]:
    """The operands worth drawing: a block's constants are its own business."""
    return [each for each in node.python_inputs() if not (isinstance(node, Block) and each.is_constant)]


def dot_text(root: Node) -> str:
    """The graph below `root`, with each block as one box and each edge labelled with its shape."""
    nodes = nodes_of(root)
    ids: dict[Node | Variable, str] = {node: f"n{index}" for index, node in enumerate(nodes)}
    lines = ["node [shape=box, style=filled, fillcolor=lightgray, fontsize=12]", "edge [fontsize=10]"]
    for node in nodes:
        lines.append(f"{ids[node]} [{label(node.op_name, node.name)}]")
        for operand in shown_operands(node):
            if operand._node is not None:
                lines.append(f"{ids[operand._node]} -> {ids[node]} [{label(operand.name, _type_text(operand))}]")
                continue
            if operand not in ids:
                ids[operand] = f"n{len(ids)}"
                lines.append(f"{ids[operand]} [{_leaf(operand)}]")
            lines.append(f"{ids[operand]} -> {ids[node]}")
    for index, output in enumerate(root.outputs):
        lines.append(f"out{index} [{label(output.name or 'Output', _type_text(output))}, {_LEAF_STYLES['Input']}]")
        lines.append(f"{ids[root]} -> out{index}")
    return "digraph model {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def write_image(root: Node, path: str | os.PathLike[str]) -> None:
    """Draw the graph in the format that the suffix names. All but `.dot` need Graphviz."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"Cannot draw to {os.fspath(path)!r}: the name must end in one of {', '.join(SUFFIXES)}.")
    content = dot_text(root).encode(errors="replace")
    content = content if suffix == ".dot" else rendered(content, path)
    with atomic_write(path) as file:
        file.write(content)


def rendered(drawing: bytes, path: str | os.PathLike[str]) -> bytes:
    """What Graphviz makes of a drawing for a file of this name."""
    suffix = Path(path).suffix.lower()
    graphviz = require("graphviz", "plot", f"Drawing a graph as {suffix}")
    try:
        return graphviz.pipe("dot", suffix[1:], drawing, quiet=True)
    except graphviz.ExecutableNotFound as error:
        message = f"Drawing {os.fspath(path)!r} needs Graphviz's `dot` on the PATH; a .dot file does not."
        raise RuntimeError(message) from error
    except graphviz.CalledProcessError as error:
        raise RuntimeError(f"Graphviz could not draw {os.fspath(path)!r}: {error}") from error

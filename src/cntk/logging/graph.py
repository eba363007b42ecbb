"""Searching and drawing graphs. `depth` is how many levels of blocks a search opens, or -1 for all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cntk._base.borrowed import borrowed
from cntk._formats.dot import shown_operands, write_image
from cntk._function.function import Function, combined
from cntk._graph.nodes import Node
from cntk._graph.search import search_order
from cntk._graph.variables import Variable

__all__ = ["depth_first_search", "find_all_with_name", "find_by_name", "find_by_uid", "get_node_outputs", "plot"]
__getattr__ = borrowed(globals(), "Variable os sys")


def _as_function(root: Any) -> Function:
    if isinstance(root, Variable):
        return root.owner if root.is_output else combined([root])
    if not isinstance(root, Function):
        raise TypeError(f"Expected a Function, got {type(root).__name__}.")
    return root


def depth_first_search(root: Function, visitor: Callable[[Any], Any], depth: int = 0) -> list[Any]:
    """The ops and leaves that `visitor` is true of. An op comes before its operands."""
    return _as_function(root)._search(visitor, depth)


def find_all_with_name(node: Function, node_name: str, depth: int = 0) -> list[Any]:
    """Every op and leaf of this name."""
    return _as_function(node).find_all_with_name(node_name, depth)


def find_by_name(node: Function, node_name: str, depth: int = 0) -> Any:
    """The one op or leaf of this name, or None."""
    return _as_function(node).find_by_name(node_name, depth)


def find_by_uid(node: Function, node_uid: str, depth: int = 0) -> Any:
    """The one op or leaf with this uid, or None."""
    if not isinstance(node_uid, str):
        raise ValueError(f"A uid is a string, got {node_uid!r}.")
    found = depth_first_search(node, lambda item: item.uid == node_uid, depth)
    if len(found) > 1:
        raise ValueError(f"{len(found)} nodes have the uid {node_uid!r}, as happens when a file is loaded twice.")
    return found[0] if found else None


def _nodes(root: Function, depth: int = 0) -> list[Node]:
    return [item for item in search_order(_as_function(root)._node, depth) if isinstance(item, Node)]


def get_node_outputs(node: Function, depth: int = 0) -> list[Variable]:
    """The outputs of all ops, beginning at the root."""
    return [output for each in _nodes(node, depth) for output in each.outputs]


def plot(root: Function, filename: Any = None) -> str:
    """The graph as text, a line for each op. With `filename` it is also drawn, as .svg, .pdf, .png or .dot."""
    if filename:
        write_image(_as_function(root)._node, filename)
    lines = [
        f"{node.op_name}({', '.join(operand.uid for operand in shown_operands(node))}) -> {output.uid};\n"
        for node in _nodes(root)
        for output in node.outputs
    ]
    return "\n".join(reversed(lines))

"""Searching and drawing graphs."""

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
    """The ops and leaves of a graph that pass a test, each once. The search goes from the root to the operands.

    Args:
        root: The function whose graph is searched.
        visitor: The test. It gets each op as a `Function`, and each input, parameter and constant as a `Variable`.
        depth: How many levels of blocks to look inside, or -1 for all. A layer is a block.
    """
    return _as_function(root)._search(visitor, depth)


def find_all_with_name(node: Function, node_name: str, depth: int = 0) -> list[Any]:
    """Every op and leaf of a name, in the order of `depth_first_search`.

    Args:
        node: The function whose graph is searched.
        node_name: The name, as given with `name=`.
        depth: How many levels of blocks to look inside, or -1 for all. A layer is a block.
    """
    return _as_function(node).find_all_with_name(node_name, depth)


def find_by_name(node: Function, node_name: str, depth: int = 0) -> Any:
    """The one op or leaf of a name, or None. Several are an error.

    Args:
        node: The function whose graph is searched.
        node_name: The name, as given with `name=`.
        depth: How many levels of blocks to look inside, or -1 for all. A layer is a block.

    Examples:
        >>> model = C.relu(C.layers.Dense(3, name="hidden")(C.input_variable(4)))
        >>> C.logging.find_by_name(model, "hidden").shape
        (3,)
        >>> C.logging.find_by_name(model, "W").shape
        (4, 3)
    """
    return _as_function(node).find_by_name(node_name, depth)


def find_by_uid(node: Function, node_uid: str, depth: int = 0) -> Any:
    """The one op or leaf with a uid, or None. This finds what has no name.

    Args:
        node: The function whose graph is searched.
        node_uid: The `uid` of the op or leaf, not that of an op's output.
        depth: How many levels of blocks to look inside, or -1 for all. A layer is a block.
    """
    if not isinstance(node_uid, str):
        raise ValueError(f"A uid is a string, got {node_uid!r}.")
    found = depth_first_search(node, lambda item: item.uid == node_uid, depth)
    if len(found) > 1:
        raise ValueError(f"{len(found)} nodes have the uid {node_uid!r}, as happens when a file is loaded twice.")
    return found[0] if found else None


def _nodes(root: Function, depth: int = 0) -> list[Node]:
    return [item for item in search_order(_as_function(root)._node, depth) if isinstance(item, Node)]


def get_node_outputs(node: Function, depth: int = 0) -> list[Variable]:
    """The output variables of all ops, beginning at the root. Their names and shapes show where a model can be cut.

    Args:
        node: The function whose graph is searched.
        depth: How many levels of blocks to look inside, or -1 for all. A layer is a block.

    Examples:
        >>> model = C.relu(C.layers.Dense(3, name="hidden")(C.input_variable(4)), name="out")
        >>> [output.name for output in C.logging.get_node_outputs(model)]
        ['out', 'hidden']
    """
    return [output for each in _nodes(node, depth) for output in each.outputs]


def plot(root: Function, filename: Any = None) -> str:
    """The graph as text, with a line for each op. It can also be drawn.

    Args:
        root: The function whose graph is shown. A block appears as one op.
        filename: A file to draw in, ending in `.svg`, `.pdf`, `.png` or `.dot`. All but `.dot` need Graphviz and the
            `plot` extra.
    """
    if filename:
        write_image(_as_function(root)._node, filename)
    lines = [
        f"{node.op_name}({', '.join(operand.uid for operand in shown_operands(node))}) -> {output.uid};\n"
        for node in _nodes(root)
        for output in node.outputs
    ]
    return "\n".join(reversed(lines))

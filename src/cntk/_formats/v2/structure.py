"""A graph's structure as v2 bytes, without its leaves and user functions, which the caller keeps by their uids."""

from __future__ import annotations

import io
from collections.abc import Callable, Mapping
from typing import Any

from cntk._formats.assembly import LoadOptions, Recipe, Uids
from cntk._formats.v2 import schema
from cntk._formats.v2.dictionary import read_dictionary, write_dictionary
from cntk._formats.v2.reader import GraphBuilder
from cntk._formats.v2.writer import composite_record, function_record, variable_record
from cntk._graph.nodes import Node
from cntk._graph.search import all_nodes
from cntk._graph.user import UserNode
from cntk._graph.variables import Variable
from cntk._graph.walk import infer_types, leaves_of


def write_structure(root: Node, uids: Uids) -> bytes:
    """The bytes for the graph below `root`, in which `uids` names everything."""
    infer_types(root)
    known: set[Variable] = set(leaves_of(root))
    variables, functions = [], []
    for node in all_nodes(root):
        variables += [
            variable_record(operand, uids[operand]) for operand in dict.fromkeys(node.inputs) if operand not in known
        ]
        known.update(node.inputs, node.outputs)
        functions.append(_user_record(node, uids) if isinstance(node, UserNode) else function_record(node, uids))
    file, header = io.BytesIO(), composite_record(uids[root], "", "CompositeFunction", uids)
    write_dictionary(file, {**header, "inputs": variables, "primitive_functions": functions})
    return file.getvalue()


def _user_record(node: Node, uids: Uids) -> dict[str, Any]:
    return {
        "type": schema.USER_FUNCTION,
        "uid": uids[node],
        "name": node.name,
        "inputs": [uids[operand] for operand in node.inputs],
        "user_defined_state": {"op_name": uids[node], "module": "", "class": ""},
    }


class _Completer(GraphBuilder):
    def __init__(
        self, content: dict[str, Any], options: LoadOptions, leaves: Mapping[str, Variable], nodes: dict[str, Node]
    ) -> None:
        super().__init__(content, options)
        self._leaves.update(leaves)
        self._known_axes.update(leaf.dynamic_axes for leaf in leaves.values() if leaf.is_input)
        self._nodes = nodes

    def _function(self, uid: str) -> Recipe:
        if uid not in self._nodes:
            self._nodes[uid] = yield from super()._function(uid)
        return self._nodes[uid]


def read_structure(
    data: bytes, leaves: Mapping[str, Variable], users: Mapping[str, Callable[..., Any]], nodes: dict[str, Node]
) -> Node:
    """The graph on these leaves. `users` makes the user functions. `nodes` has those that exist, and gets the rest."""
    content = read_dictionary(data)
    return _Completer(content, LoadOptions(None, users), leaves, nodes).graph(content["root"])

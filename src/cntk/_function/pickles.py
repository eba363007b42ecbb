"""Pickling and deep copies of a Function.

Its structure travels as v2 bytes, and its leaves as objects of their own. So whatever shares an input, a parameter or
an op with it, and is in the same pickle, still shares that afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from cntk._formats.assembly import Uids
from cntk._formats.v2.structure import read_structure, write_structure
from cntk._graph.hooks import hooks
from cntk._graph.nodes import Node
from cntk._graph.search import all_nodes
from cntk._graph.user import UserNode
from cntk._graph.variables import Variable
from cntk._graph.walk import leaves_of, nodes_of

if TYPE_CHECKING:
    from cntk._function.function import Function

_MADE_ANEW = {"_cached_session", "_closed_leaves", "_is_composite", "_node_state", "_name", "_node", "_outputs", "_uid"}


class _PerPickle:
    """An object that comes out of each pickle as one new dictionary, however often it is in there."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()


_REBUILT_NODES = _PerPickle()


def own_attributes(function: Function) -> dict[str, Any]:
    """What users have set on a function."""
    return {name: value for name, value in vars(function).items() if name not in _MADE_ANEW}


def reduce(function: Function) -> tuple[Any, ...]:
    """What `__reduce__` returns."""
    root, uids, state = function._node, Uids(), own_attributes(function) or None
    if function.is_composite:
        marked = [output for output in root.outputs if output._own_attributes()]
        return _composite, (function.root_function, function.name, function.uid, marked), state
    data = write_structure(root, uids)
    leaves = {uids[leaf]: leaf for leaf in leaves_of(root)}
    users = {uids[node]: node.user._factory() for node in all_nodes(root) if isinstance(node, UserNode)}
    # The nodes of a loop come and go as objects, but their attributes stay.
    identities = {uids[node]: id(node.attrs) for node in nodes_of(root)}
    return _primitive, (data, leaves, users, identities, _REBUILT_NODES), state


def _composite(root: Function, name: str, uid: str, marked_outputs: list[Variable]) -> Function:
    """The outputs come along only because that restores what users have set on them."""
    return root._composite(root._node, name, uid)


def _primitive(
    data: bytes,
    leaves: Mapping[str, Variable],
    users: Mapping[str, Callable[..., Any]],
    identities: Mapping[str, int],
    rebuilt: dict[int, Node],
) -> Function:
    nodes = {uid: rebuilt[identity] for uid, identity in identities.items() if identity in rebuilt}
    root = read_structure(data, leaves, users, nodes)
    rebuilt.update({identity: nodes[uid] for uid, identity in identities.items() if uid in nodes})
    return hooks.function_of(root)

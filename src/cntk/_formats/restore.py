"""Giving a graph the values of a saved copy of it, in two phases: all is checked before anything changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cntk._base.dictionary import SizeT
from cntk._base.source import Source, title_of
from cntk._formats.assembly import LoadOptions
from cntk._formats.models import read_model
from cntk._graph.nodes import Node
from cntk._graph.primitives.recurrence import DELAYS
from cntk._graph.primitives.sampling import LIKE_CNTK
from cntk._graph.search import all_nodes
from cntk._graph.variables import Stored, Variable, source_of
from cntk._graph.walk import leaves_of


def plan_restore(root: Node, source: Source, options: LoadOptions | None = None) -> Callable[[], None]:
    """Check that a file holds the graph below `root`. The result, when called, takes over values and random state."""
    saved = read_model(source, options)
    try:
        if saved.format == "CNTK v1":
            pairs, streams = _pairs_by_uid(root, saved.root), []
        else:
            pairs = _ends(root, saved.root)
            streams = _paired("random ops", _random_nodes(root), _random_nodes(saved.root))
        for own, other in pairs:
            _check_alike(own, other, by_kind=saved.format != "CNTK v1")
    except ValueError as error:
        raise ValueError(f"Cannot restore from {title_of(source)}, which holds another model: {error}.") from None

    def commit() -> None:
        for own, other in pairs:
            if isinstance(own, Stored) and not own.is_sparse:
                own.value = other.get_value().host().reshape(own.shape)
        for own, other in streams:
            own.attrs.update(rngSeed=SizeT(other.attrs["rngSeed"]), rngOffset=SizeT(other.attrs.get("rngOffset", 0)))
            own.attrs.pop(LIKE_CNTK, None)
            own.attrs.update({key: other.attrs[key] for key in other.attrs.keys() & {LIKE_CNTK}})
            own.attrs_of_copies = None

    return commit


def are_equivalent(first: Any, second: Any) -> bool:
    """Whether two variables are alike, or two functions have leaves and outputs that are, as `restore` asks."""
    try:
        for own, other in [(first, second)] if isinstance(first, Variable) else _ends(first._node, second._node):
            _check_alike(own, other, by_kind=True)
    except ValueError:
        return False
    return True


def _ends(root: Node, other: Node) -> list[tuple[Any, Any]]:
    leaves = _paired("inputs, parameters and constants", leaves_of(root), leaves_of(other))
    return leaves + _paired("outputs", root.outputs, other.outputs)


def _paired(what: str, own: list[Any], saved: list[Any]) -> list[tuple[Any, Any]]:
    if len(own) != len(saved):
        raise ValueError(f"that has {len(saved)} {what} and this one has {len(own)}")
    return list(zip(own, saved, strict=True))


def _random_nodes(root: Node) -> list[Node]:
    return [node for node in all_nodes(root) if "rngSeed" in node.attrs]


def _pairs_by_uid(root: Node, saved_root: Node) -> list[tuple[Any, Any]]:
    """The values of a v1 model, which has no blocks and so may list them in another order."""

    def values(top: Node) -> list[Variable]:
        # A v1 delay may keep its initial state as a bare number, which is no node and has no uid.
        delays = [node for node in all_nodes(top) if node.primitive.name in DELAYS]
        bare = {source_of(node.inputs[1]) for node in delays}
        leaves = [leaf for leaf in leaves_of(top) if isinstance(leaf, Stored)]
        return [leaf for leaf in leaves if not (leaf in bare and leaf.is_constant and not _sizes(leaf))]

    own, saved = values(root), values(saved_root)
    by_uid = {leaf.uid: leaf for leaf in saved}
    if len({leaf.uid for leaf in own} & by_uid.keys()) == len(own):
        return [(leaf, by_uid[leaf.uid]) for leaf in own]
    return _paired("parameters and constants", own, saved)


def _sizes(variable: Variable) -> tuple[int, ...]:
    shape = variable.shape
    return shape[next((index for index, size in enumerate(shape) if size != 1), len(shape)) :]


def _check_alike(own: Variable, other: Variable, by_kind: bool) -> None:
    alike = own.name == other.name and (own._kind is other._kind or not by_kind)
    if isinstance(own, Stored):
        alike = alike and _sizes(own) == _sizes(other)
        if alike and own.is_parameter and own.dtype != other.dtype:
            raise ValueError(f"{own} has another data type there")
    elif min((*own.shape, *other.shape), default=0) >= 0:
        alike = alike and _sizes(own) == _sizes(other)
    if not alike:
        raise ValueError(f"that has {other} where this one has {own}")

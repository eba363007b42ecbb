"""Who keeps whom alive. References run from results to operands only, so a dropped graph is freed at once.

Three things would point the other way: a node lists its outputs, a user function has its node, and the nodes of a loop
read each other. All go through a `Member`, which keeps an object's state but not the object. Only a loop with a user
function in it waits for Python's collector.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cntk._graph.nodes import Node
    from cntk._graph.variables import Variable

_lock = threading.RLock()


def nothing() -> None:
    """What a weak reference gives once its object is gone."""


class Member:
    """The state of an object that keeps its owner alive. The object is made anew if it is wanted and nobody has it."""

    __slots__ = ("kind", "ref", "state")

    def __init__(self, kind: Any, state: dict[str, Any], ref: Any = nothing) -> None:
        self.kind, self.state, self.ref = kind, state, ref

    def revive(self, slot: str, owner: object) -> Any:
        """The one object with this state, which has `owner` in a slot, outside that state."""
        with _lock:
            found = self.ref()
            if found is None:
                found = object.__new__(self.kind)
                found.__dict__ = self.state
                setattr(found, slot, owner)
                self.ref = weakref.ref(found)
            return found


class Cycle:
    """Owns the nodes of a loop. Each of them keeps it alive, and reads the others by way of links."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.members = [Member(type(node), vars(node), weakref.ref(node)) for node in nodes]
        links = {
            output: Link(self, place, index)
            for place, node in enumerate(nodes)
            for index, output in enumerate(node.outputs)
        }
        operands = [node.inputs for node in nodes]
        for node, inputs in zip(nodes, operands, strict=True):
            node.join(self, [links.get(operand, operand) for operand in inputs])


class Link:
    """An output of a node in a loop, named without keeping anything alive."""

    __slots__ = ("_cycle", "_index", "_place", "_ref")

    def __init__(self, cycle: Cycle, place: int, index: int) -> None:
        self._cycle, self._place, self._index = weakref.ref(cycle), place, index
        self._ref: Any = nothing

    def follow(self) -> Variable | None:
        """The output, or None if the loop is gone."""
        output = self._ref()
        if output is None and (cycle := self._cycle()) is not None:
            member = cycle.members[self._place]
            output = (member.ref() or member.revive("_cycle", cycle)).outputs[self._index]
            self._ref = weakref.ref(output)
        return output


class Linked:
    """An attribute that objects have as usual, until a loop replaces it by a link, or a list with some."""

    def __get__(self, holder: Any, kind: type | None = None) -> Any:
        if holder is None:
            return self
        links = holder._links
        if type(links) is Link:
            return links.follow()
        return [each.follow() if type(each) is Link else each for each in links]


def link(holder: Any, name: str, links: Any) -> None:
    """Have the `Linked` attribute `name` answer from `links` until it is next set."""
    holder._links = links
    vars(holder).pop(name, None)

"""Names for a file. In memory uids may repeat, as after two loads of one model; in a file they must not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from cntk._graph.nodes import Node
from cntk._graph.variables import Variable


class Uids:
    """Gives each node and leaf its own uid where no other has taken it, and else that with a number."""

    def __init__(self) -> None:
        self._given: dict[Node | Variable, str] = {}
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()

    def __getitem__(self, item: Node | Variable) -> str:
        if item not in self._given:
            if isinstance(item, Node):
                self._given[item] = self.fresh(item.uid, [f"_Output_{index}" for index in range(len(item.outputs))])
            elif item._node is None:
                self._given[item] = self.fresh(item.uid)
            else:
                self._given[item] = f"{self[item._node]}_Output_{item._node.outputs.index(item)}"
        return self._given[item]

    def fresh(self, wish: str, suffixes: Sequence[str] = ()) -> str:
        """A name like `wish` that is free, also with each of the suffixes."""
        name = wish
        while not self._taken.isdisjoint(names := [name + suffix for suffix in ("", *suffixes)]):
            self._tries[wish] += 1
            name = f"{wish}_{self._tries[wish]}"
        self._taken.update(names)
        return name

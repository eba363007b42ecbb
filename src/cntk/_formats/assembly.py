"""Between a graph, cycles included, and a file's records, which refer to each other by unique names."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cntk._graph.nodes import Node
from cntk._graph.primitive import Primitive, same_shape
from cntk._graph.specs import Spec
from cntk._graph.variables import Kind, Variable
from cntk._values.devices import DeviceDescriptor


@dataclass
class Model:
    """A graph with what its file says about it."""

    root: Node
    name: str = ""
    uid: str | None = None
    format: str = ""
    version: int = 0


@dataclass(frozen=True)
class LoadOptions:
    """Where loaded values go, and the factories of user functions by op name."""

    device: DeviceDescriptor | None = None
    factories: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    keeps_foreign: bool = False
    """Whether an op that cannot be made becomes a `Foreign` node, so that the rest can be looked at and cut out."""


class Foreign(Node):
    """An op whose code is not at hand, such as a user function. Its types are unknown, and it cannot run."""

    @classmethod
    def of(cls, op_name: str, operands: Sequence[Variable], outputs: int, name: str, uid: str) -> Foreign:
        """The node for a record of which so many outputs are read."""
        unknown = Primitive("Foreign", -1, len(operands), same_shape, mixed_dtypes=True)
        return cls(unknown, operands, {"op_name": op_name, "outputs": outputs}, name, uid)

    @property
    def op_name(self) -> str:
        """What the file calls the op."""
        return self.attrs["op_name"]

    def _output_specs(self) -> list[Spec]:
        return [Spec()] * self.attrs["outputs"]


Recipe = Generator[Any, Any, Any]
"""Builds one record's part of a graph. It yields the key of each record that it needs and is sent that one's part."""


def assemble(key: Hashable, recipe: Callable[[Any], Recipe], parts: dict[Any, Any]) -> Any:
    """The part for `key`, built depth first without recursion. `parts` keeps all that is built.

    A recipe that asks for a part which is still being built is sent None: it has found a cycle.
    """
    path = {} if key in parts else {key: recipe(key)}
    answer = None
    while path:
        current = next(reversed(path))
        try:
            wanted = path[current].send(answer)
        except StopIteration as finished:
            answer = parts[current] = finished.value
            path.popitem()
        else:
            answer = parts.get(wanted)
            if wanted not in parts and wanted not in path:
                path[wanted] = recipe(wanted)
    return parts[key]


class BackEdges:
    """Placeholders that stand for variables not built yet, until `close` puts these in their place."""

    def __init__(self) -> None:
        self._stand_ins: dict[Hashable, Variable] = {}
        self._readers: dict[Variable, list[Node]] = defaultdict(list)

    def stand_in(self, key: Hashable, spec: Spec) -> Variable:
        """The placeholder for the variable `key`."""
        if key not in self._stand_ins:
            self._stand_ins[key] = Variable._make(Kind.Placeholder, spec)
        return self._stand_ins[key]

    def watch(self, nodes: Iterable[Node]) -> None:
        """Note which placeholders these new nodes read."""
        for node in nodes:
            for operand in node.inputs:
                if operand.is_placeholder:
                    self._readers[operand].append(node)

    def close(self, key: Hashable, variable: Variable) -> bool:
        """Put `variable` in place of the placeholder for `key`, and say whether there was one."""
        stand_in = self._stand_ins.pop(key, None)
        if stand_in is not None:
            for node in self._readers.pop(stand_in, ()):
                node.rewire([variable if operand is stand_in else operand for operand in node.inputs])
        return stand_in is not None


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

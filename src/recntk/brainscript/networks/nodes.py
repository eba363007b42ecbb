"""A network as the builders make and edit it: named nodes in the terms of a v1 file, and the five groups."""

from __future__ import annotations

import dataclasses
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from cntk._base.shapes import DType, Shape
from cntk._formats.v1.fields import Fields
from recntk.brainscript.source import ConfigError, Place, suggestion

GROUPS = {
    "feature": "FeatureNodes",
    "label": "LabelNodes",
    "criterion": "CriterionNodes",
    "evaluation": "EvalNodes",
    "output": "OutputNodes",
}
"""Each tag, with its group's name in files."""
PARAMETER = "LearnableParameter"
INPUTS = ("InputValue", "SparseInputValue")
STATISTICS = ("Mean", "InvStdDev")
SIDES_SWAPPED = "SidesSwapped"
"""Until its shape is known, a Reshape of an image with its channels last, whose width and height trade sizes."""
MAX_NODES = 50_000


@dataclass(eq=False)
class Node:
    """One node. Shapes are in Python's order, as in the fields, with 0 for a size that is still to be inferred."""

    op: str
    inputs: list[Node] = field(default_factory=list, repr=False)
    fields: Fields = field(default_factory=dict, repr=False)
    name: str = ""
    tags: list[str] = field(default_factory=list)
    place: Place | None = field(default=None, repr=False)
    shape: Shape | None = None
    """That of the result, once it has been inferred."""
    initial: Callable[[Shape, DType], np.ndarray] | None = None
    """Gives a parameter its value once its shape is known."""
    late: Callable[[], list[Node]] | None = None
    """Gives a delay its inputs, which may depend on the delay itself."""

    def sources(self) -> list[Node]:
        """The inputs, late ones included."""
        if late := self.late:
            self.late = None
            self.inputs = late()
        return self.inputs

    def copy(self, name: str) -> Node:
        """A node like this one, with the same inputs and values of its own."""
        fields = {key: value.copy() if isinstance(value, np.ndarray) else value for key, value in self.fields.items()}
        return dataclasses.replace(self, inputs=list(self.sources()), fields=fields, name=name, tags=list(self.tags))

    def freeze(self) -> None:
        """Make training leave the node as it is."""
        if self.op == PARAMETER:
            self.fields["rate"] = 0.0
        elif self.op == "BatchNormalization":
            self.fields |= {"time_constant": np.inf, "blend": np.inf}

    def error(self, message: str) -> ConfigError:
        """An error to raise, which names the node and shows where it was written."""
        return ConfigError(f"The {self.op} node {self.name!r} {message}", self.place)


def tag_of(word: str) -> str:
    """The tag that a word stands for, in any of its former spellings."""
    tag = word.lower()
    tag = "evaluation" if tag.startswith("eval") else "criterion" if tag in ("criteria", "finalcriterion") else tag
    if tag not in GROUPS:
        raise ValueError(f"there is no tag {word!r}; the tags are {', '.join(GROUPS)}")
    return tag


def shape_text(shape: Shape) -> str:
    """A shape as BrainScript shows it."""
    return f"[{' x '.join(str(max(size, 0)) for size in shape[::-1] or (1,))}]"


def below(roots: Iterable[Node], stops: Iterable[Node] = ()) -> list[Node]:
    """The roots and all that they depend on, without looking past the stops."""
    found, ends = dict.fromkeys(roots), set(stops)
    waiting = list(found)
    for node in waiting:
        for source in () if node in ends else node.sources():
            if source not in found:
                found[source] = None
                waiting.append(source)
    return waiting


def above(starts: Iterable[Node], among: Iterable[Node]) -> list[Node]:
    """The starts, and those of the other nodes that depend on one."""
    readers: dict[Node, list[Node]] = {}
    for node in among:
        for source in node.sources():
            readers.setdefault(source, []).append(node)
    waiting = list(dict.fromkeys(starts))
    for node in waiting:
        waiting += readers.pop(node, ())
    return list(dict.fromkeys(waiting))


class Blueprint:
    """The nodes by their names in lower case, and the nodes of each tag in order."""

    def __init__(self, roots: Iterable[Node] = (), replacements: Mapping[Node, Node] = {}) -> None:
        self.nodes: dict[str, Node] = {}
        self.groups: dict[str, list[Node]] = {tag: [] for tag in GROUPS}
        self._clashes: Counter[str] = Counter()
        self.add(roots, replacements)

    def add(self, roots: Iterable[Node], replacements: Mapping[Node, Node] = {}) -> None:
        """Take in the roots and all that they need, breadth first. A name that is taken gets underscores before it."""
        waiting = deque(replacements.get(root, root) for root in roots)
        while waiting:
            node = waiting.popleft()
            if self.nodes.get(wish := node.name.lower()) is node:
                continue
            if len(self.nodes) == MAX_NODES:
                raise ConfigError(f"The network grows beyond {MAX_NODES} nodes.", node.place)
            name = node.name
            while node.name.lower() in self.nodes:
                self._clashes[wish] += 1
                count = self._clashes[wish]
                node.name = "_" * count + name if count < 100 else f"_{count}_{name}"
            self.nodes[node.name.lower()] = node
            for tag in node.tags:
                self.set_tag(node, tag)
            node.inputs = [replacements.get(source, source) for source in node.sources()]
            for index, source in enumerate(node.inputs):
                source.name = source.name or f"{node.name}.inputs[{index}]"
                source.place = source.place or node.place
            waiting += node.inputs

    def set_tag(self, node: Node, tag: str, wanted: bool = True) -> None:
        """Put a node into a group, or take it out."""
        if wanted and node not in self.groups[tag]:
            self.groups[tag].append(node)
        elif not wanted and node in self.groups[tag]:
            self.groups[tag].remove(node)
        node.tags = [other for other in node.tags if other != tag] + [tag] * wanted

    def find(self, name: str, place: Place | None = None) -> Node:
        """The node of this name, in any case."""
        if name.lower() not in self.nodes:
            hint = suggestion(name, (node.name for node in self.nodes.values()))
            raise ConfigError(f"The network has no node {name!r}.{hint}", place)
        return self.nodes[name.lower()]

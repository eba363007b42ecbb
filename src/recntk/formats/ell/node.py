"""A node as rules see it, and the table of rules."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from cntk._base.text import quoted
from cntk._onnx.arrays import concat, cut, dim, expand
from cntk._onnx.builder import GraphBuilder, Value, apply
from recntk.formats.ell.archive import Record, shaped
from recntk.formats.ell.memory import Layout, Memory

_RANGE = re.compile(r"(\w+)\.(\w+)(?:\[(\d{1,9})(?::(\d{1,9}))?\])?")
_Rule = TypeVar("_Rule", bound=Callable[..., Memory])
RULES: dict[str, Callable[[Node], Memory]] = {}


def rule(*kinds: str) -> Callable[[_Rule], _Rule]:
    """Register a function as the rule for some kinds of node."""

    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def sources_of(edge: str) -> list[str]:
    """The ids in an edge, such as `1006.output`, `1006.output[0:30]` or `{1.output, 2.output[4]}`."""
    return [found[1] for found in _RANGE.finditer(edge)]


def joined(parts: Sequence[Memory]) -> Memory:
    """One memory after another."""
    if len(parts) == 1:
        return parts[0]
    first, vectors = parts[0].layout, [part.flat() for part in parts]
    lead = next((dim(x, 0) for x in vectors if x.shape[0] != 1), 1)
    whole = Memory.of(concat([expand(x, [lead, 1]) for x in vectors], 1))
    layouts = [part.layout for part in parts]
    if any((x.size, x.size[1:], x.order) != (x.extent, first.size[1:], first.order) for x in layouts):
        return whole
    size = (sum(layout.size[0] for layout in layouts), *first.size[1:])
    layout = Layout(size, size, first.offset, first.order)
    is_stack = all(part.value.shape[0] == parts[0].value.shape[0] and part.value.rank > 2 for part in parts)
    axis = first.places.index(0) + 1
    return Memory.of(concat([part.value for part in parts], axis) if is_stack else whole.read(layout), layout)


def follow(edge: str, memories: Mapping[str, Memory]) -> Memory:
    """The memory behind an edge."""
    parts = []
    for name, port, start, stop in _RANGE.findall(edge):
        if name not in memories or port != "output":
            raise ValueError(f"no node before it gives {name}.{port}")
        memory = memories[name]
        begin, end = (int(start), int(stop or int(start) + 1)) if start else (0, memory.count)
        if not begin < end <= memory.count:
            raise ValueError(f"{quoted(edge)} is outside the {memory.count} numbers of that port")
        parts.append(memory if end - begin == memory.count else Memory.of(cut(memory.flat(), 1, begin, end)))
    if not parts:
        raise ValueError(f"{quoted(edge)} names no port")
    return joined(parts)


def named(memory: Memory, name: str) -> Memory:
    """The same, as a layer that commands can list and cut at."""
    x = memory.value
    if x.array is not None:
        return memory
    x = x if x.op and not x.pinned else apply("Identity", x)
    x.name, x.pinned = name, True
    return Memory(x, memory.layout, memory.fill)


@dataclass
class Node:
    """A record of the file, and what the nodes before it give."""

    graph: GraphBuilder
    record: Record
    memories: Mapping[str, Memory]

    def has(self, port: str) -> bool:
        """Whether an input is there, and is connected."""
        return port in self.record and bool(sources_of(self.record[port]["input"]))

    def input(self, port: str = "input") -> Memory:
        """What arrives at an input."""
        return follow(self.record[port]["input"], self.memories)

    def vector(self, port: str = "input") -> Value:
        """The same, flat."""
        return self.input(port).flat()

    def array(self, port: str, *shape: int) -> np.ndarray:
        """The same, where it must be a constant."""
        if (values := self.vector(port).array) is None:
            raise ValueError(f"its {port} is computed, and must be a constant")
        return shaped(values, port, *shape)

    def layout(self, key: str) -> Layout:
        """One of its layouts."""
        return Layout.of(self.record[key])

    def weight(self, values: np.ndarray, name: str) -> Value:
        """Numbers from the file, as a value."""
        return self.graph.weight(np.ascontiguousarray(values, np.float32), self.graph.prefix + name)

"""The order in which searches by name meet a graph's nodes and leaves."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from cntk._graph.blocks import Block
from cntk._graph.nodes import Node
from cntk._graph.variables import Variable


def search_order(root: Node, depth: int = 0) -> Iterator[Node | Variable]:
    """Each node and leaf once, a node before its operands. `depth` levels of blocks are opened, or all if it is -1.

    What lies behind an opened block, and then its body, wait until all else at that level has been met.
    """
    waiting: deque[tuple[Node | Variable, int]] = deque([(root, depth)])
    seen: set[Node | Variable] = set()
    while waiting:
        item, levels = waiting.popleft()
        if item in seen:
            continue
        seen.add(item)
        if isinstance(item, Block) and levels:
            seen.update(item.formals)
            waiting.extend((actual._node or actual, levels - 1) for _, actual in item.bindings)
            waiting.append((item.body, levels - 1))
        elif isinstance(item, Node):
            waiting.extendleft((operand._node or operand, levels) for operand in reversed(item.python_inputs()))
        yield item

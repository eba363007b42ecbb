"""Walks that look inside blocks: for searches by name, for all nodes, and for what a variable stands for."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from cntk._graph.blocks import Block
from cntk._graph.nodes import Node
from cntk._graph.variables import Variable, source_of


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


def all_nodes(root: Node) -> list[Node]:
    """Every node once, after its operands unless a cycle closes there. A block comes after its body too."""

    def needs(node: Node) -> Iterator[Node]:
        yield from (operand._node for operand in node.inputs if operand._node is not None)
        if isinstance(node, Block):
            yield node.body

    order, seen, path = [], {root}, [(root, needs(root))]
    while path:
        node = next((needed for needed in path[-1][1] if needed not in seen), None)
        if node is None:
            order.append(path.pop()[0])
        else:
            seen.add(node)
            path.append((node, needs(node)))
    return order


def inlined(variable: Variable) -> Variable:
    """The variable that this one is once blocks are opened and aliases removed."""
    while (owner := (variable := source_of(variable))._node) is not None:
        if isinstance(owner, Block):
            variable = owner.body.outputs[owner.outputs.index(variable)]
        elif owner.primitive.name == "NoOp":
            variable = owner.inputs[0]
        else:
            break
    return variable

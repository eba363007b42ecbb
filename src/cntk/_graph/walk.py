"""Walks from a root towards the leaves. None of them enters a block: a block's inputs list its parameters too."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import TypeGuard

from cntk._graph.nodes import Node
from cntk._graph.variables import Variable

MAX_INFERENCE_ROUNDS = 128


def _walk(root: Node, python_order: bool, stops: Container[Variable] = ()) -> Iterator[Node | Variable]:
    """Depth first and left to right: each leaf as it is met, each node once its operands are done."""

    def operands(node: Node) -> Iterator[Variable]:
        return iter(node.python_inputs() if python_order else node.inputs)

    seen: set[Node | Variable] = {root}
    path = [(root, operands(root))]
    while path:
        for variable in path[-1][1]:
            item = variable._node or variable
            if item not in seen and variable not in stops:
                seen.add(item)
                if isinstance(item, Node):
                    path.append((item, operands(item)))
                    break
                yield item
        else:
            yield path.pop()[0]


def nodes_of(root: Node, stops: Container[Variable] = ()) -> list[Node]:
    """The nodes up to the `stops`, each after those that it reads, except where a cycle closes. The root is last."""
    return [item for item in _walk(root, False, stops) if isinstance(item, Node)]


def leaves_of(root: Node, python_order: bool = False) -> list[Variable]:
    """The inputs, placeholders, parameters and constants, in the order in which CNTK lists them."""
    # Leaves that a Combine hands on as its outputs come first.
    return list(dict.fromkeys(item for item in (*root.outputs, *_walk(root, python_order)) if _is_leaf(item)))


def _is_leaf(item: Node | Variable) -> TypeGuard[Variable]:
    return isinstance(item, Variable) and item._node is None


def settle(root: Node) -> None:
    """Repeat type inference until nothing changes, which in a cycle takes more than one round."""
    nodes = nodes_of(root)
    for _ in range(MAX_INFERENCE_ROUNDS):
        if not sum(node.infer() for node in nodes):
            return
    raise RuntimeError(f"The shapes in a recurrence below {root} keep changing; its state must keep one shape.")

"""Walks from a root towards the leaves, without recursion. None enters a block, whose inputs list its parameters."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import TypeVar

from cntk._graph.nodes import COMBINE, Node
from cntk._graph.ownership import Cycle
from cntk._graph.variables import Variable

T = TypeVar("T", bound=Hashable)
MAX_INFERENCE_ROUNDS = 128


def _walk(root: Node, python_order: bool, stops: Container[Variable] = ()) -> tuple[list[Node], list[Variable]]:
    """Depth first and left to right: each node once its operands are done, and each leaf as it is met."""
    nodes, leaves, seen = [], dict[Variable, None](), {root}
    path = [(root, iter(root.python_inputs() if python_order else root.inputs))]
    while path:
        for variable in path[-1][1]:
            node = variable._node
            if node is None:
                leaves[variable] = None
            elif node not in seen and variable not in stops:
                seen.add(node)
                path.append((node, iter(node.python_inputs() if python_order else node.inputs)))
                break
        else:
            nodes.append(path.pop()[0])
    return nodes, list(leaves)


def nodes_of(root: Node, stops: Container[Variable] = ()) -> list[Node]:
    """The nodes up to the `stops`, each after those that it reads, except where a cycle closes. The root is last."""
    return _walk(root, False, stops)[0]


def leaves_of(root: Node, python_order: bool = False) -> list[Variable]:
    """The inputs, placeholders, parameters and constants, in the order in which CNTK lists them."""
    leaves = _walk(root, python_order)[1]
    if root.primitive is not COMBINE:
        return leaves
    # Leaves that a Combine hands on as its outputs come first.
    return list(dict.fromkeys([output for output in root.outputs if output._node is None] + leaves))


def infer_types(root: Node) -> None:
    """Repeat type inference until nothing changes, which in a cycle takes more than one round."""
    nodes = nodes_of(root)
    for _ in range(MAX_INFERENCE_ROUNDS):
        if not sum([node.infer() for node in nodes]):
            return _own_loops([node for node in nodes if node.is_rewired])
    raise RuntimeError(f"The shapes in a recurrence below {root} keep changing; its state must keep one shape.")


def components(roots: Iterable[T], sources: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """The groups of items that all reach each other through `sources`, each group after those that it reaches."""
    number: dict[T, int] = {}
    lowest: dict[T, int] = {}
    unassigned: list[T] = []
    groups: list[list[T]] = []
    path: list[tuple[T, Iterator[T], int]] = []

    def enter(item: T) -> None:
        number[item] = lowest[item] = len(number)
        path.append((item, iter(sources(item)), len(unassigned)))
        unassigned.append(item)

    for root in roots:
        if root not in number:
            enter(root)
        while path:
            item, remaining, height = path[-1]
            for source in remaining:
                if source not in number:
                    enter(source)
                    break
                if source in lowest:
                    lowest[item] = min(lowest[item], number[source])
            else:
                path.pop()
                if lowest[item] < number[item]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[item])
                    continue
                groups.append(unassigned[height:])
                del unassigned[height:]
                for member in groups[-1]:
                    del lowest[member]
    return groups


def _sources(node: Node) -> list[Node]:
    return [operand._node for operand in node.inputs if operand._node is not None]


def _own_loops(rewired: list[Node]) -> None:
    """Give an owner to each loop that has been closed or changed at one of these nodes."""
    for group in components(rewired, _sources) if rewired else ():
        if any(node.is_rewired for node in group) and (len(group) > 1 or group[0] in _sources(group[0])):
            Cycle(group)
        for node in group:
            if node.is_rewired:
                node.is_rewired = False

"""Looking through blocks."""

from __future__ import annotations

from collections.abc import Iterator

from cntk._graph.blocks import Block
from cntk._graph.nodes import Node
from cntk._graph.variables import Variable, source_of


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

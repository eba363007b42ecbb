"""Copying a graph while a caller's rule replaces or adds to its nodes. All leaves stay the same variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from cntk._graph.editing import replace_placeholders
from cntk._graph.nodes import COMBINE, Node, make_node
from cntk._graph.variables import Variable, placeholder_like
from cntk._graph.walk import leaves_of, nodes_of

Rule = Callable[[Node, list[Variable]], Sequence[Variable]]
"""Given a node and its operands in the copy, returns what stands for each of its outputs there."""


def rewrite(root: Node, rule: Rule, leaves: Mapping[Variable, Variable]) -> Node:
    """The root of the copy, in which `leaves` stand for their keys. Where a cycle closes, rules see a placeholder."""
    counterparts, back_edges = dict(leaves), dict[Variable, Variable]()

    def counterpart(operand: Variable) -> Variable:
        if operand._node is not None and operand not in counterparts:
            counterparts[operand] = placeholder_like(operand)
            back_edges[counterparts[operand]] = operand
        return counterparts.get(operand, operand)

    for node in nodes_of(root):
        if node.primitive is not COMBINE:
            counterparts.update(zip(node.outputs, rule(node, list(map(counterpart, node.inputs))), strict=True))

    outputs = [counterpart(output) for output in root.outputs]
    owner = outputs[0]._node
    if root.primitive is COMBINE or owner is None or owner.outputs != outputs:
        owner = make_node(COMBINE, outputs, name=root.name)
    # A rule may have dropped an operand, so only the placeholders still in reach are filled.
    for _ in back_edges:
        open_edges = {leaf: counterparts[back_edges[leaf]] for leaf in leaves_of(owner) if leaf in back_edges}
        if not open_edges:
            break
        replace_placeholders(owner, open_edges)
    return owner

"""Finding the prediction in a model that was saved together with its training criteria."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from cntk._graph.nodes import COMBINE, Node
from cntk._graph.variables import Stored, Variable
from cntk._graph.walk import leaves_of, nodes_of


def predictions(root: Node, fed: Collection[str] = ()) -> list[Variable]:
    """The outputs that need no labels, or if there are none, what the criteria compare with the labels.

    An input holds labels if it is not in `fed`, never passes through weights, and only leads to single numbers.
    """
    nodes = [node for node in nodes_of(root) if node.primitive is not COMBINE]
    readers: dict[Variable, list[Node]] = defaultdict(list)
    for node in nodes:
        for operand in node.inputs:
            readers[operand].append(node)

    def downstream(starts: Iterable[Variable]) -> set[Variable]:
        reached = list(starts)
        seen = set(reached)
        for variable in reached:
            fresh = {output for node in readers[variable] for output in node.outputs} - seen
            seen |= fresh
            reached.extend(fresh)
        return seen

    inputs = [leaf for leaf in leaves_of(root) if not isinstance(leaf, Stored)]
    weighted = {output for node in nodes if any(map(_is_weight, node.inputs)) for output in node.outputs}
    labels = []
    for leaf in inputs:
        reached = downstream([leaf])
        judges = all(math.prod(output.shape) == 1 for output in root.outputs if output in reached)
        if judges and leaf.name not in fed and leaf.uid not in fed and reached.isdisjoint(weighted):
            labels.append(leaf)
    judged = downstream(labels if len(labels) < len(inputs) else ())
    computed = {variable for variable in downstream(inputs) - judged if variable.dynamic_axes}
    learnt = computed & downstream(weighted)
    compared = (
        output
        for node in nodes
        for output in node.outputs
        if output in learnt and any(reader.outputs[0] in judged for reader in readers[output])
    )
    return [output for output in root.outputs if output in computed] or list(compared)[:1]


def _is_weight(variable: Variable) -> bool:
    return variable.is_parameter or (variable.is_constant and sum(size > 1 for size in variable.shape) > 1)

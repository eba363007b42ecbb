"""Replacing placeholders in place, which is also how cycles come about."""

from __future__ import annotations

from collections.abc import Mapping

from cntk._graph.nodes import Node
from cntk._graph.variables import Variable
from cntk._graph.walk import settle


def replace_placeholders(root: Node, replacements: Mapping[Variable, Variable]) -> None:
    """Put each replacement where its placeholder is, also within the replacements, and infer types anew."""
    edits: list[Node] = []
    seen, waiting, found = {root}, [root], set()
    while waiting:
        node = waiting.pop()
        here = [operand for operand in node.inputs if operand.is_placeholder and operand in replacements]
        if here:
            edits.append(node)
            found.update(here)
        for operand in node.inputs:
            owner = replacements.get(operand, operand)._node
            if owner is not None and owner not in seen:
                seen.add(owner)
                waiting.append(owner)
    strangers = [variable for variable in replacements if variable not in found]
    if strangers:
        raise ValueError(f"{strangers[0]} is not a placeholder of this function, so it cannot be replaced.")

    for placeholder, replacement in replacements.items():
        replacement._spec = replacement._spec.over(placeholder._spec._replace(dtype=None))
    for node in edits:
        node.rewire([replacements.get(operand, operand) for operand in node.inputs])
    settle(root)

"""Replacing placeholders in place, which is also how cycles come about."""

from __future__ import annotations

from collections.abc import Mapping

from cntk._base.axes import BATCH, SEQUENCE, UNKNOWN_AXES
from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._graph.nodes import Node
from cntk._graph.variables import Variable
from cntk._graph.walk import leaves_of, settle


def replace_placeholders(root: Node, replacements: Mapping[Variable, Variable]) -> None:
    """Put each replacement where its placeholder is, also within the replacements, and infer types anew."""
    edits: list[Node] = []
    seen, waiting, found = {root}, [root], set()
    while waiting:
        node = waiting.pop()
        inputs = node.inputs
        here = [operand for operand in inputs if operand in replacements and operand.is_placeholder]
        if here:
            edits.append(node)
            found.update(here)
        for operand in inputs:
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


def inputs_for_placeholders(root: Node) -> dict[Variable, Variable]:
    """An input that can take the place of each open placeholder. Unknown dynamic axes become those of a sequence."""
    inputs = {}
    for leaf in leaves_of(root):
        if leaf.is_placeholder:
            if leaf.shape == UNKNOWN_SHAPE:
                raise ValueError(f"The shape of {leaf} is not known; apply the model to an input first.")
            axes = (BATCH, SEQUENCE) if leaf.dynamic_axes == UNKNOWN_AXES else leaf.dynamic_axes
            inputs[leaf] = Variable(leaf.shape, leaf.dtype, False, leaf.is_sparse, axes, leaf.name or leaf.uid)
    return inputs

"""New networks and functions from the nodes of an existing network."""

from __future__ import annotations

from collections.abc import Callable

from recntk.brainscript.networks.nodes import PARAMETER, Blueprint, Node, above, below
from recntk.brainscript.networks.operations import chosen

_TREATMENTS = ("learnable", "constant", "shared")


def cloner(inputs: list[Node], outputs: list[Node], parameters: str) -> Callable[[list[Node], str], list[Node]]:
    """A function that copies what lies between inputs and outputs onto other inputs, with a prefix for the names."""
    treatment = chosen("parameters", parameters, {word: word for word in _TREATMENTS})
    needed = below(outputs, inputs)
    for unused in set(inputs).difference(needed):
        raise ValueError(f"no output depends on the input {unused.name}")
    own = [node for node in needed if node.op == PARAMETER and treatment != "shared"]
    copied = [node for node in above(inputs + own, needed) if node not in inputs]

    def clone(given: list[Node], prefix: str) -> list[Node]:
        copies = {node: node.copy(f"{prefix}.{node.name}") for node in copied}
        others = copies | dict(zip(inputs, given, strict=True))
        for copy in copies.values():
            copy.inputs = [others.get(source, source) for source in copy.inputs]
            if treatment == "constant":
                copy.freeze()
        return [others.get(output, output) for output in outputs]

    return clone


def edited(blueprint: Blueprint, edit: Callable[[Node], Node], further_roots: list[Node]) -> Blueprint:
    """A network in which each node's readers read what `edit` gives for it. The readers are copies."""
    nodes = [node for _, node in sorted(blueprint.nodes.items())]
    replacements = {node: other for node in nodes if (other := edit(node)) is not node}
    copies = {node: node.copy(node.name) for node in above(replacements, nodes) if node not in replacements}
    replacements = copies | {node: copies.get(other, other) for node, other in replacements.items()}
    read = {source for node in nodes for source in node.inputs}
    grouped = [node for group in blueprint.groups.values() for node in group]
    return Blueprint([*grouped, *(node for node in nodes if node not in read), *further_roots], replacements)

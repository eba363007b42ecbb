"""Changing a graph: filling in placeholders in place, and copying it with some variables or nodes replaced."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from cntk._base.axes import BATCH, SEQUENCE, UNKNOWN_AXES
from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._graph.nodes import COMBINE, Node, make_node
from cntk._graph.specs import Spec
from cntk._graph.variables import Constant, Kind, Stored, Variable, placeholder_like
from cntk._graph.walk import infer_types, leaves_of, nodes_of

Rule = Callable[[Node, list[Variable]], Sequence[Variable]]
"""Given a node and its operands in the copy, returns what stands for each of its outputs there."""
_LEAF_COPIES: dict[str, Callable[[Stored], Variable]] = {
    "share": lambda leaf: leaf,
    "clone": lambda leaf: leaf._copy(),
    "freeze": lambda leaf: Constant._holding(leaf.get_value().deep_clone(), leaf.name),
}
"""What each cloning method makes of a parameter or constant. Inputs and placeholders are always made anew."""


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
    infer_types(root)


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


def clone(root: Node, method: str, substitutions: Mapping[Variable, Variable], follow: bool = True) -> Node:
    """Copy the graph below `root`, stopping at each substituted variable.

    A substitute may itself be computed from parts of the graph that get copied. With `follow`, it is then rebuilt on
    the copies; that costs a walk over all that lies behind it.
    """
    outputs = root.outputs
    replaced = [substitutions[output] for output in outputs if output in substitutions]
    if replaced and (root.primitive is not COMBINE or len(replaced) == len(outputs)):
        if len(replaced) != len(outputs):
            raise ValueError(f"Either all outputs of {root} or none of them can be substituted.")
        owner = replaced[0]._node
        return owner if owner is not None and owner.outputs == replaced else make_node(COMBINE, replaced)

    order = nodes_of(root, substitutions)
    operands = [node.inputs for node in order]
    copies: dict[Variable, Variable] = {}
    for inputs in operands:
        for leaf in inputs:
            if leaf._node is None and leaf not in substitutions and leaf not in copies:
                twin = _LEAF_COPIES[method](leaf) if isinstance(leaf, Stored) else _fresh(leaf)
                if twin is not leaf:
                    copies[leaf] = twin

    copied: set[Node | Variable] = {*copies, *order}
    entangled = {new: placeholder_like(new) for new in substitutions.values() if follow and _touches(new, copied)}
    back_edges: dict[Variable, Variable] = {}
    used: dict[Variable, Variable] = {}

    def counterpart(operand: Variable) -> Variable:
        if operand in substitutions:
            new = substitutions[operand]
            return used.setdefault(new, entangled[new]) if new in entangled else new
        if operand in copies or operand._node is None:
            return copies.get(operand, operand)
        if operand not in back_edges:
            back_edges[operand] = Variable._make(Kind.Placeholder, Spec(operand.shape))
        return back_edges[operand]

    new_nodes = []
    for node, inputs in zip(order, operands, strict=True):
        new_root = node.copy([counterpart(operand) for operand in inputs])
        new_nodes.append(new_root)
        if node.primitive is not COMBINE:
            copies.update(zip(node.outputs, new_root.outputs, strict=True))

    late = {stand_in: copies[operand] for operand, stand_in in back_edges.items()}
    late.update({stand_in: _rebuilt(new, method, copies) for new, stand_in in used.items()})
    if late:
        replace_placeholders(new_root, late)
    elif any(node.infer() for node in new_nodes):
        # A later node has told a parameter its shape after an earlier node had read it.
        infer_types(new_root)
    return new_root


def _fresh(leaf: Variable) -> Variable:
    return Variable._make(leaf._kind, leaf._spec, leaf.name)


def _touches(variable: Variable, copied: set[Node | Variable]) -> bool:
    owner = variable._node
    if owner is None:
        return variable in copied
    return not (copied.isdisjoint(nodes_of(owner)) and copied.isdisjoint(leaves_of(owner)))


def _rebuilt(variable: Variable, method: str, copies: Mapping[Variable, Variable]) -> Variable:
    owner = variable._node
    if variable in copies or owner is None:
        return copies[variable]
    # What the substitute alone brings along, such as an open placeholder, stays as it is.
    own = {leaf: leaf for leaf in leaves_of(owner) if not isinstance(leaf, Stored)}
    return clone(owner, method, {**own, **copies}, follow=False).outputs[owner.outputs.index(variable)]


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

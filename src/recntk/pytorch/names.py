"""Identifiers for the names in a model file. Only ASCII letters, digits and underscores get through."""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Collection, Sequence

from torch import nn

from cntk._graph.blocks import Block
from cntk._graph.nodes import Node
from cntk._graph.search import all_nodes
from cntk._graph.walk import nodes_of
from cntk._lower.lowering import resolved
from recntk.pytorch import helpers

LOCALS = frozenset(
    [*keyword.kwlist, *dir(builtins), *dir(helpers), *["self", "load", "load_file", "Model", "Path", "l", "O", "I"]]
) - {"input"}
"""What a variable cannot be called."""
ATTRIBUTES = frozenset([*keyword.kwlist, *dir(nn.Module()), "module"])
_LONGEST = 40
_FILLERS = re.compile(r"arrayOfFunctions|\.\w+Args\[\d+\]")
"""What BrainScript puts in the path of a node."""
_GENERATED = re.compile(r"(Placeholder|Input|Parameter|Constant|Block|AutoName|v)\d+")


def cleaned(name: str) -> str:
    """The words of a name joined by underscores, or nothing if it is too long or says nothing."""
    text = "_".join(re.findall(r"[A-Za-z0-9]+", _FILLERS.sub("", name)))
    return "" if len(text) > _LONGEST or _GENERATED.fullmatch(text) else text


def distinct(wishes: Sequence[tuple[str, str]], reserved: Collection[str]) -> list[str]:
    """An identifier for each pair of a label and a word to use without one. Equal ones are numbered."""
    bases = [
        f"{word}_{text}" if text[:1].isdigit() or text in reserved else text or word
        for text, word in ((cleaned(label), word) for label, word in wishes)
    ]
    counts, numbers, names = Counter(bases), Counter[str](), list[str]()
    taken = {*reserved, *bases}
    for base in bases:
        name = base
        while (counts[base] > 1 or base in reserved) and name in taken:
            numbers[base] += 1
            name = f"{base}{'_' * base[-1].isdigit()}{numbers[base]}"
        taken.add(name)
        names.append(name)
    return names


def layer_names(root: Node) -> dict[Node | None, str]:
    """For each node inside a block that has a name, that of the innermost such block; or else that of its alias."""
    nodes, names = all_nodes(root), dict[Node | None, str]()
    for block in reversed(nodes):
        if isinstance(block, Block) and (name := cleaned(block.name) or names.get(block)):
            names |= dict.fromkeys(nodes_of(block.body), name)
    aliases = (node for node in nodes if node.op_name == "NoOp" and not re.fullmatch(r"NoOp\d+", node.name))
    return {resolved(node.outputs[0])._node: cleaned(node.name) for node in aliases if node.name} | names

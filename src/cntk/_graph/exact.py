"""Exact blocks: ops that CNTK lacks, or has only with guards, and that a model from ONNX needs.

In the graph and in files each is an ordinary block, whose body is the nearest thing in CNTK's own primitives, so that
CNTK 2.7 opens and runs it. Lowering does not look into the body: the block is one instruction with its own kernel.
"""

from __future__ import annotations

from cntk._graph.blocks import Block
from cntk._graph.nodes import Node
from cntk._graph.variables import Variable
from cntk._graph.walk import nodes_of

ARITIES = {
    **dict.fromkeys(("Acosh", "Bfloat16", "Erf", "Integer", "Log", "Round", "RunningSum", "Sqrt"), 1),
    **dict.fromkeys(("Divide", "Fmod", "Index", "Pow", "Quotient", "WeightedSum"), 2),
}
PREFIX = "recntk."
"""What comes before an exact op's name in the name of its block and of its instruction."""
OPERAND = "recntk.operand"
"""The attribute that numbers the aliases by which a body reads its operands. Cloning may move an operand into it."""


def is_exact(node: Node | None) -> bool:
    """Whether a node is an exact block."""
    return isinstance(node, Block) and node.op_name.startswith(PREFIX) and node.op_name[len(PREFIX) :] in ARITIES


def operands_of(node: Node) -> list[Variable]:
    """What the instruction for a node reads."""
    if not isinstance(node, Block):
        return node.inputs
    found = {inner.attrs[OPERAND]: inner.inputs[0] for inner in nodes_of(node.body) if OPERAND in inner.attrs}
    if set(found) != set(range(ARITIES[node.op_name.removeprefix(PREFIX)])) or len(node.outputs) != 1:
        raise ValueError(f"The block {node.op_name} is damaged: it lacks an operand, or has several outputs.")
    return [found[index] for index in sorted(found)]

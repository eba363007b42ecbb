"""Replacing chosen ops throughout a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cntk._base.borrowed import borrowed
from cntk._function.function import Function
from cntk._graph.blocks import Block
from cntk._graph.nodes import COMBINE, Node
from cntk._graph.search import search_order
from cntk._graph.transforms import rewrite
from cntk._graph.variables import Variable, as_variable, placeholder_like

__all__ = ["convert"]
__getattr__ = borrowed(globals(), "C")


def convert(root_func: Function, filter: Callable[[Any], Any], converter: Callable[[Function], Any]) -> Function:
    """A model in which chosen ops, inside blocks too, are replaced.

    The result shares the original's inputs and parameters, and is the original itself if nothing matches.

    Args:
        root_func: The model.
        filter: Takes each op as a primitive `Function`, and says whether to replace it.
        converter: Takes such an op and builds what replaces it, on the op's `inputs` and with as many outputs.

    Examples:
        >>> model = C.relu(C.input_variable(2)) + 1
        >>> changed = C.misc.convert(model, lambda op: op.op_name == "ReLU", lambda op: C.abs(op.inputs[0]))
        >>> changed.eval(np.float32([[-2, 3]]))
        array([[3., 4.]], dtype=float32)
    """
    nodes = (item for item in search_order(root_func._node, -1) if isinstance(item, Node))
    chosen = {node for node in nodes if node.primitive is not COMBINE and filter(Function._primitive(node))}
    if not chosen:
        return root_func

    def with_converted_body(block: Block, operands: list[Variable]) -> Node:
        fresh = {formal: placeholder_like(formal) for formal in block.formals}
        bindings = list(zip(fresh.values(), operands[len(operands) - len(fresh) :], strict=True))
        for formal, actual in bindings:
            formal._actual = actual
        return Block(rewrite(block.body, rule, fresh), bindings, block.op_name, block._copied_attrs(), block.name)

    def rule(node: Node, operands: list[Variable]) -> Sequence[Variable]:
        if isinstance(node, Block) and not chosen.isdisjoint(search_order(node.body, -1)):
            twin = with_converted_body(node, operands)
        else:
            twin = node.copy(operands)
        if node not in chosen:
            return twin.outputs
        result = converter(Function._primitive(twin))
        outputs = result.outputs if isinstance(result, Function) else [as_variable(result)]
        if len(outputs) != len(node.outputs):
            raise ValueError(f"The converter made {len(outputs)} outputs for {node}, which has {len(node.outputs)}.")
        return outputs

    return Function._composite(rewrite(root_func._node, rule, {}))

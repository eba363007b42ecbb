"""Printing a graph."""

from __future__ import annotations

from cntk._function.function import Function
from cntk._graph.blocks import Block
from cntk._graph.search import all_nodes
from cntk._graph.variables import Variable, source_of

__all__ = ["dump_function", "dump_signature"]


def dump_signature(root: Function, tag: str | None = None) -> None:
    """Print the types of a function's arguments and results.

    Args:
        root: The function to print.
        tag: A text to put in front.

    Examples:
        >>> C.debugging.dump_signature(C.relu(C.input_variable(3, name="x")), "model")
        model: ReLU(x: Tensor[3]) -> Tensor[3]
    """
    print(f"{tag}: {root}" if tag else root)


def _title(variable: Variable) -> str:
    return f"{variable.name}@{variable.uid}" if variable.name else variable.uid


def dump_function(root: Function, tag: str | None = None) -> None:
    """Print the signature and then every leaf and op, those inside blocks too, with the type of each result.

    Args:
        root: The function to print.
        tag: A text to put in front.
    """
    dump_signature(root, tag)
    nodes = all_nodes(root._node)
    for operand in dict.fromkeys(source_of(operand) for node in nodes for operand in node.inputs):
        if not operand.is_output:
            print(f"  {_title(operand)}: {operand._type}")
    for node in nodes:
        results = ", ".join(f"{_title(output)}: {output._type}" for output in node.outputs)
        operands = ", ".join(_title(source_of(operand)) for operand in node.python_inputs())
        inside = f" is {', '.join(map(_title, node.body.outputs))}" if isinstance(node, Block) else ""
        print(f"  {results} = {node.op_name}({operands}){inside}")

"""From a graph to the dictionary of a v2 model."""

from __future__ import annotations

from typing import Any, BinaryIO

from cntk._base.dictionary import NDShape, SizeT
from cntk._base.shapes import CODE_OF_DTYPE
from cntk._formats.assembly import Model, Uids
from cntk._formats.v2 import schema
from cntk._formats.v2.dictionary import write_dictionary
from cntk._graph.blocks import Block
from cntk._graph.nodes import CUSTOM_ATTRIBUTES, Node
from cntk._graph.search import all_nodes
from cntk._graph.specs import Spec
from cntk._graph.user import UserNode
from cntk._graph.variables import Kind, Stored, Variable
from cntk._graph.walk import infer_types, leaves_of


def write_v2(file: BinaryIO, model: Model) -> None:
    """Write a model to an open binary file, straight from the parameters' storage."""
    infer_types(model.root)
    uids, nodes = Uids(), all_nodes(model.root)
    variables: dict[Variable, dict[str, Any]] = {}
    done: set[Node] = set()
    functions = []
    for node in nodes:
        for operand in node.inputs:
            if operand not in variables and operand._node not in done:
                variables[operand] = variable_record(operand, uids[operand])
        functions.append(function_record(node, uids))
        done.add(node)
    composite = composite_record(uids[model.root], model.name, model.uid or "CompositeFunction", uids)
    write_dictionary(file, {**composite, "inputs": list(variables.values()), "primitive_functions": functions})


def _header(kind: str, version: int, uid: str, name: str) -> dict[str, Any]:
    return {"version": SizeT(version), "type": kind, "uid": uid, **({"name": name} if name else {})}


def composite_record(root: str, name: str, uid: str, uids: Uids) -> dict[str, Any]:
    """The record of a graph or a block's body, whose last function has the uid `root`."""
    return {**_header("CompositeFunction", schema.GRAPH_VERSION, uids.fresh(uid), name), "root": root}


def variable_record(variable: Variable, uid: str) -> dict[str, Any]:
    """A leaf's record, or for an output that of the placeholder which cuts a cycle there."""
    kind, spec, value = variable._kind, variable._spec, {}
    if isinstance(variable, Stored):
        view = variable.get_value()
        spec, value = Spec(view.shape, view.dtype, (), spec.needs_gradient), {"value": view}
    elif kind is Kind.Output:
        kind, spec = Kind.Placeholder, Spec(spec.shape, spec.dtype, spec.axes)
    return {
        **_header("Variable", schema.VARIABLE_VERSION, uid, variable.name),
        "kind": SizeT(kind),
        "data_type": SizeT(CODE_OF_DTYPE[spec.dtype]),
        "dynamic_axis": list(spec.axes[::-1]),
        "is_sparse": spec.is_sparse,
        "needs_gradient": spec.needs_gradient,
        "shape": NDShape(spec.shape),
        **value,
    }


def function_record(node: Node, uids: Uids) -> dict[str, Any]:
    """The record of an op, a block or a user function."""
    operands = [uids[operand] for operand in node.inputs]
    if isinstance(node, UserNode):
        return {
            **_header(schema.USER_FUNCTION, 0, uids[node], node.name),
            "inputs": operands,
            "native": False,
            "user_defined_state": node.record(),
        }
    record = {
        **_header("PrimitiveFunction", schema.OP_VERSION, uids[node], node.name),
        "op": SizeT(node.primitive.code),
        "inputs": operands,
        "attributes": {key: value for key, value in node.attrs.items() if key != CUSTOM_ATTRIBUTES or value},
    }
    if isinstance(node, Block):
        # CNTK looks each placeholder up in the body, and crashes on one that the body does not read.
        read = set(leaves_of(node.body))
        bindings = [(formal, actual) for formal, actual in node.bindings if formal in read]
        record[schema.BLOCK_BODY] = composite_record(uids[node.body], node.body.name, "CompositeFunction", uids)
        record[schema.BLOCK_OP_NAME] = node.op_name
        record[schema.BLOCK_FORMALS] = [uids[formal] for formal, _ in bindings]
        record[schema.BLOCK_ACTUALS] = [uids[actual] for _, actual in bindings]
    return record

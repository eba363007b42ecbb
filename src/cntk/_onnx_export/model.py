"""From a graph to an ONNX model."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from cntk._graph.carried import carried
from cntk._graph.nodes import COMBINE, Node
from cntk._graph.transforms import clone, inputs_for_placeholders
from cntk._graph.variables import Stored
from cntk._graph.walk import leaves_of, nodes_of
from cntk._lower.lowering import lower, resolved
from cntk._lower.program import Loop, Program, Slot
from cntk._onnx.assembly import assemble, with_initializers
from cntk._onnx.builder import GraphBuilder, Value, check_opset
from cntk._onnx_export.loops import scan, standard_cell
from cntk._onnx_export.options import OLDEST_OPSET, Options
from cntk._onnx_export.ports import Ports, VariablePort, nested_outputs
from cntk._onnx_export.rules.table import translate
from cntk._onnx_export.scope import ExportBuilder, Scope, Unsupported, dtype_of
from cntk._values.sparse import Sparse

FIXED_WEIGHTS_KEY = "recntk.constants"
"""The key of a JSON list of the initializers that were constants and not parameters."""


class UnsupportedOps(ValueError, RuntimeError):
    """A model that has ops which cannot be written. CNTK raises RuntimeError for these."""


@dataclass
class Exported:
    """An ONNX model whose initializers are still arrays, and what its inputs and outputs stand for."""

    skeleton: onnx.ModelProto
    arrays: dict[str, np.ndarray]
    inputs: list[VariablePort]
    outputs: list[VariablePort]
    is_random: bool
    """Whether it draws random numbers, which will not be the source's."""

    def whole(self) -> onnx.ModelProto:
        """The model with all its initializers in it."""
        return with_initializers(self.skeleton, self.arrays)


def _labels(root: Node, program: Program) -> dict[Slot, list[str]]:
    """The names of the ops and layers that are not inside a block."""
    computed = (slot for step in program.instructions() for slot in step.outputs)
    slots = {slot.origin: slot for slot in (*program.arguments.values(), *program.stored.values(), *computed)}
    labels: dict[Slot, list[str]] = {}
    for node in nodes_of(root):
        found = [slots[origin] for origin in map(resolved, node.outputs) if origin in slots]
        if node.name and found:
            labels.setdefault(found[0], []).append(node.name)
    return labels


def _readers(program: Program) -> dict[Slot, list[tuple[str, int]]]:
    readers = defaultdict(list)
    for op, slots in [*((step.op, step.inputs) for step in program.instructions()), (COMBINE.name, program.results)]:
        for place, slot in enumerate(slots):
            readers[slot].append((op, place))
    return readers


def _weight(graph: GraphBuilder, variable: Stored, slot: Slot) -> Value:
    data = variable.get_value().host()
    array = np.asarray(data.toarray() if isinstance(data, Sparse) else data, dtype_of(slot)).reshape(slot.shape)
    return graph.weight(array, variable.name or variable.uid, variable.is_parameter)


def _translate_steps(scope: Scope, program: Program) -> None:
    for step in program.steps:
        if not isinstance(step, Loop):
            translate(scope, step)
        elif not standard_cell(scope, step):
            try:
                scan(scope, step)
            except Unsupported as error:
                scope.refuse(f"a recurrence {error}", step.outputs)
    if scope.refused:
        listed = ", ".join(f"{title} ({count})" for title, count in sorted(Counter(scope.refused).items()))
        raise UnsupportedOps(f"The model has ops that cannot be written in ONNX: {listed}.")


def _uid_table(ports: Ports) -> str:
    """The graph's description, in which CNTK 2.7 tells the name that each uid got."""
    pairs = [(v.uid, port.name) for port in (*ports.inputs, *ports.outputs) for v in nested_outputs(port.variable)]
    return "<<<Uid, ONNXNodeName>>> pair: " + "".join(f"<<<{uid}, {name}>>> " for uid, name in pairs)


def export(root: Node, options: Options) -> Exported:
    """The graph below `root` in ONNX. Its labels and preprocessing become metadata."""
    check_opset(options.opset, OLDEST_OPSET)
    travelling = carried(root)
    if inputs := inputs_for_placeholders(root):
        root = clone(root, "share", inputs)
    program = lower(root.outputs)
    with closing(ExportBuilder(options.opset)) as graph:
        scope = Scope(graph, _readers(program), _labels(root, program), options.classic)
        ports = Ports(scope, options)
        ports.add_inputs({leaf: program.arguments[leaf] for leaf in leaves_of(root, True) if leaf in program.arguments})
        for variable, slot in program.stored.items():
            scope.define(slot, _weight(graph, variable, slot))
        _translate_steps(scope, program)
        ports.add_outputs(root.outputs, program.results)
        model, arrays, fixed = assemble(
            graph,
            root.name if root.name and root.primitive is not COMBINE else "CNTKGraph",
            [ports.values[port.name] for port in ports.inputs],
            [(port.name, ports.values[port.name]) for port in ports.outputs],
        )
    ports.describe(model.graph)
    model.graph.doc_string = _uid_table(ports) if options.classic else ""
    helper.set_model_props(model, travelling | ({FIXED_WEIGHTS_KEY: json.dumps(fixed)} if fixed else {}))
    is_random = any(step.op == "RandomDistribution" for step in program.instructions())
    return Exported(model, arrays, ports.inputs, ports.outputs, is_random)

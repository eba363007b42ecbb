"""From a finished graph to an ONNX model, by way of onnx-ir's passes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx_ir.passes.common import CommonSubexpressionEliminationPass, NameFixPass, RemoveUnusedNodesPass

from cntk._onnx.arrays import reshape
from cntk._onnx.builder import UNNAMED, GraphBuilder, Value, apply

_PIN = "pinned"
"""An attribute that makes a node differ from all others while equal ones are merged."""


class Assembled(NamedTuple):
    """A model whose initializers are still arrays, so that they can go to a file without being copied."""

    skeleton: onnx.ModelProto
    arrays: dict[str, np.ndarray]
    fixed: list[str]
    """The names of the weights that are not learnable."""


def with_initializers(skeleton: onnx.ModelProto, arrays: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """A copy of a model, with the arrays in it."""
    model = onnx.ModelProto()
    model.CopyFrom(skeleton)
    for name, array in arrays.items():
        model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
    return model


def _remove_unused(model: ir.Model, graph: GraphBuilder) -> None:
    """The pass counts the nodes of a body that is gone among the readers of values, so those are detached."""
    while True:
        RemoveUnusedNodesPass()(model)
        if not graph.bodies or not (gone := graph.bodies.keys() - set(model.graph.subgraphs())):
            return
        for body in gone:
            del graph.bodies[body]
            for node in body:
                node.resize_inputs(0)


def _join_biases(body: ir.Graph, graph: GraphBuilder) -> None:
    """Give a convolution the constant that is added to each of its channels."""
    for node in body:
        x, bias = graph.values[node.outputs[0]].made_by("Add") or (None, None)
        if not x or not bias or bias.array is None or len(x.made_by("Conv", "ConvTranspose")) != 2:
            continue
        convolution, per_channel = x.raw.producer(), (x.shape[1], *[1] * (x.rank - 2))
        is_own = convolution and convolution.graph is body and len(x.raw.uses()) == 1 and not x.raw.is_graph_output()
        if convolution and is_own and bias.shape in (per_channel, (1, *per_channel)):
            flat = reshape(bias, [-1])
            graph.values[flat.raw], x.name = flat, node.outputs[0].name or ""
            convolution.resize_inputs(3)
            convolution.replace_input_with(2, flat.raw)
            node.outputs[0].replace_all_uses_with(x.raw, replace_graph_outputs=True)
            body.remove(node, safe=True)


def _merge_equal(body: ir.Graph, graph: GraphBuilder) -> None:
    pinned = [node for node in body if any(graph.values[x].pinned for x in node.outputs)]
    for number, node in enumerate(pinned):
        node.attributes[_PIN] = ir.AttrInt64(_PIN, number)
    CommonSubexpressionEliminationPass()(ir.Model(body, ir_version=onnx.IR_VERSION))
    for node in pinned:
        del node.attributes[_PIN]


def _describe(body: ir.Graph, ports: Sequence[Value]) -> None:
    for raw, x in zip([*body.inputs, *body.outputs], ports, strict=True):
        raw.dtype = ir.DataType.from_numpy(x.dtype)
        raw.shape = ir.Shape(None if str(size).startswith(UNNAMED) else size for size in x.shape)


def _fix_names(model: ir.Model, graph: GraphBuilder, outputs: Mapping[Value, str], constants: Iterable[Value]) -> None:
    """Make names unique. A node is called like its first output, or keeps the name that a port takes from that.

    The pass keeps names apart only within a scope, so bodies get a prefix, and all else poses as an output meanwhile.
    """
    main, titles = model.graph, {}
    prefixes = {body: f"body_{number}/" for number, body in enumerate(graph.bodies)}
    for body, prefix in prefixes.items():
        for raw in (*body.inputs, *(raw for node in body for raw in node.outputs)):
            raw.name = f"{prefix}{raw.name}"
    for raw, (x, name) in zip(main.outputs, outputs.items(), strict=True):
        if raw.name != name and (x.pinned or raw.name != x.op.lower()):
            titles[raw] = ir.Value(name=raw.name)
        raw.name = name
    main.outputs.extend([*(x.raw for x in constants), *titles.values()])
    NameFixPass()(model)
    while len(main.outputs) > len(outputs):
        main.outputs.pop()
    for body, prefix in {main: "", **prefixes}.items():
        for node in body:
            node.name = str(titles.get(node.outputs[0], node.outputs[0]).name).removeprefix(prefix)


def assemble(
    graph: GraphBuilder, title: str, inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]]
) -> Assembled:
    """The model that computes the named `outputs`. The graph's notes become its doc string."""
    results: dict[Value, str] = {}
    for name, x in outputs:
        results[x if x.op and x not in results else apply("Identity", x)] = name
    main = ir.Graph([x.raw for x in inputs], [x.raw for x in results], nodes=graph.nodes, name=title)
    version = helper.find_min_ir_version_for([helper.make_opsetid("", graph.opset)])
    notes = "\n".join(dict.fromkeys(graph.notes))
    model = ir.Model(main, ir_version=version, producer_name="ReCNTK", doc_string=notes)

    _remove_unused(model, graph)
    for body, ports in [(main, [*inputs, *results]), *reversed(graph.bodies.items())]:
        _join_biases(body, graph)
        _merge_equal(body, graph)
        _describe(body, ports)

    read = (graph.values.get(raw) for node in itertools.chain(main, *graph.bodies) for raw in node.inputs if raw)
    constants = {x: x.array for x in read if x and x.array is not None}
    literals = [x for x in constants if graph.keeps_weights and not x.stored and x.dtype.kind == "f"]
    for x in reversed(literals):
        value = ir.AttrTensor("value", ir.Tensor(constants.pop(x)))
        main.insert_before(main[0], ir.Node("", "Constant", [], [value], outputs=[x.raw]))
    _fix_names(model, graph, results, constants)
    main.opset_imports[""] = graph.opset  # Only now: with it, the first pass also trims outputs and adds attributes.
    arrays = {x.name: array for x, array in constants.items()}
    return Assembled(ir.to_proto(model), arrays, [x.name for x in constants if x.stored and not x.learnable])

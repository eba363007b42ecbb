"""Bringing an old file into the form that ONNX Runtime, the import and the compiler all take.

ONNX's own converter refuses most files from before opset 7, and every op that has been retired.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import itertools
import json
import math
from collections.abc import Iterator

import onnx
from onnx import helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError, infer_node_outputs

from cntk._onnx.graphs import all_nodes, metadata_of, needed_nodes, op_of, opset_of, subgraphs
from cntk._onnx.old_ops import OPSET, RULES, UNUSED, OldNode

_IR_VERSION = 5
"""The one that came with `OPSET`. From 4 on, weights are not listed as inputs."""
_FIELD_TYPES = {"f": "FLOAT", "i": "INT", "s": "STRING", "t": "TENSOR", "g": "GRAPH"}
_FIELD_TYPES |= {name: name.upper() for name in ("floats", "ints", "strings", "tensors", "graphs")}
_LONGEST_SETTING = 64
"""A constant with more elements is no shape and no list of axes."""
_ZIP_MAP = "ai.onnx.ml.ZipMap"


def _with_types(attributes: list[onnx.AttributeProto]) -> Iterator[onnx.AttributeProto]:
    """The first files leave an attribute's type to be told from the field that is set. An empty list has none."""
    for attribute in attributes:
        for field, _ in attribute.ListFields():
            if not attribute.type and field.name in _FIELD_TYPES:
                attribute.type = getattr(onnx.AttributeProto, _FIELD_TYPES[field.name])
        if attribute.type:
            yield attribute


class _Upgrade:
    """Rewrites a model's nodes in order, and infers the types that rules need as it goes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._opset = opset_of(model)
        self._versions = {entry.domain: entry.version for entry in model.opset_import if entry.domain != "ai.onnx"}
        self._versions[""] = max(self._opset, OPSET)
        is_early_cntk = not model.opset_import and model.producer_version == "2.4"  # Samples changed the name.
        self._is_from_cntk = model.producer_name == "CNTK" or is_early_cntk
        self._taken = {name for node in all_nodes(model.graph.node) for name in (*node.input, *node.output)}
        self._types = collections.ChainMap[str, onnx.TypeProto]()
        self._constants = collections.ChainMap[str, onnx.TensorProto]()
        self._rewrite_graph(model.graph)
        model.ir_version = max(model.ir_version, _IR_VERSION)
        model.ClearField("opset_import")
        model.opset_import.extend(itertools.starmap(helper.make_opsetid, self._versions.items()))

    def _new_name(self, stem: str) -> str:
        name = next(name for number in itertools.count() if (name := f"{stem}/{number}") not in self._taken)
        self._taken.add(name)
        return name

    def _rewrite_graph(self, graph: onnx.GraphProto) -> None:
        outer = self._types, self._constants
        declared = {info.name: info.type for info in (*graph.value_info, *graph.input)}
        self._types, self._constants = self._types.new_child(declared), self._constants.new_child()
        for tensor in graph.initializer:
            self._note_constant(tensor.name, tensor)
        for node in graph.node:
            typed = [*_with_types(list(node.attribute))]
            if len(typed) < len(node.attribute):
                node.ClearField("attribute")
                node.attribute.extend(typed)
        ordered = needed_nodes(graph.node, [name for node in graph.node for name in node.output])[0]
        nodes = [self._inferred(new) for node in ordered for new in self._rewritten(node)]
        stored = {tensor.name for tensor in graph.initializer}
        inputs = [info for info in graph.input if info.name not in stored]
        for field in ("node", "input", "value_info"):
            graph.ClearField(field)
        graph.node.extend(nodes)
        graph.input.extend(inputs)
        for output in graph.output:  # Early exporters declare ranks and types that the graph does not give.
            found, given = self._types.get(output.name, output.type).tensor_type, output.type.tensor_type
            if found.HasField("shape") and len(found.shape.dim) != len(given.shape.dim):
                given.shape.CopyFrom(found.shape)
            if found.elem_type:
                given.elem_type = found.elem_type
        self._types, self._constants = outer

    def _note_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if math.prod(tensor.dims) <= _LONGEST_SETTING and tensor.data_location != onnx.TensorProto.EXTERNAL:
            self._constants[name] = tensor

    def _inferred(self, node: onnx.NodeProto) -> onnx.NodeProto:
        self._versions.setdefault(node.domain, 1)
        if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            self._note_constant(node.output[0], node.attribute[0].t)
        elif onnx.defs.has(node.op_type, self._versions[node.domain], node.domain):
            schema = onnx.defs.get_schema(node.op_type, self._versions[node.domain], node.domain)
            data = {name: self._constants[name] for name in node.input if name in self._constants}
            with contextlib.suppress(KeyError, ValueError, InferenceError, ValidationError):
                types = {name: self._types[name] if name else onnx.TypeProto() for name in node.input}
                for name, found in infer_node_outputs(schema, node, types, data).items():
                    if found.tensor_type.HasField("shape") or name not in self._types:
                        self._types[name] = found
        return node

    def _rewritten(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        """A node that cannot be rewritten moves to a domain of its own, so that nothing takes it for today's op."""
        for graph in subgraphs(node):
            self._rewrite_graph(graph)
        op = op_of(node)
        rules = [rule for until, rule in RULES.get(op, ()) if self._opset < until]
        if op == node.op_type:
            node.domain = ""
        if not rules and (node.domain or not any(attribute.name in UNUSED for attribute in node.attribute)):
            return [node]
        try:
            values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            attrs = {key: value.decode() if isinstance(value, bytes) else value for key, value in values.items()}
            new_name = functools.partial(self._new_name, node.output[0])
            facts = self._opset, self._is_from_cntk, self._types, self._constants
            old = OldNode(op, [*node.input], attrs, *facts, new_name)
            for rule in rules:
                rule(old, *old.inputs)
            kept = {key: value for key, value in old.attrs.items() if key not in UNUSED and value != []}
            return [*old.before, helper.make_node(old.op, old.inputs, node.output, node.name, **kept)]
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError):
            node.domain = f"opset{self._opset}"
            return [node]


def _is_old(model: onnx.ModelProto) -> bool:
    opset, ops = opset_of(model), {op_of(node) for node in all_nodes(model.graph.node)}
    if opset < 9:  # The Scan of opset 8 has a batch axis, and no counterpart in a later one.
        return "Scan" not in ops and not model.functions
    is_retired = any(until == math.inf for op in ops for until, _ in RULES.get(op, ()))
    return is_retired or (opset < OPSET and ("ThresholdedRelu" in ops or model.producer_name == "CNTK"))


def _final_maps(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    outputs = {output.name for output in graph.output}
    return [node for node in graph.node if op_of(node) == _ZIP_MAP and node.input and outputs.intersection(node.output)]


def _end_in_scores(model: onnx.ModelProto) -> None:
    """Have a classifier give its scores in place of the best label and a map, and carry the labels as metadata."""
    graph, maps = model.graph, _final_maps(model.graph)
    outputs = {output.name: output for output in graph.output}
    for node in maps:
        labels = [label.decode(errors="replace") for attribute in node.attribute for label in attribute.strings]
        labels += [str(label) for attribute in node.attribute for label in attribute.ints]
        if len(maps) == 1 and "recntk.labels" not in metadata_of(model):
            model.metadata_props.add(key="recntk.labels", value=json.dumps(labels))
        scores = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, len(labels)])
        outputs[node.output[0]].type.CopyFrom(scores)
        node.op_type, node.domain = "Identity", ""
        node.ClearField("attribute")
    label_types = (onnx.TensorProto.STRING, onnx.TensorProto.INT64)
    kept = [output for output in outputs.values() if output.type.tensor_type.elem_type not in label_types]
    described = [info for info in graph.value_info if info.name not in outputs]
    graph.ClearField("output")
    graph.output.extend(kept)
    graph.ClearField("value_info")
    graph.value_info.extend(described)


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy without what is old and without maps, or the model itself if it has neither. Tensors keep their names."""
    is_old, has_maps = _is_old(model), bool(_final_maps(model.graph))
    model = copy.copy(model) if is_old or has_maps else model
    if has_maps:
        _end_in_scores(model)
    if is_old:
        _Upgrade(model)
    return model

"""Going through a graph's nodes and applying their rules. Ops without a rule are replaced by their definitions."""

from __future__ import annotations

import collections
import inspect
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from cntk import ops
from cntk._graph.variables import Variable
from cntk._onnx.files import array_of, attribute_value, dense_array_of
from cntk._onnx.graphs import all_nodes, metadata_of, needed_nodes, op_of, opset_of
from cntk._onnx_import.rules import RULES, OnnxNode
from cntk._onnx_import.sizes import DynamicAxisError
from cntk._onnx_import.tensors import Tensor, each, known

MAX_DEPTH = 32
"""How deeply subgraphs and functions may nest."""
MAX_NODES = 1_000_000
"""The most nodes of a model, with its functions written out and its counted loops unrolled."""

_WEIGHT_READERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Gather", "Transpose", "Reshape", "LSTM", "GRU", "RNN")


def _schema(node: onnx.NodeProto, opset: int) -> Any:
    """The standard's entry for an op, if that defines it by other ops."""
    if op_of(node) != node.op_type or not onnx.defs.has(node.op_type, opset):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def _functions(model: onnx.ModelProto) -> dict[tuple[str, str, str], onnx.FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def unsupported_ops(model: onnx.ModelProto) -> collections.Counter[str]:
    """The ops that have neither a rule nor a definition, with their counts."""
    functions, opset = _functions(model), opset_of(model)
    nodes = needed_nodes(model.graph.node, [output.name for output in model.graph.output])[0]
    nodes += [node for function in model.functions for node in function.node]
    return collections.Counter(
        op_of(node)
        for node in all_nodes(nodes)
        if op_of(node) not in RULES
        and (node.domain, node.op_type, node.overload) not in functions
        and not _schema(node, opset)
    )


class Attempt:
    """What all scopes share during one attempt to import a model."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None, folds: bool) -> None:
        self.folder, self.functions = folder, _functions(model)
        self.folds = folds
        """Whether arithmetic on stored floats is done at once."""
        self.producer = model.producer_name
        self.fixed = set(json.loads(metadata_of(model).get("recntk.constants", "[]")))
        """The initializers that were constants in the CNTK model from which this one was made."""
        self.named: set[Variable] = set()
        self.nodes_left = MAX_NODES
        readers = [node for node in all_nodes(model.graph.node) if node.op_type in _WEIGHT_READERS]
        counts = collections.Counter(name for node in readers for name in node.input[:4])
        self.tied = {name for name, count in counts.items() if count > 1}
        """Weights that several layers share. Each must stay one parameter, however a layer rearranges it."""

    def is_merged(self, x: Tensor) -> bool:
        """Whether a weight may stand for several. PyTorch stores those that are still all ones or zeros only once."""
        is_vector = x.is_known and x.is_stored and x.rank == 1
        return self.producer == "pytorch" and is_vector and len(set(x.array.tolist())) == 1

    def spend(self, nodes: int) -> None:
        """Count nodes against the limit."""
        self.nodes_left -= nodes
        if self.nodes_left < 0:
            raise ValueError(f"the model has more than {MAX_NODES} nodes once it is written out")

    def label(self, x: Tensor, name: str) -> Tensor:
        """Give a name to the op that computes a tensor, or to an alias if that op has had its turn."""
        variable = x.variable
        node = variable._node
        if name and (node is None or variable in self.named or len(node.outputs) > 1):
            x = Tensor(x.dims, x.dtype, ops.alias(variable, name).output, x.value)
        elif name and node is not None:
            node.name = variable._name = name
        if name:
            self.named.add(x.variable)
        return x


class Scope:
    """The tensors of one graph or function body, by name."""

    def __init__(self, attempt: Attempt, opset: int, outer: Scope | None = None, depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"its subgraphs and functions nest more than {MAX_DEPTH} deep")
        self.attempt, self._opset, self._depth = attempt, opset, depth
        self._values: collections.ChainMap[str, Tensor] = outer._values.new_child() if outer else collections.ChainMap()
        self._arguments: Mapping[str, onnx.AttributeProto] = outer._arguments if outer else {}
        self._absent: frozenset[str] = outer._absent if outer else frozenset([""])
        """The names of inputs that were left out."""
        self._is_definition: bool = outer._is_definition if outer else False

    def run(self, graph: onnx.GraphProto, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """The outputs of a graph."""
        nodes, read = needed_nodes(graph.node, [output.name for output in graph.output])
        folder = self.attempt.folder
        arrays = {held.name: array_of(held, folder) for held in graph.initializer if held.name in read}
        arrays |= {held.values.name: dense_array_of(held, folder) for held in graph.sparse_initializer}
        for name, array in arrays.items():
            self._values[name] = self.stored(known(array, None, name, is_stored=True))
        self._values.update(inputs)
        return self._run(nodes, read, [output.name for output in graph.output])

    def stored(self, x: Tensor) -> Tensor:
        """A tensor that the file holds, put into the graph at once if it must not be folded."""
        if not x.is_float or 0 in x.dims:
            return x
        x.is_fixed = x.name in self.attempt.fixed
        if not self.attempt.folds:
            return Tensor(x.dims, x.dtype, x.variable, x.value, x.name)
        is_tied = x.name in self.attempt.tied and x.is_stored and x.rank and not self.attempt.is_merged(x)
        return x.learned() if is_tied else x

    def run_subgraph(self, graph: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of a subgraph, which sees this scope's tensors."""
        if len(inputs) != len(graph.input):
            raise ValueError(f"its subgraph takes {len(graph.input)} inputs and is given {len(inputs)}")
        self.attempt.spend(1)
        inner = Scope(self.attempt, self._opset, self, self._depth + 1)
        return inner.run(graph, {formal.name: x for formal, x in zip(graph.input, inputs, strict=True)})

    def _get(self, name: str) -> Tensor:
        if name not in self._values:
            raise ValueError(f"nothing computes the tensor {name!r} before it is read")
        x = self._values[name]
        return x.knowing(x.array) if self.attempt.is_merged(x) else x

    def _run(self, nodes: Sequence[onnx.NodeProto], read: set[str], results: Sequence[str]) -> list[Tensor]:
        self.attempt.spend(len(nodes))
        for node in nodes:
            try:
                self._step(node, read)
            except (ValueError, RuntimeError, TypeError, LookupError, ArithmeticError) as error:
                cause = f"the attribute {error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
                kind = DynamicAxisError if isinstance(error, DynamicAxisError) else ValueError
                raise kind(f"the {op_of(node)} node {node.name or node.output[0]!r}: {cause}") from error
        return [self._get(name) for name in results]

    def _attributes(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        found = {a.name: self._arguments.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
        return {name: attribute for name, attribute in found.items() if attribute is not None}

    def _step(self, node: onnx.NodeProto, read: set[str]) -> None:
        inputs: list[Any] = [self._values.get(name) if name in self._absent else self._get(name) for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        wanted, op = [name in read for name in node.output], op_of(node)
        if op in RULES:
            attrs = {name: attribute_value(held, self.attempt.folder) for name, held in self._attributes(node).items()}
            seen = OnnxNode(op, attrs, inputs, wanted, self._opset, self)
            try:
                inspect.signature(RULES[op]).bind(seen, *inputs)
            except TypeError:
                raise ValueError(f"it cannot have {len(inputs)} inputs") from None
            made = RULES[op](seen, *inputs)
        else:
            made = self._expand(node, inputs, wanted)
        results = [made] if isinstance(made, Tensor) else list(made)
        label = "" if self._is_definition else node.name
        for index, name in enumerate(node.output):
            if not wanted[index]:
                continue
            x = results[index] if index < len(results) else None
            if x is None:
                raise ValueError(f"its output {index} is not supported")
            if not x.is_known and op != "Constant":
                x = each("recntk.Bfloat16", x) if x.dtype.name == "bfloat16" and x.value is None else x
                x, label = self.attempt.label(x, label), ""
            x.name = x.name or name
            self._values[name] = x

    def _definition(self, node: onnx.NodeProto, inputs: list[Any]) -> tuple[onnx.FunctionProto, dict[str, Any]]:
        """The body of an op that has no rule, and the defaults of its attributes."""
        function = self.attempt.functions.get((node.domain, node.op_type, node.overload))
        if function is not None:
            return function, {attribute.name: attribute for attribute in function.attribute_proto}
        schema = _schema(node, self._opset)
        if schema is None:
            raise ValueError("this op is not supported")
        defaults = {name: held.default_value for name, held in schema.attributes.items() if held.default_value.name}
        if schema.has_function:
            return schema.function_body, defaults
        types = [
            helper.make_tensor_type_proto(
                helper.np_dtype_to_tensor_dtype(x.dtype), [dim if isinstance(dim, int) else None for dim in x.dims]
            )
            if x is not None
            else onnx.TypeProto()
            for x in inputs
        ]
        plain = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
        for name, attribute in self._attributes(node).items():
            plain.attribute.append(attribute)
            plain.attribute[-1].name = name
        body = schema.get_context_dependent_function(plain.SerializeToString(), [t.SerializeToString() for t in types])
        return onnx.FunctionProto.FromString(body), defaults

    def _expand(self, node: onnx.NodeProto, inputs: list[Any], wanted: list[bool]) -> list[Tensor | None]:
        function, defaults = self._definition(node, inputs)
        inner = Scope(self.attempt, opset_of(function, self._opset), None, self._depth + 1)
        given = {name: x for name, x in zip(function.input, inputs, strict=False) if x is not None}
        inner._values.update(given)
        inner._arguments, inner._is_definition = defaults | self._attributes(node), True
        inner._absent = frozenset(["", *function.input]) - given.keys()
        names = [name for name, is_wanted in zip(function.output, wanted, strict=False) if is_wanted]
        results = dict(zip(names, inner._run(*needed_nodes(function.node, names), names), strict=True))
        return [results.get(name) for name in function.output]

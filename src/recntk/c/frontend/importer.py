"""Walks an ONNX graph whose input shapes are fixed, folding what is constant and applying a rule to the rest."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cntk._onnx.files import attribute_value
from cntk._onnx.graphs import needed_nodes, op_of, opset_of, subgraphs
from cntk._onnx.runtime import evaluate_node
from recntk.c.frontend.builder import Builder, as_view
from recntk.c.frontend.rules import RULES, Node
from recntk.c.frontend.rules.quantized import Levels, apply_rule, result_type
from recntk.c.frontend.streaming import Seen
from recntk.c.ir import BYTE_LIMIT, FLOAT32, Argument, Buffer, Loop, Program, Shape, Tensor, View

LIMIT = 2**24
"""float32 tells apart all integers below this."""

_SUMS = {"Gemm", "MatMul", "ReduceMean", "ReduceSum"}
"""Terms may cancel, so the size of the result says nothing of the partial sums."""
_ARITHMETIC = {"Abs", "Add", "Div", "Mod", "Mul", "Neg", "Pow", "PRelu", "Sub", "ReduceProd", "ReduceSumSquare", *_SUMS}
_ARITHMETIC |= {"Cast", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"}
_SQUARES = {"ReduceL2": "ReduceSumSquare", "ReduceMean": "ReduceSum"}


def is_large(x: Tensor | None) -> bool:
    """Whether a tensor is a constant with integers that float32 may round."""
    return isinstance(x, np.ndarray) and x.dtype.kind in "iu" and bool((abs(x.astype(float)) > LIMIT).any())


def checked(b: Builder, x: View, dtype: np.dtype, source: str) -> View:
    """`x` as an integer type has it. If it is too large to be exact, the prediction is refused."""
    limits, is_narrow = np.iinfo(dtype), dtype.itemsize <= 2
    low = 1 - LIMIT if is_narrow or limits.min else 0
    reason = f"{source} gives an {dtype} that is NaN or beyond 2^24, and compiled code holds integers in float32"
    return b.whole(x, low, LIMIT - 1, reason, *((limits.min, 2**limits.bits) if is_narrow else ()))


def exact_result(
    b: Builder, op: str, inputs: Sequence[Tensor | None], result: Any, dtype: np.dtype, apply: Callable[..., Any]
) -> Any:
    """A node's integer result, checked if it may have grown. `apply` runs an op in the node's place."""
    has_large = any(map(is_large, inputs[:1] if op in ("Gather", "Slice", "Reshape") else inputs))
    if has_large and op in ("Add", "Sub", "Mod", "Gemm"):
        raise ValueError(f"it has an {dtype} constant beyond 2^24, and compiled code holds integers in float32")
    if not isinstance(result, View) or not (has_large or op in _ARITHMETIC):
        return result
    if op in _SUMS or op in _SQUARES:
        count = 1 if op.startswith("Reduce") else len(inputs)
        sizes = [b.apply("Abs", x) if isinstance(x, View) else x if x is None else abs(x) for x in inputs[:count]]
        bound = apply(_SQUARES.get(op, op), *sizes, *inputs[count:])
        result = b.apply("Where", b.apply("Less", b.apply("Abs", bound), LIMIT), b.apply("Trunc", result), np.nan)
    return checked(b, result, dtype, b.label)


ELEMENT_LIMIT = BYTE_LIMIT // FLOAT32.itemsize

_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
_NEVER_FOLDED = {"Identity", "Shape", "Size", "If", "Scan"}
_GIVE_INTEGERS = {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf"}
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)


class NodeError(ValueError):
    """A node cannot be compiled. The message names it."""


def live_nodes(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs depend on, in order, and every name that is read."""
    return needed_nodes(graph.node, [output.name for output in graph.output])


def unsupported_ops(graph: onnx.GraphProto, varying: Collection[str]) -> Counter[str]:
    """Count the ops that have no rule and cannot be folded, given the names that change at run time."""
    varying, found = set(varying), Counter[str]()
    for node in live_nodes(graph)[0]:
        bodies = subgraphs(node)
        for body in bodies:
            found += unsupported_ops(body, varying | {value.name for value in body.input})
        if op_of(node) != node.op_type and op_of(node) not in RULES:
            found[op_of(node)] += 1
        elif bodies or node.op_type in _RANDOM or not varying.isdisjoint(node.input):
            if op_of(node) not in RULES and node.op_type != "CastLike":
                found[node.op_type] += 1
        else:
            continue
        if node.op_type not in ("Shape", "Size"):
            varying.update(filter(None, node.output))
    return found


class Importer:
    """Turns one model into a program. The recurrences in `streaming` keep state, and nodes in `rules` get those."""

    def __init__(
        self, model: onnx.ModelProto, streaming: Collection[str] = (), rules: Mapping[str, Callable[..., Tensor]] = {}
    ) -> None:
        self.model, self.streaming, self.rules = model, streaming, rules
        self.opset = opset_of(model, 0)
        self.builder = Builder()
        self.lengths: dict[str, int] = {}
        """The length of each recurrence's sequence, by the node's outputs."""
        self.seen: dict[str, Seen] = {}
        self._types: dict[str, int] = {}
        self._levels: dict[str, Levels] = {}

    def run(self, shapes: Mapping[str, Shape]) -> Program:
        """Compile the inputs in `shapes` to the model's outputs."""
        b, graph = self.builder, self.model.graph
        inputs = [Argument(name, shape, Buffer(math.prod(shape), "input")) for name, shape in shapes.items()]
        self._types.update((value.name, value.type.tensor_type.elem_type) for value in graph.input)
        results = self._run_graph(graph, ChainMap({port.name: self._input(port) for port in inputs}))
        outputs = []
        for value, result in zip(graph.output, results, strict=True):
            if not 0 < result.size <= ELEMENT_LIMIT:
                raise ValueError(f"output {value.name!r} has shape {result.shape}, which is empty or too large")
            if is_large(result):
                raise ValueError(f"output {value.name!r} has integers beyond 2^24, which float32 lacks")
            b.label = f"output {value.name}"
            outputs.append(Argument(value.name, result.shape, Buffer(result.size, "output")))
            b.write(View.dense(outputs[-1].buffer, result.shape), as_view(result))
        b.label = "keep the state"
        for state, update in b.updates.items():
            b.write(View.dense(state, update.shape), update)
        return Program(inputs, outputs, b.steps, b.states, b.reach, *self._tensors(inputs))

    def _tensors(self, inputs: Sequence[Argument]) -> tuple[dict[Buffer, str], dict[Buffer, int]]:
        named = {port.name: View.dense(port.buffer, port.shape) for port in inputs}
        for node, _, _, made, _ in self.seen.values():
            named |= {name: x for name, x in zip(filter(None, node.output), made, strict=False) if isinstance(x, View)}
        names = {x.buffer: name for name, x in named.items() if x.is_whole and self._type_of(name, named) in _FLOATS}
        long_axes = {buffer: [a for a in named[x].order if named[x].shape[a] > 1] for buffer, x in names.items()}
        for step in self.builder.steps:
            match step:
                case Loop(expression=View(buffer=copied), combine=None) if step.output.is_whole and copied in names:
                    names.setdefault(step.output.buffer, names[copied])
        return names, {buffer: axes[-1] for buffer, axes in long_axes.items() if axes}

    def _input(self, port: Argument) -> View:
        x, dtype = View.dense(port.buffer, port.shape), helper.tensor_dtype_to_np_dtype(self._types[port.name])
        self.builder.label = f"input {port.name}"
        return checked(self.builder, x, dtype, self.builder.label) if dtype.kind in "iu" and dtype.itemsize > 2 else x

    def _run_graph(self, graph: onnx.GraphProto, values: ChainMap[str, Tensor], in_loop: bool = False) -> list[Tensor]:
        values.update((tensor.name, numpy_helper.to_array(tensor)) for tensor in graph.initializer)
        nodes, wanted = live_nodes(graph)
        for node in nodes:
            label = f"{node.op_type} {node.name or next(filter(None, node.output))}"
            try:
                if missing := [name for name in node.input if name and name not in values]:
                    raise ValueError(f"nothing before it computes its input {missing[0]!r}")
                self.builder.label, start = label, len(self.builder.steps)
                ruled, made = self._run_node(node, values, in_loop)
                values.update(made)
                if not in_loop:
                    parts = [*map(values.get, node.input)], [*made.values()], self.builder.steps[start:]
                    self.seen[",".join(node.output)] = Seen(node, ruled, *parts)
                if absent := [name for name in node.output if name in wanted and name not in values]:
                    raise ValueError(f"its output {absent[0]!r} is not supported")
            except NodeError:
                raise
            except (ValueError, RuntimeError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
                shapes = ", ".join(str(values[name].shape) for name in node.input if name in values)
                raise NodeError(f"cannot compile node {label} (inputs {shapes}): {error}") from error
        if missing := [output.name for output in graph.output if output.name not in values]:
            raise ValueError(f"nothing computes the output {missing[0]!r}")
        return [values[output.name] for output in graph.output]

    def _type_of(self, name: str, values: Mapping[str, Tensor]) -> int:
        value = values[name]
        if isinstance(value, np.ndarray):
            return helper.np_dtype_to_tensor_dtype(value.dtype)
        return self._types.get(name) or TensorProto.FLOAT

    def _run_node(
        self, proto: onnx.NodeProto, values: ChainMap[str, Tensor], in_loop: bool
    ) -> tuple[Node | None, dict[str, Tensor]]:
        """The node as its rule saw it, unless it was folded, and its results."""
        constants = {name: value for name in proto.input if isinstance(value := values.get(name), np.ndarray)}
        if proto.op_type == "CastLike" and proto.input[0] in constants:  # Of the other input only the type counts.
            like = helper.tensor_dtype_to_np_dtype(self._type_of(proto.input[1], values))
            constants.setdefault(proto.input[1], np.zeros((), like))
        if proto.op_type not in _NEVER_FOLDED and all(name in constants for name in proto.input if name):
            if proto.op_type == "DequantizeLinear":
                self._levels[proto.output[0]] = Levels(*(constants[name] for name in proto.input if name))
            elif proto.op_type in ("Reshape", "Transpose") and proto.input[0] in self._levels:
                self._levels[proto.output[0]] = self._levels[proto.input[0]]._replace(values=np.zeros(0))
            return None, dict(zip(filter(None, proto.output), self._fold(proto, constants), strict=True))
        key, given_types = ",".join(proto.output), [self._type_of(name, values) for name in proto.input if name]

        def run_graph(body: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
            self._types.update((x.name, kind) for x, kind in zip(body.input, given_types, strict=False))
            own = values.new_child({v.name: x for v, x in zip(body.input, inputs, strict=True)})
            return self._run_graph(body, own, in_loop or proto.op_type != "If")

        def streams(length: int) -> bool:
            self.lengths[key] = length
            return key in self.streaming

        op, inputs = op_of(proto), [values[name] if name else None for name in proto.input]
        attributes = {item.name: attribute_value(item, None) for item in proto.attribute}
        if op == "CastLike":
            op, inputs, attributes = "Cast", inputs[:1], {"to": given_types[1]}
        if op not in RULES:
            raise ValueError("the op is not supported")
        if op == "Scan" and self.opset < 9:
            raise ValueError("Scan needs opset 9 or later")
        node = Node(op, attributes, len(proto.output), self.opset, given_types[0] not in _FLOATS, run_graph, streams)

        def apply(op: str, *operands: Tensor | None) -> Any:
            return RULES[op](self.builder, replace(node, op=op), *operands)

        results: Any
        if key in self.rules:
            results = self.rules[key](self.builder, node, *inputs)
        else:
            results = apply_rule(self.builder, node, inputs, [*map(self._levels.get, proto.input)])
        if bodies := subgraphs(proto):
            types = [x.type.tensor_type.elem_type or self._types.get(x.name, 0) for x in bodies[0].output]
        elif quantized_type := result_type(node, inputs):
            types = [quantized_type]
        elif op in _GIVE_INTEGERS or op == "Cast":
            types = [node.get("to", TensorProto.INT64 if op.startswith("Arg") else TensorProto.BOOL)]
        else:
            types = [given_types[-1 if op in ("Where", "OneHot") else 0]] * node.output_count
        self._types.update(zip(proto.output, types, strict=False))
        dtype = helper.tensor_dtype_to_np_dtype(types[0] or TensorProto.FLOAT)
        is_widened = op == "Cast" and np.can_cast(helper.tensor_dtype_to_np_dtype(given_types[0]), dtype)
        if dtype.kind in "iu" and not is_widened:
            results = exact_result(self.builder, op, inputs, results, dtype, apply)
        pairs = zip(proto.output, results if isinstance(results, Sequence) else [results], strict=False)
        return node, {name: result for name, result in pairs if name}

    def _fold(self, node: onnx.NodeProto, constants: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            return [numpy_helper.to_array(node.attribute[0].t)]
        if node.op_type in ("ConstantOfShape", "Expand", "Tile"):
            repeated = constants[node.input[0]].size if node.op_type == "Tile" else 1
            if repeated * math.prod(constants[node.input[-1]].tolist()) > ELEMENT_LIMIT:
                raise ValueError(f"its result has more than {ELEMENT_LIMIT} elements")
        return [np.asarray(result) for result in evaluate_node(node, constants, self.opset)]

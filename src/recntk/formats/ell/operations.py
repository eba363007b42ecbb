"""Nodes that move numbers, work on each by itself, or multiply by a matrix."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

import numpy as np

from cntk._base.text import quoted
from cntk._onnx.arrays import cast, cut, reduce, softmax, truncated, unsqueeze
from cntk._onnx.builder import Value, apply
from recntk.formats.ell.archive import Record
from recntk.formats.ell.memory import Layout, Memory, each_as
from recntk.formats.ell.node import Node, joined, rule
from recntk.formats.signal import times

_LEAK = 0.1
"""The slope of a leaky ReLU that does not store one."""
_OPS = {name.lower(): name for name in ("Abs", "Cos", "Exp", "Log", "Relu", "Sigmoid", "Sign", "Sin", "Sqrt", "Tanh")}
_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "hardsigmoid": lambda x: apply("HardSigmoid", x, alpha=0.2, beta=0.5),
    "hardtanh": lambda x: apply("Clip", x, -1.0, 1.0),
    "log10": lambda x: apply("Log", x) / math.log(10),
    "square": lambda x: x * x,
}
_BINARY = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "maximum": "Max", "minimum": "Min"}


def function(name: str, x: Value, settings: Record) -> Value:
    """An activation or a unary operation, by ELL's name for it."""
    if (key := name.lower()) == "leakyrelu":
        return apply("LeakyRelu", x, alpha=settings.number("leakyFactor", _LEAK))
    if key not in _OPS and key not in _FUNCTIONS:
        raise ValueError(f"its function {quoted(name)} is not supported")
    return apply(_OPS[key], x) if key in _OPS else _FUNCTIONS[key](x)


def activations_in(type_name: str) -> list[str]:
    """Those that a type names, as in `ActivationLayer<float,ReLUActivation>`."""
    return re.findall(r"(\w+)Activation(?:Function)?\b", type_name)


def _typed(node: Node, x: Value) -> Value:
    """All numbers are float32 here, so those of a node that gives integers or truths are made so."""
    kind = node.record["_type"].rstrip("> ").replace("<", ",").rpartition(",")[2].strip()
    if kind == "bool":
        return cast(apply("Not", apply("Equal", x, 0.0)), np.float32)
    return truncated(x) if "int" in kind else x


@rule("ConstantNode")
def _constant(node: Node) -> Memory:
    memory = Memory.of(node.weight(node.record.array("values")[None], "values"))
    return _laid_out(memory, node.layout("layout")) if "layout" in node.record else memory


def _laid_out(memory: Memory, layout: Layout) -> Memory:
    return memory if layout == memory.layout else Memory.of(memory.read(layout), layout)


@rule("SinkNode", "DebugSinkNode")
def _passed_on(node: Node) -> Memory:
    return node.input()


@rule("OutputNode", "ConcatenationNode")
def _output(node: Node) -> Memory:
    if "layout" in node.record:
        return _laid_out(node.input(), node.layout("layout"))
    is_shaped = "shape" in node.record and all(node.record.counts("shape", 0))
    return _laid_out(node.input(), Layout.plain(node.record.counts("shape"))) if is_shaped else node.input()


@rule("ReinterpretLayoutNode")
def _reinterpret(node: Node) -> Memory:
    return _laid_out(node.input(), node.layout("outputLayout"))


@rule("ReorderDataNode", "ReorderDataCodeNode")
def _reorder(node: Node) -> Memory:
    x = node.input().read(node.layout("inputLayout"))
    return Memory.of(x, node.layout("outputLayout"), node.record.number("paddingValue", 0))


@rule("SpliceNode")
def _splice(node: Node) -> Memory:
    return joined([node.input(f"input_{at}") for at in range(node.record.count("numInputs"))])


@rule("SliceNode")
def _slice(node: Node) -> Memory:
    layout = node.layout("layout")
    start = node.record.count("start", 0) * math.prod(layout.extent[1:])
    return _laid_out(Memory.of(cut(node.vector(), 1, start)), layout)


@rule("TypeCastNode")
def _cast(node: Node) -> Memory:
    memory = node.input()
    return Memory(_typed(node, memory.value), memory.layout, memory.fill)


@rule("UnaryOperationNode", "BroadcastUnaryOperationNode")
def _unary(node: Node) -> Memory:
    memory, name = node.input(), node.record["operation"]
    if name == "softmax":
        return _laid_out(Memory.of(softmax(memory.flat(), 1)), memory.layout)
    layout = node.layout("outputLayout") if "outputLayout" in node.record else memory.layout
    return Memory.of(_typed(node, function(name, memory.value, node.record)), layout)


@rule("ScalingNode")
def _scale(node: Node) -> Memory:
    memory = node.input()
    return Memory.of(memory.value * node.record.number("scale"), memory.layout)


def _operate(node: Node, left: Value, right: Value) -> Value:
    if (name := node.record["operation"].removeprefix("coordinatewise").lower()) not in _BINARY:
        raise ValueError(f"its operation {quoted(name)} is not supported")
    return _typed(node, apply(_BINARY[name], left, right))


@rule("BinaryOperationNode")
def _binary(node: Node) -> Memory:
    if "outputLayout" not in node.record:
        return Memory.of(_operate(node, node.vector("input1"), node.vector("input2")))
    left, right = (node.input(f"input{n}").read(node.layout(f"inputLayout{n}")) for n in (1, 2))
    return Memory.of(_operate(node, left, right), node.layout("outputLayout"), node.record.number("padding", 0))


def _with_all_axes(x: Value, layout: Layout) -> Value:
    return each_as(x, [layout.size[place] for place in layout.places])


@rule("BroadcastBinaryOperationNode")
def _broadcast(node: Node) -> Memory:
    layout, operands = node.layout("outputLayout"), [node.input("input1"), node.input("input2")]
    if any(x.count > 1 and len(x.layout.size) != len(layout.size) for x in operands):
        raise ValueError("its operands differ in their number of axes")
    left, right = (
        _with_all_axes(x.value, x.layout) if x.count > 1 else each_as(x.value, [1] * len(layout.size)) for x in operands
    )
    return Memory.of(_operate(node, left, right), layout, node.record.number("padding", 0))


@rule("BroadcastUnaryFunctionNode", "BroadcastLinearFunctionNode")
def _broadcast_function(node: Node) -> Memory:
    """An activation, or a scale and a bias along one axis, either of which may be missing."""
    record, layout = node.record, node.layout("inputLayout")
    x = node.input("primaryInput").read(layout)
    for name in activations_in(record["_type"]):
        x = function(name, x, record)
    for port, op in ("secondaryInput1", "Mul"), ("secondaryInput2", "Add"):
        if node.has(port):
            axis = record.count("broadcastDimension", 0)
            shape = [layout.size[place] if place == axis else 1 for place in layout.places]
            x = apply(op, _with_all_axes(x, layout), each_as(node.vector(port), shape))
    return Memory.of(x, node.layout("outputLayout"), record.number("paddingValue", 0))


@rule("MatrixVectorProductNode")
def _product(node: Node) -> Memory:
    """The head that retargeting adds. A 0 in its type says that the matrix is stored by column."""
    record, x = node.record, node.vector()
    rows, columns = record.count("w_rows"), record.count("w_columns")
    by_column = record["_type"].rstrip("> ").endswith("0")
    return Memory.of(times(x, record.array("w", columns, rows).T if by_column else record.array("w", rows, columns)))


@rule("MatrixVectorMultiplyNode")
def _multiply(node: Node) -> Memory:
    rows, columns, step = (node.record.count(key) for key in ("m", "n", "lda"))
    return Memory.of(times(node.vector("inputVector"), node.array("inputMatrix", rows, step)[:, :columns]))


@rule("LinearPredictorNode")
def _linear(node: Node) -> Memory:
    """The head that retargeting adds for two classes."""
    predictor = node.record["predictor"]
    return Memory.of(times(node.vector(), predictor.array("w")[None]) + predictor.number("b"))


@rule("ProtoNNPredictorNode")
def _prototypes(node: Node) -> Memory:
    predictor = node.record["predictor"]
    projection, prototypes, votes = (
        predictor.array(f"{key}_values", predictor.count(f"{key}_columns"), predictor.count(f"{key}_rows"))
        for key in "wbz"
    )
    gaps = unsqueeze(times(node.vector(), projection.T), [1]) - node.weight(prototypes, "prototypes")
    nearness = apply("Exp", reduce("Sum", gaps * gaps, [2]) * -(predictor.number("gamma") ** 2))
    return Memory.of(times(nearness, votes.T))

"""Turning a finished graph into an ONNX model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from recntk import __version__
from recntk.formats.paddle.graph import UNNAMED, Body, Graph, Step, Value


def _reads(step: Step) -> list[Value | None]:
    """The step's inputs, and those of the steps in its bodies."""
    bodies = [body for body in step.attributes.values() if isinstance(body, Body)]
    return [*step.inputs, *(value for body in bodies for inner in body.steps for value in _reads(inner))]


def _needed(steps: list[Step], outputs: Sequence[Value]) -> list[Step]:
    wanted: set[Value | None] = set(outputs)
    kept = []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outputs):
            for body in step.attributes.values():
                if isinstance(body, Body):
                    body.steps = _needed(body.steps, body.outputs)
            kept.append(step)
            wanted.update(_reads(step))
    return kept[::-1]


def _join_biases(graph: Graph, steps: list[Step], outputs: Sequence[Value]) -> list[Step]:
    """Paddle adds a convolution's bias with an op of its own. Give it to the convolution."""
    readers = Counter([*outputs, *(value for step in steps for value in _reads(step))])
    bare = {step.outputs[0]: step for step in steps if step.op in ("Conv", "ConvTranspose") and len(step.inputs) == 2}
    kept = []
    for step in steps:
        x, bias = step.inputs if step.op == "Add" else (None, None)
        if x is not None and x in bare and readers[x] == 1 and bias is not None and bias.array is not None:
            per_channel = (x.shape[1], *[1] * (x.rank - 2))
            if bias.shape in (per_channel, (1, *per_channel)):
                bare[x].inputs.append(graph.constant(bias.array.ravel(), name=bias.name))
                bare[x].outputs = step.outputs
                continue
        kept.append(step)
    return kept


class _Names:
    """Gives each value a name of its own, as near to the one it asks for as can be."""

    def __init__(self) -> None:
        self.of: dict[Value, str] = {}
        self._taken: set[str] = {""}
        self._tries: Counter[str] = Counter()

    def give(self, value: Value, wish: str) -> str:
        name = wish
        while value not in self.of:
            if name not in self._taken:
                self._taken.add(name)
                self.of[value] = name
            else:
                self._tries[wish] += 1
                name = f"{wish}_{self._tries[wish]}"
        return self.of[value]


def _described(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = [None if str(size).startswith(UNNAMED) else size for size in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def _fill(
    target: onnx.GraphProto, body: Body, graph: Graph, names: _Names, arrays: dict[str, np.ndarray]
) -> onnx.GraphProto:
    """Write a body into `target`, and note the constants that it reads in `arrays`."""
    target.input.extend(_described(names.give(value, value.name), value) for value in body.inputs)
    for step in _join_biases(graph, body.steps, body.outputs):
        for operand in step.inputs:
            if operand is not None and operand.array is not None and operand not in names.of:
                arrays[names.give(operand, operand.name)] = operand.array
        read = ["" if operand is None else names.of[operand] for operand in step.inputs]
        written = [names.give(value, value.name) for value in step.outputs]
        attributes: dict[str, Any] = {
            key: _fill(onnx.GraphProto(name=key), item, graph, names, arrays) if isinstance(item, Body) else item
            for key, item in step.attributes.items()
        }
        target.node.append(helper.make_node(step.op, read, written, written[0], **attributes))
    target.output.extend(_described(names.of[value], value) for value in body.outputs)
    return target


def write_model(
    graph: Graph, name: str, inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]]
) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The model that computes the named `outputs`, and apart from it its initializers."""
    arrays: dict[str, np.ndarray] = {}
    names = _Names()
    for value in inputs:
        names.give(value, value.name)
    results = []
    for wish, value in outputs:
        if value in names.of or value.array is not None:
            value = graph.add("Identity", value)[0]
        names.give(value, wish)
        results.append(value)

    opsets = [helper.make_opsetid("", graph.opset)]
    model = onnx.ModelProto(producer_name="ReCNTK", producer_version=__version__, opset_import=opsets)
    model.ir_version = helper.find_min_ir_version_for(opsets)
    model.graph.name, model.doc_string = name, "\n".join(dict.fromkeys(graph.notes))

    _fill(model.graph, Body(list(inputs), _needed(graph.steps, results), results), graph, names, arrays)
    return model, arrays

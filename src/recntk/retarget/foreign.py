"""Reducing an ONNX model to what retargeting needs: one picture of a fixed size in, and its prediction out."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx

import cntk
from cntk._onnx.graphs import needed_nodes
from cntk._onnx_import.loader import import_model
from recntk.onnx_files import fed_inputs
from recntk.predicting.backend import Port

_LARGE = 1 << 16


def _axes(value: onnx.ValueInfoProto) -> list[onnx.TensorShapeProto.Dimension]:
    return list(value.type.tensor_type.shape.dim)


def _drop_labels(model: onnx.ModelProto, picture: onnx.ValueInfoProto) -> None:
    """Remove the other inputs with all that needs them, if some output is left."""
    graph, others = model.graph, {value.name for value in fed_inputs(model.graph)} - {picture.name}
    tainted = set(others)
    for node in graph.node:
        tainted.update(() if tainted.isdisjoint(node.input) else node.output)
    if not others or all(value.name in tainted for value in graph.output):
        return
    for values in graph.input, graph.output:
        for value in [value for value in values if value.name in tainted]:
            values.remove(value)


def _end_at(graph: onnx.GraphProto, name: str) -> None:
    """If a tensor or a node has this name, make its result the only output, under that name."""
    tensors = [output for node in graph.node for output in node.output if output == name]
    if found := tensors or [node.output[0] for node in graph.node if node.name == name]:
        if not tensors:
            graph.node.append(onnx.helper.make_node("Identity", found[:1], [name]))
        del graph.output[:]
        graph.output.add(name=name)


def _drop_unneeded(graph: onnx.GraphProto) -> None:
    needed = {name for node in needed_nodes(graph.node, [x.name for x in graph.output])[0] for name in node.output}
    for place in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[place].output):
            del graph.node[place]


class Foreign:
    """An ONNX model, whose largest input takes the picture. What follows `node` is dropped, so it may be anything."""

    def __init__(self, model: onnx.ModelProto, node: str | None = None) -> None:
        inputs = [value for value in fed_inputs(model.graph) if _axes(value)]
        if not inputs:
            raise ValueError("it does not state the shape of an input")
        picture = max(inputs, key=lambda value: math.prod(max(x.dim_value, 0) or _LARGE for x in _axes(value)))
        if node:
            _end_at(model.graph, node)
        _drop_labels(model, picture)
        _drop_unneeded(model.graph)
        axes = _axes(picture)
        own = [axis for axis in axes if axis.denotation not in ("DATA_BATCH", "DATA_TIME")]
        is_marked, lacks_batch = (
            len(own) < len(axes),
            len(axes) == 1 or (len(axes) == 3 and axes[0].dim_value in (1, 3)),
        )
        self._model, self._own = model, (own if is_marked or lacks_batch else own[1:])[-3:]
        self._leading = axes[: len(axes) - len(self._own)]
        self.port = Port(picture.name, tuple(axis.dim_value if axis.dim_value > 0 else -1 for axis in self._own))
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        # Our exporter marks the batch axis of a CNTK model, and not that of a Paddle model.
        self.is_from_cntk = model.producer_name == "CNTK" or (model.producer_name == "ReCNTK" and is_marked)

    def imported(self, shape: Sequence[int]) -> cntk.Function:
        """The CNTK graph for pictures of this shape."""
        for axis, size in zip(self._own, shape, strict=True):
            axis.dim_value = size
        batch = max((axis.dim_value for axis in self._leading), default=0)
        for axis in self._leading if batch > 0 else ():
            axis.dim_value = 1
        try:
            return import_model(self._model, widen=True)
        except ValueError as error:
            if batch > 1:
                raise ValueError(f"it takes only batches of {batch}; export it with a free batch size") from error
            raise

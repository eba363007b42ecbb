"""A featurizer and the model that takes its features, joined into one model of sound."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
import onnx
import onnx.version_converter

from cntk._onnx import graphs, ports
from cntk._onnx.arrays import reshape, transpose
from cntk._onnx.assembly import assemble, with_initializers
from cntk._onnx.builder import GraphBuilder, Value
from recntk.formats.signal import OPSET, latest, mark_time, width_of
from recntk.models.model import Model
from recntk.models.onnx import OnnxModel
from recntk.spec import PREPROCESSING_KEY, SOUND_KEY


def _arranged(features: Value, port: ports.Port) -> tuple[Value, int]:
    """Frames of features as an input takes them, and the axis that is then time.

    An input without time that holds several frames gets the latest ones, the oldest first.
    """
    sizes, width = port.sizes or (), width_of(features)
    free = [axis for axis, size in enumerate(sizes) if isinstance(size, str)]
    if not free or len([axis for axis in free if axis > 1]) > 1:
        raise ValueError(f"its input has the shape {list(sizes)}, and needs one free axis for time or for the batch")
    is_sequence = "sequence" in port.dynamic_axes
    time = port.dynamic_axes.index("sequence") if is_sequence else free[-1]
    shape = [-1 if axis == time else size if isinstance(size, int) else 1 for axis, size in enumerate(sizes)]
    count, is_window = -math.prod(shape), not time and not is_sequence
    if count != width and not (is_window and count % width == 0 and [n for n in shape if n > 1][-1] in (width, count)):
        raise ValueError(f"its input has the shape {list(sizes)}, and the featurizer gives {width} numbers a frame")
    before = math.prod(shape[:time])
    return reshape(transpose(reshape(latest(features, count), [-1, before, count // before]), [1, 0, 2]), shape), time


def _declare(info: onnx.ValueInfoProto, time: str | int, axis: int | None) -> None:
    """Call an axis time, and fix any batch beside it at 1."""
    for at, dim in enumerate(info.type.tensor_type.shape.dim):
        is_time = at == axis or (bool(time) and dim.dim_param == time)
        if is_time or (at < 2 and not dim.dim_value):
            dim.CopyFrom(onnx.TensorShapeProto.Dimension(**{"dim_param": "time"} if is_time else {"dim_value": 1}))


def _in_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    model = graphs.inlined(model)
    is_right = graphs.opset_of(model) == opset
    return graphs.with_shapes(model if is_right else onnx.version_converter.convert_version(model, opset))


def _prefix(graph: onnx.GraphProto) -> None:
    """ONNX's own `add_prefix` breaks the bodies of loops."""
    named: list[Any] = [*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node]
    for item in named:
        item.name = item.name and f"featurizer/{item.name}"
    for node in graph.node:
        for names in node.input, node.output:
            names[:] = [name and f"featurizer/{name}" for name in names]
        for body in graphs.subgraphs(node):
            _prefix(body)


def _joined(model: onnx.ModelProto, featurizer: onnx.ModelProto) -> onnx.ModelProto:
    opset = max(OPSET, graphs.opset_of(model), graphs.opset_of(featurizer))
    model, featurizer = _in_opset(model, opset), _in_opset(copy.copy(featurizer), opset)
    _prefix(featurizer.graph)
    sides = ports.input_ports(featurizer.graph), ports.output_ports(featurizer.graph), ports.input_ports(model.graph)
    if any(len(side) != 1 for side in sides):
        raise ValueError("each must have one input, and the featurizer one output")
    (sound,), (made,), (taken,) = sides
    if min(made.sample_shape, default=1) < 0 or not any(isinstance(n, str) for n in (sound.sizes or ())[:2]):
        raise ValueError("the featurizer must take any number of frames, and give equally many features for each")
    builder, own = GraphBuilder(opset), [-1] * len(made.dynamic_axes) + list(made.sample_shape)
    builder.prefix = "features/"
    source = builder.value(made.name, np.float32, [None if size < 0 else size for size in own])
    features, time = _arranged(reshape(source, [-1, math.prod(made.sample_shape)]), taken)
    between = with_initializers(*assemble(builder, "features", [source], [(taken.name, features)])[:2])

    whole, parts = copy.copy(model), [featurizer.graph, between.graph, model.graph]
    (frames,) = (copy.copy(info) for info in featurizer.graph.input if info.name == sound.name)
    frames.name, outputs = "sound", list(map(copy.copy, model.graph.output))
    _declare(frames, "", sound.dynamic_axes.index("sequence") if "sequence" in sound.dynamic_axes else 0)
    for info in outputs:
        _declare(info, (taken.sizes or ())[time], None if time or "sequence" in taken.dynamic_axes else 0)
    nodes = [onnx.helper.make_node("Identity", ["sound"], [sound.name]), *(x for part in parts for x in part.node)]
    weights = [tensor for part in parts for tensor in part.initializer]
    whole.graph.CopyFrom(onnx.helper.make_graph(nodes, model.graph.name, [frames], outputs, weights))
    whole.ir_version = max(model.ir_version, featurizer.ir_version, between.ir_version)
    mark_time(whole)
    return whole


def featurized(model: Model[Any], featurizer: Model[Any]) -> OnnxModel:
    """One model from frames of sound to the model's answer. It has the labels of one, and the rate of the other."""
    title, parts = f"{model.title} with {featurizer.title}", (model.select().as_onnx(), featurizer.select().as_onnx())
    try:
        whole = _joined(*parts)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"Cannot join {title}: {error}.") from error
    carried = {key: value for key, value in model.metadata.items() if key != PREPROCESSING_KEY}
    carried |= {key: value for key, value in featurizer.metadata.items() if key == SOUND_KEY}
    onnx.helper.set_model_props(whole, carried)
    origin = f"{model.format} with a featurizer", model.version
    return OnnxModel(whole, title, [*model.files, *featurizer.files], origin=origin)

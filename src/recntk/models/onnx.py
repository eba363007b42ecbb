"""A model that is ONNX, or that its reader turns into ONNX. Its ops need not be ones that CNTK has."""

# ruff: noqa: D102 (`Model` describes the methods)
from __future__ import annotations

import copy
import functools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import cntk
from cntk._base import source
from cntk._base.shapes import UNKNOWN_SHAPE
from cntk._formats.summary import Layer
from cntk._onnx import files, graphs, ports
from cntk._onnx.quantized import QUANTIZED
from cntk._onnx.upgrade import upgraded
from recntk.models.model import Batch, Model
from recntk.models.onnx_runner import Runner, described
from recntk.spec import ModelSpec, Port

Output = tuple[str, str]
"""The name that a result would have as an output, and the name of its tensor."""
_WEIGHT_TYPES = [*map(onnx.TensorProto.DataType.Value, ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT8", "UINT8"))]
_PRODUCTS = {"QLinearConv": "Conv", "ConvInteger": "Conv", "QLinearMatMul": "MatMul", "MatMulInteger": "MatMul"}
_PRODUCTS |= {"QGemm": "Gemm", "FC": "Gemm"}
_SETTING_FIELDS = ("f", "i", "s", "floats", "ints", "strings")


class OnnxModel(Model[Output]):
    """`arrays` are further initializers, and `origin` is a format with its version. The main file is the first path."""

    def __init__(
        self,
        proto: onnx.ModelProto,
        title: str,
        paths: Sequence[Path] = (),
        *,
        arrays: dict[str, np.ndarray] | None = None,
        origin: tuple[str, int | str] | None = None,
    ) -> None:
        self._skeleton, self._arrays, self.files = proto if origin else upgraded(proto), arrays or {}, paths
        self._older = None if self._skeleton is proto else proto
        """The model as it was written, if that is not how it runs."""
        self._folder = files.weights_folder(paths[0]) if paths else None
        self.title, (self.format, self.version) = title, origin or ("ONNX", graphs.opset_of(proto))
        self.metadata = {key: value for key, value in graphs.metadata_of(self._skeleton).items() if key != source.KEY}

    @classmethod
    def read(cls, path: Path) -> OnnxModel:
        """The model in a file. External data is checked, but not loaded."""
        proto, data = files.read_onnx(path)
        try:
            return cls(proto, str(path), [path, *data])
        except ValueError as error:
            raise ValueError(f"Cannot read '{path}': {error}.") from error

    @property
    def _proto(self) -> onnx.ModelProto:
        """The model, into which the arrays now move."""
        if self._arrays:
            from cntk._onnx.assembly import with_initializers

            self._skeleton, self._arrays = with_initializers(self._skeleton, self._arrays), {}
        return self._skeleton

    @functools.cached_property
    def _shaped(self) -> onnx.ModelProto:
        return graphs.with_shapes(self._proto)

    @functools.cached_property
    def _runner(self) -> Runner:
        return Runner(self._shaped, self.title, self._folder)

    def ports(self) -> tuple[list[Port], list[Port]]:
        graph = self._shaped.graph
        return [*map(described, ports.input_ports(graph))], [*map(described, ports.output_ports(graph))]

    @functools.cached_property
    def spec(self) -> ModelSpec:
        # Our exporter marks the axes of a CNTK model, and not those of a Paddle model.
        is_marked = any(dim.denotation for x in self._skeleton.graph.input for dim in x.type.tensor_type.shape.dim)
        is_from_cntk = self._skeleton.producer_name in ("CNTK", *["ReCNTK"] * is_marked)
        return ModelSpec(self._runner.inputs, self._runner.outputs, self.metadata, is_from_cntk)

    def layers(self) -> list[Layer]:
        graph, shapes = (self._older or self._proto).graph, _shapes_for_one_sample(self._shaped)
        nodes = list(graphs.all_nodes(graph.node))
        inner = (body for node in nodes for body in graphs.subgraphs(node))
        stored = {tensor.name: tensor for each in (graph, *inner) for tensor in each.initializer}
        stored |= {node.output[0]: each.t for node in nodes if node.op_type == "Constant" for each in node.attribute}
        # Single numbers are settings of ops rather than weights.
        weights = {name: math.prod(t.dims) for name, t in stored.items() if t.dims and t.data_type in _WEIGHT_TYPES}
        return [
            Layer(
                name=node.name or _result(node),
                uid=_result(node),
                op=graphs.op_of(node),
                shape=shapes.get(_result(node), UNKNOWN_SHAPE),
                parameters=sum(weights.pop(name, 0) for part in graphs.all_nodes([node]) for name in _operands(part)),
                multiply_adds=_multiply_adds(node, shapes),
                attributes=_settings(node),
            )
            for node in graph.node
            if node.op_type != "Constant"
        ]

    def _names(self) -> Iterator[Iterable[tuple[str, Output]]]:
        graph = self._proto.graph
        tensors = [*(info.name for info in graph.output), *(name for node in graph.node for name in node.output)]
        taken = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        yield ((name, (name, name)) for name in tensors)
        yield ((x.name, (_result(x) if x.name in taken else x.name, _result(x))) for x in graph.node)
        # What a function holds gets the number of the call after its name.
        nested = graphs.inlined(self._proto).graph.node
        named = ((name, _result(node)) for node in nested for name in (node.name, _result(node)))
        yield ((re.sub(r"(__\d+)+$", "", name), (tensor, tensor)) for name, tensor in named)

    def predictions(self, fed: Collection[str] = ()) -> list[Output]:
        graph = self._shaped.graph
        inputs = {port.name for port in ports.input_ports(graph)}

        def drawbacks(port: ports.Port) -> tuple[bool, bool, int, bool]:
            """Texts lose, and so do losses and metrics, which need labels as well."""
            read = inputs & graphs.needed_nodes(graph.node, [port.name])[1]
            is_text = port.element_type == onnx.TensorProto.STRING
            return is_text, not read, len(read ^ inputs.intersection(fed)), not port.dynamic_axes

        ranks = {port.name: drawbacks(port) for port in ports.output_ports(graph)}
        return [(name, name) for name, rank in ranks.items() if rank == min(ranks.values())]

    def cut(self, results: Sequence[Output]) -> OnnxModel:
        whole = graphs.with_shapes(graphs.inlined(self._proto)) if self._proto.functions else self._shaped
        part, origin = graphs.cut(whole, dict(results)), (self.format, self.version)
        model = OnnxModel(part, self.title, self.files, origin=origin)
        model._shaped = part
        return model

    def run(self, batch: Batch) -> Batch:
        return self._runner.run(batch)

    def carry(self, metadata: Mapping[str, str]) -> None:
        """Change the model so that it has this metadata too."""
        self.metadata = {**self.metadata, **metadata}
        for proto in (self._skeleton, vars(self).get("_shaped", self._skeleton)) if metadata else ():
            onnx.helper.set_model_props(proto, self.metadata)
        vars(self).pop("spec", None)

    def as_onnx(self) -> onnx.ModelProto:
        if self.files:
            files.load_weights(self._proto, self.files[0])
        return self._proto

    def onnx_parts(self) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
        return (self._skeleton, self._arrays) if self._arrays else super().onnx_parts()

    def as_function(self, shapes: Mapping[str, Sequence[int]] | None = None) -> cntk.Function:
        from cntk._onnx_import.loader import import_model

        proto, batch = copy.copy(self._proto) if shapes else self._proto, 1
        for port in ports.input_ports(proto.graph):
            if shapes and port.name in shapes and port.sizes:
                leading = port.sizes[: len(port.sizes) - len(shapes[port.name])]
                fixed = [size for size in leading if isinstance(size, int)]
                batch = max([batch, *fixed])
                ports.fix_sizes(
                    proto.graph, port.name, [*([1] * len(leading) if fixed else leading), *shapes[port.name]]
                )
        try:
            return import_model(proto, self._folder, widen=True if shapes else None)
        except (ValueError, RuntimeError, TypeError, LookupError, ArithmeticError) as error:
            cause = f"it takes only batches of {batch}; export it with a free batch size" if batch > 1 else error
            raise ValueError(f"Cannot import {self.title}: {str(cause).rstrip('.')}.") from error


def _result(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output), "")


def _operands(node: onnx.NodeProto) -> Sequence[str]:
    """The inputs without scales and zero points."""
    if form := QUANTIZED.get(graphs.op_of(node)):
        return node.input[form.operands]
    if node.op_type.startswith("QLinear"):
        return node.input[:4:3]
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        return node.input[:1]
    return node.input[:2] if node.op_type in ("ConvInteger", "MatMulInteger") else node.input


def _settings(node: onnx.NodeProto) -> dict[str, Any]:
    """The attributes that are numbers, texts or lists of them. They are told by their field, as old files need."""

    def plain(value: Any) -> Any:
        if isinstance(value, float):
            return float(str(np.float32(value))) if math.isfinite(value) else str(value)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value if isinstance(value, int) else [*map(plain, value)]

    fields = ((each.name, field.name, value) for each in node.attribute for field, value in each.ListFields())
    return {name: plain(value) for name, field, value in fields if field in _SETTING_FIELDS}


def _shapes_for_one_sample(model: onnx.ModelProto) -> dict[str, tuple[int, ...]]:
    single = copy.copy(model)
    for port in ports.input_ports(model.graph):
        leading = (port.sizes or ())[: len(port.dynamic_axes)]
        ports.fix_sizes(single.graph, port.name, [size if isinstance(size, int) else 1 for size in leading])
    single.graph.ClearField("value_info")
    declared = ports.declared_shapes(graphs.with_shapes(single).graph)
    return {name: tuple(size if isinstance(size, int) else -1 for size in shape) for name, shape in declared.items()}


def _multiply_adds(node: onnx.NodeProto, shapes: Mapping[str, tuple[int, ...]]) -> int | None:
    """For one sample, and in a recurrent layer for one step. What a loop or a branch does depends on the data."""
    if graphs.subgraphs(node):
        return None
    operands = [shapes.get(name, (-1, -1)) for name in _operands(node)]
    op, result = _PRODUCTS.get(node.op_type, node.op_type), shapes.get(_result(node), (-1,))
    if op in ("LSTM", "GRU", "RNN"):
        terms = operands[1:3]
    elif op in ("Conv", "ConvTranspose"):
        terms = [(result if op == "Conv" else operands[0]) + operands[1][1:]]
    elif op == "Gemm":
        terms = [result[:-1] + operands[1]]
    else:
        terms = [result + operands[0][-1:]] if op == "MatMul" else []
    return None if any(-1 in term for term in terms) else sum(map(math.prod, terms))

"""The inputs and outputs of an ONNX graph, and which of their axes are the batch and time."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from cntk._onnx.files import dtype_of

Sizes = tuple[int | str, ...]
"""A shape as a file declares it. An unknown size is a name, which may be empty."""


@dataclass(frozen=True)
class Port:
    """An input or output."""

    name: str
    element_type: int
    """ONNX's code. It is 0 if the file does not say, or if this is no tensor."""
    sizes: Sizes | None
    """None if even the number of axes is unknown."""
    roles: tuple[str, ...]
    """For each axis "batch" or "sequence" if the file calls it so, and else nothing."""
    dynamic_axes: tuple[str, ...]
    """The "batch" and "sequence" that the shape begins with, by those names, the sizes and the recurrent layers."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the elements. Raises unless they are real numbers."""
        return dtype_of(self.element_type)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The sizes after the dynamic axes, with -1 for an unknown one."""
        return tuple(size if isinstance(size, int) else -1 for size in (self.sizes or ())[len(self.dynamic_axes) :])


def _sizes(info: onnx.ValueInfoProto) -> Sizes | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    return tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param for dim in info.type.tensor_type.shape.dim)


def declared_shapes(graph: onnx.GraphProto) -> dict[str, Sizes]:
    """The shapes of a graph's tensors, as far as their ranks are known."""
    infos = (*graph.value_info, *graph.output, *graph.input)
    shapes = {info.name: sizes for info in infos if (sizes := _sizes(info)) is not None}
    return shapes | {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}


def _role(dim: onnx.TensorShapeProto.Dimension) -> str:
    name = (dim.denotation or dim.dim_param).lower()
    return "sequence" if "time" in name or "seq" in name else "batch" if "batch" in name else ""


def _step_counts(graph: onnx.GraphProto) -> set[int | str]:
    """The sizes along which the graph's recurrent layers run."""
    cells = [node for node in graph.node if node.op_type in ("LSTM", "GRU", "RNN") and node.input]
    shapes = declared_shapes(graph) if cells else {}
    return {
        shapes[node.input[0]][any(a.name == "layout" and a.i for a in node.attribute)]
        for node in cells
        if len(shapes.get(node.input[0], ())) == 3
    }


def _dynamic_axes(dims: Sequence[onnx.TensorShapeProto.Dimension], steps: Collection[int | str]) -> tuple[str, ...]:
    first, second = [*map(_role, dims[:2]), "", ""][:2]
    is_time = [_role(dim) == "sequence" or (dim.dim_param or None) in steps for dim in dims[:2]]
    if second == "batch" and first != "batch":
        return ("sequence", "batch")
    if any(is_time[:1]):
        # CNTK writes a batch of 1 after "Sequence". Paddle's sequences have no batch axis.
        is_from_cntk = (dims[0].denotation or dims[0].dim_param).lower() == "sequence"
        has_batch = len(dims) > 1 and dims[1].dim_value <= (len(dims) > 2 or is_from_cntk)
        return ("sequence", "batch") if has_batch else ("sequence",)
    if not dims or (dims[0].dim_value > 0 and (len(dims) == 1 or dims[0].dim_value > 1)):
        return ()
    return ("batch", "sequence") if any(is_time[1:]) else ("batch",)


def _ports(graph: onnx.GraphProto, infos: Iterable[onnx.ValueInfoProto]) -> list[Port]:
    steps, ports = _step_counts(graph), []
    for info in infos:
        code, dims = info.type.tensor_type.elem_type, list(info.type.tensor_type.shape.dim)
        ports.append(Port(info.name, code, _sizes(info), tuple(map(_role, dims)), _dynamic_axes(dims, steps)))
    return ports


def input_ports(graph: onnx.GraphProto) -> list[Port]:
    """The inputs that need data. Older files also list their weights as inputs."""
    stored = {tensor.name for tensor in graph.initializer}
    return _ports(graph, (info for info in graph.input if info.name not in stored))


def output_ports(graph: onnx.GraphProto) -> list[Port]:
    """The outputs."""
    return _ports(graph, graph.output)


def fix_sizes(graph: onnx.GraphProto, name: str, sizes: Sequence[int | str]) -> None:
    """Give an input's first axes the sizes that are numbers here. The others stay as they are."""
    (info,) = (info for info in graph.input if info.name == name)
    for dim, size in zip(info.type.tensor_type.shape.dim, sizes, strict=False):
        if isinstance(size, int):
            dim.dim_value = size

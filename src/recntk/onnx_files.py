"""Opening an ONNX file or a Paddle model for commands that look at it or run it, whatever ops it has."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from cntk._base.extras import require

if TYPE_CHECKING:
    import onnx


def is_foreign(path: Path) -> bool:
    """Whether a path is a Paddle model or, by its content, an ONNX file."""
    from cntk._formats.models import file_format
    from recntk.formats.paddle.files import graphs_in, is_paddle

    return bool(graphs_in(path)) if path.is_dir() else is_paddle(path) or file_format(path) == "onnx"


def parse_onnx(path: Path) -> tuple[onnx.ModelProto, set[Path]]:
    """The model in an ONNX file without its external data, and the files that have this data."""
    require("onnx", "onnx", "Reading an ONNX model")
    from cntk._onnx.files import read_onnx

    return read_onnx(path)


def open_onnx(path: Path) -> onnx.ModelProto:
    """The model in ONNX, with inferred shapes. External data is checked, but not loaded."""
    require("onnx", "onnx", "Reading an ONNX or Paddle model")
    from recntk.formats.paddle.files import is_paddle
    from recntk.models import to_onnx

    return with_shapes(to_onnx(path) if is_paddle(path) else parse_onnx(path)[0])


def with_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the shapes that can be inferred."""
    import onnx

    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return model


def declared_shapes(graph: onnx.GraphProto) -> dict[str, list[int | str]]:
    """The shapes of a graph's tensors, as far as their ranks are known. An unknown size is a name, or empty."""
    shapes: dict[str, list[int | str]] = {
        info.name: [dim.dim_value if dim.dim_value > 0 else dim.dim_param for dim in info.type.tensor_type.shape.dim]
        for info in (*graph.value_info, *graph.output, *graph.input)
        if info.type.tensor_type.HasField("shape")
    }
    return shapes | {tensor.name: list(tensor.dims) for tensor in graph.initializer}


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that need data."""
    stored = {tensor.name for tensor in graph.initializer}
    return [info for info in graph.input if info.name not in stored]


def leading_axes(graph: onnx.GraphProto, info: onnx.ValueInfoProto) -> list[str]:
    """Which of an input's or output's first axes are "batch" and "sequence", as far as the file tells."""
    dims = info.type.tensor_type.shape.dim
    names = [(dim.denotation or dim.dim_param).lower() for dim in dims[:2]] + ["", ""]
    cells = [node for node in graph.node if node.op_type in ("LSTM", "GRU", "RNN")]
    shapes = declared_shapes(graph) if cells else {}
    clocks = {
        shapes[node.input[0]][any(a.name == "layout" and a.i for a in node.attribute)]
        for node in cells
        if len(shapes.get(node.input[0], ())) == 3
    }
    is_time = [
        "time" in name or "seq" in name or (dim.dim_param or None) in clocks
        for name, dim in zip(names, dims[:2], strict=False)
    ]
    if "batch" in names[1] and "batch" not in names[0]:
        return ["sequence", "batch"]
    if any(is_time[:1]):
        # CNTK writes a batch of 1 after "Sequence". Paddle's sequences have no batch axis.
        has_batch = len(dims) > 1 and dims[1].dim_value <= (len(dims) > 2 or names[0] == "sequence")
        return ["sequence", "batch"] if has_batch else ["sequence"]
    if not dims or (dims[0].dim_value > 0 and (len(dims) == 1 or dims[0].dim_value > 1)):
        return []
    return ["batch", "sequence"] if len(dims) > 1 and is_time[1] else ["batch"]

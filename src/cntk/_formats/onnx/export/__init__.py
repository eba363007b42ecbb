"""From CNTK graphs to ONNX. `model.export` lowers a graph, applies `rules` to its program, and names the `ports`."""

from __future__ import annotations

from typing import Any

from cntk._base.extras import require
from cntk._formats.onnx.export.options import Options
from cntk._graph.nodes import Node


def save_onnx(target: Any, root: Node, external: bool) -> None:
    """Write a graph with the names and shapes that CNTK 2.7 gives it."""
    require("onnx", "onnx", "Saving a model as ONNX")
    from cntk._formats.onnx.export.files import write_onnx
    from cntk._formats.onnx.export.model import export

    exported = export(root, Options(classic=True))
    write_onnx(target, exported.skeleton, exported.arrays, external)

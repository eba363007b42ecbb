"""From CNTK graphs to ONNX. `model.export` lowers a graph, applies `rules` to its program, and names the `ports`."""

from __future__ import annotations

from typing import Any

from cntk._base.extras import require
from cntk._graph.nodes import Node
from cntk._onnx_export.options import Options


def save_onnx(target: Any, root: Node, external: bool) -> None:
    """Write a graph with the names and shapes that CNTK 2.7 gives it."""
    for package in ("onnx", "onnx_ir"):
        require(package, "onnx", "Saving a model as ONNX")
    from cntk._onnx.files import write_onnx
    from cntk._onnx_export.model import export

    exported = export(root, Options(classic=True))
    write_onnx(target, exported.skeleton, exported.arrays, external)

"""Turning an ONNX model into a graph of CNTK's own primitives, which trains, clones and saves like any other.

`tensors` shows a CNTK variable with the axes that ONNX gives it. `shape_ops`, `math_ops` and `dynamic_axes` are the
few operations that know where the batch and sequence axes lie. The `rules`, one for each ONNX op, use those.
`importer` applies them to a graph, and `loader` does so for each of the plans in `input_axes` until one works.
"""

from __future__ import annotations

from typing import BinaryIO

from cntk._base.extras import require
from cntk._formats.assembly import LoadOptions, Model


def read_onnx(file: BinaryIO, options: LoadOptions) -> Model:
    """The model in an ONNX file."""
    require("onnx", "onnx", "Reading an ONNX model")
    from cntk._onnx_import.loader import read_file

    return read_file(file, options)

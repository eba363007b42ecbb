"""Turning an ONNX model into a graph of CNTK's own primitives, which trains, clones and saves like any other.

`tensors` shows a CNTK variable with the axes that ONNX gives it. `arranging`, `algebra` and `lifting` are the few
operations that know where the batch and sequence axes lie. The `rules`, one for each ONNX op, are written in those.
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

"""Turns what the user names as a model into ONNX."""

from __future__ import annotations

import os
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError


def _read(path: Path) -> onnx.ModelProto:
    if path.suffix.lower() == ".ell":
        raise ValueError(
            f"{path} is an ELL file. Use the model that it was imported from, such as its CNTK or ONNX file."
        )
    try:
        model = onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"{path} is not an ONNX model: {error}") from error
    if not model.HasField("graph"):
        raise ValueError(f"{path} is not an ONNX model: it has no graph")
    return model


def open_model(source: onnx.ModelProto | str | os.PathLike[str]) -> onnx.ModelProto:
    """Read a model, and expand the functions that it defines."""
    model = source if isinstance(source, onnx.ModelProto) else _read(Path(source))
    return onnx.inliner.inline_local_functions(model) if model.functions else model

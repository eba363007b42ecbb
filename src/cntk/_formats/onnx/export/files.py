"""Writing an ONNX model, with its weights in a file beside it where that is wanted or needed."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from cntk._base.atomic import atomic_write
from cntk._formats.onnx.export.writing import element_type

LARGEST_FILE = 2**31 - 2**24
"""Protobuf's limit on a message, less room for the graph."""

_SMALLEST_EXTERNAL = 1024
_ALIGNMENT = 64
_DIGITS = 8


def _bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def _data_files(path: Path) -> list[Path]:
    return list(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * _DIGITS}.data"))


def _write_data(path: Path, model: onnx.ModelProto, arrays: Mapping[str, np.ndarray]) -> Path:
    """The name follows the content, so that an older model of the same name keeps its weights until it is replaced."""
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(b"%d:" % array.nbytes)
        digest.update(_bytes(array))
    target = path.with_name(f"{path.name}.{digest.hexdigest()[:_DIGITS]}.data")
    with atomic_write(target) as file:
        for name, array in arrays.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=element_type(array.dtype))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": target.name, "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(_bytes(array))
    return target


def write_onnx(
    target: Any,
    skeleton: onnx.ModelProto,
    arrays: Mapping[str, np.ndarray],
    external: bool = False,
    check: Callable[[Path], None] | None = None,
) -> None:
    """Write a model with further initializers to an open binary file, or atomically to a path.

    `check` gets the path of the finished draft. If it raises, nothing is changed.
    """
    external = external or skeleton.ByteSize() + sum(array.nbytes for array in arrays.values()) > LARGEST_FILE
    outside = {name: array for name, array in arrays.items() if external and array.nbytes >= _SMALLEST_EXTERNAL}
    model = onnx.ModelProto()
    model.CopyFrom(skeleton)
    for name, array in arrays.items():
        if name not in outside:
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
    if not isinstance(target, str | os.PathLike):
        if not hasattr(target, "write"):
            raise TypeError(f"A model is saved to a path or a binary file, not to {type(target).__name__}.")
        if outside:
            raise ValueError("A model whose parameters go to an external file must be saved to a path.")
        target.write(model.SerializeToString())
        return
    path = Path(os.path.realpath(target))
    older = _data_files(path)
    with contextlib.ExitStack() as undo:
        data = _write_data(path, model, outside) if outside else None
        if data is not None and data not in older:
            undo.callback(data.unlink)
        with atomic_write(target) as file:
            file.write(model.SerializeToString())
            file.flush()
            if check is not None:
                check(Path(file.name))
        undo.pop_all()
    for stale in set(older) - {data}:
        stale.unlink(missing_ok=True)

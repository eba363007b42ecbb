"""Reading parameters. Every size is compared with what is left of the file before anything is allocated."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from cntk._base.source import bytes_left
from recntk.formats.paddle.files import ModelFiles
from recntk.formats.paddle.program import Declared, TensorMessage, dtype_of

MAX_LOD_LEVELS = 16
"""The most levels of sequence offsets that may precede a parameter."""


def _take(file: BinaryIO, count: int) -> bytes:
    if not 0 <= count <= bytes_left(file):
        raise ValueError(f"it needs {count} bytes at offset {file.tell()}, and {bytes_left(file)} are left")
    return file.read(count)


def _record(file: BinaryIO, declared: Declared) -> np.ndarray:
    version, levels = struct.unpack("<IQ", _take(file, 12))
    if version or levels > MAX_LOD_LEVELS:
        raise ValueError("the data is not a Paddle tensor")
    for _ in range(levels):
        _take(file, *struct.unpack("<Q", _take(file, 8)))
    version, length = struct.unpack("<Ii", _take(file, 8))
    if version:
        raise ValueError("the data is not a Paddle tensor")
    header = TensorMessage.FromString(_take(file, length))
    dtype, shape = dtype_of(header.dtype), tuple(header.dims)
    wanted = declared.shape
    fits = len(shape) == len(wanted) and all(size == want or want < 0 for size, want in zip(shape, wanted, strict=True))
    if min(shape, default=0) < 0 or not (fits or {shape, wanted} == {(), (1,)}) or dtype != declared.dtype:
        raise ValueError(f"it is {dtype} {list(shape)}, but the graph declares {declared.dtype} {list(wanted)}")
    return np.frombuffer(_take(file, math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _read_file(path: Path, parameters: Mapping[str, Declared]) -> dict[str, np.ndarray]:
    arrays = {}
    with open(path, "rb") as file:
        for name in sorted(parameters):
            try:
                arrays[name] = _record(file, parameters[name])
            except (ValueError, DecodeError) as error:
                raise ValueError(f"Cannot read the parameter {name!r} from {path}: {error}.") from None
        if bytes_left(file):
            raise ValueError(f"{path} has {bytes_left(file)} bytes more than the graph's parameters take.")
    return arrays


def _file_of(name: str, graph: Path) -> Path:
    folder = graph.parent.resolve()
    if "\0" in name or not Path(os.path.realpath(folder / name)).is_relative_to(folder):
        raise ValueError(f"{graph} names the parameter {name!r}, whose file would be outside the model's folder.")
    if not (folder / name).is_file():
        raise FileNotFoundError(
            f"The weights of {graph} are missing: there is no file for the parameter {name!r}, "
            f"no {graph.stem}.pdiparams and no __params__. Name their file with --params_filename."
        )
    return graph.parent / name


def read_weights(
    files: ModelFiles, parameters: Mapping[str, Declared], needed: Collection[str]
) -> dict[str, np.ndarray]:
    """The values of the parameters. Where each has its own file, only the `needed` ones are read."""
    if files.weights is not None:
        return _read_file(files.weights, parameters)
    return {
        name: _read_file(_file_of(name, files.graph), {name: declared})[name]
        for name, declared in parameters.items()
        if name in needed
    }

"""Parsing an ONNX file and reading its tensors. Sizes are checked first, and external data stays in the folder."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from cntk._base.checksum import verify
from cntk._base.source import MAX_RANK, read_array
from cntk._onnx.files import verify_weights, weights_folder
from cntk._onnx_import.sizes import check_count

_STANDARD_DOMAINS = ("", "ai.onnx")


def parse(file: BinaryIO) -> onnx.ModelProto:
    """The model in a file, without its external data. Checksums are verified, those of that data too."""
    verify(file)
    model = onnx.ModelProto()
    try:
        model.ParseFromString(file.read())
    except DecodeError:
        raise ValueError("it begins like an ONNX model, but is damaged or cut short") from None
    if not model.graph.output or not model.opset_import:
        raise ValueError("it begins like an ONNX model, but has no outputs or no opset; it may be cut short")
    if (folder := folder_of(file)) is not None:
        verify_weights(model, folder)
    return model


def folder_of(file: BinaryIO) -> Path | None:
    """Where the external data of an open file lies. None for bytes."""
    name = getattr(file, "name", None)
    return weights_folder(Path(name)) if isinstance(name, str | os.PathLike) else None


def opset_of(model: onnx.ModelProto | onnx.FunctionProto, default: int = 1) -> int:
    """The version of the standard ops."""
    return next((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), default)


def fixed_weights(model: onnx.ModelProto) -> set[str]:
    """The initializers that were constants in the CNTK model from which this one was made."""
    listed = next((entry.value for entry in model.metadata_props if entry.key == "recntk.constants"), "[]")
    return set(json.loads(listed))


def op_of(node: onnx.NodeProto) -> str:
    """A node's op, after its domain if that is not the standard one."""
    return node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def element_type(code: int) -> np.dtype:
    """The NumPy type for ONNX's code of a type of real numbers."""
    if code in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING) or code not in onnx.TensorProto.DataType.values():
        raise ValueError(f"CNTK has no elements of ONNX's type {code}, which is not a number")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if dtype.kind == "c":
        raise ValueError("CNTK has no complex numbers")
    return dtype


def external_path(tensor: onnx.TensorProto, folder: Path | None) -> Path:
    """The file with a tensor's data, which must lie in the model's folder."""
    location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    if folder is None:
        raise ValueError(f"the tensor {tensor.name!r} is in the file {location!r}, so load the model by its path")
    given = PureWindowsPath(location)
    path = folder.joinpath(*given.parts).resolve()
    if given.anchor or not path.is_relative_to(folder.resolve()):
        raise ValueError(f"the data of the tensor {tensor.name!r} lies outside the model's folder, at {location!r}")
    if not path.is_file():
        raise ValueError(f"the file {location!r}, with the data of the tensor {tensor.name!r}, is missing")
    return path


def _external(tensor: onnx.TensorProto, folder: Path | None, dtype: np.dtype) -> np.ndarray:
    path, entries = external_path(tensor, folder), {entry.key: entry.value for entry in tensor.external_data}
    count, offset = math.prod(tensor.dims), int(entries.get("offset") or 0)
    if offset < 0 or int(entries.get("length") or count * dtype.itemsize) != count * dtype.itemsize:
        raise ValueError(f"the place of the tensor {tensor.name!r} in {path.name!r} does not suit its shape")
    with path.open("rb") as file:
        file.seek(offset)
        try:
            return read_array(file, dtype, count).reshape(tensor.dims)
        except ValueError as error:
            raise ValueError(f"the tensor {tensor.name!r} is in {path.name!r}, but {error}") from None


def array_of(tensor: onnx.TensorProto, folder: Path | None) -> np.ndarray:
    """A tensor's value. Nothing is allocated that the files do not hold."""
    dtype = element_type(tensor.data_type)
    if len(tensor.dims) > MAX_RANK or min(tensor.dims, default=0) < 0:
        raise ValueError(f"the tensor {tensor.name!r} has the impossible shape {list(tensor.dims)}")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return _external(tensor, folder, dtype)
    try:
        if dtype.kind not in "fiub":
            check_count(tensor.dims)
        return numpy_helper.to_array(tensor)
    except ValueError:
        raise ValueError(f"the data of the tensor {tensor.name!r} does not fill shape {list(tensor.dims)}") from None


def dense_array_of(sparse: onnx.SparseTensorProto, folder: Path | None) -> np.ndarray:
    """A sparse tensor's value, with its zeros."""
    check_count(sparse.dims)
    values, indices = array_of(sparse.values, folder), array_of(sparse.indices, folder)
    dense = np.zeros(math.prod(sparse.dims), values.dtype)
    dense[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), tuple(sparse.dims))] = values
    return dense.reshape(sparse.dims)


def attribute_value(attribute: onnx.AttributeProto, folder: Path | None) -> Any:
    """An attribute with strings for its bytes and arrays for its tensors."""
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return array_of(value, folder)
    if isinstance(value, onnx.SparseTensorProto):
        return dense_array_of(value, folder)
    if isinstance(value, list):
        return [each.decode() if isinstance(each, bytes) else each for each in value]
    return value.decode() if isinstance(value, bytes) else value

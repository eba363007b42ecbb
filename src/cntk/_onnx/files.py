"""Reading and writing ONNX files, whose weights may lie in a file beside them.

Sizes are checked before anything is allocated, and external data must stay in the model's folder.
"""

from __future__ import annotations

import contextlib
import glob
import math
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from cntk._base import source
from cntk._base.atomic import copy_access, drafting, is_stream, put, real_path, synced, taking_turns
from cntk._base.protobuf import Elements, Pieces, heading, nested, write_pieces
from cntk._base.source import DIGITS, MAX_RANK, read_array, reading, verify
from cntk._onnx import SIGNATURE

MAX_ELEMENTS = 2**28
"""The most elements of a constant that is computed, and not stored."""
LARGEST_FILE = 2**31 - 2**24
"""Protobuf's limit on a message, less room for the graph."""

_SMALLEST_EXTERNAL = 1024
_ALIGNMENT = 64
_LAST_WITHOUT_OPSET = 3
"""The last version of the format in which exporters left out the opset, which then is 1."""


def _data_name(model: Path, digits: str) -> str:
    """The name of the weight file that has this checksum."""
    return f"{model.name}.{digits}.data"


def weights_folder(model: Path) -> Path:
    """Where a model's external data lies. If the model was saved through a link, that is where the link leads."""
    real = real_path(model)
    return real.parent if model.is_symlink() and _weight_files(real) else model.parent


def _verify_weights(model: onnx.ModelProto, folder: Path) -> None:
    """Raise if one of the weight files that we wrote for a model in `folder` does not fit its checksum."""
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    for name in {entry.value for entry in entries if entry.key == "location"}:
        if re.fullmatch(rf"[^/\\]+\.[0-9a-f]{{{DIGITS}}}\.data", name) and (folder / name).is_file():
            with open(folder / name, "rb") as file:
                verify(file, f"its weight file {name!r}")


def _weight_files(model: Path) -> set[str]:
    return {path.name for path in model.parent.glob(f"{glob.escape(model.name)}.{'[0-9a-f]' * DIGITS}.data")}


def parse(file: BinaryIO) -> onnx.ModelProto:
    """The model in a file, without its external data. Checksums are verified, those of that data too."""
    verify(file)
    model = onnx.ModelProto()
    try:
        model.ParseFromString(file.read())
    except DecodeError:
        raise ValueError("it begins like an ONNX model, but is damaged or cut short") from None
    if not model.graph.output or (not model.opset_import and model.ir_version > _LAST_WITHOUT_OPSET):
        raise ValueError("it begins like an ONNX model, but has no outputs or no opset; it may be cut short")
    if (folder := folder_of(file)) is not None:
        _verify_weights(model, folder)
    return model


def folder_of(file: BinaryIO) -> Path | None:
    """Where the external data of an open file lies. None for bytes."""
    name = getattr(file, "name", None)
    return weights_folder(Path(name)) if isinstance(name, str | os.PathLike) else None


def check_count(dims: Iterable[Any]) -> None:
    """Refuse to compute a constant of this shape if it is too large."""
    shape = [int(dim) for dim in dims]
    if min(shape, default=0) < 0 or math.prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"a constant of shape {shape} is outside the limit of {MAX_ELEMENTS} elements")


def dtype_of(code: int) -> np.dtype:
    """The NumPy type for ONNX's code of a type of real numbers."""
    if code in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING) or code not in onnx.TensorProto.DataType.values():
        raise ValueError(f"CNTK has no elements of ONNX's type {code}, which is not a number")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if dtype.kind == "c":
        raise ValueError("CNTK has no complex numbers")
    return dtype


def _external_path(tensor: onnx.TensorProto, folder: Path | None) -> Path:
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
    path, entries = _external_path(tensor, folder), {entry.key: entry.value for entry in tensor.external_data}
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
    dtype = dtype_of(tensor.data_type)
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


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def read_onnx(path: Path) -> tuple[onnx.ModelProto, set[Path]]:
    """The model in a file without its external data, and the files that have this data."""
    with reading(path) as file:
        model, folder = parse(file), folder_of(file)
        graphs = (model.graph, *(onnx.GraphProto(node=function.node) for function in model.functions))
        tensors = (tensor for graph in graphs for tensor in _tensors(graph))
        return model, {_external_path(x, folder) for x in tensors if x.data_location == onnx.TensorProto.EXTERNAL}


def load_weights(model: onnx.ModelProto, path: Path) -> None:
    """Put the external data into a model that `read_onnx` gave for `path`."""
    try:
        onnx.load_external_data_for_model(model, str(weights_folder(path)))
    except (ValueError, onnx.checker.ValidationError) as error:
        raise ValueError(f"Cannot read '{path}' as an ONNX model: {error}") from error


def _named_in(model: Path, names: set[str]) -> set[str]:
    """Those of the names that stand in a file, if it is an ONNX model of any name."""
    if not names or not model.is_file():
        return set()
    try:
        with open(model, "rb") as file:
            if not re.match(SIGNATURE, file.read(8)):
                return set()
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return {name for name in names if content.find(name.encode()) >= 0}
    except OSError:
        return names if model.suffix.lower() == ".onnx" else set()


@contextlib.contextmanager
def changing_weights(model: Path, new: str | None) -> Iterator[None]:
    """While the block replaces `model` by one with the weight file `new`, keep both old and new weights.

    Then delete those of them that no model in the folder needs. A list of them lets the next save do so after a kill.
    """
    listed = model.with_name(f".{model.name[:60]}.weights")
    if new is None and not _weight_files(model) and not listed.exists():
        yield
        return
    with taking_turns(model):
        present = _weight_files(model)
        doubtful = _named_in(model, present) | ({new} - present if new else set())
        if listed.exists():
            doubtful |= present.intersection(listed.read_text("utf-8", "replace").splitlines())
        if doubtful:
            with listed.open("a", encoding="utf-8") as file:
                file.writelines(f"{name}\n" for name in doubtful)
        try:
            yield
        finally:
            for other in (model, *model.parent.iterdir()) if doubtful else ():
                doubtful -= _named_in(other, doubtful)
            with contextlib.suppress(OSError):  # Windows keeps a file that is in use; the list stays for later.
                for name in doubtful:
                    model.with_name(name).unlink(missing_ok=True)
                listed.unlink()


def _elements(array: np.ndarray) -> Elements:
    return Elements(array, array.dtype.newbyteorder("<"))


def _write_data(folder: Path, model: Path, arrays: Mapping[str, np.ndarray]) -> tuple[Path, dict[str, dict[str, Any]]]:
    """Draft a model's weight file in `folder`. Gives its path, and where each array is.

    The name follows the content, so that an older model of the same name keeps its weights.
    """
    unnamed, offsets = folder / "weights", {}
    with synced(unnamed) as file:
        summing = source.Summing(file)
        for name, array in arrays.items():
            summing.write(bytes(-summing.count % _ALIGNMENT))
            offsets[name] = summing.count
            write_pieces(summing, [_elements(array)])
        digits = summing.seal()
    data = unnamed.rename(folder / _data_name(model, digits))
    places = {name: {"location": data.name, "offset": offsets[name], "length": arrays[name].nbytes} for name in arrays}
    return data, places


def _tensor(name: str, array: np.ndarray, place: Mapping[str, Any] | None) -> Pieces:
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
    if place is None:
        return [tensor.SerializeToString(), *nested(tensor.RAW_DATA_FIELD_NUMBER, [_elements(array)])]
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return [tensor.SerializeToString()]


def _write_model(
    file: BinaryIO, skeleton: onnx.ModelProto, arrays: Mapping[str, np.ndarray], places: Mapping[str, Mapping[str, Any]]
) -> None:
    graph: Pieces = [skeleton.graph.SerializeToString()]
    for name, array in arrays.items():
        graph += nested(skeleton.graph.INITIALIZER_FIELD_NUMBER, _tensor(name, array, places.get(name)))
    fields = {field.name: value for field, value in skeleton.ListFields() if field.name != "graph"}
    entry = heading(onnx.StringStringEntryProto.VALUE_FIELD_NUMBER, source.DIGITS)
    ending = heading(skeleton.METADATA_PROPS_FIELD_NUMBER, len(entry) + source.LENGTH) + entry
    summing = source.Summing(file)
    summing.write(onnx.ModelProto(**fields).SerializeToString())
    write_pieces(summing, [*nested(skeleton.GRAPH_FIELD_NUMBER, graph), ending])
    summing.seal()


def write_onnx(
    target: Any,
    skeleton: onnx.ModelProto,
    arrays: Mapping[str, np.ndarray],
    external: bool = False,
    check: Callable[[Path], None] = lambda draft: None,
) -> None:
    """Write a model with further initializers to an open binary file, or atomically to a path.

    `check` gets the path of the finished draft. If it raises, nothing is changed.
    """
    external = external or skeleton.ByteSize() + sum(array.nbytes for array in arrays.values()) > LARGEST_FILE
    outside = {name: array for name, array in arrays.items() if external and array.nbytes >= _SMALLEST_EXTERNAL}
    is_path = isinstance(target, str | os.PathLike)
    if not is_path and not hasattr(target, "write"):
        raise TypeError(f"A model is saved to a path or a binary file, not to {type(target).__name__}.")
    if outside and (not is_path or is_stream(target)):
        raise ValueError(f"A model whose parameters go to an external file must be saved to a path, not to {target}.")
    if not is_path:
        _write_model(target, skeleton, arrays, {})
        return
    path = real_path(target)
    with drafting(target) as draft:
        data, places = _write_data(draft.parent, path, outside) if outside else (None, {})
        with synced(draft) as file:
            _write_model(file, skeleton, arrays, places)
        check(draft)
        with changing_weights(path, data.name if data else None):
            if data is not None:
                copy_access(path, data)
                put(data, path.with_name(data.name))
            put(draft, target)

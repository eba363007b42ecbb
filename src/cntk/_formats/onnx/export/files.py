"""Writing an ONNX model, with its weights in a file beside it where that is wanted or needed."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx

from cntk._base.atomic import copy_access, drafting, is_stream, put, synced
from cntk._formats import checksum
from cntk._formats.onnx.export.writing import element_type
from cntk._formats.onnx.external import changing_weights, data_name
from cntk._formats.wire import Elements, Pieces, heading, nested, write_pieces

LARGEST_FILE = 2**31 - 2**24
"""Protobuf's limit on a message, less room for the graph."""

_SMALLEST_EXTERNAL = 1024
_ALIGNMENT = 64


def _elements(array: np.ndarray) -> Elements:
    return Elements(array, array.dtype.newbyteorder("<"))


def _write_data(folder: Path, model: Path, arrays: Mapping[str, np.ndarray]) -> tuple[Path, dict[str, dict[str, Any]]]:
    """Draft a model's weight file in `folder`. Gives its path, and where each array is.

    The name follows the content, so that an older model of the same name keeps its weights.
    """
    unnamed, offsets = folder / "weights", {}
    with synced(unnamed) as file:
        summing = checksum.Summing(file)
        for name, array in arrays.items():
            summing.write(bytes(-summing.count % _ALIGNMENT))
            offsets[name] = summing.count
            write_pieces(summing, [_elements(array)])
        digits = summing.seal()
    data = unnamed.rename(folder / data_name(model, digits))
    places = {name: {"location": data.name, "offset": offsets[name], "length": arrays[name].nbytes} for name in arrays}
    return data, places


def _tensor(name: str, array: np.ndarray, place: Mapping[str, Any] | None) -> Pieces:
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=element_type(array.dtype))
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
    entry = heading(onnx.StringStringEntryProto.VALUE_FIELD_NUMBER, checksum.DIGITS)
    ending = heading(skeleton.METADATA_PROPS_FIELD_NUMBER, len(entry) + checksum.LENGTH) + entry
    summing = checksum.Summing(file)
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
    path = Path(os.path.realpath(target))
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

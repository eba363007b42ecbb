"""Writing an ONNX model, with its weights in a file beside it where that is wanted or needed."""

from __future__ import annotations

import contextlib
import glob
import mmap
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx

from cntk._base import checksum
from cntk._base.atomic import copy_access, drafting, is_stream, put, synced, taking_turns
from cntk._base.checksum import DIGITS, verify
from cntk._base.protobuf import Elements, Pieces, heading, nested, write_pieces
from cntk._formats.models import FORMATS
from cntk._onnx_export.writing import element_type


def data_name(model: Path, digits: str) -> str:
    """The name of the weight file that has this checksum."""
    return f"{model.name}.{digits}.data"


def weights_folder(model: Path) -> Path:
    """Where a model's external data lies. If the model was saved through a link, that is where the link leads."""
    real = model.resolve()
    return real.parent if model.is_symlink() and _weight_files(real) else model.parent


def verify_weights(model: onnx.ModelProto, folder: Path) -> None:
    """Raise if one of the weight files that we wrote for a model in `folder` does not fit its checksum."""
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    for name in {entry.value for entry in entries if entry.key == "location"}:
        if re.fullmatch(rf"[^/\\]+\.[0-9a-f]{{{DIGITS}}}\.data", name) and (folder / name).is_file():
            with open(folder / name, "rb") as file:
                verify(file, f"its weight file {name!r}")


def _weight_files(model: Path) -> set[str]:
    return {path.name for path in model.parent.glob(f"{glob.escape(model.name)}.{'[0-9a-f]' * DIGITS}.data")}


def _named_in(model: Path, names: set[str]) -> set[str]:
    """Those of the names that stand in a file, if it is an ONNX model of any name."""
    if not names or not model.is_file():
        return set()
    try:
        with open(model, "rb") as file:
            if not re.match(FORMATS["onnx"].start, file.read(8)):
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

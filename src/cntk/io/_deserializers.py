"""Descriptions of data files and their streams. They are dictionaries under 2.7's keys; a source opens the files."""

from __future__ import annotations

import math
import numbers
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from cntk._base.deprecation import warn_older
from cntk._base.options import Record
from cntk.io._config import GROUP, whole_number
from cntk.io.transforms import crop, mean, scale

__all__ = [
    "Base64ImageDeserializer",
    "CBFDeserializer",
    "CTFDeserializer",
    "HTKFeatureDeserializer",
    "HTKMLFBinaryDeserializer",
    "HTKMLFDeserializer",
    "ImageDeserializer",
    "LatticeDeserializer",
    "StreamDef",
    "StreamDefs",
    "sequence_to_cntk_text_format",
]

Path = str | os.PathLike[str]
Streams = Mapping[str, Mapping[str, Any]]

StreamDefs = Record

_ANY_LENGTH = 65535
"""The default of `max_sequence_length`. 2.7 reads longer utterances all the same, so it sets no limit."""


def StreamDef(
    field: str | None = None,
    shape: Any = None,
    is_sparse: bool = False,
    transforms: Sequence[Any] | None = None,
    context: tuple[int, int] | None = None,
    scp: Path | None = None,
    mlf: Path | Sequence[Path] | None = None,
    broadcast: bool | None = None,
    defines_mb_size: bool = False,
    max_sequence_length: int = _ANY_LENGTH,
) -> Record:
    """One stream of a deserializer: its `field` in the file, and the `shape` of a sample as a number of values.

    `transforms` are for images; `context`, `scp`, `broadcast` and `max_sequence_length` for HTK features; `mlf` for
    their labels. With `defines_mb_size`, this stream's samples are what a minibatch's size counts.
    """
    given = {"dim": shape, "transforms": transforms, "context": context, "scp": scp, "mlf": mlf, "broadcast": broadcast}
    return Record(
        stream_alias=field,
        is_sparse=is_sparse or mlf is not None,
        defines_mb_size=bool(defines_mb_size),
        max_sequence_length=max_sequence_length,
        **{key: value for key, value in given.items() if value is not None},
    )


def _needed(name: str, stream: Mapping[str, Any], key: str, argument: str) -> Any:
    if stream.get(key) is None:
        raise ValueError(f"The StreamDef of {name!r} needs {argument}=.")
    return stream[key]


def _width(name: str, stream: Mapping[str, Any]) -> int:
    shape = _needed(name, stream, "dim", "shape")
    width = whole_number(f"The shape of {name!r}", math.prod(shape) if isinstance(shape, tuple | list) else shape, 1)
    if width >= 2**31:
        raise ValueError(f"The shape of {name!r} must be below 2**31, got {width}.")
    return width


def _without_fields(streams: Streams, max_streams: float = math.inf) -> Streams:
    if not 1 <= len(streams) <= max_streams:
        raise ValueError(
            f"The deserializer takes {'one stream' if max_streams == 1 else 'streams'}, got {list(streams)}."
        )
    for name, stream in streams.items():
        if stream.get("stream_alias") is not None:
            raise ValueError(
                f"HTK files have no fields, but the StreamDef of {name!r} gives {stream['stream_alias']!r}."
            )
    return streams


def _text_input(name: str, stream: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "alias": _needed(name, stream, "stream_alias", "field") or name,
        "dim": _width(name, stream),
        "format": "sparse" if stream.get("is_sparse") else "dense",
        "definesMBSize": bool(stream.get("defines_mb_size")),
    }


class _TextDescription(dict[str, Any]):
    def map_input(self, node: Any, dim: Any, format: str = "dense", alias: str | None = None) -> None:
        """An older way to add a stream, named by a string or after a variable."""
        warn_older("map_input", "CTFDeserializer(path, StreamDefs(...))")
        if format not in ("dense", "sparse"):
            raise ValueError(f"The format of a stream must be dense or sparse, got {format!r}.")
        name = node if isinstance(node, str) else node.name
        self["input"][name] = _text_input(name, StreamDef(alias or name, dim, format == "sparse"))


def CTFDeserializer(filename: Path, streams: Streams = {}) -> dict[str, Any]:
    """A file in CNTK's text format. Each stream needs a `field` and a `shape`; other fields are passed over."""
    inputs = {name: _text_input(name, stream) for name, stream in streams.items()}
    return _TextDescription(type="CNTKTextFormatDeserializer", file=os.fspath(filename), input=inputs)


def CBFDeserializer(filename: Path, streams: Streams = {}) -> dict[str, Any]:
    """A file in CNTK's binary format. All its streams are read; `streams` gives new names to those in its fields."""
    inputs: dict[str, dict[str, Any]] = {}
    for name, stream in streams.items():
        inputs[name] = {
            "alias": stream.get("stream_alias") or name,
            "definesMBSize": bool(stream.get("defines_mb_size")),
        }
        if "dim" in stream:
            inputs[name]["dim"] = _width(name, stream)
    return {"type": "CNTKBinaryFormatDeserializer", "file": os.fspath(filename), "input": inputs}


def HTKFeatureDeserializer(streams: Streams) -> dict[str, Any]:
    """HTK feature files, listed in each stream's `scp`. A `context` of (left, right) adds neighbours to each frame."""
    members = []
    for name, stream in _without_fields(streams).items():
        left, right = stream.get("context", (0, 0))
        longest = whole_number("max_sequence_length", stream.get("max_sequence_length", _ANY_LENGTH))
        own = {
            "scpFile": os.fspath(_needed(name, stream, "scp", "scp")),
            "dim": _width(name, stream),
            "contextWindow": [whole_number("context", left), whole_number("context", right)],
            "expandToUtterance": bool(stream.get("broadcast")),
            "maxSequenceLength": math.inf if longest == _ANY_LENGTH else longest,
            "definesMBSize": bool(stream.get("defines_mb_size")),
        }
        members.append({"type": "HTKFeatureDeserializer", "input": {name: own}})
    return members[0] if len(members) == 1 else {GROUP: members}


def _labels(kind: str, streams: Streams, **options: Any) -> dict[str, Any]:
    ((name, stream),) = _without_fields(streams, 1).items()
    files = _needed(name, stream, "mlf", "mlf")
    paths = [os.fspath(path) for path in (files if isinstance(files, list | tuple) else [files])]
    if not paths:
        raise ValueError(f"The StreamDef of {name!r} has an empty list of MLF files.")
    own = {"dim": _width(name, stream), "mlfFileList": paths, "definesMBSize": bool(stream.get("defines_mb_size"))}
    return {"type": kind, "input": {name: own | options}}


def HTKMLFDeserializer(label_mapping_file: Path, streams: Streams, phoneBoundaries: bool = False) -> dict[str, Any]:
    """One-hot labels for each frame, from the stream's `mlf` files and a list of the states' names.

    With `phoneBoundaries`, the first frame of each label has a 2 for its 1, as the CTC loss needs.
    """
    states = os.fspath(label_mapping_file or "")
    return _labels("HTKMLFDeserializer", streams, labelMappingFile=states, phoneBoundaries=bool(phoneBoundaries))


def HTKMLFBinaryDeserializer(streams: Streams) -> dict[str, Any]:
    """One-hot labels for each frame, from the stream's binary `mlf` files."""
    return _labels("HTKMLFBinaryDeserializer", streams)


def LatticeDeserializer(lattice_index_file: Path, streams: Streams) -> NoReturn:
    """Not supported: ReCNTK has no training on lattices."""
    raise NotImplementedError(
        f"ReCNTK does not read lattices such as {os.fspath(lattice_index_file)}, nor train on them. Train on frame "
        "labels (HTKMLFDeserializer) with cross entropy or CTC, or do that step in CNTK 2.7 and load its model here."
    )


def _images(kind: str, filename: Path, streams: Streams) -> dict[str, Any]:
    fields = [stream.get("stream_alias") for stream in streams.values()]
    if sorted(fields, key=str) not in (["image"], ["image", "label"]):
        raise ValueError(f"{kind} takes one stream with field='image' and at most one with 'label', got {fields}.")
    inputs: dict[str, Any] = {} if "label" in fields else {f"_ignore_labels_{secrets.token_hex(8)}": {"labelDim": 0}}
    for name, stream in streams.items():
        if stream["stream_alias"] == "image":
            inputs[name] = {"transforms": [*stream.get("transforms", ()), {"type": "Transpose"}]}
        else:
            inputs[name] = {"labelDim": _width(name, stream)}
    return {"type": kind, "file": os.fspath(filename), "input": inputs}


def ImageDeserializer(filename: Path, streams: Streams) -> dict[str, Any]:
    """Images listed in a map file, whose lines hold an optional key, a path and a class number, parted by tabs.

    The fields are "image", which is (channels, height, width) in BGR order, and "label", which is one-hot.
    """
    return _images("ImageDeserializer", filename, streams)


def _older_transform(transform: Callable[..., Any]) -> Callable[..., Any]:
    def older(*args: Any, **kwargs: Any) -> Any:
        warn_older(f"ImageDeserializer.{transform.__name__}", f"transforms.{transform.__name__}")
        if kwargs.get("crop_type", "").lower() == "random":
            kwargs["crop_type"] = "randomside"
        if "ratio" in kwargs:
            kwargs["side_ratio"] = kwargs.pop("ratio")
        for key in kwargs.keys() & {"side_ratio", "area_ratio", "aspect_ratio"}:
            if isinstance(kwargs[key], str):
                kwargs[key] = tuple(map(float, (kwargs[key].split(":") * 2)[:2]))
        return transform(*args, **kwargs)

    return older


vars(ImageDeserializer).update(crop=_older_transform(crop), mean=_older_transform(mean), scale=_older_transform(scale))


def Base64ImageDeserializer(filename: Path, streams: Streams) -> dict[str, Any]:
    """As `ImageDeserializer`, from lines that hold an optional key, a class number and an image in base64."""
    return _images("Base64ImageDeserializer", filename, streams)


def _is_tensor(data: Any) -> bool:
    """Whether `data` is an array, or lists within lists that end in numbers."""
    if not isinstance(data, list):
        return isinstance(data, np.ndarray)
    while isinstance(data, list) and data:
        data = data[0]
    return isinstance(data, numbers.Number | list)


def _samples(field: str, sequence: Any) -> list[str]:
    if _is_tensor(sequence):
        return [" ".join(np.ravel(sample).astype(str)) for sample in np.asarray(sequence)]
    if isinstance(sequence, list) and all(isinstance(sample, Mapping) for sample in sequence):
        return [" ".join(f"{index}:{sample[index]}" for index in sorted(sample)) for sample in sequence]
    raise ValueError(f"The field {field!r} needs an array of samples, or a list of dictionaries from index to value.")


def sequence_to_cntk_text_format(seq_idx: int, alias_tensor_map: Mapping[str, Any]) -> str:
    """The lines of one sequence. Each field has an array of dense samples or a list of {index: value} dictionaries."""
    fields = {field: _samples(field, alias_tensor_map[field]) for field in sorted(alias_tensor_map)}
    return "\n".join(
        f"{seq_idx:d}\t" + " ".join(f"|{field} {own[step]}" for field, own in fields.items() if step < len(own))
        for step in range(max(map(len, fields.values()), default=0))
    )

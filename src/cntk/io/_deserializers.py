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
    """One stream of a deserializer, such as its features or its labels.

    `StreamDefs(name=StreamDef(...), ...)` gives the streams the names by which a source knows them. Each deserializer
    reads only the arguments that concern its format, and the others have no effect.

    Args:
        field: What the file calls the stream: the word after `|` in text, the stored name in CBF, and `"image"` or
            `"label"` for images. HTK files have no fields.
        shape: How many values one sample has, which for one-hot labels is the number of classes. A tuple counts as
            its product. An image takes its shape from its transforms instead.
        is_sparse: Whether a text file lists the samples as `index:value`. Other formats decide this themselves.
        transforms: For images, the steps from `cntk.io.transforms`, in the order in which they are applied.
        context: For HTK features, `(left, right)`: how many frames before and after each frame are joined to it. The
            first and last frame repeat where there are too few. `shape` stays the width of one frame.
        scp: For HTK features, the file that lists the utterances.
        mlf: For HTK labels, the label file or a list of them.
        broadcast: For HTK features, whether each utterance is one frame, such as an i-vector, that is repeated for
            every frame of the source's first deserializer.
        defines_mb_size: Whether the size of a minibatch counts the samples of this stream. One stream of a source can
            have it. Otherwise a sequence counts as its number of lines or frames. It has no effect on CBF or images.
        max_sequence_length: For HTK features, utterances with more frames are skipped, with a warning. The default
            sets no limit.

    Examples:
        >>> from cntk.io import StreamDef, StreamDefs
        >>> streams = StreamDefs(pixels=StreamDef("x", 784), digit=StreamDef("y", 10, is_sparse=True))
        >>> streams.digit.dim
        10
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
    r"""A file in CNTK's text format (CTF).

    A line holds one sample of each of its fields: `|name` and then all values of a dense sample, or the `index:value`
    pairs of a sparse one, with indices from 0. Consecutive lines that begin with the same number are one sequence; if
    the first line has no number, every line is a sequence. `|#` begins a comment. The file is read in chunks of 32 MiB,
    or of `deserializer["chunkSizeInBytes"]`.

    Args:
        filename: The file. It is opened by the `MinibatchSource`.
        streams: The `StreamDefs` to read, each with a `field` and a `shape`. Other fields of the file are skipped.

    Examples:
        >>> from pathlib import Path
        >>> from cntk.io import CTFDeserializer, MinibatchSource, StreamDef, StreamDefs
        >>> _ = Path("text.ctf").write_text("0 |word 7:1 |mood 1\n0 |word 2:1\n1 |word 4:1 |mood 0\n")
        >>> streams = StreamDefs(words=StreamDef("word", 10, is_sparse=True), mood=StreamDef("mood", 1))
        >>> source = MinibatchSource(CTFDeserializer("text.ctf", streams), randomize=False)
        >>> words = source.next_minibatch(3)[source.streams.words]
        >>> [sequence.indices.tolist() for sequence in words.as_sequences()]
        [[7, 2], [4]]
    """
    inputs = {name: _text_input(name, stream) for name, stream in streams.items()}
    return _TextDescription(type="CNTKTextFormatDeserializer", file=os.fspath(filename), input=inputs)


def CBFDeserializer(filename: Path, streams: Streams = {}) -> dict[str, Any]:
    """A file in CNTK's binary format (CBF), which `recntk data convert` makes from text.

    The file states the names, shapes and storage of its streams, and its chunks. All its streams are read.

    Args:
        filename: The file.
        streams: `StreamDefs` that give new names to the streams in their `field`. A `shape` is only compared with
            the file's, with a warning if it differs. By default the streams keep their stored names.
    """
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
    """Speech features in HTK's format. An utterance is a sequence, and a frame is a sample.

    A line of an scp file is `name.mfc=archive.htk[first,last]`, with both frames included, or `name.mfc=file.htk`, or
    just `file.htk`. A path that begins with `...` starts at the folder of the scp file. The name without its extension
    is the key by which labels find the utterance. A chunk is about 90,000 frames.

    Args:
        streams: `StreamDefs`, each with an `scp` and as its `shape` the number of values in a frame. They may have a
            `context`, `broadcast` and `max_sequence_length`.
    """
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
    """A sparse one-hot label for each frame, from HTK's master label files (MLF).

    Such a file begins with `#!MLF!#`. Each utterance is its name in quotes, lines of `begin end state`, and a line with
    a full stop. Times count units of 100 ns, at 10 ms a frame, or else frames.

    Args:
        label_mapping_file: A file with the name of one state on each line; a state's number is its place, from 0.
            With an empty name, each label needs that number in a fourth column.
        streams: One stream, with its `mlf` files and as its `shape` the number of states.
        phoneBoundaries: Whether the first frame of each label has a 2 in place of its 1, as the CTC loss needs.
    """
    states = os.fspath(label_mapping_file or "")
    return _labels("HTKMLFDeserializer", streams, labelMappingFile=states, phoneBoundaries=bool(phoneBoundaries))


def HTKMLFBinaryDeserializer(streams: Streams) -> dict[str, Any]:
    """A sparse one-hot label for each frame, from CNTK's binary label files, which store states by number.

    Args:
        streams: One stream, with its `mlf` files and as its `shape` the number of states.
    """
    return _labels("HTKMLFBinaryDeserializer", streams)


def LatticeDeserializer(lattice_index_file: Path, streams: Streams) -> NoReturn:
    """Not supported: ReCNTK has no training on lattices, so this raises `NotImplementedError`.

    Args:
        lattice_index_file: The index of the lattices, which the error names.
        streams: Has no effect.
    """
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
    r"""Image files and their classes, listed in a map file. It needs the `images` extra.

    An image comes as `(channels, height, width)`, in the order blue, green, red, with values from 0 to 255. Its class
    comes as a sparse one-hot vector. Each image is a sequence of one sample, and a chunk of its own.

    Args:
        filename: The map file. A line holds a path and a class number from 0, separated by a tab, and before them
            perhaps a key for joining with other deserializers. A path that begins with `...` starts at the folder of
            the map file, and `archive.zip@/cat.jpg` lies in an archive.
        streams: A stream with the field `"image"` and its `transforms`, and if the classes are wanted one with the
            field `"label"` and their number as its `shape`.

    Examples:
        >>> from pathlib import Path
        >>> from cntk.io import ImageDeserializer, MinibatchSource, StreamDef, StreamDefs, transforms
        >>> _ = Path("red.ppm").write_text("P3 1 1 255  200 0 0 ")
        >>> _ = Path("map.txt").write_text("red.ppm\t1\n")
        >>> image = StreamDef("image", transforms=[transforms.scale(4, 2, 3)])
        >>> source = MinibatchSource(ImageDeserializer("map.txt", StreamDefs(x=image, y=StreamDef("label", 2))))
        >>> (sample,) = source.next_minibatch(1)[source.streams.x].asarray()[0]
        >>> sample.shape, sample[:, 0, 0].tolist()
        ((3, 2, 4), [0.0, 0.0, 200.0])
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
    """Images and their classes in one text file, read in chunks of 32 MiB. They come as from `ImageDeserializer`.

    Args:
        filename: The file. A line holds a class number from 0 and the bytes of an image file in base64, separated by
            a tab, and before them perhaps a key for joining with other deserializers.
        streams: A stream with the field `"image"` and its `transforms`, and if the classes are wanted one with the
            field `"label"` and their number as its `shape`.
    """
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
    r"""The lines of one sequence for `CTFDeserializer`, without a line break after the last.

    Args:
        seq_idx: The number with which each line begins.
        alias_tensor_map: The samples of each field: an array with one dense sample in each row, or a list with a
            dictionary from index to value for each sparse one. Fields may differ in length.

    Examples:
        >>> text = C.io.sequence_to_cntk_text_format(5, {"word": [{7: 1}, {2: 1}], "mood": [[1, 0]]})
        >>> text.split("\n")
        ['5\t|mood 1 0 |word 7:1', '5\t|word 2:1']
    """
    fields = {field: _samples(field, alias_tensor_map[field]) for field in sorted(alias_tensor_map)}
    return "\n".join(
        f"{seq_idx:d}\t" + " ".join(f"|{field} {own[step]}" for field, own in fields.items() if step < len(own))
        for step in range(max(map(len, fields.values()), default=0))
    )

"""The table of model formats. A file's format is told by its first bytes, never by its name."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from cntk import _onnx
from cntk._base.atomic import atomic_write
from cntk._base.source import Source, reading
from cntk._formats.assembly import LoadOptions, Model
from cntk._formats.v1.reader import read_v1
from cntk._formats.v2.reader import read_v2
from cntk._formats.v2.writer import write_v2
from cntk._graph.hooks import hooks


class Format(NamedTuple):
    """A kind of model file: a regular expression for its first bytes, and its reader."""

    start: bytes
    read: Callable[[BinaryIO, LoadOptions], Model]


FORMATS = {
    "v2": Format(
        rb"ktnc|\x08[\x01\x02]\x12[\x80-\xff]{0,4}[\x00-\x7f]\r?\n|\x08[\x01\x02](\x12[\x80-\xff]*.?)?\Z", read_v2
    ),
    "v1": Format("BCN".encode("utf-16-le"), read_v1),
    "onnx": Format(_onnx.SIGNATURE, lambda *given: hooks.read_onnx(*given)),
}
"""Tried in this order."""

_LOOKALIKES = {
    rb"\Z": "it is empty",
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!": "it is compressed; unpack it first",
    rb"PK\x03\x04": "it is a zip archive, not a CNTK model; unpack it first if it holds one",
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)": "it is a web page or XML, not a model; download the model again",
    rb"\x89HDF": "it is an HDF5 file, not a CNTK model",
    rb"\x80[\x02-\x05]": "it is a Python pickle, not a CNTK model",
    rb"(\xef\xbb\xbf)?[\t\n\r -~]+\Z": "it is text, perhaps a BrainScript configuration, and not a trained model",
}


def format_of(head: bytes) -> str:
    """The key in `FORMATS` for a file that begins so."""
    for key, entry in FORMATS.items():
        if re.match(entry.start, head):
            return key
    causes = (cause for start, cause in _LOOKALIKES.items() if re.match(start, head))
    raise ValueError(next(causes, f"it is not a CNTK model (it begins with {head[:8]!r})"))


def file_format(source: Source) -> str:
    """The key in `FORMATS` for a file."""
    with reading(source) as file:
        return format_of(file.read(256))


def read_model(source: Source, options: LoadOptions | None = None) -> Model:
    """The model in a file of any format."""
    with reading(source) as file:
        start = file.tell()
        entry = FORMATS[format_of(file.read(256))]
        file.seek(start)
        return entry.read(file, options or LoadOptions())


def write_model(target: Any, model: Model, write: Callable[[BinaryIO, Model], None] = write_v2) -> None:
    """Write a model to an open binary file, or atomically to a path; by default in the v2 format."""
    if isinstance(target, str | os.PathLike):
        with atomic_write(target) as file:
            write(file, model)
    elif hasattr(target, "write"):
        write(target, model)
    else:
        raise TypeError(f"A model is saved to a path or a binary file, not to {type(target).__name__}.")

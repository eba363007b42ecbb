"""The table of model formats. A file's format is told by its first bytes, never by its name."""

from __future__ import annotations

import os
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cntk import _onnx
from cntk._base.atomic import atomic_write
from cntk._base.source import Source, reading
from cntk._formats.assembly import LoadOptions, Model


@dataclass(frozen=True)
class Format:
    """A kind of model file. Its functions are given as "module:name", so that only those in use get imported."""

    title: str
    start: bytes
    """A regular expression for the first bytes."""
    reader: str | None = None
    """Takes a binary file and `LoadOptions`, and gives a `Model`."""
    writer: str | None = None
    """Takes a binary file and a `Model`."""


FORMATS = {
    "v2": Format(
        "CNTK v2",
        rb"ktnc|\x08[\x01\x02]\x12[\x80-\xff]{0,4}[\x00-\x7f]\r?\n|\x08[\x01\x02](\x12[\x80-\xff]*.?)?\Z",
        "cntk._formats.v2.reader:read_v2",
        "cntk._formats.v2.writer:write_v2",
    ),
    "v1": Format(
        "CNTK v1",
        "BCN".encode("utf-16-le"),
        "cntk._formats.v1.reader:read_legacy",
        "cntk._formats.v1.writer:write_legacy",
    ),
    "onnx": Format("ONNX", _onnx.SIGNATURE, "cntk._onnx_import:read_onnx"),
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


def _function(entry: Format, name: str | None, verb: str) -> Callable[..., Any]:
    if name is None:
        raise ValueError(f"this release of ReCNTK cannot {verb} {entry.title} models")
    return pkgutil.resolve_name(name)


def read_model(source: Source, options: LoadOptions | None = None) -> Model:
    """The model in a file of any format."""
    with reading(source) as file:
        start = file.tell()
        entry = FORMATS[format_of(file.read(256))]
        file.seek(start)
        return _function(entry, entry.reader, "read")(file, options or LoadOptions())


def write_model(target: Any, model: Model, key: str = "v2") -> None:
    """Write a model to an open binary file, or atomically to a path."""
    write = _function(FORMATS[key], FORMATS[key].writer, "write")
    if isinstance(target, str | os.PathLike):
        with atomic_write(target) as file:
            write(file, model)
    elif hasattr(target, "write"):
        write(target, model)
    else:
        raise TypeError(f"A model is saved to a path or a binary file, not to {type(target).__name__}.")

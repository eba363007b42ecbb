"""h5py, as of 2.10."""

from __future__ import annotations

import os
from typing import Any

import h5py
import numpy as np

from recntk.launcher.rows import Function, Note


def _whole(dataset: h5py.Dataset) -> Any:
    return text_as_str(h5py.Dataset.__getitem__, lambda: None, dataset, ())


value = property(_whole)


def writable_by_default(initialize: Function, note: Note, file: h5py.File, name: Any, *args: Any, **more: Any) -> None:
    """Without a mode, make a file that is missing, and open one for writing if that is allowed."""
    if args or "mode" in more or not isinstance(name, str | bytes | os.PathLike):
        return initialize(file, name, *args, **more)
    note()
    try:
        initialize(file, name, "a", **more)
    except OSError:
        initialize(file, name, "r", **more)


def text_as_str(get: Function, note: Note, dataset: h5py.Dataset, key: Any, **more: Any) -> Any:
    """Read what was stored as `str` as `str`."""
    text = h5py.check_string_dtype(dataset.dtype)
    if text and text.encoding == "utf-8" and text.length is None:
        note()
        return dataset.asstr()[key]
    return get(dataset, key, **more)


def attribute_as_bytes(get: Function, note: Note, attributes: Any, name: str, *default: Any, **more: Any) -> Any:
    """Read an attribute that was stored as `bytes` as `bytes`."""
    found = get(attributes, name, *default, **more)
    text = name in attributes and h5py.check_string_dtype(attributes.get_id(name).dtype)
    if not text or text.encoding != "ascii" or text.length is not None:
        return found
    note()
    return np.strings.encode(np.asarray(found, str), "utf-8", "surrogateescape")[()]

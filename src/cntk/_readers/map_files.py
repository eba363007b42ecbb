"""Map files, which list images and their classes, and the bytes of those images, which may lie in zip archives."""

from __future__ import annotations

import os
import re
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cntk._base.text import DataError, quoted, text_lines
from cntk._readers.files import locate

MAX_PACKED_BYTES = 1 << 29
"""The largest image file that is taken out of a zip archive."""
_CLASS = re.compile(r"\+?\d{1,15}(\.\d*)?([eE][-+]?0*\d)?", re.ASCII)
_QUOTED = re.compile(r'^"\s*(.*?)\s*"$')
_WITHOUT_TABS = re.compile(r"(.+?)[ ,;]+(\d+)")


class MapEntry(NamedTuple):
    """A line of a map file. Where that has no key, it is the entry's place, from 0."""

    line: int
    key: str
    path: str
    label: str


def map_entries(path: str, skip: Callable[[str], None] | None = None) -> Iterator[MapEntry]:
    """The lines `[key<tab>]path<tab>class`. A faulty one raises a DataError, unless `skip` takes its message."""
    lines = ((line, text) for line, text in text_lines(locate(path)) if text[0] != "#" or "\t" in text)
    for place, (line, text) in enumerate(lines):
        fields = [field for field in map(str.strip, text.split("\t")) if field]
        if len(fields) == 1 and (spaced := _WITHOUT_TABS.fullmatch(text)):
            fields = list(spaced.groups())
        fields = [_QUOTED.sub(r"\1", field) for field in fields]
        if len(fields) > 1:
            yield MapEntry(line, *(fields[:3] if len(fields) > 2 else [str(place), *fields]))
            continue
        mistake = f"{path}, line {line}: expected a path, a tab and a class, but the line ends in {quoted(text[-40:])}."
        if skip is None:
            raise DataError(mistake)
        skip(mistake)


def class_number(label: str) -> int | None:
    """The whole number from 0 that a label spells, such as `3` or `3.0e+00`, if any."""
    return int(float(label)) if _CLASS.fullmatch(label.strip()) and float(label).is_integer() else None


def is_packed(path: str) -> bool:
    """Whether a path has the form `archive.zip@/inside.jpg`."""
    return "@/" in path[1:-1] and not os.path.exists(path)


class ImageFiles:
    """Reads the files that a map names, on any thread, and keeps their archives open."""

    def __init__(self) -> None:
        self._archives: dict[tuple[int, str], zipfile.ZipFile] = {}
        """By process and path, as a forked child shares the position in an open file with its parent."""
        self._lock = threading.Lock()

    def read(self, path: str) -> bytes:
        """The bytes of a file, or a DataError with the path and the cause."""
        try:
            if is_packed(path):
                return self._unpack(*path.rsplit("@/", 1))
            with open(path, "rb") as file:
                return file.read()
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None

    def _unpack(self, archive_path: str, name: str) -> bytes:
        with self._lock:
            if (key := (os.getpid(), archive_path)) not in self._archives:
                self._archives[key] = zipfile.ZipFile(archive_path)
            archive = self._archives[key]
            if (size := archive.getinfo(name).file_size) > MAX_PACKED_BYTES:
                raise ValueError(f"it has {size} bytes, over the limit of {MAX_PACKED_BYTES}")
            return archive.read(name)

"""Labelled pictures, and the two ways to list picture files: a folder of classes and a map file."""

from __future__ import annotations

import functools
import os
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cntk._base.text import quoted, text_lines
from cntk._readers.files import locate
from cntk._readers.map_files import MAX_PACKED_BYTES
from recntk.pictures import SUFFIXES, decode_picture, pictures_in

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir")
_NUMBER = re.compile(r"\+?\d{1,9}(\.\d*)?([eE][-+]?0*\d)?", re.ASCII)


@dataclass(frozen=True)
class Example:
    """A picture that is read when it is needed."""

    where: str
    """How messages refer to it."""
    label: int | str
    """The number or the name of its class."""
    load: Callable[[], np.ndarray]
    """Gives it as `load_picture` would."""
    importance: float = 1.0
    file: str | None = None
    """The path of its picture, which may lead into an archive."""


@dataclass(frozen=True)
class Listing:
    """The examples that a folder or file lists, and the names that it gives to class numbers."""

    path: Path
    examples: list[Example]
    names: Mapping[int, str]

    def files(self) -> Iterator[str | Path]:
        """All that is read for the examples."""
        yield self.path
        for file in filter(None, (example.file for example in self.examples)):
            yield from (file, file.rpartition("@/")[0])

    def labels(self) -> list[str]:
        """The classes' names, in the order of the scores. A class without a name is called by its number."""
        used = {example.label for example in self.examples}
        numbers = {label for label in used if isinstance(label, int)} | self.names.keys()
        if not numbers:
            return sorted(map(str, used))
        if (gap := min(set(range(len(numbers) + 1)) - numbers)) < max(numbers):
            raise ValueError(
                f"{self.path} has no pictures of the class {gap}. Classes are numbered from 0, without gaps."
            )
        return [self.names.get(number, str(number)) for number in range(len(numbers))]

    def numbered(self, labels: Sequence[str]) -> list[Example]:
        """The examples, each with the place of its class in `labels`. Names count before numbers."""
        places: dict[int | str, int] = {name: place for place, name in enumerate(labels)}
        if len(places) < len(labels):
            raise ValueError(f"Two classes are called {Counter(labels).most_common(1)[0][0]!r}.")
        found = []
        for example in self.examples:
            label = self.names.get(example.label, example.label) if isinstance(example.label, int) else example.label
            place = label if isinstance(label, int) else places.get(label, len(labels))
            if place >= len(labels):
                raise ValueError(f"{example.where}: the class {label!r} is not among {quoted(', '.join(labels))}.")
            found.append(replace(example, label=place))
        return found


def check_classes(path: Path, labels: Sequence[str], classes: Iterable[int | str]) -> None:
    """Raise unless there are several classes, and each has a picture."""
    present = set(classes)
    if empty := [repr(name) for place, name in enumerate(labels) if place not in present]:
        raise ValueError(f"{path} has no pictures of the class{'es' * (len(empty) > 1)} {', '.join(empty)}.")
    if len(labels) < 2:
        raise ValueError(f"{path} has only the class {labels[0]!r}, and a classifier needs at least two.")


def readable(examples: Iterable[Example], skip_unreadable: bool) -> Iterator[tuple[Example, np.ndarray]]:
    """Each example with its picture."""
    for example in examples:
        try:
            picture = example.load()
        except ValueError as error:
            if not skip_unreadable:
                raise ValueError(f"{error} To go on without such pictures, use --skip-unreadable.") from None
            warnings.warn(f"{error} It is left out.", stacklevel=2)
        else:
            yield example, picture


def _picture(path: str, prefix: str = "", archives: Callable[[str], zipfile.ZipFile] = zipfile.ZipFile) -> np.ndarray:
    packed = None if os.path.exists(path) else re.fullmatch(r"(.+)@/(.+)", path)
    try:
        if packed and archives(packed[1]).getinfo(packed[2]).file_size > MAX_PACKED_BYTES:
            raise ValueError(f"it is larger than {MAX_PACKED_BYTES} bytes")
        data = archives(packed[1]).read(packed[2]) if packed else Path(path).read_bytes()
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{prefix}{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    return decode_picture(data, prefix + path)


def _is_visible(path: Path) -> bool:
    return not any(part.startswith(".") or part.lower() in _CLUTTER for part in path.parts)


def read_folder(folder: Path) -> Listing:
    """Each subfolder is a class, and has its pictures at any depth."""
    classes = sorted(path for path in folder.iterdir() if path.is_dir() and _is_visible(Path(path.name)))
    if not classes:
        raise ValueError(f"{folder} has no subfolders. Put the pictures of each class in one that is named for it.")
    if all(path.name.isdecimal() for path in classes):
        classes.sort(key=lambda path: int(path.name))
    examples, others = [], [path for path in sorted(folder.iterdir()) if path.suffix.lower() in SUFFIXES]
    for own in classes:
        pictures = [path for path in pictures_in(own) if _is_visible(path.relative_to(own))]
        if not pictures:
            raise ValueError(f"The class {own.name!r} is empty: {own} has no pictures ({', '.join(SUFFIXES)}).")
        examples += [
            Example(path, own.name, functools.partial(_picture, path), file=path) for path in map(str, pictures)
        ]
        files = (path for path in own.rglob("*") if not path.is_dir() and _is_visible(path.relative_to(own)))
        others += sorted(set(files) - set(pictures))
    if others:
        count = f" and {len(others) - 1} more" * (len(others) > 1)
        warnings.warn(f"Passing over what is not a picture in a class's folder: {others[0]}{count}.", stacklevel=2)
    return Listing(folder, examples, dict(enumerate(path.name for path in classes)))


def _unquoted(field: str) -> str:
    field = field.strip()
    return field[1:-1].strip() if len(field) > 1 and field[0] == field[-1] == '"' else field


def _listed_path(text: str, listed_in: Path) -> str:
    """A relative path is tried from the current folder, as CNTK has it, and then from that of the list."""
    path = locate(text, str(listed_in))
    return path if os.path.exists(path.partition("@/")[0]) else os.path.join(listed_in.parent, path)


def read_map(path: Path) -> Listing:
    """Lines of an optional key, a picture's path and its class, which is a number from 0 or a name."""
    examples, archives = [], functools.cache(zipfile.ZipFile)
    for line, text in text_lines(str(path)):
        where = f"{path}, line {line}"
        if text.startswith("#") and "\t" not in text:
            continue
        fields = [field for field in map(_unquoted, text.split("\t")) if field]
        if len(fields) == 1 and (spaced := re.fullmatch(r"(.+?)[ ,;]+(\d+)", text)):
            fields = [_unquoted(spaced[1]), spaced[2]]
        if len(fields) not in (2, 3):
            raise ValueError(f"{where}: expected a path, a tab and a class, found {quoted(text)}.")
        is_number = _NUMBER.fullmatch(fields[-1]) and float(fields[-1]).is_integer()
        file = _listed_path(fields[-2], path)
        load = functools.partial(_picture, file, f"{where}: ", archives)
        examples.append(Example(where, int(float(fields[-1])) if is_number else fields[-1], load, file=file))
    named = [example for example in examples if isinstance(example.label, str)]
    if 0 < len(named) < len(examples):
        odd = min(named, [example for example in examples if isinstance(example.label, int)], key=len)[0]
        raise ValueError(f"{odd.where}: the classes must be all whole numbers from 0 or all names, got {odd.label!r}.")
    if not examples:
        raise ValueError(f"{path} lists no pictures.")
    return Listing(path, examples, {})


def read_labels(labels: str | os.PathLike[str] | Sequence[str]) -> list[str]:
    """Class names from a list, or from a file that has one on each line."""
    if isinstance(labels, str | os.PathLike):
        return [text for _, text in text_lines(os.fspath(labels))]
    return list(map(str, labels))

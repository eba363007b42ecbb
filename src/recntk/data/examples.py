"""Labelled images, and the two ways to list image files: a folder of classes and a map file."""

from __future__ import annotations

import functools
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cntk._base.text import quoted
from cntk._readers.files import locate
from cntk._readers.map_files import ImageFiles, class_number, map_entries
from recntk.data.images import SUFFIXES, decode_image, images_in

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir")


@dataclass(frozen=True)
class Example:
    """An image that is read when it is needed."""

    where: str
    """How messages refer to it."""
    label: int | str
    """The number or the name of its class."""
    load: Callable[..., np.ndarray]
    """Gives it as `load_image` would, and may be told the number of planes likewise."""
    importance: float = 1.0
    file: str | None = None
    """The path of its image, which may lead into an archive."""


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
                f"{self.path} has no images of the class {gap}. Classes are numbered from 0, without gaps."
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
    """Raise unless there are several classes, and each has an image."""
    present = set(classes)
    if empty := [repr(name) for place, name in enumerate(labels) if place not in present]:
        raise ValueError(f"{path} has no images of the class{'es' * (len(empty) > 1)} {', '.join(empty)}.")
    if len(labels) < 2:
        raise ValueError(f"{path} has only the class {labels[0]!r}, and a classifier needs at least two.")


def readable(
    examples: Iterable[Example], skip_unreadable: bool, planes: int = 3
) -> Iterator[tuple[Example, np.ndarray]]:
    """Each example with its image."""
    for example in examples:
        try:
            image = example.load(planes)
        except ValueError as error:
            if not skip_unreadable:
                raise ValueError(f"{error} To go on without such images, use --skip-unreadable.") from None
            warnings.warn(f"{error} It is left out.", stacklevel=2)
        else:
            yield example, image


def _listed_image(files: ImageFiles, path: str, prefix: str, planes: int = 3) -> np.ndarray:
    try:
        return decode_image(files.read(path), path, planes)
    except ValueError as error:
        raise ValueError(f"{prefix}{error}") from None


def is_visible(path: Path) -> bool:
    """Whether no part of a path is hidden, or is one that systems leave behind."""
    return not any(part.startswith(".") or part.lower() in _CLUTTER for part in path.parts)


def read_folder(folder: Path) -> Listing:
    """Each subfolder is a class, and has its images at any depth."""
    classes = sorted(path for path in folder.iterdir() if path.is_dir() and is_visible(Path(path.name)))
    if not classes:
        raise ValueError(f"{folder} has no subfolders. Put the images of each class in one that is named for it.")
    if all(path.name.isdecimal() for path in classes):
        classes.sort(key=lambda path: int(path.name))
    examples, others = [], [path for path in sorted(folder.iterdir()) if path.suffix.lower() in SUFFIXES]
    for own in classes:
        images = [path for path in images_in(own) if is_visible(path.relative_to(own))]
        if not images:
            raise ValueError(f"The class {own.name!r} is empty: {own} has no images ({', '.join(SUFFIXES)}).")
        for file in map(str, images):
            examples.append(
                Example(file, own.name, functools.partial(_listed_image, ImageFiles(), file, ""), file=file)
            )
        files = (path for path in own.rglob("*") if not path.is_dir() and is_visible(path.relative_to(own)))
        others += sorted(set(files) - set(images))
    if others:
        count = f" and {len(others) - 1} more" * (len(others) > 1)
        warnings.warn(f"Skipping what is not an image in a class's folder: {others[0]}{count}.", stacklevel=2)
    return Listing(folder, examples, dict(enumerate(path.name for path in classes)))


def listed_path(text: str, listed_in: Path) -> str:
    """A relative path is tried from the current folder, as CNTK has it, and then from that of the list."""
    path = locate(text, str(listed_in))
    return path if os.path.exists(path.partition("@/")[0]) else os.path.join(listed_in.parent, path)


def read_map(path: Path) -> Listing:
    """Lines of an optional key, an image's path and its class, which is a number from 0 or a name."""
    examples, files = [], ImageFiles()
    for entry in map_entries(str(path)):
        where, file, number = f"{path}, line {entry.line}", listed_path(entry.path, path), class_number(entry.label)
        load = functools.partial(_listed_image, files, file, f"{where}: ")
        examples.append(Example(where, entry.label if number is None else number, load, file=file))
    named = [example for example in examples if isinstance(example.label, str)]
    if 0 < len(named) < len(examples):
        odd = min(named, [example for example in examples if isinstance(example.label, int)], key=len)[0]
        raise ValueError(f"{odd.where}: the classes must be all whole numbers from 0 or all names, got {odd.label!r}.")
    if not examples:
        raise ValueError(f"{path} lists no images.")
    return Listing(path, examples, {})

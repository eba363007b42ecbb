"""One run of a model over a user's files."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recntk.pictures import load_picture, pictures_in
from recntk.predicting.backend import Port, open_backend
from recntk.predicting.images import as_item, preprocessing_for
from recntk.predicting.items import csv_items, ctf_items, kind_of, npy_items

_END = object()


def _split(argument: str) -> tuple[str | None, Path]:
    name, marked, rest = argument.partition("=")
    return (name, Path(rest)) if marked and not Path(argument).exists() else (None, Path(argument))


class Job:
    """Matches files with the model's inputs. Each argument is a file or a folder of pictures, maybe after `INPUT=`."""

    def __init__(
        self,
        model: Path,
        arguments: Sequence[str],
        node: str | None,
        fields: Sequence[str],
        columns: Sequence[str],
        preprocessing: Mapping[str, Any],
    ) -> None:
        named = [(name, file) for name, path in map(_split, arguments) for file in _files(path)]
        self._kinds = {path: kind_of(path) for _, path in named}
        self._fields = {name: field for name, _, field in (text.rpartition("=") for text in fields)}
        self._columns, self._preprocessing = columns, preprocessing
        self.backend = open_backend(model, node, {name for name, _ in named if name} | self._fields.keys())
        names = [port.name for port in self.backend.inputs]
        self._files = [[path for name, path in named if name in (None, own)] for own in names]
        self.files = list(self._kinds)
        self.pictures = [path for _, path in named if self._kinds[path] == "picture"]

        strangers = ({name for name, _ in named if name} | self._fields.keys()) - {*names, *[""] * (len(names) == 1)}
        unnamed = [path for name, path in named if name is None and self._kinds[path] != "ctf"]
        if strangers or not all(self._files) or (unnamed and len(names) > 1):
            raise ValueError(f"{model} has the inputs {', '.join(map(repr, names))}; give each its data as INPUT=FILE.")
        if self.pictures and not any(files == self.pictures for files in self._files):
            raise ValueError("Pictures can go to one input only, and cannot be mixed there with other data.")
        if preprocessing and not self.pictures:
            raise ValueError("--size, --channels, --scale, --mean and --std apply to pictures only.")
        if fields and "ctf" not in self._kinds.values():
            raise ValueError("--field applies to CTF files only.")
        if columns and "csv" not in self._kinds.values():
            raise ValueError("--columns applies to CSV files only.")

    def _items(self, port: Port, files: list[Path]) -> Iterator[Any]:
        if files == self.pictures:
            recipe = preprocessing_for(port, self.backend.metadata, self._preprocessing)
            yield from (as_item(recipe.apply(load_picture(path)), port) for path in files)
            return
        for path in files:
            if self._kinds[path] == "ctf":
                yield from ctf_items(
                    path, port, self._fields.get(port.name, self._fields.get("")), len(self._files) == 1
                )
            elif self._kinds[path] == "csv":
                yield from csv_items(path, port, self._columns)
            else:
                yield from npy_items(path, port)

    def results(self, batch_size: int) -> Iterator[np.ndarray]:
        """The output for each item, in the order of the files."""
        ports = self.backend.inputs
        rows = itertools.zip_longest(*map(self._items, ports, self._files), fillvalue=_END)
        while batch := list(itertools.islice(rows, batch_size)):
            if ended := [port.name for port, item in zip(ports, batch[-1], strict=True) if item is _END]:
                raise ValueError(f"The input {ended[0]!r} has fewer samples than the others.")
            # Items of a free shape can share a batch only with their like.
            for _, alike in itertools.groupby(
                batch, lambda row: [x.shape[p.is_sequence :] for p, x in zip(ports, row, strict=True)]
            ):
                yield from self.backend.run(list(zip(*alike, strict=True)))


def _files(path: Path) -> list[Path]:
    files = pictures_in(path) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"The folder {path} has no pictures.")
    return files

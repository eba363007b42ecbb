"""Running a model on a user's files."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recntk.data.csv import csv_items
from recntk.data.ctf import ctf_items, is_ctf
from recntk.data.images import images_in, is_image, load_image
from recntk.data.npy import is_npy, npy_items
from recntk.models import Model
from recntk.spec import SCORES_NAME, Port, read_labels

_KINDS = {"npy": is_npy, "image": is_image, "ctf": is_ctf}
"""What a file holds, told by its content. Anything else is CSV."""
_END = object()


def _split(argument: str) -> tuple[str | None, Path]:
    name, marked, rest = argument.partition("=")
    return (name, Path(rest)) if marked and not Path(argument).exists() else (None, Path(argument))


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ValueError(f"There is no file {path}.")
    if not (files := images_in(path)):
        raise ValueError(f"The folder {path} has no images.")
    return files


class Predictor:
    """Matches files with the inputs of the part of a model that computes `node`, or else its prediction.

    Each argument is a file or a folder of images, maybe after `INPUT=`. `preprocessing` has fields of `Preprocessing`.
    """

    def __init__(
        self,
        model: Model[Any],
        arguments: Sequence[str],
        node: str | None = None,
        fields: Sequence[str] = (),
        columns: Sequence[str] = (),
        preprocessing: Mapping[str, Any] | None = None,
        labels: Path | None = None,
        header: bool | None = None,
    ) -> None:
        self._header = header
        named = [(name, file) for name, path in map(_split, arguments) for file in _files(path)]
        self._kinds = {path: next((kind for kind, fits in _KINDS.items() if fits(path)), "csv") for _, path in named}
        self._fields = {name: field for name, _, field in (text.rpartition("=") for text in fields)}
        self._columns, self._preprocessing = columns, preprocessing or {}
        fed = {name for name, _ in named if name} | self._fields.keys()
        choices = model.predictions(fed) if node is None else []
        self._model = model.cut(choices[:1]) if choices else model.select([] if node is None else [node])
        if (node is None and not choices) or not self._model.spec.inputs:
            raise ValueError(f"{node or model.title} gives no result for each sample; choose a layer with --node.")
        (self.output,) = self._model.spec.outputs
        self.is_chosen = node is None and [port.uid for port in model.ports()[1]] != [self.output.uid]
        """Whether the output is one of several, or an inner layer, that the user did not name."""
        names = [port.title for port in self._model.spec.inputs]
        self._files = [[path for name, path in named if name in (None, own)] for own in names]
        self.files = [*self._kinds, *model.files, labels]
        self.images = [path for _, path in named if self._kinds[path] == "image"]

        unnamed = [path for name, path in named if name is None and self._kinds[path] != "ctf"]
        if fed - {*names, *[""] * (len(names) == 1)} or not all(self._files) or (unnamed and len(names) > 1):
            listed = ", ".join(map(repr, names))
            raise ValueError(f"{model.title} has the inputs {listed}; give each its data as INPUT=FILE.")
        if self.images and self.images not in self._files:
            raise ValueError("Images can go to one input only, and cannot be mixed there with other data.")
        if (preprocessing or labels) and not self.images:
            raise ValueError("--labels, --size, --channels, --scale, --mean and --std apply to images only.")
        if fields and "ctf" not in self._kinds.values():
            raise ValueError("--field applies to CTF files only.")
        if (columns or header is not None) and "csv" not in self._kinds.values():
            raise ValueError("--columns and --header apply to CSV files only.")
        stored = self._model.spec.labels if self.images and node is None and labels is None else None
        self._labels = read_labels(labels) if labels else stored

    def _items(self, port: Port, files: list[Path]) -> Iterator[Any]:
        if files == self.images:
            steps = self._model.spec.preprocessing_for(port, self._preprocessing)
            yield from (port.item_of(steps.apply(load_image(path))) for path in files)
            return
        for path in files:
            if self._kinds[path] == "ctf":
                field = self._fields.get(port.title, self._fields.get(""))
                yield from ctf_items(path, port, field, len(self._files) == 1)
            elif self._kinds[path] == "csv":
                yield from csv_items(path, port, self._columns, self._header)
            else:
                yield from npy_items(path, port)

    def results(self, batch_size: int) -> Iterator[np.ndarray]:
        """The output for each item, in the order of the files."""
        ports = self._model.spec.inputs
        rows = itertools.zip_longest(*map(self._items, ports, self._files), fillvalue=_END)
        while batch := list(itertools.islice(rows, batch_size)):
            if ended := [port.title for port, item in zip(ports, batch[-1], strict=True) if item is _END]:
                raise ValueError(f"The input {ended[0]!r} has fewer samples than the others.")
            # Items of a free shape can share a batch only with their like.
            for _, alike in itertools.groupby(
                batch, lambda row: [x.shape[p.is_sequence :] for p, x in zip(ports, row, strict=True)]
            ):
                yield from self._model.run(list(zip(*alike, strict=True)))[0]

    def best_class(self, scores: np.ndarray) -> tuple[str, float]:
        """The likeliest class's name or number, and its probability.

        Scores that are no distribution go through a softmax. Those of a retargeted model need not sum to 1, since it
        may judge each class against the rest.
        """
        values = scores.astype(np.float64).ravel()
        if self._labels is not None and len(self._labels) != len(values):
            raise ValueError(f"There are {len(self._labels)} labels, but the model gives {len(values)} scores.")
        best = int(values.argmax())
        is_retargeted = self.output.name == SCORES_NAME and self._model.spec.labels is not None
        are_shares = values.min() >= 0 and (abs(values.sum() - 1) < 1e-3 or (is_retargeted and values.max() <= 1))
        probability = values[best] if are_shares or len(values) == 1 else 1 / np.exp(values - values[best]).sum()
        return str(best) if self._labels is None else self._labels[best], float(probability)

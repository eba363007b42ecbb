"""Labelled data as a model takes it: each sample with its right answer, from images, CSV or CTF."""

from __future__ import annotations

import functools
import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cntk._base.text import quoted
from recntk.data.csv import Table
from recntk.data.ctf import ctf_items, survey
from recntk.data.examples import Example, Listing
from recntk.spec import ModelSpec, Port

_USUAL_NAMES = ("label", "labels", "class", "target", "y")


@dataclass(frozen=True)
class Sample:
    """An item for each input, and the answer: a row for each step, with a class's number or a value for each output."""

    where: str
    items: Sequence[Any]
    answer: np.ndarray
    load: Callable[[], np.ndarray] | None = None
    """Gives its image, if it is one."""


class Classes:
    """Finds the class that a text in the data means. A model of one output has the classes 0 and 1."""

    def __init__(self, width: int, labels: Sequence[str] | None) -> None:
        self.count, self.labels = max(width, 2), labels
        if labels is not None and len(labels) != self.count:
            raise ValueError(f"There are {len(labels)} labels, but the model tells {self.count} classes apart.")

    @property
    def names(self) -> list[str]:
        """The labels, or else the numbers."""
        return list(self.labels or map(str, range(self.count)))

    def settle(self, texts: Iterable[str], path: Path) -> None:
        """A model without labels gets the data's names in alphabetical order, if they are as many as its classes."""
        if self.labels is None and None in map(_whole, found := sorted(set(texts))):
            if len(found) != self.count:
                raise ValueError(
                    f"{path} names {len(found)} classes and the model has {self.count} without names; "
                    "list them in its order with --labels."
                )
            warnings.warn(
                "The model has no labels, so its classes are taken to be in alphabetical order. If they are not, "
                "list them with --labels.",
                stacklevel=2,
            )
            self.labels = found

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        """Lists such as ImageNet's have an id or several synonyms in a label, and each of those stands for it."""
        whole: dict[str, list[int]] = {}
        parts: dict[str, list[int]] = {}
        for place, label in enumerate(self.labels or ()):
            whole.setdefault(label, []).append(place)
            for part in {label, *re.split(r",|(?<=^n\d{8}) ", label)}:
                parts.setdefault(_plain(part), []).append(place)
        return parts | whole

    def place(self, text: str, where: str) -> int:
        """The number of a class that is given by its name or else by that number."""
        places, number = self._places.get(text) or self._places.get(_plain(text), []), _whole(text)
        if len(set(places)) > 1:
            raise ValueError(f"{where}: several classes are called {quoted(text)}.")
        if not places and (number is None or not 0 <= number < self.count):
            known = f"{quoted(', '.join(self.labels))} and not " if self.labels else ""
            raise ValueError(f"{where}: the class {quoted(text)} is not among {known}from 0 to {self.count - 1}.")
        return places[0] if places else int(number or 0)


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _whole(text: str) -> int | None:
    return int(found[1]) if (found := re.fullmatch(r"([+-]?[0-9]{1,18})([.,]0*)?", text)) else None


def numbered(listing: Listing, classes: Classes) -> list[Example]:
    """The examples, each with the number of its class in the model."""
    texts = [
        listing.names.get(x.label, str(x.label)) if isinstance(x.label, int) else x.label for x in listing.examples
    ]
    classes.settle(texts, listing.path)
    return [replace(x, label=classes.place(text, x.where)) for x, text in zip(listing.examples, texts, strict=True)]


def _answer_columns(table: Table, size: int, classes: Classes) -> list[int]:
    """The column with a usual heading, or else whichever of the first and the last can only be classes."""
    places, rows = table.places(), [cells for _, cells in table.rows()]
    found = [at for at, heading in enumerate(table.headings) if heading.lower() in _USUAL_NAMES]
    if not found and len(places) == size + 1:
        ends = {at: {"".join(cells[at : at + 1]) for cells in rows} for at in (places[0], places[-1])}
        numbers = {at: set(map(_whole, texts)) for at, texts in ends.items()}
        found = [at for at, texts in ends.items() if all(re.search(r"[^\W\deE]", text) for text in texts)]
        found = found or [at for at in ends if len(numbers[at]) > 1 and numbers[at] <= {*range(classes.count)}]
    if len(found) != 1:
        raise ValueError(f"It is not clear which column of {table.path} has the right answers; name it with --truth.")
    return found


def table_samples(
    table: Table,
    spec: ModelSpec,
    classes: Classes,
    truth: Sequence[str],
    columns: Sequence[str],
    progress: Callable[[str], None],
) -> Iterator[Sample]:
    """A sample in each row. The inputs are the `columns`, or all but those of the `truth`."""
    (output,), port = spec.outputs, spec.inputs[0]
    if len(spec.inputs) > 1 or port.is_sequence:
        raise ValueError("A model of sequences, or of several inputs, takes its labelled data as CTF.")
    size = len(table.places(columns)) if columns else port.size
    places = table.places(truth) if truth else _answer_columns(table, size, classes)
    features = table.places(columns) if columns else [at for at in table.places() if at not in places]
    if not features or set(features) & set(places) or len(places) not in (1, output.size):
        raise ValueError(
            f"The right answers must be {' or '.join(map(str, {1, output.size}))} columns beside the data."
        )
    fed, judged = (
        quoted(", ".join("".join(table.headings[at : at + 1]) or str(at + 1) for at in x)) for x in (features, places)
    )
    progress(f"Feeding the columns {fed} in this order, with the answers in {judged}")
    cells = {f"{table.path}, line {line}": "".join(row[places[0] :][:1]) for line, row in table.rows()}
    is_named = any(re.search(r"[^\W\deE]", text) or text in (classes.labels or ()) for text in cells.values())
    answers: Iterable[np.ndarray] = (values for _, values in table.numbers(places))
    if len(places) == 1 and (is_named or output.size > 1):
        if empty := [where for where, text in cells.items() if not text]:
            raise ValueError(f"{empty[0]}: the class is missing.")
        classes.settle(cells.values(), table.path)
        answers = (np.array([classes.place(text, where)]) for where, text in cells.items())
    for where, item, answer in zip(cells, table.items(port, features), answers, strict=True):
        yield Sample(where, [item], answer[None])


def ctf_samples(path: Path, spec: ModelSpec, truth: str | None, fields: dict[str, str]) -> Iterator[Sample]:
    """Each sample or sequence. The answers are in the field `truth`, or in the only one that suits the output."""
    (output,), streams = spec.outputs, {stream.name: stream for stream in survey(path).streams}
    size, names = math.prod(output.shape), [port.title for port in spec.inputs]
    if fields.keys() - {*names, *[""] * (len(names) == 1)}:
        raise ValueError(
            f"The model has the inputs {', '.join(names)}; choose a field for one as in --field INPUT=FIELD."
        )
    free = [one for name, one in streams.items() if name not in (*names, *fields.values())]
    found = [truth] if truth else [one.name for one in free if one.name.lower() in _USUAL_NAMES]
    found = found or [one.name for one in free if one.width == size]
    found = found or [one.name for one in free if (one.width < size if one.is_sparse else one.width == 1)]
    if len(found) != 1 or found[0] not in streams:
        raise ValueError(f"{path} has the fields {', '.join(streams)}; name that of the right answers with --truth.")
    own, others = streams[found[0]], [name for name in streams if name != found[0]]
    if own.width > size or (not own.is_sparse and own.width not in (1, size)):
        raise ValueError(f"The field {own.name!r} of {path} has {own.width} values, but the model gives {size}.")
    lone = fields.get("", others[0] if len(others) == len(names) == 1 else None)
    sides = [ctf_items(path, x, fields.get(x.title, lone), len(names) == 1) for x in spec.inputs]
    port = Port(own.name, (size if own.is_sparse else own.width,), dynamic_axes=output.dynamic_axes)
    unit = "sequence" if any(x.is_sequence for x in spec.inputs) else "sample"
    for number, row in enumerate(itertools.zip_longest(*sides, ctf_items(path, port, own.name, False)), 1):
        if any(item is None for item in row):
            raise ValueError(
                f"{path} does not have as many answers in {own.name!r} as inputs, from {unit} {number} on."
            )
        yield Sample(f"{path}, {unit} {number}", row[:-1], np.reshape(row[-1], (-1, port.size)))

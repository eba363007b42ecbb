"""UCIFastReader's tables, in which each stream is a run of columns, and the action that lists their labels."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from cntk._base.atomic import atomic_write
from cntk._base.text import DataError, quoted, text_lines
from cntk._readers.columns import Column, singles, take_rows
from cntk._readers.deserializer import Deserializer, Settings, Stream, ones
from cntk._values.arrays import Host
from cntk._values.sparse import Sparse
from recntk.brainscript.config import Config
from recntk.brainscript.log import log
from recntk.brainscript.readers.descriptions import Description, is_labels, sections


def table(block: Config, wanted: set[str] | None = None) -> Description:
    """A reader's block as a description, with the streams whose names, in lower case, are `wanted`."""
    inputs: dict[str, Description] = {}
    files = set()
    for name, own in sections(block).items():
        kind = own.choice("labelType", ["category", "regression", "none"], "category") if is_labels(own) else "features"
        own.accept(*own.names() if wanted is not None and name.lower() not in wanted else ())
        own.accept("labelDim", "labelMappingFile", "sectionType", *filter(own.is_block, own.names()))
        if kind != "none" and own.has_own("dim") and (wanted is None or name.lower() in wanted):
            files.add(own.path("file"))
            inputs[name] = {"start": own.integer("start", 0), "dim": own.integer("dim", least=1)}
            if kind == "category":
                inputs[name] |= {"names": own.path("labelMappingFile"), "classes": own.integer("labelDim", 0)}
    if len(files) != 1:
        raise block.source.error("UCIFastReader needs a section for each of the network's inputs, all in one file.")
    # These name a cache of the parsed table.
    block.accept("file", "writerType", "wfile", "wsize", "wrecords", "windowSize")
    marks = {" ": block.string("customDelimiter", "")[:1], ".": block.string("customDecimalPoint", "")[:1]}
    return {"type": "UCI", "file": files.pop(), "input": inputs, "marks": {v: k for k, v in marks.items() if v}}


class _Lines:
    """The lines of a table that are not blank, with blanks between the columns."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.path, marks = description["file"], str.maketrans(description["marks"])
        self.numbered = [(at, line.translate(marks) if marks else line) for at, line in text_lines(self.path)]
        self.numbered = [(at, line) for at, line in self.numbered if not line.isspace()]
        if not self.numbered:
            raise DataError(f"{self.path} is empty.")

    def words(self, column: int) -> list[tuple[int, str]]:
        """Each line's number, and its word in a column."""
        found = []
        for at, line in self.numbered:
            if len(words := line.split(None, column + 1)) <= column:
                hint = " Set customDelimiter if blanks do not separate them." * (len(words) == 1)
                raise DataError(f"{self.path}, line {at}: {column + 1} columns are needed, not {len(words)}.{hint}")
            found.append((at, words[column]))
        return found

    def numbers(self, start: int, count: int, dtype: Any) -> np.ndarray:
        """A run of columns."""
        if start + count > len(self.numbered[0][1]):
            self.words(start + count - 1)
        try:
            lines = [line for _, line in self.numbered]
            return np.loadtxt(lines, dtype, comments=None, usecols=range(start, start + count), ndmin=2)
        except ValueError as error:
            self.words(start + count - 1)
            for at, line in self.numbered:
                try:
                    np.array(line.split()[start : start + count], dtype)
                except ValueError as cause:
                    raise DataError(f"{self.path}, line {at}: {cause}.") from None
            raise DataError(f"{self.path}: {error}") from None

    def classes(self, column: int, names_path: str, least: int, dtype: Any) -> Sparse:
        """A column of labels, each as the one-hot vector for its place in a file of names."""
        places = {name: place for place, (_, name) in enumerate(text_lines(names_path))}
        words = self.words(column)
        for at, word in words:
            if word not in places:
                raise DataError(f"{self.path}, line {at}: the label {quoted(word)} is not in {names_path}.")
        width = max(least, max(places.values()) + 1)
        return Sparse.one_hot((len(words), width), np.array([places[word] for _, word in words]), dtype)


class TableDeserializer(Deserializer):
    """A whole table, held in memory as one chunk."""

    def __init__(self, description: Mapping[str, Any], settings: Settings) -> None:
        lines, inputs = _Lines(description), description["input"]
        self._rows: list[Host] = [
            lines.classes(own["start"], own["names"], own["classes"], settings.dtype)
            if "names" in own
            else lines.numbers(own["start"], own["dim"], settings.dtype)
            for own in inputs.values()
        ]
        self.streams = [
            Stream(name, rows.shape[1:], isinstance(rows, Sparse))
            for name, rows in zip(inputs, self._rows, strict=True)
        ]
        self.path, self.lengths, self.chunk_sizes = (
            lines.path,
            ones(len(lines.numbered)),
            np.array([len(lines.numbered)]),
        )

    def fetch(self, sequences: np.ndarray, steps: np.ndarray | None = None) -> list[Column]:
        """The given lines."""
        return [Column(take_rows(rows, sequences), singles(len(sequences))) for rows in self._rows]


def create_label_map(config: Config) -> None:
    """The action `createLabelMap`: lists a table's labels, as they first occur, unless the list is there."""
    description = table(config.block(config.string("section")).block("reader"))
    for own in description["input"].values():
        if "names" in own and not os.path.exists(own["names"]):
            names = dict.fromkeys(word for _, word in _Lines(description).words(own["start"]))
            with atomic_write(own["names"]) as file:
                file.write("".join(f"{name}\n" for name in names).encode())
            log(f"CreateLabelMap: wrote {len(names)} labels to {own['names']}")

"""Rows of numbers in text, as spreadsheets and NumPy write them."""

from __future__ import annotations

import csv
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cntk._base.text import quoted, text_lines
from recntk.spec import Port

_NUMBER = re.compile(r"[+-]?(([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_PLACES = re.compile(r"([1-9][0-9]*)(?:-([1-9][0-9]*))?")
# A comment needs its space, or a spreadsheet's #DIV/0! would make a row vanish.
_IDLE = re.compile(r'#(\s.*)?|[,;"\s]*')


def csv_items(path: Path, port: Port, columns: Sequence[str] = ()) -> Iterator[np.ndarray]:
    """A sample in each row. For a sequence input the file is one sequence, or each row is one if rows are longer."""
    size, sequences = port.size, []
    for number, values in _rows(path, columns):
        if len(values) % size if port.is_sequence else len(values) != size:
            amount = f"{size} for each step" if port.is_sequence else size
            raise ValueError(
                f"{path}, line {number}: the row has {len(values)} values, but {port.title!r} takes {amount}."
            )
        if port.is_sequence:
            sequences.append(values.reshape(-1, *port.shape))
        else:
            yield values.reshape(port.shape)
    yield from [np.concatenate(sequences)] if set(map(len, sequences)) == {1} else sequences


def _rows(path: Path, columns: Sequence[str] = ()) -> Iterator[tuple[int, np.ndarray]]:
    """The line number and the values of each row: all, or `columns`, which are headings, numbers from 1 or ranges.

    Cells are separated by tabs, semicolons, commas or spaces. Comments, empty rows, and rows without any number above
    the data are skipped. Where commas do not separate the cells they may be decimal marks.
    """
    filled = ((number, text) for number, text in text_lines(path) if not _IDLE.fullmatch(text))
    lines = ((number, text.replace("\N{MINUS SIGN}", "-")) for number, text in filled)
    header = ""
    for line in lines:
        if any(map(_NUMBER.fullmatch, _cells(line[1], _separator(line[1])))):
            break
        header = line[1]
    else:
        raise ValueError(f"{path} has no rows of numbers.")
    head = [line, *itertools.islice(lines, 100)]
    separator = _separator("".join(text for _, text in head))
    first = _cells(line[1], separator)
    if not header and len(first) > 2 and first == [str(index) for index in range(len(first))]:
        warnings.warn(f"Line {line[0]} of {path} looks like a header from pandas, but is read as data.", stacklevel=2)
    chosen = [place for column in columns for place in _places(column, _cells(header, separator), len(first), path)]
    with_commas = [
        cell for _, text in head for cell in _cells(text, separator) if _NUMBER.fullmatch(cell) and "," in cell
    ]
    decimal_commas = separator == ";" or not all(map(_THOUSANDS.fullmatch, with_commas))
    for number, text in itertools.chain(head, lines):
        cells = _cells(text, separator)
        if chosen:
            cells = [cells[place] if place < len(cells) else "" for place in chosen]
        try:
            if "_" in text or not text.isascii():
                raise ValueError
            values = np.array(cells, np.float64)
        except ValueError:
            values = np.array([_value(cell, decimal_commas, f"{path}, line {number}") for cell in cells])
        yield number, values


def _separator(text: str) -> str:
    bare = re.sub(r'"[^"]*"', "", text)
    return next((mark for mark in "\t;," if mark in bare), " ")


def _cells(text: str, separator: str) -> list[str]:
    try:
        (cells,) = csv.reader([text.rstrip(separator + " ")], delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise ValueError(f"The row {quoted(text)} is not CSV: {error}.") from None
    return [cell.strip() for cell in cells]


def _places(column: str, headings: list[str], width: int, path: Path) -> Sequence[int]:
    if headings.count(column) == 1:
        if width > len(headings):
            raise ValueError(f"{path} has {width} columns and {len(headings)} headings; choose columns by number.")
        return [headings.index(column)]
    found = _PLACES.fullmatch(column)
    if found is None or not int(found[1]) <= int(found[2] or found[1]) <= width:
        raise ValueError(
            f"{path} has no single column {column!r}; it has {width}: {', '.join(headings) or 'no headings'}."
        )
    return range(int(found[1]) - 1, int(found[2] or found[1]))


def _value(cell: str, decimal_commas: bool, place: str) -> float:
    if not cell:
        raise ValueError(f"{place}: a cell is empty.")
    if not _NUMBER.fullmatch(cell):
        raise ValueError(
            f"{place}: {quoted(cell)} is not a number; correct it, or choose other columns with --columns."
        )
    if "," in cell and not decimal_commas:
        raise ValueError(f"{place}: the comma in {quoted(cell)} may mark decimals or thousands; write it without one.")
    return float(cell.replace(",", "."))

"""Rows of numbers in text, as spreadsheets and NumPy write them."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cntk._readers.files import quoted, text_lines

_NUMBER = re.compile(r"[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


def number_rows(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """The line number and the values of each row.

    Cells are parted by tabs, semicolons, commas or spaces. Comments after `#`, empty rows, and rows without any number
    above the data are passed over. Where commas do not part the cells they may be decimal marks.
    """
    lines = ((number, text) for number, text in text_lines(str(path)) if not text.startswith("#"))
    filled = ((number, text) for number, text in lines if text.strip(',;"\t '))
    data = itertools.dropwhile(
        lambda line: not any(map(_NUMBER.fullmatch, _cells(line[1], _separator(line[1])))), filled
    )
    head = list(itertools.islice(data, 100))
    if not head:
        raise ValueError(f"{path} has no rows of numbers.")
    separator = _separator("".join(text for _, text in head))
    with_commas = [cell for _, text in head for cell in _cells(text, separator) if "," in cell]
    decimal_commas = separator == ";" or not all(map(_THOUSANDS.fullmatch, with_commas))
    for number, text in itertools.chain(head, data):
        cells = _cells(text, separator)
        try:
            if "_" in text or not text.isascii():
                raise ValueError
            values = np.array(cells, np.float64)
        except ValueError:
            values = np.array([_value(cell, decimal_commas, f"{path}, line {number}") for cell in cells])
        yield number, values


def _separator(text: str) -> str:
    return next((mark for mark in "\t;," if mark in text), " ")


def _cells(text: str, separator: str) -> list[str]:
    text = text.rstrip(separator + " ")
    if '"' in text:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
    return text.split() if separator == " " else [cell.strip() for cell in text.split(separator)]


def _value(cell: str, decimal_commas: bool, place: str) -> float:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(cell):
        raise ValueError(f"{place}: {quoted(cell) + ' is not a number' if cell else 'a cell is empty'}.")
    if "," in cell and not decimal_commas:
        raise ValueError(f"{place}: the comma in {quoted(cell)} may mark decimals or thousands; write it without one.")
    return float(cell.replace(",", "."))

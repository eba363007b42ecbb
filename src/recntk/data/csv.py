"""Tables in text, as spreadsheets, pandas and NumPy write them. What could be read in two ways is refused."""

from __future__ import annotations

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cntk._base.text import quoted, read_text
from recntk.spec import Port

_HEAD = 200
"""From so many rows the form of a table is told."""
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?((([0-9]+|[1-9][0-9]{{0,2}}([{other}'\u2019\s][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(e[+-]?[0-9]+)?|inf|infinity|nan)",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}
"""A number, by its decimal mark."""
_MEANT_AS_NUMBER = re.compile(r"[\W\d]*\d[\W\d]*|[?-]|#.*[!?]|#?n/?a|null|none", re.IGNORECASE)
_PLACES = re.compile(r"([1-9][0-9]*)(?:-([1-9][0-9]*))?")
# A comment needs its space, or a spreadsheet's #DIV/0! would make a row vanish.
_COMMENT = re.compile(r'^(#([ \t].*)?|"?sep=.?"?|[ \x1a]+)$', re.MULTILINE)


def _marks(cell: str) -> list[str]:
    """The decimal marks with which a cell is a number."""
    return [mark for mark, number in _NUMBERS.items() if number.fullmatch(cell)]


def _has_values(cells: list[str]) -> bool:
    return any(_marks(cell) or _MEANT_AS_NUMBER.fullmatch(cell) for cell in cells)


class Table:
    """The rows of a file below its titles and headings. `header` says if the first row with numbers is headings."""

    def __init__(self, path: Path, header: bool | None = None) -> None:
        self.path = path
        self._text = _COMMENT.sub("", read_text(path)).replace("\N{MINUS SIGN}", "-")
        lines = re.sub(r'"[^"]*"', "", self._text[: 1 << 20]).split("\n")[:_HEAD]
        lines = [line for line in lines if re.search(r"\d", line)][-20:] or lines
        self._separator = next((mark for mark in "\t;|," if 2 * sum(mark in x for x in lines) >= len(lines)), " ")
        head = list(itertools.islice((row for row in self._records() if row[1]), _HEAD))
        width = statistics.mode(len(cells) for _, cells in reversed(head)) if head else 0
        # A title may have numbers too, if headings follow it.
        top = next((at for at, (_, row) in enumerate(head) if len(row) == width or all(map(_marks, row))), 0)
        top = 0 if not head or _has_values(head[top][1]) else top
        start = next((at for at in range(top, len(head)) if _has_values(head[at][1])), len(head))
        above = [cells for _, cells in head[top:start]]
        self.headings = next((cells for cells in above if len(cells) == width), above[-1] if above else [])
        if header is False:
            self.headings = self.headings if len(self.headings) == width else []
        elif len(self.headings) < width and head[start + 1 - bool(header) :]:
            is_titled = header and start == len(head)
            if not is_titled and (header or self._is_header(*head[start], [cells for _, cells in head[start + 1 :]])):
                self.headings, start = head[start][1], start + 1
        if start == len(head):
            raise ValueError(f"{path} has no rows of numbers. If it is text for a model of words, give --vocabulary.")
        self._first, self._head = head[start][0], [cells for _, cells in head[start:]]
        has_points = any("." in cell for cells in self._head for cell in cells)
        if header is not False and len(self.headings) == 1 < width and (has_points or self._separator != ","):
            self.headings = []  # It is a title.
        self.width = max(map(len, (*self._head, self.headings * (self._separator != " "))))

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is no blank line, with its line's number and without the empty cells at its end."""
        reader = csv.reader(io.StringIO(self._text), delimiter=self._separator, skipinitialspace=True, strict=True)
        try:
            for row in filter(None, reader):
                cells = list(map(str.strip, row))
                while cells and not cells[-1]:
                    cells.pop()
                yield reader.line_num, cells
        except csv.Error as error:
            raise ValueError(f"{self.path}, line {reader.line_num}: this is not CSV: {error}.") from None

    def _is_header(self, line: int, first: list[str], below: list[list[str]]) -> bool:
        """Whether a row of numbers names the columns, as pandas does by counting and people do by years."""
        names = first if first[0].isdecimal() else first[1:]
        if not all(name.isdecimal() and len(name) < 5 for name in names) or not names:
            return False
        start, count = int(names[0]), len(names)
        is_years = count > 1 and 1800 < start < 2200
        if [int(name) for name in names] != list(range(start, start + count)) or not (start == 0 or is_years):
            return False
        are_fractions = not any(cell.lstrip("-").isdecimal() for cells in below for cell in cells[-count:])
        if (not first[0] and all(cells[0] for cells in below)) or (start == 0 and count > 2 and are_fractions):
            return True
        if count > 2 or is_years or (are_fractions and names == first):
            raise ValueError(
                f"{self.path}, line {line}: {quoted(', '.join(first))} may be headings or data; "
                "say which with --header or --no-header."
            )
        return False

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and the cells of each row."""
        empty = None
        for line, cells in self._records():
            if line < self._first or not cells:
                empty = empty or (line if line > self._first else None)
            elif empty:
                raise ValueError(f"{self.path}, line {empty}: all cells are empty; fill the row in, or delete it.")
            elif 0 < len(self.headings) < len(cells):
                raise ValueError(
                    f"{self.path}, line {line}: the row has {len(cells)} cells under {len(self.headings)} headings. "
                    "If its numbers have commas, separate the cells by semicolons; if the headings are a title, "
                    "give --no-header."
                )
            else:
                yield line, cells

    def places(self, columns: Sequence[str] = ()) -> list[int]:
        """The places of columns, which are given by heading, number from 1 or range. By default, those of all data.

        Columns in front that have no heading are not data: they are a margin, or the index of pandas or R.
        """
        if not columns:
            is_index = (re.fullmatch(r"(Unnamed: 0[.\d]*)?", heading) for heading in self.headings)
            is_margin = (not any(map(any, (row[at : at + 1] for row in self._head))) for at in range(self.width))
            skipped = len(list(itertools.takewhile(bool, is_index if self.headings else is_margin)))
            return list(range(skipped, self.width))
        places: list[int] = []
        for column in columns:
            found = _PLACES.fullmatch(column)
            if self.headings.count(column) == 1:
                places.append(self.headings.index(column))
            elif found and int(found[1]) <= int(found[2] or found[1]) <= self.width:
                places += range(int(found[1]) - 1, int(found[2] or found[1]))
            else:
                listed = ", ".join(self.headings) or "no headings"
                raise ValueError(f"{self.path} has no single column {column!r}; it has {self.width}: {listed}.")
        return places

    def numbers(self, places: Sequence[int], is_ragged: bool = False) -> Iterator[tuple[int, np.ndarray]]:
        """The line number and the values of each row in some columns. A row that `is_ragged` may end early."""
        seen = {cell for cells in self._head for at in places for cell in cells[at : at + 1]}
        telling = {marks[0] for marks in map(_marks, seen) if len(marks) == 1}
        if not telling and (self._separator == ";") == any("," in cell for cell in seen):
            telling = {"," if self._separator == ";" else "."}
        mark = telling.pop() if len(telling) == 1 else None
        for line, cells in self.rows():
            if len(cells) > self.width and not is_ragged:
                raise ValueError(f"{self.path}, line {line}: the row has {len(cells)} cells, and others {self.width}.")
            chosen = cells[places[0] :] if is_ragged else [cells[at] if at < len(cells) else "" for at in places]
            try:
                # Python takes more for a number than a table does.
                if "_" in (text := "".join(chosen)) or not text.isascii() or (mark != "." and "." in text):
                    raise ValueError
                yield line, np.array(chosen, np.float64)
            except ValueError:
                yield line, np.array([_value(cell, mark, f"{self.path}, line {line}") for cell in chosen])

    def items(self, port: Port, places: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        """A sample in each row. For a sequence input the table is one sequence, or each row is if rows are longer."""
        size, sequences = port.size, []
        for line, values in self.numbers(places or self.places(), is_ragged=not places and not self._is_even(port)):
            if len(values) % size if port.is_sequence else len(values) != size:
                amount = f"{size} for each step" if port.is_sequence else size
                advice = "; choose columns with --columns" * (len(values) > size)
                raise ValueError(
                    f"{self.path}, line {line}: the row has {len(values)} values, "
                    f"but {port.title!r} takes {amount}{advice}."
                )
            if port.is_sequence:
                sequences.append(values.reshape(-1, *port.shape))
            else:
                yield values.reshape(port.shape)
        if set(map(len, sequences)) == {1}:
            sequences = [np.concatenate(sequences)]
        elif not places and len(sequences) > 2 and self.headings and {*np.diff([x.flat[0] for x in sequences])} == {1}:
            raise ValueError(f"The first column of {self.path} may count the rows; choose the data with --columns.")
        yield from sequences

    def _is_even(self, port: Port) -> bool:
        """Whether each row must fill all columns: headings say so, unless each row is a sequence."""
        return bool(self.headings) and (not port.is_sequence or len(self.places()) == port.size)


def csv_items(path: Path, port: Port, columns: Sequence[str] = (), header: bool | None = None) -> Iterator[np.ndarray]:
    """The items in a file's `columns`, which are headings, numbers from 1 or ranges."""
    table = Table(path, header)
    return table.items(port, table.places(columns) if columns else None)


def _value(cell: str, mark: str | None, place: str) -> float:
    """`mark` is the table's decimal mark, if its numbers tell one."""
    if not cell:
        raise ValueError(f"{place}: a cell is empty.")
    if not (marks := _marks(cell)):
        raise ValueError(
            f"{place}: {quoted(cell)} is not a number; correct it, or choose other columns with --columns."
        )
    if mark is not None and mark not in marks:
        raise ValueError(f"{place}: {quoted(cell)} does not have the decimal mark {mark!r} of the rows above.")
    if mark is None and len(marks) > 1 and re.search("[.,]", cell):
        raise ValueError(
            f"{place}: the mark in {quoted(cell)} may be one of decimals or thousands; "
            "write decimals with a fourth digit, or thousands without a mark."
        )
    mark = mark or marks[0]
    return float(re.sub(rf"[^\w{mark}+-]", "", cell).replace(",", "."))

"""The deserializer of CNTK's text format."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cntk._base.text import DataError, decode, quoted
from cntk._readers import ctf_loops as loops
from cntk._readers.columns import Column, join
from cntk._readers.ctf_index import Lines, Piece, TextIndex
from cntk._readers.deserializer import (
    CHUNK_BYTES,
    ChunkedDeserializer,
    Settings,
    Stream,
    Table,
    running_total,
    sizing_stream,
)
from cntk._readers.files import TextFile
from cntk._values.arrays import Host
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

_NUMBER = re.compile(rb"[-+.\deE]+")
_CAUSES = {
    loops.REPEATED: "the stream {name!r} comes a second time, at {rest}. Is a line break missing?",
    loops.NO_BAR: "expected a sequence number or '|' and the name of a stream, found {rest}.",
    loops.NO_NAME: "'|' must be followed at once by the name of a stream, found {rest}.",
    loops.NO_NUMBER: "{word} in the stream {name!r} is not a number.",
    loops.NO_INDEX: "{word} in the sparse stream {name!r} does not have the form index:value.",
    loops.TOO_MANY: "the stream {name!r} has {count} values, but its shape is {width}.",
    loops.INDEX_TOO_HIGH: "the index of {word} is outside the stream {name!r}, whose shape is {width}.",
}


def _nearest_floats(text: bytes, places: list[int]) -> list[float]:
    return [float(found[0]) for at in places if (found := _NUMBER.match(text, at))]


class TextDeserializer(ChunkedDeserializer):
    """Dense and sparse streams from lines such as `7 |word 12:1 |tag 0 1 0`."""

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        super().__init__()
        inputs, self._settings = dict(sorted(config["input"].items())), settings
        self.streams = [
            Stream(name, (own["dim"],), own["format"] == "sparse", own.get("definesMBSize", False))
            for name, own in inputs.items()
        ]
        self._fields = [own.get("alias", name) for name, own in inputs.items()]
        file = TextFile(config["file"])
        self.path = file.path
        if not inputs:
            raise DataError(f"CTFDeserializer needs at least one stream to read from {self.path}.")
        for field in self._fields:
            if self._fields.count(field) > 1:
                raise DataError(f"Two streams of {self.path} are read from the same field, {field!r}.")
            if not re.fullmatch(r"[^#|\x00- ][^|\x00- ]*", field):
                raise DataError(f"{field!r} cannot be a field of {self.path}: give the name that follows a '|'.")
        names = [field.encode() for field in self._fields]
        self._names = np.frombuffer(bytearray(b"".join(names)), np.uint8)
        self._name_starts = running_total(np.array([len(name) for name in names]))
        self._widths = np.array([own["dim"] for own in inputs.values()], np.int64)
        self._is_sparse = np.array([stream.is_sparse for stream in self.streams])
        counted = sizing_stream(self.streams)
        self._index = TextIndex(
            file,
            b"" if counted is None else names[counted],
            config.get("chunkSizeInBytes", CHUNK_BYTES),
            config.get("skipSequenceIds", False),
            settings,
        )
        self.lengths, self.chunk_sizes = self._index.lengths(), np.array(self._index.chunk_sizes)
        self._parse = loops.parse_lines.suited_to(file.size)
        self._short_samples_seen: set[int] = set()

    def keys(self) -> np.ndarray:
        """The sequence ids."""
        return self._index.keys()

    def load(self, chunk: int) -> Table:
        """Parse the pieces of a chunk side by side."""
        table = join(self._settings.map(self._read_piece, self._index.chunks[chunk]))
        if table[0].layout.count != self.chunk_sizes[chunk]:
            raise DataError(f"{self.path} has changed since it was opened.")
        return Table(table)

    def _read_piece(self, piece: Piece) -> list[Column]:
        lines = self._index.scan(piece.begin, piece.end)
        kept = lines.lengths > 0
        if not kept.any():
            raise DataError(f"{self.path} has changed since it was opened.")
        number_if_kept = np.where(kept, np.cumsum(kept) - 1, -1)
        line_counts = np.diff(lines.first_lines, prepend=0, append=len(lines.starts))
        sequence_of_line = np.append(-1, number_if_kept).repeat(line_counts)
        sequence_of_line[lines.flags == 0] = -1
        columns, faulty = self._parse_piece(piece, lines, sequence_of_line, kept.sum())
        if faulty:
            sequence_of_line[np.isin(sequence_of_line, faulty)] = -1
            columns, _ = self._parse_piece(piece, lines, sequence_of_line, kept.sum())
        first_lines = lines.first_lines[kept]
        for field, column in zip(self._fields, columns, strict=True):
            for line in first_lines[(column.layout.lengths == 0) & (sequence_of_line[first_lines] >= 0)].tolist():
                text = lines.rest_of(line, lines.starts[line])
                found = ", ".join(map(quoted, re.findall(rb"\|([^#|\s][^|\s]*)", text)[:10]))
                cause = f"the sequence has no stream {field!r}; the line has {found}."
                self._settings.skip_or_raise(f"{self.path}, line {piece.line + line}: {cause}")
                sequence_of_line[line] = -1
        return columns

    def _parse_piece(
        self, piece: Piece, lines: Lines, sequence_of_line: np.ndarray, count: int
    ) -> tuple[list[Column], list[int]]:
        """The columns, or else the sequences that have mistakes. Memory that is not written to costs nothing."""
        streams, room, dtype = len(self.streams), len(lines.starts), self._settings.dtype
        max_entries = len(lines.text) // 4 + 1
        value_starts = running_total(np.where(self._is_sparse, max_entries, self._widths * room))
        firsts = np.stack([value_starts[:-1], np.arange(streams) * room, np.full(streams, -1)], axis=1)
        cursors = firsts.flatten()
        try:
            values = np.empty(value_starts[-1], dtype)
            places = np.empty(value_starts[-1] if dtype is np.float64 else 0, np.int64)
            indices = np.empty(value_starts[-1] if self._is_sparse.any() else 0, np.int32)
        except MemoryError:
            raise DataError(f"The streams of {self.path}, of shapes {self._widths}, do not fit in memory.") from None
        row_ends, counts = np.empty(streams * room, np.int64), np.zeros(count * streams, np.int64)
        short, line, faulty = np.full(3, -1), 0, list[int]()
        while True:
            ending, passed, stream, at = self._parse(
                *(lines.text, lines.starts[line:], sequence_of_line[line:], self._settings.has_text_keys),
                *(self._names, self._name_starts, self._widths, self._is_sparse),
                *(cursors, values, places, indices, row_ends, counts, short),
            )
            if ending == loops.DONE:
                break
            line += passed
            cause = self._cause(lines.rest_of(line, at), ending, stream)
            self._settings.skip_or_raise(f"{self.path}, line {piece.line + line}: {cause}")
            faulty.append(sequence_of_line[line])
            following = lines.first_lines.searchsorted(line, "right")
            line = int(lines.first_lines[following]) if following < len(lines.first_lines) else room
        if faulty:
            return [], faulty
        if short[0] >= 0 and short[1] not in self._short_samples_seen:
            self._short_samples_seen.add(short[1])
            self._settings.warn(
                f"{self.path}, line {piece.line + short[0]}: the stream {self._fields[short[1]]!r} has {short[2]} "
                f"values, but its shape is {self._widths[short[1]]}. Such samples are filled up with zeros."
            )
        columns = []
        for stream, (width, sparse) in enumerate(zip(self._widths.tolist(), self._is_sparse, strict=True)):
            (begin, first_row, _), (end, last_row) = firsts[stream], cursors[3 * stream : 3 * stream + 2]
            if len(places):
                hard = begin + np.flatnonzero(np.isnan(values[begin:end]))
                values[hard] = _nearest_floats(lines.text.tobytes(), places[hard].tolist())
            rows: Host
            if sparse:
                indptr = np.concatenate([[0], row_ends[first_row:last_row] - begin])
                rows = Sparse((len(indptr) - 1, width), indptr, indices[begin:end].copy(), values[begin:end].copy())
            else:
                rows = values[begin:end].reshape(-1, width)
            columns.append(Column(rows, Layout(counts[stream::streams].copy())))
        return columns, []

    def _cause(self, text: bytes, ending: int, stream: int) -> str:
        rest = decode(text).rstrip("\r")
        words, width = rest.partition("|")[0].replace("\t", " ").split(" "), self._widths[stream]
        cause = _CAUSES[ending].format(
            rest=quoted(rest),
            word=quoted(words[0]),
            name=self._fields[stream],
            width=width,
            count=width + sum(map(bool, words)),
        )
        is_undeclared = ending == loops.NO_NUMBER and ":" in words[0] and not self._is_sparse[stream]
        return f"{cause} Is is_sparse=True missing?" if is_undeclared else cause

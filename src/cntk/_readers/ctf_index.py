"""Finding the sequences and chunks of a file of CNTK text, in one pass that holds a block of it at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cntk._base.text import DataError
from cntk._readers.ctf_loops import HAS_DATA, HAS_ID, HAS_NEW_ID, IS_COUNTED, NEWLINE, scan_lines
from cntk._readers.deserializer import Settings, compact, number_keys, ones
from cntk._readers.files import BLOCK_BYTES, TextFile


class Piece(NamedTuple):
    """A run of whole sequences that one thread parses: its range of bytes, and the number of its first line."""

    begin: int
    end: int
    line: int


class Lines(NamedTuple):
    """A range of text, scanned."""

    text: np.ndarray
    starts: np.ndarray
    flags: np.ndarray
    id_bounds: np.ndarray
    first_lines: np.ndarray
    """For each sequence its first line."""
    lengths: np.ndarray
    """For each sequence its number of lines that count."""

    def rest_of(self, line: int, at: int) -> bytes:
        """The text of a line from the byte `at` on."""
        return self.text[at : (self.starts[line + 1] if line + 1 < len(self.starts) else len(self.text)) - 1].tobytes()


def chunk_breaks(bounds: np.ndarray, chunk_begin: int, chunk_bytes: int) -> Iterator[int]:
    """The sequences that begin a new chunk because the one before would grow too large with them.

    `bounds` has the offset of each sequence and then the end of the last; the open chunk began at `chunk_begin`.
    """
    while True:
        first = max(int(bounds.searchsorted(chunk_begin + chunk_bytes, "right")) - 1, 0)
        first += int(bounds[first] == chunk_begin)
        if first >= len(bounds) - 1:
            return
        yield first
        chunk_begin = int(bounds[first])


class TextIndex:
    """The chunks of a file as lists of pieces, and the length of each sequence."""

    def __init__(self, file: TextFile, counted: bytes, chunk_bytes: int, skip_ids: bool, settings: Settings) -> None:
        self.file, self._settings = file, settings
        self._counted_name, self._counted = counted, np.frombuffer(bytearray(counted), np.uint8)
        self._scan = scan_lines.suited_to(file.size)
        self._has_ids = False if skip_ids else None
        self.chunks: list[list[Piece]] = []
        self.chunk_sizes: list[int] = []
        self._lengths: list[np.ndarray] = []
        self._keys: list[np.ndarray] = []
        self._sequences_seen = 0
        self._uncounted: list[int] = []
        self._index(chunk_bytes)
        if self._uncounted:
            lack = (
                f"{file.path}, line {self._uncounted[0]}: the stream {counted.decode()!r}, which has defines_mb_size,"
            )
            if not self.chunks:
                raise DataError(f"{lack} is not in the file.")
            settings.warn(f"{lack} is missing. {self._sequences_seen - sum(self.chunk_sizes)} sequences are skipped.")
        if not self.chunks:
            raise DataError(f"{file.path} holds no data.")

    def lengths(self) -> np.ndarray:
        """The samples of each sequence."""
        if all(part.strides == (0,) for part in self._lengths):
            return ones(sum(self.chunk_sizes))
        return np.concatenate(self._lengths)

    def keys(self) -> np.ndarray:
        """The id of each sequence, or its number if the file has no ids. Kept only for a joined source."""
        return np.concatenate(self._keys)

    def scan(self, begin: int, end: int) -> Lines:
        """Find the lines and sequences of a range that begins with a sequence."""
        text = self.file.text(begin, end)
        starts = np.concatenate([[0], np.flatnonzero(text[:-1] == NEWLINE) + 1])
        flags, id_bounds = np.empty(len(starts), np.uint8), np.empty(2 * len(starts), np.int64)
        self._scan(text, starts, self._settings.has_text_keys, self._counted, flags, id_bounds)
        if self._has_ids is None and flags.any():
            self._has_ids = bool(flags[(flags > 0).argmax()] & HAS_ID)
        first_lines = np.flatnonzero(flags & (HAS_NEW_ID if self._has_ids else HAS_DATA) > 0)
        lengths = np.add.reduceat(flags & IS_COUNTED, first_lines, dtype=np.int64) // IS_COUNTED
        return Lines(text, starts, flags, id_bounds.reshape(-1, 2), first_lines, lengths)

    def _index(self, chunk_bytes: int) -> None:
        begin, line, size = self.file.start, 1, BLOCK_BYTES
        while begin < self.file.size:
            end = min(begin + size, self.file.size)
            lines = self.scan(begin, end)
            first_lines = lines.first_lines
            if end < self.file.size:
                # The last line may be cut anywhere, and the last sequence before it may go on.
                first_lines = first_lines[first_lines < len(lines.starts) - 1]
                if len(first_lines) < 2:
                    size *= 2
                    continue
                bounds = begin + lines.starts[first_lines]
            else:
                bounds = np.append(begin + lines.starts[first_lines], end)
            self._add(lines, bounds, line, chunk_bytes)
            if end == self.file.size:
                break
            begin, line = int(bounds[-1]), line + int(first_lines[-1])

    def _add(self, lines: Lines, bounds: np.ndarray, line: int, chunk_bytes: int) -> None:
        """Take in the sequences between `bounds`, except those that have no line that counts."""
        count = len(bounds) - 1
        lengths, first_lines = lines.lengths[:count], lines.first_lines[:count]
        kept = np.flatnonzero(lengths)
        if len(kept) < count and not self._uncounted:
            self._uncounted.append(line + int(first_lines[np.argmin(lengths)]))
        if self._settings.is_joined and self._has_ids:
            text = lines.text.tobytes()
            self._keys.append(np.array([text[a:b] for a, b in lines.id_bounds[first_lines[kept]].tolist()], "S"))
        elif self._settings.is_joined:
            self._keys.append(number_keys(kept + self._sequences_seen))
        self._sequences_seen += count
        if not len(kept):
            return
        self._lengths.append(compact(lengths[kept]))
        bounds = np.append(bounds[kept], bounds[kept[-1] + 1])
        breaks = list(chunk_breaks(bounds, self.chunks[-1][0].begin if self.chunks else int(bounds[0]), chunk_bytes))
        for number, (first, last) in enumerate(zip([0, *breaks], [*breaks, len(kept)], strict=True)):
            if number or not self.chunks:
                self.chunks.append([])
                self.chunk_sizes.append(0)
            if first < last:
                piece = Piece(int(bounds[first]), int(bounds[last]), line + int(first_lines[kept[first]]))
                self.chunks[-1].append(piece)
                self.chunk_sizes[-1] += last - first

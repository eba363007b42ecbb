"""Reading a whole CTF or CBF file whose streams may be unknown: to check it, to describe it, or to convert it."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cntk._base.atomic import atomic_write
from cntk._base.text import DataError, decode, quoted
from cntk._readers.cbf import SIGNATURE, BinaryDeserializer, write_cbf
from cntk._readers.columns import Column
from cntk._readers.ctf import TextDeserializer
from cntk._readers.deserializer import ChunkedDeserializer, Settings, Stream
from cntk._readers.files import DataFile, TextFile
from cntk._values.sparse import Sparse

_WIDEST = 2**31 - 1


@dataclass(frozen=True)
class StreamSummary:
    """What a stream holds. The `width` of a sparse text stream that was not declared is its highest index plus 1."""

    name: str
    width: int
    is_sparse: bool
    samples: int = 0
    longest: int = 0
    values: int = 0
    least: float = np.inf
    greatest: float = -np.inf
    total: float = 0.0

    def including(self, column: Column, finds_width: bool) -> StreamSummary:
        """The summary with one more chunk."""
        rows, layout = column
        values = rows.values if isinstance(rows, Sparse) else rows
        highest = int(rows.indices.max(initial=0)) if isinstance(rows, Sparse) and finds_width else 0
        return replace(
            self,
            width=max(self.width, highest + 1),
            samples=self.samples + layout.rows,
            longest=max(self.longest, layout.longest),
            values=self.values + values.size,
            least=float(values.min(initial=self.least)),
            greatest=float(values.max(initial=self.greatest)),
            total=self.total + float(values.sum(dtype=np.float64)),
        )


def _text_streams(path: str) -> list[Stream]:
    """The streams of a text file. A dense one gets its commonest width, so that odd lines are the ones reported."""
    widths: dict[bytes, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    sparse: set[bytes] = set()
    file, first = TextFile(path), None
    for number, _, line in file.lines():
        first = first or f"{file.path}, line {number}: expected '|' and the name of a stream, found {quoted(line)}."
        for field in line.split(b"|")[1:]:
            if field[:1] > b" " and not field.startswith(b"#"):
                name, *values = field.split()
                if name not in widths and (not values or b":" in values[0]):
                    sparse.add(name)
                widths[name][len(values)] += 1
    if not widths:
        raise DataError(first or f"{file.path} holds no data.")
    return [
        Stream(
            decode(name), (_WIDEST if name in sparse else counts.most_common(1)[0][0] or max(counts),), name in sparse
        )
        for name, counts in widths.items()
    ]


class FileStatistics:
    """One pass over a file. Of text, only the `declared` streams are read if there are any."""

    def __init__(self, path: str, declared: Sequence[Stream] = ()) -> None:
        file = DataFile(path)
        self.is_binary = file.read(0, min(file.size, len(SIGNATURE))) == SIGNATURE
        self._data: ChunkedDeserializer
        if self.is_binary and declared:
            raise DataError(f"{path} is a CBF file, which describes its streams itself.")
        if self.is_binary:
            self._data = BinaryDeserializer({"file": path}, Settings())
        else:
            inputs = {
                name: {"dim": shape[0], "format": "sparse" if is_sparse else "dense"}
                for name, shape, is_sparse, *_ in declared or _text_streams(path)
                if shape
            }
            self._data = TextDeserializer({"file": path, "input": inputs}, Settings())
        self._finds_widths = not self.is_binary and not declared
        self.sequences, self.chunks = len(self._data.lengths), len(self._data.chunk_sizes)
        self.streams = [
            StreamSummary(name, 0 if is_sparse and self._finds_widths else (shape or (0,))[0], is_sparse)
            for name, shape, is_sparse, *_ in self._data.streams
        ]

    def _read(self) -> Iterator[tuple[np.ndarray, list[Column]]]:
        with contextlib.closing(self._data):
            for chunk in range(self.chunks):
                sequences = np.arange(*self._data.chunk_starts[chunk : chunk + 2])
                self._data.keep(np.arange(chunk, min(chunk + 2, self.chunks)))
                columns = self._data.fetch(sequences)
                pairs = zip(self.streams, columns, strict=True)
                self.streams = [stream.including(column, self._finds_widths) for stream, column in pairs]
                yield self._data.lengths[sequences], columns

    def check(self) -> None:
        """Read everything, which fills in `streams` or raises the first mistake."""
        for _ in self._read():
            pass

    def convert(self, target: str) -> None:
        """As `check`, and write the data as CBF in the same chunks, so that it is shuffled in the same order."""
        with atomic_write(target) as file:
            write_cbf(file, self._read(), lambda: [Stream(s.name, (s.width,), s.is_sparse) for s in self.streams])

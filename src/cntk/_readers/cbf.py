"""CNTK's binary format, read and written.

A file is a signature and version, the chunks, a header with the streams and a table of the chunks, and the offset of
that header. A chunk is 32-bit words: the length of each sequence, then for each stream a record for each sequence. A
dense record is its number of samples and their values. A sparse one is its numbers of samples and of entries, the
values, their indices, and the number of entries of each sample.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from cntk._base.text import DataError, decode
from cntk._native.scalar_loops import Loop
from cntk._readers.columns import Column, spans
from cntk._readers.deserializer import ChunkedDeserializer, Settings, Stream, Table, compact, running_total
from cntk._readers.files import DataFile
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

SIGNATURE = b"nib_ktnc"
_VERSION = 1
_FIRST_CHUNK = len(SIGNATURE) + 4
_CHUNK_ENTRY = np.dtype([("offset", "<i8"), ("sequences", "<u4"), ("samples", "<u4")])
_ELEMENT_TYPES = (np.dtype("<f4"), np.dtype("<f8"))


@Loop
def _find_records(words: Any, at: int, per_sample: int, per_entry: int, starts: Any) -> int:
    """Note where each record starts, and give the end of the last, or -1 if they run past the chunk."""
    for record in range(len(starts)):
        head = 2 if per_entry else 1
        if at + head > len(words) or words[at] > (len(words) - at) // per_sample:
            return -1
        starts[record] = at
        at += head + words[at] * per_sample + words[at + head - 1] * per_entry
    return at if at <= len(words) else -1


class BinaryDeserializer(ChunkedDeserializer):
    """All streams of a CBF file. Every size in it is checked against the file's own before it is used."""

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        super().__init__()
        self._file, self._settings = DataFile(config["file"]), settings
        self.path = self._file.path
        if self._file.read(0, min(self._file.size, len(SIGNATURE))) != SIGNATURE:
            raise DataError(f"{self.path} is not a CBF file. If it is CNTK text, read it with CTFDeserializer.")
        if (version := self._unpack("<I", len(SIGNATURE))[0]) != _VERSION:
            raise DataError(f"{self.path} has version {version} of CBF, but only version {_VERSION} is known.")
        (header,) = self._unpack("<q", self._file.size - 8)
        signature, chunk_count, stream_count = self._unpack("<8sII", header)
        if signature != SIGNATURE or not stream_count:
            raise self._damaged("its header is missing")
        table_offset = self._read_streams(header + 16, stream_count)
        table = np.frombuffer(self._file.read(table_offset, chunk_count * _CHUNK_ENTRY.itemsize), _CHUNK_ENTRY)
        bounds, sizes = np.append(table["offset"], header), table["sequences"].astype(np.int64)
        if bounds.min() < _FIRST_CHUNK or (np.diff(bounds) < 4 * sizes).any() or (np.diff(bounds) % 4).any():
            raise self._damaged("its chunks overlap")
        if not sizes.any():
            raise DataError(f"{self.path} holds no data.")
        self._ranges, self.chunk_sizes = np.stack([bounds[:-1], bounds[1:]], 1)[sizes > 0].tolist(), sizes[sizes > 0]
        self.lengths = compact(np.concatenate([self._read_lengths(chunk) for chunk in range(len(self._ranges))]))
        self._rename(config.get("input", {}))

    def _damaged(self, cause: str) -> DataError:
        return DataError(f"{self.path} is damaged or cut off: {cause}.")

    def _unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self._file.read(offset, struct.calcsize(layout)))

    def _read_streams(self, at: int, count: int) -> int:
        self.streams = []
        self._types: list[np.dtype[Any]] = []
        for _ in range(count):
            storage, size = self._unpack("<BI", at)
            name = decode(self._file.read(at + 5, size).rstrip(b"\0"))
            element, width = self._unpack("<BI", at + 5 + size)
            if storage > 1 or element > 1 or not 0 < width < 2**31:
                raise self._damaged(f"stream {len(self.streams)} has an unknown type or the shape {width}")
            self.streams.append(Stream(name, (width,), bool(storage)))
            self._types.append(_ELEMENT_TYPES[element])
            at += 10 + size
        return at

    def _read_lengths(self, chunk: int) -> np.ndarray:
        begin, end = self._ranges[chunk]
        lengths = np.frombuffer(self._file.read(begin, 4 * int(self.chunk_sizes[chunk])), "<u4")
        if not lengths.all() or 4 * lengths.sum(dtype=np.int64) > end - begin:
            raise self._damaged(f"the lengths of the sequences do not fit chunk {chunk}")
        return compact(lengths)

    def _rename(self, wanted: Mapping[str, Mapping[str, Any]]) -> None:
        stored = [stream.name for stream in self.streams]
        for name, own in wanted.items():
            field = own["alias"] if own["alias"] in stored else name
            if field not in stored:
                raise DataError(f"{self.path} has no stream {own['alias']!r}; it has {stored}.")
            stream = self.streams[stored.index(field)] = self.streams[stored.index(field)]._replace(name=name)
            if "dim" in own and (own["dim"],) != stream.shape:
                self._settings.warn(f"The stream {field!r} of {self.path} has shape {stream.shape}, not {own['dim']}.")
            if own.get("definesMBSize"):
                self._settings.warn(f"defines_mb_size has no effect on {self.path}, which stores the sizes itself.")
        if len({stream.name for stream in self.streams}) < len(stored):
            raise DataError(f"Two streams of {self.path} have one name: {[stream.name for stream in self.streams]}.")

    def load(self, chunk: int) -> Table:
        """Find the records of each stream, and gather them without their heads."""
        (begin, end), count = self._ranges[chunk], int(self.chunk_sizes[chunk])
        words = np.empty((end - begin) // 4, np.uint32)
        self._file.read_into(begin, words)
        columns, at = [], count
        for stream, element in zip(self.streams, self._types, strict=True):
            (width,), per_value = stream.shape or (), element.itemsize // 4
            starts = np.empty(count, np.int64)
            sizes = (1, per_value + 1) if stream.is_sparse else (width * per_value, 0)
            first, at = at, _find_records.suited_to(3 * count)(words, at, *sizes, starts)
            if at < 0:
                raise self._damaged(f"the stream {stream.name!r} runs past the end of chunk {chunk}")
            layout = Layout(words[starts])
            if stream.is_sparse:
                columns.append(Column(self._sparse(words, starts, layout, width, element), layout))
            else:
                values = np.delete(words[first:at], starts - first).view(element)
                columns.append(Column(values.reshape(-1, width), layout))
            for sequence in (np.flatnonzero(layout.lengths == 0) + self.chunk_starts[chunk]).tolist():
                self._settings.skip_or_raise(
                    f"{self.path}: sequence {sequence} has no samples in the stream {stream.name!r}."
                )
        if at != len(words):
            raise self._damaged(f"chunk {chunk} has {4 * (len(words) - at)} bytes more than its streams")
        return Table(columns)

    def _sparse(self, words: np.ndarray, starts: np.ndarray, layout: Layout, width: int, element: Any) -> Sparse:
        entries = words[starts + 1].astype(np.int64)
        value_words = entries * (element.itemsize // 4)
        values = words[spans(starts + 2, value_words)].view(element)
        indices = words[spans(starts + 2 + value_words, entries)]
        indptr = running_total(words[spans(starts + 2 + value_words + entries, layout.lengths)])
        if not np.array_equal(indptr[layout.offsets], running_total(entries)):
            raise self._damaged("the entries of a sparse sequence do not add up")
        if indices.max(initial=0) >= width:
            raise self._damaged(f"a sparse stream of shape {width} has the index {indices.max()}")
        return Sparse((layout.rows, width), indptr, indices.view(np.int32), values)


def _records(column: Column) -> np.ndarray:
    """The words of one stream in one chunk."""
    rows, layout = column
    rows = rows if rows.dtype == np.float32 else rows.astype(np.float32)
    if not isinstance(rows, Sparse):
        return np.insert(rows.ravel().view(np.uint32), layout.offsets[:-1] * rows.shape[1], layout.lengths)
    entries = np.diff(rows.indptr[layout.offsets])
    starts = running_total(2 + 2 * entries + layout.lengths)
    words, starts = np.empty(starts[-1], np.uint32), starts[:-1]
    words[starts], words[starts + 1] = layout.lengths, entries
    words[spans(starts + 2, entries)] = rows.values.view(np.uint32)
    words[spans(starts + 2 + entries, entries)] = rows.indices
    words[spans(starts + 2 + 2 * entries, layout.lengths)] = np.diff(rows.indptr)
    return words


def write_cbf(
    file: BinaryIO, chunks: Iterable[tuple[np.ndarray, list[Column]]], describe: Callable[[], Sequence[Stream]]
) -> None:
    """Write chunks, each of them the lengths of its sequences and a column for each stream, as float32.

    The streams are asked for at the end, as the width of a sparse one may be known only then.
    """
    file.write(SIGNATURE + struct.pack("<I", _VERSION))
    table = []
    for lengths, columns in chunks:
        table.append((file.tell(), len(lengths), lengths.sum(dtype=np.int64)))
        for words in (lengths, *map(_records, columns)):
            file.write(np.ascontiguousarray(words, "<u4").data)
    header, streams = file.tell(), describe()
    file.write(SIGNATURE + struct.pack("<II", len(table), len(streams)))
    for stream in streams:
        name, (width,) = stream.name.encode(), stream.shape or ()
        file.write(struct.pack("<BI", stream.is_sparse, len(name)) + name + struct.pack("<BI", 0, width))
    file.write(np.array(table, _CHUNK_ENTRY).tobytes() + struct.pack("<q", header))

"""HTK's master label files, in text and in CNTK's binary form: for each utterance, runs of frames with one state."""

from __future__ import annotations

import abc
import math
import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cntk._base.text import DataError, decode, quoted, text_lines
from cntk._readers.columns import Column, spans
from cntk._readers.deserializer import ChunkedDeserializer, Settings, Stream, compact, running_total
from cntk._readers.files import BLOCK_BYTES, DataFile, TextFile, locate
from cntk._readers.htk import utterance_key
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse

MAX_FRAMES = 1 << 22
"""The longest utterance, over eleven hours. A few bytes of a file could otherwise ask for any amount of memory."""
_CHUNK_BYTES = 4 << 20
_TICKS_PER_FRAME = 100_000
_HEADER = b"#!MLF!#"
_END_OF_UTTERANCE = re.compile(rb"\n[ \t]*\.[ \t\r]*(?=\n)")


class _Entry(NamedTuple):
    """An utterance in a file. `line` is that of its name in a text file."""

    key: bytes
    frames: int
    begin: int
    end: int
    line: int


class _Runs(NamedTuple):
    """A chunk: the first frame and the state of each run, and the first frame of each utterance."""

    run_starts: np.ndarray
    states: np.ndarray
    offsets: np.ndarray
    width: int
    marks_starts: bool

    def take(self, sequences: np.ndarray, steps: np.ndarray | None) -> list[Column]:
        """A one-hot row for each frame."""
        firsts = self.offsets[sequences]
        lengths = self.offsets[sequences + 1] - firsts
        if steps is not None:
            firsts, lengths = firsts + np.minimum(steps, lengths - 1), np.minimum(lengths, 1)
        frames = spans(firsts, lengths)
        runs = self.run_starts.searchsorted(frames, "right") - 1
        values = np.ones(len(frames), np.float32)
        if self.marks_starts:
            values += self.run_starts[runs] == frames
        rows = Sparse((len(frames), self.width), np.arange(len(frames) + 1), self.states[runs], values)
        return [Column(rows, Layout(lengths))]


class _LabelDeserializer(ChunkedDeserializer):
    """One sparse stream from a list of label files."""

    _file_type: type[DataFile]

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        super().__init__()
        ((name, own),) = config["input"].items()
        self._settings, self._width, self._marks_starts = settings, own["dim"], own.get("phoneBoundaries", False)
        self.streams = [Stream(name, (self._width,), True, own["definesMBSize"])]
        self.path = ", ".join(own["mlfFileList"])
        self._chunks: list[tuple[str, np.ndarray]] = []
        keys: list[bytes] = []
        for path in own["mlfFileList"]:
            entries = list(self._entries(self._file_type(path)))
            keys += [entry.key for entry in entries]
            table = np.array([entry[1:] for entry in entries], np.int64).reshape(-1, 4)
            parts = np.split(table, np.flatnonzero(np.diff(table[:, 1] // _CHUNK_BYTES)) + 1)
            self._chunks += [(path, part) for part in parts if len(part)]
        if not keys:
            raise DataError(f"{self.path} holds no labels.")
        self._keys, self.chunk_sizes = np.array(keys), np.array([len(table) for _, table in self._chunks])
        self.lengths = compact(np.concatenate([table[:, 0] for _, table in self._chunks]))
        self._open_file: tuple[str, DataFile] | None = None

    @abc.abstractmethod
    def _entries(self, file: Any) -> Iterator[_Entry]:
        """The utterances of a file."""

    @abc.abstractmethod
    def _runs(self, path: str, data: bytes, entry: _Entry) -> tuple[list[int], list[int]]:
        """The lengths and the states of an utterance's runs. A mistake raises a DataError."""

    def keys(self) -> np.ndarray:
        """The names of the utterances."""
        return self._keys

    def load(self, chunk: int) -> _Runs:
        """Parse the utterances of a chunk."""
        path, table = self._chunks[chunk]
        if self._open_file is None or self._open_file[0] != path:
            self._open_file = path, self._file_type(path)
        base = int(table[0, 1])
        data = self._open_file[1].read(base, int(table[-1, 2]) - base)
        lengths, states, frames = [], [], table[:, 0].copy()
        for number, row in enumerate(table.tolist()):
            entry = _Entry(self._keys[self.chunk_starts[chunk] + number], *row)
            try:
                own_lengths, own_states = self._runs(path, data[entry.begin - base : entry.end - base], entry)
            except DataError as error:
                self._settings.skip_or_raise(str(error))
                frames[number] = 0
                continue
            lengths += own_lengths
            states += own_states
        starts = running_total(np.array(lengths, np.int64))[:-1]
        return _Runs(starts, np.array(states, np.int32), running_total(frames), self._width, self._marks_starts)


def _frame_range(words: list[bytes]) -> tuple[int, int] | None:
    """The frames of a label. Its times are in units of 100 ns, unless they lie too close together for that."""
    try:
        begin, end = float(words[0]), float(words[1])
    except (ValueError, IndexError):
        return None
    if not 0 <= begin <= end < math.inf:
        return None
    if end - begin >= _TICKS_PER_FRAME - 1:
        return int(begin / _TICKS_PER_FRAME + 0.5), int(end / _TICKS_PER_FRAME + 0.5)
    return int(begin), int(end)


class TextLabelDeserializer(_LabelDeserializer):
    """Utterances as a quoted name, lines of `begin end state`, and a full stop."""

    _file_type = TextFile

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        ((_, own),) = config["input"].items()
        self._list_path = own["labelMappingFile"]
        self._states: dict[bytes, int] = {}
        for line, text in text_lines(locate(self._list_path)) if self._list_path else ():
            if text.encode() in self._states:
                raise DataError(f"{self._list_path}, line {line}: the state {quoted(text)} is listed twice.")
            self._states[text.encode()] = len(self._states)
        if self._list_path and not self._states:
            raise DataError(f"{self._list_path} lists no states.")
        super().__init__(config, settings)

    def _entries(self, file: TextFile) -> Iterator[_Entry]:
        begin, line, size = file.start, 1, BLOCK_BYTES
        while True:
            end = min(begin + size, file.size)
            text, at = file.read(begin, end - begin) + b"\n" * (end == file.size), 0
            if begin == file.start and not text.lstrip().startswith(_HEADER):
                raise DataError(f"{file.path}, line 1: a label file begins with #!MLF!#, found {quoted(text)}.")
            for stop in _END_OF_UTTERANCE.finditer(text):
                lines = text[at : stop.start()].split(b"\n")
                yield from self._entry(file.path, lines, begin + at, line)
                at, line = stop.end(), line + len(lines)
            if end == file.size:
                if rest := text[at:].replace(_HEADER, b"").strip(b" \t\r\n\x1a"):
                    line += text[at:].partition(rest[:1])[0].count(b"\n")
                    raise DataError(f"{file.path}, line {line}: the last utterance does not end with a line '.'.")
                return
            begin, size = begin + at, size if at else 2 * size

    def _entry(self, path: str, lines: list[bytes], begin: int, line: int) -> Iterator[_Entry]:
        """The utterance in these lines, of which only the name and the last label are read."""
        head = next((at for at, text in enumerate(lines) if text.strip() not in (b"", _HEADER)), 0)
        name, end = lines[head].strip(), begin + sum(map(len, lines)) + len(lines) - 1
        begin += sum(map(len, lines[: head + 1])) + head + 1
        if len(name) < 3 or name[:1] + name[-1:] != b'""':
            self._settings.skip_or_raise(
                f"{path}, line {line + head}: expected a name in quotes, found {quoted(name)}."
            )
            return
        for at in range(len(lines) - 1, head, -1):
            span = _frame_range(words) if (words := lines[at].split()) else (0, 0)
            if span is None or span[0] < span[1] > MAX_FRAMES:
                cause = f"expected `begin end state` within {MAX_FRAMES} frames, found {quoted(lines[at])}."
                self._settings.skip_or_raise(f"{path}, line {line + at}: {cause}")
                return
            if span[0] < span[1]:
                key = utterance_key(re.sub(r"^\*[/\\]", "", decode(name[1:-1])))
                yield _Entry(key, span[1], begin, end, line + head)
                return
        self._settings.skip_or_raise(f"{path}, line {line + head}: the utterance {quoted(name)} has no labels.")

    def _state(self, words: list[bytes]) -> int | None:
        if self._states:
            return self._states.get(decode(words[2]).encode())
        return int(words[3]) if len(words) == 4 and words[3].isdigit() and len(words[3]) < 12 else None

    def _runs(self, path: str, data: bytes, entry: _Entry) -> tuple[list[int], list[int]]:
        lengths, states, reached = [], [], 0
        for line, text in enumerate(data.split(b"\n"), entry.line + 1):
            if not (words := text.split()):
                continue
            span = _frame_range(words)
            if span is None or len(words) < 3:
                raise DataError(f"{path}, line {line}: expected `begin end state`, found {quoted(text)}.")
            if span[0] == span[1]:
                continue
            if span[0] != reached:
                raise DataError(f"{path}, line {line}: the label begins at frame {span[0]}, but {reached} is next.")
            state = self._states.get(words[2])
            if state is None and (state := self._state(words)) is None:
                lack = f"is not in {self._list_path}" if self._states else "needs its number in a fourth column"
                raise DataError(f"{path}, line {line}: the state {quoted(words[2])} {lack}.")
            if state >= self._width:
                raise DataError(f"{path}, line {line}: the state has number {state}, but the shape is {self._width}.")
            lengths.append(span[1] - reached)
            states.append(state)
            reached = span[1]
        if reached != entry.frames:
            raise DataError(f"{path} has changed since it was opened.")
        return lengths, states


class BinaryLabelDeserializer(_LabelDeserializer):
    """After "MLF" and a version, utterances as a key, a number of frames, and 16-bit pairs of a state and a length."""

    _file_type = DataFile

    def _entries(self, file: DataFile) -> Iterator[_Entry]:
        signature, version = struct.unpack("<3sH", file.read(0, 5))
        if signature != b"MLF" or version not in (1, 2):
            raise DataError(f"{file.path} is not a binary MLF file of version 1 or 2.")
        at = 5
        while at < file.size:
            if version == 1:
                key, at = b"%d" % int.from_bytes(file.read(at, 4), "little"), at + 4
            else:
                (size,) = struct.unpack("<H", file.read(at, 2))
                key, at = file.read(at + 2, size).partition(b"\0")[0], at + 2 + size
            frames, runs = struct.unpack("<IH", file.read(at, 6))
            begin, at = at + 6, at + 6 + 4 * runs
            if at > file.size or not 0 < frames <= MAX_FRAMES:
                raise DataError(f"{file.path} is damaged or cut off: {quoted(key)} has {frames} frames in {runs} runs.")
            yield _Entry(key, frames, begin, at, 0)

    def _runs(self, path: str, data: bytes, entry: _Entry) -> tuple[list[int], list[int]]:
        pairs = np.frombuffer(data, "<u2").reshape(-1, 2)
        states, lengths = pairs[pairs[:, 1] > 0].T.tolist()
        if sum(lengths) != entry.frames:
            raise DataError(f"{path}: the runs of {quoted(entry.key)} have {sum(lengths)} frames, not {entry.frames}.")
        if max(states) >= self._width:
            raise DataError(f"{path}: {quoted(entry.key)} has the state {max(states)}, but the shape is {self._width}.")
        return lengths, states

"""HTK feature files, and the scp lists that name utterances in them."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cntk._base.text import DataError, quoted, text_lines
from cntk._readers.columns import Column, singles, spans
from cntk._readers.deserializer import ChunkedDeserializer, Settings, Stream, compact, running_total
from cntk._readers.files import DataFile, locate
from cntk._values.layout import Layout

CHUNK_FRAMES = 90_000
"""A chunk is closed once it has more frames than this, which is a quarter of an hour of speech."""
_LONG_UTTERANCE = 1 << 16
_HEADER_BYTES = 12
_BASE_KIND, _IS_COMPRESSED, _HAS_CODEBOOK = 0o77, 0o2000, 0o40000
_INTEGER_KINDS = (0, 5, 10)
_ENTRY = re.compile(r"(?:([^=]+?)\s*=\s*)?(.+?)(?:\s*\[\s*(\d{1,15})\s*,\s*(\d{1,15})\s*\])?")


def utterance_key(name: str) -> bytes:
    """The key for a file name in an scp list or a label file: the name without its extension."""
    return (name.rpartition(".")[0] or name).replace("\\", "/").encode()


class FeatureFile:
    """Frames of floats, or of 16-bit numbers with a scale and an offset for each column, in either byte order."""

    def __init__(self, path: str) -> None:
        self._file = DataFile(path)
        header = self._file.read(0, _HEADER_BYTES)
        # The frame period is a small number, so the byte order is the one that makes it smaller.
        is_little = int.from_bytes(header[4:8], "little") < int.from_bytes(header[4:8], "big")
        order = "<" if is_little else ">"
        self.frames, _, self._frame_bytes, kind = struct.unpack(order + "iiHH", header)
        self._element = np.dtype(order + ("i2" if kind & _IS_COMPRESSED else "f4"))
        self.width, left_over = divmod(self._frame_bytes, self._element.itemsize)
        if left_over or not self.width or kind & _HAS_CODEBOOK or kind & _BASE_KIND in _INTEGER_KINDS:
            raise DataError(
                f"{path} is not a file of HTK features: it has kind {kind}, {self._frame_bytes} bytes a frame."
            )
        self._start, self._coding = _HEADER_BYTES, None
        if kind & _IS_COMPRESSED:
            self._coding = np.frombuffer(self._file.read(self._start, 8 * self.width), order + "f4").reshape(2, -1)
            self._start, self.frames = self._start + 8 * self.width, self.frames - 4
        if not 0 < self.frames <= (self._file.size - self._start) // self._frame_bytes:
            raise DataError(
                f"{path} is damaged or cut off: its {self._file.size} bytes should hold {self.frames} frames "
                f"of {self._frame_bytes} bytes."
            )

    def read(self, first: int, count: int) -> np.ndarray:
        """A run of frames."""
        data = self._file.read(self._start + first * self._frame_bytes, count * self._frame_bytes)
        frames = np.frombuffer(data, self._element).reshape(count, self.width).astype(np.float32)
        if self._coding is None:
            return frames
        with np.errstate(all="ignore"):
            return (frames + self._coding[1]) / self._coding[0]


class _Utterance(NamedTuple):
    key: bytes
    line: int
    path: str
    first: int
    frames: int


class _Utterances(NamedTuple):
    """A chunk. The neighbours of a frame are added as it is taken, so they cost no memory in the window."""

    frames: np.ndarray
    offsets: np.ndarray
    neighbours: np.ndarray

    def take(self, sequences: np.ndarray, steps: np.ndarray | None) -> list[Column]:
        """The frames with their context, in which the first and the last frame repeat."""
        firsts, lasts = self.offsets[sequences], self.offsets[sequences + 1] - 1
        if steps is None:
            layout = Layout(lasts - firsts + 1)
            centres = spans(firsts, layout.lengths)
            firsts, lasts = firsts[layout.sequence_of_row], lasts[layout.sequence_of_row]
        else:
            layout, centres = singles(len(sequences)), firsts + steps
        rows = np.clip(centres[:, None] + self.neighbours, firsts[:, None], lasts[:, None])
        return [Column(self.frames.take(rows, axis=0).reshape(len(rows), -1), layout)]


class FeatureDeserializer(ChunkedDeserializer):
    """One stream from lines such as `name.mfc=archive.htk[0,367]`. Without a range, a line means a whole file."""

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        super().__init__()
        ((name, own),) = config["input"].items()
        self.path, self.is_broadcast = own["scpFile"], own["expandToUtterance"]
        utterances = [self._parse(*line) for line in text_lines(locate(self.path))]
        if settings.is_joined:
            utterances = self._without_duplicates(utterances, settings)
        if not utterances:
            raise DataError(f"{self.path} lists no utterances.")
        left, right = own["contextWindow"]
        self._width = self._open(utterances[0]).width
        # A shape that is an odd multiple of the file's asks for as many neighbours on each side.
        count, left_over = divmod(own["dim"], self._width)
        if left_over or not count % 2 or (count > 1 and left + right):
            raise DataError(
                f"{self.path}, line {utterances[0].line}: {utterances[0].path} has {self._width} values a frame, "
                f"but the stream {name!r} has shape {own['dim']}."
            )
        self._neighbours = np.arange(-left - count // 2, right + count // 2 + 1)
        self.streams = [Stream(name, (self._width * len(self._neighbours),), False, own["definesMBSize"])]
        for one in utterances:
            if self.is_broadcast and one.frames != 1:
                raise DataError(f"{self.path}, line {one.line}: broadcast needs one frame, but it has {one.frames}.")
            if one.frames > _LONG_UTTERANCE:
                self._check(one, self._open(one))  # Before anything is allocated for that many frames.
        self._index(self._without_long(utterances, own["maxSequenceLength"], settings))

    def _parse(self, line: int, text: str) -> _Utterance:
        match = _ENTRY.fullmatch(text)
        if match is None or (match[3] is None and text.endswith("]")) or int(match[3] or 0) > int(match[4] or 0):
            raise DataError(f"{self.path}, line {line}: expected name=file[first,last], found {quoted(text[-40:])}.")
        key = utterance_key(match[1] or re.split(r"[/\\]", match[2])[-1])
        utterance = _Utterance(key, line, locate(match[2], self.path), int(match[3] or 0), 0)
        frames = self._open(utterance).frames if match[3] is None else int(match[4]) - utterance.first + 1
        return utterance._replace(frames=frames)

    def _without_duplicates(self, utterances: list[_Utterance], settings: Settings) -> list[_Utterance]:
        """A name must tell the frames apart, as other files give their labels by it. A line may be repeated."""
        firsts: dict[bytes, _Utterance] = {}
        unclear = set()
        for one in utterances:
            if (first := firsts.setdefault(one.key, one))[2:] != one[2:]:
                cause = f"the name {quoted(one.key)} stands for other frames in line {first.line}"
                settings.skip_or_raise(
                    f"{self.path}, line {one.line}: {cause}. Write name=file, each with a name of its own."
                )
                unclear.add(one.key)
        return [one for one in utterances if one.key not in unclear]

    def _without_long(self, utterances: list[_Utterance], most: float, settings: Settings) -> list[_Utterance]:
        if long := [one for one in utterances if one.frames > most]:
            where = f"{self.path}, line {long[0].line}: {long[0].frames} frames exceed max_sequence_length={most}."
            if len(long) == len(utterances):
                raise DataError(f"{where} No utterance is short enough.")
            settings.warn(f"{where} {len(long)} such utterances are skipped.")
        return [one for one in utterances if one.frames <= most]

    def _index(self, utterances: list[_Utterance]) -> None:
        keys, lines, paths, firsts, frames = zip(*utterances, strict=True)
        numbers = {path: number for number, path in enumerate(dict.fromkeys(paths))}
        self._keys, self._paths = np.array(keys), list(numbers)
        self._table = np.array([lines, [numbers[path] for path in paths], firsts, frames]).T
        self.lengths = compact(np.array(frames))
        before, breaks = running_total(self.lengths), [0]
        while breaks[-1] < len(frames):
            breaks.append(min(int(before.searchsorted(before[breaks[-1]] + CHUNK_FRAMES, "right")), len(frames)))
        self.chunk_sizes = np.diff(breaks)

    def _open(self, utterance: _Utterance) -> FeatureFile:
        try:
            return FeatureFile(utterance.path)
        except (OSError, ValueError) as error:
            raise DataError(f"{self.path}, line {utterance.line}: {error}") from None

    def _check(self, utterance: _Utterance, file: FeatureFile) -> None:
        if file.width != self._width or utterance.first + utterance.frames > file.frames:
            raise DataError(
                f"{self.path}, line {utterance.line}: {utterance.path} has {file.frames} frames of {file.width} "
                f"values, but {utterance.first + utterance.frames} frames of {self._width} are needed."
            )

    def keys(self) -> np.ndarray:
        """The names of the utterances."""
        return self._keys

    def load(self, chunk: int) -> _Utterances:
        """Read the utterances, opening each archive once for a run of them."""
        rows = self._table[self.chunk_starts[chunk] : self.chunk_starts[chunk + 1]]
        utterances = [_Utterance(b"", line, self._paths[path], *span) for line, path, *span in rows.tolist()]
        parts = []
        for _, run in itertools.groupby(utterances, lambda one: one.path):
            file = None
            for one in run:
                file = file or self._open(one)
                self._check(one, file)
                parts.append(file.read(one.first, one.frames))
        return _Utterances(np.concatenate(parts), running_total(rows[:, 3]), self._neighbours)

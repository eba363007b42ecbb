"""Images and their classes: named in a map file, where they may lie in zip archives, or written out in base64."""

from __future__ import annotations

import abc
import base64
import binascii
import collections
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from cntk._base.text import DataError, decode, quoted
from cntk._readers.columns import Column, singles
from cntk._readers.ctf_index import chunk_breaks
from cntk._readers.deserializer import CHUNK_BYTES, Deserializer, Settings, Stream, ones
from cntk._readers.files import TextFile, locate
from cntk._readers.image_transforms import TRANSFORMS, Crop, Scale, TransformRng, cv2
from cntk._readers.map_files import ImageFiles, class_number, is_packed, map_entries
from cntk._values.layout import Layout
from cntk._values.sparse import Sparse


class _ImageBatch:
    """The array for a minibatch. Where no transform fixes its shape, the first image that is ready does."""

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, threading.Lock()
        self.images: np.ndarray | None = None

    def put(self, slot: int, image: np.ndarray, where: str) -> None:
        planes = image[None] if image.ndim == 2 else image.transpose(2, 0, 1)
        with self._lock:
            if self.images is None:
                self.images = np.empty((self._count, *planes.shape), np.float32)
        if planes.shape != self.images.shape[1:]:
            raise DataError(
                f"{where}: the image has shape {planes.shape}, but another of its minibatch has "
                f"{self.images.shape[1:]}. End the transforms with a scale."
            )
        self.images[slot] = planes


class _ImageDeserializer(Deserializer):
    """A stream of images, and one of their classes if it is asked for."""

    decodes = True

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        self.path, self._settings = config["file"], settings
        inputs = config["input"]
        ((self._name, listed),) = ((name, own["transforms"]) for name, own in inputs.items() if "transforms" in own)
        ((labels, self._classes),) = ((name, own["labelDim"]) for name, own in inputs.items() if "labelDim" in own)
        for step in listed:
            if not isinstance(step, Mapping) or step.get("type") not in (*TRANSFORMS, "Transpose"):
                raise DataError(f"The transforms of {self._name!r} must come from cntk.io.transforms, got {step!r}.")
        self._steps = [TRANSFORMS[step["type"]](step, settings) for step in listed if step["type"] in TRANSFORMS]
        sizing = [step for step in self._steps if isinstance(step, Crop | Scale)]
        shape = sizing[-1].shape if sizing and isinstance(sizing[-1], Scale) else None
        is_grey = config.get("grayscale") or any(isinstance(step, Scale) and step.shape[0] == 1 for step in sizing)
        self._mode = cv2.IMREAD_GRAYSCALE if is_grey else cv2.IMREAD_COLOR
        self._has_alpha = not is_grey and any(isinstance(step, Scale) and step.shape[0] == 4 for step in sizing)
        self.streams = [Stream(self._name, shape)] + [Stream(labels, (self._classes,), True)] * bool(self._classes)
        self._rngs: list[list[TransformRng]] = []
        """For each place in a minibatch, the generator of each step. So 2.7 has them, whatever its threads do."""

    def _set_rows(self, rows: list[tuple[int, str, int]]) -> None:
        """Take the line, the key and the class of each image."""
        if not rows:
            raise DataError(f"{self.path} lists no images.")
        lines, keys, labels = zip(*rows, strict=True)
        self._lines, self._labels, self.lengths = np.array(lines), np.array(labels), ones(len(rows))
        if self._settings.is_joined:
            plain = keys if self._settings.has_text_keys else [key.lstrip("0") or "0" for key in keys]
            self._keys = np.array([key.encode() for key in plain])

    def _class(self, line: int, text: str) -> int | None:
        if (number := class_number(text)) is not None and number < (self._classes or 2**62):
            return number
        wanted = f"from 0 to {self._classes - 1}" if self._classes else "from 0"
        self._settings.skip_or_raise(
            f"{self.path}, line {line}: the class must be a whole number {wanted}: {quoted(text)}."
        )
        return None

    def keys(self) -> np.ndarray:
        """The keys of the lines, or their numbers if they have none."""
        return self._keys

    @abc.abstractmethod
    def _read(self, sequence: int) -> np.ndarray:
        """Decode an image, or raise a DataError with the cause."""

    def _decode(self, data: bytes, name: str, turns: bool = False) -> np.ndarray:
        mode = self._mode if turns else self._mode | cv2.IMREAD_IGNORE_ORIENTATION
        try:
            image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED if self._has_alpha else mode)
        except cv2.error:
            image = None
        if image is None:
            raise DataError(f"{name} is not an image that OpenCV can decode.")
        if self._has_alpha and (image.shape[2:] != (4,) or image.dtype != np.uint8):
            raise DataError(f"{name} does not have the 4 channels of 8 bits that the scale transform asks for.")
        return image

    def _rngs_for(self, slots: int) -> list[list[TransformRng]]:
        self._rngs += [[TransformRng(slot) for _ in self._steps] for slot in range(len(self._rngs), slots)]
        return self._rngs

    def fetch(self, sequences: np.ndarray, steps: np.ndarray | None = None) -> list[Column]:
        """Decode and transform one minibatch, on all threads."""
        batch, rngs = _ImageBatch(len(sequences)), self._rngs_for(len(sequences))

        def prepare(slot: int) -> bool:
            where = f"{self.path}, line {self._lines[sequences[slot]]}"
            try:
                image = self._read(int(sequences[slot]))
            except DataError as error:
                self._settings.skip_or_raise(f"{where}: {error}")
                return False
            for step, rng in zip(self._steps, rngs[slot], strict=True):
                image = step(image, rng)
            batch.put(slot, image, where)
            return True

        is_read = np.array(self._settings.map(prepare, range(len(sequences))))
        images = np.empty((len(sequences), 0), np.float32) if batch.images is None else batch.images
        layout = singles(len(sequences))
        columns = [Column(images, layout) if is_read.all() else Column(images[is_read], Layout(is_read))]
        if self._classes:
            labels = Sparse.one_hot((len(sequences), self._classes), self._labels[sequences], np.float32)
            columns.append(Column(labels, layout))
        return columns

    def random_state(self) -> dict[str, int]:
        """The number of words that each generator has given, if any."""
        return {
            f"draws.{self._name}.{step}.{slot}": rng.used
            for slot, own in enumerate(self._rngs)
            for step, rng in enumerate(own)
            if rng.used
        }

    def set_random_state(self, state: dict[str, int]) -> None:
        """Set each generator to the number of words in `state`."""
        prefix, used = f"draws.{self._name}.", collections.Counter(state)
        slots = [int(key.rpartition(".")[2]) for key in state if key.startswith(prefix)]
        for slot, own in enumerate(self._rngs_for(max(slots, default=-1) + 1)):
            for step, rng in enumerate(own):
                rng.used = used[f"{prefix}{step}.{slot}"]


class MapDeserializer(_ImageDeserializer):
    """Lines of an optional key, a path and a class. The path of an image in an archive is `archive.zip@/inside.jpg`."""

    chunks_per_block = 4096

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        super().__init__(config, settings)
        self._paths: list[str] = []
        self._files = ImageFiles()
        rows = []
        for line, key, path, label in map_entries(self.path, settings.skip_or_raise):
            if (number := self._class(line, label)) is not None:
                rows.append((line, key, number))
                self._paths.append(path)
        self._set_rows(rows)
        self.chunk_sizes = np.ones(len(rows), np.int64)

    def _read(self, sequence: int) -> np.ndarray:
        path = locate(self._paths[sequence], self.path)
        return self._decode(self._files.read(path), path, turns=not is_packed(path))


class Base64Deserializer(_ImageDeserializer):
    """Lines of an optional key, a class and the bytes of an image file in base64."""

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        super().__init__(config, settings)
        self._file = TextFile(self.path)
        rows, ranges = [], []
        for place, (line, offset, text) in enumerate(self._file.lines()):
            *fields, data = text.strip().split(b"\t")
            if len(fields) not in (1, 2):
                settings.skip_or_raise(
                    f"{self.path}, line {line}: expected a class, a tab and base64, found {quoted(text)}."
                )
            elif (number := self._class(line, decode(fields[-1]))) is not None:
                rows.append((line, decode(fields[0]) if len(fields) == 2 else str(place), number))
                end = offset + len(text.rstrip())
                ranges.append((offset, end - len(data), end))
        self._set_rows(rows)
        self._ranges = np.array(ranges)
        bounds = np.append(self._ranges[:, 0], self._file.size)
        breaks = chunk_breaks(bounds, int(bounds[0]), config.get("chunkSizeInBytes", CHUNK_BYTES))
        self.chunk_sizes = np.diff([0, *breaks, len(rows)])

    def _read(self, sequence: int) -> np.ndarray:
        _, begin, end = self._ranges[sequence].tolist()
        try:
            data = base64.b64decode(self._file.read(begin, end - begin).strip(), validate=True)
        except binascii.Error as error:
            raise DataError(f"the image is not in base64: {error}.") from None
        return self._decode(data, "the data")

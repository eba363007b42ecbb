"""The files that a user gives, matched with a model's inputs and read as samples."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cntk._base.text import text_lines
from cntk._readers.map_files import ImageFiles
from recntk.data.csv import csv_items
from recntk.data.ctf import ctf_items, first_lines, is_ctf
from recntk.data.examples import listed_path
from recntk.data.images import SUFFIXES, decode_image, images_in, is_image
from recntk.data.npy import is_npy, npy_items
from recntk.data.sounds import is_sound, read_sound, sound_items, sounds_in
from recntk.data.words import Sentence, Vocabulary
from recntk.spec import ModelSpec, Port, Prepared, Preprocessing

_NUMBERS = re.compile(r"[+-]?\.?\d[\d.e+-]*(,[+-]?\.?\d[\d.e+-]*)*")
_LISTED = re.compile(
    rf'(.*\t)?"?(?P<path>[^\t]*({"|".join(map(re.escape, SUFFIXES))}))"?(\s*\t.*| *[ ,;][^,;]*)?', re.IGNORECASE
)


@dataclass(frozen=True)
class Reading:
    """How files are read. `preprocessing` has fields of `Preprocessing`."""

    fields: Sequence[str] = ()
    columns: Sequence[str] = ()
    header: bool | None = None
    vocabulary: Path | None = None
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    rate: int | None = None


@dataclass
class Sample:
    """An item for each input, by its place, and where that came from."""

    items: dict[int, Any]
    file: str | None = None
    """That of an image or a sound."""
    prepared: Prepared | None = None
    sentence: Sentence | None = None
    clip: np.ndarray | None = None
    """The sound from which it was cut."""


class _Source(NamedTuple):
    input: str | None
    kind: str
    place: str
    """A path, or the numbers themselves."""


def _listed_images(path: Path) -> list[str]:
    """The files in a map file, or in a list without classes. Lines above the first are titles."""
    if not any(_LISTED.fullmatch(text) for text in first_lines(path, 9) if not text.startswith("# ")):
        return []
    lines = (text for _, text in text_lines(path) if not text.startswith("# ") and text.strip(',;"\t '))
    entries = itertools.dropwhile(lambda entry: not entry[0], ((_LISTED.fullmatch(text), text) for text in lines))
    return [listed_path(found["path"] if found else text.partition("\t")[0], path) for found, text in entries]


class Feed:
    """Each argument is a file, a folder or list of images or sounds, maybe after `INPUT=`; or else `INPUT=NUMBERS`.

    Where one input gets several files, one that cannot be read is named in a warning and counted in `unread`.
    """

    def __init__(self, arguments: Sequence[str], reading: Reading) -> None:
        self._reading, self._archives, self.unread = reading, ImageFiles(), 0
        self._fields = {name: own for name, _, own in (text.rpartition("=") for text in reading.fields)}
        self.files: list[object] = [reading.vocabulary]
        """All that is read."""
        self._sources = [source for argument in arguments for source in self._found(argument)]
        self.named = {source.input for source in self._sources if source.input} | self._fields.keys() - {""}
        self.images = [source.place for source in self._sources if source.kind == "image"]
        self.has_sound = any(source.kind == "sound" for source in self._sources)
        self.files += [part for source in self._sources for part in (source.place, source.place.partition("@/")[0])]
        self.count = sum(source.kind != "numbers" for source in self._sources)
        """Of the files with data."""
        kinds = {source.kind for source in self._sources}
        self.has_text = "text" in kinds
        for kind, is_given, options in (
            ("image", reading.preprocessing, "--size, --fit, --channels, --scale, --mean and --std apply to images"),
            ("sound", reading.rate, "--rate applies to sound"),
            ("ctf", reading.fields, "--field applies to CTF files"),
            ("csv", reading.columns or reading.header is not None, "--columns and --header apply to CSV files"),
            ("text", reading.vocabulary, "--vocabulary applies to plain text"),
        ):
            if is_given and kind not in kinds:
                raise ValueError(f"{options} only.")

    def _found(self, argument: str) -> list[_Source]:
        name, marked, rest = argument.partition("=")
        own, path = (name, Path(rest)) if marked and not os.path.exists(argument) else (None, Path(argument))
        if own and _NUMBERS.fullmatch(rest) and not path.exists():
            return [_Source(own, "numbers", rest)]
        if path.is_dir():
            if clips := sounds_in(path):
                return [_Source(own, "sound", str(clip.file)) for clip in clips]
            if not (files := images_in(path)):
                raise ValueError(f"The folder {path} has no images or sounds.")
            return [_Source(own, "image", str(file)) for file in files]
        if not path.is_file():
            raise ValueError(f"There is no file {path}.")
        for kind, fits in ("npy", is_npy), ("sound", is_sound), ("image", is_image), ("ctf", is_ctf):
            if fits(path):
                return [_Source(own, kind, str(path))]
        if self._reading.vocabulary:
            return [_Source(own, "text", str(path))]
        if not self._reading.columns and (clips := sounds_in(path)):
            self.files.append(path)
            return [_Source(own, "sound", str(clip.file)) for clip in clips]
        if not self._reading.columns and (listed := _listed_images(path)):
            self.files.append(path)
            return [_Source(own, "image", file) for file in listed]
        return [_Source(own, "csv", str(path))]

    def _matched(self, spec: ModelSpec) -> dict[int, list[_Source]]:
        """The sources of each input. Those that an image or a sentence also fills, such as its size, have none."""
        names = [port.title for port in spec.inputs]
        matched = {at: [x for x in self._sources if x.input == name] for at, name in enumerate(names)}
        unnamed = [source for source in self._sources if source.input is None]
        if len(names) == 1:
            matched[0] = [source for source in self._sources if source.input in (None, names[0])]
        is_about = [self._is_about_the_rest(port) and len(names) > 1 for port in spec.inputs]
        hungry = [at for at, sources in matched.items() if not sources and not is_about[at]]
        is_ambiguous = len(hungry) != 1 and any(source.kind != "ctf" for source in unnamed)
        if (
            not self.named <= set(names)
            or (len(names) > 1 and ("" in self._fields or is_ambiguous or bool(hungry) != bool(unnamed)))
            or (hungry and not unnamed)
        ):
            raise ValueError(f"The model has the inputs {', '.join(map(repr, names))}; give each as INPUT=FILE.")
        matched = {at: sources for at, sources in (matched | dict.fromkeys(hungry, unnamed)).items() if sources}
        if self.images and self.images not in ([source.place for source in sources] for sources in matched.values()):
            raise ValueError("Images can go to one input only, and cannot be mixed there with other data.")
        if self.has_sound and sum(x.kind == "sound" for sources in matched.values() for x in sources) != self.count:
            raise ValueError("Sounds cannot be mixed with other files.")
        return matched

    def _is_about_the_rest(self, port: Port) -> bool:
        if self.images:
            return ModelSpec([Port("", ()), port]).takes_an_image_alone
        return self.has_text and "len" in port.title.lower() and set(port.shape) <= {1}

    def _image_part(self, spec: ModelSpec) -> tuple[list[int], ModelSpec]:
        """The inputs that an image fills, its own first."""
        matched = self._matched(spec)
        places = [at for at, sources in matched.items() if sources[0].kind == "image"]
        places += [at for at in range(len(spec.inputs)) if at not in matched]
        return places, dataclasses.replace(spec, inputs=[spec.inputs[at] for at in places])

    def steps(self, spec: ModelSpec) -> Preprocessing:
        """How the images are prepared for a model."""
        part = self._image_part(spec)[1]
        return part.preprocessing_for(part.inputs[0], self._reading.preprocessing)

    def image(self, file: str, planes: int = 3) -> np.ndarray:
        """One of the `images`, as `load_image` gives it."""
        return decode_image(self._archives.read(file), file, planes)

    def _reader(self, spec: ModelSpec, at: int, others: Sequence[int]) -> Any:
        """A function from a source to its samples for one input, and maybe the `others`."""
        port, reading = spec.inputs[at], self._reading
        vocabulary = functools.cache(lambda: Vocabulary(reading.vocabulary or Path(), port))
        places, part = self._image_part(spec)
        steps = self.steps(spec) if self.images else None
        rate = spec.rate_or(reading.rate) if self.has_sound else 0

        def samples(source: _Source) -> Iterable[Sample]:
            path = Path(source.place)
            if steps and source.kind == "image":
                image = self.image(source.place, steps.shape[0])
                try:
                    prepared = part.prepare(image, steps)
                except ValueError as error:
                    raise ValueError(f"{path}: {error}") from None
                return [Sample(dict(zip(places, prepared.items, strict=True)), source.place, prepared)]
            if source.kind == "sound":
                sound = read_sound(path, rate)
                return [Sample({at: item}, source.place, clip=sound) for item in sound_items(sound, port)]
            if source.kind == "text":
                return (
                    Sample({at: x} | {n: np.full(spec.inputs[n].shape, x.shape[0]) for n in others}, sentence=sentence)
                    for x, sentence in vocabulary().items(path)
                )
            if source.kind == "ctf":
                own = self._fields.get(port.title, self._fields.get(""))
                items = ctf_items(path, port, own, len(spec.inputs) == 1)
            elif source.kind == "csv":
                items = csv_items(path, port, reading.columns, reading.header)
            else:
                items = iter([_literal(source.place, port)]) if source.kind == "numbers" else npy_items(path, port)
            return (Sample({at: item}) for item in items)

        return samples

    def _forgiving(self, read: Any, sources: Sequence[_Source]) -> Iterator[Sample]:
        for source in sources:
            try:
                samples = list(read(source))
            except ValueError as error:
                self.unread += 1
                warnings.warn(str(error), stacklevel=2)
            else:
                yield from samples

    def samples(self, spec: ModelSpec) -> Iterator[Sample]:
        """In the order of the files. Numbers, and one item of an input without a batch axis, go with every sample."""
        matched = self._matched(spec)
        others = [at for at in range(len(spec.inputs)) if at not in matched]
        streams: dict[int, Iterator[Sample]] = {}
        fixed: dict[int, Any] = {}
        for at, sources in matched.items():
            read = self._reader(spec, at, others)
            # Leaving a file out would put the rest beside the wrong items of another input.
            if 1 < len(sources) == self.count:
                streams[at] = self._forgiving(read, sources)
                continue
            streams[at] = itertools.chain.from_iterable(map(read, sources))
            if sources[0].kind == "numbers" or (sources[0].kind in ("npy", "csv") and not spec.inputs[at].dynamic_axes):
                streams[at] = itertools.chain(head := list(itertools.islice(streams[at], 2)), streams[at])
                if len(head) == 1:
                    fixed |= head[0].items
        varying = {at: stream for at, stream in streams.items() if at not in fixed} or streams
        for row in itertools.zip_longest(*varying.values()):
            if ended := [at for at, sample in zip(varying, row, strict=True) if sample is None]:
                raise ValueError(f"The input {spec.inputs[ended[0]].title!r} has fewer samples than the others.")
            first = next((sample for sample in row if sample.file or sample.sentence), row[0])
            items = fixed | {at: item for sample in row for at, item in sample.items.items()}
            yield dataclasses.replace(first, items=dict(sorted(items.items())))


def _literal(text: str, port: Port) -> np.ndarray:
    try:
        return np.array(text.split(","), np.float64).reshape((-1,) * port.is_sequence + port.shape)
    except ValueError:
        raise ValueError(f"{text} is not a sample of {port.title!r}, which has the shape {port.shape}.") from None


def batches(samples: Iterable[Sample], ports: Sequence[Port], size: int) -> Iterator[list[Sample]]:
    """Runs of at most `size` samples. Items of a free shape can share a batch only with their like."""

    def shapes(sample: Sample) -> list[tuple[int, ...]]:
        return [item.shape[port.is_sequence :] for port, item in zip(ports, sample.items.values(), strict=True)]

    for _, alike in itertools.groupby(samples, shapes):
        while batch := list(itertools.islice(alike, size)):
            yield batch


def columns_of(batch: Sequence[Sample]) -> list[Sequence[Any]]:
    """For each input its items, as `Model.run` takes them."""
    return list(zip(*(sample.items.values() for sample in batch), strict=True))

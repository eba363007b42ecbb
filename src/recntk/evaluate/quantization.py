"""The data of `compile --calibrate`, and what quantizing does to a model's answers on it."""

from __future__ import annotations

import heapq
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from recntk.answers.clips import clip_scores
from recntk.data.csv import Table
from recntk.data.ctf import is_ctf
from recntk.data.examples import Example, Listing
from recntk.data.feed import Feed, Reading
from recntk.data.images import is_image
from recntk.data.listings import is_listing, read_listing
from recntk.data.npy import is_npy
from recntk.data.sounds import is_sound, sound_items, sounds_in
from recntk.evaluate.pipeline import Source, Subject
from recntk.evaluate.samples import Sample, ctf_samples, numbered, table_samples
from recntk.models import open_model
from recntk.spec import preprocessing_fields

MOST_SAMPLES = 500
Item = TypeVar("Item")
Rows = list[Sequence[Any]]
"""For each sample, an item for each input."""


def _some(items: Iterable[Item]) -> list[Item]:
    """All, or else the same random choice each time."""
    chance = random.Random(0)
    return heapq.nsmallest(MOST_SAMPLES, items, lambda _: chance.random())


def _may_have_answers(path: Path) -> bool:
    if path.is_dir():
        return any(entry.is_dir() for entry in path.iterdir())
    return path.is_file() and not (is_npy(path) or is_sound(path) or is_image(path))


class TypicalData:
    """`inputs` are a model's items as `compile_model` takes them. `rate` and `images` are options of `evaluate`."""

    def __init__(
        self,
        source: Source,
        data: Sequence[str],
        nodes: Sequence[str],
        progress: Callable[[str], None],
        rate: int | None = None,
        **images: Any,
    ) -> None:
        spec, rows = open_model(source).select(nodes).spec, Rows()
        self._reading, self._progress = Reading(preprocessing=preprocessing_fields(**images), rate=rate), progress
        self._accuracy: Callable[[np.ndarray], float] | None = None
        if len(data) == len(spec.outputs) == 1 and _may_have_answers(path := Path(data[0])):
            try:
                rows = self._labelled(Subject(source, nodes[0] if nodes else None, None), path)
            except ValueError as error:
                progress(f"{path} is read without answers. {error}")
        rows = rows or [[*sample.items.values()] for sample in _some(Feed(data, self._reading).samples(spec))]
        if not rows:
            raise ValueError(f"{data[0]} has nothing that can be read.")
        columns = [[x.toarray() if hasattr(x, "toarray") else x for x in column] for column in zip(*rows, strict=True)]
        by_name = {port.title: column for port, column in zip(spec.inputs, columns, strict=True)}
        self.inputs = columns[0] if len(columns) == 1 else by_name

    def _labelled(self, subject: Subject, path: Path) -> Rows:
        clips, has_images, spec = sounds_in(path), is_listing(path), subject.model.spec
        if (self._reading.preprocessing and (clips or not has_images)) or (self._reading.rate and not clips):
            return []  # `Feed` names the option that does not apply.
        if clips:
            return self._clips(subject, _some(numbered(Listing(path, clips, {}), subject.classes)))
        if has_images:
            samples = _some(self._images(subject, path))
        elif is_ctf(path):
            samples = _some(ctf_samples(path, spec, None, {}))
        else:
            samples = _some(table_samples(Table(path, None), spec, subject.classes, [], [], self._progress))
        answers = np.concatenate([sample.answer for sample in samples] or [np.full((1, 1), -1)])
        is_one_hot = np.isin(answers, (0, 1)).all() and (answers.sum(1) == 1).all()
        if spec.outputs[0].size > 1 and answers.min() >= 0 and (answers.shape[1] == 1 or is_one_hot):
            classes = answers[:, 0] if answers.shape[1] == 1 else answers.argmax(1)
            self._accuracy = lambda outputs: np.mean(outputs.argmax(1) == classes)
        return [sample.items for sample in samples]

    def _images(self, subject: Subject, path: Path) -> Iterator[Sample]:
        """Those of other classes than the model's get the class -1."""
        listing = read_listing(path, steps := subject.preprocessing(self._reading.preprocessing))
        try:
            examples = numbered(listing, subject.classes)
        except ValueError as error:
            self._progress(f"The classes of {path} are not used. {error}")
            examples = [replace(example, label=-1) for example in listing.examples]
        yield from subject.image_samples(_some(examples), steps, unread := list[str]())
        for message in unread:
            warnings.warn(f"{message} It is left out.", stacklevel=2)

    def _clips(self, subject: Subject, clips: list[Example]) -> Rows:
        spec, output = subject.model.spec, replace(subject.output, labels=subject.classes.names)
        heard = [sound_items(clip.load(spec.rate_or(self._reading.rate)), spec.inputs[0]) for clip in clips]
        ends = np.cumsum([len(items[0] if spec.outputs[0].is_sequence else items) for items in heard])

        def accuracy(outputs: np.ndarray) -> float:
            best = [clip_scores(output, frames).argmax() for frames in np.split(outputs, ends[:-1])]
            return float(np.mean([found == clip.label for found, clip in zip(best, clips, strict=True)]))

        self._accuracy = accuracy
        return [[item] for items in heard for item in items]

    def effects(self, before: np.ndarray, after: np.ndarray) -> dict[str, str]:
        """Lines of a report by their titles, from the outputs of the float model and of the build."""
        share = np.abs(after - before).mean() / max(np.abs(before).max(), np.finfo(np.float32).tiny)
        lines = {"Change": f"{share:.2%} of the largest output on average, over {len(before)} predictions"}
        if before.shape[1] > 1:
            lines["Same"] = f"{np.mean(before.argmax(1) == after.argmax(1)):.1%} of those keep their highest output"
        if self._accuracy:
            old, new = map(self._accuracy, (before, after))
            lines["Right"] = f"accuracy on the calibration data: {old:.1%} before, {new:.1%} after"
        return lines

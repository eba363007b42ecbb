"""The data of `compile --calibrate`, and what quantizing does to a model's answers on it."""

from __future__ import annotations

import heapq
import random
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from recntk.data.csv import Table
from recntk.data.ctf import is_ctf
from recntk.data.feed import Feed, Reading
from recntk.data.images import is_image
from recntk.data.listings import is_listing, read_listing
from recntk.data.npy import is_npy
from recntk.data.sounds import is_sound, sounds_in
from recntk.evaluate.pipeline import Source, Subject
from recntk.evaluate.samples import Sample, ctf_samples, numbered, table_samples
from recntk.models import open_model
from recntk.spec import preprocessing_fields

MOST_SAMPLES = 500
Item = TypeVar("Item")


def _some(items: Iterable[Item]) -> list[Item]:
    """All, or else the same random choice each time."""
    chance = random.Random(0)
    return heapq.nsmallest(MOST_SAMPLES, items, lambda _: chance.random())


def _may_have_answers(path: Path) -> bool:
    """A clip's class is not that of its last frame, which is all that is compared here."""
    if path.is_dir():
        return any(entry.is_dir() for entry in path.iterdir()) and not sounds_in(path)
    return path.is_file() and not (is_npy(path) or is_sound(path) or is_image(path) or sounds_in(path))


class TypicalData:
    """`inputs` are a model's items as `compile_model` takes them. `classes` has each sample's, if the data tells.

    `images` are `evaluate`'s options for preparing images.
    """

    def __init__(
        self, source: Source, data: Sequence[str], nodes: Sequence[str], progress: Callable[[str], None], **images: Any
    ) -> None:
        self._spec, self._progress = open_model(source).select(nodes).spec, progress
        self._images = preprocessing_fields(**images)
        self.classes: np.ndarray | None = None
        rows: Sequence[Sequence[Any]] = []
        if len(data) == len(self._spec.outputs) == 1 and _may_have_answers(path := Path(data[0])):
            try:
                rows = self._labelled(Subject(source, nodes[0] if nodes else None, None), path)
            except ValueError as error:
                progress(f"{path} is read without answers. {error}")
        rows = rows or [
            list(sample.items.values())
            for sample in _some(Feed(data, Reading(preprocessing=self._images)).samples(self._spec))
        ]
        if not rows:
            raise ValueError(f"{data[0]} has nothing that can be read.")
        columns = [[x.toarray() if hasattr(x, "toarray") else x for x in column] for column in zip(*rows, strict=True)]
        by_name = {port.title: column for port, column in zip(self._spec.inputs, columns, strict=True)}
        self.inputs = columns[0] if len(columns) == 1 else by_name

    def _labelled(self, subject: Subject, path: Path) -> list[Sequence[Any]]:
        has_answers, samples = True, list[Sample]()
        if is_listing(path):
            listing = read_listing(path, steps := subject.preprocessing(self._images))
            try:
                examples = numbered(listing, subject.classes)
            except ValueError as error:
                self._progress(f"The classes of {path} are not used. {error}")
                examples, has_answers = [replace(example, label=0) for example in listing.examples], False
            samples = list(subject.image_samples(_some(examples), steps, unread := list[str]()))
            for message in unread:
                warnings.warn(f"{message} It is left out.", stacklevel=2)
        elif self._images:
            raise ValueError("It lists no images.")
        elif is_ctf(path):
            samples = _some(ctf_samples(path, subject.model.spec, None, {}))
        else:
            samples = _some(
                table_samples(Table(path, None), subject.model.spec, subject.classes, [], [], self._progress)
            )
        if has_answers and samples and subject.model.spec.outputs[0].size > 1:
            answers = np.stack([sample.answer[-1] for sample in samples])
            if answers.shape[1] == 1 or (np.isin(answers, (0, 1)).all() and (answers.sum(1) == 1).all()):
                self.classes = answers[:, 0] if answers.shape[1] == 1 else answers.argmax(1)
        return [sample.items for sample in samples]

    def effects(self, before: np.ndarray, after: np.ndarray) -> dict[str, str]:
        """Lines of a report by their titles, from the outputs of the float model and of the build."""
        share = np.abs(after - before).mean() / max(np.abs(before).max(), np.finfo(np.float32).tiny)
        lines = {"Change": f"{share:.2%} of the largest output on average, over {len(before)} calibration samples"}
        if before.shape[1] > 1:
            lines["Same"] = f"{np.mean(before.argmax(1) == after.argmax(1)):.1%} of those keep their highest output"
        if self.classes is not None:
            old, new = (np.mean(outputs.argmax(1) == self.classes) for outputs in (before, after))
            lines["Right"] = f"accuracy on those: {old:.1%} before, {new:.1%} after"
        return lines

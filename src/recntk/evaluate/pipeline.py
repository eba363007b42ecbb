"""`evaluate`, from a model and labelled data to the figures."""

from __future__ import annotations

import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import cntk
from recntk.answers.clips import clip_scores, results_of
from recntk.answers.scores import Output
from recntk.data.csv import Table
from recntk.data.ctf import is_ctf
from recntk.data.examples import Example, Listing
from recntk.data.listings import is_listing, read_listing
from recntk.data.sounds import is_sound, sounds_in
from recntk.evaluate.page import check_page, write_page
from recntk.evaluate.report import Errors, Report, errors_of, judge
from recntk.evaluate.samples import Classes, Sample, ctf_samples, numbered, table_samples
from recntk.models import Model, open_model
from recntk.spec import Preprocessing, preprocessing_fields, read_labels

MOST_SCORES = 1 << 28
"""The limit on samples times classes, all of which are kept in memory."""
_BATCH = 32
Pathlike = str | os.PathLike[str]
Source = Pathlike | cntk.Function | Model[Any]


@dataclass(frozen=True)
class Evaluation:
    """How a model did.

    Attributes:
        report: The figures of a classifier or tagger, or else None.
        errors: Those of a model that gives numbers, or else None.
        labels: The names of the report's classes: those that the data has, or that the model took it for.
        unit: What is counted: "images", "clips", "samples" or "steps".
        unreadable: A message for each image or clip that could not be read, and so is not counted.
    """

    report: Report | None
    errors: Errors | None = None
    labels: list[str] = field(default_factory=list)
    unit: str = "samples"
    unreadable: list[str] = field(default_factory=list)


class Subject:
    """The part of a model that is scored, with its classes."""

    def __init__(self, source: Source, node: str | None, labels: Pathlike | Sequence[str] | None) -> None:
        self.whole = open_model(source)
        stored = self.whole.spec.labels if node is None else None
        names = stored if labels is None else read_labels(labels)
        self.model = _answering(self.whole, names) if node is None else self.whole.select(node)
        (output,) = self.model.spec.outputs
        kind = self.model.spec.kind if node is None else None
        if kind not in (None, "classes", "tags") or min(output.shape, default=1) < 0:
            gives = kind or f"results of the shape {output.shape}"
            raise ValueError(f"{self.whole.title} gives {gives}, and only classes or numbers can be scored.")
        if "int" in (output.dtype or ""):
            raise ValueError(f"{output.title!r} holds whole numbers; choose the layer of the scores with --node.")
        self.output = Output(self.model)
        self.classes = Classes(math.prod(output.shape), names)
        self.files = [*self.whole.files, labels]

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Those of each class, as `predict` gives them."""
        return replace(self.output, labels=self.classes.names).probabilities(outputs)

    def preprocessing(self, given: Mapping[str, Any]) -> Preprocessing:
        """How images are prepared for it."""
        spec, shape = self.model.spec, self.model.spec.outputs[0].shape
        if not spec.takes_an_image_alone or max(shape, default=1) != math.prod(shape):
            raise ValueError(
                f"{self.whole.title} does not give classes for an image alone; choose a layer with --node."
            )
        return spec.preprocessing_for(spec.image_input, given)

    def image_samples(self, examples: Iterable[Example], steps: Preprocessing, unread: list[str]) -> Iterator[Sample]:
        """Those that can be read. `unread` gets a message for each of the others."""
        for example in examples:
            try:
                items = self.model.spec.prepare(example.load(steps.shape[0]), steps).items
            except ValueError as error:
                unread.append(str(error) if example.where in str(error) else f"{example.where}: {error}")
            else:
                yield Sample(example.where, items, np.array([[example.label]]), example.load)

    def clip_results(
        self, clips: Iterable[Example], rate: int, unread: list[str]
    ) -> Iterator[tuple[Sample, np.ndarray]]:
        """Like `results`, with each class's share of a clip's scores. `unread` is as for images."""
        output = replace(self.output, labels=self.classes.names)
        for clip in clips:
            try:
                sound = clip.load(rate)
            except ValueError as error:
                unread.append(str(error))
            else:
                scores = clip_scores(output, np.stack(results_of(self.model, sound)))[None]
                shares = scores / (scores.sum() or 1)
                yield Sample(clip.where, (), np.array([[clip.label]])), shares

    def results(self, samples: Iterable[Sample]) -> Iterator[tuple[Sample, np.ndarray]]:
        """Each sample, now without its items, and a row of outputs for each row of its answer."""
        ports, width = self.model.spec.inputs, math.prod(self.model.spec.outputs[0].shape)

        def sizes(sample: Sample) -> list[tuple[int, ...]]:
            return [item.shape[port.is_sequence :] for port, item in zip(ports, sample.items, strict=True)]

        for _, alike in itertools.groupby(samples, sizes):
            while batch := list(itertools.islice(alike, _BATCH)):
                (outputs,) = self.model.run(list(zip(*(sample.items for sample in batch), strict=True)))
                for sample, output in zip(batch, outputs, strict=True):
                    if len(rows := np.reshape(output, (-1, width))) != len(sample.answer):
                        raise ValueError(f"{sample.where} has {len(sample.answer)} answers for {len(rows)} steps.")
                    yield replace(sample, items=()), rows


def _answering(model: Model[Any], labels: Sequence[str] | None) -> Model[Any]:
    parts = [model.cut([result]) for result in model.predictions()]
    if len(parts) > 1:
        widths = [math.prod(part.spec.outputs[0].shape) for part in parts]
        parts = [x for x, width in zip(parts, widths, strict=True) if (width == len(labels) if labels else width > 1)]
    if len(parts) != 1:
        raise ValueError(f"It is not clear which output of {model.title} is its answer; choose one with --node.")
    return parts[0]


def _scored(
    subject: Subject, results: Iterable[tuple[Sample, np.ndarray]], data: Path, unread: list[str], are_clips: bool
) -> Evaluation:
    done, rows, total = [], [], 0
    for sample, outputs in results:
        if not np.isfinite(outputs).all() or not np.isfinite(sample.answer).all():
            raise ValueError(f"{sample.where}: the model's result or the right answer is not a finite number.")
        if (total := total + outputs.size) > MOST_SCORES:
            raise ValueError(f"{data} gives more than {MOST_SCORES} scores; evaluate a part of it at a time.")
        done.append(sample)
        rows.append(outputs)
    if not done:
        raise ValueError(f"{data} has nothing that can be read. {''.join(unread[:1])}".strip())
    outputs, answers = np.concatenate(rows), np.concatenate([sample.answer for sample in done])
    is_stepwise = subject.model.spec.outputs[0].is_sequence and not are_clips
    unit = "clips" if are_clips else "images" if done[0].load else "steps" if is_stepwise else "samples"
    are_flags = np.isin(answers, (0, 1)).all()
    is_yes_or_no = are_flags and outputs.shape[1] == 1 and subject.output.ending == "sigmoid"
    if answers.shape[1] > 1 and are_flags and (answers.sum(axis=1) == 1).all():
        answers = answers.argmax(axis=1, keepdims=True)
    elif answers.shape == outputs.shape and answers.dtype.kind == "f" and not is_yes_or_no:
        return Evaluation(None, errors_of(outputs, answers), unit=unit)
    owners = [(sample, step) for sample in done for step in range(len(sample.answer))]
    if not (is_class := np.isin(answers[:, 0], np.arange(subject.classes.count))).all():
        where, count = owners[is_class.argmin()][0].where, subject.classes.count
        raise ValueError(f"{where}: the class must be a whole number from 0 to {count - 1}.")
    truths, scores = answers[:, 0].astype(int), outputs if are_clips else subject.probabilities(outputs)
    used, names = np.union1d(truths, scores.argmax(axis=1)), subject.classes.names

    def source(at: int) -> tuple[str, Callable[[], np.ndarray] | None]:
        sample, step = owners[at]
        return sample.where + f", step {step + 1}" * is_stepwise, sample.load

    report = judge(scores[:, used], used.searchsorted(truths), True, source)
    return Evaluation(report, None, [names[at] for at in used], unit, unread)


def listing_for(subject: Subject, data: Path, steps: Preprocessing) -> tuple[Listing, list[Example]]:
    """The images that `data` lists, and those again with the numbers of their classes."""
    listing = read_listing(data, steps)
    return listing, numbered(listing, subject.classes)


def evaluate(
    model: Source,
    data: Pathlike,
    *,
    report: Pathlike | None = None,
    node: str | None = None,
    labels: Pathlike | Sequence[str] | None = None,
    truth: str | None = None,
    columns: str | None = None,
    header: bool | None = None,
    fields: Mapping[str, str] | None = None,
    rate: int | None = None,
    progress: Callable[[str], None] = lambda message: None,
    **preprocessing: Any,
) -> Evaluation:
    """Score a model on labelled data.

    Args:
        model: A Function, or the path of a CNTK, ONNX, Paddle or compiled model.
        data: A folder with a subfolder for each class, a map file, a list of sounds, a .gsdf file, CSV or CTF.
        report: An .html file to write, with the confusion matrix and the worst mistakes.
        node: The name or uid of the layer to score. By default, the model's answer.
        labels: The classes' names in the model's order, or a file with one on each line. By default, the model's own.
        truth: The CSV columns or the CTF field with the right answers, where that is not clear.
        columns: The CSV columns that feed the model, as in "width,height" or "2-5". By default, all others.
        header: Whether a CSV file's first row of numbers is headings, where that is not clear.
        fields: The CTF field for each input's name. The name of a lone input may be empty.
        rate: For sound, the samples a second that the model takes. By default, its own.
        progress: Is called with a line of text at each stage.
        **preprocessing: For images: `size`, `fit`, `channels`, `scale`, `mean` and `std`, as `retarget` takes them.

    Examples:
        >>> _ = open("signs.csv", "w").write("a,b,label\\n1,0,0\\n0,1,1\\n2,3,0\\n")
        >>> evaluate(C.softmax(C.input_variable(2)), "signs.csv").report.confusion.tolist()
        [[1, 1], [0, 1]]
    """
    if not (path := Path(data)).exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    subject, given, unread = Subject(model, node, labels), preprocessing_fields(**preprocessing), list[str]()
    if path.is_file() and is_sound(path):
        raise ValueError(f"{path} cannot be the data, which for sound is a folder of classes or a list of clips.")
    clips = sounds_in(path)
    kind = "sound" if clips else "images" if is_listing(path) else "CTF" if is_ctf(path) else "CSV"
    options: dict[str, tuple[object, str]]
    options = {"--truth": (truth, "CSV or CTF"), "--columns": (columns, "CSV"), "--header": (header, "CSV")}
    options["--rate"] = rate, "sound"
    options |= {"--field": (fields or None, "CTF"), "Preprocessing": (given or None, "images")}
    if unused := [(name, kinds) for name, (value, kinds) in options.items() if value is not None and kind not in kinds]:
        raise ValueError(f"{unused[0][0]} applies only to {unused[0][1]}, and {path} is read as {kind}.")
    read: Iterable[object] = [path]
    about = [f"{subject.whole.title} on {path}"]
    samples: Iterable[Sample] = ()
    if clips:
        if loose := [clip.where for clip in clips if not clip.label]:
            raise ValueError(
                f"{loose[0]} has no class. Put the clips of each class in a subfolder that is named for it."
            )
        listing = Listing(path, clips, {})
        read, clips = listing.files(), numbered(listing, subject.classes)
        heard = subject.clip_results(_counted(clips, progress, "clips"), subject.model.spec.rate_or(rate), unread)
    elif kind == "images":
        steps = subject.preprocessing(given)
        listing, examples = listing_for(subject, path, steps)
        about.append(f"Preparing images: {steps}")
        progress(about[-1])
        read, samples = listing.files(), subject.image_samples(_counted(examples, progress), steps, unread)
    elif kind == "CTF":
        samples = ctf_samples(path, subject.model.spec, truth, dict(fields or {}))
    else:
        wanted, fed = ([name.strip() for name in (text or "").split(",") if name] for text in (truth, columns))
        samples = table_samples(Table(path, header), subject.model.spec, subject.classes, wanted, fed, progress)
    if report is not None:
        check_page(report, itertools.chain(subject.files, read))
    result = _scored(subject, heard if clips else subject.results(samples), path, unread, bool(clips))
    for message in unread:
        warnings.warn(f"{message} It is left out.", stacklevel=2)
    if report is not None:
        if result.report is None:
            raise ValueError(f"The answers in {path} are numbers and not classes, so there is no report to write.")
        write_page(report, result.report, result.labels, result.unit, about, unread)
    return result


def _counted(examples: Sequence[Example], progress: Callable[[str], None], unit: str = "images") -> Iterator[Example]:
    for done, example in enumerate(examples):
        if done and done % max(500, len(examples) // 10) == 0:
            progress(f"Scoring: {done} of {len(examples)} {unit}")
        yield example

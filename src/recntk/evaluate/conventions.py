"""Finding out how a model wants its images, by trying the usual ways on labelled ones."""

from __future__ import annotations

import dataclasses
import json
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recntk.convert import save_model
from recntk.data.examples import Example
from recntk.data.listings import is_listing
from recntk.data.outputs import MODEL, check_output
from recntk.evaluate.pipeline import Pathlike, Subject, listing_for
from recntk.evaluate.samples import Sample
from recntk.models.compiled import CompiledFolder
from recntk.models.graph import GraphModel
from recntk.spec import LABELS_KEY, PREPROCESSING_KEY, Preprocessing, preprocessing_fields

MOST_TRIED = 200
"""On so many images, spread over the data, each convention is tried."""
_Range = tuple[float, Any, Any]
_RANGES: list[_Range] = [(1 / 255, 0, 1), (1 / 255, 0.5, 0.5), (1, 0, 1), (1, 128, 1)]
"""A scale, a mean and a std: from 0 to 1, from -1 to 1, as they are, and around 0."""
_COLOUR: list[_Range] = [
    (1 / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    (1, (123.68, 116.779, 103.939), 1),
    *_RANGES,
]
"""With red first. ImageNet's statistics come first, as torchvision and as Caffe use them."""
_GREY: list[_Range] = [*_RANGES, (1 / 255, 0.1307, 0.3081), (-1 / 255, -1, 1), (-1, -255, 1)]
"""Also MNIST's statistics, and light on dark."""
Trials = dict[Preprocessing, tuple[float, float]]
"""The accuracy of each way, and the mean logarithm of the probability that it gives to the right class."""


def _colourings(start: Preprocessing) -> Iterable[dict[str, Any]]:
    planes = start.shape[0]
    for channels in {1: ["GRAY"], 3: ["RGB", "BGR"], 4: ["RGBA", "BGRA"]}[planes]:
        for scale, *others in {1: _GREY, 3: _COLOUR, 4: _RANGES}[planes]:
            mean, std = (np.ravel(values)[:: -1 if channels == "BGR" else 1] for values in others)
            yield preprocessing_fields(channels=channels, scale=scale, mean=mean, std=std)


def _tried(subject: Subject, examples: Sequence[Example], ways: Iterable[Preprocessing]) -> Trials:
    """Each image is decoded once."""
    outputs: dict[Preprocessing, list[np.ndarray]] = {way: [] for way in ways}
    truths, planes = [], next(iter(outputs)).shape[0]
    for example in examples:
        try:
            image = example.load(planes)
            samples = [Sample("", subject.model.spec.prepare(image, way).items, np.zeros((1, 1))) for way in outputs]
        except ValueError:
            continue  # Scoring the result names it.
        truths.append(int(example.label))
        for rows, (_, row) in zip(outputs.values(), subject.results(samples), strict=True):
            rows.append(np.nan_to_num(row))
    if len(set(truths)) < 2:
        raise ValueError("Finding the preprocessing needs images of at least two classes that can be read.")
    trials = {}
    for way, rows in outputs.items():
        scores = subject.probabilities(np.concatenate(rows))
        is_right, own = scores.argmax(axis=1) == truths, scores[np.arange(len(truths)), truths]
        trials[way] = float(is_right.mean()), round(float(np.log(own + 1e-9).mean()), 4)
    return trials


def find_preprocessing(
    model: Pathlike,
    data: Pathlike,
    output: Pathlike,
    *,
    node: str | None = None,
    labels: Pathlike | Sequence[str] | None = None,
    progress: Callable[[str], None] = lambda message: None,
    **preprocessing: Any,
) -> dict[Preprocessing, float]:
    """Save a copy of a model with the best of the usual ways to prepare images. Gives each way's accuracy, best first.

    Args:
        model: The path of a CNTK, ONNX or Paddle model.
        data: A folder with a subfolder for each class, a map file or a .gsdf file.
        output: The copy. It is ONNX if its name ends in .onnx, as it must unless the model is CNTK's.
        node: The name or uid of the layer that gives the classes. By default, the model's answer.
        labels: The classes' names in the model's order, or a file with one on each line. The copy carries them.
        progress: Is called with a line of text at each stage.
        **preprocessing: Those of `size`, `fit`, `channels`, `scale`, `mean` and `std` that are known already.
    """
    if not os.path.exists(data) or not is_listing(Path(data)):
        raise ValueError(f"{os.fspath(data)} is not a folder of classes, a map file or a .gsdf file.")
    subject, given, path = Subject(model, node, labels), preprocessing_fields(**preprocessing), Path(output)
    whole: Any = subject.whole
    if isinstance(whole, CompiledFolder):
        raise ValueError(f"{whole.title} is compiled. Use the model that it was compiled from.")
    if path.suffix.lower() != ".onnx" and not isinstance(whole, GraphModel):
        raise ValueError(f"The copy of {whole.title} is ONNX, so its name must end in .onnx.")
    spec = subject.model.spec
    is_stated = "channels" in spec.stated
    start = subject.preprocessing(given if is_stated else spec.image_input.reader_colours | given)
    listing, examples = listing_for(subject, Path(data), start)
    check_output(path, [*subject.files, *listing.files()], MODEL)
    examples.sort(key=lambda example: example.label)
    examples = [examples[at] for at in np.unique(np.linspace(0, len(examples) - 1, MOST_TRIED).astype(int))]

    known = {key: value for key, value in given.items() if key not in ("height", "width")}
    ways = [start] * is_stated + [dataclasses.replace(start, **(x | known)) for x in _colourings(start)]
    progress(f"Trying {len(set(ways))} orders and ranges of colours on {len(examples)} images")
    trials = _tried(subject, examples, ways)
    best = max(trials, key=trials.__getitem__)
    rivals = [way for way, (accuracy, _) in trials.items() if accuracy == trials[best][0] and way != best]
    if "fit" not in given and not best.mean_image:
        margin = tuple(round(side / 0.875) for side in best.shape[1:])
        fits = [("crop", ()), ("stretch", ()), ("cover", margin)]
        others = [dataclasses.replace(best, fit=fit, resize=resize) for fit, resize in fits]
        progress("Trying to crop and to stretch")
        trials |= _tried(subject, examples, [way for way in others if way not in trials])
    # Only more right answers speak against the model's own way, or for another fit.
    for way in sorted(trials, key=trials.__getitem__, reverse=True)[:1]:
        best = way if trials[way][0] > trials[best][0] else best
    best = start if is_stated and trials[start][0] == trials[best][0] else best
    chance = np.unique([example.label for example in examples], return_counts=True)[1].max() / len(examples)
    if trials[best][0] <= chance:
        raise ValueError(
            f"No usual preprocessing gets more than {trials[best][0]:.0%} right, as one fixed answer would. Check that "
            "the classes are in the model's order, which --labels gives."
        )
    if rivals and best != start:
        warnings.warn(f"These images do not tell the best way from {len(rivals)} more; try with more.", stacklevel=2)

    carried = {PREPROCESSING_KEY: best.as_dict(), LABELS_KEY: subject.classes.labels}
    whole.carry({key: json.dumps(value) for key, value in carried.items() if value})
    save_model(whole, path)
    return {way: trials[way][0] for way in sorted(trials, key=lambda way: (way == best, trials[way]), reverse=True)}

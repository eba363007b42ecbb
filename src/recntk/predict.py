"""Running a model on a user's files, and telling what its results mean."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recntk.answers.boxes import best_boxes, decoder_of
from recntk.answers.clips import clip_scores
from recntk.answers.scores import Output, ops_of
from recntk.data import drawings
from recntk.data.feed import Feed, Sample, batches, columns_of
from recntk.data.outputs import check_output
from recntk.data.words import read_words
from recntk.models import Model
from recntk.models.graph import GraphModel
from recntk.spec import read_labels

THRESHOLD = 0.5


@dataclass(frozen=True)
class Result:
    """What the model gives for a sample."""

    number: int
    sample: Sample
    outputs: Sequence[np.ndarray]


class Predictor:
    """The part of a model that computes `node`, or else its prediction.

    Its `kind` of answer is "class", "attributes", "tags", "text", "boxes", "mask" or "numbers". Tables and arrays get
    numbers unless `labels` are given.
    """

    def __init__(
        self,
        model: Model[Any],
        feed: Feed,
        node: str | None = None,
        labels: Path | None = None,
        threshold: float | None = None,
        as_numbers: bool = False,
    ) -> None:
        self._whole, self._feed, self._threshold = model, feed, THRESHOLD if threshold is None else threshold
        self._model = self._prediction if node is None else model.select([node])
        if self._model is None or not self._model.spec.inputs:
            raise ValueError(f"{node or model.title} gives no result for each sample; choose a layer with --node.")
        self.output = Output(self._model)
        self.is_chosen = node is None and [port.uid for port in model.ports()[1]] != [self.output.port.uid]
        """Whether the output is one of several, or an inner layer, that the user did not name."""
        is_asked = not as_numbers and bool(feed.images or feed.has_text or feed.has_sound or labels)
        is_detector = is_asked and feed.images and node is None and not isinstance(model, GraphModel)
        self._decode = decoder_of(model.spec, ops_of(model)) if is_detector else None
        if self._decode:
            self._model, self.is_chosen = model, False
        self.steps = feed.steps(self._model.spec) if feed.images else None
        """How images are prepared."""
        is_final = is_asked and (node is None or self._is_final())
        if labels and (feed.has_text or (len(self.output.sides) == 2 and not self._decode)):
            self.output.labels = read_words(labels, self.output.port.shape[-1] if self.output.port.shape else None)
        else:
            self.output.labels = read_labels(labels) if labels else model.spec.labels if is_final else None
        self.kind = self._kind(node is None) if is_asked and (is_final or labels) else "numbers"
        if labels and self.kind == "numbers":
            cause = "--numbers" if as_numbers else f"{self.output.port.title!r} of shape {self.output.port.shape}"
            raise ValueError(f"--labels does not apply to {cause}.")
        if threshold is not None and self.kind not in ("boxes", "attributes"):
            raise ValueError("--threshold applies only to a detector's boxes, and to classes that can be true at once.")

    @functools.cached_property
    def _prediction(self) -> Any:
        """The first output that needs no labels; for images and text, one that is seen to give classes goes before."""
        choices, labels = self._whole.predictions(self._feed.named), self._whole.spec.labels
        if len(choices) > 1 and (self._feed.images or self._feed.has_text):
            for output in (Output(self._whole.cut([choice])) for choice in choices):
                if len(output.sides) == 1 and (output.sides == [len(labels)] if labels else output.ending == "softmax"):
                    return output.model
        return self._whole.cut(choices[:1]) if choices else None

    def _is_final(self) -> bool:
        """Whether a layer is the prediction, or what that is made of without further weights."""
        last = Output(self._prediction) if self._prediction is not None else None
        return last is not None and (last.sides, last.weights) == (self.output.sides, self.output.weights)

    def _kind(self, is_whole: bool) -> str:
        output, stated = self.output, self._whole.spec.kind if is_whole else None
        sides, has_names = output.sides, output.labels is not None
        if self._decode:
            return "boxes"
        if self._feed.has_sound:
            return "class" if len(sides) <= 1 and (has_names or output.ending == "softmax") else "numbers"
        if stated == "boxes":
            return "numbers"
        if stated in ("text", "attributes") and has_names:
            return stated
        if self._feed.images and output.labels and len(sides) == 2 and sides[1] == len(output.labels) + 2:
            # PaddleOCR's lists of characters lack the blank before them and the space after them.
            output.labels = ["", *output.labels, " "]
            return "text"
        if self._feed.images and len(sides) > 1:
            return "mask" if has_names and len(sides) <= 3 else "numbers"
        has_steps = output.port.is_sequence or len(sides) == 2 or (self._feed.has_text and min(sides, default=1) < 0)
        are_indices = output.port.dtype in ("int32", "int64")
        are_scores = sides and output.ending not in ("tanh", "activation", "normalization") and not self._is_regressor()
        if not (has_names or are_scores or are_indices) or len(sides) > 2 or (are_indices and sides and not has_steps):
            return "numbers"
        return "class" if not has_steps else "numbers" if self._feed.images and not has_names else "tags"

    def _is_regressor(self) -> bool:
        """A model that was saved with its criteria tells, as does one that gives a number for each pixel."""
        if self.steps and self.output.sides == [math.prod(self.steps.shape)] and self.output.ending != "softmax":
            return True
        ops = set(ops_of(self._whole)) if self.output.ending == "other" else set()
        return "SquaredError" in ops and ops.isdisjoint(("CrossEntropyWithSoftmax", "ClassificationError"))

    def results(self, batch_size: int) -> Iterator[Result]:
        """The result for each sample, in the order of the files. A sound that gets a class is one sample."""
        results = self._results(batch_size)
        if not (self._feed.has_sound and self.kind == "class"):
            return results
        clips = (list(parts) for _, parts in itertools.groupby(results, lambda result: id(result.sample.clip)))
        return (
            Result(number, parts[0].sample, [np.stack([part.outputs[0] for part in parts])])
            for number, parts in enumerate(clips)
        )

    def _results(self, batch_size: int) -> Iterator[Result]:
        spec, number = self._model.spec, 0
        for batch in batches(self._feed.samples(spec), spec.inputs, batch_size):
            for sample, outputs in zip(batch, zip(*self._model.run(columns_of(batch)), strict=True), strict=True):
                yield Result(number, sample, outputs)
                number += 1
        if not number:
            raise ValueError("There is no sample that can be read.")

    def answer(self, result: Result) -> dict[str, Any]:
        """A result as plain data: where it is from, and a `label` with its `score`, a list of those, or `values`."""
        output, sample, values = self.output, result.sample, result.outputs[0]
        text = {"text": sample.sentence.text} if sample.sentence else {"sample": result.number}
        origin = {"file": sample.file} if sample.file else text
        if self.kind == "class" and self._feed.has_sound:
            scores = clip_scores(output, values)
            return origin | {"label": output.label(int(scores.argmax())), "score": float(scores.max())}
        if self.kind == "class":
            return origin | output.best(values.reshape(1, -1))[0]
        if self.kind == "text":
            return origin | output.spelt(values)
        if self.kind == "attributes":
            return origin | {"attributes": output.above(values, self._threshold)}
        if self.kind == "tags":
            return origin | self._tags(values, sample)
        if self.kind == "mask":
            shares = np.bincount((mask := output.mask(output.planes(values))).ravel()) / mask.size
            present = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
            return origin | {"areas": [{"label": output.label(at), "score": float(shares[at])} for at in present]}
        if self._decode and sample.prepared:
            boxes = best_boxes(self._decode(result.outputs), sample.prepared, self._threshold)
            return origin | {"boxes": [{"label": output.label(box["class"]), **box} for box in boxes]}
        return origin | {"values": values}

    def _tags(self, values: np.ndarray, sample: Sample) -> dict[str, Any]:
        width = 1 if values.dtype in (np.int32, np.int64) or values.ndim == 1 else values.shape[-1]
        tags, sentence = self.output.best(values.reshape(-1, width)), sample.sentence
        is_aligned = not isinstance(self._model, GraphModel) or self._model.keeps_steps()
        if sentence and is_aligned and len(tags) == len(sentence.tokens):
            tags = [{"token": token, **tag} for token, tag in zip(sentence.tokens, tags, strict=True)][sentence.own]
        return {"tags": tags}

    def pictured(self, results: Iterable[Result], path: Path) -> Iterator[Result]:
        """Pass results on, and write each as an image. In `path`, {} stands for its file's stem or its number."""
        if self.kind not in ("numbers", "mask") and (self.kind != "class" or self.output.labels):
            raise ValueError(f"{self._whole.title} gives no image; --draw DIR draws boxes and masks on the originals.")
        self.kind = "numbers" if self.kind == "class" else self.kind
        if "{}" not in path.name and len(results := list(itertools.islice(results, 2))) > 1:
            raise ValueError(f"There are several results; give each a name, as in -o '{path.with_stem('{}')}'.")
        names = self._names(lambda name: path.with_name(path.name.replace("{}", "_".join(name.with_suffix("").parts))))
        for result in results:
            planes = self.output.planes(result.outputs[0])
            is_mask = self.output.is_mask(planes)
            pixels = drawings.colours(self.output.mask(planes)) if is_mask else self.output.pixels(planes, self.steps)
            own = names.get(result.sample.file or "") or path.with_name(path.name.replace("{}", str(result.number)))
            check_output(own, self._feed.files)
            drawings.write_picture(own, pixels)
            yield result

    def drawn(self, results: Iterable[Result], folder: Path) -> Iterator[Result]:
        """Pass results on, and write each one's image with its boxes or its mask, as PNG."""
        if not self.steps or not (self.kind == "boxes" or (self.kind != "text" and len(self.output.sides) in (2, 3))):
            raise ValueError("--draw applies only to images, and to a model that gives boxes or a mask for them.")
        names = self._names(lambda name: folder / name.with_suffix(".png"))
        for result in results:
            file, prepared = result.sample.file or "", result.sample.prepared
            image = self._feed.image(file, self.steps.shape[0])[..., :3].copy()
            if self.kind == "boxes":
                image = drawings.with_boxes(image, self.answer(result)["boxes"])
            elif prepared:
                mask = self.output.mask(self.output.planes(result.outputs[0]))
                zoom = prepared.layout[2][2] / len(mask)
                if zoom > 1.1 and (zoom < 1.9 or ops_of(self._model)[-1:] in (["Slice"], ["Crop"])):
                    raise ValueError(
                        f"The mask of shape {mask.shape} may cover only a part of the image, so it is not drawn on "
                        "that. Write it with -o FILE.png, or choose an earlier layer with --node."
                    )
                image = drawings.with_mask(image, prepared.mask(mask))
            names[file].parent.mkdir(parents=True, exist_ok=True)
            drawings.write_picture(names[file], image)
            yield result

    def _names(self, target: Callable[[Path], Path]) -> dict[str, Path]:
        """For each image a file of its own that is none of those read. `target` gets its path below the common one."""
        files = {file: Path(os.path.abspath(file)) for file in self._feed.images}
        root = os.path.commonpath([path.parent for path in files.values()] or [Path()])
        names: dict[Path, str] = {}
        for file, path in files.items():
            name = path.relative_to(root)
            while target(name) in names and target(name) != target(name.with_stem("_")):
                name = name.with_stem(f"{name.stem}_")
            check_output(target(name), self._feed.files)
            names[target(name)] = file
        return {file: name for name, file in names.items()}

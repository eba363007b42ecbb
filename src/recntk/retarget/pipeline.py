"""`retarget`, from a model and images to the new model and its report."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import cntk
from cntk._base.extras import require
from recntk.convert import save_model
from recntk.data.examples import Example, check_classes, readable
from recntk.data.listings import read_listing
from recntk.data.outputs import MODEL, check_output
from recntk.evaluate.page import check_page, write_page
from recntk.evaluate.report import Report, judge
from recntk.models.graph import GraphModel
from recntk.models.graph_cuts import CutPoint
from recntk.retarget.backbone import Backbone, Source
from recntk.retarget.head import Head, Settings, held_out, train_head
from recntk.spec import SCORES_NAME, ModelSpec, Preprocessing, preprocessing_fields, read_labels

MOST_FEATURES = 1 << 29
"""The limit on images times features, all of which are kept in memory."""
_BATCH = 16
Pathlike = str | os.PathLike[str]


@dataclass(frozen=True)
class Retargeted:
    """A new classifier, and how it was made.

    Attributes:
        model: Gives a score for each label, from a prepared image.
        features: The part of the old model that was kept, which gives the vector that the head reads.
        labels: The classes' names, in the order of the scores.
        preprocessing: How images are prepared. Its `apply` does so for an array with blue first.
        cut: The `name`, `op_name` and `shape` of the last layer that was kept.
        report: How well the head tells the classes apart.
        duality_gap: A bound on how far the objective is above its minimum.
        epochs: How many steps the training took.
    """

    model: cntk.Function
    features: cntk.Function
    labels: list[str]
    preprocessing: Preprocessing
    cut: CutPoint
    report: Report
    duality_gap: float
    epochs: int


def cut_points(model: Source, *, size: int | Sequence[int] | None = None, node: str | None = None) -> list[CutPoint]:
    """The layers through which everything passes, in order. Each has `name`, `op_name`, `shape` and `layers_after`.

    Args:
        model: A Function, a CNTK, ONNX or Paddle model's path, or "resnet18".
        size: The images' side, or their height and width. By default that of the input, or 224 where it is free.
        node: The name or uid of the layer at which the list ends. By default, it ends at the prediction.

    Examples:
        >>> hidden = C.layers.Dense(7, name="hidden")(C.input_variable((3, 4, 4)))
        >>> [(cut.name, cut.layers_after) for cut in cut_points(C.layers.Dense(2, name="z")(hidden))]
        [('hidden', 1), ('z', 0)]
    """
    return Backbone(model, preprocessing_fields(size), node, any_colours=True).cuts.points()


def _check_name(output: Path) -> None:
    if output.is_dir() or output.suffix.lower() in (".ell", ".html", ".htm"):
        raise ValueError(f"{output} cannot take the result, which is a CNTK file such as new.model, or an .onnx file.")
    if output.suffix.lower() == ".onnx":
        require("onnx", "onnx", "Writing ONNX")


def _with_head(features: cntk.Function, head: Head, labels: list[str], steps: Preprocessing) -> cntk.Function:
    weights = cntk.parameter(init=head.weights.astype(features.dtype), name="head.W")
    bias = cntk.parameter(init=head.bias.astype(features.dtype), name="head.b")
    linear = cntk.plus(cntk.times(features, weights), bias, name="head")
    model = (cntk.softmax if head.loss == "softmax" else cntk.sigmoid)(linear, name=SCORES_NAME)
    model.root_function.custom_attributes = dict(ModelSpec.of_classifier(labels, steps).metadata)
    return model


def _check_compiles(model: cntk.Function) -> None:
    """Find now, and not after the training, what would keep the result from becoming C."""
    try:
        from recntk.c.frontend.input_shapes import import_model
    except ModuleNotFoundError:
        warnings.warn("Without the onnx extra, it is not checked that the new model compiles.", stacklevel=3)
        return
    try:
        import_model(GraphModel.of(model).as_onnx(), None)
    except ValueError as error:
        advice = "Cut it before that with --node, or use --no-check to get a model that does not compile"
        raise ValueError(f"{str(error).rstrip('.')}. {advice}") from error


def _extract(
    backbone: Backbone, features: cntk.Function, examples: list[Example], skip: bool, progress: Callable[[str], None]
) -> tuple[np.ndarray, list[Example]]:
    """A row of features for each example that can be read, and those examples."""
    if len(examples) * features.shape[0] > MOST_FEATURES:
        raise ValueError(
            f"{len(examples)} images of {features.shape[0]} features each are more than {MOST_FEATURES} numbers. "
            "Use --pool, or cut the model later."
        )
    rows, kept = np.empty((len(examples), features.shape[0]), np.float32), list[Example]()
    images = readable(examples, skip, backbone.preprocessing.shape[0])
    prepared = ((example, backbone.prepare(image)) for example, image in images)
    while batch := list(itertools.islice(prepared, _BATCH)):
        start = len(kept)
        kept += [example for example, _ in batch]
        rows[start : len(kept)] = features.eval({backbone.image: np.stack([item for _, item in batch])})
        if not (finite := np.isfinite(rows[start : len(kept)]).all(axis=1)).all():
            raise ValueError(f"{batch[finite.argmin()][0].where} gives features that are not finite numbers.")
        if 10 * start // len(rows) < 10 * len(kept) // len(rows):
            progress(f"Computing features: {len(kept)} of {len(rows)} images")
    return rows[: len(kept)], kept


def retarget(
    model: Source,
    data: Pathlike,
    output: Pathlike | None = None,
    *,
    node: str | None = None,
    remove_layers: int | None = None,
    pool: bool | None = None,
    size: int | Sequence[int] | None = None,
    fit: str | None = None,
    channels: str | None = None,
    scale: float | None = None,
    mean: float | Sequence[float] | Pathlike | None = None,
    std: float | Sequence[float] | None = None,
    labels: Pathlike | Sequence[str] | None = None,
    loss: str = "softmax",
    regularization: float | None = None,
    precision: float = 1e-5,
    max_epochs: int = 1000,
    holdout: float | None = None,
    validation: Pathlike | None = None,
    report: Pathlike | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
    check: bool = True,
    verbose: bool = False,
    progress: Callable[[str], None] = lambda message: None,
) -> Retargeted:
    """Train a new last layer for a pretrained model on a few images of each new class.

    Args:
        model: A Function, a CNTK, ONNX or Paddle model's path, or "resnet18".
        data: A folder with a subfolder for each class, a map file or a .gsdf file.
        output: Where to save the result: as ONNX if the name ends in .onnx, and else as CNTK v2. By default, nowhere.
        node: The name or uid of the layer after which to cut. It may be inside a block.
        remove_layers: Instead, cut before so many of the last convolutions and dense layers. By default, 1.
        pool: Whether to average each channel over the image. By default, only if the classifier was one convolution.
        size: The images' side, or their height and width. By default that of the input, or 224 where it is free.
        fit: How they get that aspect: "crop", "stretch", "pad" or "letterbox". By default the model's way, or "crop".
        channels: The order of colours: "BGR", "RGB", "GRAY", "BGRA" or "RGBA". This and the next three default to
            what the model carries, or else to BGR from 0 to 255 for a CNTK model. Any other model needs them.
        scale: Multiplies each pixel first.
        mean: Is then subtracted: one number, or one for each channel. Or the path of a CNTK mean file.
        std: Divides the result: one number, or one for each channel.
        labels: The classes' names in order, or a file with one on each line. By default, those that `data` gives.
        loss: "softmax", or each class against the rest with "log", "squared" or "smooth-hinge".
        regularization: The weight of the L2 penalty. By default 1 / images for softmax, and else 0.005.
        precision: The duality gap at which to stop.
        max_epochs: The most steps, each on all the images.
        holdout: The share of each class that the report is on, 0.2 by default. The saved head still learns from all.
        validation: Other images to report on instead, in any of the forms of `data`.
        report: An .html file to write, with the confusion matrix and the worst mistakes.
        seed: Chooses the held-out images.
        skip_unreadable: Warn of an image that cannot be read, and go on without it.
        check: Refuse a model that would not compile to C, before any image is read.
        verbose: Tell `progress` of every step, and not only of every hundredth.
        progress: Is called with a line of text at each stage.
    """
    settings = Settings(loss, regularization, precision, max_epochs)
    if node is not None and remove_layers is not None:
        raise ValueError("Either name the layer to cut after, or give the number of layers to remove, but not both.")
    if remove_layers is not None and remove_layers < 1:
        raise ValueError(f"At least one layer must be removed, got {remove_layers}.")
    if holdout is not None and (validation is not None or not 0 <= holdout < 1):
        raise ValueError("The share to hold out must be from 0 to below 1, and cannot go with validation data.")
    if missing := [path for path in (data, validation) if path is not None and not os.path.exists(path)]:
        raise FileNotFoundError(f"There is no file or folder {os.fspath(missing[0])}.")
    if output is not None:
        _check_name(Path(output))

    given = preprocessing_fields(size, fit=fit, channels=channels, scale=scale, mean=mean, std=std)
    backbone = Backbone(model, given, node)
    steps, listing = backbone.preprocessing, read_listing(Path(data), backbone.preprocessing)
    names = listing.labels() if labels is None else read_labels(labels)
    examples = listing.numbered(names)
    check_classes(listing.path, names, (example.label for example in examples))
    others = [] if validation is None else [read_listing(Path(validation), steps)]
    trials = [example for other in others for example in other.numbered(names)]
    read = [labels, mean, *backbone.files, *(file for each in (listing, *others) for file in each.files())]
    if output is not None:
        check_output(output, read, MODEL)
    if report is not None:
        check_page(report, read)
    try:
        cut, features = backbone.features(remove_layers, pool)
        if check:
            _check_compiles(_with_head(features, Head(np.ones((*features.shape, 2)), np.ones(2), loss), names, steps))
    except ValueError as error:
        raise backbone.refusal(error) from error
    progress(f"Cutting after {cut.name!r} ({cut.op_name}), which gives {features.shape[0]} features")
    progress(f"Preparing images: {steps}")

    rows, examples = _extract(backbone, features, examples, skip_unreadable, progress)
    check_classes(listing.path, names, (example.label for example in examples))
    classes, importance = np.array([one.label for one in examples]), np.array([one.importance for one in examples])

    def on_epoch(epoch: int, objective: float, gap: float) -> None:
        if verbose or epoch % 100 == 0:
            progress(f"Epoch {epoch}: primal {objective:.6f}, dual {objective - gap:.6f}, duality gap {gap:.2e}")

    def train(chosen: np.ndarray) -> Head:
        progress(f"Training on {chosen.sum()} images of {len(names)} classes")
        return train_head(rows[chosen], classes[chosen], len(names), settings, importance[chosen], on_epoch)

    head = train(np.ones(len(rows), bool))
    if head.gap > precision:
        short = f"a duality gap of {head.gap:.1e}, short of {precision:.1e}"
        warnings.warn(f"Training stopped after {head.epochs} epochs at {short}.", stacklevel=2)
    if validation is not None:
        trial_rows, trials = _extract(backbone, features, trials, skip_unreadable, progress)
        if not trials:
            raise ValueError(f"{os.fspath(validation)} has no image that can be read.")
        scores, about = head.scores(trial_rows), f"On {os.fspath(validation)}"
    elif (aside := held_out(classes, 0.2 if holdout is None else holdout, seed)).any():
        progress(f"Holding out {aside.sum()} images for the report")
        scores, about = train(~aside).scores(rows[aside]), "On held-out images, by a second head that has not seen them"
        trials = list(itertools.compress(examples, aside))
    else:
        scores, about, trials = head.scores(rows), "On the images that it was trained on", examples
    truths = np.array([one.label for one in trials])
    figures = judge(scores, truths, trials is not examples, lambda at: (trials[at].where, trials[at].load))

    result = _with_head(features, head, names, steps)
    if output is not None:
        save_model(GraphModel.of(result), Path(output))
    if report is not None:
        title = f"{backbone.title} retargeted to {os.fspath(data)}"
        write_page(report, figures, names, "images", [title, about, f"Preparing images: {steps}"])
    return Retargeted(result, features, names, steps, cut, figures, head.gap, head.epochs)

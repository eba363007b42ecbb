"""`retarget`, from a model and images to the new model and its report."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import cntk
from cntk._base.extras import require
from recntk.convert import save_model
from recntk.data.examples import check_classes, readable
from recntk.data.listings import read_listing
from recntk.data.outputs import MODEL, check_output
from recntk.evaluate.page import check_page, write_page
from recntk.evaluate.report import Report, judge
from recntk.models.graph import GraphModel
from recntk.models.graph_cuts import CutPoint
from recntk.retarget.augmentation import Variation
from recntk.retarget.backbone import Backbone, Source, opened
from recntk.retarget.head import Settings
from recntk.retarget.lessons import Lessons
from recntk.retarget.search import Budget, Search, sizes_up_to
from recntk.retarget.tuning import EPOCHS
from recntk.spec import Preprocessing, preprocessing_fields, read_labels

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
        model: A Function, a model file's path, or "resnet18", "mobilenet" or "mobilenet-half".
        size: The images' side, or their height and width. By default that of the input, or 224 where it is free.
        node: The name or uid of the layer at which the list ends. By default, it ends at the prediction.

    Examples:
        >>> hidden = C.layers.Dense(7, name="hidden")(C.input_variable((3, 4, 4)))
        >>> [(cut.name, cut.layers_after) for cut in cut_points(C.layers.Dense(2, name="z")(hidden))]
        [('hidden', 1), ('z', 0)]
    """
    return Backbone(opened(model), preprocessing_fields(size), node, any_colours=True).points()


def _check_name(output: Path) -> None:
    if output.is_dir() or output.suffix.lower() in (".ell", ".html", ".htm"):
        raise ValueError(f"{output} cannot take the result, which is a CNTK file such as new.model, or an .onnx file.")
    if output.suffix.lower() == ".onnx":
        require("onnx", "onnx", "Writing ONNX")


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


def retarget(
    model: Source,
    data: Pathlike,
    output: Pathlike | None = None,
    *,
    node: str | None = None,
    remove_layers: int | None = None,
    pool: bool | None = None,
    flash: int | None = None,
    ram: int | None = None,
    int8: bool = False,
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
    class_weights: str | Mapping[str, float] | None = None,
    augment: int = 0,
    mirror: bool = False,
    fine_tune: bool = False,
    tuning_epochs: int | None = None,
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
        model: A Function, a model file's path, or "resnet18", "mobilenet" or "mobilenet-half".
        data: A folder with a subfolder for each class, a map file or a .gsdf file.
        output: Where to save the result: as ONNX if the name ends in .onnx, and else as CNTK v2. By default, nowhere.
        node: The name or uid of the layer after which to cut. It may be inside a block.
        remove_layers: Instead, cut before so many of the last convolutions and dense layers. By default, 1.
        pool: Whether to average each channel over the image. By default, only if the classifier was one convolution.
        flash: The most bytes of flash that the result may take, compiled for a Cortex-M4. With this or `ram`, the cut,
            the pooling and the size that are not given are those that fit and score best.
        ram: Likewise the most bytes of RAM, with the model's input.
        int8: Whether those limits are for the result as compiled with `int8`.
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
        class_weights: What the losses of some classes are multiplied by, or "balanced" for all classes to count alike.
        augment: How many copies of each image to learn from too, each slightly turned, zoomed, shifted and lit anew.
        mirror: Whether half of the copies, for `augment` and `fine_tune`, have left and right swapped.
        fine_tune: Train the kept layers too, on such copies of the images that are not held out.
        tuning_epochs: How often `fine_tune` goes through the images, by default 10 times.
        holdout: The share of each class that the report is on, 0.2 by default. The saved head still learns from all.
        validation: Other images to report on instead, in any of the forms of `data`.
        report: An .html file to write, with the confusion matrix and the worst mistakes.
        seed: Chooses the held-out images and the copies.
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
    if int8 and flash is None and ram is None:
        raise ValueError("--int8 only says what --flash and --ram are for. It is `recntk compile` that quantizes.")
    if augment < 0 or (tuning_epochs is not None and tuning_epochs < 1):
        raise ValueError("The number of copies cannot be negative, and fine-tuning needs at least one epoch.")
    if not fine_tune and (tuning_epochs or (mirror and not augment)):
        raise ValueError("--tuning-epochs needs --fine-tune, and --mirror needs that or --augment.")
    if holdout is not None and (validation is not None or not 0 <= holdout < 1):
        raise ValueError("The share to hold out must be from 0 to below 1, and cannot go with validation data.")
    if missing := [path for path in (data, validation) if path is not None and not os.path.exists(path)]:
        raise FileNotFoundError(f"There is no file or folder {os.fspath(missing[0])}.")
    if output is not None:
        _check_name(Path(output))

    given = preprocessing_fields(size, fit=fit, channels=channels, scale=scale, mean=mean, std=std)
    backbone = Backbone(opened(model), given, node)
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
    share = 0 if validation is not None else 0.2 if holdout is None else holdout
    lessons = Lessons(listing.path, examples, names, class_weights or {}, share, seed, progress)
    try:
        if flash is None and ram is None:
            features, search = backbone.features(remove_layers, pool), None
            if check:
                _check_compiles(features.untrained(names, loss))
        else:
            progress("Finding the cuts that fit")
            budget, sizes = Budget(flash, ram, int8), sizes_up_to(*steps.shape[1:])[0 if size is None else -1 :]
            search = Search(backbone, lambda one: budget.excess(one, names, loss), sizes, remove_layers, pool)
    except ValueError as error:
        raise backbone.refusal(error) from error
    if skip_unreadable:
        lessons.drop_unreadable(steps.shape[0])
    if search:
        features = lessons.choose(search, steps.shape[0])
    steps, cut = features.preprocessing, features.cut
    pooled = ", averaged" * features.is_pooled
    progress(f"Cutting after {cut.name!r} ({cut.op_name}){pooled}, which gives {features.width} features")
    progress(f"Preparing images: {steps}")

    variation = Variation(max(steps.shape[1:]), mirror, seed)
    if fine_tune:
        features = lessons.tune(features, variation, tuning_epochs or EPOCHS)
    head, own_scores = lessons.fit(features, variation, augment, settings, verbose)
    if head.gap > precision:
        short = f"a duality gap of {head.gap:.1e}, short of {precision:.1e}"
        warnings.warn(f"Training stopped after {head.epochs} epochs at {short}.", stacklevel=2)
    if validation is not None:
        rows, trials = features.extract(readable(trials, skip_unreadable, steps.shape[0]), len(trials), progress)
        if not trials:
            raise ValueError(f"{os.fspath(validation)} has no image that can be read.")
        scores, about = head.scores(rows), f"On {os.fspath(validation)}"
    elif lessons.aside.any():
        scores, trials = own_scores, list(itertools.compress(lessons.examples, lessons.aside))
        about = "On held-out images, by a second head that has not seen them"
    else:
        scores, trials, about = own_scores, lessons.examples, "On the images that it was trained on"
    truths = np.array([one.label for one in trials])
    figures = judge(scores, truths, trials is not lessons.examples, lambda at: (trials[at].where, trials[at].load))

    result = features.with_head(head, names)
    if output is not None:
        save_model(GraphModel.of(result), Path(output))
    if report is not None:
        title = f"{backbone.title} retargeted to {os.fspath(data)}"
        write_page(report, figures, names, "images", [title, about, f"Preparing images: {steps}"])
    return Retargeted(result, features.function, names, steps, cut, figures, head.gap, head.epochs)

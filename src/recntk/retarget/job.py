"""`retarget`, from a model and pictures to the new model and its report."""

from __future__ import annotations

import itertools
import json
import math
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import cntk
from cntk._base.extras import require
from cntk._graph.variables import Variable
from recntk.models import files_of
from recntk.outputs import MODEL, check_output
from recntk.pictures import LABELS_KEY, PREPROCESSING_KEY, SCORES_NAME, SUFFIXES, Preprocessing
from recntk.retarget.cutting import CutPoint, averaged
from recntk.retarget.examples import Example, Listing, check_classes, read_folder, read_labels, read_map, readable
from recntk.retarget.gsdf import is_gsdf, read_gsdf
from recntk.retarget.head import Head, Settings, train_head
from recntk.retarget.report import Report, held_out, judge
from recntk.retarget.sources import Model, Source, open_source, refusal

if TYPE_CHECKING:
    from cntk._onnx_export.model import Exported

MOST_FEATURES = 1 << 29
"""The limit on pictures times features, all of which are kept in memory."""
_BATCH = 16
Pathlike = str | os.PathLike[str]


@dataclass(frozen=True)
class Retargeted:
    """A new classifier, and how it was made."""

    model: cntk.Function
    """Gives a score for each label."""
    features: cntk.Function
    """The part of the model that was kept, which gives the vector that the head reads."""
    labels: list[str]
    preprocessing: Preprocessing
    cut: CutPoint
    report: Report
    duality_gap: float
    epochs: int


def _picture_options(size: int | Sequence[int] | None, **others: Any) -> dict[str, Any]:
    given = {key: value for key, value in others.items() if value is not None}
    given |= {key: tuple(map(float, np.ravel(given[key]))) for key in ("mean", "std") if key in given}
    if size is not None:
        if len(sides := np.ravel(size).tolist()) not in (1, 2):
            raise ValueError(f"The size must be a height and a width, got {size}.")
        given |= {"height": sides[0], "width": sides[-1]}
    return given


def cut_points(model: Model, *, size: int | Sequence[int] | None = None) -> list[CutPoint]:
    """The layers after which a model can be cut, in order."""
    return open_source(model, _picture_options(size)).backbone.cut_points()


def _check_name(output: Path) -> None:
    if output.is_dir() or output.suffix.lower() == ".ell":
        raise ValueError(f"{output} cannot take the result, which is a CNTK file such as new.model, or an .onnx file.")
    if output.suffix.lower() == ".onnx":
        require("onnx", "onnx", "Writing ONNX")


def _listing(path: Path, wanted: Preprocessing) -> Listing:
    if path.is_dir():
        return read_folder(path)
    if path.suffix.lower() in (*SUFFIXES, ".model", ".onnx"):
        raise ValueError(f"{path} cannot be the data, which is a folder of classes, a map file or a .gsdf file.")
    return read_gsdf(path, wanted) if is_gsdf(path) else read_map(path)


def _cut(source: Source, node: str | None, layers: int | None, pool: bool | None) -> tuple[CutPoint, cntk.Function]:
    backbone = source.backbone
    variable, feeds_maps = backbone.before_last(layers or 1) if node is None else (backbone.named(node), False)
    features: Variable = averaged(variable) if pool or (pool is None and feeds_maps) else variable
    return backbone.describe(variable), cntk.reshape(features, math.prod(features.shape), name="head.input")


def _with_head(features: cntk.Function, head: Head, labels: list[str], steps: Preprocessing) -> cntk.Function:
    weights = cntk.parameter(init=head.weights.astype(features.dtype), name="head.W")
    bias = cntk.parameter(init=head.bias.astype(features.dtype), name="head.b")
    linear = cntk.plus(cntk.times(features, weights), bias, name="head")
    model = (cntk.softmax if head.loss == "softmax" else cntk.sigmoid)(linear, name=SCORES_NAME)
    model.root_function.custom_attributes = {LABELS_KEY: json.dumps(labels), PREPROCESSING_KEY: steps.to_json()}
    return model


def _exported(model: cntk.Function) -> Exported:
    from cntk._onnx_export.model import export
    from cntk._onnx_export.options import Options

    return export(model._node, Options())


def _save(model: cntk.Function, output: Path) -> None:
    if output.suffix.lower() == ".onnx":
        from recntk.converting.graphs import write_checked

        write_checked(_exported(model), output)
    else:
        model.save(os.fspath(output))


def _check_compiles(model: cntk.Function) -> None:
    """Find now, and not after the training, what would keep the result from becoming C."""
    try:
        from recntk.c.frontend.input_shapes import import_model
    except ModuleNotFoundError:
        warnings.warn("Without the onnx extra, it is not checked that the new model compiles.", stacklevel=3)
        return
    try:
        import_model(_exported(model).whole(), None)
    except ValueError as error:
        advice = "Cut it before that with --node, or use --no-check to get a model that does not compile"
        raise ValueError(f"{str(error).rstrip('.')}. {advice}") from error


def _extract(
    source: Source, features: cntk.Function, examples: list[Example], skip: bool, progress: Callable[[str], None]
) -> tuple[np.ndarray, list[Example]]:
    """A row of features for each example that can be read, and those examples."""
    if len(examples) * features.shape[0] > MOST_FEATURES:
        raise ValueError(
            f"{len(examples)} pictures of {features.shape[0]} features each are more than {MOST_FEATURES} numbers. "
            "Use --pool, or cut the model later."
        )
    rows, kept = np.empty((len(examples), features.shape[0]), np.float32), list[Example]()
    prepared = ((example, source.prepare(picture)) for example, picture in readable(examples, skip))
    while batch := list(itertools.islice(prepared, _BATCH)):
        start = len(kept)
        kept += [example for example, _ in batch]
        rows[start : len(kept)] = features.eval({source.backbone.picture: np.stack([item for _, item in batch])})
        if not (finite := np.isfinite(rows[start : len(kept)]).all(axis=1)).all():
            raise ValueError(f"{batch[finite.argmin()][0].where} gives features that are not finite numbers.")
        if 10 * start // len(rows) < 10 * len(kept) // len(rows):
            progress(f"Computing features: {len(kept)} of {len(rows)} pictures")
    return rows[: len(kept)], kept


def retarget(
    model: Model,
    data: Pathlike,
    output: Pathlike | None = None,
    *,
    node: str | None = None,
    remove_layers: int | None = None,
    pool: bool | None = None,
    size: int | Sequence[int] | None = None,
    channels: str | None = None,
    scale: float | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    labels: Pathlike | Sequence[str] | None = None,
    loss: str = "softmax",
    regularization: float | None = None,
    precision: float = 1e-5,
    max_epochs: int = 1000,
    holdout: float | None = None,
    validation: Pathlike | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
    check: bool = True,
    verbose: bool = False,
    progress: Callable[[str], None] = lambda message: None,
) -> Retargeted:
    """Train a new last layer for `model` on the pictures in `data`, and save the result as `output` if that is given.

    `model` is a Function, a CNTK, ONNX or Paddle file, or "resnet18". `data` is a folder with a subfolder for each
    class, a map file or a .gsdf file. The options are those of `recntk retarget`; `progress` hears of each stage.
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
        check_output(output, itertools.chain([labels], () if isinstance(model, cntk.Function) else files_of(model)))

    source = open_source(model, _picture_options(size, channels=channels, scale=scale, mean=mean, std=std), node)
    steps, listing = source.preprocessing, _listing(Path(data), source.preprocessing)
    names = listing.labels() if labels is None else read_labels(labels)
    examples = listing.numbered(names)
    check_classes(listing.path, names, (example.label for example in examples))
    others = [] if validation is None else [_listing(Path(validation), steps)]
    trials = [example for other in others for example in other.numbered(names)]
    if output is not None:
        check_output(output, (file for each in (listing, *others) for file in each.files()), MODEL)
    try:
        cut, features = _cut(source, node, remove_layers, pool)
        if check:
            _check_compiles(_with_head(features, Head(np.ones((*features.shape, 2)), np.ones(2), loss), names, steps))
    except ValueError as error:
        raise refusal(model, error) from error
    progress(f"Cutting after {cut.name!r} ({cut.op_name}), which gives {features.shape[0]} features")
    progress(f"Preparing pictures: {steps}")

    rows, examples = _extract(source, features, examples, skip_unreadable, progress)
    check_classes(listing.path, names, (example.label for example in examples))
    classes, importance = np.array([one.label for one in examples]), np.array([one.importance for one in examples])

    def on_epoch(epoch: int, objective: float, gap: float) -> None:
        if verbose or epoch % 100 == 0:
            progress(f"Epoch {epoch}: primal {objective:.6f}, dual {objective - gap:.6f}, duality gap {gap:.2e}")

    def train(chosen: np.ndarray) -> Head:
        progress(f"Training on {chosen.sum()} pictures of {len(names)} classes")
        return train_head(rows[chosen], classes[chosen], len(names), settings, importance[chosen], on_epoch)

    head = train(np.ones(len(rows), bool))
    if head.gap > precision:
        short = f"a duality gap of {head.gap:.1e}, short of {precision:.1e}"
        warnings.warn(f"Training stopped after {head.epochs} epochs at {short}.", stacklevel=2)
    if validation is not None:
        trial_rows, trials = _extract(source, features, trials, skip_unreadable, progress)
        if not trials:
            raise ValueError(f"{os.fspath(validation)} has no picture that can be read.")
        report = judge(head.scores(trial_rows), np.array([one.label for one in trials]), True)
    elif (aside := held_out(classes, 0.2 if holdout is None else holdout, seed)).any():
        progress(f"Holding out {aside.sum()} pictures for the report")
        report = judge(train(~aside).scores(rows[aside]), classes[aside], True)
    else:
        report = judge(head.scores(rows), classes, False)

    result = _with_head(features, head, names, steps)
    if output is not None:
        _save(result, Path(output))
    return Retargeted(result, features, names, steps, cut, report, head.gap, head.epochs)

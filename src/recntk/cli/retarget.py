"""`recntk retarget`: a pretrained model learns new classes."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from recntk.cli._ell import translated
from recntk.cli._pictures import height_and_width, numbers

if TYPE_CHECKING:
    from recntk.retarget import Report

_MOST_COLUMNS = 30
_CUT, _PICTURES, _TRAINING = "The cut", "Pictures (the defaults depend on the model, and are printed)", "Training"


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, translated(args))


def _option(panel: str, text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel=panel, **more)


def _table(rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print aligned columns, of which the first `left` are text and the others numbers."""
    cells = [[text if (text := str(cell)).isprintable() else repr(text) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{cell:{'<' if at < left else '>'}{widths[at]}}" for at, cell in enumerate(row))
        print("  ".join(padded).rstrip())


def _report(report: Report, labels: list[str]) -> None:
    confusion, kind = report.confusion, "Held-out" if report.is_held_out else "Training"
    print(f"{kind} accuracy: {report.accuracy:.1%} ({confusion.trace()} of {confusion.sum()} pictures)\n")
    figures = zip(report.precision, report.recall, report.f1, report.auc, strict=True)
    shown = (["-" if math.isnan(figure) else f"{figure:.3f}" for figure in row] for row in figures)
    rows = ([label, count, *row] for label, count, row in zip(labels, confusion.sum(axis=1), shown, strict=True))
    _table([["Class", "Pictures", "Precision", "Recall", "F1", "AUC"], *rows])
    if len(labels) <= _MOST_COLUMNS:
        print("\nConfusion matrix: a row for each true class, a column for each predicted one")
        _table([["", *range(len(labels))], *([f"{at} {labels[at]}", *row] for at, row in enumerate(confusion))])
    else:
        print("\nConfusion matrix, off its diagonal and without its zeros")
        mistakes = [
            (labels[a], labels[b], confusion[a, b]) for a, b in zip(*confusion.nonzero(), strict=True) if a != b
        ]
        _table([("Class", "Taken for", "Pictures"), *sorted(mistakes, key=lambda row: -row[2])], left=2)


def _retarget(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A CNTK, ONNX or Paddle model, or the name resnet18.")],
    data: Annotated[
        Path | None,
        typer.Argument(metavar="DATA", help="A folder with a subfolder for each class, a map file or a .gsdf file."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The new model: CNTK v2, or ONNX if it ends in .onnx.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The classes' names in order, one on each line.")
    ] = None,
    skip_unreadable: Annotated[
        bool, typer.Option("--skip-unreadable", help="Name a picture that cannot be read, and go on.")
    ] = False,
    check: Annotated[bool, typer.Option(help="Refuse a model that would not compile.")] = True,
    list_cuts: Annotated[bool, _option(_CUT, "List the places to cut, and stop.", "--list")] = False,
    node: Annotated[str | None, _option(_CUT, "Cut after the layer with this name or uid.", metavar="NAME")] = None,
    remove_layers: Annotated[
        int | None, _option(_CUT, "Remove so many convolutions and dense layers. Default: 1.", metavar="N")
    ] = None,
    pool: Annotated[
        bool | None, _option(_CUT, "Average each channel. Default: only where the classifier was a convolution.")
    ] = None,
    size: Annotated[str | None, _option(_PICTURES, "The size to scale them to.", metavar="HEIGHTxWIDTH")] = None,
    channels: Annotated[str | None, _option(_PICTURES, "The order of colours.", metavar="BGR|RGB|GRAY")] = None,
    scale: Annotated[float | None, _option(_PICTURES, "Multiplies each pixel first.", metavar="NUMBER")] = None,
    mean: Annotated[str | None, _option(_PICTURES, "Is then subtracted.", metavar="A[,B,C]")] = None,
    std: Annotated[str | None, _option(_PICTURES, "Divides the result.", metavar="A[,B,C]")] = None,
    loss: Annotated[
        str, _option(_TRAINING, "softmax, or each class against the rest with log, squared or smooth-hinge.")
    ] = "softmax",
    regularization: Annotated[
        float | None, _option(_TRAINING, "The weight of the L2 penalty. Default: 1 / pictures for softmax, or 0.005.")
    ] = None,
    precision: Annotated[float, _option(_TRAINING, "The duality gap at which to stop.")] = 1e-5,
    max_epochs: Annotated[int, _option(_TRAINING, "The most steps, each on all the pictures.")] = 1000,
    holdout: Annotated[
        float | None, _option(_TRAINING, "The share of each class that the report is on. Default: 0.2.")
    ] = None,
    validation: Annotated[Path | None, _option(_TRAINING, "Report on these pictures instead.", metavar="DATA")] = None,
    seed: Annotated[int, _option(_TRAINING, "Chooses the held-out pictures.", min=0)] = 0,
    verbose: Annotated[bool, _option(_TRAINING, "Print the duality gap after each step.", "--verbose")] = False,
) -> None:
    """Teach a pretrained model new classes from a few pictures of each.

    The long options of ELL's retargetTrainer, such as --inputModelFilename and --lossFunction, work too.

    \b
    Examples:
      recntk retarget resnet18 photos/ -o fruit.model
      recntk retarget resnet.dnn train_map.txt --labels classes.txt -o new.model
      recntk retarget classifier.onnx --list
      recntk retarget classifier.onnx fruit.gsdf --node pool5 --loss log -o new.model
    """
    if not list_cuts and (data is None or output is None):
        raise typer.BadParameter("give the pictures and the file to write, as in: MODEL DATA -o NEW.model")
    sides, means, deviations = height_and_width(size), numbers("--mean", mean), numbers("--std", std)
    from recntk.retarget import cut_points, retarget

    if list_cuts or data is None:
        rows = [(one.name, one.op_name, one.shape, one.layers_after) for one in cut_points(model, size=sides)]
        _table([("--node", "Op", "Shape", "Layers after"), *rows], left=3)
        return
    result = retarget(
        model,
        data,
        output,
        node=node,
        remove_layers=remove_layers,
        pool=pool,
        size=sides,
        channels=channels and channels.upper(),
        scale=scale,
        mean=means,
        std=deviations,
        labels=labels,
        loss=re.sub("(?i)smooth.?hinge", "smooth-hinge", loss).lower(),
        regularization=regularization,
        precision=precision,
        max_epochs=max_epochs,
        holdout=holdout,
        validation=validation,
        seed=seed,
        skip_unreadable=skip_unreadable,
        check=check,
        verbose=verbose,
        progress=lambda message: print(message, file=sys.stderr),
    )
    _report(result.report, result.labels)
    reached = f"a duality gap of {result.duality_gap:.1e} in {result.epochs} epochs"
    print(f"\nWrote {output}. Its head was trained on all of {data}, to {reached}.")


def register(app: typer.Typer) -> None:
    """Add the command."""
    app.command("retarget", cls=_Command)(_retarget)

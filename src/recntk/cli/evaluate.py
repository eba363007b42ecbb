"""`recntk evaluate`, and the printing of a report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recntk.cli.console import note, print_table
from recntk.cli.options import (
    Featurizer,
    Labels,
    ModelPath,
    Node,
    Page,
    Rate,
    in_panel,
    with_image_options,
)

if TYPE_CHECKING:
    from recntk.evaluate import Report

_TABLES = "CSV and CTF"


def print_report(title: str, report: Report, labels: list[str], unit: str = "images") -> None:
    """Print the accuracy after `title`, the figures of each class and the confusion matrix."""
    from recntk.evaluate.report import MOST_COLUMNS

    confusion = report.confusion
    print(f"{title}: {report.accuracy:.1%} ({confusion.trace()} of {confusion.sum()} {unit})\n")
    print_table(*report.table(labels, unit))
    if len(labels) <= MOST_COLUMNS:
        print("\nConfusion matrix: a row for each true class, a column for each predicted one")
        names = [label if label == str(at) else f"{at} {label}" for at, label in enumerate(labels)]
        print_table(["", *range(len(labels))], ([name, *row] for name, row in zip(names, confusion, strict=True)))
    else:
        print("\nConfusion matrix, off its diagonal and without its zeros")
        print_table(("Class", "Taken for", unit.title()), report.confusions(labels), texts=2)


@with_image_options
def evaluate(
    model: ModelPath,
    data: Annotated[
        Path,
        typer.Argument(metavar="DATA", help="A folder with a subfolder for each class, a map file, .gsdf, CSV or CTF."),
    ],
    report: Page = None,
    node: Node = None,
    labels: Labels = None,
    find_preprocessing: Annotated[
        bool, typer.Option("--find-preprocessing", help="Try the usual ways to prepare images, and store the best.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The copy that stores it. Default: MODEL.prepared beside MODEL."),
    ] = None,
    truth: Annotated[
        str | None, in_panel(_TABLES, "The column or field with the right answers.", metavar="NAME")
    ] = None,
    columns: Annotated[
        str | None, in_panel(_TABLES, "The columns that feed the model. Default: all others.", metavar="A,B,3-5")
    ] = None,
    header: Annotated[
        bool | None, in_panel(_TABLES, "Whether the first row of numbers is headings.", "--header/--no-header")
    ] = None,
    field: Annotated[
        list[str] | None, in_panel(_TABLES, "The field that feeds an input.", metavar="[NAME=]FIELD")
    ] = None,
    featurizer: Featurizer = None,
    rate: Rate = None,
    *,
    images: dict[str, Any],
) -> None:
    """Score a model on labelled data.

    An image or a sound that cannot be read is named and left out, and the exit status is then 1.

    \b
    Examples:
      recntk evaluate fruit.model photos/ --report fruit.html
      recntk evaluate iris.model flowers.csv --truth species
      recntk evaluate tagger.dnn test.ctf --field S0 --truth S2
      recntk evaluate classifier.ell clips/ --featurizer featurizer.ell
      recntk evaluate found.onnx photos/ --labels classes.txt --find-preprocessing -o ready.onnx
    """
    import recntk.evaluate
    from recntk.models import open_model

    fields = field or []
    if output is not None and not find_preprocessing:
        raise typer.BadParameter("it names the copy that --find-preprocessing writes", param_hint="--output")
    if find_preprocessing:
        if truth or columns or fields or header is not None or featurizer or rate:
            raise typer.BadParameter(
                "it takes images, and no options for CSV, CTF or sound", param_hint="--find-preprocessing"
            )
        output = output or _copy_name(model)
        ways = recntk.evaluate.find_preprocessing(
            model, data, output, node=node, labels=labels, progress=note, **images
        )
        print_table(("Accuracy", "Preprocessing"), ((f"{share:.1%}", way) for way, share in ways.items()), texts=2)
        print(f"\nWrote {output}, which carries the first. It was chosen on images that it is now scored on.\n")
        model, images = output, {}
    result = recntk.evaluate.evaluate(
        open_model(model, featurizer) if featurizer else model,
        data,
        report=report,
        node=node,
        labels=labels,
        truth=truth,
        columns=columns,
        header=header,
        fields={name: chosen for name, _, chosen in (text.rpartition("=") for text in fields)},
        rate=rate,
        progress=note,
        **images,
    )
    if result.report:
        print_report("Accuracy", result.report, result.labels, result.unit)
    elif errors := result.errors:
        figures = (f"{value:.6g}" for value in (errors.mean_absolute, errors.root_mean_square, errors.r_squared))
        print_table((result.unit.title(), "Mean error", "RMS error", "R^2"), [(errors.count, *figures)], texts=0)
    if report is not None:
        print(f"\nWrote {report}.")
    if count := len(result.unreadable):
        raise ValueError(f"{count} {result.unit.removesuffix('s' * (count == 1))} could not be read.")


def _copy_name(model: Path) -> Path:
    """A name that the user did not choose replaces nothing."""
    from recntk.formats.paddle.files import is_paddle

    model = model.absolute()
    stem, suffix = (model.name, "") if model.is_dir() else (model.stem, model.suffix)
    name = model.with_name(f"{stem}.prepared{'.onnx' if is_paddle(model) else suffix}")
    if name.exists():
        raise ValueError(f"{name} exists; to replace it or to choose another name, give -o.")
    return name

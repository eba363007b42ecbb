"""`recntk predict`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from recntk.cli.console import note
from recntk.cli.options import Channels, Labels, Mean, ModelPath, Node, Scale, Size, Std, image_options

if TYPE_CHECKING:
    import numpy as np

    from recntk.predict import Predictor


def _announced(predictor: Predictor, results: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Pass the results for images on, and print each one's class."""
    for path, result in zip(predictor.images, results, strict=True):
        label, probability = predictor.best_class(result)
        print(f"{path}\t{' '.join(label.split())}\t{probability:.4f}")
        yield result


def predict(
    model: ModelPath,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help=".npy, CSV or CTF files, images or a folder of them; NAME=FILE names the input."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the values to a .npy or .csv file.")
    ] = None,
    node: Node = None,
    field: Annotated[
        list[str] | None, typer.Option(help="The field of a CTF file that feeds an input.", metavar="[NAME=]FIELD")
    ] = None,
    columns: Annotated[
        str, typer.Option(help="The columns of a CSV file, by heading, number from 1, or range.", metavar="A,B,3-5")
    ] = "",
    header: Annotated[
        bool | None, typer.Option("--header/--no-header", help="Whether a CSV file's first row of numbers is headings.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="How many samples or sequences run at once.")] = 32,
    labels: Labels = None,
    size: Size = None,
    channels: Channels = None,
    scale: Scale = None,
    mean: Mean = None,
    std: Std = None,
) -> None:
    """Run a model on data files.

    Prints CSV with a row for each sample. For images it prints the path, the label and the score, separated by tabs.

    By default, images are prepared as the model says, or else as BGR from 0 to 255 at the size of its input.

    \b
    Examples:
      recntk predict iris.model flowers.csv --columns 1-4
      recntk predict resnet.model photos/ --labels classes.txt
      recntk predict tagger.dnn test.ctf --field S0 -o tags.csv
      recntk predict ranker.model query=q.npy page=p.npy -o scores.npy
    """
    from recntk.data.outputs import RESULT_SUFFIXES, check_output, csv_lines, write_results
    from recntk.models import open_model
    from recntk.predict import Predictor
    from recntk.spec import preprocessing_fields

    if output is not None and output.suffix.lower() not in RESULT_SUFFIXES:
        raise typer.BadParameter("the file's name must end in .npy or .csv", param_hint="--output")
    given = preprocessing_fields(**image_options(size, channels, scale, mean, std))
    headings = [name.strip() for name in columns.split(",") if name]
    predictor = Predictor(open_model(model), inputs, node, field or [], headings, given, labels, header)
    if output is not None:
        check_output(output, predictor.files)
    if predictor.is_chosen:
        note(f"computing {predictor.output.title!r}; choose another layer with --node")

    results = predictor.results(batch_size)
    results = _announced(predictor, results) if predictor.images else results
    if output is not None:
        write_results(output, results, predictor.output)
    elif predictor.images:
        for _ in results:
            pass
    else:
        for line in csv_lines(results, predictor.output):
            print(line)

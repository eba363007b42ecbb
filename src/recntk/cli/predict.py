"""`recntk predict`."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recntk.cli._pictures import height_and_width, numbers

if TYPE_CHECKING:
    import numpy as np

_PICTURES = "Pictures (the default is what the model carries, or else BGR from 0 to 255)"


def _for_pictures(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=_PICTURES)


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, or a folder from `recntk compile`.")],
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help=".npy, CSV or CTF files, pictures or a folder of them; NAME=FILE names the input."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the values to a .npy or .csv file.")
    ] = None,
    node: Annotated[str | None, typer.Option(help="The name or uid of the layer to compute.", metavar="NAME")] = None,
    field: Annotated[
        list[str] | None, typer.Option(help="The field of a CTF file that feeds an input.", metavar="[NAME=]FIELD")
    ] = None,
    columns: Annotated[
        str, typer.Option(help="The columns of a CSV file, by heading, number from 1, or range.", metavar="A,B,3-5")
    ] = "",
    batch_size: Annotated[int, typer.Option(min=1, help="How many samples or sequences run at once.")] = 32,
    labels: Annotated[Path | None, _for_pictures("A text file with a class name on each line.", "FILE")] = None,
    size: Annotated[str | None, _for_pictures("The size to which they are scaled.", "HEIGHTxWIDTH")] = None,
    channels: Annotated[str | None, _for_pictures("The order of colours.", "BGR|RGB|GRAY")] = None,
    scale: Annotated[float | None, _for_pictures("Multiplies each pixel first.", "NUMBER")] = None,
    mean: Annotated[str | None, _for_pictures("Is then subtracted: one number, or one per channel.", "A,B,C")] = None,
    std: Annotated[str | None, _for_pictures("Divides the result: one number, or one per channel.", "A,B,C")] = None,
) -> None:
    """Run a model on data files.

    Prints CSV with a row for each sample. For pictures it prints the path, the label and the score, parted by tabs.

    \b
    Examples:
      recntk predict iris.model flowers.csv --columns 1-4
      recntk predict resnet.model photos/ --labels classes.txt
      recntk predict tagger.dnn test.ctf --field S0 -o tags.csv
      recntk predict ranker.model query=q.npy page=p.npy -o scores.npy
    """
    from cntk._base.text import text_lines
    from recntk.models import files_of
    from recntk.outputs import check_output
    from recntk.pictures import LABELS_KEY, SCORES_NAME, stored_labels
    from recntk.predicting.job import Job
    from recntk.predicting.results import SUFFIXES, csv_lines, write_results

    if output is not None and output.suffix.lower() not in SUFFIXES:
        raise typer.BadParameter("the file's name must end in .npy or .csv", param_hint="--output")
    given: dict[str, Any] = {"channels": channels and channels.upper(), "scale": scale}
    given |= {"mean": numbers("--mean", mean), "std": numbers("--std", std)}
    if sides := height_and_width(size):
        given |= {"height": sides[0], "width": sides[-1]}
    given = {key: value for key, value in given.items() if value is not None}
    job = Job(model, inputs, node, field or [], [name.strip() for name in columns.split(",") if name], given)
    if labels is not None and not job.pictures:
        raise ValueError("--labels applies to pictures only.")
    if output is not None:
        check_output(output, itertools.chain([labels], job.files, files_of(model)))
    for note in job.backend.notes:
        print(f"recntk: {note}", file=sys.stderr)

    results = job.results(batch_size)
    if job.pictures:
        stored = None if node or labels else stored_labels(job.backend.metadata)
        names = [text for _, text in text_lines(str(labels))] if labels else stored
        is_retargeted = job.backend.output.name == SCORES_NAME and LABELS_KEY in job.backend.metadata
        results = _announced(results, job.pictures, names, is_retargeted)
    if output is not None:
        write_results(output, results, job.backend.output)
    elif job.pictures:
        for _ in results:
            pass
    else:
        for line in csv_lines(results, job.backend.output):
            print(line)


def _announced(
    results: Iterable[np.ndarray], paths: list[Path], labels: list[str] | None, is_retargeted: bool
) -> Iterator[np.ndarray]:
    """Pass the results on, and print each one's class."""
    from recntk.predicting.images import best_class

    for path, result in zip(paths, results, strict=True):
        if labels is not None and len(labels) != result.size:
            raise ValueError(f"There are {len(labels)} labels, but the model gives {result.size} scores.")
        index, score = best_class(result, is_retargeted)
        print(f"{path}\t{index if labels is None else ' '.join(labels[index].split())}\t{score:.4f}")
        yield result


def register(app: typer.Typer) -> None:
    """Add the command."""
    app.command()(predict)

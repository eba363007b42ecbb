"""`recntk predict`."""

from __future__ import annotations

import collections
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recntk.cli.console import note, tracked
from recntk.cli.data_options import DATA_HELP, Columns, Fields, Header, Words, feed_of, refuse_unread
from recntk.cli.options import (
    Featurizer,
    Labels,
    ModelPath,
    Node,
    Rate,
    with_image_options,
)

if TYPE_CHECKING:
    from recntk.predict import Predictor, Result

_MOST_ON_A_TERMINAL = 4096


def _line(*cells: Any) -> str:
    """Text from files stays within its cell, and has no effect on a terminal."""
    from cntk._base.text import printable

    return "\t".join(f"{cell:.4f}" if isinstance(cell, float) else printable(str(cell)) for cell in cells)


def _lines(predictor: Predictor, result: Result, with_values: bool) -> Iterator[str]:
    from recntk.data.outputs import csv_lines

    if predictor.kind == "numbers":
        file, values = result.sample.prepared and result.sample.file, result.outputs[0]
        if with_values and file and values.size > _MOST_ON_A_TERMINAL and sys.stdout.isatty():
            raise ValueError(f"The model gives {values.size} numbers for an image; write them with -o, or use --draw.")
        if file:
            yield _line(file, *[",".join(map(str, values.ravel())) for _ in range(with_values)])
        elif with_values:
            yield from csv_lines([values], predictor.output.port, result.number)
        return
    (_, origin), *rest = (answer := predictor.answer(result)).items()
    rows = next((value for _, value in rest if isinstance(value, list)), [answer])
    if "text" in answer and "tags" in answer and not all("token" in row for row in rows):
        rows = [{"label": " ".join(row["label"] for row in rows)}]
    for row in rows:
        facts = [" ".join(row["label"].split()), *[row[key] for key in ("score",) if key in row]]
        yield _line(row.get("token", origin), *facts, *map(round, row.get("box", ())))
    if not rows or "token" in rows[0]:
        yield _line(origin) * (not rows)


def _as_json(answer: dict[str, Any]) -> str:
    """JSON has no NaN or infinity, so those are null."""
    import numpy as np

    if (values := answer.get("values")) is not None:
        answer = answer | {"values": np.ma.masked_invalid(values).tolist()}
    return json.dumps(answer)


def _printed(predictor: Predictor, results: Iterator[Result], as_json: bool, with_values: bool) -> Iterator[Result]:
    for result in results:
        if as_json:
            print(",\n" if result.number else "[\n", _as_json(predictor.answer(result)), sep="", end="")
        else:
            for line in _lines(predictor, result, with_values):
                print(line)
        yield result
    if as_json:
        print("\n]")


@with_image_options
def predict(
    model: ModelPath,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help=DATA_HELP)],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Write the values as .npy or .csv, or an image as .png or .jpg; {}.png for several."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    draw: Annotated[
        Path | None, typer.Option(help="Write each image with its boxes or mask into this folder.", metavar="DIR")
    ] = None,
    node: Node = None,
    labels: Labels = None,
    numbers: Annotated[bool, typer.Option("--numbers", help="Print the values, whatever they mean.")] = False,
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="The least score of a box or an attribute. Default: 0.5.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="How many samples or sequences run at once.")] = 32,
    columns: Columns = "",
    header: Header = None,
    field: Fields = None,
    vocabulary: Words = None,
    featurizer: Featurizer = None,
    rate: Rate = None,
    *,
    images: dict[str, Any],
) -> None:
    """Run a model on data files, and print what it gives.

    For images, text and sound that is classes, tags or boxes between tabs; otherwise CSV with a row for each sample.

    \b
    Examples:
      recntk predict iris.model flowers.csv --columns 1-4
      recntk predict resnet.model photos/ --labels classes.txt
      recntk predict picodet/ photos/ --draw found/
      recntk predict tagger.dnn sentences.txt --vocabulary words.txt --labels tags.txt
      recntk predict classifier.ell yes.wav --featurizer featurizer.ell
      recntk predict ranker.model query=q.npy page=p.npy -o scores.npy
    """
    from recntk.data import drawings
    from recntk.data.outputs import RESULT_SUFFIXES, check_output, write_results
    from recntk.models import open_model
    from recntk.predict import Predictor

    suffix = output and output.suffix.lower()
    if output is not None and suffix not in (known := (*RESULT_SUFFIXES, *drawings.SUFFIXES)):
        raise typer.BadParameter(f"the file's name must end in one of {' '.join(known)}", param_hint="--output")
    opened = open_model(model, featurizer)
    feed = feed_of(inputs, columns, header, field, vocabulary, images, rate)
    feed.files += [*opened.files, labels]
    predictor = Predictor(opened, feed, node, labels, threshold, numbers)
    if output is not None:
        check_output(output, feed.files)
    if predictor.is_chosen:
        note(f"computing {predictor.output.port.title!r}; choose another layer with --node")
    if predictor.steps:
        note(f"preparing images: {predictor.steps}")

    results = tracked(predictor.results(batch_size), len(feed.images) or None, "Predicting")
    results = predictor.drawn(results, draw) if draw else results
    results = predictor.pictured(results, output) if output and suffix in drawings.SUFFIXES else results
    results = _printed(predictor, results, as_json, with_values=numbers or not (output or draw))
    if output is not None and suffix in RESULT_SUFFIXES:
        write_results(output, (result.outputs[0] for result in results), predictor.output.port)
    else:
        collections.deque(results, 0)
    refuse_unread(feed)

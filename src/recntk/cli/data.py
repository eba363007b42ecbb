"""`recntk data`: checking and converting data files."""

from __future__ import annotations

import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from recntk.cli._pictures import height_and_width

if TYPE_CHECKING:
    from cntk._readers.statistics import FileStatistics

group = typer.Typer(no_args_is_help=True, help="Check and convert data files.")

Streams = Annotated[
    list[str] | None,
    typer.Option(
        "--stream",
        "-s",
        metavar="NAME:SHAPE[:sparse]",
        help="A stream of a text file; give one for each. Without any, all streams are read and their shapes found.",
    ),
]


def _survey(path: Path, streams: list[str] | None, target: Path | None = None) -> FileStatistics:
    from cntk._readers.deserializer import Stream
    from cntk._readers.statistics import FileStatistics

    declared = []
    for text in streams or ():
        match = re.fullmatch(r"(.+?):0*([1-9][0-9]{0,8})(?::(dense|sparse))?", text)
        if match is None:
            raise typer.BadParameter(f"expected NAME:SHAPE or NAME:SHAPE:sparse, got {text!r}", param_hint="--stream")
        declared.append(Stream(match[1], (int(match[2]),), match[3] == "sparse"))
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: print(f"recntk: warning: {message}", file=sys.stderr)
        survey = FileStatistics(str(path), declared)
        if target is None:
            survey.check()
        else:
            survey.convert(str(target))
    return survey


def _report(survey: FileStatistics, were_declared: bool) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    numbers = (Column(title, justify="right") for title in ("Shape", "Samples", "Longest", "Least", "Greatest", "Mean"))
    table = Table(Column("Stream", overflow="fold"), "Storage", *numbers, box=None, pad_edge=False)
    for one in survey.streams:
        sizes = (str(size) for size in (one.width, one.samples, one.longest))
        values = [f"{x:.4g}" for x in (one.least, one.greatest, one.total / one.values)] if one.values else []
        table.add_row(Text(one.name), "sparse" if one.is_sparse else "dense", *sizes, *values)
    Console(highlight=False).print(table)
    if not survey.is_binary and not were_declared and any(one.is_sparse for one in survey.streams):
        print("The shape of a sparse stream is taken from its highest index; --stream NAME:SHAPE:sparse sets it.")


def _contents(survey: FileStatistics) -> str:
    counts = {"sequence": survey.sequences, "chunk": survey.chunks}
    return " in ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())


@group.command()
def check(file: Annotated[Path, typer.Argument(help="A CTF or CBF file.")], stream: Streams = None) -> None:
    """Read a whole file and sum up its streams, or stop at the first mistake with its line.

    Examples:

    recntk data check train.ctf

    recntk data check train.ctf -s features:784 -s labels:10:sparse
    """
    survey = _survey(file, stream)
    print(f"{'CBF' if survey.is_binary else 'CTF'}, {_contents(survey)}")
    _report(survey, bool(stream))


@group.command()
def convert(
    source: Annotated[Path, typer.Argument(help="A CTF file.")],
    target: Annotated[Path, typer.Argument(help="The CBF file to write.")],
    stream: Streams = None,
) -> None:
    """Convert CNTK text to CNTK's binary format, which gives the same minibatches without parsing.

    Examples:

    recntk data convert train.ctf train.cbf

    recntk data convert train.ctf train.cbf -s word:50000:sparse -s tag:9
    """
    from recntk.outputs import CBF, check_output

    check_output(target, [source], CBF)
    survey = _survey(source, stream, target)
    print(f"Wrote {target}: {_contents(survey)}")
    _report(survey, bool(stream))


@group.command()
def gsdf(
    source: Annotated[Path, typer.Argument(help="A folder with a subfolder for each class, or a map file.")],
    target: Annotated[Path, typer.Argument(help="The .gsdf file to write.")],
    size: Annotated[str, typer.Option(metavar="HEIGHTxWIDTH", help="The size to scale the pictures to.")] = "224x224",
    channels: Annotated[str, typer.Option(metavar="BGR|RGB|GRAY", help="The order of colours.")] = "BGR",
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The classes' names in order, one on each line.")
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Label this class +1, and all others -1.")
    ] = None,
    skip_unreadable: Annotated[
        bool, typer.Option("--skip-unreadable", help="Name a picture that cannot be read, and go on.")
    ] = False,
) -> None:
    """Write labelled pictures in ELL's .gsdf format, which `recntk retarget` reads too.

    Examples:

    recntk data gsdf photos/ fruit.gsdf --size 64x64

    recntk data gsdf photos/ squirrels.gsdf --positive squirrel
    """
    from recntk.retarget import write_gsdf

    counts = write_gsdf(
        source,
        target,
        size=height_and_width(size) or (0, 0),
        channels=channels.upper(),
        labels=labels,
        positive=positive,
        skip_unreadable=skip_unreadable,
    )
    listed = ", ".join(f"{name!r} ({count})" for name, count in counts.items())
    print(f"Wrote {target}: {sum(counts.values())} pictures of {listed}")


def register(app: typer.Typer) -> None:
    """Add the group of commands."""
    app.add_typer(group, name="data")

"""`recntk data`: checking and converting data files."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import Annotated

import typer

from recntk.cli.console import note, print_table
from recntk.cli.options import Channels, Labels, Size, SkipUnreadable, image_options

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


def _stream(text: str) -> tuple[str, int, bool]:
    match = re.fullmatch(r"(.+?):0*([1-9][0-9]{0,8})(?::(dense|sparse))?", text)
    if match is None:
        raise typer.BadParameter(f"expected NAME:SHAPE or NAME:SHAPE:sparse, got {text!r}", param_hint="--stream")
    return match[1], int(match[2]), match[3] == "sparse"


def _survey(path: Path, streams: list[str] | None, target: Path | None = None) -> None:
    from recntk.data.ctf import survey

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
        found = survey(path, list(map(_stream, streams or ())), target)
    counts = {"sequence": found.sequences, "chunk": found.chunks}
    contents = " in ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    print(f"Wrote {target}: {contents}" if target else f"{'CBF' if found.is_binary else 'CTF'}, {contents}")
    rows = []
    for one in found.streams:
        values = [f"{x:.4g}" for x in (one.least, one.greatest, one.total / one.values)] if one.values else []
        rows.append((one.name, "sparse" if one.is_sparse else "dense", one.width, one.samples, one.longest, *values))
    print_table(("Stream", "Storage", "Shape", "Samples", "Longest", "Least", "Greatest", "Mean"), rows, texts=2)
    if not found.is_binary and not streams and any(one.is_sparse for one in found.streams):
        print("The shape of a sparse stream is taken from its highest index; --stream NAME:SHAPE:sparse sets it.")


@group.command()
def check(file: Annotated[Path, typer.Argument(help="A CTF or CBF file.")], stream: Streams = None) -> None:
    """Read a whole file and sum up its streams, or stop at the first mistake with its line.

    \b
    Examples:
      recntk data check train.ctf
      recntk data check train.ctf -s features:784 -s labels:10:sparse
    """
    _survey(file, stream)


@group.command()
def convert(
    source: Annotated[Path, typer.Argument(help="A CTF file.")],
    target: Annotated[Path, typer.Argument(help="The CBF file to write.")],
    stream: Streams = None,
) -> None:
    """Convert CNTK text to CNTK's binary format, which gives the same minibatches without parsing.

    \b
    Examples:
      recntk data convert train.ctf train.cbf
      recntk data convert train.ctf train.cbf -s word:50000:sparse -s tag:9
    """
    _survey(source, stream, target)


@group.command()
def gsdf(
    source: Annotated[Path, typer.Argument(help="A folder with a subfolder for each class, or a map file.")],
    target: Annotated[Path, typer.Argument(help="The .gsdf file to write.")],
    size: Size = "224x224",
    channels: Channels = "BGR",
    labels: Labels = None,
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Label this class +1, and all others -1.")
    ] = None,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Write labelled images in ELL's .gsdf format, which `recntk retarget` reads too.

    \b
    Examples:
      recntk data gsdf photos/ fruit.gsdf --size 64x64
      recntk data gsdf photos/ squirrels.gsdf --positive squirrel
    """
    from recntk.data.gsdf import write_gsdf

    layout = image_options(size, channels=channels)
    counts = write_gsdf(source, target, **layout, labels=labels, positive=positive, skip_unreadable=skip_unreadable)
    listed = ", ".join(f"{name!r} ({count})" for name, count in counts.items())
    print(f"Wrote {target}: {sum(counts.values())} images of {listed}")

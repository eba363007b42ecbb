"""The options that say how data files are read, which `predict` and `compare` share."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from recntk.cli.options import in_panel

if TYPE_CHECKING:
    from recntk.data.feed import Feed

_for_text = functools.partial(in_panel, "Tables and text")

Columns = Annotated[str, _for_text("A CSV file's columns, by heading, number from 1, or range.", metavar="A,B,3-5")]
Header = Annotated[
    bool | None, _for_text("Whether a CSV file's first row of numbers is headings.", "--header/--no-header")
]
Fields = Annotated[
    list[str] | None, _for_text("The field of a CTF file that feeds an input.", "--field", metavar="[NAME=]FIELD")
]
Words = Annotated[
    Path | None, _for_text("The model's words, one on each line. The data is then plain text.", metavar="FILE")
]
DATA_HELP = ".npy, CSV, CTF, text, images or sounds, or a folder or list. NAME=FILE or NAME=1,2 names the input."


def feed_of(
    arguments: list[str],
    columns: str,
    header: bool | None,
    fields: list[str] | None,
    vocabulary: Path | None,
    images: dict[str, Any],
    rate: int | None = None,
) -> Feed:
    """The data that the arguments name. `images` is what `image_options` gave."""
    from recntk.data.feed import Feed, Reading
    from recntk.spec import preprocessing_fields

    headings = [name.strip() for name in columns.split(",") if name]
    feed = Feed(arguments, Reading(fields or (), headings, header, vocabulary, preprocessing_fields(**images), rate))
    feed.files.append(images.get("mean"))
    return feed


def refuse_unread(feed: Feed) -> None:
    """End with an error if any file was left out."""
    if feed.unread:
        raise ValueError(f"{feed.unread} of {feed.count} files could not be read, and are left out.")

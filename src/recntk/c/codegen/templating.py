"""The package's hand-written C, and its templates, whose blanks are written `@{name}`."""

from __future__ import annotations

import string
from importlib import resources


class _Template(string.Template):
    delimiter = "@"


def resource(path: str) -> str:
    """The text of a file in `recntk.c`."""
    return resources.files("recntk.c").joinpath(path).read_text(encoding="utf-8")


def filled(template: str, name: str, **values: object) -> str:
    """A template with its blanks filled in. `NAME` is the model's name in capitals."""
    return _Template(resource(f"codegen/templates/{template}.in")).substitute(values, name=name, NAME=name.upper())

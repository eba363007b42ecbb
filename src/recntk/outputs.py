"""What a command may write over: nothing that it reads, and nothing that is of another kind than its result."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cntk._formats.models import FORMATS
from cntk._readers.cbf import SIGNATURE

_HEAD = 4096


@dataclass(frozen=True)
class Kind:
    """A kind of file that a command writes. A file is of it by its suffix, or else by its first bytes."""

    title: str
    suffixes: tuple[str, ...]
    start: bytes
    """A regular expression."""


MODEL = Kind("a model", (".model", ".cntkmodel", ".cmf", ".dnn", ".onnx"), b"|".join(f.start for f in FORMATS.values()))
CBF = Kind("a CBF file", (".cbf",), SIGNATURE)
GSDF = Kind("a .gsdf file", (".gsdf",), b"# Category labels")


def check_output(path: str | os.PathLike[str], read: Iterable[object], kind: Kind | None = None) -> None:
    """Raise if writing `path` would harm a file. Of `read`, the paths count, under whatever name they are given.

    `read` is gone through only if there is a file at `path`. `kind` is for commands that accept a name with any suffix.
    """
    if not os.path.isfile(path):
        return
    target = os.stat(path)
    for source in read:
        if (
            isinstance(source, str | os.PathLike)
            and os.path.isfile(source)
            and os.path.samestat(target, os.stat(source))
        ):
            alias = f", as {source}" * (Path(source) != Path(path))
            raise ValueError(f"{path} is read by this command{alias}; give the result another name.")
    if kind is not None and target.st_size and Path(os.path.realpath(path)).suffix.lower() not in kind.suffixes:
        with open(path, "rb") as file:
            if not re.match(kind.start, file.read(_HEAD)):
                raise ValueError(
                    f"{path} exists and is not {kind.title}, so it is not overwritten. "
                    "Check the order of the arguments, or remove the file first."
                )

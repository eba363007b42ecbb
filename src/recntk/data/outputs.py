"""Writing results. A command overwrites nothing that it reads, and no file of another kind than its result."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cntk._base.atomic import atomic_write, real_path
from cntk._formats.models import FORMATS
from cntk._readers.cbf import SIGNATURE
from recntk.spec import Port

RESULT_SUFFIXES = (".csv", ".npy")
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
    if kind is not None and target.st_size and real_path(path).suffix.lower() not in kind.suffixes:
        with open(path, "rb") as file:
            if not re.match(kind.start, file.read(_HEAD)):
                raise ValueError(
                    f"{path} exists and is not {kind.title}, so it is not overwritten. "
                    "Check the order of the arguments, or remove the file first."
                )


def csv_lines(results: Iterable[np.ndarray], port: Port, first: int = 0) -> Iterator[str]:
    """A line for each sample. The steps of a sequence each have one, which begins with the sequence's number."""
    for index, result in enumerate(results, first):
        for row in result if port.is_sequence else [result]:
            yield ",".join([str(index)] * port.is_sequence + [str(value) for value in np.ravel(row)])


def write_results(path: Path, results: Iterable[np.ndarray], port: Port) -> None:
    """Write a file of the kind that the suffix of `path` names, atomically."""
    with atomic_write(path) as file:
        if path.suffix.lower() == ".csv":
            file.writelines(f"{line}\n".encode() for line in csv_lines(results, port))
            return
        arrays = list(results)
        if len({array.shape for array in arrays}) > 1:
            raise ValueError(f"The results differ in length, so they do not make one array for {path}; write .csv.")
        np.save(file, np.stack(arrays))

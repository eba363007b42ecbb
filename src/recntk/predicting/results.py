"""Writing a model's outputs as CSV or .npy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from cntk._base.atomic import atomic_write
from recntk.predicting.backend import Port

SUFFIXES = (".csv", ".npy")


def csv_lines(results: Iterable[np.ndarray], port: Port) -> Iterator[str]:
    """A line for each sample. The steps of a sequence each have one, which begins with the sequence's number."""
    for index, result in enumerate(results):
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
